"""Finding the expression that a reply gives as its answer, as LaTeX."""

import re
import unicodedata
from typing import NamedTuple

from evalwright.graders import final_answer
from evalwright.graders.numbers import numbers_in

_FORMULA = re.compile(
    r"\$\$([^$]{1,2000})\$\$|(?<!\\)\$((?:\\\$|[^$\n]){1,2000})\$(?!\d)|\\\((.{1,2000}?)\\\)|\\\[(.{1,2000}?)\\\]",
    re.DOTALL,
)
_FUNCTIONS = "sqrt|sin|cos|tan|log|ln|exp|pi"
_SHORT_WORDS = "a(?= (?:day|week|month|year))|is|so|as|if|in|it|to|cm|mm|km|kg|mg|ml|ft"
# Braces hold the words of \text{...} and \begin{...}, which are part of the expression.
_WORD_OR_BRACES = re.compile(
    rf"\{{[^{{}}]*\}}|\\[a-zA-Z]+|(?<![^\s*(])(?!(?:{_FUNCTIONS})\b)(?P<word>[A-Za-z]{{3,}}|{_SHORT_WORDS})\b"
)
_STARTS_AS_PROSE = re.compile(rf"\s*(?!(?:{_FUNCTIONS})\b)(?:I|[A-Za-z]{{2,}}),? [A-Za-z]")
_CHANGES_VALUE = re.compile(
    r"\b(?:hundred|thousand|[a-z]+illion|squared|cubed|plus|minus|times|over|divided|factorial|more|less|than|root)\b"
)
_UNIT = re.compile(r"(?<=[\d}i])(?:\\[, ]|[ ~])*(\\(?:text|mathrm|mbox)\{[A-Za-z ./]+\}(?:\^\{\d\})?)$")
_JOINT = re.compile(r"\s*,?\s*\b(?:and|or)\b(?: maybe| perhaps| possibly)?\s*|\s*,\s*")
_CONCLUSION = re.compile(r"\b(?:is|are|equals|get|gives)\b:?|^[A-Z][a-z ]{3,}=")
_DENIAL = re.compile(r"n't\b|\b(?:not|cannot|wrong|incorrect|fails|try|suppose|extraneous)\b")
_BEFORE_OTHER_VALUE = re.compile(r"\b(?:than|at (?:least|most)|except|but|negative|minus|twice|half of)[ *]*$")
_CONTINUES_VALUE = re.compile(rf"[ *]*(?:{_CHANGES_VALUE.pattern}|\(or\b|but\b.*\d|(?:to|out of|[a-z]+s,?) \$?\d)")
_CONDITION = re.compile(
    r",? (?:when|if|since|because|where|(?:at|for|with)(?= \$))\b(?!.*\b(?:so|thus|hence|therefore|then)\b)"
)
_SENTENCE_END = re.compile(r"\n+|(?<=[.!?]) +(?=[A-Z])")
_SIGN_OFF = re.compile(r"(?:let me know|(?:I )?hope th|feel free|would you like)\D*", re.IGNORECASE)
_NAME_OF_RESULT = re.compile(r"[A-Za-z ]+ \$[^$]+\$ (?:is|equals) ")
_SUPERSCRIPTS = re.compile("\u207b?[\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
_SYMBOLS = str.maketrans(
    {
        "\u2212": "-",
        "\u00d7": r"\times ",
        "\u00b7": r"\cdot ",
        "\u03c0": r"\pi ",
        "\u221e": r"\infty ",
        "\u221a": "sqrt",
        "\u00b0": r"^\circ ",
    }
)


class _Formulas(NamedTuple):
    """One formula of a line, or a list of them."""

    latex: str
    start: int
    end: int

    def whole_answer_in(self, line: str) -> str | None:
        """Its expression, unless the words around it change its value, as in "more than $3$" and "$3$ million"."""
        is_changed = _BEFORE_OTHER_VALUE.search(line[: self.start]) or _CONTINUES_VALUE.match(line, self.end)
        return None if is_changed else _as_latex(self.latex)


def expression_of(reply: str) -> str | None:
    """What a reply boxes, labels as its answer, consists of, or ends with. Several answers are joined as a list."""
    if boxes := final_answer.boxed(reply):
        return _as_latex(", ".join(dict.fromkeys(box.text for box in boxes)))
    reply = final_answer.standing(reply).strip()
    # A displayed formula is put on one line, like the label that may be before it.
    reply = _FORMULA.sub(lambda match: f"${' '.join(''.join(match.groups('')).split())}$", reply)
    for mark in reversed(final_answer.labelled(reply)):
        if _DENIAL.match(mark.text):
            return None
        name = _NAME_OF_RESULT.match(mark.text)
        if expression := _at_start(mark.text[name.end() if name else 0 :]):
            return expression
    sentence = _last_statement(reply)
    if _DENIAL.search(sentence):
        return None
    if formulas := _formula_lists(sentence):
        return formulas[-1].whole_answer_in(sentence)
    conclusion = _CONCLUSION.split(sentence)[-1]
    return _only_number(conclusion) if _STARTS_AS_PROSE.match(conclusion) else _at_start(conclusion)


def _last_statement(reply: str) -> str:
    """The last sentence before any sign-off, without a condition on its result, as in "It is 12 when n = 5"."""
    sentences = [sentence for sentence in _SENTENCE_END.split(reply) if not _SIGN_OFF.fullmatch(sentence)]
    sentence = sentences[-1] if sentences else ""
    statement = _CONDITION.split(sentence)[0]
    _, *results = _CONCLUSION.split(statement)
    return statement if results and re.search(r"[\d$]", results[-1]) else sentence


def reference_of(value: str) -> str:
    """The expression of a right answer, which is all of it unless it has a box."""
    if final_answer.boxed(value):
        return expression_of(value) or ""
    return _as_latex(_FORMULA.sub(lambda match: "".join(match.groups("")), value))


def without_units(reference: str, answer: str) -> tuple[str, str]:
    """Both expressions without a unit in \\text{...} at their ends. If they have different units, they keep them."""
    matches = (_UNIT.search(side) for side in (reference, answer))
    units = {match[1].replace(" ", "") for match in matches if match}
    if len(units) > 1 or any(_CHANGES_VALUE.search(side) for side in (reference, answer)):
        return reference, answer
    return _UNIT.sub("", reference), _UNIT.sub("", answer)


def _only_number(sentence: str) -> str | None:
    """The number of a sentence that has one, and nothing else that could be mathematics."""
    numbers = list(numbers_in(sentence))
    if len(numbers) != 1 or numbers[0].value is None or _CHANGES_VALUE.search(sentence):
        return None
    before = sentence[: numbers[0].start]
    follows_word = re.search(r"\w{2},? \**\W?$", before)
    return _at_start(sentence[len(before) :]) if follows_word and not _BEFORE_OTHER_VALUE.search(before) else None


def _at_start(line: str) -> str | None:
    """The formulas that a line has first, or else its text up to the first word."""
    line = line.strip(" *")
    before_formula = _FORMULA.split(line)[0]
    if (formulas := _formula_lists(line)) and not re.search(r"\d", before_formula):
        return formulas[0].whole_answer_in(line)
    line = _JOINT.sub(lambda match: match[0] if match[0].strip() == "," else ", ", line)
    line = line.split(". ")[0]
    word = next((match for match in _WORD_OR_BRACES.finditer(line) if match["word"]), None)
    if word is None:
        return _as_latex(line) or None
    if _CONTINUES_VALUE.match(line, word.start()):
        return None
    return _as_latex(line[: word.start()].rstrip(" ,(*")) or None


def _formula_lists(line: str) -> list[_Formulas]:
    """A line's formulas. Those with only a comma, "and" or "or" between them are joined as one list."""
    lists: list[_Formulas] = []
    for match in _FORMULA.finditer(line):
        formula = "".join(match.groups(""))
        if lists and _JOINT.fullmatch(line, lists[-1].end, match.start()):
            lists[-1] = _Formulas(f"{lists[-1].latex}, {formula}", lists[-1].start, match.end())
        else:
            lists.append(_Formulas(formula, match.start(), match.end()))
    return lists


def _as_latex(text: str) -> str:
    """An expression with the plain-text ways of writing roots, powers and constants turned into LaTeX."""
    text = _SUPERSCRIPTS.sub(lambda match: f"^{{{unicodedata.normalize('NFKC', match[0])}}}", text)
    text = text.translate(_SYMBOLS).strip(" \n*`").removesuffix(".").rstrip(" *`").replace("**", "^")
    text = re.sub(rf"(?<![\\a-zA-Z{{])({_FUNCTIONS})(?![a-zA-Z])", r"\\\1", text)
    text = re.sub(r"(\\sqrt|\^) ?(?:\(([^()]*)\)|(-?\d+(?:\.\d+)?))", r"\1{\2\3}", text)
    text = re.sub(r"(?<![\w.])(\d+(?:\.\d+)?)[eE]\+?(-?\d+)\b", r"\1 \\times 10^{\2}", text)
    text = re.sub(r"^(-?\d+) (\d\d?)/(\d\d?)$", r"\1\\frac{\2}{\3}", text)
    text = re.sub(r"(?<=\d)(?:\\,|,\\!| )(?=\d{3}(?!\d))", "", text)
    return re.sub(r"\\?\$", "", text).strip()
