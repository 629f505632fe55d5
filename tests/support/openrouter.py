"""Specs of agents that call the loopback OpenRouter, and readers of their runs."""

import json
import sys

from support.client import echo_tests
from support.processes.command_line import cli
from support.servers.openrouter import MODEL

TABLE_PRICE = {"input": 100, "output": 200}
ESTIMATE_USD = 0.002
"""What a call costs at that price, which is half of what is billed."""
_APP = """
    import json, os, sys, urllib.request
    case = json.load(sys.stdin)
    body = {"model": "acme/large", "messages": [{"role": "user", "content": case["input"]}], **BODY}
    headers = {"Authorization": "Bearer " + os.environ["OPENROUTER_API_KEY"], "Content-Type": "application/json"}
    url = os.environ["OPENROUTER_API_BASE"] + "/chat/completions"
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
    print(case["input"])
"""


def model(openrouter, provider=None, **more):
    """The fields of a model that is called directly, which spares a test the loading of litellm."""
    params = {"provider": provider} if provider else {}
    endpoint = {"base_url": openrouter.api, "api_key_env": "OPENROUTER_API_KEY"}
    return {"model": f"openai/{MODEL}", **endpoint, "params": params, **more}


def app(user, body=None, **more):
    """The spec of a captured app that makes one call, with these further fields in its request."""
    user.write("app.py", _APP.replace("BODY", repr(body or {})))
    return {"kind": "command", "command": [sys.executable, "-S", "app.py"], "capture": True, **more}


async def saved(user, spec, tests=3):
    """Save an agent, which is a model agent unless it has a kind, with tests that an echo passes."""
    await user.save_agent(name="bot", spec={"kind": "model"} | spec)
    await user.linked(echo_tests(tests))


async def check(user, run, name, **policy):
    """One check of a gate. Without a policy, that is the check alone."""
    gate = await user.check_gate(run_id=run["run_id"], policy=policy or {name: True})
    return next(item for item in gate["checks"] if item["name"] == name)


def command(root, *words, env=None):
    """A command's exit status and reply."""
    done = cli(root, *words, "--json", env=env)
    return done.returncode, json.loads(done.stdout)


def warnings_of(reply):
    return " ".join(reply.get("warnings", ()))
