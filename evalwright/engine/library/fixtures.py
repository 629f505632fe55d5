"""What a test sets up around an agent: checking it, storing it, and keeping its files current."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

from anyio import to_thread

from evalwright.agents.simulated_user import SimulatedUser
from evalwright.agents.tool_use.tool_specs import CannedResult, ToolDeclaration, check_distinct
from evalwright.core.cases import MAX_TURNS, TestSpec
from evalwright.core.errors import Refusal, located, some
from evalwright.core.files.sources import NO_FILES, Sources
from evalwright.core.files.workspaces import SolutionSpec, WorkspaceSpec
from evalwright.core.jsontext import dumps
from evalwright.core.messages import SYSTEM_ROLES, Message
from evalwright.core.spec import Spec, decoded
from evalwright.core.transcript import Transcript
from evalwright.engine.library.versions import RemoteProject
from evalwright.formats.logs.recorded import history_length, recorded
from evalwright.host import attachments, trust
from evalwright.host.checkout import Checkout
from evalwright.host.project import Project
from evalwright.host.secrets import Masker
from evalwright.host.workspaces import workspace
from evalwright.storage import blobs, definitions, transcripts, trials
from evalwright.storage.definitions import Draft, Version
from evalwright.storage.sqlite.transactions import Tx

MAX_CANNED_RESULTS = 1_000


class FixtureStore:
    """Checks and stores tests' fixtures, for the length of one transaction.

    Many tests may share a workspace, so it reads and checks each distinct one once.
    """

    def __init__(self, tx: Tx, project: Project) -> None:
        self._tx = tx
        self._project = project
        self._files: dict[str, Sources] = {}
        self._ready: set[str] = set()

    async def normalise(self, test: TestSpec) -> Sources:
        """Put the test into the form in which it is stored, and give the files that belong to its version."""
        if len(test.tool_results) > MAX_CANNED_RESULTS:
            raise Refusal(f"a test can have at most {MAX_CANNED_RESULTS:,} tool_results")
        if test.tools:
            test.tools = _stored_forms("tools", test.tools, ToolDeclaration.read)
            check_distinct([tool["name"] for tool in test.tools])
        if test.tool_results:
            test.tool_results = _stored_forms("tool_results", test.tool_results, CannedResult.parse)
        if test.user is not None:
            with located("user"):
                test.user = SimulatedUser.parse(test.user).stored()
        if test.recording is not None:
            with located("recording"):
                recording = await self._recording(test)
                if not test.has_input:
                    await self._take_input(test, recording)
                test.recording = as_recording(recording)
                if len(test.case().fixtures.script) > MAX_TURNS:
                    raise Refusal(f"it has more than {MAX_TURNS} user turns")
        _check_allowed(test)
        if test.solution is not None:
            test.solution = _stored_solution(test)
        if test.workspace is not None:
            with located("workspace"):
                test.workspace = WorkspaceSpec.parse(test.workspace).stored()
        return await self._files_of(test)

    async def _recording(self, test: TestSpec) -> Transcript:
        """The transcript that a test's recording stands for: a list of messages, a whole transcript or a trial's id."""
        recording = decoded(test.recording)
        if isinstance(recording, list):
            prompt = test.case().messages
            transcript = recorded({"transcript": recording}, prompt).transcript
            has_history = any(message["role"] == "assistant" for message in prompt)
            if has_history and history_length(transcript.messages, prompt) is None:
                raise Refusal("it should start with the test's messages, or their calls would count as recorded")
            return Masker().record(transcript)
        if isinstance(recording, dict):
            return Transcript.read(recording)
        _, trial = await trials.get(self._tx, recording)
        if trial.transcript_id is None:
            raise Refusal(f"{recording} has not run, so it has no transcript")
        return await transcripts.get(self._tx, trial.transcript_id)

    async def _take_input(self, test: TestSpec, recording: Transcript) -> None:
        """Give a test the input that its recording starts from."""
        reference = decoded(test.recording)
        prompt = recording.messages[: recording.prompt_length]
        if isinstance(reference, str):
            # A trial's transcript has what its agent's templates made of the input, so its test is the better source.
            _, trial = await trials.get(self._tx, reference)
            [version] = await definitions.by_version_ids(self._tx, [trial.version_id])
            await self.check_same_attachments(version)
            original = TestSpec.from_stored(version.spec)
            test.input, test.messages, test.vars = original.input, original.messages, original.vars
            test.choices = original.choices
            test.attachments = original.attachments
        if not test.has_input:
            test.input, test.messages = _opening(prompt)

    async def check_same_attachments(self, test: Version) -> None:
        """Refuse to make a test from a trial of this one, if the new test would get other files than the trial did."""
        hashes = await self._store_attachments(test.spec.get("attachments", []))
        if replaced := [path for path, content_hash in hashes.items() if test.sources.files.get(path) != content_hash]:
            raise Refusal(f"{some(replaced)} has changed since the trial of {test.name!r}, so run that test again")

    async def _files_of(self, test: TestSpec) -> Sources:
        """The files of a test's workspace and its attachments, as they are today."""
        files = NO_FILES
        if test.workspace is not None:
            with located("workspace"):
                files = await self._read_files(test.workspace)
        if not test.attachments:
            return files
        with located("attachments"):
            hashes = await self._store_attachments(test.attachments)
        return Sources(patterns=[*files.patterns, *test.attachments], files=files.files | hashes)

    async def _store_attachments(self, paths: Sequence[str]) -> dict[str, str]:
        hashes, contents = await to_thread.run_sync(attachments.read_files, self._project, paths)
        await blobs.put(self._tx, contents)
        return hashes

    async def store_present(self, paths: Sequence[str]) -> None:
        """Store those of an imported test's attachments that this project has. An export has only their hashes."""
        for path in paths:
            with suppress(Refusal):
                await self._store_attachments([path])

    async def _read_files(self, spec: dict[str, Any]) -> Sources:
        key = dumps(spec)
        if key not in self._files:
            files, contents = await to_thread.run_sync(workspace.read_files, self._project, WorkspaceSpec.parse(spec))
            await blobs.put(self._tx, contents)
            self._files[key] = files
        return self._files[key]

    async def refresh(self, version_ids: Sequence[int], pinned: Collection[int]) -> list[int]:
        """The version ids, with a new version for each test whose files were edited.

        Those in `pinned` were asked for by number, and stay as they are.
        """
        newer = {}
        unpinned = [version_id for version_id in version_ids if version_id not in pinned]
        for old in await definitions.with_sources(self._tx, unpinned):
            with located(f"test {old.name!r}"):
                files = await self._files_of(TestSpec.from_stored(old.spec))
            if files != old.sources:
                [saved] = await definitions.save(self._tx, "test", [Draft(old.name, old.spec, files)])
                newer[old.version_id] = saved.version_id
        return [newer.get(version_id, version_id) for version_id in version_ids]

    async def check_ready(self, test: TestSpec) -> None:
        if not (test.workspace or test.user):
            return
        key = dumps([test.workspace, test.user])
        if key not in self._ready:
            await to_thread.run_sync(check_fixtures, self._project, test)
            self._ready.add(key)


