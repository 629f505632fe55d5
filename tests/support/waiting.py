"""Waiting for a condition, such as the end of a process."""

import subprocess

import anyio


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    # A killed process shows as "Zl" while its other threads, which still hold its files and locks, are ending.
    return bool(state) and (not state.startswith("Z") or "l" in state)


async def eventually(condition, timeout_s=30):
    with anyio.fail_after(timeout_s):
        while not (value := condition()):
            await anyio.sleep(0.02)
    return value
