"""Services that Evalwright starts."""

import os
import shutil
import signal

import pytest
from support import alive, counts, eventually
from support.processes.server_process import ServerProcess
from support.servers.services import URL, plain_service, questions, started_pids, trials_of, uvicorn_service

PID = "import os\ndef answer(text):\n    return f'Hello {os.getpid()}'\n"
NODE_SERVICE = """
    import http from "node:http";
    import { json } from "node:stream/consumers";

    http.createServer(async (request, response) => {
      const { messages } = await json(request);
      if (messages[0].content === "throw") throw new TypeError("no such order");
      for (const text of ["Hello ", messages[0].content]) response.write(JSON.stringify({ text }) + "\\n");
      response.end();
    }).listen(process.env.PORT, "127.0.0.1");
"""


async def run_on(user, spec, tests, **options):
    await user.save_agent(name="bot", spec=spec)
    await user.linked(tests)
    return await user.run(**options)


@pytest.mark.slow
async def test_each_slot_has_a_copy_that_keeps_its_sessions_and_ends_with_the_run(user, root):
    tests = [test | {"turns": ["again"]} for test in questions(*"abcdef")]

    trials = await trials_of(user, await run_on(user, uvicorn_service(root), tests, concurrency=2))

    transcripts = [trial["transcript"] for trial in trials]
    assert [transcript["output"] for transcript in transcripts] == [f"Hello {text} again" for text in "abcdef"]
    assert all(transcript["context"] == [{"id": "faq"}] for transcript in transcripts)
    pids = started_pids(root)
    assert len(pids) == 2 and {transcript["metadata"]["pid"] for transcript in transcripts} == set(pids)
    assert not any(map(alive, pids))


@pytest.mark.slow
async def test_a_crash_fails_its_own_trial_with_the_cause(user, root):
    tests = questions("raise", "break", "exit", "fine", "hang", "fine")

    trials = await trials_of(user, await run_on(user, uvicorn_service(root), tests, concurrency=1, timeout_s=4))

    assert [trial["outcome"] for trial in trials] == ["failed", "failed", "failed", "passed", "failed", "passed"]
    assert trials[0]["reason"] == "crash: HTTP 500: Internal Server Error: KeyError: 'no such order'"
    assert "service_app.py" in trials[0]["transcript"]["stderr"]
    assert "ValueError: broke in mid-stream" in trials[1]["reason"]
    assert trials[2]["reason"] == "crash: the service ended, exit code 3"
    assert trials[4]["reason"].startswith("timeout")
    # One copy is lost to the exit, and one to the time-out.
    assert len(started_pids(root)) == 3


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
async def test_a_node_service_streams_json_lines_and_is_restarted(user):
    start = ["node", user.write("server.mjs", NODE_SERVICE)]
    spec = {"kind": "http", "start": start, "url": URL, "stream": {"delta": "$.text"}}

    crashed, answered = await trials_of(user, await run_on(user, spec, questions("throw", "you"), concurrency=1))

    assert crashed["reason"] == "crash: the service ended, exit code 1: TypeError: no such order"
    assert answered["transcript"]["output"] == "Hello you"


@pytest.mark.slow
async def test_trials_wait_for_ready_and_the_wait_is_not_in_their_time(user, root):
    spec = uvicorn_service(root, ready="/health")
    run = await run_on(user, spec, questions("a"), wait_s=0)
    await eventually((root.parent / "started").exists)
    assert (await user.get_run(run_id=run["run_id"], wait_s=3))["summary"]["pending"] == 1

    (root.parent / "healthy").touch()

    run = await user.get_run(run_id=run["run_id"], wait_s=60)
    assert counts(run) == {"passed": 1} and run["summary"]["mean_latency_ms"] < 3000


@pytest.mark.slow
async def test_an_old_version_is_served_from_its_own_sources(user, root):
    await user.save_agent(name="bot", spec=uvicorn_service(root))
    app = root / "service_app.py"
    app.write_text(app.read_text().replace('"Hello"', '"Go away"'))
    await user.linked(questions("a"))

    assert counts(await user.run()) == {"failed": 1}
    assert counts(await user.run(agent="bot@1")) == {"passed": 1}


@pytest.mark.slow
async def test_a_cancel_ends_the_service(user, root):
    run = await run_on(user, uvicorn_service(root), questions("hang"), wait_s=0)
    await eventually((root.parent / "hanging").exists)
    await user.cancel_run(run_id=run["run_id"])
    await eventually(lambda: not any(map(alive, started_pids(root))))


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, None])
async def test_the_service_ends_however_the_server_does(ending, root):
    with ServerProcess(root) as server:
        server.save_agent(name="bot", spec=uvicorn_service(root))
        server.save_tests(tests=questions("hang"))
        server.start_run(agent="bot", tests=["t0"], wait_s=0)
        await eventually((root.parent / "hanging").exists)
        if ending:
            os.kill(server.process.pid, ending)
        else:
            server.process.stdin.close()
        await eventually(lambda: not any(map(alive, started_pids(root))))


