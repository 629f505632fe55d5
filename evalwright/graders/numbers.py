"""Reading the numbers in a text. Each is read whole, or else marked as a piece of something larger."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

_MAX_DIGITS = 2_000
_AROUND_CHARS = 40
_VULGAR = "\u00bc-\u00be\u2150-\u215e"
_SUPERSCRIPT = "\u2070\u00b9\u00b2\u00b3\u2074-\u2079"
_NUMBER = re.compile(
    rf"""
    (?P<minus>(?<![\w)\]%\-])[-\u2212\u2013](?:\\?[$€£¥₹])?)?      # a sign, unless it joins two things: 10-5, B-52
    (?:
        (?:(?<![\d.,/])(?P<whole>\d{{1,9}})\ ?(?=(?<=\ )\d\d?/\d\d?(?!\d) | [{_VULGAR}] | \\[dt]?frac))?      # 1 1/2
        (?:
            (?<![\d/])(?P<above>\d{{1,9}})(?:[/\u2044]|\ /\ )(?P<below>[1-9]\d{{0,8}})(?![\d/]|[.,]\d)    # not a date
          | \\[dt]?frac\{{(?P<tex_above>-?\d{{1,9}})\}}\{{(?P<tex_below>[1-9]\d{{0,8}})\}}
          | \\[dt]?frac(?P<short_above>\d)(?P<short_below>[1-9])
          | (?P<vulgar>[{_VULGAR}])
        )
      | (?:
            (?P<with_comma>                                                 # 3,50 and 1.234,5 and 1.234.567
                (?<![\d.])(?<!\d,)(?:
                    [1-9]\d{{0,2}}(?:[.\ \u00a0\u202f\u2009]\d{{3}})+ ,\d+
                  | [1-9]\d{{0,2}}(?:\.\d{{3}}){{2,}}
                  | (?:0|\d{{4,}}) (?:,|\{{,\}}) \d+
                  | \d{{1,3}} (?:,|\{{,\}}) (?:\d\d?|\d{{4,}})
                )(?![.,]?\d)
            )
          | (?P<digits>
                (?:
                    \d{{1,3}}(?:(?:,(?:\\!\ ?)?|\{{,\}}|\\[,\ ]|[\u00a0\u202f\u2009'\u2019_])\d{{3}})+(?!\d)
                  | [1-9]\d{{0,2}}(?:\ \d{{3}})+(?!,?\d)
                  | \d{{1,2}}(?:,\d\d)+,\d{{3}}(?!\d)
                  | \d+
                ) (?:\.\d+)?
              | (?<![\w.])\.\d+
            )
        )
        (?:
            [eE](?P<exponent>[-+]?\d{{1,3}})(?!\w)
          | (?P<times_ten>\ ?(?:[x*\u00d7\u00b7]|\\times|\\cdot)\ ?10)?
            (?P<power>
                \^(?:[-+\u2212]?\d{{1,3}}(?!\.?\d) | \{{[-+\u2212]?\d{{1,3}}\}} | \([-+\u2212]?\d{{1,3}}\))
              | \u207b?[{_SUPERSCRIPT}]{{1,3}}
            )
        )?
    )
    """,
    re.VERBOSE,
)
_UNIT_BEFORE_EXPONENT = re.compile(
    r"(?:(?<![a-z\\])(?:[kcdm]?m|s|in|ft|yd|mi|[a-z]{4,})|\\(?:text|mathrm)\{[^{}]+\})\^\{?$", re.IGNORECASE
)
_BEFORE_PIECE = re.compile(
    r"""
    (?:
        (?:\^|(?<=[^\W_])_|\u221a|sqrt(?:\[\d\])?|\\frac|\}\{|\\(?:log|ln|sin|cos|tan))\ ?[{(]*     # x^2, a root
      | (?:\^|sqrt|frac|\})\{[^{}]*                # further inside the braces of one of those
      | (?:\u221a|sqrt|\^)\([^()]*
      | (?:[\d)}\u03c0]|\\?pi|\b[a-z])/\(?       # a denominator, or the year of a date
      | \d[.:]                                     # a time, a ratio or a version
    )$
    """,
    re.VERBOSE,
)
_AFTER_PIECE = re.compile(r"\ ?[*/]?(?:\\pi|\u03c0|pi\b|\\?sqrt|\u221a)|\^(?!\{?\\circ)|\}\{|[.:/]\d")
_SCALE = re.compile(r" (thousand|million|billion|trillion)\b", re.IGNORECASE)
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}


@dataclass(frozen=True)
class Number:
    """A number in a text: as it is written, and its exact value."""

    text: str
    value: Fraction | None
    """None for a run of digits too long to be an answer, and for a piece of something, such as a root or a time."""
    start: int = 0
    scale: int | None = None
    """What a word after it, such as "million", would multiply it by."""


def numbers_in(text: str, start: int = 0) -> Iterator[Number]:
    """The numbers of a text, from a position on. The exponent of a unit, as in cm^2, is not one."""
    for match in _NUMBER.finditer(text, start):
        before = text[max(0, match.start() - _AROUND_CHARS) : match.start()]
        if _UNIT_BEFORE_EXPONENT.search(before):
            continue
        is_piece = _BEFORE_PIECE.search(before) or _AFTER_PIECE.match(text, match.end())
        value = None if is_piece or len(match[0]) > _MAX_DIGITS else _value(match)
        scale = _SCALE.match(text, match.end())
        yield Number(match[0], value, match.start(), _SCALES[scale[1].lower()] if scale else None)


def _value(match: re.Match[str]) -> Fraction | None:
    value = _decimal(match) if match["digits"] or match["with_comma"] else _fraction(match)
    return -value if value is not None and match["minus"] else value


def _fraction(match: re.Match[str]) -> Fraction:
    if match["vulgar"]:
        above, below = unicodedata.normalize("NFKC", match["vulgar"]).split("\u2044")
    else:
        above = match["above"] or match["tex_above"] or match["short_above"]
        below = match["below"] or match["tex_below"] or match["short_below"]
    return int(match["whole"] or 0) + Fraction(int(above), int(below))


def _decimal(match: re.Match[str]) -> Fraction | None:
    if match["with_comma"]:
        digits = re.sub(r"[^\d,]", "", match["with_comma"]).replace(",", ".")
    else:
        digits = re.sub(r"[^\d.]", "", match["digits"])
    value = Fraction(Decimal(digits))
    written = unicodedata.normalize("NFKC", match["exponent"] or match["power"] or "")
    if not written:
        return value
    exponent = int(written.strip("^{}()").replace("\u2212", "-"))
    if match["exponent"] or match["times_ten"]:
        return value * Fraction(10) ** exponent
    is_computable = len(digits) * abs(exponent) <= _MAX_DIGITS and (value or exponent > 0)
    return value**exponent if is_computable else None
