"""Results that were chosen by their outcome give no verdict, and the call that is named gives one."""

import pytest
from support import Raw, chat, counts, echo_tests
from support.agents import CENT
from support.corrections import ANN, rescore_run
from support.verdicts.scored_runs import dictated_grader, rated, rating_judge, run_with_replies, save_suite

from evalwright.tools.replies import hint, run_hint

pytestmark = pytest.mark.slow

# It is right but for the numbers in wrong.txt, which is no source, so that one version can have good and bad days.
APP = """
# {comment}
def answer(case):
    return "?" if case["input"][1:] in open("wrong.txt").read().split() else case["input"]
"""


async def run_with(user, wrong=(), *, comment="first", **options):
    user.write("bot.py", APP.format(comment=comment))
    user.write("wrong.txt", " ".join(map(str, wrong)))
    return await user.run(concurrency=2, **options)


def names(numbers):
    return [f"t{number}" for number in numbers]


async def failures(user, run):
    return await user.all_rows(run["run_id"], only_failed=True)


def warns(reply, words):
    return any(words in warning for warning in reply.get("warnings", ()))


@pytest.fixture
async def bot(user):
    await user.python_agent(sources=["bot.py"])
    await user.linked(echo_tests(50))


async def test_reuse_takes_the_first_transcript_and_not_the_rerun_of_a_failure(bot, user):
    await run_with(user, range(10))
    await run_with(user, tests=names(range(10)))
    reused = await run_with(user, reuse=True)
    assert counts(reused) == {"passed": 40, "failed": 10}


async def test_promoted_failures_give_no_verdict_against_their_own_run(bot, user):
    old = (await run_with(user, range(10)))["run_id"]
    await user.promote(run_id=old, suite="failures")
    new = await run_with(user, comment="second", suites=["failures"], baseline=old)
    plain = await run_with(user, comment="second", suites=["failures"])

    assert new["versus_baseline"]["verdict"] == "undecided" and warns(new, "did unusually badly")
    for run in (new, plain):
        found = await user.compare_runs(baseline=old, candidate=run["run_id"])
        assert (found["verdict"], found["delta"], found["interval"][0]) == ("undecided", 1, -1)
        assert found["reason"].startswith("No verdict") and warns(found, "did unusually badly")
        assert found["why"][-1].startswith("These tests are not a random sample")
        assert run_hint(agent="bot@3", baseline="bot@2") in found["next"]
    assert (await user.check_gate(run_id=new["run_id"], policy={"max_drop": 0.05}))["verdict"] != "pass"
    ranking = await user.analyze_run(runs=[old, plain["run_id"]])
    assert ranking["contrasts"][0]["verdict"] == "undecided" and warns(ranking, "did unusually badly")

    fresh = await user.run(agent="bot@3", baseline="bot@2")
    assert fresh["versus_baseline"]["delta"] == 0 and not warns(fresh, "unusually")


async def test_a_reused_baseline_is_as_chosen_as_a_stored_one(bot, user):
    await run_with(user, range(10))
    new = await run_with(user, comment="second", tests=names(range(10)), baseline="bot@2", reuse=True)
    assert (new["versus_baseline"]["verdict"], new["versus_baseline"]["delta"]) == ("undecided", 1)


async def test_rerunning_only_the_passes_shows_no_loss(bot, user):
    old = (await run_with(user, range(25)))["run_id"]
    new = await run_with(user, range(25, 37), comment="second", tests=names(range(25, 50)), baseline=old)
    assert new["versus_baseline"]["verdict"] == "undecided" and warns(new, "did unusually well")


async def test_a_part_that_is_like_the_rest_keeps_its_verdict(bot, user):
    old = (await run_with(user, range(0, 50, 2)))["run_id"]
    new = await run_with(user, comment="second", tests=names(range(20)), baseline=old)
    assert new["versus_baseline"]["verdict"] == "better" and not warns(new, "unusually")


async def test_harder_tests_that_were_added_later_are_no_selection(bot, user):
    old = (await run_with(user, range(10), tests=names(range(30))))["run_id"]
    new = await run_with(user, range(30, 50), comment="second")
    assert (await user.compare_runs(baseline=old, candidate=new["run_id"]))["verdict"] == "better"


