"""Rerunning an app from its first changed call, with `reuse_calls`."""

import itertools
import json
import shutil

import pytest
from support import Raw, counts, echo_tests, public_data
from support.app_environments import apps_python
from support.capture import APPS, REAL_APPS, calls_made, captured, own_app, real_app, tools_run, writing_app
from support.client import forked
from support.processes.command_line import cli
from support.servers.provider import APIS, KEY, Say, outage, steps
from support.servers.services import plain_service

pytestmark = pytest.mark.slow

FIND = ("find_order", {"id": 7})
REFUND = ("refund", {"id": 7})
NOTIFY = ("notify", {"id": 7})
ONE_TEST = [{"name": "t", "input": "Refund 7."}]


def editing(**suffixes):
    """The source of `plain_app`, with text added to the results of some tools."""
    return f"""
        import plain_app
        from plain_app import answer, run_tool
        plain_app.run_tool = lambda name, arguments: run_tool(name, arguments) + {suffixes!r}.get(name, "")
    """


async def save(user, provider, source=None, **more):
    await user.save_agent(name="bot", spec=own_app(user, provider, source or editing(), sources=["*.py"], **more))


def thinking_aloud(asked):
    """The script of a model that says something beside its call, which an app then sends back."""
    return Say("Found it.") if asked.results else Say("Let me look that up.", calls=[("find_order", {"order": 7})])


def samples():
    """The script of a model that never says the same twice."""
    numbers = itertools.count(1)
    return lambda asked: Say(f"sample {next(numbers)}")


async def outputs(user, run):
    rows = await user.all_rows(run["run_id"], compact=False)
    return {(row["test"], row.get("repetition", 0)): row["output"] for row in rows}


def calls(run):
    return run["summary"]["model_calls"]


def places(run):
    return {item["place"]: item["trials"] for item in run["summary"]["differences"].get("places", ())}


def in_every_api(apis=APIS):
    return [
        {"name": f"{api}-{stream}", "input": "Refund 7.", "vars": {"api": api, "stream": stream}}
        for api in apis
        for stream in (False, True)
    ]


