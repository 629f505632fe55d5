"""As much of Claude Code's command line as `trace` needs: the prompt, the formats, and what is printed."""

import json
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from evalwright.core.jsontext import as_text
from evalwright.formats.logs.claude.stream import Event

# Options that Claude Code takes only with stream-json output.
_STREAM_ONLY_OPTIONS = {"--include-partial-messages", "--forward-subagent-text", "--replay-user-messages"}
# An option that matches none of these three patterns takes exactly one value.
_TAKES_NO_VALUE = re.compile(
    r"-[pchv]+|--(no|allow|include|disable|exclude|dangerously)-.*"
    r"|--(print|continue|verbose|bare|brief|chrome|ide|tmux|help|version|restricted|safe-mode|fork-session"
    r"|strict-mcp-config|ax-screen-reader|forward-subagent-text|replay-user-messages|desktop|init|maintenance)"
)
_TAKES_MANY_VALUES = re.compile(r"--(add-dir|(dis)?allowed(Tools|-tools)|betas|file|mcp-config|tools)")
_MAY_TAKE_A_VALUE = re.compile(r"-[drw]|--(debug|resume|worktree|from-pr|prompt-suggestions|cloud|remote-control|bg)")
_STREAM_ONLY_FIELDS = ("written_at", "model_usage_since_last_result")
# The limit that an error names, as in "(3)" or "($0.50)".
_LIMIT = re.compile(r"\(\$?([^)]*)\)")
_ERROR_TEXTS = {
    "error_max_turns": "Error: Reached max turns ({})",
    "error_max_budget_usd": "Error: Exceeded USD budget ({})",
    "error_max_structured_output_retries": "Error: Failed to provide valid structured output after maximum retries",
}


@dataclass
class ClaudeArguments:
    """A command line for `claude`, split into its options and its prompt."""

    words: list[str]
    options: dict[str, str] = field(default_factory=dict)
    """The first value of each option, or an empty string if it has none."""
    prompt: str | None = None
    options_end: int = 0
    """The index in `words` of `--`, or their length if there is none. More options can be inserted there."""

    @classmethod
    def read(cls, words: Sequence[str]) -> "ClaudeArguments":
        options = {}
        options_end = len(words)
        positionals: list[str] = []
        remaining = deque(words)
        while remaining:
            word = remaining.popleft()
            if word == "--":
                options_end = len(words) - len(remaining) - 1
                positionals += remaining
                break
            if word.startswith("-"):
                name, equals, value = word.partition("=")
                options[name] = value if equals else _take_values(name, remaining)
            else:
                positionals.append(word)
        prompt = positionals[0] if positionals else None
        return cls(words=list(words), options=options, prompt=prompt, options_end=options_end)

    @property
    def output_format(self) -> str:
        return self.options.get("--output-format", "text")

    @property
    def streams_input(self) -> bool:
        return self.options.get("--input-format") == "stream-json"

    @property
    def resumes(self) -> bool:
        return not self.options.keys().isdisjoint(("-r", "--resume", "-c", "--continue", "--from-pr"))

    @property
    def converted(self) -> bool:
        """Whether the caller's format hides the events, so that it has to be made from a stream.

        Arguments that Claude Code would refuse in that format are left for it to refuse.
        """
        is_plain_json = self.output_format == "json" and "--verbose" not in self.options
        hides_events = self.output_format == "text" or is_plain_json
        return hides_events and not self.streams_input and _STREAM_ONLY_OPTIONS.isdisjoint(self.options)

    def command_line(self) -> list[str]:
        """The arguments to run Claude Code with: the caller's, made to print events if they would not."""
        stream_options = ["--output-format=stream-json", "--verbose"] if self.converted else []
        before = self.words[: self.options_end]
        after = self.words[self.options_end :]
        return ["--print", *before, *stream_options, *after]


def _take_values(option: str, remaining: deque[str]) -> str:
    """Removes an option's values from the front of the remaining words, and returns the first, if any."""
    if _TAKES_NO_VALUE.fullmatch(option) or not remaining:
        return ""
    if _MAY_TAKE_A_VALUE.fullmatch(option) and remaining[0].startswith("-"):
        return ""
    first = remaining.popleft()
    if _TAKES_MANY_VALUES.fullmatch(option):
        while remaining and not remaining[0].startswith("-"):
            remaining.popleft()
    return first


def printed(output_format: str, results: list[Event], last_line: str) -> str:
    """What Claude Code prints in the text or json format, given its stream's results and the last one's line.

    There are several results when background work ends after the first answer.
    """
    *earlier_results, last_result = results
    answers = [result.get("result") for result in earlier_results]
    earlier_answers = [answer for answer in answers if isinstance(answer, str) and answer.strip()]
    if output_format == "json":
        return _json_output(last_line, earlier_answers)
    return _text_output(last_result, earlier_answers)


def _json_output(last_line: str, earlier_answers: list[str]) -> str:
    members = [text for key, text in _members(last_line) if key not in _STREAM_ONLY_FIELDS]
    if earlier_answers:
        members.append('"earlier_results":' + json.dumps(earlier_answers, ensure_ascii=False, separators=(",", ":")))
    return "{" + ",".join(members) + "}\n"


def _text_output(result: Event, earlier_answers: list[str]) -> str:
    succeeded = result.get("subtype") == "success"
    answer = as_text(result.get("result") or "") if succeeded else _error_text(result)
    paragraphs = [earlier.rstrip("\n") for earlier in earlier_answers]
    if answer:
        paragraphs.append(answer)
    text = "\n\n".join(paragraphs)
    if succeeded and not text.endswith("\n"):
        text += "\n"
    return text


def _error_text(result: Event) -> str:
    template = _ERROR_TEXTS.get(str(result.get("subtype")), "Execution error")
    limit = _LIMIT.search(as_text(result.get("errors")))
    return template.format(limit[1] if limit else "")


def _members(line: str) -> list[tuple[str, str]]:
    """The key and the untouched text of each member of a JSON object.

    Parsing and writing it again would not do, since Python and JavaScript write numbers differently.
    """
    decode = json.JSONDecoder().raw_decode
    members = []
    start = line.find('"')
    while start >= 0:
        key, key_end = decode(line, start)
        value_start = len(line) - len(line[key_end:].lstrip(": "))
        _, end = decode(line, value_start)
        members.append((key, line[start:end]))
        start = line.find('"', end)
    return members
