"""`evalwright trace --log-dir`: what Claude Code was given and what it printed, as files."""

import json
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalwright.host.secrets import Masker

_LOSSLESS = "surrogateescape"


@dataclass
class RawLogs:
    """The streams of one call of Claude Code."""

    arguments: Sequence[str]
    stdin: bytearray
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)

    def write(self, parent: Path, *, exit_code: int, run_id: str | None) -> Path:
        """Write them to a new folder in `parent`, with secrets masked, and return that folder."""
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))
        masker = Masker()
        call = {"arguments": list(self.arguments), "exit_code": exit_code, "run_id": run_id}
        texts = {
            "call.json": json.dumps(masker.value(call), indent=2) + "\n",
            "stdin.txt": masker.text(self.stdin.decode(errors=_LOSSLESS)),
            "stdout.jsonl": masker.text(self.stdout.decode(errors=_LOSSLESS)),
            "stderr.txt": masker.text(self.stderr.decode(errors=_LOSSLESS)),
        }
        for name, text in texts.items():
            (folder / name).write_bytes(text.encode(errors=_LOSSLESS))
        return folder
