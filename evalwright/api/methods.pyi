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
        kind: Literal["agent", "test", "grader", "suite", "tool", "group", "policy", "matrix", "operation", "reply"] | None = ...,
        offset: int = ...,
    ) -> replies.Description:
        """Get the schema and an example of an agent kind, a grader type or a test. Call it before you write a spec
        that you are unsure of. It also explains any tool in full, and shows anything saved. With no topic, it lists
        the topics. For something saved, it gives the spec and the versions. For a tool, it gives every argument
        with its limits, and the fields of the reply. A type that a reply holds, such as Summary, is a topic too.

        Args:
            topic: A listed topic, a tool, a type in a reply, or a saved name[@version]. The listed topics are the
                agent kinds, the grader types, the backends, and others such as test, workspace, config and policy.
            kind: Chooses between things that have the same name. operation means one of Evalwright's own tools, and
                reply means a type in their replies.
            offset: Where to continue in a very long spec.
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
        """Find problems before a run: missing keys, programs or files, a damaged store, and weak tests, such as those
        that pass a wrong answer. It saves no run. It finds graders and templates that do not fit their tests,
        graders that fail the reference answer, duplicate tests and more. With agent, it makes one real call to see
        that the agent can be reached and that its reply is well formed. It calls no judge unless you give
        max_cost_usd.

        Args:
            agent: Also call this agent once, on its first test.
            suite: Check this suite, not the agent's linked tests.
            controls: Check each workspace test with its solution, and with an agent that does nothing.
            max_cost_usd: A budget that lets the controls call judges.
        """

    async def load_config(
        self,
        path: str | PathLike[str] = ...,
        *,
        dry_run: bool = ...,
    ) -> replies.Loaded:
        """Save everything that evalwright.yaml defines. Call it after each edit to that file or to the test files that
        it imports. describe(topic='config') has the format. It saves agents, graders, suites, links, matrices and
        gates. If any of them is wrong, nothing is saved.

        Args:
            dry_run: Say what would change, and store nothing.
        """

    async def save_agent(
        self,
        name: str,
        spec: Mapping[str, Any],
    ) -> replies.SavedReply:
        """Save the app or model to test, which is called an agent. A changed spec adds a version. List its code and
        prompt files in sources, so that edits to them add versions too. Give secrets as ${VAR} or in api_key_env,
        never by value. An agent is a model, an HTTP endpoint, a command, a Python function, Claude Code or a flow
        of these. describe(topic=KIND) has the full schema of each.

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
        """Create or replace tests by name. A test needs a grader to pass or fail. Grader types include equals,
        contains, regex, numeric, json_schema, tool_calls, judge and python, and describe(topic=TYPE) has the
        options of each. Others are similarity, json_path, end_state, pairwise, limits and command, and describe
        lists them all. A grader's value defaults to the test's expected. A test without a grader is ungraded. If
        any test is wrong, none is saved.

        Args:
            suite: Add them to this suite, which is created if it is new.
        """

    async def save_definition(
        self,
        kind: Literal["grader", "suite", "policy", "tool", "group"],
        name: str,
        spec: Mapping[str, Any],
    ) -> replies.SavedReply:
        """Save a grader that tests share as {use: NAME}, a suite, a release policy, a tool for flows, or a group of
        reviewers. A changed spec adds a version. After you change a grader, rescore applies it to stored results. A
        group sets the weight of its members' corrections.

        Args:
            spec: A grader is {type, ...}, a suite is {type?, tests?: [names]}, and describe(topic=KIND) has the
                others. A tool is {target} or {mcp}.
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
        """Read a file's records into a suite, as tests. It recognises common column names and other eval tools' files.
        Otherwise, use mapping to set name, input, messages, expected, choices, tags, vars or vars.NAME. If any
        record is wrong, nothing is saved. A test cannot pass if it has another tool's check that could not be
        converted. A record without a name gets one from its input, so importing again changes only what differs.

        Args:
            path: A CSV, TSV, xlsx, JSON(L), YAML or Parquet file, a folder, a wildcard or an s3:// address. A file
                may be compressed as .gz.
            suite: The suite to fill. Default: the file's name. The extension is left off, and tests are named
                SUITE/NAME.
            mapping: Each field's column or dotted path, as in {"input": "question"}.
            graders: Graders to add to every record. A record keeps its own too.
            encoding: The text encoding, if it is not detected. It is taken from the byte-order mark, or else is
                UTF-8, or else cp1252.
            header: If false, columns are named "0", "1" and so on.
            records: The dotted path of the list in a document.
            format: It is detected if left out.
            holdout: The share of tests to hold out. The same ones are chosen each time.
            dry_run: Show the mapping and the first tests, and store nothing.
        """

    async def link_tests(
        self,
        agent: str,
        *,
        tests: list[str] | tuple[str, ...] | None = ...,
        suite: str | None = ...,
    ) -> replies.Linked:
        """Choose the tests, or a whole suite, that start_run uses for this agent by default. Tests that join a linked
        suite later are run too. Linking twice is harmless. The numbers in the reply count tests.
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
        """List saved tests by agent, suite, tag or text. Use compact=false before you edit one, since save_tests
        replaces the whole spec. A compact row has the start of the input and the types of the graders.

        Args:
            cursor: The previous page's next_cursor.
            q: Text to find in the name or the spec.
            archived: List the archived ones instead.
            agent: Only the tests linked to this agent.
            compact: If false, each test's whole spec is given.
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
        """List what is saved of one kind. describe(topic=NAME) gives the spec and versions of one.

        Args:
            cursor: The previous page's next_cursor.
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
        """Hide something saved from lists and new runs, or bring it back with restore. Nothing is deleted. Its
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
        limit: int = ...,
        only_failed: bool = ...,
        by_cause: bool = ...,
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
        """Run an agent on its linked tests, or on the given tests, suites or tags. It can cost money, so try dry_run
        first and set max_cost_usd. It returns a run_id at once unless you pass wait_s. Add only_failed or by_cause
        for a short reply. The run goes on in the background, and get_run reads it. agents or models compare several
        on the same tests. Use repetitions for an agent whose answers vary. If the agent's source files were edited,
        a new version of it is saved first.

        Args:
            agent: A name, or name@version.
            wait_s: Seconds to wait for the run to end.
            detach: Keep running after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop the run once it has spent this. resume_run can continue it.
            judge_model: Use this model for every judge.
            skip_judges: Leave out judges, the graders that call a model.
            corrections: Whose corrections to apply. Default all.
            group_weights: How to weigh groups of reviewers. as-recorded, which is the default, gives a correction
                the weight that its group had when it was made. experts-only counts only the expert-only groups.
            k: The k of precision@k. Default 10. It applies to outputs that are lists.
            repetitions: How many times to run each test. Default 1.
            seeds: Run each test once with each seed. The seed is sent to the agent.
            concurrency: How many trials run at once.
            timeout_s: The time limit of each trial.
            retries: How often to retry an outage. A wrong answer is never retried.
            max_steps: Replaces the agent's own limit.
            reads: Whether read-only tools really run in a replay. Tools that write never do.
            reuse: Reuse earlier outputs where the agent and input are unchanged.
            reuse_calls: Reuse captured model calls up to the first that differs. The agent needs capture.
            allow_live_tools: Allow a replay in which tools really run, even those that write.
            run_key: Create an OpenRouter key with a spending limit for this run.
            limit: The most rows to list. With 0, the reply has only the summary.
            only_failed: List only failed and errored trials.
            by_cause: Group the failures by cause. The groups take the place of the rows, and each has a few
                examples. They are the clusters of list_failures.
            agents: Several agents or versions to compare. They run on the same tests.
            models: Run the agent once with each of these models.
            tests: Run these and any suites, not the linked tests.
            tags: Keep only the tests that have one of these tags.
            baseline: What to compare with: a run, agent@version, pinned, recorded or store:PATH#RUN.
            segment: The segment whose pinned versions to use.
            until_decided: Stop once the comparison with the baseline is decided.
            confirm: Rerun the tests that did worse than the baseline, to rule out chance.
            max_reruns: The most reruns for confirm. Without it, the limit is the run's own size, or 80 if that is
                more.
            matrix: Try every combination of spec values, as in {"params.temperature": [0, 1]}. Long values can have
                labels, as in {"system": {LABEL: text}}.
            preset: Take defaults from this matrix of evalwright.yaml.
            overrides: Other versions of a flow's parts, such as retriever@3.
            standings_every: Tell model agents of each other's progress every N steps.
            backend: Run on another system: {kind: harbor or evalhub, ...}. describe has the options of each.
            dry_run: Only check the plan and estimate its cost. Nothing is called or stored.
            cost_per_trial_usd: Your own figure for dry_run's estimate.
            idempotency_key: A repeated call with this key returns the same run.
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
        limit: int = ...,
        only_failed: bool = ...,
        by_cause: bool = ...,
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
        """Run an agent on its linked tests, or on the given tests, suites or tags. It can cost money, so try dry_run
        first and set max_cost_usd. It returns a run_id at once unless you pass wait_s. Add only_failed or by_cause
        for a short reply. The run goes on in the background, and get_run reads it. agents or models compare several
        on the same tests. Use repetitions for an agent whose answers vary. If the agent's source files were edited,
        a new version of it is saved first.

        Args:
            agent: A name, or name@version.
            wait_s: Seconds to wait for the run to end.
            detach: Keep running after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop the run once it has spent this. resume_run can continue it.
            judge_model: Use this model for every judge.
            skip_judges: Leave out judges, the graders that call a model.
            corrections: Whose corrections to apply. Default all.
            group_weights: How to weigh groups of reviewers. as-recorded, which is the default, gives a correction
                the weight that its group had when it was made. experts-only counts only the expert-only groups.
            k: The k of precision@k. Default 10. It applies to outputs that are lists.
            repetitions: How many times to run each test. Default 1.
            seeds: Run each test once with each seed. The seed is sent to the agent.
            concurrency: How many trials run at once.
            timeout_s: The time limit of each trial.
            retries: How often to retry an outage. A wrong answer is never retried.
            max_steps: Replaces the agent's own limit.
            reads: Whether read-only tools really run in a replay. Tools that write never do.
            reuse: Reuse earlier outputs where the agent and input are unchanged.
            reuse_calls: Reuse captured model calls up to the first that differs. The agent needs capture.
            allow_live_tools: Allow a replay in which tools really run, even those that write.
            run_key: Create an OpenRouter key with a spending limit for this run.
            limit: The most rows to list. With 0, the reply has only the summary.
            only_failed: List only failed and errored trials.
            by_cause: Group the failures by cause. The groups take the place of the rows, and each has a few
                examples. They are the clusters of list_failures.
            agents: Several agents or versions to compare. They run on the same tests.
            models: Run the agent once with each of these models.
            tests: Run these and any suites, not the linked tests.
            tags: Keep only the tests that have one of these tags.
            baseline: What to compare with: a run, agent@version, pinned, recorded or store:PATH#RUN.
            segment: The segment whose pinned versions to use.
            until_decided: Stop once the comparison with the baseline is decided.
            confirm: Rerun the tests that did worse than the baseline, to rule out chance.
            max_reruns: The most reruns for confirm. Without it, the limit is the run's own size, or 80 if that is
                more.
            matrix: Try every combination of spec values, as in {"params.temperature": [0, 1]}. Long values can have
                labels, as in {"system": {LABEL: text}}.
            preset: Take defaults from this matrix of evalwright.yaml.
            overrides: Other versions of a flow's parts, such as retriever@3.
            standings_every: Tell model agents of each other's progress every N steps.
            backend: Run on another system: {kind: harbor or evalhub, ...}. describe has the options of each.
            dry_run: Only check the plan and estimate its cost. Nothing is called or stored.
            cost_per_trial_usd: Your own figure for dry_run's estimate.
            idempotency_key: A repeated call with this key returns the same run.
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
        """Start one run for each agent, on its own linked tests. Each option, including max_cost_usd, applies to each
        run separately. Agents that cannot run are listed in skipped, with the reason.

        Args:
            agents: Default: every agent.
            wait_s: Seconds to wait for the run to end.
            detach: Keep running after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop the run once it has spent this. resume_run can continue it.
            judge_model: Use this model for every judge.
            skip_judges: Leave out judges, the graders that call a model.
            corrections: Whose corrections to apply. Default all.
            group_weights: How to weigh groups of reviewers. as-recorded, which is the default, gives a correction
                the weight that its group had when it was made. experts-only counts only the expert-only groups.
            k: The k of precision@k. Default 10. It applies to outputs that are lists.
            repetitions: How many times to run each test. Default 1.
            seeds: Run each test once with each seed. The seed is sent to the agent.
            concurrency: How many trials run at once.
            timeout_s: The time limit of each trial.
            retries: How often to retry an outage. A wrong answer is never retried.
            max_steps: Replaces the agent's own limit.
            reads: Whether read-only tools really run in a replay. Tools that write never do.
            reuse: Reuse earlier outputs where the agent and input are unchanged.
            reuse_calls: Reuse captured model calls up to the first that differs. The agent needs capture.
            allow_live_tools: Allow a replay in which tools really run, even those that write.
            run_key: Create an OpenRouter key with a spending limit for this run.
        """

    async def get_run(
        self,
        run_id: str,
        *,
        wait_s: float = ...,
        limit: int = ...,
        cursor: str | None = ...,
        offset: int = ...,
        only_failed: bool = ...,
        by_cause: bool = ...,
        compact: bool = ...,
        breakdown: bool = ...,
        variant: str | None = ...,
        after_event: int | None = ...,
    ) -> replies.RunReply:
        """Get a run's status, its pass rate with a 95% interval, and its trials, worst first. A trial is one attempt
        at one test. An errored trial means that a provider or grader broke, and is left out of the pass rate. Use
        wait_s rather than polling. It works while the run is going, and calls no model. Use only_failed or by_cause
        to see what broke, and limit=0 for the counts alone.

        Args:
            wait_s: Seconds to wait for the run to end.
            limit: The most rows to list. With 0, the reply has only the summary.
            cursor: The previous page's next_cursor.
            only_failed: List only failed and errored trials.
            by_cause: Group the failures by cause. The groups take the place of the rows, and each has a few
                examples. They are the clusters of list_failures.
            compact: If false, rows have the output, the test and each grader's reasoning.
            breakdown: Add the summary by grader and by tag.
            variant: Show only this variant, which is one agent or model of the run.
            after_event: List events after this number, not rows. Start with 0, and then pass the reply's
                last_event.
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
        """Show one trial: the test, the transcript with its tool calls, and each grader's score and reasoning. Read it
        before you decide whether the agent or the test is wrong. Long messages are shortened, and step gives one of
        them whole.

        Args:
            step: Show only this message, in full (0 is the first, -1 the last).
            end_state: Show only the changes to the workspace, in full.
            grader: Show only this grader's score, in full. It is given as JSON text.
            offset: Where to continue in a very long text.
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
        """List runs, newest first, with their counts, names and notes. Use it to find a run_id or to pick up earlier
        work.

        Args:
            cursor: The previous page's next_cursor.
            agent: A name, or name@version.
            suite: Only runs with a test of this suite.
            has_failures: Whether any trial failed or errored.
            trend: Show one agent's comparable runs over time. The rows then have scores and latency.
        """

    async def cancel_run(
        self,
        run_id: str,
        *,
        limit: int = ...,
        only_failed: bool = ...,
        by_cause: bool = ...,
    ) -> replies.RunReply:
        """Stop a run now. Finished results are kept, and resume_run can continue it. Calls that are in progress are
        ended and their processes are killed. Unfinished trials stay pending. A run that has already ended is left
        as it is.

        Args:
            limit: The most rows to list. With 0, the reply has only the summary.
            only_failed: List only failed and errored trials.
            by_cause: Group the failures by cause. The groups take the place of the rows, and each has a few
                examples. They are the clusters of list_failures.
        """

    async def resume_run(
        self,
        run_id: str,
        *,
        wait_s: float = ...,
        detach: bool = ...,
        limit: int = ...,
        only_failed: bool = ...,
        by_cause: bool = ...,
        retry_errors: bool = ...,
        max_cost_usd: float | None = ...,
        concurrency: int | None = ...,
        run_key: Mapping[str, Any] | None = ...,
        max_reruns: int | None = ...,
    ) -> replies.RunReply:
        """Continue a run that was interrupted, cancelled, or stopped by its budget or by errors. Only the unfinished
        trials run. They use the agent, tests and graders as they were when the run started.

        Args:
            wait_s: Seconds to wait for the run to end.
            detach: Keep running after this server exits.
            limit: The most rows to list. With 0, the reply has only the summary.
            only_failed: List only failed and errored trials.
            by_cause: Group the failures by cause. The groups take the place of the rows, and each has a few
                examples. They are the clusters of list_failures.
            retry_errors: Also try errored trials again. Failed trials are never retried.
            max_cost_usd: A new budget, which includes what is already spent.
            max_reruns: A new limit for confirm, which includes earlier reruns.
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
        limit: int = ...,
        only_failed: bool = ...,
        by_cause: bool = ...,
        format: Literal["plain", "api", "messages", "inspect", "promptfoo", "ragas", "phoenix-experiment", "claude-stream", "claude-session", "otlp", "tempo", "jaeger", "spans", "phoenix", "langfuse", "harbor"] | None = ...,
        levels: Mapping[str, str | int | float | bool] = ...,
        sample: float | None = ...,
        only_new: bool = ...,
        replay: bool = ...,
        max_cost_usd: float | None = ...,
    ) -> replies.ImportRunReply:
        """Store outputs that were made elsewhere as a run, and grade them without calling an agent. It recognises
        other tools' results, logs and traces. Otherwise, use mapping to set a test's fields and output, transcript,
        context, passed, repetition, cost_usd or latency_ms. It also reads Evalwright's own jsonl exports. A
        transcript is a list of messages. passed becomes the verdict of a grader named "imported". Several records
        of one test are its repetitions.

        Args:
            path: A CSV, TSV, xlsx, JSON(L), YAML or Parquet file, a folder, a wildcard or an s3:// address. A file
                may be compressed as .gz.
            agent: A name for what made the outputs. It need not be a saved agent.
            wait_s: Seconds to wait for the run to end.
            name: A label for list_runs.
            note: Why this run was made.
            suite: The suite to fill. Default: the file's name. The extension is left off, and tests are named
                SUITE/NAME.
            mapping: Each field's column or dotted path, as in {"input": "question"}.
            graders: Graders to add to every record. A record keeps its own too.
            encoding: The text encoding, if it is not detected. It is taken from the byte-order mark, or else is
                UTF-8, or else cp1252.
            header: If false, columns are named "0", "1" and so on.
            records: The dotted path of the list in a document.
            limit: The most rows to list. With 0, the reply has only the summary.
            only_failed: List only failed and errored trials.
            by_cause: Group the failures by cause. The groups take the place of the rows, and each has a few
                examples. They are the clusters of list_failures.
            format: It is detected if left out.
            levels: Labels for analyze_run, such as {"size": "6b"}.
            sample: The share of records to take.
            only_new: Skip records already read for this agent.
            replay: Keep each test's recorded tool results, so that running it writes nothing.
            max_cost_usd: The budget for judges.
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
        limit: int = ...,
        only_failed: bool = ...,
        by_cause: bool = ...,
        baseline: str | None = ...,
        graders: Iterable[Mapping[str, Any]] | None = ...,
    ) -> replies.RunReply:
        """Grade a run's stored outputs again with the current graders, expected values and corrections. It makes a new
        run and calls no agent. It reuses a judge's verdict where nothing has changed, and leaves the first run as
        it was.

        Args:
            wait_s: Seconds to wait for the run to end.
            detach: Keep running after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop the run once it has spent this. resume_run can continue it.
            judge_model: Use this model for every judge.
            skip_judges: Leave out judges, the graders that call a model.
            corrections: Whose corrections to apply. Default all.
            group_weights: How to weigh groups of reviewers. as-recorded, which is the default, gives a correction
                the weight that its group had when it was made. experts-only counts only the expert-only groups.
            k: The k of precision@k. Default 10. It applies to outputs that are lists.
            limit: The most rows to list. With 0, the reply has only the summary.
            only_failed: List only failed and errored trials.
            by_cause: Group the failures by cause. The groups take the place of the rows, and each has a few
                examples. They are the clusters of list_failures.
            baseline: What to compare with: a run, recorded or store:PATH#RUN.
            graders: Use these graders instead of the tests' own. The saved tests do not change.
        """

    async def correct(
        self,
        corrections: Iterable[Mapping[str, Any]] = ...,
        *,
        from_mlflow: Mapping[str, Any] | None = ...,
    ) -> replies.CorrectReply:
        """Record a reviewer's verdicts on trials. The run itself does not change. rescore applies them over the
        graders' verdicts, and calibrate_judge uses them as labels. A verdict can be on the whole trial, one
        grader's score, the tool calls, the answer, or items of a list. An author's newer verdict replaces their
        older one. If any correction is wrong, none is saved.

        Args:
            from_mlflow: Read the verdicts from a run that was exported to MLflow.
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
        """Measure how well a grader agrees with the verdicts recorded with correct. Label the trials in label_next in
        order, skipping none, to get a pass rate corrected for the grader's mistakes. After you tune a judge, trust
        the figures in kept_aside. It gives the agreement, Cohen's kappa, the true positive and true negative rates
        (TPR and TNR), and the trials where the two disagree. It calls no model.

        Args:
            suggest: How many random trials to offer for labelling.
            limit: How many disagreements to list.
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
        """Add the tests that failed in a run to a regression suite, which is a suite that must keep passing. No test
        is added twice. With corrected, it makes new tests from the corrected trials instead. Each has its recording
        and its corrections, and can be run with baseline="recorded".

        Args:
            suite: It is created if it is new. A new suite is a regression suite.
            trials: Default: the failed ones.
            cluster: Take only this cluster of list_failures.
            corrected: Make new tests from the corrected trials instead. Each keeps its recording.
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
        """Rank the agents, models or matrix variants of one or more runs on the tests that they share. It says which
        cannot be told apart, which factors matter, and which give the best quality for their cost. The reply has a
        scorecard for each variant, a repeated-measures ANOVA of the factors (levels), pairwise contrasts, and the
        Pareto front of cost and quality. The composite score is 0.7 times the pass rate plus 0.3 times pass^k, the
        chance that all k repetitions of a test pass.

        Args:
            runs: Each id may be RUN_ID/VARIANT.
            metric: Rank by this score, cost_usd or latency_ms. Default: the pass rate.
            per_grader: Repeat the analysis for each grader.
            offset: How many contrasts to skip.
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
        """Explain why a run failed. It groups trials that fail in the same way into clusters, marks each as new or
        recurring, and then lists the trials. limit=0 gives only the clusters. Clusters are ranked by how much more
        common they are among failures than among passes. Each trial is shown with the step where it first differs
        from a passing trial of its test. promote takes a cluster's id. It calls no model.

        Args:
            cursor: The previous page's next_cursor.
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
        """Say whether a change helped, by comparing two runs test by test. The verdict is better, worse or undecided.
        Undecided does not mean equal, and the reply says how many tests would settle it. It also lists the tests
        that broke. The reply has the difference (delta) with its 95% interval and p-value, the tests that are only
        flaky, every score, the tags that changed, how the outputs differ, cost and latency, the diff of the two
        agents, and anything that makes the comparison unfair.

        Args:
            baseline: RUN_ID or RUN_ID/VARIANT. Default: the candidate's own baseline.
            candidate: The run with the change.
            metric: Decide by this score, cost_usd or latency_ms. Default: the pass rate.
            paired: Use false if the runs had different inputs, as in an A/B test.
            limit: How many changed tests to list.
        """

    async def check_gate(
        self,
        run_id: str,
        policy: str | Mapping[str, Any],
        *,
        baseline: str | None = ...,
        full: bool = ...,
    ) -> replies.Gate:
        """Check a run against a release policy. The verdict is pass, warn, fail or insufficient_evidence. Errors count
        against the run, and missing evidence never passes. The reply has the value and the threshold of each check.

        Args:
            run_id: RUN_ID or RUN_ID/VARIANT.
            policy: A saved policy's name, or checks such as {no_regressions: true, min_pass_rate: 0.9}, which
                describe(topic='policy') lists. Others are max_drop: 0.05, max_errors: 0, min_scores: {tone: 4} and
                tags: {safety: {min_pass_rate: 1}}.
            baseline: A run. Default: the run's own baseline.
            full: Add the run's summary and its comparison.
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
        """Record which version of an agent is in use. AGENT@pinned and baseline="pinned" then select it. A pin is for
        the whole project or for a segment of it, and the most specific pin wins. describe(topic=AGENT) shows the
        history of its pins.

        Args:
            segment: A group of users, such as company:acme/role:buyer. Default: the project.
            unpin: Remove this pin instead.
            gate: The arguments of a check_gate call that this version must pass. Its run must be of this version.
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
        """Write a run or a suite to a file. A run can be html, markdown, junit, csv, jsonl or mlflow. A suite can be
        csv, jsonl, mlflow, harbor, cases or yaml. With neither, yaml writes all definitions. Held-out tests are
        left out. html is one report that works offline, and markdown suits a pull request. import_run reads jsonl
        back. cases writes a folder for each test, and yaml has the form of evalwright.yaml. The reply gives the
        file's path.

        Args:
            baseline: A run to compare with, in html or markdown.
            gates: Saved policies to show in markdown.
            title: The report's title.
            overview: Text under the title.
            path: A path in the project, or s3://. Default: under .evalwright/exports.
            overwrite: Allow replacing an existing file. An html or junit report that Evalwright wrote is replaced
                without it.
        """

