"""The tool_calls grader and its matchers, against brute force, tau-bench and BFCL."""

import itertools
import json
import shutil

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import counts, public_data

from evalwright.core import jsontext, matching
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.messages import ToolCall
from evalwright.formats.datasets import bfcl
from evalwright.graders import pairing
from evalwright.graders.tool_calls import ToolCalls

ANY, OPTIONAL, ABSENT = {"$any": True}, {"$optional": True}, {"$absent": True}


def call(tool, **arguments):
    return {"tool": tool, "arguments": arguments}


def finding(made, expected=None, **spec):
    grader = ToolCalls.parse(ToolCalls.parse({"type": "tool_calls", **spec}).stored())
    calls = [ToolCall(**(call(item) if isinstance(item, str) else item)) for item in made]
    return grader._grade(TestSpec(name="t", input="q", expected=expected), calls)


async def graded(user, made, expected=None, **spec):
    record = {"name": "x", "input": "q", "output": "done", "tool_calls": made, "expected": expected}
    path, graders = user.write_lines("log.jsonl", [record]), [{"type": "tool_calls", **spec}]
    return await user.only_trial(await user.import_run(path=path, agent="log", graders=graders, wait_s=60))


@pytest.mark.parametrize(
    ("wanted", "accepted", "rejected"),
    [
        (1, [{"a": 1}, {"a": 1.0}], [{"a": True}, {"a": "1"}, {}, {"a": 1, "b": 2}, "{a: 1", [1]]),
        (None, [{"a": None}], [{}, {"a": 0}]),
        (ANY, [{"a": None}, {"a": [1]}], [{}]),
        (OPTIONAL, [{}, {"a": 3}], [{"b": 3}]),
        (ABSENT, [{}], [{"a": None}]),
        ({**OPTIONAL, "$literal": 2}, [{}, {"a": 2}], [{"a": 3}, {"a": None}]),
        ({"$one_of": [1, {"$regex": "^x"}]}, [{"a": 1}, {"a": "xy"}], [{"a": True}, {"a": "yx"}, {}]),
        ({"$one_of": [1, ABSENT]}, [{"a": 1}, {}], [{"a": 2}]),
        ({"$regex": r"\d*"}, [{"a": ""}, {"a": "n 12"}], [{"a": 12}, {}]),
        ({"$loose": "April 1, 2024"}, [{"a": "april 1 2024"}], [{"a": "April 2, 2024"}, {"a": 1}, {}]),
        ({"$literal": ANY}, [{"a": ANY}], [{"a": 1}, {}]),
        ([1, {"b": ANY}], [{"a": [1, {"b": 0}]}], [{"a": [{"b": 0}, 1]}, {"a": [1]}, {"a": [1, {}]}]),
        ([ANY], [{"a": [5]}], [{"a": []}, {"a": [5, 6]}]),
    ],
)
def test_matchers(wanted, accepted, rejected):
    matching.check({"a": wanted})
    assert [got for got in accepted + rejected if matching.matches({"a": wanted}, got, subset=False)] == accepted


def test_a_subset_reaches_nested_objects_but_not_lists_or_literals():
    assert matching.matches({"a": [{"b": 1}]}, {"a": [{"b": 1, "c": 2}], "d": 3}, subset=True)
    assert not matching.matches({"a": [1]}, {"a": [1, 2]}, subset=True)
    assert not matching.matches({"a": {"$literal": {"b": 1}}}, {"a": {"b": 1, "c": 2}}, subset=True)
    assert not matching.matches({"a": ABSENT}, {"a": 1}, subset=True)


def values(keys):
    leaves = st.sampled_from([None, True, False, 0, 1, 1.0, "", "a"])
    return st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(keys), inner), max_leaves=4
    )


@given(values(["a", "b"]), values(["a", "b"]))
def test_without_matchers_matching_is_json_equality(left, right):
    assert matching.matches(left, right, subset=False) == jsontext.same(left, right)
    assert matching.matches(left, left, subset=False)


@given(values(["a", *matching.MATCHERS]), values(["a", "$any"]))
def test_any_value_is_refused_or_can_be_matched_and_explained(wanted, got):
    assert matching.matches({"$literal": wanted}, wanted, subset=False)
    try:
        matching.check({"a": wanted})
    except Refusal:
        return
    assert all(all(item.sides()) for item in matching.mismatches({"a": wanted}, {"a": got}, subset=False))