class TestWhatIsReused:
    async def test_every_api_is_reused_up_to_an_edit_and_then_up_to_the_next(self, user, provider):
        provider.script = steps(FIND, REFUND, NOTIFY)
        await save(user, provider)
        await user.linked(in_every_api())
        first = await user.run(concurrency=1)
        assert "model_calls" not in first["summary"]

        again = await user.run(reuse_calls=True, concurrency=1)
        assert (calls(again), again["summary"]["differences"]) == ({"live": 0, "reused": 32}, {"trials": 0})
        assert await outputs(user, again) == await outputs(user, first)
        assert len(provider.requests) == 32

        await save(user, provider, editing(refund="!"))
        edited = await user.run(reuse_calls=True, concurrency=1)
        assert (calls(edited), places(edited)) == ({"live": 16, "reused": 16}, {"the result of refund": 8})
        assert len(provider.requests) == 48
        [place] = edited["summary"]["differences"]["places"]
        transcript = (await user.get_trial(trial_id=place["example"]))["transcript"]
        assert transcript["first_difference"] == {"kind": "changed", "call": 3, "place": "the result of refund"}
        assert [call.get("reused") for call in transcript["model_calls"]] == [True, True, None, None]

        await save(user, provider, editing(refund="!", notify="?"))
        edited = await user.run(reuse_calls=True, concurrency=1)
        assert (calls(edited), places(edited)) == ({"live": 8, "reused": 24}, {"the result of notify": 8})

    @pytest.mark.parametrize("api", APIS)
    @pytest.mark.parametrize("stream", [False, True])
    async def test_a_reply_serves_whether_or_not_it_is_streamed_this_time(self, api, stream, user, provider):
        provider.script = samples()
        await save(user, provider)
        await user.linked([{"name": "t", "input": "hi", "vars": {"api": api, "stream": stream}}])
        await user.run()
        await user.save_tests(tests=[{"name": "t", "input": "hi", "vars": {"api": api, "stream": not stream}}])
        run = await user.run(reuse_calls=True)
        assert (calls(run), await outputs(user, run)) == ({"live": 0, "reused": 1}, {("t", 0): "sample 1"})

    @pytest.mark.parametrize(
        ("change", "place"),
        [
            ({"model": "gpt-4o"}, "the model"),
            ({"temperature": 0}, "the field temperature"),
            ({"tools": [{"type": "function", "function": {"name": "find"}}]}, "the tools"),
            ({"messages": [{"role": "system", "content": "Be kind."}]}, "the system prompt"),
            ({"messages": [{"role": "user", "content": "Hello."}]}, "a message of the user's"),
            ({"prompt_cache_key": "random", "metadata": {"session": "random"}, "user": "random"}, None),
        ],
    )
    async def test_the_reply_names_what_changed(self, change, place, user, provider):
        provider.script = lambda asked: Say("Fine.")
        source = """
            import os, plain_app
            def answer(case):
                body = {"model": "gpt-4.1", "messages": case["messages"]} | case["vars"]
                return str(plain_app.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)["id"])
        """
        await save(user, provider, source)
        await user.linked(ONE_TEST)
        await user.run()
        await user.save_tests(tests=[ONE_TEST[0] | {"vars": change}])
        run = await user.run(reuse_calls=True)
        assert places(run) == ({place: 1} if place else {})
        assert len(provider.requests) == (2 if place else 1)

    async def test_equal_requests_get_their_own_replies_and_all_is_live_after_a_difference(self, user, provider):
        provider.script = samples()
        source = "import plain_app\ndef answer(case):\n    return ', '.join(map(plain_app.ask, case['input']))\n"
        await save(user, provider, source)
        await user.linked([{"name": "t", "input": "aabc"}])
        await user.run()

        async def rerun(questions):
            await user.save_tests(tests=[{"name": "t", "input": questions}])
            run = await user.run(reuse_calls=True)
            return (await outputs(user, run))["t", 0], places(run)

        assert await rerun("aaXc") == ("sample 1, sample 2, sample 5, sample 6", {"a message of the user's": 1})
        assert await rerun("aa") == ("sample 1, sample 2", {"a call that is no longer made": 1})
        output, found = await rerun("aabcc")
        assert (output[-18:], found) == ("sample 4, sample 7", {"a call that was not made before": 1})

    async def test_embeddings_are_reused_too(self, user, provider):
        vectors = {"data": [{"embedding": [0.25, 0.5]}], "usage": {"prompt_tokens": 10}}
        provider.script = lambda asked: Say(asked.texts[-1]) if asked.api else vectors
        source = """
            import os, plain_app
            def answer(case):
                body = {"model": "text-embedding-3-small", "input": case["input"]}
                return plain_app.ask(str(plain_app.post(os.environ["OPENAI_BASE_URL"] + "/embeddings", body)["data"]))
        """
        await save(user, provider, source)
        await user.linked(ONE_TEST)
        first = await user.run()
        again = await user.run(reuse_calls=True)
        assert (calls(again), len(provider.requests)) == ({"live": 0, "reused": 2}, 2)
        assert again["summary"]["cost_usd"] == first["summary"]["cost_usd"] > 0.01

    async def test_a_request_that_lets_the_provider_search_files_is_always_live(self, user, provider):
        source = """
            import os, plain_app
            def answer(case):
                body = {"model": "gpt-4.1", "input": "hi", "tools": [{"type": "file_search"}]}
                return plain_app.post(os.environ["OPENAI_BASE_URL"] + "/responses", body)["id"]
        """
        await save(user, provider, source)
        await user.linked(ONE_TEST)
        await user.run()
        run = await user.run(reuse_calls=True)
        assert (calls(run), run["summary"]["differences"]) == ({"live": 1, "reused": 0}, {"trials": 0, "unrecorded": 1})

    async def test_an_edited_mock_goes_live_and_its_tool_never_runs(self, user, provider):
        await user.save_agent(name="bot", spec=writing_app(user, provider, sources=["*.py"]))
        await user.linked([ONE_TEST[0] | {"tool_results": [{"tool": "refund", "output": "done"}]}])
        provider.script = lambda asked: Say("OK") if "OK" in asked.texts[0] else steps(FIND, REFUND)(asked)
        await user.run()
        assert calls(await user.run(reuse_calls=True)) == {"live": 0, "reused": 3}
        await user.save_tests(tests=[ONE_TEST[0] | {"tool_results": [{"tool": "refund", "output": "declined"}]}])
        run = await user.run(reuse_calls=True)
        assert (calls(run), places(run)) == ({"live": 1, "reused": 2}, {"the result of refund": 1})
        assert calls_made(await user.only_trial(run))[1] == (*REFUND, "declined")
        assert tools_run(user) == ["find_order"] * 3

    async def test_a_service_that_evalwright_starts_has_its_calls_reused(self, user, provider):
        provider.script = samples()
        service = plain_service(user, "from plain_app import ask as answer")
        await user.try_once(captured(user, provider, service))
        run = await user.run(tests=["only"], reuse_calls=True)
        assert (calls(run), await outputs(user, run)) == ({"live": 0, "reused": 1}, {("only", 0): "sample 1"})

    async def test_it_needs_an_app_with_capture(self, user, provider):
        await user.python_agent(name="plain")
        await save(user, provider)
        await user.linked(ONE_TEST)
        refusal = await user.refused("start_run", agent="plain", tests=["t"], reuse_calls=True)
        assert "needs an app with capture" in refusal
        run = await user.run(agents=["bot", "plain"], tests=["t"], reuse_calls=True)
        assert any("No calls are reused for plain" in warning for warning in run["warnings"])
        assert calls(run) == {"live": 1, "reused": 0}


