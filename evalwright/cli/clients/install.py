"""`evalwright install`: add the server and the skills to a project, for a coding agent."""

import hashlib
import json
import os
import shutil
import sys
import sysconfig
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalwright.cli.clients import client_configs, codex_variables
from evalwright.core.errors import Refusal, suggest
from evalwright.host import outputs
from evalwright.host.project import Project
from evalwright.server import skills

# Holds a digest of each skill file as it was last written, which tells an edited file from one that is merely old.
_RECORD = ".evalwright-skills.json"
# The plugin's launcher writes its own path to this file, in the environment that it builds.
_LAUNCHER_MARKER = "evalwright-launcher"
_CODEX_SETTINGS = {
    "startup_timeout_sec": 60,
    # Codex's default would end a call after a minute, and wait_s goes up to 1800.
    "tool_timeout_sec": 1860,
    "env_vars": list(codex_variables.PASSED_ON),
}


@dataclass(frozen=True)
class _Client:
    """A coding agent, and where in a project it looks for servers and skills."""

    config_file: str
    skills_folder: str
    markers: tuple[str, ...]
    """Files and folders that show that a project uses it."""
    next_step: str


_CLIENTS = {
    "claude": _Client(
        config_file=".mcp.json",
        skills_folder=".claude/skills",
        markers=(".claude", ".mcp.json", "CLAUDE.md"),
        next_step="Start Claude Code here, approve the server, and type /eval-setup.",
    ),
    "cursor": _Client(
        config_file=".cursor/mcp.json",
        skills_folder=".agents/skills",
        markers=(".cursor", ".cursorrules"),
        next_step="Enable the server in Cursor's MCP settings, and type /eval-setup.",
    ),
    "codex": _Client(
        config_file=".codex/config.toml",
        skills_folder=".agents/skills",
        markers=(".codex",),
        next_step="Start Codex here, trust the project, and type $eval-setup. "
        "Add any other variable that your app needs to env_vars: Codex passes on few.",
    ),
}


