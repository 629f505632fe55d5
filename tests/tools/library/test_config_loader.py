"""The config loader, called with no front end."""

import pytest

from evalwright.core.errors import Refusal
from evalwright.engine.lab import open_lab
from evalwright.host.project import Project
from evalwright.tools.library.config_loader import load_config_file

CONFIG = """
agents:
  - {name: bot, kind: python, target: "bot:answer"}
suites:
  - {name: main, tests: [{name: hello, input: hi, expected: hi, graders: [{type: equals}]}]}
links: {bot: [main]}
gates:
  - {name: release, min_pass_rate: 0.9}
"""


@pytest.fixture
async def lab(root):
    (root / "bot.py").write_text("def answer(case):\n    return 'hi'\n")
    (root / "evalwright.yaml").write_text(CONFIG)
    async with open_lab(Project.at(root)) as lab:
        yield lab


async def test_it_says_what_changed_and_a_dry_run_stores_nothing(lab):
    dry = await load_config_file(lab, dry_run=True)
    first = await load_config_file(lab)
    second = await load_config_file(lab)

    assert dry == first
    assert first.changed == ["agent bot@1", "policy release@1", "suite main@1", "links of bot"]
    assert (first.agents, first.gates) == (["bot"], ["release"])
    assert second.changed == []
    assert second.tests == {"created": 0, "updated": 0, "unchanged": 1}


async def test_a_mistake_names_its_place_and_nothing_is_stored(lab, root):
    (root / "broken.yaml").write_text(CONFIG.replace("[main]", "[mian]"))

    with pytest.raises(Refusal, match=r"broken\.yaml: line \d+: links: bot"):
        await load_config_file(lab, "broken.yaml")

    assert (await load_config_file(lab)).unchanged == 0