def most_pairs(fits, made, ordered):
    arrange = itertools.combinations if ordered else itertools.permutations
    return max(
        size
        for size in range(min(len(fits), made) + 1)
        for rows in itertools.combinations(fits, size)
        for columns in arrange(range(made), size)
        if all(column in row for row, column in zip(rows, columns, strict=True))
    )


@given(st.lists(st.sets(st.integers(0, 4)).map(sorted), max_size=6))
def test_pairings_are_valid_and_as_large_as_brute_force_finds(fits):
    for pair, ordered in ((pairing.in_any_order, False), (pairing.in_order, True)):
        pairs = pair(fits)
        taken = [pairs[wanted] for wanted in sorted(pairs)]
        assert all(actual in fits[wanted] for wanted, actual in pairs.items())
        assert len(set(taken)) == len(taken) == most_pairs(fits, 5, ordered)
        assert not ordered or taken == sorted(taken)


def test_a_long_chain_of_displacements_pairs_fully():
    assert len(pairing.in_any_order([*([n, n + 1] for n in range(2_000)), [0]])) == 2_001


TOOLS = st.sampled_from("aab")


@given(
    st.lists(st.tuples(TOOLS, st.sets(st.integers(0, 2), min_size=1)), min_size=1, max_size=4),
    st.lists(st.tuples(TOOLS, st.integers(0, 2)), max_size=5),
)
def test_every_mode_agrees_with_brute_force(wanted, made):
    fits = [[i for i, (name, n) in enumerate(made) if name == tool and n in choices] for tool, choices in wanted]
    free, ordered = (most_pairs(fits, len(made), ordered) for ordered in (False, True))
    modes = {
        "exact": (ordered, ordered == len(wanted) == len(made)),
        "unordered": (free, free == len(wanted) == len(made)),
        "in_order": (ordered, ordered == len(wanted)),
        "includes": (free, free == len(wanted)),
        "only": (free, free == len(made)),
    }
    calls = [call(tool, n={"$one_of": sorted(choices)}) for tool, choices in wanted]
    for match, (pairs, passed) in modes.items():
        found = finding([call(tool, n=n) for tool, n in made], calls=calls, match=match)
        assert found.passed == passed == (found.score == 1), match
        assert found.metrics == {"recall": pairs / len(wanted)} | ({"precision": pairs / len(made)} if made else {})


REFUND = call("refund", order=9, amount=5)
LOOK_FIRST = [{"first": "look", "then": "refund"}]


@pytest.mark.parametrize(
    ("spec", "made", "reason", "failure", "subject", "score"),
    [
        ({"calls": [REFUND]}, [call("refund", order=1, amount=1), call("refund", order=9, amount=7)],
         "refund with amount 5, got 7 in call 2", "wrong_argument", "refund.amount", 0),
        ({"calls": [REFUND]}, [call("refund", order=9, fee=1)],
         "refund with amount 5, got no such key in call 1 (also wrong: fee)", "wrong_argument", "refund.amount", 0),
        ({"calls": [call("f", a=[1, {"b": "x" * 99 + "1"}])]}, [call("f", a=[1, {"b": "x" * 99 + "2"}])],
         'f with a[1].b "…xxxxxxxxxx1", got "…xxxxxxxxxx2" in call 1', "wrong_argument", "f.a.b", 0),
        ({"calls": [call("f") | {"subset": False}], "subset": True}, [call("f", a=1)],
         "f with a absent, got 1 in call 1", "wrong_argument", "f.a", 0),
        ({"calls": [call("f", a=OPTIONAL)]}, [{"tool": "f", "arguments": "{a"}],
         'f with arguments {"a":{"$optional":true}}, got "{a" in call 1', "wrong_argument", "f", 0),
        ({"calls": ["a", "b"]}, ["a", "c", "c"], "a call of b, got a, c, c", "wrong_tool", "b", 0.5),
        ({"calls": ["a", "a"]}, ["a"], "2 calls of a, got 1, missing a", "wrong_tool", "a", 0.5),
        ({"calls": ["a"], "match": "exact"}, ["a", "b", "b"],
         "no further call, got b({}) as call 2", "wrong_tool", "b", 0.5),
        ({"calls": ["a", "b"], "match": "only"}, ["a", "a", "a", "a"],
         "no further call, got a({}) as call 2", "wrong_tool", "a", 0.25),
        ({"calls": [], "match": "only"}, ["a"], "no calls, got a({}) as call 1", "wrong_tool", "a", 0),
        ({"calls": ["a", "b"], "match": "in_order"}, ["b", "c", "a"],
         "a before b, got them as calls 3 and 1", "wrong_tool", "a before b", 0.5),
        ({"calls": ["a"], "forbidden": [call("refund", order=9)]}, ["a", REFUND | {"source": "denied"}],
         'no call of refund({"order":9}), got refund({"order":9,"amount":5}) as call 2 (denied)',
         "forbidden_action", "refund", 0),
        ({"counts": {"a": {"max": 1}, "b": 1}}, ["a", "a"],
         "at most 1 call of a, got 2 (and 1 more)", "wrong_tool", "a", 0),
        ({"counts": {"a": {"min": 2}}}, ["a"], "at least 2 calls of a, got 1", "wrong_tool", "a", 0),
        ({"order": LOOK_FIRST}, ["refund", "look", "refund"],
         "look before refund, got refund({}) as call 1, and look only as call 2",
         "wrong_tool", "look before refund", 0),
        ({"order": LOOK_FIRST}, ["refund"],
         "look before refund, got refund({}) as call 1, and no look", "wrong_tool", "look before refund", 0),
    ],
)  # fmt: skip
def test_a_failure_says_what_went_wrong(spec, made, reason, failure, subject, score):
    found = finding(made, **spec)
    assert (found.passed, found.reason(negated=False)) == (False, f"wanted {reason}")
    assert (found.failure, found.subject, found.score) == (failure, subject, score)


