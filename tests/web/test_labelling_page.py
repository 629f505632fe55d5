"""Labelling in a browser: what is stored is what was typed, whatever the server does."""

import random

import anyio
import pytest
from support import echo_tests
from support.pages.browser import HOSTILE, assert_accessible, assert_fits_a_phone, assert_inert, browser_page
from support.pages.viewer import judge, judged, judged_in_pairs, rater, served_in_thread, standing_labels

pytestmark = pytest.mark.slow

TRIALS = 6
# Every letter of these is a shortcut.
REASONS = ["puff", "j k w", "a bat 10", "pfu jj", "r u up"]


def expect(locator):
    from playwright.async_api import expect

    return expect(locator)


async def unreliable(page, chance):
    """Delay the page's calls, and fail a third: before the server, after it, or with the request arriving late.

    It returns a list of the calls that are under way.
    """
    from playwright.async_api import Error

    under_way = []

    async def handle(route):
        fate = chance.choice(["lost", "unanswered", "late", "broken", *["answered"] * 8])
        delay = chance.choice([0, 0, 0.02, 0.1, 0.3])
        under_way.append(route)
        try:
            await anyio.sleep(delay)
            if fate == "late":
                await route.abort()
                await anyio.sleep(0.4)
                await page.request.fetch(route.request)
            elif fate == "lost":
                await route.abort()
            elif fate == "broken":
                await route.fulfill(status=500, body="Internal Server Error")
            else:
                response = await route.fetch()
                await anyio.sleep(delay)
                await (route.abort() if fate == "unanswered" else route.fulfill(response=response))
        except Error:
            # The page has closed.
            pass
        finally:
            under_way.remove(route)

    await page.route("**/api/*", handle)
    return under_way


async def settled(page):
    """Wait until the page has acted on every key, and has no label left to store."""
    await expect(page.locator(".reading")).not_to_contain_text("Loading…")
    await expect(page.locator(".saving")).not_to_contain_text("Saving")


class Typist:
    """Types at random, and keeps the labels that the docs promise for those keys."""

    def __init__(self, chance, answers):
        self.chance = chance
        self.answers = answers
        self.keys = ""
        self.labels = {}
        self.drafts = {}
        self.place = 0
        self.cleared = ""

    def act(self):
        self.chance.choice([self.answer, self.answer, self.reason, self.reason, self.move, self.move, self.other])()

    def answer(self):
        answer = self.chance.choice(self.answers)
        self.keys += answer
        earlier, why = self.labels.get(self.place, (answer, self.drafts.pop(self.place, "")))
        self.cleared = "" if earlier == answer else why
        self.labels[self.place] = (answer, why if earlier == answer else "")

    def reason(self):
        why = f"{self.chance.choice(REASONS)} {len(self.keys)}"
        self.keys += f"w{why}\n"
        self.give(why)

    def give(self, why):
        if self.place in self.labels:
            self.labels[self.place] = (self.labels[self.place][0], why)
            self.cleared = ""
        else:
            self.drafts[self.place] = why

    def move(self):
        step = self.chance.choice([1, 1, -1])
        self.keys += "j" if step > 0 else "k"
        # There is a place past each end, where keys reach no trial.
        self.place = max(-1, min(TRIALS, self.place + step))
        self.cleared = ""

    def other(self):
        if self.cleared:
            self.keys += "r"
            self.give(self.cleared)
        else:
            self.keys += "u"
            self.labels.pop(self.place, None)

    def expected(self):
        return [self.labels.get(place) for place in range(TRIALS)]


async def stored(user, ids, answer_of):
    marks = [await standing_labels(user, trial_id) for trial_id in ids]
    assert all(len(of_trial) <= 1 for of_trial in marks)
    return [(answer_of(of_trial[0]), of_trial[0].get("why", "")) if of_trial else None for of_trial in marks]


