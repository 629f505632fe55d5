"""What runs inside a Harbor task: laying the workspace out at build time, and grading after the agent.

A package carries this module with the layers from `graders` down, so it imports nothing above them.
"""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import anyio
from pydantic import TypeAdapter

from evalwright import graders
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.files.sources import Sources
from evalwright.core.files.workspaces import WorkspaceSpec
from evalwright.core.messages import Message, read_messages
from evalwright.core.scores import Score, decide
from evalwright.core.settings import Settings
from evalwright.core.transcript import Fault, Transcript
from evalwright.formats.harbor.tasks import ANSWER, RECORD, VerifierPlan, VerifierResult, question
from evalwright.formats.harbor.trajectory import read_trajectory
from evalwright.graders.base import Context, JudgeCalls
from evalwright.graders.incomplete import no_answer_scores
from evalwright.host.folders import scratch_folder
from evalwright.host.processes import MAX_OUTPUT_BYTES
from evalwright.host.project import Project
from evalwright.host.resources import Resources
from evalwright.host.secrets import Masker
from evalwright.host.workspaces.file_changes import Scan
from evalwright.host.workspaces.workspace import Workspace

READ_WORKSPACE = tuple(name for name, grader in graders.GRADERS.items() if grader.evidence == "end_state")
"""The types of the graders that read the workspace."""


class TaskWorkspace(Workspace):
    """The workspace of a Harbor task. Its life spans three processes, and each calls one of these methods."""

    def lay_out(self) -> None:
        """In the export: write the files and the database."""
        self._lay_out()

    async def set_up(self) -> None:
        """In the image's build: run the setup commands, and save the state that the agent starts from."""
        for command in self.spec.setup:
            await self._run_step("setup", command)
        self._begin()
        (self.path.parent / "before.json").write_bytes(TypeAdapter(Scan).dump_json(self._before))

    def resume(self) -> None:
        """In the verifier: read that state back, to compare the end state with."""
        self._before = TypeAdapter(Scan).validate_json((self.path.parent / "before.json").read_bytes())
        if self.spec.database and not (self.path.parent / "before.db").is_file():
            raise Refusal("the copy of the database from before the trial is gone")


def workspace_of(test: TestSpec) -> WorkspaceSpec:
    """A test's workspace without a sandbox or a teardown: the container is the one, and makes the other needless."""
    return WorkspaceSpec.parse((test.workspace or {}) | {"sandbox": None, "teardown": []})


async def prepare(package: Path, home: Path) -> None:
    """Set the workspace up, while the image is built."""
    spec = WorkspaceSpec.parse(json.loads((package / "workspace.json").read_bytes()))
    # Its files are there already, from the package's archive.
    workspace = TaskWorkspace(spec, Sources(), {}, Project.at(package), home)
    await workspace.set_up()


async def verify(package: Path, home: Path, logs: Path) -> int:
    """Grade the trial, write the result into the logs, and return the exit code.

    Without a verdict there is no reward file, which Harbor reports as an error.
    """
    plan = VerifierPlan.model_validate_json((package / RECORD).read_bytes())
    try:
        transcript, scores = await _grade(plan, package=package, home=home, logs=logs)
    except (Refusal, OSError) as error:
        transcript = Transcript(fault=Fault(kind="setup", message=str(error)))
        scores = []
    decision = decide(transcript, scores)
    graded = VerifierResult(
        test=question(plan.test), outcome=decision.outcome, reason=decision.reason, scores=scores, transcript=transcript
    )
    (logs / "verifier" / RECORD).write_text(graded.to_json(), encoding="utf-8")
    print(f"{decision.outcome}: {decision.reason}".removesuffix(": "))
    if decision.outcome not in ("passed", "failed"):
        return 1
    reward = 1 if decision.outcome == "passed" else 0
    (logs / "verifier" / "reward.txt").write_text(f"{reward}\n")
    return 0


async def _grade(plan: VerifierPlan, *, package: Path, home: Path, logs: Path) -> tuple[Transcript, list[Score]]:
    test = TestSpec.parse(plan.test)
    parsed = [graders.parse_grader(frozen.spec) for frozen in plan.graders]
    masker = Masker(name for grader in parsed for name in grader.secret_names())
    needs_trajectory = any(grader.required and grader.needs_trajectory() for grader in parsed)
    transcript = _read_transcript(test, logs, asks_for_file=plan.asks_for_file, needs_trajectory=needs_trajectory)

    async def load_contents(hashes: Iterable[str]) -> dict[str, bytes]:
        return {key: (package / "contents" / key).read_bytes() for key in hashes}

    # The project is empty, so each grader runs from a snapshot of its own sources.
    async with scratch_folder("project-") as root:
        project = Project.at(root)
        if test.workspace is not None or any(grader.evidence == "end_state" for grader in parsed):
            contents = await load_contents(plan.files.files.values())
            workspace = TaskWorkspace(workspace_of(test), plan.files, contents, project, home)
            workspace.resume()
            transcript.end_state = await workspace.end_state(verify=transcript.fault is None)
        transcript = masker.record(transcript.with_reasoning_apart())
        if transcript.fault:
            return transcript, []
        resources = Resources(project, load_contents)
        scores = []
        try:
            for frozen, grader in zip(plan.graders, parsed, strict=True):
                context = Context(
                    test=test,
                    transcript=transcript,
                    resources=resources,
                    sources=frozen.sources,
                    settings=Settings(),
                    judge_calls=JudgeCalls(earlier={}) if grader.calls_models else None,
                )
                scores.append(masker.record(await graders.score(grader, frozen, context)))
        finally:
            await resources.aclose()
    return transcript, scores + no_answer_scores(parsed, transcript)


def _read_transcript(test: TestSpec, logs: Path, *, asks_for_file: bool, needs_trajectory: bool) -> Transcript:
    """The test's own prompt, and then what the agent did, from its trajectory and its answer file."""
    trajectory = read_trajectory(logs / "agent")
    transcript = Transcript()
    transcript.begin(read_messages(test.case().messages))
    if trajectory:
        transcript.extend(trajectory)
    else:
        # The agent ran, at a cost that is unknown.
        transcript.usage.add_call(None)
    answer = logs / ANSWER
    # A link could point at the expected value, which arrives only with the verifier.
    if os.path.isfile(answer) and answer.resolve() == answer:
        if answer.stat().st_size > MAX_OUTPUT_BYTES:
            transcript.fault = Fault(kind="malformed", message=f"the answer is over {MAX_OUTPUT_BYTES // 2**20} MiB")
            return transcript
        text = answer.read_bytes().decode("utf-8-sig", "replace")
        transcript.output = text.removesuffix("\n").removesuffix("\r")
        if not trajectory:
            transcript.messages.append(Message(role="assistant", content=transcript.output))
    elif asks_for_file and not trajectory:
        transcript.fault = Fault(kind="malformed", message=f"the agent wrote no /logs/{ANSWER}")
    if needs_trajectory and not trajectory:
        raise Refusal("a grader needs the agent's calls or turns, and the agent left no trajectory.json")
    return transcript


def main() -> None:
    """Run as `prepare PACKAGE HOME` or `verify PACKAGE HOME LOGS`."""
    command = sys.argv[1]
    paths = [Path(argument).resolve() for argument in sys.argv[2:]]
    try:
        if command == "prepare":
            package, home = paths
            anyio.run(prepare, package, home)
        else:
            package, home, logs = paths
            sys.exit(anyio.run(verify, package, home, logs))
    except Refusal as refusal:
        sys.exit(str(refusal))
