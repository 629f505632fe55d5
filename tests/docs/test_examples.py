"""The projects under examples/, run as their README says, with the real SDKs and a scripted model."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from support import REPO, cli
from support.app_environments import apps_python, link_node_modules
from support.servers.provider import Say, running_provider

pytestmark = pytest.mark.slow

PROJECTS = sorted(path.parent.name for path in REPO.glob("examples/*/evalwright.yaml"))
RAG = "rag-app"
SHOPS = [name for name in PROJECTS if name != RAG]


def shop_model(*, refunds_undelivered):
    """The script of a model that looks the order up, refunds it if asked, and repeats the last result."""

    def script(asked):
        order = {"order": int(re.search(r"order (\d+)", asked.texts[0])[1])}
        if not asked.results:
            return Say(calls=[("find_order", order)])
        result = asked.results[-1]
        may_refund = "delivered" in result or ("shipped" in result and refunds_undelivered)
        if "refund" in asked.texts[-1] and may_refund:
            return Say(calls=[("refund_order", order)])
        return Say(result)

    return script


@pytest.fixture
def provider(monkeypatch):
    with running_provider(monkeypatch) as provider:
        yield provider


@pytest.fixture(params=SHOPS)
def project(request, root):
    shutil.copytree(REPO / "examples" / request.param, root, dirs_exist_ok=True)
    if (root / "package.json").exists():
        link_node_modules(root)
    else:
        (root / ".venv").symlink_to(Path(apps_python()).parent.parent)
    return root


def run(project, provider, *arguments):
    done = cli(project, "run", *arguments, "--json", env=os.environ | provider.env)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)["results"][0]


def test_the_gate_passes_and_catches_a_wrong_refund(project, provider):
    provider.script = shop_model(refunds_undelivered=False)
    code, result = run(project, provider)
    assert code == 0, json.dumps(result)
    assert result["run"]["summary"]["passed"] == 3 and result["run"]["summary"]["cost_usd"] > 0

    provider.script = shop_model(refunds_undelivered=True)
    code, result = run(project, provider)
    assert (code, result["run"]["summary"]["passed"], result["run"]["summary"]["failed"]) == (1, 2, 1)


def test_without_a_key_the_trials_are_errored(project, provider, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    _, result = run(project, provider)
    assert (result["run"]["summary"]["errored"], result["run"]["summary"]["failed"]) == (3, 0)
    assert "the app has no key for its provider" in result["run"]["results"][0]["reason"]


@pytest.mark.parametrize("project", [RAG], indirect=True)
def test_two_retrievers_are_compared_and_gated_on_ndcg(project, provider):
    provider.script = lambda asked: Say("The passages say so.")
    code, result = run(project, provider, "upgrade")
    assert code == 0, json.dumps(result)
    summary = result["run"]["summary"]
    before = result["run"]["baseline"]["summary"]
    assert summary["mean_first_token_ms"] > 0 and summary["cost_usd"] > 0
    assert before["scores"]["retrieval.ndcg"]["mean"] < 0.5 < 0.9 < summary["scores"]["retrieval.ndcg"]["mean"]

    sides = ["--baseline", f"{result['run']['run_id']}/baseline", "--candidate", result["run"]["run_id"]]
    compared = json.loads(cli(project, "compare-runs", *sides, "--metric", "retrieval.ndcg", "--json").stdout)
    assert compared["verdict"] == "better"

    code, result = run(project, provider, "downgrade")
    assert code == 1
    [gate] = result["gates"]
    assert [check["verdict"] for check in gate["checks"] if "retrieval.ndcg" in check["name"]] == ["fail", "fail"]


def test_the_readme_lists_every_project():
    assert sorted(re.findall(r"^\| \[([\w-]+)\]", (REPO / "examples/README.md").read_text(), re.MULTILINE)) == PROJECTS