@pytest.mark.parametrize(
    ("spec", "made"),
    [
        ({"calls": ["refund", REFUND]}, [REFUND, call("refund", order=1)]),
        ({"calls": [call("refund", order=9)], "subset": True}, [REFUND]),
        ({"calls": [call("refund", order=9) | {"subset": True}]}, [REFUND]),
        ({"calls": [], "match": "exact"}, []),
        ({"expected": [REFUND]}, [REFUND]),
        ({"expected": json.dumps(REFUND)}, [REFUND]),
        ({"expected": "Refunded.", "forbidden": [call("refund", order=1)]}, [REFUND]),
        ({"counts": {"a": {"min": 1, "max": 2}, "b": 0}}, ["a", "a"]),
        ({"order": LOOK_FIRST}, ["look", "refund", "look"]),
        ({"order": LOOK_FIRST}, []),
    ],
)
def test_passes(spec, made):
    found = finding(made, **spec)
    assert (found.passed, found.score) == (True, 1)


class TestThroughTheServer:
    async def test_what_is_malformed_or_could_never_fail_is_refused(self, user):
        for spec, expected, message in [
            ({}, None, "the test has none"),
            ({}, "Paris", "should be a list of {tool, arguments}"),
            ({"forbidden": ["a"]}, ["Paris"], "calls: []"),
            ({"forbidden": ["a"], "match": "exact"}, None, "the test has none"),
            ({}, [], "could never fail"),
            ({"calls": [], "match": "in_order"}, None, "could never fail"),
            ({"counts": {"a": {"min": 0}}}, None, "could never fail"),
            ({"counts": {"a": {"min": 2, "max": 1}}}, None, "could never pass"),
            ({"calls": [{"tool": "a", "args": {}}]}, None, 'unknown field "args"'),
            ({"calls": ["a"] * 1_001}, None, "at most 1000"),
            ({}, [call("a", b=[{"$regx": "x"}])], "b: item 0: unknown matcher \"$regx\". Did you mean '$regex'"),
            ({"calls": [call("a", b={"$regex": "("})]}, None, "not a valid pattern"),
            ({"calls": [call("a", b={"$one_of": []})]}, None, "at least one choice"),
            ({"calls": [call("a", b={"$any": False})]}, None, "only true"),
            ({"calls": [call("a", b=[OPTIONAL])]}, None, "object's key"),
            ({"calls": [call("a", b=ANY | {"c": 1})]}, None, "plain key"),
            ({"forbidden": [call("a", b=ANY | {"$regex": "x"})]}, None, "cannot be combined"),
        ]:
            test = {"name": "t", "input": "q", "expected": expected, "graders": [{"type": "tool_calls", **spec}]}
            assert message in await user.refused("save_tests", tests=[test])

    async def test_one_call_made_twice_does_not_stand_for_two(self, user):
        new_york, shanghai = call("weather", city="NY"), call("weather", city="SH")
        trial = await graded(user, [shanghai, shanghai], [new_york, shanghai])
        assert (trial["outcome"], trial["score"]) == ("failed", 0.5)
        assert trial["reason"] == 'tool_calls: wanted weather({"city":"NY"}) with city "NY", got "SH" in call 2'

    async def test_one_is_one_point_zero_but_not_true(self, user):
        trials = [await graded(user, [call("f", a=value)], calls=[call("f", a=1)]) for value in (1.0, True)]
        assert [trial["outcome"] for trial in trials] == ["passed", "failed"]

    async def test_no_report_of_calls_is_not_an_empty_list(self, user):
        assert (await graded(user, [], calls=["f"]))["outcome"] == "failed"
        for spec in ({"calls": ["f"]}, {"calls": ["f"], "negate": True}, {"forbidden": ["f"]}):
            trial = await graded(user, None, **spec)
            assert trial["outcome"] == "errored" and "does not report tool calls" in trial["reason"]

    async def test_a_pattern_that_runs_out_of_time_is_an_error(self, user):
        trial = await graded(user, [call("f", a="a" * 60 + "!")], forbidden=[call("f", a={"$regex": "^(a|aa)+$"})])
        assert trial["outcome"] == "errored" and "ran past its limit" in trial["reason"]

    @pytest.mark.slow
    async def test_tau_bench_calls_are_paired_with_their_results(self, user):
        path = shutil.copy(public_data("tau-bench/gpt-4o-airline.json"), user.root / "tau.json")
        records = {(f"tau/{item['task_id']}", item["trial"]): item["traj"] for item in json.loads(path.read_text())}
        mapping = {"name": "task_id", "transcript": "traj", "repetition": "trial"}
        graders = [{"type": "tool_calls", "forbidden": ["transfer_to_human_agents"]}]
        run = await user.import_run(path="tau.json", agent="gpt-4o", mapping=mapping, graders=graders, wait_s=90)

        total = reusing_ids = 0
        for row in await user.all_rows(run["run_id"]):
            messages = records.pop((row["test"], row.get("repetition", 0)))
            # In this file each result directly follows its call, so this reading needs no ids.
            wanted = []
            for message, result in itertools.pairwise(messages):
                if message.get("tool_calls"):
                    [function] = [item["function"] for item in message["tool_calls"]]
                    assert (result["role"], result["name"]) == ("tool", function["name"])
                    wanted.append((function["name"], json.loads(function["arguments"]), result["content"]))
            ids = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
            kept = [message for message in messages if message["role"] != "tool"]
            stored = []
            for step in (step for step, message in enumerate(kept) if message.get("tool_calls")):
                reply = await user.get_trial(trial_id=row["trial_id"], step=step)
                stored += [(c["tool"], c["arguments"], c["output"]) for c in reply["message"]["tool_calls"]]
            assert stored == wanted and len(ids) == len(wanted)
            assert (row["outcome"] == "failed") == any(tool == "transfer_to_human_agents" for tool, _, _ in wanted)
            total += len(stored)
            reusing_ids += len(set(ids)) < len(ids)
        assert (total, reusing_ids, records) == (1_164, 49, {})

    @pytest.mark.slow
    async def test_bfcl_references_pass_and_spoiled_ones_fail(self, user):
        tests, right, wrong = [], [], []
        for question, answer in bfcl_cases():
            tests.append(test := bfcl.to_test(question, answer))
            test["name"] = f"bfcl/{test['name']}"
            required = {item["name"]: item["parameters"]["required"] for item in question["function"]}
            first, last = (
                [
                    {"tool": tool, "arguments": reference(accepted, pick, required[tool])}
                    for item in answer["ground_truth"]
                    for tool, accepted in item.items()
                ]
                for pick in (0, -1)
            )
            record = {key: test[key] for key in ("name", "messages", "tools")}
            right += [record | {"tool_calls": calls} for calls in (first, last[::-1])]
            for index, made in enumerate(first):
                others = first[:index] + first[index + 1 :]
                wrong.append(record | {"tool_calls": others})
                for key in required[made["tool"]]:
                    spoiled = made | {"arguments": made["arguments"] | {key: changed(made["arguments"][key])}}
                    wrong.append(record | {"tool_calls": [*others, spoiled]})
        # Beside saved tests, a log's records are graded by those tests' graders.
        assert (await user.save_tests(tests=tests, suite="bfcl"))["created"] == 600

        for records, outcome in ((right, "passed"), (wrong, "failed")):
            path = user.write_lines("bfcl.jsonl", records)
            assert counts(await user.import_run(path=path, agent=outcome, wait_s=90)) == {outcome: len(records)}
        assert (len(right), len(wrong)) == (1_200, 2_941)