async def test_promoted_recordings_give_no_verdict(bot, user):
    old = await run_with(user, range(8))
    fixes = [
        {"trial_id": row["trial_id"], "should_say": f"q{row['test'][1:]}", **ANN} for row in await failures(user, old)
    ]
    await user.correct(corrections=fixes)
    await user.promote(run_id=old["run_id"], suite="fixed", corrected=True)
    new = await run_with(user, comment="second", suites=["fixed"], baseline="recorded", allow_live_tools=True)
    assert (new["versus_baseline"]["verdict"], new["versus_baseline"]["delta"]) == ("undecided", 1)
    assert warns(new, "8 recordings failed and were promoted")


async def test_one_sided_review_gives_no_verdict_until_the_other_side_is_reviewed(bot, user):
    old = await run_with(user, range(10))
    new = await run_with(user, range(10, 20), comment="second", baseline=old["run_id"])

    async def review(run, verdict):
        marks = [{"trial_id": row["trial_id"], "verdict": verdict, **ANN} for row in await failures(user, run)]
        await user.correct(corrections=marks)
        return await rescore_run(user, new)

    one_sided = await review(new, "pass")
    found = await user.compare_runs(candidate=one_sided["run_id"])
    assert (found["verdict"], found["delta"]) == ("undecided", 0.2)
    assert one_sided["versus_baseline"]["verdict"] == "undecided"
    assert warns(found, "The failures of the candidate were reviewed")
    assert hint("list_failures", run_id=found["baseline"]["run"]) in found["next"]

    even = await review(old, "fail")
    assert even["versus_baseline"]["verdict"] == "better" and not warns(even, "reviewed")


async def test_the_best_of_many_tries_needs_more_evidence(bot, user):
    old = (await run_with(user, range(6)))["run_id"]
    first = await run_with(user, comment="second", baseline=old)
    assert first["versus_baseline"]["verdict"] == "better"

    await run_with(user, range(6), comment="third")
    found = await user.compare_runs(baseline=old, candidate=first["run_id"])
    assert (found["verdict"], found["p_value"], found["interval"][0]) == ("undecided", 0.0625, 0)
    assert warns(found, "2 candidates were tried") and run_hint(agent="bot@3", baseline="bot@2") in found["next"]
    assert (await user.check_gate(run_id=first["run_id"], policy={"max_drop": 0.05}))["verdict"] == "pass"


@pytest.fixture
async def by_topic(user, server):
    """The new model is right on the first 20 tests, and the old one on the other 40."""

    def script(request):
        question = request.body["messages"][-1]["content"]
        is_right = (int(question[1:]) < 20) == (request.body["model"] == "new")
        return chat(question if is_right else "?")

    server.script = script
    for name, model in (("bot", "new"), ("old", "old")):
        await user.save_agent(name=name, spec=server.model(price=CENT) | {"model": f"openai/{model}"})
    await user.linked(echo_tests(60))


async def test_a_run_with_a_budget_takes_a_random_part(by_topic, user):
    run = await user.run(baseline="old", max_cost_usd=0.4, concurrency=1)
    assert counts(run)["pending"] == 40
    assert run["versus_baseline"]["delta"] < 0 and not warns(run, "not a random sample")
    rescored = await user.rescore(run_id=run["run_id"], wait_s=60)
    assert not warns(await user.compare_runs(candidate=rescored["run_id"]), "not a random sample")


async def test_the_first_part_of_a_run_in_saved_order_gives_no_verdict(by_topic, user, server):
    script = server.script
    server.script = lambda request: (
        script(request) if len(server.requests) <= 36 else Raw(401, {"error": {"message": "no such key"}})
    )
    run = await user.run(baseline="old", concurrency=1)
    found = await user.compare_runs(candidate=run["run_id"])
    assert (found["verdict"], found["delta"]) == ("undecided", 1) and warns(found, "not a random sample")

    server.script = script
    await user.resume_run(run_id=run["run_id"], retry_errors=True, wait_s=60)
    assert (await user.compare_runs(candidate=run["run_id"]))["verdict"] == "worse"


