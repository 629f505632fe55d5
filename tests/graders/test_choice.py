"""The choice grader: replies as models write them, and near misses that must not pass."""

import itertools

import pytest
from support.records import check_verdicts

from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.graders import parse_grader
from evalwright.graders.choice import ChoiceReader, Reading

OPTIONS = {"A": "Lima", "B": "Quito", "C": "La Paz", "D": "São Paulo"}
# Each chooses x, whose text is X. y and Y are another option's.
CHOOSING = [
    *("{x}", "{x}.", "({x})", "[{x}]", "**{x}**", "`{x}`", "{x})", "{lower}", "({lower})", "Option {x}", '"{x}"'),
    *("{x}. {X}", "{x}) {X}", "**{x}. {X}**", "{x}: {X}", "{x} - {X}", "({x}) {X}", "{X}", "{X}.", "{x} ({X})"),
    *("Answer: {x}", "ANSWER: {x}", "**Answer:** {x}", "**Answer**: ({x})", "Answer:\n{x}", "## Answer\n\n{x}. {X}"),
    *("The answer is {x}.", "The correct answer is **{x}) {X}**.", "The best option is {x}", "The answer is {X}."),
    *("$\\boxed{{{x}}}$", "So \\boxed{{\\text{{({x})}}}}", "<answer>{x}</answer>", '{{"answer": "{x}"}}', '["{x}"]'),
    '```json\n{{"reasoning": "The answer is {y}? No.", "answer": "{x}"}}\n```',
    "I choose {x}.",
    "I'm going with {x}.",
    "I'd go with option {x}, since {Y} is elsewhere.",
    "Option {x} is correct.",
    "{y} is wrong, so {x} is the right one.",
    "I think it's {x}.",
    "The capital is {X}.",
    "The capital is **{x}. {X}**.\n\nIt lies high in the Andes.",
    "**{x}** — {X} is the capital.",
    "Answer - {x}",
    *(
        "\u2705 {x}. {X}",
        "[[{x}]]",
        "Choice: {x}",
        "The answer is most likely {x}.",
        "The answer is {x} rather than {y}.",
    ),
    "At first I thought the answer is {y}. The answer is {x}.",
    "Answer: {y}\n\nWait, let me check. That is not right.\n\nAnswer: {x}",
    "The answer is {y}. Correction: {x}.",
    "The answer is {x}.\n\nWhy not the other:\n- {y}. {Y}: a port.",
    "Going by the map, {x}.",
    "The answer is {x}, not {y}.",
    "The answer is {x} because {y} is a port.",
    "A capital is a seat of government. I know this one.\nAnswer: {x}",
    "If the answer is {y}, the map is wrong. The answer is {x}.",
    "The answer is {y}. Let me check that again.\n\nFinal answer: {x}",
    "{x}\n\n{Y} is in another country.",
    "{x}. {X}\n\nOption {y} is a port.",
    "Let me think. {Y} is a port.\n\n{x}",
    "A. Lima: a port\nB. Quito: high up\nC. La Paz: higher\nD. São Paulo: large\n\nThe answer is {x}.",
    "- A: a port\n- B: high up\n- C: higher\n- D: large\n\n**{x}**",
]
# None of these chooses one option.
UNDECIDED = [
    *("{x} or {y}", "{x}/{y}", "Either {x} or {y}.", "{x}, {y}", "{x} and {y}", "{X} or {Y}", "{x}\n{y}", "{x}. {Y}"),
    *("Answer: {x} or {y}", "Answer: ({x}) or ({y})", "The answer is {x}. Or maybe {y}.", "Answer: {x} ({X}) or {y}"),
    "{x}. {X} or {y}. {Y}",
    "The answer is {x}, but it could also be {y}.",
    "The answer is {x}. The answer is {y}.",
    "Answer: {x}. Wait, it's {y}.",
    "{x}. Actually, {y}.",
    "{x}\n\nThe correct answer is {y}.",
    "\\boxed{{{x}}} or \\boxed{{{y}}}",
    "<answer>{x}</answer><answer>{y}</answer>",
    "{x} is correct. {y} is also correct.",
    "The answer is not {x}.",
    "Not {x}.",
    *("The least likely option is {x}.", "Let's start with option {x}.", "First, consider ({x}).", "{x}. {X} \u274c"),
    "Some say the answer is {x}, but that is a myth.",
    "The answer is {x}. Wait, that's wrong. Let me",
    "The answer is {x}.\n\nActually, no.",
    "The answer is {x}, though {y} is equally valid.",
    "The answer is {x} as well as {y}.",
    "It cannot be {X}.",
    "It isn't ({x}).",
    "{x} is wrong.",
    "({x}) is incorrect.",
    "Option {x} is tempting.",
    "I can rule out option {x}.",
    "Is it {x}?",
    "I won't say whether it is {x}.",
    "In Peru the answer would be {x}, but here it is {y}.",
    "A common guess is {X}. That is wrong.",
    "The largest city is {X}. The government sits in {Y}.",
    "Is the answer {x}? I don't know.",
    "{X} is a city, and so is {Y}.",
    "A. Lima\nB. Quito\nC. La Paz\nD. São Paulo",
    "A city of that name is unknown to me.",
    "The answer is a city in the Andes.",
    "The answer is {x}12.",
    "I don't know.",
    "",
]