class SyncMethods:
    _thread: LabThread

    def describe(
        self,
        topic: str | None = ...,
        *,
        kind: Literal["agent", "test", "grader", "suite", "tool", "group", "policy", "matrix", "operation", "reply"] | None = ...,
        offset: int = ...,
    ) -> replies.Description:
        """Get the schema and an example of an agent kind, a grader type or a test. Call it before you write a spec
        that you are unsure of. It also explains any tool in full, and shows anything saved. With no topic, it lists
        the topics. For something saved, it gives the spec and the versions. For a tool, it gives every argument
        with its limits, and the fields of the reply. A type that a reply holds, such as Summary, is a topic too.

        Args:
            topic: A listed topic, a tool, a type in a reply, or a saved name[@version]. The listed topics are the
                agent kinds, the grader types, the backends, and others such as test, workspace, config and policy.
            kind: Chooses between things that have the same name. operation means one of Evalwright's own tools, and
                reply means a type in their replies.
            offset: Where to continue in a very long spec.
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
        """Find problems before a run: missing keys, programs or files, a damaged store, and weak tests, such as those
        that pass a wrong answer. It saves no run. It finds graders and templates that do not fit their tests,
        graders that fail the reference answer, duplicate tests and more. With agent, it makes one real call to see
        that the agent can be reached and that its reply is well formed. It calls no judge unless you give
        max_cost_usd.

        Args:
            agent: Also call this agent once, on its first test.
            suite: Check this suite, not the agent's linked tests.
            controls: Check each workspace test with its solution, and with an agent that does nothing.
            max_cost_usd: A budget that lets the controls call judges.
        """

    def load_config(
        self,
        path: str | PathLike[str] = ...,
        *,
        dry_run: bool = ...,
    ) -> replies.Loaded:
        """Save everything that evalwright.yaml defines. Call it after each edit to that file or to the test files that
        it imports. describe(topic='config') has the format. It saves agents, graders, suites, links, matrices and
        gates. If any of them is wrong, nothing is saved.

        Args:
            dry_run: Say what would change, and store nothing.
        """

    def save_agent(
        self,
        name: str,
        spec: Mapping[str, Any],
    ) -> replies.SavedReply:
        """Save the app or model to test, which is called an agent. A changed spec adds a version. List its code and
        prompt files in sources, so that edits to them add versions too. Give secrets as ${VAR} or in api_key_env,
        never by value. An agent is a model, an HTTP endpoint, a command, a Python function, Claude Code or a flow
        of these. describe(topic=KIND) has the full schema of each.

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
        """Create or replace tests by name. A test needs a grader to pass or fail. Grader types include equals,
        contains, regex, numeric, json_schema, tool_calls, judge and python, and describe(topic=TYPE) has the
        options of each. Others are similarity, json_path, end_state, pairwise, limits and command, and describe
        lists them all. A grader's value defaults to the test's expected. A test without a grader is ungraded. If
        any test is wrong, none is saved.

        Args:
            suite: Add them to this suite, which is created if it is new.
        """

    def save_definition(
        self,
        kind: Literal["grader", "suite", "policy", "tool", "group"],
        name: str,
        spec: Mapping[str, Any],
    ) -> replies.SavedReply:
        """Save a grader that tests share as {use: NAME}, a suite, a release policy, a tool for flows, or a group of
        reviewers. A changed spec adds a version. After you change a grader, rescore applies it to stored results. A
        group sets the weight of its members' corrections.

        Args:
            spec: A grader is {type, ...}, a suite is {type?, tests?: [names]}, and describe(topic=KIND) has the
                others. A tool is {target} or {mcp}.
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
        """Read a file's records into a suite, as tests. It recognises common column names and other eval tools' files.
        Otherwise, use mapping to set name, input, messages, expected, choices, tags, vars or vars.NAME. If any
        record is wrong, nothing is saved. A test cannot pass if it has another tool's check that could not be
        converted. A record without a name gets one from its input, so importing again changes only what differs.

        Args:
            path: A CSV, TSV, xlsx, JSON(L), YAML or Parquet file, a folder, a wildcard or an s3:// address. A file
                may be compressed as .gz.
            suite: The suite to fill. Default: the file's name. The extension is left off, and tests are named
                SUITE/NAME.
            mapping: Each field's column or dotted path, as in {"input": "question"}.
            graders: Graders to add to every record. A record keeps its own too.
            encoding: The text encoding, if it is not detected. It is taken from the byte-order mark, or else is
                UTF-8, or else cp1252.
            header: If false, columns are named "0", "1" and so on.
            records: The dotted path of the list in a document.
            format: It is detected if left out.
            holdout: The share of tests to hold out. The same ones are chosen each time.
            dry_run: Show the mapping and the first tests, and store nothing.
        """

    def link_tests(
        self,
        agent: str,
        *,
        tests: list[str] | tuple[str, ...] | None = ...,
        suite: str | None = ...,
    ) -> replies.Linked:
        """Choose the tests, or a whole suite, that start_run uses for this agent by default. Tests that join a linked
        suite later are run too. Linking twice is harmless. The numbers in the reply count tests.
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
        """List saved tests by agent, suite, tag or text. Use compact=false before you edit one, since save_tests
        replaces the whole spec. A compact row has the start of the input and the types of the graders.

        Args:
            cursor: The previous page's next_cursor.
            q: Text to find in the name or the spec.
            archived: List the archived ones instead.
            agent: Only the tests linked to this agent.
            compact: If false, each test's whole spec is given.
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
        """List what is saved of one kind. describe(topic=NAME) gives the spec and versions of one.

        Args:
            cursor: The previous page's next_cursor.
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
        """Hide something saved from lists and new runs, or bring it back with restore. Nothing is deleted. Its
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
        limit: int = ...,
        only_failed: bool = ...,
        by_cause: bool = ...,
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
        """Run an agent on its linked tests, or on the given tests, suites or tags. It can cost money, so try dry_run
        first and set max_cost_usd. It returns a run_id at once unless you pass wait_s. Add only_failed or by_cause
        for a short reply. The run goes on in the background, and get_run reads it. agents or models compare several
        on the same tests. Use repetitions for an agent whose answers vary. If the agent's source files were edited,
        a new version of it is saved first.

        Args:
            agent: A name, or name@version.
            wait_s: Seconds to wait for the run to end.
            detach: Keep running after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop the run once it has spent this. resume_run can continue it.
            judge_model: Use this model for every judge.
            skip_judges: Leave out judges, the graders that call a model.
            corrections: Whose corrections to apply. Default all.
            group_weights: How to weigh groups of reviewers. as-recorded, which is the default, gives a correction
                the weight that its group had when it was made. experts-only counts only the expert-only groups.
            k: The k of precision@k. Default 10. It applies to outputs that are lists.
            repetitions: How many times to run each test. Default 1.
            seeds: Run each test once with each seed. The seed is sent to the agent.
            concurrency: How many trials run at once.
            timeout_s: The time limit of each trial.
            retries: How often to retry an outage. A wrong answer is never retried.
            max_steps: Replaces the agent's own limit.
            reads: Whether read-only tools really run in a replay. Tools that write never do.
            reuse: Reuse earlier outputs where the agent and input are unchanged.
            reuse_calls: Reuse captured model calls up to the first that differs. The agent needs capture.
            allow_live_tools: Allow a replay in which tools really run, even those that write.
            run_key: Create an OpenRouter key with a spending limit for this run.
            limit: The most rows to list. With 0, the reply has only the summary.
            only_failed: List only failed and errored trials.
            by_cause: Group the failures by cause. The groups take the place of the rows, and each has a few
                examples. They are the clusters of list_failures.
            agents: Several agents or versions to compare. They run on the same tests.
            models: Run the agent once with each of these models.
            tests: Run these and any suites, not the linked tests.
            tags: Keep only the tests that have one of these tags.
            baseline: What to compare with: a run, agent@version, pinned, recorded or store:PATH#RUN.
            segment: The segment whose pinned versions to use.
            until_decided: Stop once the comparison with the baseline is decided.
            confirm: Rerun the tests that did worse than the baseline, to rule out chance.
            max_reruns: The most reruns for confirm. Without it, the limit is the run's own size, or 80 if that is
                more.
            matrix: Try every combination of spec values, as in {"params.temperature": [0, 1]}. Long values can have
                labels, as in {"system": {LABEL: text}}.
            preset: Take defaults from this matrix of evalwright.yaml.
            overrides: Other versions of a flow's parts, such as retriever@3.
            standings_every: Tell model agents of each other's progress every N steps.
            backend: Run on another system: {kind: harbor or evalhub, ...}. describe has the options of each.
            dry_run: Only check the plan and estimate its cost. Nothing is called or stored.
            cost_per_trial_usd: Your own figure for dry_run's estimate.
            idempotency_key: A repeated call with this key returns the same run.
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
        limit: int = ...,
        only_failed: bool = ...,
        by_cause: bool = ...,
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
        """Run an agent on its linked tests, or on the given tests, suites or tags. It can cost money, so try dry_run
        first and set max_cost_usd. It returns a run_id at once unless you pass wait_s. Add only_failed or by_cause
        for a short reply. The run goes on in the background, and get_run reads it. agents or models compare several
        on the same tests. Use repetitions for an agent whose answers vary. If the agent's source files were edited,
        a new version of it is saved first.

        Args:
            agent: A name, or name@version.
            wait_s: Seconds to wait for the run to end.
            detach: Keep running after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop the run once it has spent this. resume_run can continue it.
            judge_model: Use this model for every judge.
            skip_judges: Leave out judges, the graders that call a model.
            corrections: Whose corrections to apply. Default all.
            group_weights: How to weigh groups of reviewers. as-recorded, which is the default, gives a correction
                the weight that its group had when it was made. experts-only counts only the expert-only groups.
            k: The k of precision@k. Default 10. It applies to outputs that are lists.
            repetitions: How many times to run each test. Default 1.
            seeds: Run each test once with each seed. The seed is sent to the agent.
            concurrency: How many trials run at once.
            timeout_s: The time limit of each trial.
            retries: How often to retry an outage. A wrong answer is never retried.
            max_steps: Replaces the agent's own limit.
            reads: Whether read-only tools really run in a replay. Tools that write never do.
            reuse: Reuse earlier outputs where the agent and input are unchanged.
            reuse_calls: Reuse captured model calls up to the first that differs. The agent needs capture.
            allow_live_tools: Allow a replay in which tools really run, even those that write.
            run_key: Create an OpenRouter key with a spending limit for this run.
            limit: The most rows to list. With 0, the reply has only the summary.
            only_failed: List only failed and errored trials.
            by_cause: Group the failures by cause. The groups take the place of the rows, and each has a few
                examples. They are the clusters of list_failures.
            agents: Several agents or versions to compare. They run on the same tests.
            models: Run the agent once with each of these models.
            tests: Run these and any suites, not the linked tests.
            tags: Keep only the tests that have one of these tags.
            baseline: What to compare with: a run, agent@version, pinned, recorded or store:PATH#RUN.
            segment: The segment whose pinned versions to use.
            until_decided: Stop once the comparison with the baseline is decided.
            confirm: Rerun the tests that did worse than the baseline, to rule out chance.
            max_reruns: The most reruns for confirm. Without it, the limit is the run's own size, or 80 if that is
                more.
            matrix: Try every combination of spec values, as in {"params.temperature": [0, 1]}. Long values can have
                labels, as in {"system": {LABEL: text}}.
            preset: Take defaults from this matrix of evalwright.yaml.
            overrides: Other versions of a flow's parts, such as retriever@3.
            standings_every: Tell model agents of each other's progress every N steps.
            backend: Run on another system: {kind: harbor or evalhub, ...}. describe has the options of each.
            dry_run: Only check the plan and estimate its cost. Nothing is called or stored.
            cost_per_trial_usd: Your own figure for dry_run's estimate.
            idempotency_key: A repeated call with this key returns the same run.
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
        """Start one run for each agent, on its own linked tests. Each option, including max_cost_usd, applies to each
        run separately. Agents that cannot run are listed in skipped, with the reason.

        Args:
            agents: Default: every agent.
            wait_s: Seconds to wait for the run to end.
            detach: Keep running after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop the run once it has spent this. resume_run can continue it.
            judge_model: Use this model for every judge.
            skip_judges: Leave out judges, the graders that call a model.
            corrections: Whose corrections to apply. Default all.
            group_weights: How to weigh groups of reviewers. as-recorded, which is the default, gives a correction
                the weight that its group had when it was made. experts-only counts only the expert-only groups.
            k: The k of precision@k. Default 10. It applies to outputs that are lists.
            repetitions: How many times to run each test. Default 1.
            seeds: Run each test once with each seed. The seed is sent to the agent.
            concurrency: How many trials run at once.
            timeout_s: The time limit of each trial.
            retries: How often to retry an outage. A wrong answer is never retried.
            max_steps: Replaces the agent's own limit.
            reads: Whether read-only tools really run in a replay. Tools that write never do.
            reuse: Reuse earlier outputs where the agent and input are unchanged.
            reuse_calls: Reuse captured model calls up to the first that differs. The agent needs capture.
            allow_live_tools: Allow a replay in which tools really run, even those that write.
            run_key: Create an OpenRouter key with a spending limit for this run.
        """

    def get_run(
        self,
        run_id: str,
        *,
        wait_s: float = ...,
        limit: int = ...,
        cursor: str | None = ...,
        offset: int = ...,
        only_failed: bool = ...,
        by_cause: bool = ...,
        compact: bool = ...,
        breakdown: bool = ...,
        variant: str | None = ...,
        after_event: int | None = ...,
    ) -> replies.RunReply:
        """Get a run's status, its pass rate with a 95% interval, and its trials, worst first. A trial is one attempt
        at one test. An errored trial means that a provider or grader broke, and is left out of the pass rate. Use
        wait_s rather than polling. It works while the run is going, and calls no model. Use only_failed or by_cause
        to see what broke, and limit=0 for the counts alone.

        Args:
            wait_s: Seconds to wait for the run to end.
            limit: The most rows to list. With 0, the reply has only the summary.
            cursor: The previous page's next_cursor.
            only_failed: List only failed and errored trials.
            by_cause: Group the failures by cause. The groups take the place of the rows, and each has a few
                examples. They are the clusters of list_failures.
            compact: If false, rows have the output, the test and each grader's reasoning.
            breakdown: Add the summary by grader and by tag.
            variant: Show only this variant, which is one agent or model of the run.
            after_event: List events after this number, not rows. Start with 0, and then pass the reply's
                last_event.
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
        """Show one trial: the test, the transcript with its tool calls, and each grader's score and reasoning. Read it
        before you decide whether the agent or the test is wrong. Long messages are shortened, and step gives one of
        them whole.

        Args:
            step: Show only this message, in full (0 is the first, -1 the last).
            end_state: Show only the changes to the workspace, in full.
            grader: Show only this grader's score, in full. It is given as JSON text.
            offset: Where to continue in a very long text.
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
        """List runs, newest first, with their counts, names and notes. Use it to find a run_id or to pick up earlier
        work.

        Args:
            cursor: The previous page's next_cursor.
            agent: A name, or name@version.
            suite: Only runs with a test of this suite.
            has_failures: Whether any trial failed or errored.
            trend: Show one agent's comparable runs over time. The rows then have scores and latency.
        """

    def cancel_run(
        self,
        run_id: str,
        *,
        limit: int = ...,
        only_failed: bool = ...,
        by_cause: bool = ...,
    ) -> replies.RunReply:
        """Stop a run now. Finished results are kept, and resume_run can continue it. Calls that are in progress are
        ended and their processes are killed. Unfinished trials stay pending. A run that has already ended is left
        as it is.

        Args:
            limit: The most rows to list. With 0, the reply has only the summary.
            only_failed: List only failed and errored trials.
            by_cause: Group the failures by cause. The groups take the place of the rows, and each has a few
                examples. They are the clusters of list_failures.
        """

    def resume_run(
        self,
        run_id: str,
        *,
        wait_s: float = ...,
        detach: bool = ...,
        limit: int = ...,
        only_failed: bool = ...,
        by_cause: bool = ...,
        retry_errors: bool = ...,
        max_cost_usd: float | None = ...,
        concurrency: int | None = ...,
        run_key: Mapping[str, Any] | None = ...,
        max_reruns: int | None = ...,
    ) -> replies.RunReply:
        """Continue a run that was interrupted, cancelled, or stopped by its budget or by errors. Only the unfinished
        trials run. They use the agent, tests and graders as they were when the run started.

        Args:
            wait_s: Seconds to wait for the run to end.
            detach: Keep running after this server exits.
            limit: The most rows to list. With 0, the reply has only the summary.
            only_failed: List only failed and errored trials.
            by_cause: Group the failures by cause. The groups take the place of the rows, and each has a few
                examples. They are the clusters of list_failures.
            retry_errors: Also try errored trials again. Failed trials are never retried.
            max_cost_usd: A new budget, which includes what is already spent.
            max_reruns: A new limit for confirm, which includes earlier reruns.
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
        limit: int = ...,
        only_failed: bool = ...,
        by_cause: bool = ...,
        format: Literal["plain", "api", "messages", "inspect", "promptfoo", "ragas", "phoenix-experiment", "claude-stream", "claude-session", "otlp", "tempo", "jaeger", "spans", "phoenix", "langfuse", "harbor"] | None = ...,
        levels: Mapping[str, str | int | float | bool] = ...,
        sample: float | None = ...,
        only_new: bool = ...,
        replay: bool = ...,
        max_cost_usd: float | None = ...,
    ) -> replies.ImportRunReply:
        """Store outputs that were made elsewhere as a run, and grade them without calling an agent. It recognises
        other tools' results, logs and traces. Otherwise, use mapping to set a test's fields and output, transcript,
        context, passed, repetition, cost_usd or latency_ms. It also reads Evalwright's own jsonl exports. A
        transcript is a list of messages. passed becomes the verdict of a grader named "imported". Several records
        of one test are its repetitions.

        Args:
            path: A CSV, TSV, xlsx, JSON(L), YAML or Parquet file, a folder, a wildcard or an s3:// address. A file
                may be compressed as .gz.
            agent: A name for what made the outputs. It need not be a saved agent.
            wait_s: Seconds to wait for the run to end.
            name: A label for list_runs.
            note: Why this run was made.
            suite: The suite to fill. Default: the file's name. The extension is left off, and tests are named
                SUITE/NAME.
            mapping: Each field's column or dotted path, as in {"input": "question"}.
            graders: Graders to add to every record. A record keeps its own too.
            encoding: The text encoding, if it is not detected. It is taken from the byte-order mark, or else is
                UTF-8, or else cp1252.
            header: If false, columns are named "0", "1" and so on.
            records: The dotted path of the list in a document.
            limit: The most rows to list. With 0, the reply has only the summary.
            only_failed: List only failed and errored trials.
            by_cause: Group the failures by cause. The groups take the place of the rows, and each has a few
                examples. They are the clusters of list_failures.
            format: It is detected if left out.
            levels: Labels for analyze_run, such as {"size": "6b"}.
            sample: The share of records to take.
            only_new: Skip records already read for this agent.
            replay: Keep each test's recorded tool results, so that running it writes nothing.
            max_cost_usd: The budget for judges.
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
        limit: int = ...,
        only_failed: bool = ...,
        by_cause: bool = ...,
        baseline: str | None = ...,
        graders: Iterable[Mapping[str, Any]] | None = ...,
    ) -> replies.RunReply:
        """Grade a run's stored outputs again with the current graders, expected values and corrections. It makes a new
        run and calls no agent. It reuses a judge's verdict where nothing has changed, and leaves the first run as
        it was.

        Args:
            wait_s: Seconds to wait for the run to end.
            detach: Keep running after this server exits.
            name: A label for list_runs.
            note: Why this run was made.
            max_cost_usd: Stop the run once it has spent this. resume_run can continue it.
            judge_model: Use this model for every judge.
            skip_judges: Leave out judges, the graders that call a model.
            corrections: Whose corrections to apply. Default all.
            group_weights: How to weigh groups of reviewers. as-recorded, which is the default, gives a correction
                the weight that its group had when it was made. experts-only counts only the expert-only groups.
            k: The k of precision@k. Default 10. It applies to outputs that are lists.
            limit: The most rows to list. With 0, the reply has only the summary.
            only_failed: List only failed and errored trials.
            by_cause: Group the failures by cause. The groups take the place of the rows, and each has a few
                examples. They are the clusters of list_failures.
            baseline: What to compare with: a run, recorded or store:PATH#RUN.
            graders: Use these graders instead of the tests' own. The saved tests do not change.
        """

    def correct(
        self,
        corrections: Iterable[Mapping[str, Any]] = ...,
        *,
        from_mlflow: Mapping[str, Any] | None = ...,
    ) -> replies.CorrectReply:
        """Record a reviewer's verdicts on trials. The run itself does not change. rescore applies them over the
        graders' verdicts, and calibrate_judge uses them as labels. A verdict can be on the whole trial, one
        grader's score, the tool calls, the answer, or items of a list. An author's newer verdict replaces their
        older one. If any correction is wrong, none is saved.

        Args:
            from_mlflow: Read the verdicts from a run that was exported to MLflow.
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
        """Measure how well a grader agrees with the verdicts recorded with correct. Label the trials in label_next in
        order, skipping none, to get a pass rate corrected for the grader's mistakes. After you tune a judge, trust
        the figures in kept_aside. It gives the agreement, Cohen's kappa, the true positive and true negative rates
        (TPR and TNR), and the trials where the two disagree. It calls no model.

        Args:
            suggest: How many random trials to offer for labelling.
            limit: How many disagreements to list.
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
        """Add the tests that failed in a run to a regression suite, which is a suite that must keep passing. No test
        is added twice. With corrected, it makes new tests from the corrected trials instead. Each has its recording
        and its corrections, and can be run with baseline="recorded".

        Args:
            suite: It is created if it is new. A new suite is a regression suite.
            trials: Default: the failed ones.
            cluster: Take only this cluster of list_failures.
            corrected: Make new tests from the corrected trials instead. Each keeps its recording.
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
        """Rank the agents, models or matrix variants of one or more runs on the tests that they share. It says which
        cannot be told apart, which factors matter, and which give the best quality for their cost. The reply has a
        scorecard for each variant, a repeated-measures ANOVA of the factors (levels), pairwise contrasts, and the
        Pareto front of cost and quality. The composite score is 0.7 times the pass rate plus 0.3 times pass^k, the
        chance that all k repetitions of a test pass.

        Args:
            runs: Each id may be RUN_ID/VARIANT.
            metric: Rank by this score, cost_usd or latency_ms. Default: the pass rate.
            per_grader: Repeat the analysis for each grader.
            offset: How many contrasts to skip.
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
        """Explain why a run failed. It groups trials that fail in the same way into clusters, marks each as new or
        recurring, and then lists the trials. limit=0 gives only the clusters. Clusters are ranked by how much more
        common they are among failures than among passes. Each trial is shown with the step where it first differs
        from a passing trial of its test. promote takes a cluster's id. It calls no model.

        Args:
            cursor: The previous page's next_cursor.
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
        """Say whether a change helped, by comparing two runs test by test. The verdict is better, worse or undecided.
        Undecided does not mean equal, and the reply says how many tests would settle it. It also lists the tests
        that broke. The reply has the difference (delta) with its 95% interval and p-value, the tests that are only
        flaky, every score, the tags that changed, how the outputs differ, cost and latency, the diff of the two
        agents, and anything that makes the comparison unfair.

        Args:
            baseline: RUN_ID or RUN_ID/VARIANT. Default: the candidate's own baseline.
            candidate: The run with the change.
            metric: Decide by this score, cost_usd or latency_ms. Default: the pass rate.
            paired: Use false if the runs had different inputs, as in an A/B test.
            limit: How many changed tests to list.
        """

    def check_gate(
        self,
        run_id: str,
        policy: str | Mapping[str, Any],
        *,
        baseline: str | None = ...,
        full: bool = ...,
    ) -> replies.Gate:
        """Check a run against a release policy. The verdict is pass, warn, fail or insufficient_evidence. Errors count
        against the run, and missing evidence never passes. The reply has the value and the threshold of each check.

        Args:
            run_id: RUN_ID or RUN_ID/VARIANT.
            policy: A saved policy's name, or checks such as {no_regressions: true, min_pass_rate: 0.9}, which
                describe(topic='policy') lists. Others are max_drop: 0.05, max_errors: 0, min_scores: {tone: 4} and
                tags: {safety: {min_pass_rate: 1}}.
            baseline: A run. Default: the run's own baseline.
            full: Add the run's summary and its comparison.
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
        """Record which version of an agent is in use. AGENT@pinned and baseline="pinned" then select it. A pin is for
        the whole project or for a segment of it, and the most specific pin wins. describe(topic=AGENT) shows the
        history of its pins.

        Args:
            segment: A group of users, such as company:acme/role:buyer. Default: the project.
            unpin: Remove this pin instead.
            gate: The arguments of a check_gate call that this version must pass. Its run must be of this version.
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
        """Write a run or a suite to a file. A run can be html, markdown, junit, csv, jsonl or mlflow. A suite can be
        csv, jsonl, mlflow, harbor, cases or yaml. With neither, yaml writes all definitions. Held-out tests are
        left out. html is one report that works offline, and markdown suits a pull request. import_run reads jsonl
        back. cases writes a folder for each test, and yaml has the form of evalwright.yaml. The reply gives the
        file's path.

        Args:
            baseline: A run to compare with, in html or markdown.
            gates: Saved policies to show in markdown.
            title: The report's title.
            overview: Text under the title.
            path: A path in the project, or s3://. Default: under .evalwright/exports.
            overwrite: Allow replacing an existing file. An html or junit report that Evalwright wrote is replaced
                without it.
        """
