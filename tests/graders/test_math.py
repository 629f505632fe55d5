"""The math grader: equal expressions pass, near misses do not, and nothing runs without a limit."""

import random
import sys

import pytest
from support.records import check_verdicts, grade_all

pytestmark = pytest.mark.slow

ROOT = r"\frac{\sqrt{3}}{2}"
EQUAL = [
    *[
        (ROOT, output)
        for output in (
            *(r"So $\boxed{\dfrac{\sqrt3}{2}}$.", r"\sqrt{3/4}", "sqrt(3)/2", "√3/2", "0.866025", r"\cos(\pi/6)"),
            r"The answer is $\frac{1}{2}\sqrt{3}$, since $\sin 30^\circ = \frac12$.",
            "**Final answer:**\n\\[\n\\frac{\\sqrt{3}}{2}\n\\]",
            r"We have $h^2 = 3/4$, so the height is $h = \frac{\sqrt{3}}{2}$.",
        )
    ],
    ("(x+1)^2", "x² + 2x + 1"),
    ("x^2 - 1", "(x - 1)*(x + 1)"),
    ("2t", r"\boxed{t + t}"),
    (18, "She makes 9 * 2 = 18 dollars.\nThe answer is $18."),
    (18, "The total is 18 apples."),
    (18, "So she makes $18 every day."),
    (18, "Janet makes **$18** a day."),
    (18, "The result is $18$ when $n = 5$."),
    (18, "So the value is \\( 18 \\).\n\nLet me know if you need more help!"),
    (18, "Answer: the value of $y$ is $18$."),
    (18, "\\boxed{3}\n\nWait, I made a mistake. The answer is approximately 18."),
    (18, "Total = 7 + 11 = 18"),
    (30, "The angle is 30°."),
    (3.5, "Answer: 3 1/2"),
    ("2, 3", "The roots are\n\\[\\boxed{2}\\]\nand\n\\[\\boxed{3}\\]"),
    (0.5, "1/2"),
    (0, r"\sin^2 1 + \cos^2 1 - 1"),
    (18, "Answer: 18 cm"),
    (1e-7, r"10^{-7}"),
    ("12000", r"\boxed{12{,}000}"),
    ("12000", r"\boxed{12\,000}"),
    ("12000", "Answer: 12,000"),
    ("25", r"\boxed{25 \text{ cm}^2}"),
    ("30", r"\boxed{30^\circ}"),
    (r"50\%", "0.5"),
    (r"\{1, 2\}", r"$\boxed{2}$ and $\boxed{1}$"),
    ("1, 2", "The answer is 2 or 1."),
    ("(1, 2)", r"\boxed{\left(1, \frac{4}{2}\right)}"),
    (r"[0, \infty)", r"\boxed{[0,\infty)}"),
    ("y = 2x + 1", r"\boxed{y = 1 + 2x}"),
    ("1 + 2i", "2i + 1"),
    (r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}", r"\boxed{\begin{pmatrix} 1 \\ 4/2 \end{pmatrix}}"),
    (r"We add them. So it is $\boxed{7}$.", "7"),
]
# A right answer, and near misses of it. a, b and c are different primes.
MISSES = {
    r"\frac{\sqrt{<a>}}{<b>}": [r"\frac{\sqrt{<c>}}{<b>}", r"\frac{<a>}{<b>}", r"\sqrt{\frac{<a>}{<b>}}", "<b>"],
    r"\frac{<a>}{<b>}": [r"\frac{<b>}{<a>}", r"-\frac{<a>}{<b>}", r"\frac{<a>}{<b>} + 10^{-30}", r"<a>.<b>"],
    "<a>": ["-<a>", "<a>0", "<a>.0001", "<a>t", "<a>m", r"<a>\pi", "<a>!+1", r"\sqrt{<a>}", "<b>^{<a>}", "<a>, <b>"],
    "<b>": [
        r"\pm <b>",
        "x > <b>",
        r"x \neq <b>",
        r"\frac{<b>}{",
        "<b> + ",
        r"<b> \text{ million}",
        r"<b> \text{ or } <a>",
    ],
    r"<a> \times 10^{-9}": [r"<b> \times 10^{-9}", r"<a> \times 10^{-8}", "0", "0.00000000<b>1"],
    r"<a> \times 10^{-20}": [r"<b> \times 10^{-20}"],
    "<a>x^2 + <b>": ["<a>x^2 - <b>", "<a>x^3 + <b>", "<a>y^2 + <b>", "<b>x^2 + <a>", "<b>"],
    "(<a>, <b>)": ["(<b>, <a>)", "(<a>, <b>, <c>)", "<b>"],
    "(0, <b>)": ["[0, <b>]", "(0, <b>]"],
    r"<a> \text{ cm}": [r"<a> \text{ m}"],
    "(<a>00, <b>)": ["(<b>, <a>00)"],
    r"[<a>, \infty)": [r"(<a>, \infty)", r"(-\infty, <a>]"],
    r"\{<a>, <b>\}": ["<a>", r"\{<a>, <c>\}", r"\{<a>, <b>, <c>\}"],
    r"(1, <a> \times 10^{-9})": [r"(1, 0.00000000<b>1)"],
    "x < <a>": [r"x \le <a>", "x > <a>", "<a>"],
    "2^{6<a>}": ["2^{6<a>} + 1"],
    "<a> + <b>i": ["<a> - <b>i", "<b> + <a>i"],
}
FORMS = ["\\boxed{<miss>}", "The answer is $<miss>$.", "I first got $<right>$, but it is $<miss>$.", "<miss>"]
HEDGES = [
    "The answer is $<right>$ or $<miss>$.",
    "$\\boxed{<right>}$ or $\\boxed{<miss>}$",
    "The answer is not $<right>$.",
    "Step 1 gives $\\boxed{<right>}$.\nSo the result is $\\boxed{<miss>}$.",
    "Answer: $<right>$\nNo, wait.\nFinal answer: $<miss>$",
]
# Each has a 3, which is not its answer.
NOT_THREE = [
    *("The result is $12$ when $n = 3$.", "Answer: 3 to 4 hours", "Answer: 3 hours 20 minutes", "Let me try $n=3$"),
    *("The answer is 3 out of 4.", "The answer is greater than $3$.", "The answer is $3$ million.", "It is at most 3."),
    *("The least value is $12$, attained at $x=3$.", "The sum is $10$ for $n = 3$.", "I get 3, but the book says 4."),
    "The answer is $3$ (or $4$ if we count zero).",
    "The answer is 3.\n\nWait, that is wrong. It is 4.",
    "The roots are\n\\[\\boxed{2}\\]\nand\n\\[\\boxed{3}\\]",
]


