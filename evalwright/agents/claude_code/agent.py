"""An agent that is headless Claude Code."""

import functools
import glob
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator

from evalwright.agents import routers
from evalwright.agents.base import Attempt
from evalwright.agents.capture import CapturingAgent
from evalwright.agents.claude_code.gateway import HiddenRounds, check_environment, check_settings, check_steps
from evalwright.agents.claude_code.session import CLOUD_SWITCHES, CREDENTIALS, ClaudeSession, open_session
from evalwright.agents.claude_code.turn import run_turn
from evalwright.core import jsontext
from evalwright.core.calls.observers import NO_OBSERVER
from evalwright.core.cases import Case
from evalwright.core.errors import Refusal, located, some
from evalwright.core.figures import figure
from evalwright.core.files.workspaces import WorkspaceSpec
from evalwright.core.last_user_message import with_last_user_text
from evalwright.core.messages import read_messages
from evalwright.formats.logs.claude.stream import StreamReader
from evalwright.formats.logs.claude.usage import PriceCall
from evalwright.host import processes, secrets, templates
from evalwright.host.checkout import Checkout
from evalwright.host.programs import Program, Word
from evalwright.host.project import Project
from evalwright.host.routers import KEY_VARIABLE, Account, OpenRouterUse, openrouter_url
from evalwright.host.source_files import matching
from evalwright.models.calls import AgentFault
from evalwright.models.costs import price_call

_HEADLESS_FLAGS = (
    "--print",
    "--output-format=stream-json",
    "--verbose",
    "--include-partial-messages",  # Only these have each call's final tokens.
    "--setting-sources=project,local",
)
_PLUGIN_DOT_FILES = ("**/.claude-plugin/*", "**/.mcp.json", "**/.lsp.json")
_RESERVED_FLAG = re.compile(
    r"--(output-format|input-format|session-id|resume|continue|plugin-dir|mcp-config)(=.*)?|-[rc]"
)


