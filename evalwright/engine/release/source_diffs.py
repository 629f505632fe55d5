"""Showing how the source files of two variants differ."""

from anyio import to_thread

from evalwright.agents import parse_agent
from evalwright.analysis.release import diffs
from evalwright.host.secrets import Masker
from evalwright.storage import blobs
from evalwright.storage.runs import Variant
from evalwright.storage.sqlite.transactions import Tx

MAX_DIFFED_FILES = 10


async def source_diffs(tx: Tx, baseline: Variant, candidate: Variant) -> tuple[dict[str, str], int]:
    """The diffs of the first few changed files, by path, and how many more changed. Secrets are masked."""
    old = diffs.files_of(baseline.spec or {}, baseline.sources)
    new = diffs.files_of(candidate.spec or {}, candidate.sources)
    changed = sorted(path for path in old | new if old.get(path) != new.get(path))
    shown = changed[:MAX_DIFFED_FILES]
    contents = await blobs.get(tx, (files[path] for files in (old, new) for path in shown if path in files))
    masker = Masker([*parse_agent(baseline.spec).secret_names(), *parse_agent(candidate.spec).secret_names()])

    def text(file_hash: str) -> str:
        return masker.text(contents.get(file_hash, b"").decode(errors="replace"))

    def diff(path: str) -> str:
        changes = diffs.text_diff(text(old.get(path, "")), text(new.get(path, "")))
        if path not in old:
            return "(added)\n" + changes
        if path not in new:
            return "(removed)\n" + changes
        return changes

    by_path = await to_thread.run_sync(lambda: {path: diff(path) for path in shown})
    return by_path, len(changed) - len(shown)
