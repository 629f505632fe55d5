"""Peak memory of `evalwright import-tests` on a large JSON Lines file.

python benchmarks/import_memory.py [--megabytes 200] [--record-bytes 1000]
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIMIT_MB = 400


def write_records(path: Path, total_bytes: int, record_bytes: int) -> int:
    draw, records = random.Random(0), 0
    with path.open("w") as file:
        while total_bytes > 0:
            text = draw.randbytes(max(8, (record_bytes - 40) // 3)).hex(" ")
            total_bytes -= file.write(json.dumps({"question": text, "answer": str(records)}) + "\n")
            records += 1
    return records


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--record-bytes", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        records = write_records(Path(folder, "big.jsonl"), options.megabytes * 10**6, options.record_bytes)
        command = [sys.executable, "-m", "evalwright", "import-tests", "big.jsonl", "--graders", '{"type": "equals"}']
        started = time.monotonic()
        done = subprocess.run([*command, "--json"], cwd=folder, stdout=subprocess.PIPE, check=True)
        seconds = time.monotonic() - started
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 10**6
    created = json.loads(done.stdout)["created"]
    print(
        f"{options.megabytes} MB, {created:,} of {records:,} records: peak {peak_mb:.0f} MB resident, "
        f"{seconds:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of CPU"
    )
    return int(created != records or peak_mb >= LIMIT_MB)


if __name__ == "__main__":
    sys.exit(main())
