"""Picking our fields out of a file's records, and the test that they give."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from evalwright.core import jsontext
from evalwright.core.cases import input_hash
from evalwright.core.errors import Refusal, located, some, suggest
from evalwright.core.files.workspaces import SolutionSpec
from evalwright.core.messages import Message, read_messages
from evalwright.core.notices import Notice
from evalwright.core.spec import decoded
from evalwright.core.text import count, quote
from evalwright.formats.fields import object_of, objects_of, parsed, parsed_literal
from evalwright.formats.guesses import advice, shows_options
from evalwright.formats.readers.columns import EXPECTED_NAMES, INPUT_NAMES, LOOSE_EXPECTED_NAMES, TableRow, folded
from evalwright.formats.readers.dotted_paths import Missing, follow


def _is_file_name(value: Any) -> bool:
    return isinstance(value, str) and "://" not in value and bool(PurePath(value).suffix)


def _is_option(value: Any) -> bool:
    return jsontext.is_number(value) or (isinstance(value, str) and bool(value.strip()))


# What the value of each fixture looks like.
# Logs use some of these words for other things, such as a user's id or a count of turns.
_FIXTURE_SHAPES: dict[str, Callable[[Any], bool]] = {
    "tools": lambda value: isinstance(value, list) and all(isinstance(item, dict) for item in value),
    "tool_results": lambda value: isinstance(value, list) and all(isinstance(v, dict) and "tool" in v for v in value),
    "workspace": lambda value: isinstance(value, dict) and not value.keys() & {"id", "name"},
    "recording": lambda value: isinstance(value, list | dict) or str(value).startswith("t_"),
    "replay": lambda value: isinstance(value, bool),
    "attachments": lambda value: isinstance(value, list) and (not value or any(map(_is_file_name, value))),
    "choices": lambda value: isinstance(value, list) and len(value) > 1 and all(map(_is_option, value)),
    "cluster": lambda value: isinstance(value, str),
    "turns": lambda value: isinstance(value, list) and all(isinstance(item, str) for item in value),
    "user": lambda value: isinstance(value, dict) and "goal" in value,
    "solution": lambda value: isinstance(value, dict) and bool(value) and set(value) <= set(SolutionSpec.model_fields),
}
_PLAIN_FIELDS = ("name", "input", "messages", "vars", "expected", "graders", "tags", "description", "holdout")
_ANSWER_FIELDS = ("output", "transcript", "tool_calls", "context", "passed", "repetition")
_USAGE_FIELDS = ("cost_usd", "latency_ms", "prompt_tokens", "completion_tokens", "model")
TEST_FIELDS = _PLAIN_FIELDS + tuple(_FIXTURE_SHAPES)
RUN_FIELDS = TEST_FIELDS + _ANSWER_FIELDS + _USAGE_FIELDS
Fields = dict[str, Any]
MessageReader = Callable[[Any], list[Message]]
_REQUIRED_IF_MAPPED = ("name", "input", "messages", "output", "transcript")
_OTHER_INPUTS = ("vars", "attachments", "turns", "user", "recording")
_NOTES = {
    "several_ideals": (
        "ideal lists several right answers in {records}. "
        'To accept any one of them, grade with {{"type": "contains", "match": "any"}}.'
    ),
    "reply_as_expected": "In {records}, the last message is the assistant's. It became expected, and is not sent.",
    "reply_in_messages": (
        "In {records}, the last message is the assistant's, and is sent to the agent. Remove it if it is the answer."
    ),
}
_MAX_REMEMBERED_KEYS = 100
_SLUG_CHARS = 18


class Mapper:
    """Picks our fields out of each record, and keeps count of what it left behind.

    `mapping` gives a path for some fields. The others among `known` are looked for under their own or common names.
    """

    def __init__(self, mapping: Mapping[str, str], known: tuple[str, ...]) -> None:
        for field in mapping:
            if field not in known and not field.startswith("vars."):
                raise Refusal(f"mapping: unknown field {quote(field)}. {suggest(field, [*known, 'vars.NAME'])}")
        self._mapping = dict(mapping)
        self._tests_only = known == TEST_FIELDS
        paths = {folded(path) for path in mapping.values()}
        self._mapped_keys = paths | {folded(path.split(".")[0]) for path in mapping.values()}
        taken = paths.union(mapping)
        if taken & {"input", "messages"}:
            taken |= {"input", "messages"}
        if not self._tests_only:
            # The files that a log names are seldom in the project.
            taken.add("attachments")
        self._unmapped_fields = [field for field in known if field not in taken]
        self._aliases = {"expected": EXPECTED_NAMES + (LOOSE_EXPECTED_NAMES if self._tests_only else ())}
        self._maps_variables = any(field.startswith("vars") for field in mapping)
        if "transcript" not in mapping and "vars.input" not in mapping:
            self._aliases["input"] = INPUT_NAMES
        self._cached_match_keys = functools.lru_cache(maxsize=64)(self._match_keys)
        self._records = 0
        self._records_without: Counter[str] = Counter()
        """For each mapped field, how many records lack its path."""
        self._hints: dict[str, str] = {}
        self._ignored_keys: dict[str, None] = {}
        self._notes: Counter[str] = Counter()
        """For each code in `_NOTES`, how many records it concerns."""
        self.found: dict[str, str] = dict(mapping)
        """The key that each field was first taken from."""

    def _match_keys(self, keys: tuple[str, ...]) -> dict[str, str]:
        """The key for each field that the mapping leaves open: our name however it is spelled, or a common one."""
        spellings = {folded(key): key for key in keys} | {key: key for key in keys}
        matched = {field: spellings[field] for field in self._unmapped_fields if field in spellings}
        matched |= {key: key for key in keys if key.startswith("vars.") and folded(key) not in self._mapped_keys}
        for field, aliases in self._aliases.items():
            equivalents = {"input", "messages", "vars", "transcript"} if field == "input" else {field}
            if field not in self._unmapped_fields or matched.keys() & equivalents:
                continue
            candidates = [spellings[name] for name in aliases if name in spellings and name not in self._mapped_keys]
            if len(candidates) > 1 and field == "input" and self._maps_variables:
                continue
            if len(candidates) > 1:
                raise Refusal(
                    f"{' and '.join(map(quote, candidates))} could each be the {field}. "
                    f"Choose with mapping, such as {jsontext.dumps({field: candidates[0]})}."
                )
            if candidates:
                matched[field] = candidates[0]
        if (matched.keys() | self._mapping.keys()).isdisjoint(("input", "messages")):
            # Options are shown after a question. A transcript has them already, and a template places its own.
            matched.pop("choices", None)
        return matched

    def pick(self, record: dict[str, Any], *, beside: dict[str, Any] | None = None) -> Fields:
        """A record's fields under our names.

        `beside` is the record as the file has it, if `record` was converted from another tool's format.
        """
        self._records += 1
        keys = self._cached_match_keys(tuple(record))
        fields = {field: record[key] for field, key in keys.items()}
        self._check_fixtures(fields, converted=beside is not None)
        if beside is None and "choices" in fields and not _needs_options(fields, keys):
            del fields["choices"]
        used_keys = {field: keys[field] for field in fields}
        self._note_ignored_keys(record, used_keys)
        if beside is None and len(self.found) < _MAX_REMEMBERED_KEYS:
            self.found = used_keys | self.found
        fields |= self._mapped_fields(beside or record)
        if isinstance(record, TableRow):
            fields = {field: value for field, value in fields.items() if not _is_empty_cell(field, value)}
        _gather_variables(fields)
        if "vars" in self._mapping and "input" in used_keys and "input" in object_of(parsed(fields.get("vars"))):
            # The mapped variables have an input of their own, which the guessed one would clash with.
            fields.pop("input", None)
        self._unwrap_ideal(fields)
        self._drop_repeated_turn(fields, used_keys)
        self._require_input(fields, beside or record, used_keys)
        if self._tests_only:
            self._check_empty_input(fields, used_keys)
            self._take_final_reply(fields)
        return fields

    def _check_fixtures(self, fields: Fields, *, converted: bool) -> None:
        """Decode the fixtures among the fields, and drop what only has a fixture's name."""
        for field in fields.keys() & _FIXTURE_SHAPES.keys():
            with suppress(Refusal):
                fields[field] = _paths(fields[field]) if field == "attachments" else decoded(fields[field])
            # Without one of these a test's tools would run live, so a faulty one must be refused, not dropped.
            is_guard = self._tests_only and field in ("recording", "tool_results")
            is_meant = is_guard or (self._tests_only and converted and field == "choices")
            if not is_meant and not _FIXTURE_SHAPES[field](fields[field]):
                del fields[field]

    def _note_ignored_keys(self, record: dict[str, Any], used_keys: dict[str, str]) -> None:
        if len(self._ignored_keys) >= _MAX_REMEMBERED_KEYS:
            return
        used = set(used_keys.values())
        is_row = isinstance(record, TableRow)
        for key, value in record.items():
            if key not in used and (value or not is_row):
                self._ignored_keys[key] = None

    def _mapped_fields(self, record: dict[str, Any]) -> Fields:
        fields = {}
        for field, path in self._mapping.items():
            value = follow(record, path)
            if not isinstance(value, Missing):
                fields[field] = value
            elif field in _REQUIRED_IF_MAPPED or field.startswith("vars."):
                raise Refusal(f"there is no {quote(path)} for {field}. {value.hint}")
            else:
                self._records_without[field] += 1
                self._hints.setdefault(field, value.hint)
        return fields

    def _unwrap_ideal(self, fields: Fields) -> None:
        """Take a lone answer out of its list: OpenAI evals' `ideal` lists the right answers."""
        answers = fields.get("expected")
        if self.found.get("expected") != "ideal" or not isinstance(answers, list):
            return
        if len(answers) == 1:
            fields["expected"] = answers[0]
        elif answers:
            self._notes["several_ideals"] += 1

    def _drop_repeated_turn(self, fields: Fields, used_keys: dict[str, str]) -> None:
        """Leave the first of the turns out, if it was mapped as the input."""
        path = self._mapping.get("turns", used_keys.get("turns"))
        if path and folded(self._mapping.get("input", "")) == folded(f"{path}.0") and "turns" in fields:
            fields["turns"] = decoded(fields["turns"])[1:] or None

    def _check_empty_input(self, fields: Fields, used_keys: dict[str, str]) -> None:
        """Refuse an empty question. Only under our own name for it can it be meant as a test of an empty message."""
        text = fields.get("input")
        if not isinstance(text, str) or text.strip() or any(map(fields.get, _OTHER_INPUTS)):
            return
        key = self._mapping.get("input", used_keys.get("input"))
        if key != "input":
            raise Refusal(f'has no input: its {quote(key)} is empty. To send an empty message, name the field "input".')

    def _take_final_reply(self, fields: Fields) -> None:
        """Make a chat's closing answer the expected value, as in a file for fine-tuning, so that it is not sent."""
        field = "messages" if "messages" in fields else "input"
        messages: Any = parsed(fields.get(field)) if field == "messages" else fields.get(field)
        if not isinstance(messages, list):
            return
        roles = [message.get("role") for message in objects_of(messages)]
        if "user" not in roles or roles[-1] != "assistant" or fields.get("turns") or fields.get("user"):
            return
        if fields.get("expected") is not None:
            self._notes["reply_in_messages"] += 1
            return
        with located(field):
            reply = read_messages(messages)[-1]
        calls = [{"tool": call.tool, "arguments": call.arguments} for call in reply.tool_calls or ()]
        fields[field] = messages[:-1]
        fields["expected"] = calls or reply.text or None
        self._notes["reply_as_expected"] += 1

    def _require_input(self, fields: Fields, record: dict[str, Any], used_keys: dict[str, str]) -> None:
        if isinstance(fields.get("input"), dict):
            raise Refusal(f"input should be text, not an object. {advice(record, with_output=not self._tests_only)}")
        for field in ("input", "messages", "vars", "transcript", "user"):
            if fields.get(field) is not None:
                return
        if fields.get("attachments"):
            return
        keys = self.found | used_keys
        column = keys.get("input", keys.get("messages"))
        if column and isinstance(record, TableRow):
            raise Refusal(f"has no input: its {quote(column)} is empty")
        raise Refusal(f"has no input. {advice(record, with_output=not self._tests_only)}")

    def finish(self) -> list[Notice]:
        """Warnings about the whole file. A path that no record had is a mistake, and is refused."""
        warnings = []
        for field, records in self._records_without.items():
            path = quote(self._mapping[field])
            if records == self._records:
                raise Refusal(f"no record has {path} for {field}. {self._hints[field]}")
            warnings.append(
                Notice(
                    "path_missing",
                    f"The mapping reads {field} from {path}, which is missing in {count(records, 'record')}.",
                )
            )
        if ignored := [key for key in self._ignored_keys if folded(key) not in self._mapped_keys]:
            warnings.append(
                Notice("fields_not_imported", f"These fields were not imported: {some(map(quote, ignored), 10)}.")
            )
        expected_key = self.found.get("expected", "expected")
        is_guessed = "expected" not in self._mapping and folded(expected_key) != "expected"
        if is_guessed and not self._tests_only:
            warnings.append(Notice("expected_guessed", f"Read {quote(expected_key)} as expected."))
        for code, records in self._notes.items():
            warnings.append(Notice(code, _NOTES[code].format(records=count(records, "record"))))
        return warnings


