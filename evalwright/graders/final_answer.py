"""Finding the places where a reply marks its answer: in a box, or after words such as "Answer:"."""

import re
from typing import NamedTuple

SEARCHED_CHARS = 20_000
"""How much of the end of a reply is searched."""
MAX_ANSWER_CHARS = 2_000

_MAX_MARKS = 50
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]")
_TAG = re.compile(rf"<answer>([^<]{{0,{MAX_ANSWER_CHARS}}})</answer>", re.IGNORECASE)
_SUPPOSED = re.compile(
    r"\b(?:if|whether|unless|suppose|assume|assuming|wrong|incorrect|tempting|(?:might|may|n[o']t) (?:think|say)"
    r"|(?:some|many|people|you) (?:say|said|think)|thought)"
    r"(?: that)?(?: the| my| an?)?(?: correct| right| final)? $",
    re.IGNORECASE,
)
_SUPPOSED_CHARS = 50
_RETRACTION = re.compile(
    r"""
    \b(?:wait|oops|sorry|actually|hmm)\b
    (?:
        [^\n]{0,60}? \b(?:that|this)(?:['\u2019]s|\ is|\ was)\ (?:wrong|incorrect|not\ (?:right|correct))
      | ,\ no
    ) [.,!]
    | \bI\ made\ (?:a\ mistake|an\ error)\b
    | \bI(?=\ meant\b)
    | (?<![a-z]\ )\bcorrection:         # and not a continuity correction
    """,
    re.IGNORECASE | re.VERBOSE,
)
_JOINED_TO_BOX = re.compile(r"\}[\s$\\\])]*(?:and|or|,)[\s$\\\[(]*\Z")


class Marked(NamedTuple):
    """Text that a reply marks as its answer."""

    start: int
    text: str
    is_final: bool
    """Whether the mark says that it replaces any answer before it."""


def label_pattern(nouns: str) -> re.Pattern[str]:
    """A pattern for the words that announce an answer. `nouns` is a pattern for what it is called."""
    return re.compile(
        rf"""
        (?P<final>\bfinal\ )?\b(?:{nouns})[*_"]{{0,3}}
        (?:
            \ ?[:=\uff1a] | \ -(?=\ [^\W\d]) | (?=\n)
          | \ (?:is|are|(?:would|should|must)\ be)\b(?!\ (?:in)?correct)
            (?:\ (?:(?:most\ )?likely|probably|clearly|definitely|indeed|therefore|thus|approximately)\b)? [*_]{{0,3}}:?
        )
        | ^\#\#\#\#(?=\ ?[-$]?\d[\d,./]*\ *$)      # as in GSM8K, and not a heading
        """,
        re.IGNORECASE | re.MULTILINE | re.VERBOSE,
    )


ANSWER_LABEL = label_pattern("answers?")


def boxed(reply: str) -> list[Marked]:
    """The contents of a reply's last boxes: the last one, and any before it on its line or joined to it by "and"."""
    openings = list(_BOX.finditer(reply, _search_start(reply)))[-_MAX_MARKS:]
    boxes = [_box(reply, opening) for opening in openings]
    # If the last one is never closed, those before it are not the answer either.
    return _on_last_line([box for box in boxes if box], reply) if boxes and boxes[-1] else []


def _on_last_line(marks: list[Marked], reply: str) -> list[Marked]:
    if not marks:
        return []
    first = len(marks) - 1
    while first:
        between = reply[marks[first - 1].start : marks[first].start]
        if "\n" in between and not _JOINED_TO_BOX.search(between):
            break
        first -= 1
    return marks[first:]


def _box(reply: str, opening: re.Match[str]) -> Marked | None:
    depth = 1
    for brace in _BRACE.finditer(reply, opening.end(), opening.end() + MAX_ANSWER_CHARS):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return Marked(opening.start(), reply[opening.end() : brace.start()].strip(), is_final=True)
    return None


def labelled(reply: str, label: re.Pattern[str] = ANSWER_LABEL) -> list[Marked]:
    """What follows each label of an answer, up to the end of the first line that has text, and the last <answer> tags.

    A label that only supposes, as in "if the answer is 3", is passed over.
    """
    start = _search_start(reply)
    tags = [Marked(tag.start(), tag[1].strip(), is_final=True) for tag in _TAG.finditer(reply, start)]
    last_tags = _on_last_line(tags, reply)
    found = [last_tags[-1]._replace(text=", ".join(dict.fromkeys(tag.text for tag in last_tags)))] if tags else []
    for match in list(label.finditer(reply, start))[-_MAX_MARKS:]:
        if _SUPPOSED.search(reply[max(0, match.start() - _SUPPOSED_CHARS) : match.start()]):
            continue
        following = reply[match.end() : match.end() + MAX_ANSWER_CHARS].lstrip(" \t\r\n*_:")
        if line := following.partition("\n")[0].strip():
            found.append(Marked(match.start(), line, is_final=bool(match["final"])))
    return sorted(found)


def standing(reply: str) -> str:
    """The part of a reply in which its answer is sought."""
    return reply[_search_start(reply) :]


def _search_start(reply: str) -> int:
    """Where the end of a reply starts, after anything that it takes back with words such as "Wait, that is wrong."."""
    start = max(0, len(reply) - SEARCHED_CHARS)
    return max((retraction.end() for retraction in _RETRACTION.finditer(reply, start)), default=start)
