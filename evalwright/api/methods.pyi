"""A method for each operation. Written by `make generate` from the operations' declarations."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, Literal, overload

from evalwright.api import replies
from evalwright.api.lab_thread import LabThread

class AsyncMethods:
    _thread: LabThread

    async def describe(
        self,
        topic: str | None = ...,
        *,
        kind: Literal["agent", "test", "grader", "suite", "tool", "group", "policy", "matrix"] | None = ...,
        offset: int = ...,
    ) -> replies.Description:
        """The schema and an example of an agent kind, a grader type or a test; or the spec and versions of something
        saved. With no topic, it lists the topics. Call it before writing a spec you are unsure of.

        Args:
            topic: An agent kind, grader type, backend, test, workspace, config, policy, or a saved name[@version].
            kind: Which is meant, where several share the name.
            offset: Where to go on in a very long spec.
        """

    async def check_setup(
        self,
        agent: str | None = ...,
        *,
        suite: str | None = ...,
        timeout_s: float = ...,
        controls: bool = ...,
        max_cost_usd: float | None = ...,
    ) -> replies.SetupReply:
        """Find what would spoil a run: a damaged store, missing keys, programs or files, and graders or templates that
        do not fit their tests. It audits the tests for graders that pass a wrong answer or fail the reference,
        duplicates and more. With agent, it makes one real call to see that the agent is reachable and its reply
        well formed. It stores nothing, and calls no judge unless asked.

        Args:
            agent: Also call this agent once, on its first test.
            suite: Check and audit these tests in place of the agent's linked ones.
            controls: Also run an idle agent, and each test's solution, in its workspace.
            max_cost_usd: Lets the controls call judges.
        """

    async def load_config(
        self,
        path: str | PathLike[str] = ...,
        *,
        dry_run: bool = ...,
    ) -> replies.Loaded:
        """Save everything in evalwright.yaml, all or nothing: agents, graders, suites, links, matrices and gates. Call
        it after each edit to that file or to the test files that it imports. describe(topic="config") has the
        format.

        Args:
            dry_run: Check it and say what would change; store nothing.
        """

    async def save_agent(
        self,
        name: str,
        spec: Mapping[str, Any],
    ) -> replies.SavedReply:
        """Save the system under test: a model, an HTTP endpoint, a command, a Python function, Claude Code or a flow.
        A changed spec adds a version. List the files that decide its behaviour in sources, so that each edit is
        versioned too. Name secrets as ${VAR} or in api_key_env, never by value. describe(topic=KIND) has the full
        schema.

        Args:
            spec: {kind: model, model, base_url?, system?, prompt?, tools?} | {kind: http, url, headers?} | {kind:
                command, command: [...], sources?} | {kind: python, target: "module:function", sources?} | {kind:
                claude_code} | {kind: flow, steps}
        """

    async def save_tests(
        self,
        tests: Iterable[Mapping[str, Any]],
        *,
        suite: str | None = ...,
    ) -> replies.SavedTests:
        """Create or replace tests by name, all or nothing. Grader types: equals, contains, regex, numeric, similarity,
        json_schema, json_path, tool_calls, end_state, judge, pairwise, limits, python, command. A grader's value
        defaults to the test's expected, and describe(topic=TYPE) has its options. A test without a grader is
        ungraded.

        Args:
            suite: Add them to this suite, made if it is new.
        """

    async def save_definition(
        self,
        kind: Literal["grader", "suite", "policy", "tool", "group"],
        name: str,
        spec: Mapping[str, Any],
    ) -> replies.SavedReply:
        """Save a grader that tests share as {use: NAME}, a suite, a gate's policy, a tool for flows, or a group of
        correctors. A changed spec adds a version; after changing a grader, rescore applies it to stored results.

        Args:
            spec: grader: {type, ...}. suite: {type?, tests?: [names]}. tool: {target} or {mcp}. Others:
                describe(topic=KIND).
        """

    async def import_tests(
        self,
        path: str | PathLike[str],
        *,
        suite: str | None = ...,
        mapping: Mapping[str, str] = ...,
        graders: Iterable[Mapping[str, Any]] | None = ...,
        encoding: str | None = ...,
        sheet: str | None = ...,
        header: bool = ...,
        records: str | None = ...,
        format: Literal["plain", "adk", "agent-eval-harness", "bfcl", "calibrate", "cases", "claude-plugin-eval", "deepeval", "humaneval", "inspect", "langfuse", "mt-bench", "multiple-choice", "openai-evals", "promptfoo", "pydantic-evals", "ragas", "skill-creator"] | None = ...,
        holdout: float = ...,
        dry_run: bool = ...,
    ) -> replies.ImportedTests:
        """Read a file's records as tests, into a suite, all or nothing. Other tools' files (see format) and common
        column names are recognised; a test with an unconverted check cannot pass. mapping can set name, input,
        messages, expected, choices, tags, vars and vars.NAME. A record without a name gets one from its input, so
        importing again changes only what differs.

        Args:
            path: CSV, TSV, xlsx, JSON(L), YAML, Parquet or .gz; a folder or wildcard; or s3://.
            suite: Default: the file's stem. Tests are named SUITE/NAME.
            mapping: Our field to its key or dotted path: {"input": "question"}.
            graders: For every record, beside its own.
            encoding: Default: by byte-order mark, else UTF-8, else cp1252.
            header: False: columns are "0", "1"...
            records: Dotted path of the list in a document.
            format: Default: recognised.
            holdout: The share to hold out, the same ones each time.
            dry_run: Show the mapping and the first tests; store nothing.
        """

    async def link_tests(
        self,
        agent: str,
        *,
        tests: list[str] | tuple[str, ...] | None = ...,
        suite: str | None = ...,
    ) -> replies.Linked:
        """Make tests, or a whole suite, the ones that start_run takes for this agent by default. A linked suite
        follows its membership. Linking twice is harmless. The counts are of tests.
        """

    async def unlink_tests(
        self,
        agent: str,
        *,
        tests: list[str] | tuple[str, ...] | None = ...,
        suite: str | None = ...,
    ) -> replies.Unlinked:
        """Undo link_tests. The tests themselves and past runs stay.
        """

    async def list_tests(
        self,
        *,
        limit: int = ...,
        cursor: str | None = ...,
        offset: int = ...,
        q: str | None = ...,
        archived: bool = ...,
        agent: str | None = ...,
        suite: str | None = ...,
        tag: str | None = ...,
        compact: bool = ...,
    ) -> replies.TestList:
        """Saved tests, by agent, suite, tag or text. Compact rows have a clipped input and the graders' types. Use
        compact=false before editing one, since save_tests replaces the whole spec.

        Args:
            cursor: next_cursor of the page before.
            q: Text to find in the name or the spec.
            archived: List the archived ones instead.
            agent: Only the tests linked to this agent.
            compact: false gives each test's whole spec.
        """

    async def list_definitions(
        self,
        kind: Literal["agent", "grader", "suite", "policy", "tool", "group", "matrix"],
        *,
        limit: int = ...,
        cursor: str | None = ...,
        offset: int = ...,
        q: str | None = ...,
        archived: bool = ...,
    ) -> replies.DefinitionList:
        """What is saved of one kind. describe(topic=NAME) gives one's spec and versions.

        Args:
            cursor: next_cursor of the page before.
            q: Text to find in the name or the spec.
            archived: List the archived ones instead.
        """

    async def archive(
        self,
        kind: Literal["agent", "test", "grader", "suite", "tool", "group", "policy", "matrix"],
        name: str,
        *,
        restore: bool = ...,
    ) -> replies.ArchiveReply:
        """Hide something saved from lists and new runs, or bring it back with restore. Nothing is deleted: its
        versions, links and past runs stay.
        """

    @overload
    async def start_run(
        self,
        agent: str | None = ...,
        *,
        wait_s: float = ...,
        detach: bool = ...,
        name: str | None = ...,
        note: str | None = ...,
        max_cost_usd: float | None = ...,
        judge_model: str | None = ...,
        skip_judges: bool = ...,
        corrections: Literal["all", "human", "none"] | None = ...,
        group_weights: Literal["as-recorded", "experts-only"] | None = ...,
        k: int | None = ...,
        repetitions: int | None = ...,
        seeds: Iterable[int] | None = ...,
        concurrency: int = ...,
        timeout_s: float = ...,
        retries: int = ...,
        max_steps: int | None = ...,
        reads: Literal["recorded", "live"] = ...,
        reuse: bool = ...,
        reuse_calls: bool = ...,
        allow_live_tools: bool = ...,
        run_key: Mapping[str, Any] | None = ...,
        agents: list[str] | tuple[str, ...] | None = ...,
        models: list[str] | tuple[str, ...] | None = ...,
        tests: list[str] | tuple[str, ...] | None = ...,
        suites: list[str] | tuple[str, ...] | None = ...,
        tags: list[str] | tuple[str, ...] | None = ...,
        baseline: str | None = ...,
        segment: str | None = ...,
        until_decided: bool = ...,
        confirm: bool = ...,
        max_reruns: int | None = ...,
        matrix: Mapping[str, Iterable[Any] | Mapping[str, Any]] | None = ...,
        preset: str | None = ...,
        overrides: list[str] | tuple[str, ...] | None = ...,
        standings_every: int | None = ...,
        backend: Mapping[str, Any] | None = ...,
        dry_run: Literal[False] = ...,
        cost_per_trial_usd: float | None = ...,
        idempotency_key: str | None = ...,
    ) -> replies.RunReply:
        """Run an agent on its linked tests, or on the given tests, suites or tags. It returns a run_id at once and
        works in the background; pass wait_s, or follow with get_run. agents or models make a benchmark on the same
        tests. Use repetitions for agents that vary. Edited source files become a new version by themselves. It
        calls the agent and may cost money: try dry_run first, and set max_cost_usd.

        Args:
            agent: A name, or name@version.
            wait_s: Wait up to this long for the run to end.
            detach: Go on in the background, even after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop a run, resumably, once it has spent this.
            judge_model: In place of each judge's own model.
            skip_judges: Leave out the graders that call a model.
            corrections: Whose to apply. Default all.
            k: For precision@k of list outputs. Default 10.
            repetitions: Trials per test. Default 1.
            seeds: One repetition for each; sent to the agent.
            timeout_s: Time limit of each trial.
            retries: For transient faults only.
            max_steps: In place of the agent's own.
            reads: In a replay. Writes never run.
            reuse: Take earlier transcripts where agent and test input are unchanged.
            reuse_calls: With capture, replay recorded model calls up to the first change.
            allow_live_tools: Replay an agent whose tools, writes too, really run.
            run_key: Make a capped OpenRouter key for this run alone.
            agents: Several agents or versions, on the same tests.
            models: Run the agent once with each of these models.
            tests: With suites, in place of the linked tests.
            tags: Keep only the tests that have one of these tags.
            baseline: A run, agent@version, "pinned", "recorded" or store:PATH#RUN.
            segment: Whose pins to use.
            until_decided: Stop once it is settled against the baseline.
            confirm: Rerun the tests that did worse than the baseline, to see which broke.
            max_reruns: The cap for confirm. Default: the run's own size, or 80.
            matrix: Spec fields to cross: {"params.reasoning_effort": ["low", "high"], "system": {LABEL: text}}.
            preset: A matrix of evalwright.yaml, as defaults for these arguments.
            overrides: Other versions of a flow's parts: ["retriever@3"].
            standings_every: Tell model agents their peers' progress every N steps.
            backend: Run there: {kind: harbor or evalhub, ...}. See describe.
            dry_run: Check everything and estimate the cost; call and store nothing.
            cost_per_trial_usd: For dry_run's estimate.
            idempotency_key: Repeating a call with this key returns its run.
        """

    @overload
    async def start_run(
        self,
        agent: str | None = ...,
        *,
        wait_s: float = ...,
        detach: bool = ...,
        name: str | None = ...,
        note: str | None = ...,
        max_cost_usd: float | None = ...,
        judge_model: str | None = ...,
        skip_judges: bool = ...,
        corrections: Literal["all", "human", "none"] | None = ...,
        group_weights: Literal["as-recorded", "experts-only"] | None = ...,
        k: int | None = ...,
        repetitions: int | None = ...,
        seeds: Iterable[int] | None = ...,
        concurrency: int = ...,
        timeout_s: float = ...,
        retries: int = ...,
        max_steps: int | None = ...,
        reads: Literal["recorded", "live"] = ...,
        reuse: bool = ...,
        reuse_calls: bool = ...,
        allow_live_tools: bool = ...,
        run_key: Mapping[str, Any] | None = ...,
        agents: list[str] | tuple[str, ...] | None = ...,
        models: list[str] | tuple[str, ...] | None = ...,
        tests: list[str] | tuple[str, ...] | None = ...,
        suites: list[str] | tuple[str, ...] | None = ...,
        tags: list[str] | tuple[str, ...] | None = ...,
        baseline: str | None = ...,
        segment: str | None = ...,
        until_decided: bool = ...,
        confirm: bool = ...,
        max_reruns: int | None = ...,
        matrix: Mapping[str, Iterable[Any] | Mapping[str, Any]] | None = ...,
        preset: str | None = ...,
        overrides: list[str] | tuple[str, ...] | None = ...,
        standings_every: int | None = ...,
        backend: Mapping[str, Any] | None = ...,
        dry_run: Literal[True],
        cost_per_trial_usd: float | None = ...,
        idempotency_key: str | None = ...,
    ) -> replies.StartReply:
        """Run an agent on its linked tests, or on the given tests, suites or tags. It returns a run_id at once and
        works in the background; pass wait_s, or follow with get_run. agents or models make a benchmark on the same
        tests. Use repetitions for agents that vary. Edited source files become a new version by themselves. It
        calls the agent and may cost money: try dry_run first, and set max_cost_usd.

        Args:
            agent: A name, or name@version.
            wait_s: Wait up to this long for the run to end.
            detach: Go on in the background, even after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop a run, resumably, once it has spent this.
            judge_model: In place of each judge's own model.
            skip_judges: Leave out the graders that call a model.
            corrections: Whose to apply. Default all.
            k: For precision@k of list outputs. Default 10.
            repetitions: Trials per test. Default 1.
            seeds: One repetition for each; sent to the agent.
            timeout_s: Time limit of each trial.
            retries: For transient faults only.
            max_steps: In place of the agent's own.
            reads: In a replay. Writes never run.
            reuse: Take earlier transcripts where agent and test input are unchanged.
            reuse_calls: With capture, replay recorded model calls up to the first change.
            allow_live_tools: Replay an agent whose tools, writes too, really run.
            run_key: Make a capped OpenRouter key for this run alone.
            agents: Several agents or versions, on the same tests.
            models: Run the agent once with each of these models.
            tests: With suites, in place of the linked tests.
            tags: Keep only the tests that have one of these tags.
            baseline: A run, agent@version, "pinned", "recorded" or store:PATH#RUN.
            segment: Whose pins to use.
            until_decided: Stop once it is settled against the baseline.
            confirm: Rerun the tests that did worse than the baseline, to see which broke.
            max_reruns: The cap for confirm. Default: the run's own size, or 80.
            matrix: Spec fields to cross: {"params.reasoning_effort": ["low", "high"], "system": {LABEL: text}}.
            preset: A matrix of evalwright.yaml, as defaults for these arguments.
            overrides: Other versions of a flow's parts: ["retriever@3"].
            standings_every: Tell model agents their peers' progress every N steps.
            backend: Run there: {kind: harbor or evalhub, ...}. See describe.
            dry_run: Check everything and estimate the cost; call and store nothing.
            cost_per_trial_usd: For dry_run's estimate.
            idempotency_key: Repeating a call with this key returns its run.
        """

    async def start_batch(
        self,
        agents: list[str] | tuple[str, ...] | None = ...,
        *,
        wait_s: float = ...,
        detach: bool = ...,
        name: str | None = ...,
        note: str | None = ...,
        max_cost_usd: float | None = ...,
        judge_model: str | None = ...,
        skip_judges: bool = ...,
        corrections: Literal["all", "human", "none"] | None = ...,
        group_weights: Literal["as-recorded", "experts-only"] | None = ...,
        k: int | None = ...,
        repetitions: int | None = ...,
        seeds: Iterable[int] | None = ...,
        concurrency: int = ...,
        timeout_s: float = ...,
        retries: int = ...,
        max_steps: int | None = ...,
        reads: Literal["recorded", "live"] = ...,
        reuse: bool = ...,
        reuse_calls: bool = ...,
        allow_live_tools: bool = ...,
        run_key: Mapping[str, Any] | None = ...,
    ) -> replies.BatchReply:
        """Start one run for each agent, on that agent's own linked tests. Agents that cannot run are listed in
        skipped, with the reason. Options, max_cost_usd included, apply to each run separately.

        Args:
            agents: Default: every agent.
            wait_s: Wait up to this long for the run to end.
            detach: Go on in the background, even after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop a run, resumably, once it has spent this.
            judge_model: In place of each judge's own model.
            skip_judges: Leave out the graders that call a model.
            corrections: Whose to apply. Default all.
            k: For precision@k of list outputs. Default 10.
            repetitions: Trials per test. Default 1.
            seeds: One repetition for each; sent to the agent.
            timeout_s: Time limit of each trial.
            retries: For transient faults only.
            max_steps: In place of the agent's own.
            reads: In a replay. Writes never run.
            reuse: Take earlier transcripts where agent and test input are unchanged.
            reuse_calls: With capture, replay recorded model calls up to the first change.
            allow_live_tools: Replay an agent whose tools, writes too, really run.
            run_key: Make a capped OpenRouter key for this run alone.
        """

    async def get_run(
        self,
        run_id: str,
        *,
        wait_s: float = ...,
        limit: int = ...,
        cursor: str | None = ...,
        offset: int = ...,
        compact: bool = ...,
        only_failed: bool = ...,
        breakdown: bool = ...,
        variant: str | None = ...,
        after_event: int | None = ...,
    ) -> replies.RunReply:
        """A run's status, pass rate with its 95% interval, and rows with reasons, worst first. It is live during a run
        and calls no model. Use wait_s rather than polling, only_failed to see what broke, and limit=0 for the
        counts alone. errored means a provider or grader broke: it is outside pass_rate.

        Args:
            wait_s: Wait up to this long for the run to end.
            cursor: next_cursor of the page before.
            compact: false adds the output, the test and each grader's reasoning.
            only_failed: Only failed and errored rows.
            breakdown: Add the summary by grader and by tag.
            variant: Only this variant's rows.
            after_event: Instead of rows, the events after this number. Start with 0.
        """

    async def get_trial(
        self,
        trial_id: str,
        *,
        step: int | None = ...,
        end_state: bool = ...,
        grader: str | None = ...,
        offset: int = ...,
    ) -> replies.TrialReply:
        """One trial in full: the test, the transcript with its tool calls, and every grader's score and reasoning.
        Read it before deciding whether the agent or the test is wrong. Long messages are clipped; step gives one
        whole.

        Args:
            step: One message, unclipped. From 0; -1 is the last.
            end_state: The change set alone, unclipped.
            grader: One score alone, unclipped, as JSON text.
            offset: Where to go on in a very long one of these.
        """

    async def list_runs(
        self,
        *,
        limit: int = ...,
        cursor: str | None = ...,
        offset: int = ...,
        agent: str | None = ...,
        suite: str | None = ...,
        status: Literal["queued", "running", "completed", "cancelled", "failed", "interrupted"] | None = ...,
        type: Literal["test", "benchmark", "matrix", "import", "rescore"] | None = ...,
        has_failures: bool | None = ...,
        trend: bool = ...,
    ) -> replies.RunList:
        """Runs, newest first, with their counts, names and notes. Use it to find a run_id, or to pick up earlier work.

        Args:
            cursor: next_cursor of the page before.
            agent: A name, or name@version.
            suite: Runs that took any test of this suite.
            has_failures: Whether any trial failed or errored.
            trend: Only an agent's comparable runs, with scores and latency.
        """

    async def cancel_run(
        self,
        run_id: str,
    ) -> replies.RunReply:
        """Stop a run now: calls in flight are ended and their processes killed. Finished results stay, the rest stay
        pending, and resume_run can go on later. A run that has already ended is left as it is.
        """

    async def resume_run(
        self,
        run_id: str,
        *,
        wait_s: float = ...,
        detach: bool = ...,
        retry_errors: bool = ...,
        max_cost_usd: float | None = ...,
        concurrency: int | None = ...,
        max_reruns: int | None = ...,
        run_key: Mapping[str, Any] | None = ...,
    ) -> replies.RunReply:
        """Go on with a run that was interrupted, cancelled, or stopped by its budget or by errors. Only pending trials
        run, with the agent, tests and graders as they were when it started.

        Args:
            wait_s: Wait up to this long for the run to end.
            detach: Go on in the background, even after this server exits.
            retry_errors: Also try errored trials again. Failed ones never are.
            max_cost_usd: A new budget, counting what is already spent.
            max_reruns: A new cap for confirm, counting the reruns already made.
        """

    async def import_run(
        self,
        path: str | PathLike[str],
        agent: str,
        *,
        wait_s: float = ...,
        name: str | None = ...,
        note: str | None = ...,
        suite: str | None = ...,
        mapping: Mapping[str, str] = ...,
        graders: Iterable[Mapping[str, Any]] | None = ...,
        encoding: str | None = ...,
        sheet: str | None = ...,
        header: bool = ...,
        records: str | None = ...,
        format: Literal["plain", "api", "messages", "inspect", "promptfoo", "ragas", "phoenix-experiment", "claude-stream", "claude-session", "otlp", "tempo", "jaeger", "spans", "phoenix", "langfuse", "harbor"] | None = ...,
        levels: Mapping[str, str | int | float | bool] = ...,
        sample: float | None = ...,
        only_new: bool = ...,
        replay: bool = ...,
        max_cost_usd: float | None = ...,
    ) -> replies.ImportRunReply:
        """Store outputs made elsewhere as a run, and grade them. No agent is called. It recognises other tools'
        results, logs and traces, and jsonl exports. Otherwise mapping sets a test's fields, output or transcript
        (messages), context, passed (the grader "imported"), repetition, cost_usd and latency_ms. Records of one
        test are repetitions.

        Args:
            path: CSV, TSV, xlsx, JSON(L), YAML, Parquet or .gz; a folder or wildcard; or s3://.
            agent: Whose outputs these are. It need not be a saved agent.
            wait_s: Wait up to this long for the run to end.
            name: A label for list_runs.
            note: Why this run was made.
            suite: Default: the file's stem. Tests are named SUITE/NAME.
            mapping: Our field to its key or dotted path: {"input": "question"}.
            graders: For every record, beside its own.
            encoding: Default: by byte-order mark, else UTF-8, else cp1252.
            header: False: columns are "0", "1"...
            records: Dotted path of the list in a document.
            format: Default: recognised.
            levels: Labels to keep, such as {"size": "6b"}.
            sample: The share to take.
            only_new: Skip records already read for this agent.
            replay: Give each test its recording, so that running it writes nothing.
            max_cost_usd: For judges.
        """

    async def rescore(
        self,
        run_id: str,
        *,
        wait_s: float = ...,
        detach: bool = ...,
        name: str | None = ...,
        note: str | None = ...,
        max_cost_usd: float | None = ...,
        judge_model: str | None = ...,
        skip_judges: bool = ...,
        corrections: Literal["all", "human", "none"] | None = ...,
        group_weights: Literal["as-recorded", "experts-only"] | None = ...,
        k: int | None = ...,
        baseline: str | None = ...,
        graders: Iterable[Mapping[str, Any]] | None = ...,
    ) -> replies.RunReply:
        """Grade a run's stored transcripts again with today's graders, expected values and corrections, as a new run.
        It calls no agent, reuses judges' verdicts where nothing changed, and leaves the first run as it was.

        Args:
            wait_s: Wait up to this long for the run to end.
            detach: Go on in the background, even after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop a run, resumably, once it has spent this.
            judge_model: In place of each judge's own model.
            skip_judges: Leave out the graders that call a model.
            corrections: Whose to apply. Default all.
            k: For precision@k of list outputs. Default 10.
            baseline: A run, "recorded" or store:PATH#RUN.
            graders: Used in place of the tests' own, for this run only.
        """

    async def correct(
        self,
        corrections: Iterable[Mapping[str, Any]] = ...,
        *,
        from_mlflow: Mapping[str, Any] | None = ...,
    ) -> replies.CorrectReply:
        """Record verdicts on trials, all or nothing: on the whole trial, one grader, the tool decisions, the answer,
        or items of a list. An author's newer one supersedes the older. The run does not change: rescore applies
        them, above any grader, and calibrate_judge uses them as labels.

        Args:
            from_mlflow: Instead, read an exported run's feedback.
        """

    async def calibrate_judge(
        self,
        run_id: str,
        grader: str,
        *,
        source: Literal["human", "model"] = ...,
        suggest: int = ...,
        limit: int = ...,
        offset: int = ...,
    ) -> replies.CalibrationReply:
        """Check a grader's own verdicts against the labels made with correct: agreement, kappa, TPR, TNR and the
        disagreements. Label label_next in order, skipping none, to get a pass rate corrected for its errors. After
        tuning a judge, trust kept_aside. It calls no model.

        Args:
            suggest: How many random trials to offer for labelling.
            limit: Of disagreements.
        """

    async def promote(
        self,
        run_id: str,
        suite: str,
        *,
        trials: list[str] | tuple[str, ...] | None = ...,
        cluster: str | None = ...,
        corrected: bool = ...,
    ) -> replies.PromotedReply:
        """Add the tests of a run's failures to a regression suite, without duplicates. With corrected, make tests of
        the corrected trials instead: each carries its recording and its corrections, and can be run with
        baseline="recorded".

        Args:
            suite: Made if it is new, as a regression suite.
            trials: Default: the failed ones.
            cluster: Only this cluster of list_failures.
            corrected: Take corrected trials, as new tests that carry their recordings.
        """

    async def analyze_run(
        self,
        run_id: str | None = ...,
        *,
        runs: Iterable[str | Mapping[str, Any]] = ...,
        metric: str | None = ...,
        sort_by: Literal["composite", "correctness", "reliability", "latency", "cost"] = ...,
        correction: Literal["holm", "bh", "none"] = ...,
        per_grader: bool = ...,
        offset: int = ...,
    ) -> replies.AnalysisReply:
        """Rank the variants of a matrix or benchmark run, or of several runs, on their shared tests: scorecards, which
        neighbours cannot be told apart, repeated-measures ANOVA of the factors (levels), pairwise contrasts and the
        cost-quality Pareto front. composite = 0.7 pass rate + 0.3 pass^k.

        Args:
            runs: Each id may be RUN_ID/VARIANT.
            metric: A score, cost_usd or latency_ms, to rank by. Default: pass rate.
            offset: Of contrasts.
        """

    async def list_failures(
        self,
        run_id: str,
        *,
        limit: int = ...,
        cursor: str | None = ...,
        offset: int = ...,
        variant: str | None = ...,
        cluster: str | None = ...,
        failure_class: Literal["wrong_answer", "wrong_tool", "wrong_argument", "forbidden_action", "wrong_end_state", "malformed_output", "timeout_or_budget", "crash", "infrastructure", "grader"] | None = ...,
        severity: Literal["critical", "high", "medium", "low"] | None = ...,
        evidence: Literal["full_transcript", "output_only", "verdict_only"] | None = ...,
    ) -> replies.FailureList:
        """Why a run failed: clusters of tests that fail in the same way, ranked by how much more often failures show
        it than passes and marked new or recurring, then the trials, each with the step where it parts from a
        passing one. limit=0 gives the clusters alone; promote takes a cluster's id. It calls no model.

        Args:
            cursor: next_cursor of the page before.
        """

    async def compare_runs(
        self,
        baseline: str | None = ...,
        candidate: str = ...,
        *,
        metric: str | None = ...,
        paired: bool = ...,
        limit: int = ...,
        offset: int = ...,
    ) -> replies.Comparison:
        """Say whether a change helped, by pairing two runs test by test: better, worse or undecided, with delta, 95%
        interval and p; which tests broke, and which are only flaky; every score; tags that moved; how the outputs
        differ; cost and latency; the agents' diff; and what makes it unfair. Undecided does not mean equal: the
        reply says how many tests would settle it.

        Args:
            baseline: RUN_ID or RUN_ID/VARIANT. Default: the candidate's own baseline.
            metric: A score, cost_usd or latency_ms, to decide by. Default: pass rate.
            paired: false: two samples of different inputs, as in an A/B test.
            limit: Changed tests to list.
        """

    async def check_gate(
        self,
        run_id: str,
        policy: str | Mapping[str, Any],
        *,
        baseline: str | None = ...,
        full: bool = ...,
    ) -> replies.Gate:
        """Hold a run to a release policy: pass, warn, fail or insufficient_evidence, with each check's value and
        threshold. Errors count against the candidate, and missing evidence never passes.

        Args:
            run_id: RUN_ID or RUN_ID/VARIANT.
            policy: A saved name, or such as {no_regressions: true, min_pass_rate: 0.9, max_drop: 0.05, max_errors:
                0, min_scores: {tone: 4}, tags: {safety: {min_pass_rate: 1}}}. describe(topic='policy') has every
                check.
            baseline: A run. Default: the run's own baseline.
            full: Add the run's scorecard and its comparison.
        """

    async def pin_version(
        self,
        agent: str,
        version: int | None = ...,
        *,
        segment: str | None = ...,
        unpin: bool = ...,
        note: str = ...,
        gate: Mapping[str, Any] | None = ...,
    ) -> replies.Pinned:
        """Say which version of an agent is in use, for the project or a segment; the most specific pin wins.
        AGENT@pinned then selects it, as does baseline="pinned". describe(topic=AGENT) has the log.

        Args:
            segment: Such as company:acme/role:buyer. Default: the project.
            unpin: Remove this pin instead.
            gate: check_gate's arguments. A run of this version must pass.
        """

    async def export(
        self,
        run_id: str | None = ...,
        format: Literal["html", "markdown", "junit", "csv", "jsonl", "mlflow", "harbor", "yaml", "cases"] = ...,
        *,
        suite: str | None = ...,
        baseline: str | None = ...,
        gates: list[str] | tuple[str, ...] = ...,
        title: str | None = ...,
        overview: str | None = ...,
        path: str | PathLike[str] | None = ...,
        overwrite: bool = ...,
    ) -> replies.ExportReply:
        """Write a file and give its path. A run: html (one offline report), markdown (for a pull request), junit, csv,
        jsonl (import_run reads it back) or mlflow. A suite: csv, jsonl, mlflow, harbor, cases (a folder for each
        test) or yaml. yaml alone: all definitions, as evalwright.yaml. Held-out tests are left out.

        Args:
            baseline: For html and markdown: a run to compare with.
            gates: For markdown: saved policies to show.
            title: Of a report.
            overview: Text under the title.
            path: In the project, or s3://. Default: under .evalwright/exports.
            overwrite: Needed to replace any file but our html or junit report.
        """

class SyncMethods:
    _thread: LabThread

    def describe(
        self,
        topic: str | None = ...,
        *,
        kind: Literal["agent", "test", "grader", "suite", "tool", "group", "policy", "matrix"] | None = ...,
        offset: int = ...,
    ) -> replies.Description:
        """The schema and an example of an agent kind, a grader type or a test; or the spec and versions of something
        saved. With no topic, it lists the topics. Call it before writing a spec you are unsure of.

        Args:
            topic: An agent kind, grader type, backend, test, workspace, config, policy, or a saved name[@version].
            kind: Which is meant, where several share the name.
            offset: Where to go on in a very long spec.
        """

    def check_setup(
        self,
        agent: str | None = ...,
        *,
        suite: str | None = ...,
        timeout_s: float = ...,
        controls: bool = ...,
        max_cost_usd: float | None = ...,
    ) -> replies.SetupReply:
        """Find what would spoil a run: a damaged store, missing keys, programs or files, and graders or templates that
        do not fit their tests. It audits the tests for graders that pass a wrong answer or fail the reference,
        duplicates and more. With agent, it makes one real call to see that the agent is reachable and its reply
        well formed. It stores nothing, and calls no judge unless asked.

        Args:
            agent: Also call this agent once, on its first test.
            suite: Check and audit these tests in place of the agent's linked ones.
            controls: Also run an idle agent, and each test's solution, in its workspace.
            max_cost_usd: Lets the controls call judges.
        """

    def load_config(
        self,
        path: str | PathLike[str] = ...,
        *,
        dry_run: bool = ...,
    ) -> replies.Loaded:
        """Save everything in evalwright.yaml, all or nothing: agents, graders, suites, links, matrices and gates. Call
        it after each edit to that file or to the test files that it imports. describe(topic="config") has the
        format.

        Args:
            dry_run: Check it and say what would change; store nothing.
        """

    def save_agent(
        self,
        name: str,
        spec: Mapping[str, Any],
    ) -> replies.SavedReply:
        """Save the system under test: a model, an HTTP endpoint, a command, a Python function, Claude Code or a flow.
        A changed spec adds a version. List the files that decide its behaviour in sources, so that each edit is
        versioned too. Name secrets as ${VAR} or in api_key_env, never by value. describe(topic=KIND) has the full
        schema.

        Args:
            spec: {kind: model, model, base_url?, system?, prompt?, tools?} | {kind: http, url, headers?} | {kind:
                command, command: [...], sources?} | {kind: python, target: "module:function", sources?} | {kind:
                claude_code} | {kind: flow, steps}
        """

    def save_tests(
        self,
        tests: Iterable[Mapping[str, Any]],
        *,
        suite: str | None = ...,
    ) -> replies.SavedTests:
        """Create or replace tests by name, all or nothing. Grader types: equals, contains, regex, numeric, similarity,
        json_schema, json_path, tool_calls, end_state, judge, pairwise, limits, python, command. A grader's value
        defaults to the test's expected, and describe(topic=TYPE) has its options. A test without a grader is
        ungraded.

        Args:
            suite: Add them to this suite, made if it is new.
        """

    def save_definition(
        self,
        kind: Literal["grader", "suite", "policy", "tool", "group"],
        name: str,
        spec: Mapping[str, Any],
    ) -> replies.SavedReply:
        """Save a grader that tests share as {use: NAME}, a suite, a gate's policy, a tool for flows, or a group of
        correctors. A changed spec adds a version; after changing a grader, rescore applies it to stored results.

        Args:
            spec: grader: {type, ...}. suite: {type?, tests?: [names]}. tool: {target} or {mcp}. Others:
                describe(topic=KIND).
        """

    def import_tests(
        self,
        path: str | PathLike[str],
        *,
        suite: str | None = ...,
        mapping: Mapping[str, str] = ...,
        graders: Iterable[Mapping[str, Any]] | None = ...,
        encoding: str | None = ...,
        sheet: str | None = ...,
        header: bool = ...,
        records: str | None = ...,
        format: Literal["plain", "adk", "agent-eval-harness", "bfcl", "calibrate", "cases", "claude-plugin-eval", "deepeval", "humaneval", "inspect", "langfuse", "mt-bench", "multiple-choice", "openai-evals", "promptfoo", "pydantic-evals", "ragas", "skill-creator"] | None = ...,
        holdout: float = ...,
        dry_run: bool = ...,
    ) -> replies.ImportedTests:
        """Read a file's records as tests, into a suite, all or nothing. Other tools' files (see format) and common
        column names are recognised; a test with an unconverted check cannot pass. mapping can set name, input,
        messages, expected, choices, tags, vars and vars.NAME. A record without a name gets one from its input, so
        importing again changes only what differs.

        Args:
            path: CSV, TSV, xlsx, JSON(L), YAML, Parquet or .gz; a folder or wildcard; or s3://.
            suite: Default: the file's stem. Tests are named SUITE/NAME.
            mapping: Our field to its key or dotted path: {"input": "question"}.
            graders: For every record, beside its own.
            encoding: Default: by byte-order mark, else UTF-8, else cp1252.
            header: False: columns are "0", "1"...
            records: Dotted path of the list in a document.
            format: Default: recognised.
            holdout: The share to hold out, the same ones each time.
            dry_run: Show the mapping and the first tests; store nothing.
        """

    def link_tests(
        self,
        agent: str,
        *,
        tests: list[str] | tuple[str, ...] | None = ...,
        suite: str | None = ...,
    ) -> replies.Linked:
        """Make tests, or a whole suite, the ones that start_run takes for this agent by default. A linked suite
        follows its membership. Linking twice is harmless. The counts are of tests.
        """

    def unlink_tests(
        self,
        agent: str,
        *,
        tests: list[str] | tuple[str, ...] | None = ...,
        suite: str | None = ...,
    ) -> replies.Unlinked:
        """Undo link_tests. The tests themselves and past runs stay.
        """

    def list_tests(
        self,
        *,
        limit: int = ...,
        cursor: str | None = ...,
        offset: int = ...,
        q: str | None = ...,
        archived: bool = ...,
        agent: str | None = ...,
        suite: str | None = ...,
        tag: str | None = ...,
        compact: bool = ...,
    ) -> replies.TestList:
        """Saved tests, by agent, suite, tag or text. Compact rows have a clipped input and the graders' types. Use
        compact=false before editing one, since save_tests replaces the whole spec.

        Args:
            cursor: next_cursor of the page before.
            q: Text to find in the name or the spec.
            archived: List the archived ones instead.
            agent: Only the tests linked to this agent.
            compact: false gives each test's whole spec.
        """

    def list_definitions(
        self,
        kind: Literal["agent", "grader", "suite", "policy", "tool", "group", "matrix"],
        *,
        limit: int = ...,
        cursor: str | None = ...,
        offset: int = ...,
        q: str | None = ...,
        archived: bool = ...,
    ) -> replies.DefinitionList:
        """What is saved of one kind. describe(topic=NAME) gives one's spec and versions.

        Args:
            cursor: next_cursor of the page before.
            q: Text to find in the name or the spec.
            archived: List the archived ones instead.
        """

    def archive(
        self,
        kind: Literal["agent", "test", "grader", "suite", "tool", "group", "policy", "matrix"],
        name: str,
        *,
        restore: bool = ...,
    ) -> replies.ArchiveReply:
        """Hide something saved from lists and new runs, or bring it back with restore. Nothing is deleted: its
        versions, links and past runs stay.
        """

    @overload
    def start_run(
        self,
        agent: str | None = ...,
        *,
        wait_s: float = ...,
        detach: bool = ...,
        name: str | None = ...,
        note: str | None = ...,
        max_cost_usd: float | None = ...,
        judge_model: str | None = ...,
        skip_judges: bool = ...,
        corrections: Literal["all", "human", "none"] | None = ...,
        group_weights: Literal["as-recorded", "experts-only"] | None = ...,
        k: int | None = ...,
        repetitions: int | None = ...,
        seeds: Iterable[int] | None = ...,
        concurrency: int = ...,
        timeout_s: float = ...,
        retries: int = ...,
        max_steps: int | None = ...,
        reads: Literal["recorded", "live"] = ...,
        reuse: bool = ...,
        reuse_calls: bool = ...,
        allow_live_tools: bool = ...,
        run_key: Mapping[str, Any] | None = ...,
        agents: list[str] | tuple[str, ...] | None = ...,
        models: list[str] | tuple[str, ...] | None = ...,
        tests: list[str] | tuple[str, ...] | None = ...,
        suites: list[str] | tuple[str, ...] | None = ...,
        tags: list[str] | tuple[str, ...] | None = ...,
        baseline: str | None = ...,
        segment: str | None = ...,
        until_decided: bool = ...,
        confirm: bool = ...,
        max_reruns: int | None = ...,
        matrix: Mapping[str, Iterable[Any] | Mapping[str, Any]] | None = ...,
        preset: str | None = ...,
        overrides: list[str] | tuple[str, ...] | None = ...,
        standings_every: int | None = ...,
        backend: Mapping[str, Any] | None = ...,
        dry_run: Literal[False] = ...,
        cost_per_trial_usd: float | None = ...,
        idempotency_key: str | None = ...,
    ) -> replies.RunReply:
        """Run an agent on its linked tests, or on the given tests, suites or tags. It returns a run_id at once and
        works in the background; pass wait_s, or follow with get_run. agents or models make a benchmark on the same
        tests. Use repetitions for agents that vary. Edited source files become a new version by themselves. It
        calls the agent and may cost money: try dry_run first, and set max_cost_usd.

        Args:
            agent: A name, or name@version.
            wait_s: Wait up to this long for the run to end.
            detach: Go on in the background, even after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop a run, resumably, once it has spent this.
            judge_model: In place of each judge's own model.
            skip_judges: Leave out the graders that call a model.
            corrections: Whose to apply. Default all.
            k: For precision@k of list outputs. Default 10.
            repetitions: Trials per test. Default 1.
            seeds: One repetition for each; sent to the agent.
            timeout_s: Time limit of each trial.
            retries: For transient faults only.
            max_steps: In place of the agent's own.
            reads: In a replay. Writes never run.
            reuse: Take earlier transcripts where agent and test input are unchanged.
            reuse_calls: With capture, replay recorded model calls up to the first change.
            allow_live_tools: Replay an agent whose tools, writes too, really run.
            run_key: Make a capped OpenRouter key for this run alone.
            agents: Several agents or versions, on the same tests.
            models: Run the agent once with each of these models.
            tests: With suites, in place of the linked tests.
            tags: Keep only the tests that have one of these tags.
            baseline: A run, agent@version, "pinned", "recorded" or store:PATH#RUN.
            segment: Whose pins to use.
            until_decided: Stop once it is settled against the baseline.
            confirm: Rerun the tests that did worse than the baseline, to see which broke.
            max_reruns: The cap for confirm. Default: the run's own size, or 80.
            matrix: Spec fields to cross: {"params.reasoning_effort": ["low", "high"], "system": {LABEL: text}}.
            preset: A matrix of evalwright.yaml, as defaults for these arguments.
            overrides: Other versions of a flow's parts: ["retriever@3"].
            standings_every: Tell model agents their peers' progress every N steps.
            backend: Run there: {kind: harbor or evalhub, ...}. See describe.
            dry_run: Check everything and estimate the cost; call and store nothing.
            cost_per_trial_usd: For dry_run's estimate.
            idempotency_key: Repeating a call with this key returns its run.
        """

    @overload
    def start_run(
        self,
        agent: str | None = ...,
        *,
        wait_s: float = ...,
        detach: bool = ...,
        name: str | None = ...,
        note: str | None = ...,
        max_cost_usd: float | None = ...,
        judge_model: str | None = ...,
        skip_judges: bool = ...,
        corrections: Literal["all", "human", "none"] | None = ...,
        group_weights: Literal["as-recorded", "experts-only"] | None = ...,
        k: int | None = ...,
        repetitions: int | None = ...,
        seeds: Iterable[int] | None = ...,
        concurrency: int = ...,
        timeout_s: float = ...,
        retries: int = ...,
        max_steps: int | None = ...,
        reads: Literal["recorded", "live"] = ...,
        reuse: bool = ...,
        reuse_calls: bool = ...,
        allow_live_tools: bool = ...,
        run_key: Mapping[str, Any] | None = ...,
        agents: list[str] | tuple[str, ...] | None = ...,
        models: list[str] | tuple[str, ...] | None = ...,
        tests: list[str] | tuple[str, ...] | None = ...,
        suites: list[str] | tuple[str, ...] | None = ...,
        tags: list[str] | tuple[str, ...] | None = ...,
        baseline: str | None = ...,
        segment: str | None = ...,
        until_decided: bool = ...,
        confirm: bool = ...,
        max_reruns: int | None = ...,
        matrix: Mapping[str, Iterable[Any] | Mapping[str, Any]] | None = ...,
        preset: str | None = ...,
        overrides: list[str] | tuple[str, ...] | None = ...,
        standings_every: int | None = ...,
        backend: Mapping[str, Any] | None = ...,
        dry_run: Literal[True],
        cost_per_trial_usd: float | None = ...,
        idempotency_key: str | None = ...,
    ) -> replies.StartReply:
        """Run an agent on its linked tests, or on the given tests, suites or tags. It returns a run_id at once and
        works in the background; pass wait_s, or follow with get_run. agents or models make a benchmark on the same
        tests. Use repetitions for agents that vary. Edited source files become a new version by themselves. It
        calls the agent and may cost money: try dry_run first, and set max_cost_usd.

        Args:
            agent: A name, or name@version.
            wait_s: Wait up to this long for the run to end.
            detach: Go on in the background, even after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop a run, resumably, once it has spent this.
            judge_model: In place of each judge's own model.
            skip_judges: Leave out the graders that call a model.
            corrections: Whose to apply. Default all.
            k: For precision@k of list outputs. Default 10.
            repetitions: Trials per test. Default 1.
            seeds: One repetition for each; sent to the agent.
            timeout_s: Time limit of each trial.
            retries: For transient faults only.
            max_steps: In place of the agent's own.
            reads: In a replay. Writes never run.
            reuse: Take earlier transcripts where agent and test input are unchanged.
            reuse_calls: With capture, replay recorded model calls up to the first change.
            allow_live_tools: Replay an agent whose tools, writes too, really run.
            run_key: Make a capped OpenRouter key for this run alone.
            agents: Several agents or versions, on the same tests.
            models: Run the agent once with each of these models.
            tests: With suites, in place of the linked tests.
            tags: Keep only the tests that have one of these tags.
            baseline: A run, agent@version, "pinned", "recorded" or store:PATH#RUN.
            segment: Whose pins to use.
            until_decided: Stop once it is settled against the baseline.
            confirm: Rerun the tests that did worse than the baseline, to see which broke.
            max_reruns: The cap for confirm. Default: the run's own size, or 80.
            matrix: Spec fields to cross: {"params.reasoning_effort": ["low", "high"], "system": {LABEL: text}}.
            preset: A matrix of evalwright.yaml, as defaults for these arguments.
            overrides: Other versions of a flow's parts: ["retriever@3"].
            standings_every: Tell model agents their peers' progress every N steps.
            backend: Run there: {kind: harbor or evalhub, ...}. See describe.
            dry_run: Check everything and estimate the cost; call and store nothing.
            cost_per_trial_usd: For dry_run's estimate.
            idempotency_key: Repeating a call with this key returns its run.
        """

    def start_batch(
        self,
        agents: list[str] | tuple[str, ...] | None = ...,
        *,
        wait_s: float = ...,
        detach: bool = ...,
        name: str | None = ...,
        note: str | None = ...,
        max_cost_usd: float | None = ...,
        judge_model: str | None = ...,
        skip_judges: bool = ...,
        corrections: Literal["all", "human", "none"] | None = ...,
        group_weights: Literal["as-recorded", "experts-only"] | None = ...,
        k: int | None = ...,
        repetitions: int | None = ...,
        seeds: Iterable[int] | None = ...,
        concurrency: int = ...,
        timeout_s: float = ...,
        retries: int = ...,
        max_steps: int | None = ...,
        reads: Literal["recorded", "live"] = ...,
        reuse: bool = ...,
        reuse_calls: bool = ...,
        allow_live_tools: bool = ...,
        run_key: Mapping[str, Any] | None = ...,
    ) -> replies.BatchReply:
        """Start one run for each agent, on that agent's own linked tests. Agents that cannot run are listed in
        skipped, with the reason. Options, max_cost_usd included, apply to each run separately.

        Args:
            agents: Default: every agent.
            wait_s: Wait up to this long for the run to end.
            detach: Go on in the background, even after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop a run, resumably, once it has spent this.
            judge_model: In place of each judge's own model.
            skip_judges: Leave out the graders that call a model.
            corrections: Whose to apply. Default all.
            k: For precision@k of list outputs. Default 10.
            repetitions: Trials per test. Default 1.
            seeds: One repetition for each; sent to the agent.
            timeout_s: Time limit of each trial.
            retries: For transient faults only.
            max_steps: In place of the agent's own.
            reads: In a replay. Writes never run.
            reuse: Take earlier transcripts where agent and test input are unchanged.
            reuse_calls: With capture, replay recorded model calls up to the first change.
            allow_live_tools: Replay an agent whose tools, writes too, really run.
            run_key: Make a capped OpenRouter key for this run alone.
        """

    def get_run(
        self,
        run_id: str,
        *,
        wait_s: float = ...,
        limit: int = ...,
        cursor: str | None = ...,
        offset: int = ...,
        compact: bool = ...,
        only_failed: bool = ...,
        breakdown: bool = ...,
        variant: str | None = ...,
        after_event: int | None = ...,
    ) -> replies.RunReply:
        """A run's status, pass rate with its 95% interval, and rows with reasons, worst first. It is live during a run
        and calls no model. Use wait_s rather than polling, only_failed to see what broke, and limit=0 for the
        counts alone. errored means a provider or grader broke: it is outside pass_rate.

        Args:
            wait_s: Wait up to this long for the run to end.
            cursor: next_cursor of the page before.
            compact: false adds the output, the test and each grader's reasoning.
            only_failed: Only failed and errored rows.
            breakdown: Add the summary by grader and by tag.
            variant: Only this variant's rows.
            after_event: Instead of rows, the events after this number. Start with 0.
        """

    def get_trial(
        self,
        trial_id: str,
        *,
        step: int | None = ...,
        end_state: bool = ...,
        grader: str | None = ...,
        offset: int = ...,
    ) -> replies.TrialReply:
        """One trial in full: the test, the transcript with its tool calls, and every grader's score and reasoning.
        Read it before deciding whether the agent or the test is wrong. Long messages are clipped; step gives one
        whole.

        Args:
            step: One message, unclipped. From 0; -1 is the last.
            end_state: The change set alone, unclipped.
            grader: One score alone, unclipped, as JSON text.
            offset: Where to go on in a very long one of these.
        """

    def list_runs(
        self,
        *,
        limit: int = ...,
        cursor: str | None = ...,
        offset: int = ...,
        agent: str | None = ...,
        suite: str | None = ...,
        status: Literal["queued", "running", "completed", "cancelled", "failed", "interrupted"] | None = ...,
        type: Literal["test", "benchmark", "matrix", "import", "rescore"] | None = ...,
        has_failures: bool | None = ...,
        trend: bool = ...,
    ) -> replies.RunList:
        """Runs, newest first, with their counts, names and notes. Use it to find a run_id, or to pick up earlier work.

        Args:
            cursor: next_cursor of the page before.
            agent: A name, or name@version.
            suite: Runs that took any test of this suite.
            has_failures: Whether any trial failed or errored.
            trend: Only an agent's comparable runs, with scores and latency.
        """

    def cancel_run(
        self,
        run_id: str,
    ) -> replies.RunReply:
        """Stop a run now: calls in flight are ended and their processes killed. Finished results stay, the rest stay
        pending, and resume_run can go on later. A run that has already ended is left as it is.
        """

    def resume_run(
        self,
        run_id: str,
        *,
        wait_s: float = ...,
        detach: bool = ...,
        retry_errors: bool = ...,
        max_cost_usd: float | None = ...,
        concurrency: int | None = ...,
        max_reruns: int | None = ...,
        run_key: Mapping[str, Any] | None = ...,
    ) -> replies.RunReply:
        """Go on with a run that was interrupted, cancelled, or stopped by its budget or by errors. Only pending trials
        run, with the agent, tests and graders as they were when it started.

        Args:
            wait_s: Wait up to this long for the run to end.
            detach: Go on in the background, even after this server exits.
            retry_errors: Also try errored trials again. Failed ones never are.
            max_cost_usd: A new budget, counting what is already spent.
            max_reruns: A new cap for confirm, counting the reruns already made.
        """

    def import_run(
        self,
        path: str | PathLike[str],
        agent: str,
        *,
        wait_s: float = ...,
        name: str | None = ...,
        note: str | None = ...,
        suite: str | None = ...,
        mapping: Mapping[str, str] = ...,
        graders: Iterable[Mapping[str, Any]] | None = ...,
        encoding: str | None = ...,
        sheet: str | None = ...,
        header: bool = ...,
        records: str | None = ...,
        format: Literal["plain", "api", "messages", "inspect", "promptfoo", "ragas", "phoenix-experiment", "claude-stream", "claude-session", "otlp", "tempo", "jaeger", "spans", "phoenix", "langfuse", "harbor"] | None = ...,
        levels: Mapping[str, str | int | float | bool] = ...,
        sample: float | None = ...,
        only_new: bool = ...,
        replay: bool = ...,
        max_cost_usd: float | None = ...,
    ) -> replies.ImportRunReply:
        """Store outputs made elsewhere as a run, and grade them. No agent is called. It recognises other tools'
        results, logs and traces, and jsonl exports. Otherwise mapping sets a test's fields, output or transcript
        (messages), context, passed (the grader "imported"), repetition, cost_usd and latency_ms. Records of one
        test are repetitions.

        Args:
            path: CSV, TSV, xlsx, JSON(L), YAML, Parquet or .gz; a folder or wildcard; or s3://.
            agent: Whose outputs these are. It need not be a saved agent.
            wait_s: Wait up to this long for the run to end.
            name: A label for list_runs.
            note: Why this run was made.
            suite: Default: the file's stem. Tests are named SUITE/NAME.
            mapping: Our field to its key or dotted path: {"input": "question"}.
            graders: For every record, beside its own.
            encoding: Default: by byte-order mark, else UTF-8, else cp1252.
            header: False: columns are "0", "1"...
            records: Dotted path of the list in a document.
            format: Default: recognised.
            levels: Labels to keep, such as {"size": "6b"}.
            sample: The share to take.
            only_new: Skip records already read for this agent.
            replay: Give each test its recording, so that running it writes nothing.
            max_cost_usd: For judges.
        """

    def rescore(
        self,
        run_id: str,
        *,
        wait_s: float = ...,
        detach: bool = ...,
        name: str | None = ...,
        note: str | None = ...,
        max_cost_usd: float | None = ...,
        judge_model: str | None = ...,
        skip_judges: bool = ...,
        corrections: Literal["all", "human", "none"] | None = ...,
        group_weights: Literal["as-recorded", "experts-only"] | None = ...,
        k: int | None = ...,
        baseline: str | None = ...,
        graders: Iterable[Mapping[str, Any]] | None = ...,
    ) -> replies.RunReply:
        """Grade a run's stored transcripts again with today's graders, expected values and corrections, as a new run.
        It calls no agent, reuses judges' verdicts where nothing changed, and leaves the first run as it was.

        Args:
            wait_s: Wait up to this long for the run to end.
            detach: Go on in the background, even after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop a run, resumably, once it has spent this.
            judge_model: In place of each judge's own model.
            skip_judges: Leave out the graders that call a model.
            corrections: Whose to apply. Default all.
            k: For precision@k of list outputs. Default 10.
            baseline: A run, "recorded" or store:PATH#RUN.
            graders: Used in place of the tests' own, for this run only.
        """

    def correct(
        self,
        corrections: Iterable[Mapping[str, Any]] = ...,
        *,
        from_mlflow: Mapping[str, Any] | None = ...,
    ) -> replies.CorrectReply:
        """Record verdicts on trials, all or nothing: on the whole trial, one grader, the tool decisions, the answer,
        or items of a list. An author's newer one supersedes the older. The run does not change: rescore applies
        them, above any grader, and calibrate_judge uses them as labels.

        Args:
            from_mlflow: Instead, read an exported run's feedback.
        """

    def calibrate_judge(
        self,
        run_id: str,
        grader: str,
        *,
        source: Literal["human", "model"] = ...,
        suggest: int = ...,
        limit: int = ...,
        offset: int = ...,
    ) -> replies.CalibrationReply:
        """Check a grader's own verdicts against the labels made with correct: agreement, kappa, TPR, TNR and the
        disagreements. Label label_next in order, skipping none, to get a pass rate corrected for its errors. After
        tuning a judge, trust kept_aside. It calls no model.

        Args:
            suggest: How many random trials to offer for labelling.
            limit: Of disagreements.
        """

    def promote(
        self,
        run_id: str,
        suite: str,
        *,
        trials: list[str] | tuple[str, ...] | None = ...,
        cluster: str | None = ...,
        corrected: bool = ...,
    ) -> replies.PromotedReply:
        """Add the tests of a run's failures to a regression suite, without duplicates. With corrected, make tests of
        the corrected trials instead: each carries its recording and its corrections, and can be run with
        baseline="recorded".

        Args:
            suite: Made if it is new, as a regression suite.
            trials: Default: the failed ones.
            cluster: Only this cluster of list_failures.
            corrected: Take corrected trials, as new tests that carry their recordings.
        """

    def analyze_run(
        self,
        run_id: str | None = ...,
        *,
        runs: Iterable[str | Mapping[str, Any]] = ...,
        metric: str | None = ...,
        sort_by: Literal["composite", "correctness", "reliability", "latency", "cost"] = ...,
        correction: Literal["holm", "bh", "none"] = ...,
        per_grader: bool = ...,
        offset: int = ...,
    ) -> replies.AnalysisReply:
        """Rank the variants of a matrix or benchmark run, or of several runs, on their shared tests: scorecards, which
        neighbours cannot be told apart, repeated-measures ANOVA of the factors (levels), pairwise contrasts and the
        cost-quality Pareto front. composite = 0.7 pass rate + 0.3 pass^k.

        Args:
            runs: Each id may be RUN_ID/VARIANT.
            metric: A score, cost_usd or latency_ms, to rank by. Default: pass rate.
            offset: Of contrasts.
        """

    def list_failures(
        self,
        run_id: str,
        *,
        limit: int = ...,
        cursor: str | None = ...,
        offset: int = ...,
        variant: str | None = ...,
        cluster: str | None = ...,
        failure_class: Literal["wrong_answer", "wrong_tool", "wrong_argument", "forbidden_action", "wrong_end_state", "malformed_output", "timeout_or_budget", "crash", "infrastructure", "grader"] | None = ...,
        severity: Literal["critical", "high", "medium", "low"] | None = ...,
        evidence: Literal["full_transcript", "output_only", "verdict_only"] | None = ...,
    ) -> replies.FailureList:
        """Why a run failed: clusters of tests that fail in the same way, ranked by how much more often failures show
        it than passes and marked new or recurring, then the trials, each with the step where it parts from a
        passing one. limit=0 gives the clusters alone; promote takes a cluster's id. It calls no model.

        Args:
            cursor: next_cursor of the page before.
        """

    def compare_runs(
        self,
        baseline: str | None = ...,
        candidate: str = ...,
        *,
        metric: str | None = ...,
        paired: bool = ...,
        limit: int = ...,
        offset: int = ...,
    ) -> replies.Comparison:
        """Say whether a change helped, by pairing two runs test by test: better, worse or undecided, with delta, 95%
        interval and p; which tests broke, and which are only flaky; every score; tags that moved; how the outputs
        differ; cost and latency; the agents' diff; and what makes it unfair. Undecided does not mean equal: the
        reply says how many tests would settle it.

        Args:
            baseline: RUN_ID or RUN_ID/VARIANT. Default: the candidate's own baseline.
            metric: A score, cost_usd or latency_ms, to decide by. Default: pass rate.
            paired: false: two samples of different inputs, as in an A/B test.
            limit: Changed tests to list.
        """

    def check_gate(
        self,
        run_id: str,
        policy: str | Mapping[str, Any],
        *,
        baseline: str | None = ...,
        full: bool = ...,
    ) -> replies.Gate:
        """Hold a run to a release policy: pass, warn, fail or insufficient_evidence, with each check's value and
        threshold. Errors count against the candidate, and missing evidence never passes.

        Args:
            run_id: RUN_ID or RUN_ID/VARIANT.
            policy: A saved name, or such as {no_regressions: true, min_pass_rate: 0.9, max_drop: 0.05, max_errors:
                0, min_scores: {tone: 4}, tags: {safety: {min_pass_rate: 1}}}. describe(topic='policy') has every
                check.
            baseline: A run. Default: the run's own baseline.
            full: Add the run's scorecard and its comparison.
        """

    def pin_version(
        self,
        agent: str,
        version: int | None = ...,
        *,
        segment: str | None = ...,
        unpin: bool = ...,
        note: str = ...,
        gate: Mapping[str, Any] | None = ...,
    ) -> replies.Pinned:
        """Say which version of an agent is in use, for the project or a segment; the most specific pin wins.
        AGENT@pinned then selects it, as does baseline="pinned". describe(topic=AGENT) has the log.

        Args:
            segment: Such as company:acme/role:buyer. Default: the project.
            unpin: Remove this pin instead.
            gate: check_gate's arguments. A run of this version must pass.
        """

    def export(
        self,
        run_id: str | None = ...,
        format: Literal["html", "markdown", "junit", "csv", "jsonl", "mlflow", "harbor", "yaml", "cases"] = ...,
        *,
        suite: str | None = ...,
        baseline: str | None = ...,
        gates: list[str] | tuple[str, ...] = ...,
        title: str | None = ...,
        overview: str | None = ...,
        path: str | PathLike[str] | None = ...,
        overwrite: bool = ...,
    ) -> replies.ExportReply:
        """Write a file and give its path. A run: html (one offline report), markdown (for a pull request), junit, csv,
        jsonl (import_run reads it back) or mlflow. A suite: csv, jsonl, mlflow, harbor, cases (a folder for each
        test) or yaml. yaml alone: all definitions, as evalwright.yaml. Held-out tests are left out.

        Args:
            baseline: For html and markdown: a run to compare with.
            gates: For markdown: saved policies to show.
            title: Of a report.
            overview: Text under the title.
            path: In the project, or s3://. Default: under .evalwright/exports.
            overwrite: Needed to replace any file but our html or junit report.
        """
