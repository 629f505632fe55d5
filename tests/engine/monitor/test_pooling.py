"""Comparing arms over a range of windows."""

import pytest
from support.live_traffic import call, span

pytestmark = pytest.mark.slow


async def send_window(monitor, first, **arms):
    """Make a window. Each arm has a number of traces, and of those that pass. Each user has two traces in a row."""
    await monitor.start()
    for arm, (traces, passes) in arms.items():
        for_each = [
            {"bought": n < passes, "wait_s": 0.5 if n < 20 else 40.0, "user.id": f"{arm}{n // 2}"}
            for n in range(traces)
        ]
        calls = [call(first + n, "ok" if n < passes else "no", fields) for n, fields in enumerate(for_each)]
        monitor.send(*calls, arm=arm)
        first += traces
    monitor.send(span(first, attributes={"gen_ai.operation.name": "chat"}))
    return monitor.drain()[0]["run_id"]


async def test_a_range_of_windows_compares_as_one_window_of_the_same_traces(monitor, user):
    monitor.configure(arm="arm", outcomes={"bought": {}, "wait_s": {"lower_is_better": True}})
    first = await send_window(monitor, 0, a=(20, 8), b=(20, 14))
    second = await send_window(monitor, 100, b=(30, 22), a=(30, 12))
    whole = await send_window(monitor, 200, a=(50, 20), b=(50, 36))
    await user.rescore(run_id=first, wait_s=30)

    async def compare(windows, **more):
        return await user.compare_runs(baseline=f"{windows}/a", candidate=f"{windows}/B", paired=False, **more)

    for metric in ("pass_rate", "imported_scores.bought"):
        pooled = await compare(f"{first}..{second}", metric=metric)
        single = await compare(whole, metric=metric)
        assert (pooled["verdict"], pooled["delta"], pooled["candidate"]["tests"]) == ("better", 0.32, 50)
        assert (pooled["interval"], pooled["p_value"]) == (single["interval"], single["p_value"])
    warnings = " ".join(pooled["warnings"])
    assert warnings.count(f"2 windows had a warning like this of {second}. Left out: 1 trace") == 1
    assert "shares of the traffic" not in warnings

    # The first window alone looks like a share, since all its values are below 1.
    waited = await compare(f"{first}..{second}", metric="imported_scores.wait_s")
    assert (waited["verdict"], waited["delta"]) == ("undecided", 0)
    assert waited["interval"][1] > 5

    await send_window(monitor, 400, b=(60, 0))
    to_newest = await compare(f"{first}..")
    assert (to_newest["baseline"]["tests"], to_newest["candidate"]["tests"]) == (100, 160)
    assert "shares of the traffic differ" in " ".join(to_newest["warnings"])

    for candidate, paired, cause in [
        (f"{first}../b", True, "paired=false"),
        (f"{first}..", False, "several arms"),
        (f"{first}../c", False, "none of the windows has the arm"),
        (f"{second}..{first}/b", False, "give the older window first"),
    ]:
        assert cause in await user.refused("compare_runs", baseline=f"{first}/a", candidate=candidate, paired=paired)


async def test_a_user_who_comes_back_in_a_later_window_is_still_one_unit(monitor, user):
    monitor.configure(arm="arm", cluster="user.id")
    first = await send_window(monitor, 0, a=(4, 0), b=(4, 4))
    for number in (100, 200):
        await send_window(monitor, number, a=(4, 0), b=(4, 4))
    reply = await user.compare_runs(baseline=f"{first}../a", candidate=f"{first}../b", paired=False)
    assert (reply["verdict"], reply["delta"], reply["candidate"]["tests"]) == ("undecided", 1, 12)


async def test_traces_without_an_arm_do_not_count_as_a_third_try(monitor, user):
    monitor.configure(arm="arm")
    run = await send_window(monitor, 0, a=(50, 20), b=(50, 31), unassigned=(1, 1))
    for windows in (run, f"{run}.."):
        reply = await user.compare_runs(baseline=f"{windows}/a", candidate=f"{windows}/b", paired=False)
        assert reply["verdict"] == "better" and 0.025 < reply["p_value"] < 0.05
