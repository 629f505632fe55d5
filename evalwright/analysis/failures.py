"""How a trial failed: its class, its severity, and a signature that it shares with others that fail alike."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from evalwright.core.jsontext import digest
from evalwright.core.scores import CORRECTION, IMPORTED, Failure, Score
from evalwright.core.transcript import Fault

FailureClass = Literal[Failure, "crash", "infrastructure", "grader"]
Severity = Literal["critical", "high", "medium", "low"]
Evidence = Literal["full_transcript", "output_only", "verdict_only"]
SEVERITIES: tuple[Severity, ...] = ("critical", "high", "medium", "low")

_PRECEDENCE: tuple[Failure, ...] = (
    "forbidden_action", "wrong_end_state", "wrong_tool", "wrong_argument", "malformed_output", "wrong_answer",
    "timeout_or_budget",
)  # fmt: skip
_FAULTS: dict[str, FailureClass] = {
    "crash": "crash",
    "malformed": "malformed_output",
    **dict.fromkeys(("timeout", "step_limit", "budget"), "timeout_or_budget"),
}
_SUBJECT_CHARS = 120
_READ_CHARS = 600

_QUOTED = re.compile(r"""(?<!\w)b?(["'`])(?:\\.|(?!\1(?!\w)).)*(?:\1|\\?$)|“[^”]*”?""")
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_ADDRESS_OR_DATA = re.compile(r"\w+://\S+|\S+@\S+|(?<!\w)(?:\.{0,2}/|[A-Z]:\\)\S+|\S+/\S+\.\w+|\{.*|\[(?!Errno).*")
_WITH_DIGIT = re.compile(
    rf"((?:exit code|signal|HTTP|Errno) \d+|\b[A-Z]\w*Error\b)|{_UUID}|[\w-]*\d[\w-]*|\b[a-f]{{8,}}\b"
)
_ID_IN_NAME = re.compile(rf"{_UUID}|(?<![^\W_])(?:\d+|(?:[^\W\d_]*\d){{2}}[^\W_]*)(?![^\W_])")
_SEVERAL = re.compile(r"#(?:[\s.,:/+#-]*#)+")
_CALL_MANNERS = (
    (re.compile(r"wanted (?:a call of |\d+ calls of \S+, got \d+, missing )"), "missing call"),
    (re.compile(r"wanted no (?:further call|calls),"), "extra call"),
    (re.compile(r"wanted (?:at least |at most |\d+ to )?[\d,]+ calls? of "), "wrong number of calls"),
)


@dataclass(frozen=True)
class Signature:
    """It holds nothing of the run or of one test, so its id is the same wherever it turns up."""

    failure_class: FailureClass
    text: str

    @functools.cached_property
    def id(self) -> str:
        return f"c_{digest([self.failure_class, self.text])[:8]}"


def severity(failure_class: FailureClass, *, regression: bool) -> Severity:
    if failure_class in ("infrastructure", "grader"):
        return "low"
    if failure_class == "forbidden_action":
        return "critical"
    return "high" if regression or failure_class in ("wrong_end_state", "crash") else "medium"


def classify(
    scores: Sequence[Score], fault: Fault | None = None, *, cut_off: bool = False, last_tool: str | None = None
) -> tuple[Signature, str]:
    """The signature of a failed or errored trial, and the reason that it rests on.

    cut_off: the reply hit max_tokens. last_tool: the last one called, or "" for none, if the agent reports them.
    """
    if fault:
        signature = Signature(_FAULTS.get(fault.kind, "infrastructure"), f"{fault.kind}: {generalise(fault.message)}")
        return signature, f"{fault.kind}: {fault.message}"
    required = [score for score in scores if score.required]
    if failed := [(_of_score(score, last_tool), score) for score in required if score.verdict == "failed"]:
        # A bare verdict says least, so it only speaks when no grader does.
        signature, score = min(
            failed,
            key=lambda pair: (pair[1].grader in (IMPORTED, CORRECTION), _PRECEDENCE.index(pair[0].failure_class)),
        )
        if cut_off and signature.failure_class in ("wrong_answer", "malformed_output"):
            signature = Signature("timeout_or_budget", "the reply hit max_tokens")
    else:
        score = next(score for score in required if score.verdict == "errored")
        text = f"{_stem(score)}: {generalise(score.reason)}"
        signature = Signature("infrastructure" if score.outage else "grader", text)
    return signature, f"{score.grader}: {score.correction or score.reason}"


def _stem(score: Score) -> str:
    """Without the number that tells a test's graders of one type apart."""
    return re.sub(r"#\d+$", "", score.grader)


def _of_score(score: Score, last_tool: str | None) -> Signature:
    name, subject = _stem(score), score.subject
    on_tools = name in ("tool_calls", f"{CORRECTION}:tools")
    if score.outcome != "failed" or name.partition(":")[0] == CORRECTION:
        return Signature("wrong_tool" if on_tools else "wrong_answer", "marked as failed by a correction")
    if name == IMPORTED:
        ending = "" if last_tool is None else f"; last call: {last_tool[:_SUBJECT_CHARS] or 'none'}"
        return Signature("wrong_answer", f"imported as failed{ending}")
    if not subject and score.reason.startswith(("wanted not ", "wanted this check to fail")):
        return Signature("forbidden_action" if on_tools else score.failure, f"{name}: matched what it must not")
    if not subject:
        return Signature(score.failure, name)
    if score.failure in ("wrong_tool", "forbidden_action"):
        manner = next((said for pattern, said in _CALL_MANNERS if pattern.match(score.reason)), None)
        return Signature(score.failure, f"{subject}: {manner}" if manner and score.failure == "wrong_tool" else subject)
    if score.failure == "wrong_argument":
        tool, dot, path = subject.partition(".")
        return Signature(score.failure, tool + dot + _without_ids(path))
    subject = _without_ids(subject)
    return Signature(score.failure, f"{name}: {subject}" if score.failure == "wrong_answer" else subject)


def _without_ids(name: str) -> str:
    """One digit among letters is part of a name, as in line1; more make an id."""
    return _SEVERAL.sub("#", _ID_IN_NAME.sub("#", _QUOTED.sub("…", name[:_READ_CHARS])))[:_SUBJECT_CHARS]


def generalise(message: str) -> str:
    """An error's first line, without quoted text, data, addresses, numbers and ids. Status codes stay."""
    line = re.sub(r"…\(\+\d+\)$", "", message.strip().partition("\n")[0])[:_READ_CHARS]
    line = _ADDRESS_OR_DATA.sub("…", _QUOTED.sub("…", line))
    line = _SEVERAL.sub("#", _WITH_DIGIT.sub(lambda match: match[1] or "#", line))
    return " ".join(line.split())[:_SUBJECT_CHARS]