def filled(template, **values):
    for name, value in values.items():
        template = template.replace(f"<{name}>", str(value))
    return template


def near_misses():
    rng = random.Random(0)
    for right, misses in MISSES.items():
        for miss in misses:
            for form in [*FORMS, *rng.sample(HEDGES, 2)]:
                a, b, c = rng.sample([2, 3, 5, 7, 11, 13], 3)
                yield filled(right, a=a, b=b, c=c), filled(filled(form, miss=miss, right=right), a=a, b=b, c=c)


async def test_equal_expressions_pass(user):
    # The workers must not import the project's modules.
    user.write("sympy.py", "raise SystemExit")
    cases = [({"type": "math", "value": value}, output, None) for value, output in EQUAL]
    cases += [({"type": "math", "value": ROOT}, "I give up.", "no expression")]
    in_words = ("The answer is 5 million.", "It is 5 squared.", "We need more than 5 eggs.", "The answer is 5 or more.")
    cases += [({"type": "math", "value": 5}, output, "no expression") for output in in_words]
    await check_verdicts(user, cases)


async def test_near_misses_fail(user):
    cases = [({"type": "math", "value": right}, output, "wanted") for right, output in near_misses()]
    assert len(cases) == 324
    cases += [({"type": "math", "value": 3}, output, "wanted") for output in NOT_THREE]
    await check_verdicts(user, cases)


async def test_no_verdict_is_an_error_and_the_run_goes_on(user):
    grader = {"type": "math", "value": "1", "timeout_s": 2}
    records = [
        {"graders": [grader], "output": r"\boxed{9^{9^{9^{9}}}}"},
        {"graders": [grader | {"value": r"\frac{1}{"}], "output": "1"},
        {"graders": [grader | {"timeout_s": 60}], "output": "2 - 1"},
    ]
    _, (endless, unreadable, fine) = await grade_all(user, records)
    assert endless["outcome"] == "errored" and "within 2 s" in endless["reason"]
    assert unreadable["outcome"] == "errored" and "cannot be read" in unreadable["reason"]
    assert fine["outcome"] == "passed"


async def test_without_the_extra_a_run_is_refused_but_a_test_is_saved(user, monkeypatch):
    monkeypatch.setitem(sys.modules, "math_verify", None)
    await user.python_agent()
    await user.linked([{"name": "sum", "input": "1 + 1", "expected": 2, "graders": [{"type": "math"}]}])
    assert "pip install '.[math]'" in await user.refused("start_run", agent="bot")