def bfcl_cases():
    for name in ("BFCL_v4_simple_python.json", "BFCL_v4_parallel.json"):
        files = (public_data(f"bfcl/{folder}{name}").read_text().splitlines() for folder in ("", "possible_answer/"))
        for question, answer in zip(*files, strict=True):
            yield json.loads(question), json.loads(answer)


def reference(accepted, pick, required=()):
    """Arguments made of each one's first or last accepted value. With the last, optional ones are left out."""
    if isinstance(accepted, list):
        return [reference(item, pick) for item in accepted]
    if not isinstance(accepted, dict):
        return accepted
    return {
        key: reference(real[pick], pick)
        for key, choices in accepted.items()
        if (real := [choice for choice in choices if choice != ""])
        and (pick == 0 or key in required or "" not in choices)
    }


def changed(value):
    """Another value of the same type, differing in one leaf."""
    if isinstance(value, dict):
        key = next(iter(value))
        return value | {key: changed(value[key])}
    if isinstance(value, list):
        return [*value[:-1], changed(value[-1])]
    return not value if isinstance(value, bool) else value + "q" if isinstance(value, str) else value * 3 + 7


def test_bfcl_tools_are_valid_json_schema():
    for question, answer in bfcl_cases():
        for tool in bfcl.to_test(question, answer)["tools"]:
            jsonschema.Draft7Validator.check_schema(tool["parameters"])
            assert tool["parameters"]["type"] == "object"


