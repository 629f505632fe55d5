"""What a job holds: an excerpt of the store for one run, and the stored files of its agents, graders and tests."""

import base64
import json
import zlib
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

from evalwright import __version__
from evalwright.agents import parse_agent
from evalwright.agents.base import Agent
from evalwright.core.cases import TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.files.sources import Sources
from evalwright.core.jsontext import digest_bytes, dumps
from evalwright.engine.backends.evalhub.case_folders import split_test
from evalwright.engine.library.frozen_graders import Grading
from evalwright.host.secrets import Masker
from evalwright.storage import blobs, runs, trials
from evalwright.storage.copies import excerpts
from evalwright.storage.copies.excerpts import Excerpt
from evalwright.storage.migrations import MIGRATIONS
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

RELEASE = f"{__version__} (store format {len(MIGRATIONS)}, job format 1)"
"""What the sender of a job and its adapter must have in common."""


@dataclass
class Package:
    """All that an adapter needs to go on with a run."""

    excerpt: Excerpt
    files: dict[str, bytes]
    """The stored contents, by hash."""
    sources: dict[str, str]
    """The hash of each source file by its path. Where versions differ, it is that of the last variant."""
    secret_names: list[str]
    """The variables that the agents and graders read."""
    files_left_out: list[str] = field(default_factory=list)
    """The hashes of the files that the test data has."""
    tests_left_out: dict[str, str] = field(default_factory=dict)
    """For each test that the test data has, the hash that it has there, by the id of its version."""

    @classmethod
    async def read(cls, tx: Tx, run: Run) -> Self:
        excerpt = await excerpts.read(tx, run)
        gradings = await blobs.get(tx, {row["grading"] for row in excerpt["run_tests"]})
        all_sources: list[Sources] = []
        secret_names: set[str] = set()
        for grading in gradings.values():
            for frozen, grader in Grading.load(grading).graders:
                all_sources.append(frozen.sources)
                secret_names.update(grader.secret_names())
        variants = await runs.variants(tx, run)
        for number in await trials.variants_to_call(tx, run):
            agent = parse_agent(variants[number].spec)
            all_sources += [*_sources_of_steps(agent), variants[number].sources]
            secret_names.update(agent.secret_names())

        of_tests = [Sources.model_validate_json(row["sources"]) for row in excerpt["versions"]]
        hashes = {content_hash for sources in all_sources + of_tests for content_hash in sources.files.values()}
        by_path = {path: content_hash for sources in all_sources for path, content_hash in sources.files.items()}
        return cls(excerpt, gradings | await blobs.get(tx, hashes), by_path, sorted(secret_names))

    @property
    def run_ref(self) -> str:
        return str(self.excerpt["runs"][0]["ref"])

    @property
    def tests(self) -> int:
        return len(self.excerpt["versions"])

    @property
    def has_held_out_tests(self) -> bool:
        return any(row["holdout"] for row in self.excerpt["definitions"])

    def hashes_of_tests(self) -> set[str]:
        """The hashes of the tests and their files, which is all that test data can hold."""
        hashes = set()
        for row in self.excerpt["versions"]:
            shared, _ = split_test(json.loads(row["spec"]))
            hashes.add(digest_bytes(shared))
            hashes.update(Sources.model_validate_json(row["sources"]).files.values())
        return hashes

    def tests_with_fixtures(self) -> list[TestSpec]:
        """One test for each distinct workspace and simulated user."""
        specs = (json.loads(row["spec"]) for row in self.excerpt["versions"])
        distinct = {dumps([spec.get("workspace"), spec.get("user")]): spec for spec in specs}
        return [TestSpec.from_stored(spec) for spec in distinct.values()]

    def refuse_secrets(self, masker: Masker) -> None:
        """Refuse a package that has the value of a secret in it, since others can read a job."""
        paths = {content_hash: path for path, content_hash in self.sources.items()}
        for content_hash, content in self.files.items():
            _refuse_secret(masker, content.decode(errors="replace"), paths.get(content_hash, "a test's file or grader"))
        _refuse_secret(masker, dumps(self.excerpt), "a test, an agent or a stored transcript")

    def leave_out(self, available: Container[str]) -> None:
        """Take out the tests and the files whose hashes the job's test data has."""
        self.files_left_out = [content_hash for content_hash in self.files if content_hash in available]
        for content_hash in self.files_left_out:
            del self.files[content_hash]
        for row in self.excerpt["versions"]:
            shared, others = split_test(json.loads(row["spec"]))
            if (content_hash := digest_bytes(shared)) in available:
                self.tests_left_out[str(row["id"])] = content_hash
                row["spec"] = dumps(others)

    @property
    def left_out(self) -> set[str]:
        """The hashes of all that `leave_out` took."""
        return {*self.files_left_out, *self.tests_left_out.values()}

    def fill_in(self, contents: Mapping[str, bytes]) -> None:
        """Undo `leave_out`, with the contents of the test data."""
        if self.left_out - contents.keys():
            raise Refusal("it has changed since the job was submitted. resume_run submits a job for what it has now.")
        self.files |= {content_hash: contents[content_hash] for content_hash in self.files_left_out}
        for row in self.excerpt["versions"]:
            if content_hash := self.tests_left_out.get(str(row["id"])):
                row["spec"] = dumps(json.loads(contents[content_hash]) | json.loads(row["spec"]))

    async def write(self, tx: Tx) -> None:
        """Fill an empty store."""
        await blobs.put(tx, self.files)
        await excerpts.write(tx, self.excerpt)

    def encode(self) -> str:
        """The package as text: JSON with the files' sizes, a NUL and the files, all compressed."""
        sizes = {content_hash: len(content) for content_hash, content in self.files.items()}
        head = dumps(vars(self) | {"files": sizes}).encode()
        return base64.b64encode(zlib.compress(b"".join([head, b"\0", *self.files.values()]))).decode()

    @classmethod
    def decode(cls, text: str) -> Self:
        try:
            head, _, joined = zlib.decompress(base64.b64decode(text)).partition(b"\0")
            package = json.loads(head)
        except (ValueError, zlib.error) as error:
            raise Refusal(f"the job's package is damaged: {error}") from None
        files = {}
        start = 0
        for content_hash, size in package["files"].items():
            end = start + size
            files[content_hash] = joined[start:end]
            start = end
        return cls(**package | {"files": files})


def _sources_of_steps(agent: Agent) -> Iterator[Sources]:
    for step in agent.step_agents():
        yield from _sources_of_steps(step.agent)
        yield step.sources


def _refuse_secret(masker: Masker, text: str, where: str) -> None:
    if mask := masker.first_found(text):
        raise Refusal(f"{where} holds the value of {mask}, and others can read a job. Take it out.")
