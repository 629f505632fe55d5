"""How a trial failed: its class, its severity, and a signature that it shares with others that fail alike."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from evalwright.core.calls.model_calls import INCOMPLETE_WORDS, Incomplete
from evalwright.core.jsontext import digest
from evalwright.core.scores import CORRECTION, IMPORTED, Failure, Score
from evalwright.core.transcript import Fault

FailureClass = Literal[Failure, "crash", "infrastructure", "grader"]
Severity = Literal["critical", "high", "medium", "low"]
Evidence = Literal["full_transcript", "output_only", "verdict_only"]
SEVERITIES: tuple[Severity, ...] = ("critical", "high", "medium", "low")

# When several graders fail a trial, the first of these gives it its class.
_PRECEDENCE: tuple[Failure, ...] = (
    "forbidden_action",
    "wrong_end_state",
    "wrong_tool",
    "wrong_argument",
    "malformed_output",
    "wrong_answer",
    "timeout_or_budget",
)
# Every other kind of fault is one of infrastructure.
_CLASS_OF_FAULT: dict[str, FailureClass] = {
    "crash": "crash",
    "malformed": "malformed_output",
    "timeout": "timeout_or_budget",
    "step_limit": "timeout_or_budget",
    "context_limit": "timeout_or_budget",
    "budget": "timeout_or_budget",
}
_SIGNATURE_CHARS = 120
_SCANNED_CHARS = 600
"""How much of a text the patterns below are run on, which bounds their time."""
_ID_CHARS = 8

# What varies from one failure to the next, and so must be masked in a signature.
_QUOTED = re.compile(
    r"""(?<!\w)b?(["'`])(?:\\.|(?!\1(?!\w)).)*(?:\1|\\?$)"""  # in straight quotes, which a clip may have left open
    r"|“[^”]*”?"  # in curly quotes
)
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_ADDRESS_OR_DATA = re.compile(
    r"\w+://\S+"  # a URL
    r"|\S+@\S+"  # an email address
    r"|(?<!\w)(?:\.{0,2}/|[A-Z]:\\)\S+"  # a path that starts with /, ./, ../ or a drive
    r"|\S+/\S+\.\w+"  # any other path to a file
    r"|\{.*|\[(?!Errno).*"  # an object or a list, and all that follows it
)
_NUMBER_OR_ID = re.compile(
    r"(?P<kept>(?:exit code|signal|HTTP|Errno) \d+|\b[A-Z]\w*Error\b)"  # a status or an exception's name, which stays
    rf"|{_UUID}"
    r"|[\w-]*\d[\w-]*"  # a word with a digit in it
    r"|\b[a-f]{8,}\b"  # a hash that happens to have none
)
_ID_IN_NAME = re.compile(
    rf"{_UUID}"
    r"|(?<![^\W_])(?:\d+|(?:[^\W\d_]*\d){2}[^\W_]*)(?![^\W_])"  # a number, or a word with two digits or more
)
_RUN_OF_MASKS = re.compile(r"#(?:[\s.,:/+#-]*#)+")
_CLIP_MARK = re.compile(r"…\(\+\d+\)$")

# The reasons of the tool_calls grader, and what each makes of a wrong_tool failure.
_CALL_MISTAKES = (
    (re.compile(r"wanted (?:a call of |\d+ calls of \S+, got \d+, missing )"), "missing call"),
    (re.compile(r"wanted no (?:further call|calls),"), "extra call"),
    (re.compile(r"wanted (?:at least |at most |\d+ to )?[\d,]+ calls? of "), "wrong number of calls"),
)


@dataclass(frozen=True)
class Signature:
    """What failures of one kind have in common.

    It holds nothing of the run or of one test, so its id is the same wherever it turns up.
    """

    failure_class: FailureClass
    text: str

    @functools.cached_property
    def id(self) -> str:
        return f"c_{digest([self.failure_class, self.text])[:_ID_CHARS]}"


@dataclass(frozen=True)
class Prevalence:
    """How often a signature occurs among failed trials, and among passed ones. Both are shares, and neither is 0."""

    in_failures: float
    in_passes: float


def severity(failure_class: FailureClass, *, regression: bool) -> Severity:
    """How urgent a failure is, by its class and by whether it is a regression."""
    if failure_class in ("infrastructure", "grader"):
        return "low"
    if failure_class == "forbidden_action":
        return "critical"
    if regression or failure_class in ("wrong_end_state", "crash"):
        return "high"
    return "medium"


def classify(
    scores: Sequence[Score],
    fault: Fault | None = None,
    *,
    incomplete: Incomplete | None = None,
    cut_off: bool = False,
    last_tool: str | None = None,
) -> tuple[Signature, str]:
    """The signature of a failed or errored trial, and the reason that it rests on.

    `incomplete` says why the reply was not whole, and `cut_off` is short for "cut". `last_tool` is the last tool that
    was called: "" if there was none, and None if the agent does not report its calls.
    """
    if cut_off:
        incomplete = "cut"
    if fault:
        failure_class = _CLASS_OF_FAULT.get(fault.kind, "infrastructure")
        return Signature(failure_class, f"{fault.kind}: {generalise(fault.message)}"), f"{fault.kind}: {fault.message}"
    required = [score for score in scores if score.required]
    if failed := [score for score in required if score.verdict == "failed"]:
        score = min(failed, key=lambda score: _precedence(score, last_tool))
        signature = _failure_signature(score, last_tool)
        if incomplete and signature.failure_class in ("wrong_answer", "malformed_output"):
            signature = _incomplete_signature(incomplete)
    else:
        score = next(score for score in required if score.verdict == "errored")
        text = f"{_grader_name(score)}: {generalise(score.reason)}"
        signature = Signature("infrastructure" if score.outage else "grader", text)
    return signature, f"{score.grader}: {score.correction or score.reason}"


def signatures_of_pass(
    scores: Sequence[Score], *, incomplete: Incomplete | None, last_tool: str | None
) -> set[Signature]:
    """The signatures that a trial has although it passed.

    They come from an incomplete reply, the last call of an imported trial, and failed scores that were optional or
    were overruled by a correction.
    """
    signatures = {_failure_signature(score, last_tool) for score in scores if score.outcome == "failed"}
    if incomplete:
        signatures.add(_incomplete_signature(incomplete))
    if last_tool is not None:
        signatures.add(_imported_signature(last_tool))
    return signatures


def shares(trials: Sequence[tuple[int, Collection[Signature]]]) -> dict[Signature, float]:
    """The share of these trials that have each signature, with every test weighing the same.

    A trial is given as the id of its test, and its signatures.
    """
    repetitions = Counter(test_id for test_id, _ in trials)
    tests: defaultdict[Signature, float] = defaultdict(float)
    for test_id, signatures in trials:
        for signature in signatures:
            tests[signature] += 1 / repetitions[test_id]
    return {signature: weight / len(repetitions) for signature, weight in tests.items()}


def _incomplete_signature(incomplete: Incomplete) -> Signature:
    return Signature("timeout_or_budget" if incomplete == "cut" else "wrong_answer", INCOMPLETE_WORDS[incomplete])


def _imported_signature(last_tool: str | None) -> Signature:
    text = "imported as failed"
    if last_tool is not None:
        text += f"; last call: {last_tool[:_SIGNATURE_CHARS] or 'none'}"
    return Signature("wrong_answer", text)


def _precedence(score: Score, last_tool: str | None) -> tuple[bool, int]:
    """A sort key for failed scores. A bare verdict explains least, so it comes after every grader."""
    is_bare_verdict = score.grader in (IMPORTED, CORRECTION)
    return is_bare_verdict, _PRECEDENCE.index(_failure_signature(score, last_tool).failure_class)


def _grader_name(score: Score) -> str:
    """The grader's name, without the number that tells a test's graders of one type apart."""
    return re.sub(r"#\d+$", "", score.grader)


def _failure_signature(score: Score, last_tool: str | None) -> Signature:
    """The signature of one failed score."""
    name = _grader_name(score)
    grades_tools = name in ("tool_calls", f"{CORRECTION}:tools")
    if score.outcome != "failed" or name.partition(":")[0] == CORRECTION:
        return Signature("wrong_tool" if grades_tools else "wrong_answer", "marked as failed by a correction")
    if name == IMPORTED:
        return _imported_signature(last_tool)
    if score.subject:
        return Signature(score.failure, _describe_subject(score, name))
    if score.negated:
        return Signature("forbidden_action" if grades_tools else score.failure, f"{name}: matched what it must not")
    return Signature(score.failure, name)


def _describe_subject(score: Score, grader_name: str) -> str:
    """A signature's text for a score that says what failed. A tool's name stays whole; other names lose their ids."""
    subject = score.subject
    if score.label is not None:
        # Labels are few, and may well be numbers.
        return f"{grader_name}: {subject}"
    if score.failure == "forbidden_action":
        return subject
    if score.failure == "wrong_tool":
        for pattern, mistake in _CALL_MISTAKES:
            if pattern.match(score.reason):
                return f"{subject}: {mistake}"
        return subject
    if score.failure == "wrong_argument":
        tool, dot, path = subject.partition(".")
        return tool + dot + _without_ids(path)
    if score.failure == "wrong_answer":
        return f"{grader_name}: {_without_ids(subject)}"
    return _without_ids(subject)


def _without_ids(name: str) -> str:
    """A name with its ids and quoted parts masked. One digit among letters is part of a name, as in line1."""
    masked = _QUOTED.sub("…", name[:_SCANNED_CHARS])
    masked = _ID_IN_NAME.sub("#", masked)
    masked = _RUN_OF_MASKS.sub("#", masked)
    return masked[:_SIGNATURE_CHARS]


def generalise(message: str) -> str:
    """An error's first line, without quoted text, data, addresses, numbers and ids. Status codes stay."""
    line = message.strip().partition("\n")[0]
    line = _CLIP_MARK.sub("", line)[:_SCANNED_CHARS]
    line = _QUOTED.sub("…", line)
    line = _ADDRESS_OR_DATA.sub("…", line)
    line = _NUMBER_OR_ID.sub(lambda match: match["kept"] or "#", line)
    line = _RUN_OF_MASKS.sub("#", line)
    return " ".join(line.split())[:_SIGNATURE_CHARS]
