"""Plugins that cannot be used, and plugins that go wrong in a trial. None of them harms anything else."""

import json

import pytest
from support import cli_process, counts, echo_tests, spawned

pytestmark = pytest.mark.slow

MISTAKES = """
import sys
import anyio
from evalwright.plugins import *

print("chatter while importing")

class Sound(Grader):
    example = {"type": "sound"}
    how: str = "well"

    def time_limit_s(self):
        return 0.2

    async def grade(self, context):
        print("chatter while grading", flush=True)
        if self.how == "hangs":
            await anyio.sleep(60)
        if self.how == "exits":
            sys.exit(1)
        return {
            "well": lambda: Finding(True, "", "", metrics={"nan": float("nan"), "one": 1}),
            "raises": lambda: 1 / 0,
            "bare": lambda: True,
            "nan": lambda: Finding(True, "", "", score=float("nan")),
            "text": lambda: Finding("no", "", ""),
        }[self.how]()

class Moody(Agent):
    example = {"kind": "moody"}

    async def act(self, trial):
        if trial.case.input == "hangs":
            await anyio.sleep(60)
        if trial.case.input == "crashes":
            raise AgentFault("crash", "the app fell over")
        if trial.case.input == "returns":
            return "an answer"
        await record_answer(trial, {"fine": "fine"}[trial.case.input])

class Blocking(Grader):
    def grade(self, context): ...

class Tagged(Sound):
    tags: list[str] = []

class Judging(Sound):
    calls_models = True

class Tree(Spec):
    children: list["Tree"] = []

class Recursive(Sound):
    example = {"type": "recursive"}
    tree: Tree | None = None
"""
UNUSABLE = {
    "blocking": ("Blocking", "needs a method `async def grade`"),
    "tagged": ("Tagged", "an option cannot be called tags"),
    "judging": ("Judging", "only built-in graders can set calls_models"),
    "recursive": ("Recursive", "cannot contain itself"),
    "misnamed": ("Sound", "needs an example"),
    "agent": ("Moody", "is not a subclass of evalwright.plugins.Grader"),
    "absent": ("Absent", "raised AttributeError"),
    "twice": ("Sound", "of mistakes and other cannot be used: more than one package"),
}


@pytest.fixture
def site(site):
    graders = {name: target for name, (target, _) in UNUSABLE.items()} | {"sound": "Sound", "equals": "Sound"}
    site.install("mistakes", MISTAKES, graders=graders, agents={"moody": "Moody"})
    site.install("other", "raise SystemExit('no licence')", graders={"twice": "X"}, agents={"quitter": "X"})
    return site


async def test_each_unusable_plugin_is_explained_and_the_rest_works(root, site):
    async with spawned(root, site.env) as user:
        for name, (_, why) in UNUSABLE.items():
            assert why in await user.refused("save_definition", kind="grader", name="g", spec={"type": name})
        assert "raised SystemExit: no licence" in await user.refused("describe", topic="quitter")
        listed = await user.describe()
        assert len(listed["warnings"]) == len(UNUSABLE) + 2
        assert '"equals" of mistakes cannot be used: that name is Evalwright' in " ".join(listed["warnings"])
        assert "sound" in listed["topics"]["graders"] and not UNUSABLE.keys() & listed["topics"]["graders"]

        await user.python_agent()
        await user.linked(echo_tests(2, wrong=[1]))
        assert counts(await user.run()) == {"passed": 1, "failed": 1}
    done = cli_process(root, "config", "--schema", env=site.env)
    assert "sound" in json.loads(done.stdout)["$defs"] and "no licence" in done.stderr


async def test_a_mistake_in_a_trial_is_an_error_and_never_a_verdict(root, site):
    async with spawned(root, site.env) as user:
        await user.save_agent(name="bot", spec={"kind": "moody"})
        graders = {
            "well": ("passed", ""),
            "raises": ("errored", "ZeroDivisionError"),
            "bare": ("errored", "should return a Finding"),
            "nan": ("errored", "from 0 to 1"),
            "text": ("errored", "True or False"),
            "hangs": ("errored", "no verdict within 0.2 s"),
            "exits": ("errored", "tried to exit"),
        }
        specs = [{"type": "sound", "name": how, "how": how} for how in graders]
        await user.save_tests(tests=[{"name": "graded", "input": "fine", "graders": specs}])
        scores = (await user.only_trial(await user.run(tests=["graded"])))["scores"]
        for score, (outcome, reason) in zip(scores, graders.values(), strict=True):
            assert score["outcome"] == outcome and reason in score.get("reason", "")
        assert scores[0]["metrics"] == {"one": 1}

        answers = {
            "hangs": ("failed", "no answer within 1 s"),
            "crashes": ("failed", "the app fell over"),
            "unknown": ("errored", "the plugin mistakes==1.0.0 broke: KeyError"),
            "returns": ("errored", "pass it to record_answer"),
        }
        await user.linked([{"name": name, "input": name, "graders": [{"type": "sound"}]} for name in answers])
        rows = (await user.run(timeout_s=1))["results"]
        assert len(rows) == len(answers)
        for row in rows:
            outcome, reason = answers[row["test"]]
            assert row["outcome"] == outcome and reason in row["reason"]