class TestWhichRecording:
    async def test_tests_and_repetitions_stay_distinct(self, user, provider):
        provider.script = samples()
        await save(user, provider)
        await user.linked([{"name": "a", "input": "hi"}, {"name": "b", "input": "hi"}])
        before = await outputs(user, await user.run(repetitions=2, concurrency=1))
        run = await user.run(repetitions=3, reuse_calls=True, concurrency=1)
        after = await outputs(user, run)
        assert after.items() > before.items()
        assert len(set(after.values())) == 6
        assert (calls(run), run["summary"]["differences"]) == ({"live": 2, "reused": 4}, {"trials": 0, "unrecorded": 2})

    async def test_the_oldest_is_taken_although_it_failed_unless_a_baseline_is_given(self, user, provider):
        provider.script = samples()
        await save(user, provider)
        await user.linked([{"name": "t", "input": "hi", "expected": "sample 2", "graders": [{"type": "equals"}]}])
        assert counts(await user.run()) == {"failed": 1}
        lucky = await user.run()
        assert counts(await user.run(reuse_calls=True)) == {"failed": 1}
        assert counts(await user.run(reuse_calls=True, baseline=lucky["run_id"])) == {"passed": 1}
        assert len(provider.requests) == 2

    async def test_an_outage_is_never_reused_but_what_came_before_it_is(self, user, provider):
        provider.script = lambda asked: outage() if asked.results else Say(calls=[FIND])
        await save(user, provider)
        await user.linked(ONE_TEST)
        assert counts(await user.run(retries=0)) == {"errored": 1}
        provider.script = steps(FIND)
        run = await user.run(reuse_calls=True)
        assert counts(run) == {"ungraded": 1}
        assert (calls(run), run["summary"]["differences"]) == ({"live": 1, "reused": 1}, {"trials": 0, "unrecorded": 1})

    async def test_a_rejected_request_gets_no_second_try(self, user, provider):
        provider.replies(Raw(400, {"error": {"message": "Too long.", "code": "context_length_exceeded"}}), Say("Hi."))
        await save(user, provider)
        await user.linked(ONE_TEST)
        assert counts(await user.run()) == {"failed": 1}
        run = await user.run(reuse_calls=True)
        assert (counts(run), calls(run)) == ({"failed": 1}, {"live": 0, "reused": 1})

    async def test_going_on_from_a_timeout_is_pointed_out(self, user, provider):
        source = """
            import plain_app, time
            def answer(case):
                plain_app.ask("one")
                time.sleep(case["vars"]["pause"])
                return plain_app.ask("two")
        """
        await save(user, provider, source)
        await user.linked([ONE_TEST[0] | {"vars": {"pause": 60}}])
        assert counts(await user.run(timeout_s=2)) == {"failed": 1}
        await user.save_tests(tests=[ONE_TEST[0] | {"vars": {"pause": 0}}])
        run = await user.run(reuse_calls=True)
        assert any(
            "1 trial continued past the point where the recorded trial ran out of time" in text
            for text in run["warnings"]
        )

    async def test_reruns_that_confirm_a_flip_are_live_and_never_recordings(self, user, provider):
        await save(user, provider)
        await user.linked(echo_tests(1))
        baseline = await user.run()
        await save(user, provider, "import plain_app\ndef answer(case):\n    return plain_app.answer(case) + '!'\n")
        await user.run(repetitions=8)
        asked = len(provider.requests)
        run = await user.run(reuse_calls=True, baseline=baseline["run_id"], confirm=True)
        reruns = run["summary"]["reruns"]["total"]
        assert calls(run) == {"live": reruns, "reused": 1}
        assert len(provider.requests) - asked == 2 * reruns
        later = await user.run(reuse_calls=True, repetitions=9)
        assert calls(later) == {"live": 1, "reused": 8}

    async def test_a_response_that_the_provider_has_forgotten_is_not_the_apps_failure(self, user, provider):
        provider.script = steps(FIND)
        await save(user, provider)
        await user.linked([ONE_TEST[0] | {"vars": {"api": "responses"}}])
        await user.run()
        provider.script = lambda asked: Raw(400, {"error": {"message": "No response with id 'resp_1'."}})
        await save(user, provider, editing(find_order="!"))
        [row] = (await user.run(reuse_calls=True))["results"]
        assert row["outcome"] == "errored"
        assert "reused response that the provider no longer has" in row["reason"]


