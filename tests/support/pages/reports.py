"""Exported HTML reports, and runs to make them from."""

import base64
import gzip
import json
import re
from pathlib import Path

from support import Raw, echo_tests
from support.pages.browser import HOSTILE


class Report:
    def __init__(self, path):
        self.path, self.text = Path(path), Path(path).read_text()
        found = re.findall(r'<script type="application/json" id="([\w-]+)">(.*?)</script>', self.text)
        blocks = {name: json.loads(text) for name, text in found}
        self.data, self.rows = blocks.pop("report"), [row for pack in blocks.pop("trials") for row in pack]
        self.cards = [card for pack in blocks.values() for card in json.loads(gzip.decompress(base64.b64decode(pack)))]

    @property
    def heat(self):
        cells = [(cell["passed"], cell["failed"], cell["errored"]) for cell in self.data["map"]["cells"]]
        return {name: [cells[index] for index in indexes] for name, _, indexes in self.data["map"]["rows"]}


async def exported(user, run_id, **options):
    return Report((await user.export(run_id=run_id, format="html", **options))["path"])


async def imported(user, records, agent="old"):
    mapping = {name: name for name in records[0]}
    path = user.write_lines(f"{agent}.jsonl", records)
    return (await user.import_run(path=path, agent=agent, suite="s", mapping=mapping, wait_s=90))["run_id"]


def verdicts(passes, output="a"):
    return [{"name": f"t{n}", "input": f"q{n}", "output": output, "passed": bool(v)} for n, v in enumerate(passes)]


async def matrix(user, server):
    """small fails t0 to t3, and large only t0. t5 is always an outage."""

    def script(request):
        number, small = int(request.text[1:]), request.body["size"] == "small"
        answer = HOSTILE if number < (4 if small else 1) else request.text
        calls = [{"tool": HOSTILE, "arguments": {"id": 2**53 + 1}, "output": HOSTILE}]
        reply = {"response": answer, "tool_calls": calls, "metrics": {"cost": 0.001 if small else 0.004}}
        return Raw(503) if number == 5 else reply

    server.script = script
    body = {"messages": "{{ messages }}", "size": "small", "tone": "dry"}
    await user.save_agent(name="bot", spec={"kind": "http", "url": server.url, "body": body})
    await user.linked(echo_tests(8))
    factors = {"body.size": ["small", "large"], "body.tone": ["dry", "<b>warm"]}
    return await user.run(matrix=factors, repetitions=2, retries=0, name=HOSTILE)