async def test_what_is_stored_is_what_was_typed_with_a_slow_and_failing_server(user, server):
    questions = {
        "": (["p", "f"], lambda mark: mark["verdict"][0]),
        "rater": (["1", "10", "10", "7"], lambda mark: f"{mark['rating']:g}"),
    }
    with served_in_thread(user.root) as address:
        async with browser_page() as page:
            under_way = await unreliable(page, random.Random(0))
            for seed, grader in enumerate(["", "rater", "", "rater"]):
                options = {"verdict": "3", "key": "rating", "count": TRIALS, "file": f"log{seed}"}
                run_id, ids = await judged(user, server, [rater(server)], **options)
                answers, answer_of = questions[grader]
                chance = random.Random(seed)
                typist = Typist(chance, answers)
                for _ in range(36):
                    typist.act()
                await page.goto(f"{address}&labelling={run_id}&judge={grader}")
                await expect(page).to_have_title(f"Label {run_id} · Evalwright")
                for key in typist.keys:
                    await page.keyboard.type(key)
                    await anyio.sleep(chance.choice([0] * 19 + [0.2]))
                await settled(page)
                # Requests that arrive late must have had their turn.
                while under_way:
                    await anyio.sleep(0.05)
                assert any(typist.expected())
                assert await stored(user, ids, answer_of) == typist.expected(), typist.keys
            await page.unroute_all(behavior="ignoreErrors")


async def test_the_random_order_can_be_typed_ahead_with_a_slow_and_failing_server(user, server):
    run_id, _ = await judged(user, server, [judge(server)], count=TRIALS)
    offers = (await user.calibrate_judge(run_id=run_id, grader="kind", suggest=TRIALS))["label_next"]
    ids = [offer["trial_id"] for offer in offers]
    chance = random.Random(1)
    typed = [(chance.choice("pf"), chance.choice(REASONS)) for _ in ids]
    with served_in_thread(user.root) as address:
        async with browser_page() as page:
            await unreliable(page, chance)
            await page.goto(f"{address}&labelling={run_id}&judge=kind&order=random")
            # The last two keys come after the end, and must reach no trial.
            await page.keyboard.type("".join(f"{key}w{why}\nj" for key, why in typed) + "up")
            await expect(page.locator(".reading")).to_contain_text("Every output that this judge graded has a label")
            await settled(page)
            await page.unroute_all(behavior="ignoreErrors")
    assert await stored(user, ids, lambda mark: mark["verdict"][0]) == typed
    assert (await user.calibrate_judge(run_id=run_id, grader="kind"))["drawn"] == {"random": TRIALS, "picked": 0}


async def test_a_label_that_is_not_stored_says_so_until_it_is(user, server):
    run_id, ids = await judged(user, server, [judge(server)])
    with served_in_thread(user.root) as address:
        async with browser_page() as page:
            page.on("dialog", lambda dialog: dialog.accept())
            await page.goto(f"{address}&labelling={run_id}")
            await page.route("**/api/label", lambda route: route.abort())
            await page.keyboard.type("fwtoo curt\nj")
            problem = page.get_by_role("alert")
            await expect(page.locator(".reading h2")).to_have_text("log/t1")
            await expect(problem).to_contain_text("Your label of log/t0 is not stored yet")
            await assert_accessible(page)
            await page.reload()
            await expect(problem).to_contain_text("Your label of log/t0 is not stored yet")
            await page.unroute("**/api/label")
            await expect(problem).to_have_count(0)
            [mark] = await standing_labels(user, ids[0])
            assert (mark["verdict"], mark["why"]) == ("fail", "too curt")

            await page.route("**/api/label", lambda route: route.fulfill(status=400, json={"error": "Disk full."}))
            await page.keyboard.type("pj")
            await expect(problem).to_contain_text("Disk full.")
            await page.unroute("**/api/label")
            await page.get_by_role("button", name="Try again").click()
            await expect(problem).to_have_count(0)
            assert [mark["verdict"] for mark in await standing_labels(user, ids[1])] == ["pass"]

            # It goes on where the person stopped.
            await page.goto(f"{address}&labelling={run_id}")
            await page.reload()
            await expect(page.locator(".reading h2")).to_have_text("log/t2")
            await expect(page.locator(".goals")).to_contain_text("2 of 3")


