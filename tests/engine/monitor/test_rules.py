"""The monitors section of evalwright.yaml, and what keeps a monitor from starting."""

import pytest
from support.live_traffic import call, export_of

from evalwright.core.monitors import MonitorRule
from evalwright.engine.monitor.intake import Intake, joined
from evalwright.host.secrets import Masker

GATE = {"name": "live", "min_pass_rate": 0.9}


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"window": 300}, "window: should be a whole number with a unit"),
        ({"window": "7m"}, "should divide a day evenly"),
        ({"window": "0s"}, "should divide a day evenly"),
        ({"grace": "99d"}, "at most 31d"),
        ({"window": "1m", "grace": "1h"}, "grace can be at most 30 times window"),
        ({"sample": 10}, "sample: should be less than or equal to 1"),
        ({"share": 0.1}, 'unknown field "share"'),
        ({"graders": [{"type": "contain"}]}, "Did you mean 'contains'"),
        ({"gate": "life"}, "Did you mean 'live'"),
        ({"webhook": "http://127.0.0.1/hook"}, "give gate too"),
        ({"gate": "live", "webhook": {"url": "http://127.0.0.1/hook", "verdict": []}}, "Did you mean 'verdicts'"),
    ],
)
async def test_load_config_names_the_mistake_in_a_rule(user, monitor, rule, cause):
    monitor.configure(gates=[GATE], **rule)
    assert cause in await user.refused("load_config")


def sampled(share, spans):
    intake = Intake([MonitorRule(name="shop", agent="bot", sample=share)], Masker())
    return {joined([part.body]).id for part in intake.parts(export_of(*spans), now=0)}


def test_the_sample_follows_from_the_trace_id_alone():
    good = sampled(0.25, [call(number) for number in range(400)])
    bad = [call(number, "no", status={"code": 2}) for number in reversed(range(400))]
    for span in bad:
        span["traceId"] = span["traceId"].upper()
    assert sampled(0.25, bad) == good
    assert 75 < len(good) < 125
    assert good < sampled(0.5, bad)


@pytest.mark.slow
def test_a_rule_that_could_not_work_is_refused_at_the_start(monitor, server):
    judge = {"type": "judge", "model": "openai/unlisted", "base_url": f"{server.url}/v1", "criterion": "Polite."}
    for rule, cause in [
        ({"graders": [{"type": "equals"}]}, "expected"),
        ({"graders": [judge | {"api_key_env": "NO_SUCH_KEY"}]}, "NO_SUCH_KEY"),
        ({"gate": "drop"}, "needs a baseline"),
        ({"gate": "live", "webhook": "${NO_SUCH_HOOK}"}, "NO_SUCH_HOOK is not set"),
        ({"graders": [judge], "daily_budget_usd": 1}, "budget cannot be enforced"),
    ]:
        monitor.configure(gates=[GATE, {"name": "drop", "max_drop": 0.1}], **rule)
        done = monitor.command("--drain")
        assert done.returncode == 2
        assert "monitors: shop" in done.stderr and cause in done.stderr


@pytest.mark.slow
async def test_it_needs_a_token_and_a_store_of_its_own(monitor, user):
    monitor.configure()
    await monitor.start()
    monitor.configure(gates=[{"name": "edited", "min_pass_rate": 0.1}])
    assert "another monitor is using this store" in monitor.command().stderr
    assert (await user.list_definitions(kind="policy"))["items"] == []
    monitor.env = {}
    assert "set EVALWRIGHT_MONITOR_TOKENS" in monitor.command().stderr
    monitor.send(call(1))
    assert monitor.drain()[0]["counts"] == {"passed": 1}
