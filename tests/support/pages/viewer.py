"""The viewer's server, in this process or as the real command, and runs to look at."""

import contextlib
import json
import re
import signal
import socket
import subprocess
import sys
import threading

import anyio
import httpx
import uvicorn

from evalwright.engine.lab import open_lab
from evalwright.host.project import Project
from evalwright.web.app import build_app
from support.servers.scripted_server import chat

PERSON = "reviewer-1"


@contextlib.asynccontextmanager
async def viewer(root, by=PERSON):
    """A function that calls a route by its name, and checks the status of the reply."""
    async with open_lab(Project.at(root)) as lab:
        transport = httpx.ASGITransport(build_app(lab, by, "secret"))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:7000") as client:

            async def ask(name, status=200, headers=None, **body):
                reply = await client.post(f"/api/{name}", json=body, headers={"x-token": "secret", **(headers or {})})
                assert reply.status_code == status, reply.text
                return reply.json()

            ask.client = client
            yield ask


@contextlib.contextmanager
def served(root):
    """The real command, and the address that it prints."""
    command = [sys.executable, "-m", "evalwright", "view", "--by", PERSON, "--no-browser"]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://127\.0\.0\.1:\S+", process.stdout.readline())[0]
            process.send_signal(signal.SIGINT)
            assert (process.wait(30), process.stderr.read()) == (0, "")
        finally:
            process.kill()


@contextlib.contextmanager
def served_in_thread(root):
    """The address of the viewer's server on a real port. It spares a test the start of the command."""
    listener = socket.create_server(("127.0.0.1", 0))
    stopped = threading.Event()

    async def serve():
        async with open_lab(Project.at(root)) as lab, anyio.create_task_group() as group:
            app = build_app(lab, PERSON, "secret")
            server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None))
            group.start_soon(server.serve, [listener])
            await anyio.to_thread.run_sync(stopped.wait)
            server.should_exit = True

    address = f"http://127.0.0.1:{listener.getsockname()[1]}/#token=secret"
    thread = threading.Thread(target=anyio.run, args=(serve,), daemon=True)
    thread.start()
    with listener:
        try:
            yield address
        finally:
            stopped.set()
            thread.join()


def judge(server, name="kind", **spec):
    spec |= {"model": "openai/judge", "base_url": f"{server.url}/v1"}
    return {"type": "judge", "name": name, "criterion": f"It is {name} about {{{{ input }}}}.", **spec}


def rater(server, name="rater"):
    """A judge with a scale of 1 to 10."""
    return judge(server, name, scale={str(rating): f"level {rating}" for rating in range(1, 11)}, pass_mark=6)


def pairwise(server, **spec):
    return judge(server, "better", **spec) | {"type": "pairwise"}


def trial_ids(run_id, count):
    return [f"t_{run_id[2:]}_{number}" for number in range(1, count + 1)]


async def judged(user, server, graders, verdict="fail", output="an answer", key="verdict", count=3, file="log"):
    """An imported run in which every judge gives one answer, and the ids of its trials."""
    server.script = lambda request: chat(json.dumps({"reasoning": "the judge's thinking", key: verdict}))
    records = [{"name": f"t{n}", "input": f"q{n}", "output": output} for n in range(count)]
    path = user.write_lines(f"{file}.jsonl", records)
    mapping = {name: name for name in ("name", "input", "output")}
    run = await user.import_run(path=path, agent="old", mapping=mapping, graders=graders, wait_s=60)
    return run["run_id"], trial_ids(run["run_id"], count)


async def imported(user, agent, records, **options):
    """The id of a run of these records, in the suite that every such run shares."""
    path = user.write_lines(f"{agent}.jsonl", records)
    mapping = {name: name for name in records[0]}
    return (await user.import_run(path=path, agent=agent, suite="shared", mapping=mapping, wait_s=60, **options))[
        "run_id"
    ]


def answers(text, count):
    return [{"name": f"t{n}", "input": f"q{n}", "output": f"{text} {n}"} for n in range(count)]


async def judged_in_pairs(user, server, count=4, **spec):
    """A run whose pairwise judge always prefers the new answer, and the ids of the candidate's trials."""

    def prefer_new(request):
        is_new_first = request.text.index("new answer") < request.text.index("old answer")
        return chat(json.dumps({"reasoning": "the judge's thinking", "winner": "A" if is_new_first else "B"}))

    server.script = prefer_new
    old = await imported(user, "old", answers("old answer", count))
    new = await imported(user, "new", answers("new answer", count))
    graders = [pairwise(server, **spec)]
    run_id = (await user.rescore(run_id=new, baseline=old, graders=graders, wait_s=60))["run_id"]
    rows = sorted(await user.all_rows(run_id), key=lambda row: row["test"])
    return run_id, [row["trial_id"] for row in rows]


async def standing_labels(user, trial_id):
    """The corrections of a trial that are in force, as get_trial gives them."""
    marks = (await user.get_trial(trial_id=trial_id)).get("corrections", [])
    return [mark for mark in marks if not mark.get("superseded") and mark["verdict"] != "withdrawn"]