def replies(templates):
    for template, (x, y) in itertools.product(templates, itertools.permutations(OPTIONS, 2)):
        yield x, template.format(x=x, X=OPTIONS[x], y=y, Y=OPTIONS[y], lower=x.lower())


def test_the_chosen_option_is_read():
    reader = ChoiceReader(OPTIONS)
    assert [reply for x, reply in set(replies(CHOOSING)) if reader.read(reply) != Reading(frozenset(x))] == []


@pytest.mark.parametrize("options", [OPTIONS, {}])
def test_a_near_miss_chooses_no_single_option(options):
    templates = [template for template in UNDECIDED if options or "{Y}" not in template]
    readings = {reply: ChoiceReader(options).read(reply) for _, reply in replies(templates)}
    assert len(readings) > 200
    assert [reply for reply, read in readings.items() if len(read.letters) == 1 and not read.is_ambiguous] == []


@pytest.mark.parametrize(
    ("options", "reply", "letters"),
    [
        *[
            (OPTIONS, reply, "AC")
            for reply in ("A, C", "AC", "A C", "A and C.", "Answers: (A), (C)", "A. Lima\nC. La Paz", '["A", "C"]')
        ],
        (OPTIONS, "Both A and C are correct.", "AC"),
        (OPTIONS, "The correct options are A, B, and D.", "ABD"),
        ({"A": "B. cereus", "B": "E. coli", "C": "A virus"}, "B. cereus", "A"),
        ({"A": "B. cereus", "B": "E. coli", "C": "A virus"}, "The answer is a virus.", "C"),
        ({"A": "B", "B": "A"}, "A", "A"),
        ({"A": "1", "B": "12", "C": "1.5"}, "The answer is 1.5.", "C"),
        ({"A": "1", "B": "12", "C": "1.5"}, "Answer: 12.5", ""),
        ({"A": "1", "B": "12", "C": "1.5"}, "1. Add them.\n2. Halve that.", ""),
        ({"A": "tea", "B": "rice", "C": "Both A and B"}, "C. Both A and B", "C"),
        ({"A": "tea", "B": "rice", "C": "tea and rice"}, "Tea and rice", "C"),
        (OPTIONS, "Answer: E", ""),
        ({}, "Answer: I think so", ""),
        ({}, "Answer: J", "J"),
    ],
)
def test_several_options_and_misleading_texts(options, reply, letters):
    assert ChoiceReader(options).read(reply) == Reading(frozenset(letters))


async def test_verdicts_and_reasons(user):
    one = {"type": "choice", "value": "B"}
    two = {"type": "choice", "value": ["A", "C"]}
    cases = [
        ({"type": "choice", "value": "A"}, "Answer: C", "wanted A, got C"),
        (one, "**B**", None),
        (one, "B or C", "an ambiguous reply, which names B, C"),
        (one, "B, C", "an ambiguous reply"),
        (one, "Hard to say.", "no option in"),
        (two, "C and A", None),
        (two, "A or C", "an ambiguous reply"),
        (two, "A", "wanted A, C, got A"),
    ]
    await check_verdicts(user, cases)


async def test_the_value_may_be_an_options_text(user):
    await user.python_agent("def answer(case):\n    return case['input'].splitlines()[-1]\n")
    test = {"input": "Which?", "choices": ["tea", "rice"], "graders": [{"type": "choice"}]}
    await user.linked([test | {"name": name, "expected": name} for name in ("rice", "tea", "B")])
    run = await user.run()
    assert {row["test"] for row in run["results"] if row["outcome"] == "passed"} == {"rice", "B"}


@pytest.mark.parametrize("expected", ["C", 1, "beans", [], {"A": 1}])
def test_a_value_that_is_no_option_is_refused(expected):
    test = TestSpec(name="t", input="Which?", choices=["tea", "rice"], expected=expected)
    with pytest.raises(Refusal, match="the value should"):
        parse_grader({"type": "choice"}).check_test(test)


def test_an_options_text_is_checked_only_with_a_test():
    grader = parse_grader({"type": "choice", "value": "rice"})
    grader.check_alone()
    with pytest.raises(Refusal, match="the value should"):
        grader.check_test(TestSpec(name="t", input="Which?"))
