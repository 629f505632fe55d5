"""The choice grader, and reading which options a reply chose."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from anyio import to_thread

from evalwright.core import jsontext
from evalwright.core.cases import OPTION_LETTERS, TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.text import quote, tail
from evalwright.graders import final_answer
from evalwright.graders.base import Context, Finding, NeedsValue, ValueGrader
from evalwright.graders.structured import documents
from evalwright.graders.text import empty_subject, fold

_NOUNS = r"answers?|(?:correct|right|best|my|final|selected)\ (?:option|choice|letter)s?|^choice(?=:)"
_ANSWER_MARK = final_answer.label_pattern(_NOUNS)
_FIRST_PERSON = re.compile(r"\bI(?:'d|'ll|'m| would| will)? (?:choose|pick|select|go(?:ing)? with|say)\b:? *(?=(.*))")
_SAID_TO_BE_RIGHT = re.compile(
    r"(?:^|(?<=[.,;:] )|(?<=\b[Ss]o )|(?<=\b[Oo]nly )|(?<=\b[Bb]oth )|(?<=though ))"
    r"((?:[Oo]ptions? |[Cc]hoices? )?\(?[A-Z]\)?(?:(?:,|,? and|,? or) \(?[A-Z]\)?){0,25})"
    r" (?:is|are) (?:also |both |equally )?(?:the )?(?:correct|right|best|valid|answer)\b(?! (?:only )?if\b|\?)",
    re.MULTILINE,
)
_MARKUP = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\b|\\[()\[\]]|\[(?=\[)|(?<=\])\]|[*`${}\"]|(?<!\w)_+|_+(?!\w)")
_LETTER = re.compile(
    r"""
    (?:(?i:both|either)\ )?(?:(?i:option|choice|letter)s?\ )?
    (?:
        [(\[']([A-Za-z])[)\]']
      | ([A-Za-z])(?:\)|[.!]?$)
      | \[?([A-Z])(?=[.:;](?:\ |$) | [,/&\]] | \ [^a-z] | \ (?:and|or|is|are|because|since|as|which|but|rather)\b)
    )
    """,
    re.VERBOSE,
)
_AND = re.compile(r" ?(?:,? and |as well as |[,;&] ?)| (?=\(?[A-Z]\)?(?: \(?[A-Z]\)?)*\.?$)")
_OR = re.compile(
    r"(?: \([^()]*\))?[ .,(]*(?:/|(?i:or|and/or)\b) ?(?:(?:maybe|perhaps|possibly) )?"
    r"|\.? [^.,;]{1,60}? or (?=\(?[A-Z][.)] )"  # with an option's text, in words that are not the test's
)
_DENIED = re.compile(
    r"\?|\.?[^.,;\u2705]*\u274c$|[ .:,-]*(?:(?:is|are)(?: not|n't)|(?:is |are )?(?:wrong|incorrect))\b", re.IGNORECASE
)
_SECOND_THOUGHT = re.compile(
    r"\b(?:maybe|perhaps|possibly|alternatively|actually|wait|I mean|but here|(?:could|might|may) (?:also )?be)[ ,:]+"
    r"(?:(?:no|it's|it is)[ ,]+)*(?=(.{1,300}))",
    re.IGNORECASE,
)
_DOUBT = re.compile(
    r"[?\u274c]|n't\b|\b(?:not|no|never|neither|nor|none|cannot|wrong|incorrect|false|except|but|unlikely|tempting|if|whether|or"
    r"|rule[ds]? out|eliminat\w+|exclud\w+|reject\w*|than|unsure|least|consider|start with|begin with)\b",
    re.IGNORECASE,
)
_MARKED_LETTER = re.compile(
    r"(?:\b(?i:option|choice) |\b(?:is|be|it's|It's) |[a-z]{2}, (?=.\.$)|\()([A-Z])(?:\)|[.!]?$|(?=[.,:] ))"
)
_LONE_LETTER = re.compile(r"(?<![\w'-])(?:[B-HJ-Z]|[AI](?! [a-z]))(?![\w'-])")
_BEFORE_CONCLUSION = r"\b(?:is|are|was|were|be|it's):? (?:the |an? )?"
_SENTENCE_END = re.compile(r"(?<=[a-z]{2}[.!?]) +|\n+")
_BULLET = re.compile(r"^[ \t]*(?:[-#>\u2022\u2192\u2705]+ )?", re.MULTILINE)
_SHOWN_CHARS = 60


class Reading(NamedTuple):
    """The options that a reply, or a part of one, names."""

    letters: frozenset[str] = frozenset()
    is_ambiguous: bool = False
    """Whether it names them as alternatives, or contradicts itself."""


class _Mentions(NamedTuple):
    """The options in some prose."""

    marked: frozenset[str]
    """Those that it ends in or points to, as in "it is Quito" and "(B)"."""
    mentioned: frozenset[str]
    other_words: str


class ChoiceReader:
    """Reads the chosen options from replies to one question. With no options given, any letter may be one."""

    def __init__(self, options: Mapping[str, str]) -> None:
        self._letters = set(options or OPTION_LETTERS)
        texts = {letter: _plain(text).removesuffix(".").lower() for letter, text in options.items()}
        self._texts = {letter: text for letter, text in texts.items() if text}

    def read(self, reply: str) -> Reading:
        """What the reply chose. An answer that it calls final stands; otherwise all that it states must agree."""
        if (value := _json_answer(reply)) is not None:
            return self._at_start(_plain(value))
        text = _plain(final_answer.standing(reply))
        stated = self._stated(reply, text)
        if not stated:
            stated = self._on_own_lines(text, alone=True) or [self._in_prose(text)]
        for match in _SECOND_THOUGHT.finditer(text.rpartition("\n\n")[2]):
            stated.append(self._at_start(match[1]))
        return _agreed(stated)

    def _stated(self, reply: str, text: str) -> list[Reading]:
        """The answers that are marked as such, from the last final one on."""
        marks = final_answer.labelled(text, _ANSWER_MARK)
        marks += [final_answer.Marked(match.start(), match[1], False) for match in _FIRST_PERSON.finditer(text)]
        boxes = ", ".join(box.text for box in final_answer.boxed(reply))
        if boxes:
            marks.append(final_answer.Marked(text.rfind("\\boxed"), _plain(boxes), is_final=True))
        readings: list[Reading] = []
        has_final = False
        for mark in sorted(marks):
            reading = self._at_start(mark.text)
            if reading.letters:
                readings = [reading] if mark.is_final else [*readings, reading]
                has_final = has_final or mark.is_final
        if has_final:
            return readings
        if called_right := [self._at_start(match[1]) for match in _SAID_TO_BE_RIGHT.finditer(text)]:
            readings.append(_together(called_right))
        readings = [reading for reading in readings if reading.letters]
        return [*readings, *self._on_own_lines(text, alone=False)] if readings else []

    def _on_own_lines(self, text: str, *, alone: bool) -> list[Reading]:
        """The options that start a reply's first or last line. `alone` says that it marks no answer in another way."""
        lines = [line for line in text.splitlines() if line]
        readings = [self._at_start(line) if self._is_option_line(line) else Reading() for line in lines]
        named = [reading for reading in readings if reading.letters]
        if len({reading.letters for reading in named}) <= 1:
            # Below a marked answer, an option with more to it is one that the reply explains away.
            last = readings[-1:] if alone or self._is_bare(lines[-1]) else []
            return [reading for reading in (*readings[:1], *last) if reading.letters]
        if len(named) == len(lines) and all(map(self._is_bare, lines)):
            return [_together(named)] if alone else []
        # It goes through the options, so only an option that stands by itself, above or below that, is an answer.
        ends = [lines[0]] if self._is_bare(lines[0]) else []
        ends += [lines[-1]] if self._is_bare(lines[-1]) else []
        if ends and sum(map(self._is_bare, lines)) == len(ends):
            return [self._at_start(line) for line in ends]
        return [_together(named)._replace(is_ambiguous=True)] if alone else []

    def _is_option_line(self, line: str) -> bool:
        """Whether a line starts with an option as an answer does, and not as the subject of a sentence."""
        letters, rest = self._first_option(line)
        letter = _LETTER.match(line)
        by_letter = letter and not line.startswith((" is ", " are "), letter.end())
        is_numbered_step = re.match(r"\d+[.)] ", line)
        by_words = re.match(r"$|[.!,]| (?:and|or) ", rest) and not is_numbered_step
        return bool(letters and (by_letter or by_words)) or self._is_run(line)

    def _is_bare(self, line: str) -> bool:
        letters, rest = self._first_option(line)
        return bool(letters) and not rest.strip(" .")

    def _is_run(self, text: str) -> bool:
        """Whether the text is only letters in order, such as ACD."""
        run = text.removesuffix(".")
        return len(run) > 1 and run == "".join(sorted(self._letters.intersection(run)))

    def _at_start(self, text: str) -> Reading:
        """The option, or the list of options, that a text starts with."""
        letters, rest = self._first_option(text)
        if not letters:
            return Reading(frozenset(text.removesuffix("."))) if self._is_run(text) else Reading()
        is_ambiguous = len(letters) > 1
        while joint := _OR.match(rest) or _AND.match(rest):
            more, after = self._first_option(rest[joint.end() :])
            if not more:
                break
            is_ambiguous = is_ambiguous or joint.re is _OR or len(more) > 1
            letters |= more
            rest = after
        return Reading() if _DENIED.match(rest) else Reading(letters, is_ambiguous)

    def _first_option(self, text: str) -> tuple[frozenset[str], str]:
        """The option that a text starts with, and the rest. There are two if its letter and its words disagree."""
        by_words, after_words = self._by_words(text)
        match = _LETTER.match(text)
        letter = "".join(match.groups("")).upper() if match else ""
        if match is None or letter not in self._letters or len(after_words) < len(text) - match.end() - 1:
            return by_words, after_words
        rest = text[match.end() :]
        words = re.sub(r"^[.:)]?(?: -)? \(?", "", rest)
        described, after = self._by_words(words)
        if letter in described:
            return frozenset(letter), after.removeprefix(")")
        if described and not after.strip(" .)"):
            return described | {letter}, ""
        return frozenset(letter), rest

    def _by_words(self, text: str) -> tuple[frozenset[str], str]:
        """The options with the longest text that this one starts with, and the rest."""
        lowered = text.lower()
        fitting = [words for words in self._texts.values() if lowered.startswith(words) and _ends(text, len(words))]
        longest = max(fitting, key=len, default="")
        letters = frozenset(letter for letter, words in self._texts.items() if words == longest)
        return letters, text[len(longest) :]

    def _in_prose(self, text: str) -> Reading:
        """The option that the last sentence gives, or else the first, if the rest names no other and has no doubts."""
        first, *others = _SENTENCE_END.split(text)
        last = self._in_sentence(others[-1] if others else first)
        if last.letters or not others:
            return last
        opening = self._in_sentence(first)
        rest = " ".join(others)
        return opening if self._mentions(rest).mentioned <= opening.letters and not _DOUBT.search(rest) else Reading()

    def _in_sentence(self, sentence: str) -> Reading:
        marked, mentioned, other_words = self._mentions(sentence)
        if len(mentioned) > 1:
            return Reading(mentioned, is_ambiguous=True)
        return Reading() if _DOUBT.search(other_words) else Reading(marked)

    def _mentions(self, sentence: str) -> _Mentions:
        marked = self._letters.intersection(_MARKED_LETTER.findall(sentence))
        mentioned = self._letters.intersection(_LONE_LETTER.findall(sentence))
        longest_first = sorted(self._texts.items(), key=lambda item: len(item[1]), reverse=True)
        for letter, words in longest_first:
            whole_words = rf"(?<![\w.,/-]){re.escape(words)}(?!\w|[.,/]\d)"
            if re.search(rf"{_BEFORE_CONCLUSION}{whole_words}[.!]?$", sentence, re.IGNORECASE):
                marked.add(letter)
            sentence, times = re.subn(whole_words, "", sentence, flags=re.IGNORECASE)
            if times:
                mentioned.add(letter)
        return _Mentions(frozenset(marked), frozenset(marked | mentioned), sentence)


def _ends(text: str, position: int) -> bool:
    """Whether an option's text can end here, which it cannot in the middle of a number, a word or a phrase."""
    ending = r"$|[.,;:!?)](?!\d)| [(-] ?(?!\d)| (?:and|or|is|are|because|since|as|which|but)\b"
    return re.match(ending, text[position:]) is not None


def _plain(text: str) -> str:
    """Text without Markdown, LaTeX, typography and indentation."""
    lines = _BULLET.sub("", _MARKUP.sub("", fold(text))).splitlines()
    return "\n".join(" ".join(line.split()) for line in lines).strip()


def _json_answer(reply: str) -> str | None:
    """The answer of a reply that is a JSON list or object."""
    document = next(documents(reply, extract=reply.lstrip().startswith("```")), None)
    if isinstance(document, dict):
        keys = [key for key in document if re.fullmatch(r"(?:final_?)?(?:answer|choice|option)s?", key, re.IGNORECASE)]
        return ", ".join(_items(document[keys[-1]])) if keys else None
    return ", ".join(_items(document)) if isinstance(document, list) else None


def _items(value: Any) -> Iterator[str]:
    return map(jsontext.as_text, value if isinstance(value, list) else [value])


def _together(readings: list[Reading]) -> Reading:
    letters = frozenset(letter for reading in readings for letter in reading.letters)
    return Reading(letters, any(reading.is_ambiguous for reading in readings))


def _agreed(readings: list[Reading]) -> Reading:
    """The one answer that several statements give, which is ambiguous if they differ."""
    named = [reading for reading in readings if reading.letters]
    together = _together(named)
    differ = any(reading.letters != together.letters for reading in named)
    return together._replace(is_ambiguous=together.is_ambiguous or differ)


class Choice(ValueGrader):
    """The output chooses the right option of a multiple-choice question. The value is a letter, or a list of all the
    right ones. An ambiguous reply fails."""

    example: ClassVar[dict[str, Any]] = {"type": "choice", "value": "B"}

    def _right_letters(self, test: TestSpec) -> frozenset[str]:
        wanted = self.wanted(test)
        letters = frozenset(letter for item in _items(wanted) for letter in _letters_of(item, test.options))
        if not letters:
            raise Refusal("the value should name at least one option")
        return letters

    def check_test(self, test: TestSpec) -> None:
        self._right_letters(test)

    def can_grade_fragment(self, output: str) -> bool:
        """Unfinished working may name an option that it would have gone on to reject, so only one line counts."""
        return "\n" not in output.strip()

    async def grade(self, context: Context) -> Finding:
        right = self._right_letters(context.test)
        wanted = ", ".join(sorted(right))
        reading = await to_thread.run_sync(ChoiceReader(context.test.options).read, context.output)
        shown = quote(tail(context.output.strip(), _SHOWN_CHARS), 2 * _SHOWN_CHARS)
        chosen = ", ".join(sorted(reading.letters))
        if not chosen:
            subject = empty_subject(context.output) or "no option"
            return Finding(False, wanted, f"no option in {shown}", failure="malformed_output", subject=subject)
        if reading.is_ambiguous or len(reading.letters) > len(right) == 1:
            got = f"an ambiguous reply, which names {chosen}: {shown}"
            return Finding(False, wanted, got, failure="malformed_output", subject="ambiguous choice")
        subject = "only some of the right options" if reading.letters < right else "a wrong option"
        return Finding(reading.letters == right, wanted, f"{chosen} in {shown}", subject=subject)


def _letters_of(item: str, options: Mapping[str, str]) -> list[str]:
    """The options that one item of a value names: by a letter, by an option's text, or by letters with commas."""
    letters = set(options or OPTION_LETTERS)
    item = item.strip()
    if item in letters:
        return [item]
    by_text = [letter for letter, text in options.items() if text.strip() == item]
    if len(by_text) == 1:
        return by_text
    listed = [part.strip(" ()").upper() for part in item.split(",")]
    if letters.issuperset(listed):
        return listed
    forms = f"a letter from A to {max(letters)}, or the text of one of the test's choices"
    # Without options, it may yet be the text of one in another test.
    refusal = Refusal if options else NeedsValue
    raise refusal(f"the value should be {forms}, got {quote(item)}")
