"""evalwright view: what its server withholds and refuses, and how other processes find it."""

import json
import re
import socket

import pytest
from support.pages.viewer import answers, imported, judge, judged, served, viewer
from support.processes.http_server import remote, serving

from evalwright.core.errors import Refusal
from evalwright.engine import viewers
from evalwright.host.project import Project
from evalwright.web.app import MAX_BODY_BYTES, serve_view

ROUTES = [
    *("home", "trend", "status", "overview", "details", "table", "shown", "locate", "card", "counterpart"),
    *("runs", "trials", "progress", "calibration", "trial", "label", "draw"),
]


async def test_before_a_label_a_passing_run_reads_just_as_a_failing_one(user, server):
    seen = []
    async with viewer(user.root) as ask:
        for verdict in ("pass", "fail"):
            run_id, ids = await judged(user, server, [judge(server)], verdict)
            mark = {"trial_id": ids[0], "by": "other", "source": "human"}
            await user.correct(corrections=[mark | {"verdict": verdict}])
            replies = [(await ask("runs"))["items"][0] | {"created_at": ""}]
            for grader in (None, "kind"):
                replies += [await ask(name, run_id=run_id, grader=grader) for name in ("trials", "progress")]
                replies += [await ask("trial", trial_id=id_, grader=grader) for id_ in ids]
            replies.append(await ask("draw", run_id=run_id, grader="kind"))
            seen.append(json.dumps(replies).replace(run_id[2:], "RUN"))
            assert (await user.get_run(run_id=run_id))["summary"][f"{verdict}ed"] == 3
            await user.correct(corrections=[mark | {"verdict": "withdrawn"}])
    assert seen[0] == seen[1]
    assert "an answer" in seen[0] and "It is kind about q0." in seen[0] and "thinking" not in seen[0]


async def test_a_label_is_a_human_correction_and_reveals_only_what_was_answered(user, server):
    _, [first, *_] = await judged(user, server, [judge(server), judge(server, "brief")])
    async with viewer(user.root) as ask, viewer(user.root, "reviewer-2") as other:
        shown = (await ask("label", trial_id=first, grader="kind", verdict="pass", why="fine"))["verdict"]
        assert [(s["grader"], s["outcome"]) for s in shown["scores"]] == [("kind", "failed")] and "outcome" not in shown
        [mark] = (await user.get_trial(trial_id=first))["corrections"]
        wanted = {"by": "reviewer-1", "source": "human", "channel": "view", "grader": "kind", "why": "fine"}
        assert wanted.items() <= mark.items() and mark["verdict"] == "pass"
        for who, grader in ((ask, "brief"), (ask, None), (other, "kind")):
            assert "verdict" not in await who("trial", trial_id=first, grader=grader)
        assert (await ask("label", trial_id=first, verdict="fail"))["verdict"]["outcome"] == "failed"
        assert "verdict" not in await ask("label", trial_id=first, verdict="withdrawn")
        assert "verdict is required" in (await ask("label", 400, trial_id=first))["error"]
        assert "kind" in (await ask("label", 400, trial_id=first, grader="kinds", verdict="pass"))["error"]
        assert "by" in (await ask("label", 400, trial_id=first, verdict="pass", by="reviewer-2"))["error"]


async def test_the_random_order_is_calibrate_judges_and_counts_as_random(user, server):
    run_id, _ = await judged(user, server, [judge(server)])
    order = []
    async with viewer(user.root) as ask:
        for _ in range(2):
            order.append((await ask("draw", run_id=run_id, grader="kind"))["trial_id"])
            assert (await ask("draw", run_id=run_id, grader="kind"))["trial_id"] == order[-1]
            await ask("label", trial_id=order[-1], grader="kind", verdict="fail")
        last = (await ask("draw", run_id=run_id, grader="kind"))["trial_id"]
    found = await user.calibrate_judge(run_id=run_id, grader="kind")
    assert found["drawn"] == {"random": 2, "picked": 0} and found["label_next"][0]["trial_id"] == last


async def test_held_out_tests_and_the_verify_command_stay_hidden(user, server):
    await user.save_agent(name="bot", spec=server.model())
    verify = {"command": ["sh", "-c", "echo checked it; exit 1"]}
    checked = {"name": "open", "input": "hi", "workspace": {"verify": verify}}
    await user.linked([checked, {"name": "sealed", "input": "hi", "holdout": True}])
    run_id = (await user.run())["run_id"]
    async with viewer(user.root) as ask:
        [row] = (await ask("trials", run_id=run_id))["items"]
        assert "checked it" not in json.dumps(await ask("trial", trial_id=row["id"]))
        assert "checked it" in (await ask("label", trial_id=row["id"], verdict="pass"))["verdict"]["verify"]
        assert "held out" in (await ask("trial", 400, trial_id=f"t_{run_id[2:]}_2"))["error"]