def _needs_options(fields: Fields, keys: dict[str, str]) -> bool:
    """Whether a record's `choices` must be added to its question. Lettering them invites a letter as the reply."""
    is_answered_in_words = keys.get("expected") != "expected" and fields.get("expected") in fields["choices"]
    return not is_answered_in_words and not shows_options(fields.get("input"), fields["choices"])


def _gather_variables(fields: Fields) -> None:
    """Move each field `vars.NAME` into `vars`."""
    names = [field for field in fields if field.startswith("vars.")]
    if not names:
        return
    variables = {name.removeprefix("vars."): fields.pop(name) for name in names}
    with located("vars"):
        earlier = decoded(fields.get("vars"))
    fields["vars"] = earlier | variables if isinstance(earlier, dict) else variables


def _is_empty_cell(field: str, value: Any) -> bool:
    """Whether a cell gives no value. For an output or a variable, empty text is a value."""
    return isinstance(value, str) and not value.strip() and field != "output" and not field.startswith("vars.")


def _paths(value: Any) -> Any:
    """A list of paths, which text gives as JSON or between semicolons."""
    if not isinstance(value, str) or value.lstrip().startswith("["):
        return decoded(parsed_literal(value))
    return [path.strip() for path in re.split(r"[;\n]", value) if path.strip()]