async def test_a_service_that_cannot_start_is_tried_once_and_errors_with_its_stderr(user, root):
    source = "open('../tries', 'a').write('x')\nimport missing_library"

    run = await run_on(user, plain_service(user, source), questions("a", "b", "c"))

    assert counts(run) == {"errored": 3} and (root.parent / "tries").read_text() == "x"
    for trial in await trials_of(user, run):
        assert "ended before it was ready, exit code 1: ModuleNotFoundError" in trial["reason"]
    [problem] = (await user.check_setup(agent="bot"))["problems"]
    assert "missing_library" in problem["message"]


async def test_a_service_that_never_listens_is_given_up_and_ended(user, root):
    start = ["sh", "-c", "echo $$ > ../pid; exec sleep 600"]
    trial = await user.try_once({"kind": "http", "start": start, "url": URL, "start_timeout_s": 0.5})
    assert trial["outcome"] == "errored" and "not ready within 0.5 s (start_timeout_s)" in trial["reason"]
    assert not alive(int((root.parent / "pid").read_text()))


async def test_a_port_that_was_taken_meanwhile_is_exchanged(user):
    source = """
        import os
        if not os.path.exists("../tried"):
            open("../tried", "w")
            raise OSError(98, "Address already in use")
        def answer(text):
            return "Hello"
    """
    assert (await user.try_once(plain_service(user, source)))["transcript"]["output"] == "Hello"


@pytest.mark.parametrize(("fresh", "copies"), [(False, 1), (True, 2)])
async def test_fresh_gives_each_trial_a_new_copy(fresh, copies, user):
    run = await run_on(user, plain_service(user, PID, fresh=fresh), questions("a", "b"), concurrency=1)
    assert len({trial["transcript"]["output"] for trial in await trials_of(user, run)}) == copies


async def test_a_copy_that_takes_the_workspace_serves_one_trial(user):
    source = "import os\ndef answer(text):\n    open(os.environ['OUT'], 'x').write(text)\n    return 'Hello'"
    spec = plain_service(user, source, env={"OUT": "${EVALWRIGHT_WORKSPACE}/out.txt"})
    tests = [test | {"workspace": {}} for test in questions("a", "b")]

    trials = await trials_of(user, await run_on(user, spec, tests, concurrency=1))

    assert all(trial["outcome"] == "passed" and "out.txt" in str(trial["end_state"]) for trial in trials)
    await user.save_tests(tests=[{"name": "bare", "input": "a"}])
    assert "has no workspace" in await user.refused("start_run", agent="bot", tests=["bare"])


async def test_no_proxy_is_used_secrets_are_masked_and_trials_can_be_reused(user, server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url)
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("SHOP", "a-short-secret")
    source = "import os\ndef answer(text):\n    return 'Hello ' + os.environ['API_KEY']"
    spec = plain_service(user, source, env={"API_KEY": "${SHOP}"}, sources=["bot.py"])

    trial = await user.only_trial(await run_on(user, spec, questions("a")))

    assert trial["transcript"]["output"] == "Hello ${SHOP}" and not server.requests
    assert (await user.run(reuse=True))["summary"]["reused"] == 1


@pytest.mark.slow
async def test_many_variants_keep_few_copies(user, root):
    source = """
        import os, subprocess
        open(f"../pids/{os.getpid()}", "w")
        def answer(text):
            return "Hello " + str(sum(os.path.exists(f"/proc/{pid}") for pid in os.listdir("../pids")))
    """
    (root.parent / "pids").mkdir()
    matrix = {"env.MODE": list("abcde")}

    run = await run_on(user, plain_service(user, source), questions(*"abcdefgh"), matrix=matrix, concurrency=3)

    running = [int(trial["transcript"]["output"].split()[1]) for trial in await trials_of(user, run)]
    assert len(running) == 40 and max(running) <= 2 * 3 + 5


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"start": ["serve"], "url": "http://127.0.0.1:8000/chat"}, "each copy has its own port"),
        ({"start": ["serve"], "url": "http://shop.invalid:${PORT}/chat"}, "each copy has its own port"),
        ({"start": ["serve"], "url": URL, "ready": "health"}, "ready"),
        ({"url": "http://127.0.0.1:1", "capture": True}, "capture needs start"),
        ({"url": "http://127.0.0.1:1", "env": {"A": "b"}}, "env needs start"),
    ],
)
async def test_wrong_specs_are_refused(fields, words, user):
    assert words in await user.refused("save_agent", name="bot", spec={"kind": "http", **fields})


async def test_a_missing_program_is_refused_before_the_run(user):
    await user.save_agent(name="bot", spec={"kind": "http", "start": ["no-such-server"], "url": URL})
    await user.linked(questions("a"))
    assert "'no-such-server' was not found" in await user.refused("start_run", agent="bot")


async def test_without_start_the_port_is_an_ordinary_variable(user, server, monkeypatch):
    monkeypatch.setenv("PORT", str(server.server_port))
    server.replies({"response": "ok"})
    assert (await user.try_once({"kind": "http", "url": URL}))["transcript"]["output"] == "ok"