class TestFigures:
    async def test_reused_calls_have_their_cost_but_are_neither_paid_nor_timed(self, user, provider):
        provider.script = steps(FIND, REFUND)
        await save(user, provider)
        await user.linked([ONE_TEST[0] | {"graders": [{"type": "limits", "max_latency_ms": 60_000}]}])
        first = await user.run()
        await save(user, provider, editing(refund="!"))
        run = await user.run(reuse_calls=True, baseline=first["run_id"])
        summary = run["summary"]
        assert (summary["cost_usd"], summary["paid_usd"]) == (0.03, 0.01)
        assert not summary.keys() & {"mean_latency_ms", "latency_ms"}
        assert "reused model calls is not timed" in run["results"][0]["reason"]
        transcript = (await user.only_trial(run))["transcript"]
        assert ["latency_ms" in call for call in transcript["model_calls"]] == [False, False, True]
        assert "recorded" not in transcript["model_calls"][0]
        assert any("1 trial reused recorded model calls" in warning for warning in run["warnings"])

    async def test_a_budget_counts_only_live_calls_and_a_resume_goes_on_reusing(self, user, provider):
        provider.script = steps(FIND, REFUND)
        await save(user, provider)
        await user.linked([{"name": f"t{number}", "input": "Refund 7."} for number in range(4)])
        await user.run(concurrency=1)
        await save(user, provider, editing(refund="!"))
        run = await user.run(reuse_calls=True, max_cost_usd=0.02, concurrency=1)
        assert counts(run) == {"ungraded": 2, "pending": 2}
        run = await user.resume_run(run_id=run["run_id"], max_cost_usd=1, wait_s=60)
        assert (calls(run), places(run)) == ({"live": 4, "reused": 8}, {"the result of refund": 4})

    async def test_a_comparison_says_that_shared_calls_hide_noise(self, user, provider):
        await save(user, provider)
        await user.linked(echo_tests(2))
        first = await user.run(concurrency=1)
        again = await user.run(reuse_calls=True, concurrency=1)
        rescored = await user.rescore(run_id=again["run_id"], wait_s=60)
        for candidate in (again, rescored):
            comparison = await user.compare_runs(baseline=first["run_id"], candidate=candidate["run_id"])
            assert any("how much the model's answers vary" in warning for warning in comparison["warnings"])

    async def test_passes_on_recorded_replies_do_not_make_a_test_ready_to_graduate(self, user, provider):
        await save(user, provider)
        await user.linked(echo_tests(1))

        async def is_ready(**options):
            run = await user.run(repetitions=5, concurrency=1, **options)
            return "graduat" in json.dumps(await user.list_failures(run_id=run["run_id"]))

        assert [await is_ready(), await is_ready(reuse_calls=True), await is_ready()] == [False, False, True]

    async def test_held_out_tests_are_counted_without_their_places(self, user, provider):
        provider.script = steps(FIND)
        await save(user, provider)
        await user.linked([ONE_TEST[0] | {"holdout": True}])
        await user.run()
        await save(user, provider, editing(find_order="!"))
        run = await user.run(reuse_calls=True)
        assert run["summary"]["differences"] == {"trials": 1, "places": [{"place": "(in held-out tests)", "trials": 1}]}

    async def test_a_custom_grader_is_not_given_the_providers_replies(self, user, provider):
        source = (
            "def grade(case):\n    return [call['recorded'] for call in case['transcript']['model_calls']] == [None]"
        )
        user.write("check.py", source)
        test = {"input": "hi", "graders": [{"type": "python", "target": "check:grade"}]}
        assert (await user.try_once(captured(user, provider), test))["outcome"] == "passed"


