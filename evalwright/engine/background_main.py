"""The background process of detached runs. It drives them in a lab of its own, and exits when they have ended.

Its arguments are the runs' ids, only so that a list of processes shows them. It reads a `Handover` from stdin.
"""

import logging
import os
import pickle
import signal
import sys

import anyio
from anyio.abc import TaskStatus

from evalwright.core.errors import Refusal, innermost
from evalwright.core.figures import figure
from evalwright.engine.background import Handover, log_path
from evalwright.engine.execute import stop_reasons
from evalwright.engine.execute.leases import Lease
from evalwright.engine.lab import Lab, open_lab
from evalwright.host import start_up, trust
from evalwright.host.secrets import Masker
from evalwright.storage import run_totals, runs

_LOG_EVERY_S = 30

log = logging.getLogger("evalwright.background")


class _MaskingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return Masker().text(super().format(record))


def _log_to_files(handover: Handover) -> None:
    """Write this process's log to the file of each of its runs."""
    formatter = _MaskingFormatter("%(asctime)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%S%z")
    for claim in handover.claims:
        handler = logging.FileHandler(log_path(handover.project, claim.ref), encoding="utf-8", errors="replace")
        handler.setFormatter(formatter)
        logging.getLogger().addHandler(handler)
    log.setLevel(logging.INFO)


async def _drive(handover: Handover, leases: dict[str, Lease]) -> None:
    async with open_lab(handover.project, temporal=handover.temporal) as lab, anyio.create_task_group() as group:
        for ref, lease in leases.items():
            await lab.take_over(ref, lease)
        await group.start(_stop_on_signal, lab)
        is_driving = True
        while is_driving:
            with anyio.move_on_after(_LOG_EVERY_S):
                await lab.wait_until_idle()
            is_driving = lab.is_driving
            for ref in leases:
                log.info("%s", await _describe(lab, ref))
        group.cancel_scope.cancel()


async def _stop_on_signal(lab: Lab, *, task_status: TaskStatus[None]) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        task_status.started()
        async for number in signals:
            lab.stop_waiting()
            lab.stop_all("interrupted", stop_reasons.by_signal(number.name))


async def _describe(lab: Lab, ref: str) -> str:
    """How a run stands, on one line."""
    async with lab.db.read() as tx:
        run = await runs.get(tx, ref)
        totals = await run_totals.get(tx, run)
    trials = sum(item.total + item.reruns.total for item in totals)
    done = trials - sum(item.unfinished for item in totals)
    paid_usd = sum(item.paid_usd for item in totals)
    line = f"{ref} is {run.status}: {done:,} of {trials:,} trials done, ${figure(paid_usd)} known to be spent"
    return f"{line}; {run.stop_reason}" if run.stop_reason else line


def main() -> int:
    start_up.collect_rarely()
    handover: Handover = pickle.load(sys.stdin.buffer)
    leases = {claim.ref: Lease.inherited(handover.project, claim.owner, claim.descriptor) for claim in handover.claims}
    if handover.allowed_variables is not None:
        trust.restrict(processes=True, variables=handover.allowed_variables)
    _log_to_files(handover)
    log.info("Process %d is driving %s", os.getpid(), ", ".join(leases))
    try:
        anyio.run(_drive, handover, leases)
    except Exception as caught:
        error = innermost(caught)
        log.error("The process cannot go on: %s", error, exc_info=not isinstance(error, Refusal))
        return 1
    finally:
        for lease in leases.values():
            lease.release()
    return 0


if __name__ == "__main__":
    sys.exit(main())