def test_bfcl_optional_marks_and_bad_records():
    properties = {"type": {"type": "string"}, "n": {"type": "float", "optional": True}, "m": {"type": "integer"}}
    function = {"name": "f", "parameters": {"type": "dict", "properties": properties, "required": ["n"]}}
    question = {"id": "q", "question": [[{"role": "user", "content": "hi"}]], "function": [function]}
    answer = {"id": "q", "ground_truth": [{"f": {"type": ["", "New York"], "n": [2, ""], "m": [""]}}]}
    [grader] = bfcl.to_test(question, answer)["graders"]
    made = [{"n": 2}, {"n": 2, "type": "new-york"}, {"n": 2, "type": ""}, {}, {"n": 2, "m": 1}]
    assert [finding([call("f", **arguments)], **grader).passed for arguments in made] == [True] * 3 + [False] * 2

    for change, message in [
        ({"id": "other"}, "the answer is for"),
        ({"ground_truth": None}, "needs ground_truth"),
        ({"ground_truth": [{"g": {}}]}, "not offered"),
        ({"ground_truth": [{"f": {"n": 2}}]}, "needs n"),
    ]:
        with pytest.raises(Refusal, match=message):
            bfcl.to_test(question, answer | change)


@pytest.mark.parametrize(
    ("arguments", "spec", "outcome"),
    [
        *[('{"order": ', {"calls": ["refund"], "match": match}, "failed") for match in ("includes", "exact", "only")],
        ('{"order": ', {"calls": ["refund"], "negate": True}, "failed"),
        ('{"order": ', {"forbidden": ["refund"]}, "failed"),
        ('{"order": 9}', {"calls": ["refund"]}, "passed"),
        ("a custom tool's text", {"calls": ["refund"]}, "passed"),
    ],
)
async def test_a_call_with_broken_arguments_is_only_an_attempt(arguments, spec, outcome, user):
    trial = await graded(user, [{"tool": "refund", "arguments": arguments}], **spec)

    assert trial["outcome"] == outcome
    if outcome == "failed" and spec.keys() == {"calls", "match"}:
        assert "wanted refund with arguments that are valid JSON" in trial["reason"]


@pytest.mark.parametrize("error", [False, True])
def test_arguments_that_a_log_clipped_do_not_fail_a_call_that_ran(error):
    made = {"tool": "refund", "arguments": '{"order": 9, "no', "answered": True, "error": error}
    assert finding([made], calls=["refund"]).passed is not error


def test_a_pass_says_why_a_metric_is_low():
    assert finding(["look", "refund"], calls=["refund"]).got.endswith("allowed, and only lower the precision)")
    assert finding(["look"], calls=["look", "refund"], match="only").got.endswith("only lower the recall)")
    assert finding(["refund"], calls=["refund"]).got == "refund"


async def test_the_summary_explains_a_low_precision(user):
    await user.python_agent("def answer(case):\n    return {'tool_calls': [{'tool': 'look'}, {'tool': 'refund'}]}")
    await user.linked([{"name": "t", "input": "q", "graders": [{"type": "tool_calls", "calls": ["refund"]}]}])
    summary = (await user.run())["summary"]
    precision = summary["scores"]["tool_calls.precision"]
    assert (summary["passed"], precision["mean"]) == (1, 0.5)
    assert "Extra calls lower it" in precision["note"]
    assert "note" not in summary["scores"]["tool_calls.recall"]
