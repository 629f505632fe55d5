"""The files of a Harbor task package, and what its verifier reads and writes."""

import json
import re
import sys
from collections.abc import Iterable
from typing import Any

from pydantic import Field

from evalwright.core.cases import TestSpec
from evalwright.core.files.sources import Sources
from evalwright.core.jsontext import digest
from evalwright.core.messages import Record, read_messages
from evalwright.core.runs import FrozenGrader
from evalwright.core.scores import Outcome, Score
from evalwright.core.transcript import Transcript

RECORD = "evalwright.json"
"""The name of a package's VerifierPlan and SolutionPlan, and of a trial's VerifierResult, each in its own folder."""
ANSWER = "artifacts/answer.txt"
RUNTIME = "evalwright.zip"
AGENT_TIMEOUT_S = 600


class VerifierPlan(Record):
    """What a package's verifier needs to grade a trial."""

    test: dict[str, Any]
    graders: list[FrozenGrader]
    files: Sources = Field(default_factory=Sources)
    asks_for_file: bool = False
    """The instruction tells the agent to write its answer to a file."""


class SolutionPlan(Record):
    """What a package needs to apply its test's reference solution."""

    solution: dict[str, Any]
    workspace: dict[str, Any]
    files: Sources = Field(default_factory=Sources)
    """The project files that the solution copies in."""


class VerifierResult(Record):
    """How the verifier graded a trial."""

    test: dict[str, Any]
    """The name and the question, by which a result finds its test again."""
    outcome: Outcome
    reason: str = ""
    scores: list[Score] = Field(default_factory=list)
    transcript: Transcript | None = None


def question(test: dict[str, Any]) -> dict[str, Any]:
    """The fields that say which test it is and what it asks, without its answer or its graders."""
    return {key: test[key] for key in ("name", "input", "messages", "choices", "vars") if key in test}


def slug(name: str) -> str:
    """A form of a name that is safe for a folder or an image. A hash keeps apart names that would look the same."""
    words = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:50].strip("-")
    return f"{words or 'test'}-{digest(name)[:8].lower()}"


def instruction(test: TestSpec, *, asks_for_file: bool) -> str:
    """The text of a package's instruction.md."""
    messages = read_messages(test.case().messages)
    if [message.role for message in messages] == ["user"]:
        parts = [messages[0].text]
    else:
        parts = ["Continue this conversation as the assistant."] if messages else []
        for message in messages:
            calls = [call.model_dump(include={"tool", "arguments", "output"}) for call in message.tool_calls or ()]
            parts += [f"## {message.role}", message.text]
            parts += [_json_block(call) for call in calls]
    if test.vars:
        parts += ["## Values", _json_block(test.vars)]
    if asks_for_file:
        parts += ["---", f"Write your final answer, and nothing else, to the file /logs/{ANSWER}."]
    text = "\n\n".join(filter(None, parts)) + "\n"
    # Harbor drops a first line that looks like a canary marker.
    return f"\n{text}" if "canary" in text.partition("\n")[0].lower() else text


def _json_block(value: Any) -> str:
    return f"```json\n{json.dumps(value, ensure_ascii=False, indent=2)}\n```"


def task_toml(
    suite: str, test: TestSpec, version: int, *, verifier_s: float, build_s: float, env: Iterable[str]
) -> str:
    """The text of a package's task.toml. `env` names the variables that the verifier takes from its host."""
    tables: dict[str, dict[str, Any]] = {
        "task": {"name": f"evalwright/{slug(test.name)}", "description": test.description, "keywords": test.tags},
        "metadata": {"evalwright_suite": suite, "evalwright_test": test.name, "evalwright_version": version},
        "environment": {"build_timeout_sec": build_s, "workdir": "/task/workspace"},
        "agent": {"timeout_sec": AGENT_TIMEOUT_S},
        "verifier": {"timeout_sec": verifier_s},
        "verifier.env": {name: f"${{{name}:-}}" for name in env},
    }
    lines = ['schema_version = "1.4"']
    for table, values in tables.items():
        if values:
            lines += ["", f"[{table}]"]
            lines += [f"{key} = {_toml(value)}" for key, value in values.items()]
    return "\n".join(lines) + "\n"


def _toml(value: Any) -> str:
    """A value as TOML. JSON's strings, numbers and lists are TOML's too, but for this one character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


# The same Python as here, for which the pinned versions are known to exist.
IMAGE = f"python:{sys.version_info.major}.{sys.version_info.minor}-slim"
DOCKERFILE = f"""\
FROM {IMAGE}
COPY requirements.txt /opt/requirements.txt
RUN python3 -m venv /opt/evalwright && /opt/evalwright/bin/pip install --no-cache-dir -r /opt/requirements.txt

# Install here what setup, verify and your own graders need.

COPY . /opt/prepare
RUN sh /opt/prepare/prepare.sh && rm -r /opt/prepare
WORKDIR /task/workspace
"""

_SCRIPT = f"""\
#!/bin/sh
set -eu
here=$(cd "$(dirname "$0")" && pwd)
home=${{EVALWRIGHT_TASK:-/task}}
python=${{EVALWRIGHT_PYTHON:-/opt/evalwright/bin/python}}
%(setup)s
code=$(mktemp -d)
trap 'rm -rf "$code"' EXIT
"$python" -I -m zipfile -e "$here/{RUNTIME}" "$code"
"$python" -I "$code" %(arguments)s
"""
PREPARE_SH = _SCRIPT % {
    "setup": 'mkdir -p "$home"\ntar -xmf "$here/workspace.tar" -C "$home"',
    "arguments": 'prepare "$here" "$home"',
}
SOLVE_SH = _SCRIPT % {"setup": "logs=${EVALWRIGHT_LOGS:-/logs}", "arguments": 'solve "$here" "$home" "$logs"'}
TEST_SH = _SCRIPT % {
    "setup": (
        'logs=${EVALWRIGHT_LOGS:-/logs}\nmkdir -p "$logs/verifier"\n'
        f'rm -f "$logs/verifier/reward.txt" "$logs/verifier/reward.json" "$logs/verifier/{RECORD}"'
    ),
    "arguments": 'verify "$here" "$home" "$logs"',
}
