"""A new type of grader is one class and one line in GRADERS, and gets the cautious answer wherever it gives none."""

import pytest
from support import counts
from support.docs.docstring_examples import example_class

from evalwright.graders import GRADERS
from evalwright.graders.base import Grader
from evalwright.tools.library.describe import TOPICS

MaxWords = example_class(Grader, "MaxWords")
TWO_WORDS = {"type": "max_words", "limit": 2}


@pytest.fixture
def register(monkeypatch):
    # Parsed graders are cached by their specs, so each class needs a type of its own.
    def add(name, grader):
        monkeypatch.setitem(GRADERS, name, grader)
        # `describe` reads GRADERS as it is imported, which is after a real type has been listed.
        monkeypatch.setitem(TOPICS, ("grader", name), (grader, grader.example))

    return add


@pytest.fixture
async def user(user, register):
    register("max_words", MaxWords)
    await user.python_agent()
    return user


async def link(user, *graders, **fields):
    await user.linked([{"name": "only", "input": "one two three", "graders": list(graders), **fields}])


async def test_the_example_in_the_docstring_grades(user):
    await link(user, TWO_WORDS)
    run = await user.run()
    [score] = (await user.only_trial(run))["scores"]
    assert score["outcome"] == "failed"
    assert score["reason"] == "wanted at most 2 words, got 3"
    for grader in (MaxWords.example, TWO_WORDS | {"negate": True}):
        rescored = await user.rescore(run_id=run["run_id"], graders=[grader], wait_s=60)
        assert counts(rescored) == {"passed": 1}


async def test_describe_serves_its_own_docstring_and_never_that_of_grader(user, register):
    described = await user.describe(topic="max_words")
    assert described["description"] == "The output has at most this many words."
    assert described["example"] == MaxWords.example

    class Undocumented(Grader):
        example = MaxWords.example

    register("undocumented", Undocumented)
    assert "A check of one trial" not in str(await user.describe(topic="undocumented"))


async def test_it_gives_no_verdict_on_a_record_without_an_output(user):
    path = user.write_lines("log.jsonl", [{"input": "hi", "passed": True}])
    mapping = {"input": "input", "passed": "passed"}
    imported = await user.import_run(path=path, agent="log", mapping=mapping, wait_s=60)
    run = await user.rescore(run_id=imported["run_id"], graders=[TWO_WORDS], wait_s=60)
    scores = {score["grader"]: score for score in (await user.only_trial(run))["scores"]}
    assert scores["max_words"]["outcome"] == "errored"


async def test_an_audit_tries_it_only_if_it_says_so(user, register):
    class Probed(MaxWords):
        can_be_probed = True

    await link(user, TWO_WORDS)
    report = str(await user.check_setup(suite="main"))
    assert "they need a real trial" in report
    assert "passes_empty" not in report

    register("probed", Probed)
    await link(user, {"type": "probed", "limit": 2})
    assert "passes_empty" in str(await user.check_setup(suite="main"))


async def test_an_audit_allows_that_expected_may_be_meant_for_it(user):
    await link(user, {"type": "contains", "value": "three"}, TWO_WORDS, expected="2")
    report = str(await user.check_setup(suite="main"))
    assert "reference_may_fail" in report
    assert "reference_fails" not in report


async def test_it_has_no_rating_scale(user):
    await link(user, TWO_WORDS)
    trial = await user.only_trial(await user.run())
    correction = {"trial_id": trial["trial_id"], "grader": "max_words", "rating": 3, "by": "ann", "source": "human"}
    assert "has no rating scale" in await user.refused("correct", corrections=[correction])


async def test_a_harbor_task_asks_for_the_answer_that_it_grades(user, root):
    await link(user, TWO_WORDS)
    await user.export(format="harbor", suite="main", path="tasks")
    [instruction] = (root / "tasks").rglob("instruction.md")
    assert "answer.txt" in instruction.read_text()


async def test_a_new_judge_is_planned_as_one(user, register):
    class Comparing(MaxWords):
        calls_models = True
        needs_baseline = True

    register("comparing", Comparing)
    await link(user, {"type": "comparing", "limit": 2})
    assert "compares with a baseline" in await user.refused("start_run", agent="bot")
    assert counts(await user.run(skip_judges=True)) == {"ungraded": 1}
