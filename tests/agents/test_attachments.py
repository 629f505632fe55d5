"""A test's attachments: their versions, and the form in which models, programs, judges and pages get them."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support import chat, counts, spawned
from support.judges import judge, judge_reply
from support.media import PDF, attach, encoded, png, wav
from support.pages.browser import browser_page
from support.servers.provider import Say

IMAGE = png()
FILES = {"cats/1.png": IMAGE, "docs/1.pdf": PDF, "calls/1.wav": wav()}
PARTS = [
    {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(IMAGE)}"}},
    {"type": "file", "file": {"filename": "1.pdf", "file_data": f"data:application/pdf;base64,{encoded(PDF)}"}},
    {"type": "input_audio", "input_audio": {"data": encoded(wav()), "format": "wav"}},
]
READER = """
import os
def answer(case):
    sizes = [os.path.getsize(path) for path in case["attachments"]]
    for path in case["attachments"]:
        os.remove(path)
    return {"response": str(sizes), "metadata": {"paths": case["attachments"], "messages": case["messages"]}}
"""


def model(server, **spec):
    return {"kind": "model", "model": "openai/m", "base_url": f"{server.url}/v1", **spec}


def asking(user, files=FILES, **fields):
    return {"name": "only", "input": "Read this.", "attachments": attach(user, files), **fields}


async def test_a_model_is_sent_each_file_and_keeps_it_in_later_turns(user, server):
    server.script = lambda request: chat("ok")
    trial = await user.try_once(model(server, prompt="Q: {{ input }}"), asking(user, turns=["Sure?"]))
    first, second = (request.body["messages"] for request in server.requests)
    assert first == [{"role": "user", "content": [{"type": "text", "text": "Q: Read this."}, *PARTS]}]
    assert (second[0], second[2]["content"]) == (first[0], "Q: Sure?")
    assert trial["transcript"]["messages"][0]["content"][1] == {"type": "attachment", "path": "cats/1.png"}


async def test_a_file_alone_is_an_input_and_its_type_is_that_of_its_contents(user, server):
    server.replies(chat("ok"))
    await user.try_once(model(server), {"attachments": attach(user, {"photo.JPG": IMAGE})})
    assert server.requests[0].body["messages"] == [{"role": "user", "content": PARTS[:1]}]


async def test_a_judge_is_sent_the_image_and_a_replaced_file_makes_a_new_version(user, server):
    server.script = lambda request: judge_reply("pass")
    await user.python_agent()
    await user.linked([asking(user, {"cats/1.png": IMAGE}, graders=[judge(server)])])
    first = await user.run()
    assert PARTS[0] in server.requests[0].body["messages"][1]["content"]
    assert "cats" not in json.dumps(server.requests[0].body)

    attach(user, {"cats/1.png": png(shade=200)})
    second = await user.run()
    assert (await user.only_trial(second))["test"]["version"] == 2
    assert encoded(png(shade=200)) in json.dumps(server.requests[1].body)

    # The first run is judged again on the image that its agent saw.
    await user.rescore(run_id=first["run_id"], graders=[judge(server, criterion="It is right.")], wait_s=60)
    assert PARTS[0] in server.requests[2].body["messages"][1]["content"]
    await user.rescore(run_id=first["run_id"], graders=[judge(server, attachments=False)], wait_s=60)
    assert "base64" not in json.dumps(server.requests[3].body)


async def test_a_program_gets_copies_of_its_own_and_so_does_a_grader(user):
    await user.python_agent(READER)
    user.write("checks.py", "def is_pdf(case):\n    return open(case['attachments'][1], 'rb').read(4) == b'%PDF'\n")
    graders = [{"type": "equals"}, {"type": "python", "target": "checks:is_pdf"}]
    sizes = str([len(content) for content in FILES.values()])
    await user.linked([asking(user, expected=sizes, graders=graders)])
    run = await user.run(repetitions=3)
    assert counts(run) == {"passed": 3}
    given = (await user.get_trial(trial_id=run["results"][0]["trial_id"]))["transcript"]["metadata"]
    assert given["messages"] == [{"role": "user", "content": "Read this."}]
    assert [Path(path).name for path in given["paths"]] == ["1.png", "1.pdf", "1.wav"]
    assert not Path(given["paths"][0]).parent.exists()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bwrap"), reason="install bubblewrap, which has bwrap")
async def test_a_sandboxed_program_can_read_them(user):
    source = "import json, sys; print(open(json.load(sys.stdin)['attachments'][1]).read(4))"
    spec = {"kind": "command", "command": [sys.executable, "-c", source]}
    trial = await user.try_once(spec, asking(user, workspace={"sandbox": True}))
    assert trial["transcript"]["output"].strip() == "%PDF"


async def test_an_endpoint_gets_them_in_its_messages_and_a_body_that_drops_them_is_warned_of(user, server):
    server.script = lambda request: {"response": "ok"}
    await user.try_once({"kind": "http", "url": server.url}, asking(user))
    assert server.requests[0].body["messages"][0]["content"][1:] == PARTS
    for body, is_warned in (({"q": "{{ input }}"}, True), ({"q": "{{ input }}", "f": "{{ attachments }}"}, False)):
        await user.save_agent(name="bot", spec={"kind": "http", "url": server.url, "body": body})
        warnings = (await user.run(tests=["only"])).get("warnings", [])
        assert any("never given the tests' attachments" in text for text in warnings) == is_warned


@pytest.mark.slow
async def test_a_provider_gets_its_own_form_and_a_file_that_it_cannot_take_is_an_error(user, provider):
    provider.script = lambda asked: Say("ok")
    spec = {"kind": "model", "model": "anthropic/claude-sonnet-4-5", "base_url": provider.url}
    await user.try_once(spec, asking(user, {"a.png": IMAGE, "a.pdf": PDF}))
    blocks = provider.requests[0].body["messages"][0]["content"][1:]
    assert [(block["type"], block["source"]["data"]) for block in blocks] == [
        ("image", encoded(IMAGE)),
        ("document", encoded(PDF)),
    ]
    trial = await user.try_once(spec, asking(user))
    assert (trial["outcome"], len(provider.requests)) == ("errored", 1)
    assert "cannot be sent audio" in trial["reason"]


@pytest.mark.parametrize(
    ("path", "content", "problem"),
    [
        ("gone.png", None, "there is no file"),
        ("../out.png", None, "without '..'"),
        ("empty.png", b"", "is not an image, a PDF or audio"),
        (".env", b"KEY=1", "is not an image, a PDF or audio"),
        ("big.png", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
async def test_what_cannot_be_attached_is_refused(user, path, content, problem):
    if content is not None:
        attach(user, {path: content})
    assert problem in await user.refused("save_tests", tests=[{"name": "t", "attachments": [path]}])


@pytest.mark.slow
async def test_a_file_is_stored_once_and_an_imported_run_needs_the_same_one(user, server, tmp_path):
    server.script = lambda request: judge_reply("pass")
    large = png(width=100_000)
    await user.save_agent(name="bot", spec=model(server))
    await user.linked([asking(user, {f"{n}.png": large}, name=f"t{n}") for n in range(5)])
    run = await user.run(repetitions=2)
    with closing(sqlite3.connect(user.root / ".evalwright/evalwright.db")) as store:
        assert len(store.serialize()) < 600_000
    exported = await user.export(run_id=run["run_id"], format="jsonl")
    (tmp_path / "other").mkdir()
    shutil.copy(user.root / exported["path"], tmp_path / "other/run.jsonl")
    async with spawned(tmp_path / "other") as other:
        for content, outcomes in ((png(shade=7), {"errored": 10}), (large, {"passed": 10})):
            attach(other, {"0.png": content})
            imported = await other.import_run(path="run.jsonl", agent="bot", wait_s=60)
            rescored = await other.rescore(run_id=imported["run_id"], graders=[judge(server)], wait_s=60)
            assert counts(rescored) == outcomes
            await other.export(run_id=imported["run_id"], format="html")
    assert encoded(large) in json.dumps(server.requests[-1].body)


async def test_a_trial_of_a_replaced_file_makes_no_new_test(user):
    await user.python_agent()
    await user.linked([{"name": "t", "input": "What is it?", "attachments": attach(user, {"a.png": png(1)})}])
    run = await user.run()
    trial_id = run["results"][0]["trial_id"]
    await user.correct(corrections=[{"trial_id": trial_id, "should_say": "a cat", "by": "ana", "source": "human"}])
    attach(user, {"a.png": png(2)})
    assert "a.png has changed" in await user.refused("promote", run_id=run["run_id"], suite="kept", corrected=True)
    assert "a.png has changed" in await user.refused("save_tests", tests=[{"name": "again", "recording": trial_id}])
    attach(user, {"a.png": png(1)})
    assert (await user.promote(run_id=run["run_id"], suite="kept", corrected=True))["created"] == 1


async def test_no_reply_holds_the_base64_that_messages_have(user):
    large = encoded(png(width=100_000))
    parts = [
        {"type": "text", "text": f"Look at b'{large}'."},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{large}"}},
        {"type": "input_audio", "input_audio": {"data": large, "format": "wav"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": large}},
    ]
    await user.python_agent()
    await user.linked([{"name": "t", "messages": [{"role": "user", "content": parts}]}])
    trial = await user.only_trial(await user.run())
    step = await user.get_trial(trial_id=trial["trial_id"], step=0)
    for reply in (trial, step, await user.describe(topic="t")):
        assert large[:20] not in json.dumps(reply)
        assert f"[{len(large):,} characters left out]" in json.dumps(reply)


@pytest.mark.slow
async def test_the_report_shows_them_but_not_those_of_held_out_tests(user):
    secret = png(shade=99)
    await user.python_agent()
    await user.linked([asking(user), asking(user, {"secret.png": secret}, name="kept", holdout=True)])
    run = await user.run()
    report = user.root / (await user.export(run_id=run["run_id"], format="html"))["path"]
    assert encoded(secret) not in report.read_text()
    async with browser_page() as page:
        await page.goto(report.as_uri())
        await page.locator(".trial").click()
        await page.wait_for_function("() => document.querySelector('.reader img')?.naturalWidth === 3")
        await page.wait_for_function("() => document.querySelector('.reader audio').duration === 0.025")
        async with page.expect_download() as saving:
            await page.get_by_text("Save the PDF").click()
        assert Path(await (await saving.value).path()).read_bytes() == PDF
