"""Following a page of the guide as its reader would: each fenced block, in order, in one project.

| The block | What is done |
|---|---|
| Follows a sentence that ends with "as `NAME`:" | It is written to that file. |
| YAML that follows one that ends with "in `NAME`:" | Its top-level keys replace those of that file. |
| `sh` | It runs in the page's one shell. A command may fail only if the page shows that. |
| `python` | It runs as a script. |
| Has no language | Each line is a tool call, made by an MCP client. |
| `text` | It must be in what the block before it printed. `...` stands for anything. |

The page's run ids, in lines such as `run id: r_9audn8`, stand for the real ones from there on.
"""

import ast
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
import yaml
from mcp import Client

from evalwright.engine.lab import open_lab
from evalwright.host.project import Project
from evalwright.server.mcp_server import build_server
from support.docs.doc_snippets import CONSTANTS, FENCE
from support.processes.command_line import cli

_FILE = re.compile(r"\b(as|in)\s+`([\w./-]+)`:\s*\Z")
_RUN_ID = re.compile(r"^run id: r_(\w+)$", re.MULTILINE)
_FAILED = re.compile(r"--- a command exited with (\d+) ---\n")
_CALL = "--- evalwright was called ---\n"
_END = "--- end of block ---\n"

_PRELUDE = """
set -o pipefail
exec 3>&1
trap 'echo "--- a command exited with $? ---" >&3' ERR
"""
# Starting an interpreter is most of a command's cost. So the shell hands each `evalwright` command to this process,
# which runs the real `main` in a warm fork, and answers with its exit code.
_WARM_COMMAND = f"""
evalwright() {{
    printf '%s\\0' "$PWD" "$@" > "$EXCHANGE/words"
    env -0 > "$EXCHANGE/env"
    printf -- '{_CALL}' >&3
    local code
    read -r code < "$EXCHANGE/code"
    cat "$EXCHANGE/stderr" >&2
    cat "$EXCHANGE/stdout"
    return "$code"
}}
"""


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    text: str
    before: str
    """The prose since the block before."""
    shown: str = ""
    """The `text` block that follows it."""


def blocks_of(page):
    """The blocks of a page, each with the output that is shown for it."""
    matches = list(FENCE.finditer(page))
    assert 2 * len(matches) == len(re.findall(r"^[ >]*(?:```|~~~)", page, re.MULTILINE)), "a fence was not understood"
    blocks, end = [], 0
    for match in matches:
        line = page.count("\n", 0, match.start()) + 1
        block = Block(line, match[1], textwrap.dedent(match[2]), page[end : match.start()])
        end = match.end()
        if block.language == "text" and blocks and not blocks[-1].shown and not _FILE.search(block.before):
            blocks[-1] = replace(blocks[-1], shown=block.text)
        else:
            blocks.append(block)
    return blocks


def can_run(block):
    if _FILE.search(block.before):
        return not block.shown
    return block.language in ("sh", "python", "")


def assert_shown(shown, printed):
    """Each line of the page is a whole line of the output, in order. `...` stands for anything."""
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for line in filter(str.strip, shown.splitlines()):
        pattern = ".*".join(re.escape(part.strip()) for part in " ".join(line.split()).split("..."))
        assert any(re.fullmatch(pattern, actual) for actual in lines), f"{line!r} is not in:\n{printed}"


class Reader:
    """A reader with a shell open in `root`. `exchange` is a new folder outside the project.

    With `is_installed`, `evalwright` is whichever program is on PATH.
    """

    def __init__(self, root, exchange, env=None, *, is_installed=False):
        self._exchange = exchange
        self._ids = {}
        exchange.mkdir()
        os.mkfifo(exchange / "code")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._shell = subprocess.Popen(["bash"], cwd=root, env=env, text=True, start_new_session=True, **pipes)
        self.run(f"EXCHANGE={shlex.quote(str(exchange))}\n{_PRELUDE}")
        if not is_installed:
            self.run(_WARM_COMMAND)

    def close(self):
        """End the shell, and whatever the page left running in it."""
        os.killpg(self._shell.pid, signal.SIGKILL)
        self._shell.communicate()

    def follow(self, block):
        assert can_run(block), f"line {block.line}: this block cannot be run"
        text = self._with_real_ids(block.text)
        if named := _FILE.search(block.before):
            _write(self._folder() / named[2], text, is_part=named[1] == "in")
            return
        if block.language == "sh":
            printed = self.run(text)
        elif block.language == "python":
            printed = self.run(f"{shlex.quote(sys.executable)} -c {shlex.quote(text)}")
        else:
            printed = anyio.run(_call_tools, self._folder(), text)
        print(f"line {block.line}:\n{text}\n{printed}")

        for code in _FAILED.findall(printed):
            is_shown = f"exit code {code}" in block.shown or (code == "1" and "verdict: fail" in block.shown)
            assert is_shown, f"line {block.line}: the page does not show this failure:\n{printed}"
        new_ids = [found for found in _RUN_ID.findall(printed) if found not in self._ids.values()]
        page_ids = [found for found in _RUN_ID.findall(block.shown) if found not in self._ids]
        self._ids.update(zip(page_ids, new_ids, strict=False))
        assert_shown(self._with_real_ids(block.shown), printed)

    def run(self, commands):
        """Run commands in the shell, and return what they printed."""
        print(f"{{\n{commands}\n}} < /dev/null\necho {_END}", file=self._shell.stdin, flush=True)
        printed = ""
        while not printed.endswith(_END):
            line = self._shell.stdout.readline()
            assert line, f"the shell ended:\n{printed}"
            printed += line.removesuffix(_CALL)
            if line.endswith(_CALL):
                self._run_evalwright()
        return printed.removesuffix(_END)

    def _run_evalwright(self):
        folder, *words = (self._exchange / "words").read_text().split("\0")[:-1]
        env = dict(entry.split("=", 1) for entry in (self._exchange / "env").read_text().split("\0")[:-1])
        done = cli(folder, *words, env=env)
        (self._exchange / "stdout").write_text(done.stdout)
        (self._exchange / "stderr").write_text(done.stderr)
        (self._exchange / "code").write_text(f"{done.returncode}\n")

    def _folder(self):
        return Path(self.run("pwd").strip())

    def _with_real_ids(self, text):
        return re.sub(r"(?<=\b[rt]_)[a-z\d]{6}", lambda match: self._ids.get(match[0], match[0]), text)


def _write(file, text, *, is_part):
    if is_part:
        text = yaml.safe_dump(yaml.safe_load(file.read_text()) | yaml.safe_load(text), sort_keys=False)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


async def _call_tools(root, calls):
    replies = []
    async with open_lab(Project.at(root)) as lab, Client(build_server(lab)) as client:
        for statement in ast.parse(calls).body:
            call = statement.value
            arguments = {keyword.arg: eval(ast.unparse(keyword.value), dict(CONSTANTS)) for keyword in call.keywords}
            replies.append(await client.call_tool(call.func.id, arguments))
    assert not any(reply.is_error for reply in replies), replies
    return "\n".join(json.dumps(reply.structured_content, indent=2) for reply in replies)