class ClaudeCodeAgent(CapturingAgent, Program):
    """Headless Claude Code, run in the trial's workspace on the test's input or on a /skill. It loads the
    plugins and MCP servers named here and the workspace's own settings, but none of the user's.
    With capture, a test can mock or replay its tools."""

    example: ClassVar[dict[str, Any]] = {
        "kind": "claude_code",
        "model": "sonnet",
        "allowed_tools": ["Bash(pytest *)"],
        "max_budget_usd": 0.5,
    }
    meters_itself: ClassVar[bool] = True
    confinable: ClassVar[bool] = True
    needs_workspace: ClassVar[bool] = True
    reports_messages: ClassVar[bool] = True
    obeys_max_steps: ClassVar[bool] = True
    routes_without_capture: ClassVar[bool] = True

    prompt: str | None = Field(None, description='A template for the first turn, such as "/kit:review {{ input }}".')
    system: Word | None = Field(
        None, description="A template for text to add to the end of Claude Code's system prompt."
    )
    model: Word | None = Field(
        None, description="The model's alias or full name. The models argument of start_run replaces it."
    )
    subagent_model: Word | None = Field(
        None, description="The model that every subagent uses, even one that asks for another."
    )
    plugin_dirs: list[Word] = Field(
        [], description="The project's plugin folders to load. Their files count as sources."
    )
    mcp_config: list[Word] = Field(
        [],
        description=(
            "The project's MCP config files to load. They count as sources, and can use ${EVALWRIGHT_PROJECT}."
        ),
    )
    allowed_tools: list[Word] = Field(
        [], description='Permission rules that allow tools, such as "Bash(git *)" or "mcp__shop".'
    )
    disallowed_tools: list[Word] = Field(
        [], description="Permission rules that deny tools, even if another rule allows them."
    )
    permission_mode: Literal["acceptEdits", "default", "dontAsk", "plan", "auto", "bypassPermissions"] = Field(
        "acceptEdits", description="Claude Code's permission mode. A call that would ask for permission is denied."
    )
    max_budget_usd: float | None = Field(
        None, gt=0, description="The most that one trial may cost. A trial that reaches it fails."
    )
    max_steps: int | None = Field(
        None, ge=1, description="The most model calls for one user turn. A trial that needs more fails."
    )
    program: Word = Field(
        "claude", description="The Claude Code program, as a name on PATH or a path from the project root."
    )
    args: list[Word] = Field([], description='More command-line arguments, such as ["--effort", "low"].')

    @field_validator("prompt", "system")
    @classmethod
    def _valid_template(cls, source: str | None) -> str | None:
        templates.check(source)
        return source

    @field_validator("args")
    @classmethod
    def _no_reserved_flags(cls, args: list[str]) -> list[str]:
        if reserved := [word for word in args if _RESERVED_FLAG.fullmatch(word)]:
            raise Refusal(
                f"{reserved[0]} is set by Evalwright. Plugins go in plugin_dirs, and MCP servers in mcp_config."
            )
        return args

    def known_model(self) -> str | None:
        return self.model or "claude"

    @property
    def spec_env(self) -> Mapping[str, str]:
        """Its `env`, and with `openrouter` the variables that send it there and keep Anthropic's keys away."""
        if not self.openrouter:
            return self.env
        return {
            "ANTHROPIC_BASE_URL": openrouter_url(routers.variables_of(self.env)).removesuffix("/v1"),
            "ANTHROPIC_AUTH_TOKEN": self.env.get(KEY_VARIABLE, f"${{{KEY_VARIABLE}}}"),
            "ANTHROPIC_API_KEY": "",
            "CLAUDE_CODE_OAUTH_TOKEN": "",
            **dict.fromkeys(CLOUD_SWITCHES, ""),
        } | self.env

    def _openrouter_account(self) -> Account | None:
        return routers.account_of_sdk(routers.variables_of(self.spec_env), routers.CLAUDE_CODE_VARIABLES)

    def openrouter_uses(self) -> list[OpenRouterUse]:
        account = self._openrouter_account()
        if account is None:
            return []
        from evalwright.agents.claude_code.openrouter import caveats

        options = self.openrouter_options
        preferences = options.preferences()
        warnings = caveats(has_unsent_pins=bool(preferences) and not self.capture, has_budget=bool(self.max_budget_usd))
        models = dict.fromkeys(filter(None, [self.model or "default", self.subagent_model, *options.models]))
        return [
            OpenRouterUse(account, name.partition("[")[0], preferences, frozenset({"tools"}), warnings)
            for name in models
        ]

    def why_no_fingerprint(self) -> str | None:
        return None if self.model else "it names no model"

    def credential_names(self) -> list[str]:
        return secrets.named_in(self.env)

    def secret_names(self) -> list[str]:
        return [*super().secret_names(), *CREDENTIALS, *([KEY_VARIABLE] if self.openrouter else [])]

    def source_patterns(self, project: Project) -> list[str]:
        for path in self.mcp_config:
            with located(f"mcp_config: {path}"):
                _check_mcp_config(project, path)
        for path in self.plugin_dirs:
            if not project.inside(path).is_dir():
                raise Refusal(f"plugin_dirs: there is no folder {path} under the project root {project.root}")
        return [*self.sources, *self.mcp_config, *self.plugin_dirs, *self._dot_patterns(project)]

    def _dot_patterns(self, project: Project) -> list[str]:
        """The patterns for plugins' manifests and servers. These are dot files, which a folder's pattern skips."""
        patterns = (f"{glob.escape(folder)}/{name}" for folder in self.plugin_dirs for name in _PLUGIN_DOT_FILES)
        return [pattern for pattern in patterns if matching(project, pattern)]

    def check_ready(self, checkout: Checkout) -> None:
        env = checkout.environment(self.spec_env)
        self._program(checkout, env)
        if self.openrouter and self._openrouter_account() is None:
            raise Refusal("openrouter is set, but env.ANTHROPIC_BASE_URL sends Claude Code elsewhere")
        if self.capture:
            check_environment(env)
        elif self.openrouter_options.quantizations:
            raise Refusal(
                "openrouter.quantizations needs capture: true. Without it, they are neither sent nor audited."
            )
        saved_patterns = checkout.sources.patterns
        new_patterns = [pattern for pattern in self._dot_patterns(checkout.project) if pattern not in saved_patterns]
        if new_patterns and saved_patterns:
            added = some(matching(checkout.project, new_patterns[0]))
            raise Refusal(
                f"{added} was added after this version was saved, and Claude Code would load it. Run the "
                "latest version."
            )
        checkout.check_command([*self.args, *self.env.values()])

    def _program(self, checkout: Checkout, env: dict[str, str]) -> str:
        if path := checkout.project.program(self.program, env.get("PATH")):
            return str(Path(path).absolute())
        raise Refusal(f"the program {self.program!r} was not found. Install Claude Code, or set program to its path.")

    def check_case(self, case: Case) -> None:
        if case.fixtures.tools:
            raise Refusal("Claude Code cannot be offered a test's tools. Serve them through mcp_config.")
        sandbox = WorkspaceSpec.parse(case.fixtures.workspace or {}).sandbox
        if sandbox and not sandbox.network and not self.capture:
            raise Refusal(
                'Claude Code must reach its model. Give it capture: true, or the workspace sandbox: {"network": true}.'
            )
        self._first_prompt(case)
        self._system(case)

    def _first_prompt(self, case: Case) -> str:
        if [message["role"] for message in case.messages] not in ([], ["user"]):
            raise Refusal("Claude Code cannot be given a chat history. Use input, with turns for later messages.")
        parts = case.messages_without_attachments[0].get("content") if case.messages else None
        if isinstance(parts, list) and any(isinstance(part, dict) and "text" not in part for part in parts):
            raise Refusal("Claude Code takes only text as input. Give images and documents as attachments.")
        text = case.input if self.prompt is None else _render(self.prompt, case)
        if not text or not text.strip():
            raise Refusal("the prompt is empty. Give the test an input, or the agent a prompt that uses its vars.")
        return text

    def _with_attached_paths(self, prompt: str, case: Case) -> str:
        """The first prompt with the paths of the attachments, unless its template has placed them."""
        if not case.attachments or "attachments" in templates.names(self.prompt):
            return prompt
        return "\n".join([prompt, "", "Attached files:", *case.attachments])

    def _system(self, case: Case) -> str | None:
        return None if self.system is None else _render(self.system, case)

    def _budget_left(self, session: ClaudeSession) -> float | None:
        if self.max_budget_usd is None:
            return None
        left_usd = self.max_budget_usd - session.spent_usd
        if left_usd <= 0:
            raise AgentFault("budget", f"earlier turns spent the budget of ${figure(self.max_budget_usd)}")
        return left_usd

    def _max_steps(self, trial: Attempt) -> int | None:
        return trial.settings.max_steps or self.max_steps

    def _arguments(self, trial: Attempt, session: ClaudeSession) -> list[str]:
        """The command line for one turn, after the program's name."""
        folder = trial.checkout.folder
        budget_usd = self._budget_left(session)
        options: list[tuple[str, object]] = [
            ("resume" if session.turns else "session-id", session.id),
            ("model", self.model),
            ("append-system-prompt", self._system(trial.case)),
            ("permission-mode", self.permission_mode),
            ("max-budget-usd", None if budget_usd is None else f"{budget_usd:.10g}"),
            ("max-turns", self._max_steps(trial)),
        ]
        options += [("allowedTools", rule) for rule in self.allowed_tools + session.permissions.rules]
        options += [("disallowedTools", rule) for rule in self.disallowed_tools]
        options += [("add-dir", Path(path).parent) for path in trial.case.attachments]
        options += [("plugin-dir", folder / path) for path in self.plugin_dirs]
        options += [("mcp-config", folder / path) for path in self.mcp_config]

        arguments = [*self.args, *_HEADLESS_FLAGS]
        # The strict flag would also switch off the servers that plugins bring.
        if not self.plugin_dirs:
            arguments.append("--strict-mcp-config")
        if not trial.case.converses:
            arguments.append("--no-session-persistence")
        return arguments + [f"--{name}={value}" for name, value in options if value is not None]

    async def act(self, trial: Attempt) -> None:
        session = await self._session(trial)
        spent_before_usd = session.spent_usd
        try:
            async with self.capturing(trial, self.spec_env) as gateway_variables:
                await self._run(trial, session, self._environment(trial) | gateway_variables)
        finally:
            session.spent_usd = max(session.spent_usd, spent_before_usd + trial.transcript.usage.known_cost_usd)

    def _environment(self, trial: Attempt) -> dict[str, str]:
        assert trial.workspace is not None
        env = {"CLAUDE_CODE_MAX_RETRIES": str(trial.settings.retries), **trial.checkout.environment(self.spec_env)}
        if self.subagent_model:
            # Without the second variable, a model that a subagent's definition or its call names would win.
            env |= {"CLAUDE_CODE_SUBAGENT_MODEL": self.subagent_model, "CLAUDE_CODE_SUBAGENT_MODEL_FORCE": "1"}
        return trial.workspace.fill_in(env) | {"EVALWRIGHT_PROJECT": str(trial.checkout.folder)}

    async def _session(self, trial: Attempt) -> ClaudeSession:
        """The trial's session, or a refusal if the next turn cannot run in it."""
        workspace = trial.workspace
        assert workspace is not None
        if "session" not in trial.memory:
            opening = open_session(self._environment(trial))
            trial.memory["session"] = await trial.state.stack.enter_async_context(opening)
        session: ClaudeSession = trial.memory["session"]
        if workspace.sandboxed and session.uses_login:
            raise Refusal(f"a sandbox cannot use Claude Code's login. Set one of {', '.join(CREDENTIALS)}.")
        if self.capture:
            check_settings(workspace.path)
        return session

    async def _run(self, trial: Attempt, session: ClaudeSession, env: dict[str, str]) -> None:
        """Answer one turn, in a process that has this environment."""
        workspace = trial.workspace
        assert workspace is not None
        checkout = trial.checkout
        if session.turns:
            prompt = trial.case.input or ""
        else:
            prompt = self._first_prompt(trial.case)
            session.apply_permissions(workspace.path)
            trial.transcript.begin(read_messages(with_last_user_text(trial.case.messages, prompt)))
            prompt = self._with_attached_paths(prompt, trial.case)
        command = [self._program(checkout, env), *self._arguments(trial, session)]
        command = workspace.confine(command, checkout, cwd=workspace.path, writable=[session.folder])
        price: PriceCall = functools.partial(price_call, price=self.price)
        route = None
        if account := self._openrouter_account():
            from evalwright.agents.claude_code import openrouter

            routed = await openrouter.RoutedCalls.of(trial, account, self.openrouter_options.preferences(), self.price)
            price = routed.price
            route = routed.route
            if trial.resources.run_key:
                env = openrouter.with_run_key(env, account, trial.resources.run_key)
        # With capture, the gateway tells of the calls.
        observer = NO_OBSERVER if self.capture else trial.observer
        reader = StreamReader(trial.transcript, resumed=session.turns > 0, price=price, route=route, observer=observer)
        hidden = None
        if self.capture and trial.case.fixtures.gives_results:
            hidden = HiddenRounds(self.current_turn(trial), budget_usd=self._budget_left(session))
        session.turns += 1
        try:
            child = await processes.Child.start(command, workspace.path, session.environment(env))
        except OSError as error:
            raise AgentFault("setup", f"cannot start {self.program}: {error.strerror}") from None
        await run_turn(child, prompt, reader=reader, trial=trial, session=session, hidden=hidden)
        if hidden:
            check_steps(trial.transcript, self._max_steps(trial))


def _render(template: str, case: Case) -> str:
    # A case is checked before it has a workspace.
    return templates.render(template, {"workspace": "WORKSPACE"} | case.variables())


def _check_mcp_config(project: Project, path: str) -> None:
    """Refuse a config file of the wrong shape, or one that holds a secret, since sources are stored."""
    config = jsontext.loads(project.file(path).read_bytes())
    servers = config.get("mcpServers") if isinstance(config, dict) else None
    if not isinstance(servers, dict) or not all(isinstance(server, dict) for server in servers.values()):
        raise Refusal('should be {"mcpServers": {NAME: {command, args} or {type, url}}}')
    for server in servers.values():
        for values in (server.get("env"), server.get("headers")):
            if isinstance(values, dict):
                secrets.refuse_literals({key: text for key, text in values.items() if isinstance(text, str)})