def check_fixtures(project: Project, test: TestSpec) -> None:
    """Refuse a test whose workspace or simulated user is not allowed, or could not run here."""
    _check_allowed(test)
    if isinstance(project, RemoteProject):
        # The worker that runs the trial checks its own machine.
        return
    if test.workspace:
        with located("workspace"):
            workspace.check_ready(project, WorkspaceSpec.parse(test.workspace))
    if test.user:
        with located("user"):
            SimulatedUser.parse(test.user).check_ready(Checkout(project, Sources()))


def _check_allowed(test: TestSpec) -> None:
    """Refuse fixtures that do what a restricted caller may not, such as starting a process."""
    if not trust.restricted():
        return
    if test.user:
        with located("user"):
            SimulatedUser.parse(test.user).check_allowed()
    with located("workspace"):
        spec = WorkspaceSpec.parse(test.workspace or {})
        if spec.setup or spec.teardown or spec.verify or spec.sandbox:
            trust.check_process()


def _stored_solution(test: TestSpec) -> dict[str, Any]:
    """A test's solution, checked. Its project files are not stored, since they are no part of what a run does."""
    with located("workspace"):
        spec = None if test.workspace is None else WorkspaceSpec.parse(test.workspace)
    with located("solution"):
        solution = SolutionSpec.parse(test.solution)
        solution.check_workspace(spec)
        if solution.command:
            trust.check_process()
    return solution.stored()


def as_recording(transcript: Transcript) -> dict[str, Any]:
    """A transcript in the form in which a test stores it."""
    return transcript.model_dump(mode="json", exclude_defaults=True, exclude={"stderr", "model_calls", "imported"})


def _opening(prompt: list[Message]) -> tuple[str | None, list[dict[str, Any]] | None]:
    """A recording's prompt as a test's input, or else as its messages. The system prompt was the recorded agent's."""
    history = [message for message in prompt if message.role not in SYSTEM_ROLES]
    if not any(message.role == "user" for message in history):
        raise Refusal("it starts with no user message, so the test needs input or messages")
    if any(message.tool_calls or message.role == "tool" for message in history):
        raise Refusal("its prompt has tool calls, so the test needs messages that give them")
    if len(history) == 1 and isinstance(history[0].content, str):
        return history[0].content, None
    return None, [{"role": message.role, "content": message.content} for message in history]


def _stored_forms(field: str, items: list[dict[str, Any]], parse: Callable[[Any], Spec]) -> list[dict[str, Any]]:
    stored = []
    for index, item in enumerate(items):
        with located(f"{field}[{index}]"):
            stored.append(parse(item).stored())
    return stored
