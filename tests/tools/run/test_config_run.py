"""The logic of `evalwright run`, called with no front end."""

import pytest

from evalwright.core.errors import Refusal
from evalwright.engine.execute import stop_reasons
from evalwright.engine.lab import open_lab
from evalwright.host.project import Project
from evalwright.tools.run.config_run import ConfigRunOptions, run_config

BOT = """
import pathlib, time

def echo(case):
    pathlib.Path("called").touch()
    return case["input"]

def shout(case):
    return case["input"].upper()

def stall(case):
    time.sleep(60)
"""
CONFIG = """
agents:
  - {name: echo, kind: python, target: "bot:echo"}
  - {name: shout, kind: python, target: "bot:shout"}
  - {name: stall, kind: python, target: "bot:stall"}
suites:
  - {name: main, tests: [{name: hello, input: hi, expected: hi, graders: [{type: equals}]}]}
links: {echo: [main], shout: [main], stall: [main]}
gates:
  - {name: release, min_pass_rate: 0.9}
"""


@pytest.fixture
async def lab(root):
    (root / "bot.py").write_text(BOT)
    (root / "evalwright.yaml").write_text(CONFIG)
    async with open_lab(Project.at(root)) as lab:
        yield lab


async def test_each_job_is_run_gated_and_reported_without_printing(lab, root, capsys):
    as_they_end = []
    options = ConfigRunOptions(names=["echo", "shout"], reports=["out.xml"])

    outcome = await run_config(lab, options, on_result=as_they_end.append)

    assert [job.gates[0]["verdict"] for job in outcome.results] == ["pass", "fail"]
    assert [job.reports for job in outcome.results] == [[str(root / "out-echo.xml")], [str(root / "out-shout.xml")]]
    assert as_they_end == outcome.results
    assert (root / "called").exists()
    assert capsys.readouterr() == ("", "")


async def test_a_dry_run_only_plans(lab, root):
    outcome = await run_config(lab, ConfigRunOptions(dry_run=True, start_arguments={"repetitions": 2}))

    assert {plan.name: plan.reply["plan"]["trials"] for plan in outcome.plans} == {"echo": 2, "shout": 2, "stall": 2}
    assert outcome.results == []
    assert not (root / "called").exists()


@pytest.mark.parametrize(
    "options",
    [
        ConfigRunOptions(names=["echo", "shout@9"]),
        ConfigRunOptions(names=["echo"], gates=["missing"]),
        ConfigRunOptions(names=["echo"], reports=["out.pdf"]),
    ],
)
async def test_a_mistake_is_refused_before_any_agent_is_called(lab, root, options):
    with pytest.raises(Refusal):
        await run_config(lab, options)

    assert not (root / "called").exists()


async def test_no_job_starts_after_a_signal(lab):
    async def interrupt(done, total):
        lab.stop_all("cancelled", stop_reasons.by_signal("SIGINT"))

    outcome = await run_config(lab, ConfigRunOptions(names=["stall", "echo"]), progress=interrupt)

    assert [(job.name, job.run["status"]) for job in outcome.results] == [("stall", "cancelled")]