async def test_labelling_a_judge_in_random_order(user, server):
    run_id, ids = await judged(user, server, [rater(server)], "1", HOSTILE, "rating")
    with served_in_thread(user.root) as address:
        async with browser_page() as page:
            panel = page.locator(".panel")
            await page.goto(f"{address}&mode=label")
            await expect(page.get_by_role("link", name=run_id)).to_be_visible()
            await assert_accessible(page)
            await page.get_by_role("link", name=run_id).click()
            await expect(page.locator(".reading")).to_contain_text("window.ran=1")
            await expect(page.locator(".sealed")).to_be_visible()
            assert "the judge's thinking" not in await page.content() and "token" not in page.url
            await assert_inert(page)

            await page.get_by_label("What to label").select_option("rater")
            await expect(panel).to_contain_text("It is rater about q0.")
            await page.get_by_label("Order").select_option("random")
            await expect(panel).to_contain_text("It is rater about q2.")
            await page.keyboard.press("j")
            await expect(page.get_by_role("alert")).to_contain_text("Label this one first")
            await page.keyboard.press("p")
            await expect(page.get_by_role("alert")).to_contain_text("not an answer")
            await page.keyboard.type("10")
            await expect(panel).to_contain_text("rated 1 of 10")
            await expect(page.locator(".goal", has_text="drawn at random")).to_contain_text("1 of 20")
            [mark] = (await user.get_trial(trial_id=ids[2]))["corrections"]
            assert (mark["rating"], mark["drawn"], mark["channel"]) == (10, "random", "view")
            await assert_accessible(page)

            # A reason that is still in the box goes with the answer that is clicked.
            await page.locator(".label-row").first.click()
            await expect(panel).to_contain_text("You picked this trial")
            await page.get_by_label("Why").fill("plain")
            await page.get_by_role("button", name="level 4").click()
            await expect(panel).to_contain_text("the judge's thinking")
            await page.keyboard.press("5")
            await expect(panel).to_contain_text("after seeing the verdict")
            await expect(panel).to_contain_text("was cleared: “plain”")
            await page.go_back()
            await expect(page.locator("[aria-pressed=true]")).to_contain_text("level 10")
            await assert_fits_a_phone(page)
            await expect(page.get_by_role("button", name="level 4")).to_be_in_viewport()
            await assert_accessible(page)
    marks = (await user.get_trial(trial_id=ids[0]))["corrections"]
    assert [(mark["rating"], mark.get("why"), mark.get("after_verdict")) for mark in marks] == [
        (5, None, True),
        (4, "plain", None),
    ]


async def test_labelling_a_pairwise_judge(user, server):
    run_id, ids = await judged_in_pairs(user, server)
    with served_in_thread(user.root) as address:
        async with browser_page() as page:
            await page.goto(f"{address}&run={run_id}&judge=better&trial={ids[0]}")
            await expect(page.locator(".pair-view")).to_contain_text("old answer 0")
            shown = await page.locator(".reading").inner_text()
            assert "andidate" not in shown and "aseline" not in shown
            letter = "A" if shown.index("new answer") < shown.index("old answer") else "B"
            await page.get_by_label("Raw text").check()
            await page.keyboard.press(letter.lower())
            await expect(page.locator(".panel")).to_contain_text(f"{letter} is the candidate")
            await assert_accessible(page)
            await assert_fits_a_phone(page)
    assert [mark["preferred"] for mark in await standing_labels(user, ids[0])] == ["candidate"]


async def test_a_run_that_is_going_is_followed_and_the_keys_cross_pages(user, server):
    await user.save_agent(name="bot", spec=server.model())
    await user.linked(echo_tests(102))
    server.hold_after(2)
    run_id = (await user.run(wait_s=0, concurrency=1))["run_id"]
    with served_in_thread(user.root) as address:
        async with browser_page() as page:
            title = page.locator(".reading h2")
            await page.goto(f"{address}&labelling={run_id}")
            await expect(page.locator(".progress")).to_have_text("2 of 102running")
            await page.locator(".label-row").last.click()
            await expect(page.locator(".panel")).to_contain_text("has not finished")
            server.release.set()
            await expect(page.get_by_role("button", name="Pass")).to_be_visible()
            await page.keyboard.press("j")
            await expect(title).to_have_text("t100")
            await page.reload()
            await expect(title).to_have_text("t100")
            await page.keyboard.press("k")
            await expect(title).to_have_text("t99")