def split_tags(text: str) -> list[str]:
    return [tag.strip() for tag in text.split(",") if tag.strip()]


def test_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that a record gives its test. The name may be missing."""
    test = {field: value for field, value in fields.items() if value is not None and field in TEST_FIELDS}
    if isinstance(test.get("input"), list) and "messages" not in test:
        test["messages"] = test.pop("input")
    for field in ("name", "input", "cluster"):
        if field in test and jsontext.is_number(test[field]):
            test[field] = jsontext.dumps(test[field])
    if not isinstance(test.get("name", ""), str):
        raise Refusal(f"name should be text, got {quote(test['name'])}")
    if "name" in test:
        test["name"] = test["name"].strip()
    if isinstance(test.get("tags"), str) and not test["tags"].lstrip().startswith("["):
        test["tags"] = split_tags(test["tags"])
    if "attachments" in test:
        test["attachments"] = _paths(test["attachments"])
    if fields.get("transcript") is not None and not test.keys() & {"input", "messages"}:
        messages, length = read_conversation(fields["transcript"])
        opening = messages[length - 1]
        if isinstance(opening.content, list):
            test["messages"] = [{"role": "user", "content": opening.content}]
        else:
            test["input"] = opening.text
    return test


def name_from_input(test: dict[str, Any], text: str | None) -> str:
    """A name for a test that has none. It is the same for the same input in any file, so two imports pair up."""
    words = text or " ".join(jsontext.as_text(value) for _, value in sorted(test.get("vars", {}).items()))
    slug = "-".join(re.findall(r"\w+", words[:200].lower()))[:_SLUG_CHARS].strip("-")
    return f"{slug}-{input_hash(test)[:10]}".lstrip("-")


def read_conversation(raw: Any, read: MessageReader = read_messages) -> tuple[list[Message], int]:
    """The messages, and how many of them make up the opening turn."""
    with located("transcript"):
        messages = read(decoded(raw))
        roles = [message.role for message in messages]
        if "user" not in roles:
            raise Refusal("has no user message")
    return messages, roles.index("user") + 1
