"""How long `evalwright view` takes to open a large run in Chromium, and to search it.

python benchmarks/large_view.py [--trials 100000] [--project FOLDER] [--baseline]

It needs Playwright and `chromium` on PATH. A --project folder is kept, and its run is used again the next time.
"""

import argparse
import contextlib
import functools
import itertools
import json
import random
import re
import shutil
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from playwright.sync_api import Page, sync_playwright

OPEN_LIMIT_S = 2
SEARCH_LIMIT_S = 1
PATIENCE_MS = 120_000
VOCABULARY = 20_000
FAILING_SHARE = 0.3
RARE_WORDS = "the parcel was left at gate 7"
"""Only the last trial has these."""
COMMAND = [sys.executable, "-m", "evalwright"]


class Search(NamedTuple):
    name: str
    words: str
    matches: Callable[[int], int]
    """How many trials it must find in a run of so many."""


SEARCHES = [
    Search("words that only the last trial has", RARE_WORDS.upper(), lambda trials: 1),
    Search("a word that no trial has", "nonexistent", lambda trials: 0),
    Search("a tool that a tenth of them call", "cancel_order", lambda trials: len(range(0, trials, 10))),
    Search("a word that is only the name of a stored field", "tool_calls", lambda trials: 0),
    Search("a word that all of them have", "order_id", lambda trials: trials),
]


def records(trials: int, seed: int) -> Iterator[dict[str, Any]]:
    """Conversations of about 4 KB: a system prompt, a question, two tool calls with their results, and an answer."""
    chance = random.Random(0)
    outcomes = random.Random(seed)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(VOCABULARY)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))

    def text(length: int) -> str:
        return " ".join(chance.choices(words, cum_weights=weights, k=length))

    prompt = text(160)
    for number in range(trials):
        question = text(50)
        messages: list[dict[str, Any]] = [{"role": "system", "content": prompt}, {"role": "user", "content": question}]
        for tool in ("find_order", "cancel_order" if number % 10 == 0 else "read_policy"):
            function = {"name": tool, "arguments": json.dumps({"order_id": number, "note": text(8)})}
            messages.append(
                {"role": "assistant", "tool_calls": [{"id": tool, "type": "function", "function": function}]}
            )
            messages.append({"role": "tool", "tool_call_id": tool, "content": json.dumps({"found": text(80)})})
        answer = text(90) + (f" {RARE_WORDS}" if number == trials - 1 else "")
        ending = "I cannot help." if outcomes.random() < FAILING_SHARE else "It is resolved."
        messages.append({"role": "assistant", "content": f"{answer} {ending}"})
        yield {"name": f"case-{number}", "messages": messages}


def import_run(folder: Path, trials: int, seed: int) -> str:
    """The id of a run of that many trials. It is imported unless the folder has it already."""
    note = folder / f"run-{trials}-{seed}.txt"
    if not note.exists():
        log = folder / "log.jsonl"
        with log.open("w") as file:
            file.writelines(json.dumps(record) + "\n" for record in records(trials, seed))
        options = ["--agent", "shop", "--suite", "cases", "--graders", '{"type": "contains", "value": "resolved."}']
        options += ["--mapping", '{"name": "name", "transcript": "messages"}', "--json"]
        imported = subprocess.run([*COMMAND, "import-run", log.name, *options], cwd=folder, stdout=subprocess.PIPE)
        note.write_text(json.loads(imported.stdout)["run_id"])
        log.unlink()
    return note.read_text()


@contextlib.contextmanager
def viewer(folder: Path) -> Iterator[str]:
    """A new viewer of the project, and its address."""
    command = [*COMMAND, "view", "--by", "benchmark", "--no-browser"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield re.findall(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


def timed(name: str, action: Callable[[], object]) -> float:
    started = time.monotonic()
    action()
    seconds = time.monotonic() - started
    print(f"{seconds:6.2f} s  {name}", flush=True)
    return seconds


def open_run(page: Page, address: str) -> None:
    """Wait for the run's pass rate and the first page of its trials."""
    page.goto(address)
    page.locator(".tile b").first.wait_for()
    page.locator("a.trial").first.wait_for()


def search(page: Page, wanted: Search, trials: int, runs: int) -> None:
    """Type into the search box, wait until the list shows the reply, and check how many trials it found."""
    with page.expect_response(lambda reply: wanted.words in (reply.request.post_data or "")) as answered:
        page.locator("#transcripts").get_by_role("searchbox").fill(wanted.words)
    total = answered.value.json()["total"]
    page.locator("#transcripts [aria-busy=false]").wait_for()
    assert total == runs * wanted.matches(trials), f"the search for {wanted.words!r} found {total:,} trials"


def open_trial(page: Page) -> None:
    page.locator("a.trial").first.click()
    page.locator(".reader h1").wait_for()


def measure(page: Page, address: str, trials: int, runs: int) -> bool:
    """Print each time, and say whether all are within their limits."""
    opening = timed("open the run, in a viewer that has just started", lambda: open_run(page, address))
    searches = [
        timed(f"search for {wanted.name}", functools.partial(search, page, wanted, trials, runs)) for wanted in SEARCHES
    ]
    timed("open a trial", lambda: open_trial(page))
    return opening <= OPEN_LIMIT_S and max(searches) <= SEARCH_LIMIT_S


def open_details(page: Page, address: str) -> None:
    page.goto(address)
    page.locator("#failures").wait_for()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100_000)
    parser.add_argument("--project", type=Path)
    parser.add_argument("--baseline", action="store_true", help="Open a comparison with a second run of that size.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        folder = options.project or Path(temporary)
        folder.mkdir(exist_ok=True)
        route = f"run={import_run(folder, options.trials, seed=1)}"
        if options.baseline:
            route += f"&baseline={import_run(folder, options.trials, seed=2)}"
        megabytes = (folder / ".evalwright" / "evalwright.db").stat().st_size / 10**6
        print(f"{options.trials:,} trials, in a store of {megabytes:,.0f} MB")
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.set_default_timeout(PATIENCE_MS)
        with viewer(folder) as address:
            is_within_limits = measure(page, f"{address}&{route}", options.trials, runs=1 + options.baseline)
        with viewer(folder) as address:
            timed(
                "draw the heat map and the clusters, in a new viewer", lambda: open_details(page, f"{address}&{route}")
            )
        return 0 if is_within_limits else 1


if __name__ == "__main__":
    sys.exit(main())