@dataclass
class _Plan:
    """The changes to make to a project's files. Everything is read and checked before anything is written."""

    project: Project
    files: dict[Path, bytes | None] = field(default_factory=dict)
    messages: list[str] = field(default_factory=list)

    def read(self, name: str) -> bytes | None:
        """A file's present content, or None if there is no such file."""
        try:
            return self.project.inside(name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise Refusal(f"cannot read {name}: {error.strerror}. Nothing was written.") from None

    def put(self, name: str, content: bytes | None) -> bool:
        """Plans to give a file this content, or with None to remove it. Returns whether that is a change."""
        if self.read(name) == content:
            return False
        self.files[self.project.inside(name)] = content
        return True

    def write(self) -> None:
        """Makes the changes. No file is replaced until every one has been drafted."""
        with ExitStack() as drafts:
            for path, content in self.files.items():
                if content is None:
                    continue
                draft = drafts.enter_context(outputs.staged(path))
                draft.write_bytes(content)
                if path.exists():
                    shutil.copymode(path, draft)
        for path, content in self.files.items():
            if content is None:
                path.unlink()


def install(project: Project, clients: list[str], *, force: bool) -> int:
    """Installs for the named clients, or else for those that the project uses. Returns the exit status.

    `force` replaces skills that the user has edited.
    """
    chosen = _choose_clients(project, clients)
    plan = _Plan(project)
    for name in chosen:
        _add_server(plan, name)
    for folder in dict.fromkeys(_CLIENTS[name].skills_folder for name in chosen):
        _add_skills(plan, folder, force=force)
    plan.write()
    next_steps = [_CLIENTS[name].next_step for name in chosen]
    print("\n".join(plan.messages + next_steps))
    return 0


def _choose_clients(project: Project, names: list[str]) -> list[str]:
    for name in names:
        if name not in _CLIENTS:
            raise Refusal(f"there is no client {name!r}. {suggest(name, _CLIENTS)}")
    if names:
        return list(dict.fromkeys(names))
    detected = [name for name, client in _CLIENTS.items() if _is_used(client, project)]
    if not detected:
        raise Refusal(f"{project.root} shows no sign of a coding agent. Name one: {', '.join(_CLIENTS)}.")
    return detected


def _is_used(client: _Client, project: Project) -> bool:
    return any((project.root / marker).exists() for marker in client.markers)


def _command() -> list[str]:
    """The command that starts this very installation, even without the shell's virtual environment."""
    marker = Path(sys.prefix, _LAUNCHER_MARKER)
    if marker.exists():
        return [os.fsdecode(marker.read_bytes())]
    if _is_always_on_path():
        return ["evalwright"]
    return [sys.executable, "-P", "-m", "evalwright"]


def _is_always_on_path() -> bool:
    """Whether PATH leads to this installation, and not merely because a virtual environment is active."""
    on_path = shutil.which("evalwright")
    if on_path is None:
        return False
    our_script = Path(sysconfig.get_path("scripts"), "evalwright")
    in_virtual_environment = Path(on_path).parent.with_name("pyvenv.cfg").exists()
    return Path(on_path).resolve() == our_script.resolve() and not in_virtual_environment


def _server_entry(client: str) -> dict[str, Any]:
    program, *arguments = _command()
    arguments.append("serve")
    if client == "codex":
        return {"command": program, "args": arguments, **_CODEX_SETTINGS}
    if client == "cursor":
        # Cursor does not start servers in the project's folder.
        arguments += ["--root", "${workspaceFolder}"]
    return {"type": "stdio", "command": program, "args": arguments}


def _add_server(plan: _Plan, client: str) -> None:
    config_file = _CLIENTS[client].config_file
    entry = _server_entry(client)
    content = plan.read(config_file) or b""
    try:
        text = content.decode("utf-8-sig")
        if client == "codex":
            new_text, existing = client_configs.add_to_toml(text, entry)
        else:
            new_text, existing = client_configs.add_to_json(text, entry, comments=client == "cursor")
    except (ValueError, RecursionError) as error:
        raise Refusal(f"cannot add the server to {config_file}: {error}. Nothing was written.") from None

    if existing is not None:
        plan.messages.append(f"{config_file}: has the server already, and was left as it is.")
        plan.messages += _entry_problems(plan.project, client, existing)
        return
    byte_order_mark = content.removesuffix(text.encode())
    plan.put(config_file, byte_order_mark + new_text.encode())
    caveat = ", by a path on this machine" if Path(entry["command"]).is_absolute() else ""
    plan.messages.append(f"{config_file}: added the server{caveat}.")


def _entry_problems(project: Project, client: str, entry: dict[str, Any]) -> list[str]:
    """What looks wrong with an entry that the user has already."""
    problems = []
    program = entry.get("command")
    # Only the client can expand a variable in the command.
    if isinstance(program, str) and "$" not in program and not project.program(program):
        problems.append(f"  Its command {program} was not found. Remove the entry and install again.")
    if client == "codex":
        missing = [key for key in ("tool_timeout_sec", "env_vars") if key not in entry]
        problems += [f"  It may need: {key} = {json.dumps(_CODEX_SETTINGS[key])}" for key in missing]
        if "env_vars" in entry and (withheld := codex_variables.withheld_by(entry)):
            problems.append(f"  These are set here, but will not reach it. Add to env_vars: {json.dumps(withheld)}")
    return problems


def _add_skills(plan: _Plan, folder: str, *, force: bool) -> None:
    record = _read_record(plan, f"{folder}/{_RECORD}")
    written: list[str] = []
    current: list[str] = []
    edited: list[str] = []
    for name, skill in skills.bundled().items():
        bundled = {file: path.read_bytes() for file, path in skill.files.items()}
        digests = record.get(name, {})
        # Files that an older version wrote are read too, so that those no longer bundled can be removed.
        installed = {file: plan.read(f"{folder}/{name}/{file}") for file in bundled | digests}
        has_edits = any(_is_edited(installed[file], bundled.get(file), digests.get(file)) for file in installed)
        if has_edits and not force:
            edited.append(name)
            continue
        changes = [plan.put(f"{folder}/{name}/{file}", bundled.get(file)) for file in installed]
        if any(changes):
            written.append(name)
        else:
            current.append(name)
        record[name] = {file: _digest(content) for file, content in bundled.items()}
    plan.put(f"{folder}/{_RECORD}", json.dumps(record, indent=1, sort_keys=True).encode() + b"\n")

    groups = {"wrote": written, "up to date:": current, "kept your edits (--force replaces them) to": edited}
    plan.messages += [f"{folder}: {label} {', '.join(names)}." for label, names in groups.items() if names]


def _is_edited(installed: bytes | None, bundled: bytes | None, recorded_digest: str | None) -> bool:
    """Whether a skill's file is neither what we ship nor what we last wrote."""
    if installed is None or installed == bundled:
        return False
    return _digest(installed) != recorded_digest


def _read_record(plan: _Plan, name: str) -> dict[str, dict[str, str]]:
    """The recorded digests, by skill and then by file."""
    content = plan.read(name) or b"{}"
    try:
        record = {skill: dict(digests.items()) for skill, digests in json.loads(content).items()}
    except (ValueError, AttributeError):
        return {}  # Then every skill that differs counts as edited.
    return {skill: _inside_skill(digests) for skill, digests in record.items()}


def _inside_skill(digests: dict[str, str]) -> dict[str, str]:
    """Leaves out paths that lead out of the skill's folder, since a recorded file may be removed."""
    return {file: digest for file, digest in digests.items() if file and ".." not in Path(file).parts}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