async def test_other_sites_can_neither_read_nor_post(user, server):
    _, [first, *_] = await judged(user, server, [judge(server)])
    label = {"trial_id": first, "verdict": "pass"}
    async with viewer(user.root) as ask:
        origins = [{"origin": name} for name in ("https://site.example", "http://127.0.0.1:7001", "null")]
        rebound = {"host": "127.0.0.1.site.example:7000", "origin": "http://127.0.0.1.site.example:7000"}
        for headers in (*origins, rebound, {"x-token": ""}, {"x-token": "secrets"}):
            await ask("label", 403, headers, **label)
            for name in ROUTES:
                await ask(name, 403, headers)
        await ask("label", 413, **label, why="x" * MAX_BODY_BYTES)
        assert (await ask.client.post("/api/label", content="{", headers={"x-token": "secret"})).status_code == 400
        assert (await ask.client.get("/", headers=rebound)).status_code == 403
        preflight = await ask.client.options("/api/label", headers=origins[0])
        assert "access-control-allow-origin" not in preflight.headers
        home = await ask.client.get("/")
        assert "secret" not in home.text and "frame-ancestors 'none'" in home.headers["content-security-policy"]
        assert "corrections" not in await user.get_trial(trial_id=first)
        await ask("label", 200, {"origin": "http://127.0.0.1:7000"}, **label)


def test_a_busy_port_or_a_bad_name_is_refused(root):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(Refusal, match="in use"):
        serve_view(Project.at(root), taken.getsockname()[1], by="reviewer-1", open_browser=False)
    with pytest.raises(Refusal, match="--by"):
        serve_view(Project.at(root), 0, by="", open_browser=False)


async def test_replies_give_the_address_only_while_a_viewer_runs(user):
    passing = {"graders": [{"type": "contains", "value": "answer"}]}
    old = await imported(user, "old", answers("answer", 2), **passing)
    new = await imported(user, "new", answers("reply", 2), **passing)
    trial_id = f"t_{new[2:]}_1"
    project = Project.at(user.root)
    address = "http://127.0.0.1:7000/"
    with viewers.announced(project, address):
        [file] = project.scratch.glob("*.viewer")
        assert (await user.get_run(run_id=new))["view_url"] == f"{address}#run={new}"
        assert (await user.list_failures(run_id=new))["view_url"] == f"{address}#run={new}"
        assert (await user.get_trial(trial_id=trial_id))["view_url"] == f"{address}#trial={trial_id}"
        compared = await user.compare_runs(baseline=old, candidate=new)
        assert compared["view_url"] == f"{address}#run={new}&baseline={old}"
        # The page would give another verdict than these.
        for options in ({"paired": False}, {"metric": "latency_ms"}):
            assert "view_url" not in await user.compare_runs(baseline=old, candidate=new, **options)
        for format_, path in (("html", "out.html"), ("markdown", "out.md"), ("jsonl", "out.jsonl")):
            await user.export(run_id=new, format=format_, path=path)
            assert address not in (user.root / path).read_text()
    # A viewer that was killed leaves its file, but not its lock.
    file.write_text(address)
    assert "view_url" not in await user.get_run(run_id=new)
    assert not file.exists()


@pytest.mark.slow
async def test_no_reply_has_the_token_and_a_caller_over_http_gets_no_address(user):
    run_id = await imported(user, "old", answers("answer", 1))
    with served(user.root) as address, serving(user.root) as over_http:
        assert (await user.get_run(run_id=run_id))["view_url"] == f"{address.partition('#')[0]}#run={run_id}"
        async with remote(over_http.url, user.root) as caller:
            assert "view_url" not in await caller.get_run(run_id=run_id)
    assert "view_url" not in await user.get_run(run_id=run_id)


@pytest.mark.slow
def test_stopping_during_a_request_prints_no_error(root):
    with socket.socket() as connection, served(root) as address:
        port, token = re.search(r":(\d+)/#token=(.+)", address).groups()
        connection.connect(("127.0.0.1", int(port)))
        headers = f"Host: 127.0.0.1\r\nX-Token: {token}\r\nContent-Length: 2\r\nExpect: 100-continue"
        connection.sendall(f"POST /api/home HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        # The server now waits for a body that never comes. `served` checks what it prints as it stops.
        assert b"100 Continue" in connection.recv(100)