class TestKeeping:
    async def test_an_export_lets_a_new_store_check_the_app_with_no_key(self, user, provider):
        provider.script = steps(FIND, REFUND)
        spec = own_app(user, provider, editing(), sources=["*.py"])
        tests = [test | {"graders": [{"type": "contains", "value": "refund"}]} for test in in_every_api()]
        await user.save_agent(name="bot", spec=spec)
        await user.linked(tests)
        first = await user.run(concurrency=1)
        await user.export(run_id=first["run_id"], format="jsonl", path="baseline.jsonl")
        assert KEY not in (user.root / "baseline.jsonl").read_text()

        provider.script = lambda asked: Raw(401, {"error": {"message": "No key."}})
        async with forked(user.root, ["--db", str(user.root / "ci.db")]) as ci:
            await ci.save_agent(name="bot", spec=spec)
            await ci.linked(tests)
            await ci.import_run(path="baseline.jsonl", agent="released", wait_s=60)
            run = await ci.run(reuse_calls=True, concurrency=1)
        assert (counts(run), calls(run)) == ({"passed": 8}, {"live": 0, "reused": 24})

    async def test_the_commands_of_the_ci_guide_gate_a_noisy_app_with_mocks_and_no_key(self, user, provider):
        answers = itertools.cycle(["Wrong.", "Refunded."])
        provider.script = lambda asked: Say(next(answers)) if asked.results else Say(calls=[REFUND])
        source = """
            import plain_app
            from plain_app import answer, post
            TOOLS = [{"type": "function", "function": {"name": "refund"}}]
            plain_app.post = lambda url, body: post(url, body | {"tools": TOOLS})
        """
        test = ONE_TEST[0] | {
            "tool_results": [{"tool": "refund", "output": "done"}],
            "graders": [{"type": "contains", "value": "Refunded"}],
        }
        config = {
            "agents": [{"name": "bot", **own_app(user, provider, source, sources=["*.py"])}],
            "suites": [{"name": "main", "tests": [test]}],
            "links": {"bot": ["main"]},
            "gates": [{"name": "release", "no_regressions": True, "max_errors": 0}],
        }
        user.write("evalwright.yaml", json.dumps(config))
        recorded = cli(user.root, "run", "--repetitions", "2", "--report", "baseline.jsonl")
        assert recorded.returncode == 3, recorded.stderr

        provider.script = lambda asked: Raw(401, {"error": {"message": "No key."}})
        in_ci = ("--db", "ci.db", "--json")
        cli(user.root, "load-config", *in_ci)
        baseline = json.loads(cli(user.root, "import-run", "baseline.jsonl", "released", *in_ci).stdout)["run_id"]
        words = ("run", "--baseline", baseline, "--repetitions", "2", "--reuse-calls", *in_ci)
        unchanged = cli(user.root, *words)
        assert unchanged.returncode == 0, unchanged.stdout
        assert calls(json.loads(unchanged.stdout)["results"][0]["run"]) == {"live": 0, "reused": 4}

        user.write("bot.py", source.replace('{"name": "refund"}', '{"name": "refund", "description": "New."}'))
        changed = cli(user.root, *words)
        assert changed.returncode != 0
        assert places(json.loads(changed.stdout)["results"][0]["run"]) == {"the tools": 2}

    async def test_calls_can_be_reused_for_as_long_as_a_run_has_them(self, user, provider):
        await save(user, provider)
        await user.linked(ONE_TEST)
        await user.run()
        await user.run(reuse_calls=True)
        assert cli(user.root, "prune", "--keep", "1").returncode == 0
        assert calls(await user.run(reuse_calls=True)) == {"live": 0, "reused": 1}
        assert cli(user.root, "prune", "--keep", "0").returncode == 0
        assert calls(await user.run(reuse_calls=True)) == {"live": 1, "reused": 0}

    @pytest.mark.parametrize("is_known", [True, False])
    async def test_a_reply_with_a_secret_is_neither_kept_nor_given_altered(self, is_known, user, provider, monkeypatch):
        secret = "a-secret-of-the-server" if is_known else "a-key-from-the-apps-own-file"
        monkeypatch.setenv("SHOP_TOKEN", "a-secret-of-the-server")
        provider.script = lambda asked: {
            "choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}],
            "debug": secret,
        }
        source = """
            import os
            from plain_app import answer
            os.environ["OPENAI_API_KEY"] = "a-key-from-the-apps-own-file"
        """
        await save(user, provider, source)
        await user.linked(ONE_TEST)
        await user.run()
        run = await user.run(reuse_calls=True)
        assert calls(run) == {"live": 1, "reused": 0}
        await user.export(run_id=run["run_id"], format="jsonl", path="run.jsonl")
        assert secret not in (user.root / "run.jsonl").read_text()