async def test_rerunning_the_lowest_ratings_gives_no_verdict_on_them(user, server):
    await save_suite(user, [rating_judge(server)], 45)
    old = (await run_with_replies(user, server, "old", rated(3, 5, 5) * 15))["run_id"]
    await run_with_replies(user, server, "new", rated(5, 3, 5, 5, 5, 3, 3, 5, 5) * 5, dry_run=True)
    new = await user.run(agent="new", tests=names(range(0, 45, 3)), baseline=old)

    assert "scores" not in new["versus_baseline"] and warns(new, "scored unusually badly")
    found = await user.compare_runs(candidate=new["run_id"], metric="quality")
    assert found["delta"] > 1 and found["reason"].startswith("No verdict")
    assert run_hint(agent="new@1", baseline="old@1") in found["next"]
    ranking = await user.analyze_run(runs=[old, new["run_id"]], metric="quality")
    assert ranking["contrasts"][0]["verdict"] == "undecided" and warns(ranking, "scored unusually badly")

    like_the_rest = await user.run(agent="new", tests=names(range(15)), baseline=old)
    assert not warns(like_the_rest, "unusually")


async def test_a_choice_by_one_metric_leaves_the_verdict_on_another(user, server):
    def replies(hops, recall):
        return [{"passed": True, "metrics": {"hops": value, "recall": recall}} for value in hops]

    await save_suite(user, [dictated_grader(user, lower_is_better=["hops"])], 30)
    old = (await run_with_replies(user, server, "old", replies([9] * 15 + [2] * 15, 0.2)))["run_id"]
    await run_with_replies(user, server, "new", replies([5] * 30, 0.9), dry_run=True)
    new = await user.run(agent="new", tests=names(range(15)), baseline=old)
    assert new["versus_baseline"]["scores"] == {"search.recall": "better"}
    assert warns(new, "scored unusually badly")


async def test_ratings_raised_on_one_side_give_no_verdict_until_the_other_is_reviewed(user, server):
    await save_suite(user, [rating_judge(server)], 12)
    old = await run_with_replies(user, server, "old", [f"rated 3, old {n}" for n in range(12)])
    new = await run_with_replies(user, server, "new", rated(3) * 12, baseline=old["run_id"])

    async def review(run, rating):
        rows = await user.all_rows(run["run_id"])
        marks = [{"trial_id": row["trial_id"], "grader": "quality", "rating": rating, **ANN} for row in rows]
        await user.correct(corrections=marks)
        rescored = await rescore_run(user, new)
        return await user.compare_runs(candidate=rescored["run_id"], metric="quality")

    one_sided = await review(new, 5)
    assert (one_sided["verdict"], one_sided["delta"]) == ("undecided", 2)
    assert warns(one_sided, "The scores of the candidate were reviewed")
    assert hint("get_run", run_id=one_sided["baseline"]["run"]) in one_sided["next"]

    even = await review(old, 3)
    assert even["verdict"] == "better" and not warns(even, "reviewed")


async def test_the_best_cell_of_a_matrix_is_one_of_many_tries(user):
    source = "import os\n\ndef answer(case):\n    return case['input'] if os.environ['MODE'] == 'c' else '?'\n"
    await user.python_agent(source)
    await user.linked(echo_tests(6))

    async def compare_cells(modes):
        run_id = (await user.run(matrix={"env.MODE": modes}, concurrency=1))["run_id"]
        return await user.compare_runs(baseline=f"{run_id}/env.MODE=a", candidate=f"{run_id}/env.MODE=c")

    of_three = await compare_cells(["a", "b", "c"])
    assert (of_three["verdict"], of_three["p_value"]) == ("undecided", 0.0625)
    assert warns(of_three, "2 candidates were tried")
    assert (await compare_cells(["a", "c"]))["verdict"] == "better"


async def test_a_rerun_of_failures_is_noticed_whichever_file_is_imported_first(user):
    async def imported(agent, verdicts):
        records = [{"name": f"t{n}", "input": f"q{n}", "output": "a", "passed": ok} for n, ok in enumerate(verdicts)]
        path = user.write_lines(f"{agent}.jsonl", records)
        return (await user.import_run(path=path, agent=agent, suite="logs", wait_s=60))["run_id"]

    new = await imported("new", [True] * 10)
    old = await imported("old", [False] * 10 + [True] * 40)
    found = await user.compare_runs(baseline=old, candidate=new)
    assert (found["verdict"], found["delta"]) == ("undecided", 1) and warns(found, "did unusually badly")
