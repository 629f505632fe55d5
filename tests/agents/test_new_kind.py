"""A new kind of agent is one class and one line in AGENTS, and gets the cautious answer wherever it gives none."""

import pytest
from support import counts, echo_tests
from support.docs.docstring_examples import example_class

from evalwright.agents import AGENTS
from evalwright.agents.base import Agent
from evalwright.tools.library.describe import TOPICS

EchoAgent = example_class(Agent, "EchoAgent")


@pytest.fixture
def register(monkeypatch):
    def add(kind):
        monkeypatch.setitem(AGENTS, "echo", kind)
        # `describe` reads AGENTS as it is imported, which is after a real kind has been listed.
        monkeypatch.setitem(TOPICS, ("agent", "echo"), (kind, kind.example))

    return add


@pytest.fixture
async def user(user, register):
    register(EchoAgent)
    await user.save_agent(name="bot", spec={"kind": "echo"})
    await user.linked(echo_tests(3, wrong=[2]))
    return user


async def test_the_example_in_the_docstring_runs(user):
    assert counts(await user.run()) == {"passed": 2, "failed": 1}
    assert (await user.check_setup(agent="bot"))["ok"]
    trial = await user.try_once(EchoAgent.example)
    assert trial["transcript"]["output"] == "You said: hi"


async def test_it_can_be_a_step_of_a_flow(user):
    await user.save_agent(name="part", spec={"kind": "echo", "prefix": "> "})
    steps = [{"name": "first", "agent": "part"}, {"name": "second", "agent": "part"}]
    trial = await user.try_once({"kind": "flow", "steps": steps})
    assert trial["transcript"]["output"] == "> > hi"


async def test_describe_serves_its_own_docstring_and_never_that_of_agent(user, register):
    described = await user.describe(topic="echo")
    assert described["description"] == "Repeats the input after a prefix."
    assert described["example"] == EchoAgent.example

    class Undocumented(Agent):
        example = EchoAgent.example

    register(Undocumented)
    assert "system under test" not in str(await user.describe(topic="echo"))


async def test_nothing_is_reused_for_it(user):
    await user.run()
    again = await user.run(reuse=True)
    assert "Nothing is reused for bot: Evalwright cannot tell whether an agent of the kind echo" in " ".join(
        again["warnings"]
    )


async def test_max_steps_cannot_bound_it(user):
    run = await user.run(max_steps=3)
    assert "max_steps cannot limit a echo agent" in " ".join(run["warnings"])


async def test_it_has_no_estimate_before_its_first_run(user):
    [variant] = (await user.start_run(agent="bot", dry_run=True))["plan"]["variants"]
    assert variant.get("estimated_cost_usd") is None
    assert "no earlier run of this version reported a cost" in str(variant)


async def test_it_is_told_no_standings(user):
    await user.save_agent(name="peer", spec=EchoAgent.example)
    refusal = await user.refused("start_run", agents=["bot", "peer"], suites=["main"], standings_every=1)
    assert "all of them model agents" in refusal


@pytest.mark.parametrize(
    ("fixtures", "reason"),
    [
        ({"tool_results": [{"tool": "find", "output": 1}]}, "runs its own tools"),
        ({"workspace": {"sandbox": {}}}, "cannot be run in one"),
    ],
)
async def test_a_test_that_it_could_not_be_held_to_is_refused(user, fixtures, reason):
    await user.save_tests(tests=[{"name": "strict", "input": "hi", **fixtures}])
    assert reason in await user.refused("start_run", agent="bot", tests=["strict"])


async def test_the_engine_takes_a_kind_at_its_word(user, register):
    class Promising(EchoAgent):
        obeys_max_steps = True

        def why_no_fingerprint(self):
            return None

        async def act(self, trial):
            inputs.append(trial.case.input)
            await super().act(trial)

    inputs = []
    register(Promising)
    await user.run(max_steps=3)
    again = await user.run(max_steps=3, reuse=True)
    assert counts(again) == {"passed": 2, "failed": 1}
    assert sorted(inputs) == ["q0", "q1", "q2"]
    assert "max_steps" not in " ".join(again.get("warnings", []))