@pytest.mark.parametrize("name", REAL_APPS)
async def test_apps_on_real_sdks_make_no_live_call_when_run_again(name, user, provider):
    provider.script = thinking_aloud
    await user.save_agent(name="bot", spec=real_app(user, provider, name))
    await user.linked(in_every_api(REAL_APPS[name]))
    first = await user.run(concurrency=1)
    again = await user.run(reuse_calls=True, concurrency=1)
    assert counts(again) == {"ungraded": 2 * len(REAL_APPS[name])}
    assert calls(again) == {"live": 0, "reused": len(provider.requests)}
    assert await outputs(user, again) == await outputs(user, first)


async def test_tau_bench_reruns_only_what_follows_a_changed_result(user, provider):
    path = shutil.copy(public_data("tau-bench/gpt-4o-airline.json"), user.root / "tau.json")
    scripts = {f"{item['task_id']}/{item['trial']}": item["traj"] for item in json.loads(path.read_text())}

    def play(asked):
        message = scripts[asked.headers["x-script"]][len(asked.body["messages"])]
        ending = "tool_calls" if message.get("tool_calls") else "stop"
        usage = {"prompt_tokens": 10, "completion_tokens": 5}
        return {"model": "gpt-4o", "choices": [{"message": message, "finish_reason": ending}], "usage": usage}

    provider.script = play
    source = (APPS / "airline_app.py").read_text()
    await save(user, provider, source, python=apps_python())
    await user.linked([{"name": f"task-{number}", "input": str(number)} for number in range(50)])
    options = {"repetitions": 4, "concurrency": 2, "wait_s": 600}

    first = await user.run(**options)
    assert (counts(first), len(provider.requests)) == ({"ungraded": 200}, 2454)
    await user.export(run_id=first["run_id"], format="jsonl", path="run.jsonl")
    lines = map(json.loads, (user.root / "run.jsonl").read_text().splitlines())
    messages = [message for line in lines for message in line["transcript"]["messages"]]
    assert sum(len(message.get("tool_calls", ())) for message in messages) == 1164

    again = await user.run(reuse_calls=True, **options)
    assert (calls(again), again["summary"]["differences"]) == ({"live": 0, "reused": 2454}, {"trials": 0})
    assert len(provider.requests) == 2454

    edit = 'return recorded_result + " " if name == "cancel_reservation" else recorded_result'
    user.write("bot.py", source.replace("return recorded_result", edit))
    edited = await user.run(reuse_calls=True, **options)
    assert calls(edited) == {"live": 258, "reused": 2454 - 258}
    assert (edited["summary"]["differences"]["trials"], places(edited)) == (
        46,
        {"the result of cancel_reservation": 46},
    )
    assert len(provider.requests) == 2454 + 258


async def test_a_live_call_after_a_reused_reply_in_a_thread_starts_a_new_thread(user, provider):
    source = """
        import os, plain_app
        def answer(case):
            body = {"system": "Be brief.", "thread": {"type": "create"}, "messages": case["messages"]}
            while True:
                reply = plain_app.post(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {"model": "m", **body})
                [block] = reply["content"]
                if block["type"] == "text":
                    return block["text"]
                result = {"type": "tool_result", "tool_use_id": block["id"], "content": RESULTS[block["name"]]}
                thread = {"type": "continue", "previous_message_id": reply["id"]}
                body = {"thread": thread, "messages": [{"role": "user", "content": [result]}]}
    """
    provider.script = steps(FIND, REFUND, NOTIFY)
    results = {"find_order": "found", "refund": "refunded", "notify": "sent"}
    await save(user, provider, source.replace("RESULTS", repr(results)))
    await user.linked(ONE_TEST)
    await user.run()
    await save(user, provider, source.replace("RESULTS", repr(results | {"refund": "declined"})))

    run = await user.run(reuse_calls=True)

    assert calls(run) == {"live": 2, "reused": 2}
    assert (await user.only_trial(run))["transcript"]["output"] == "found | declined | sent"
    first_live, second_live = (asked.body for asked in provider.requests[4:])
    assert (first_live["system"], first_live["thread"]["type"]) == ("Be brief.", "create")
    assert second_live["thread"]["type"] == "continue"
    assert calls(await user.run(reuse_calls=True)) == {"live": 0, "reused": 4}
