"""`evalwright install`."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import Client, StdioServerParameters
from support import REPO, User

from evalwright.cli.clients.client_configs import add_to_json
from evalwright.cli.clients.codex_variables import PASSED_ON
from evalwright.cli.clients.install import install
from evalwright.core.errors import Refusal
from evalwright.host.project import Project
from evalwright.server import skills

ALL = ("claude", "cursor", "codex")


@pytest.fixture
def add(root, capsys):
    def run(*clients, force=False):
        assert install(Project.at(root), list(clients), force=force) == 0
        return capsys.readouterr().out

    return run


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def test_every_client_gets_the_server_and_skills_and_a_second_time_changes_nothing(root, add):
    said = add(*ALL)
    assert all(f"{name}: added the server" in said for name in (".mcp.json", ".cursor/mcp.json", ".codex/config.toml"))
    codex = tomllib.loads((root / ".codex/config.toml").read_text())["mcp_servers"]["evalwright"]
    assert codex["tool_timeout_sec"] > 1800
    assert "OPENAI_API_KEY" in codex["env_vars"]
    for folder in (".claude/skills", ".agents/skills"):
        for name, path in skills.bundled()["eval-setup"].files.items():
            assert (root / folder / "eval-setup" / name).read_bytes() == path.read_bytes()
        assert {path.parent.name for path in (root / folder).glob("*/SKILL.md")} == set(skills.bundled())
    before = contents(root)
    said = add()
    assert (said.count("already"), said.count("up to date"), contents(root)) == (3, 2, before)


@pytest.mark.anyio
@pytest.mark.slow
async def test_the_written_command_serves_the_project_from_anywhere(root, add, tmp_path):
    add("cursor")
    entry = json.loads((root / ".cursor/mcp.json").read_text())["mcpServers"]["evalwright"]
    words = [word.replace("${workspaceFolder}", str(root)) for word in entry["args"]]
    put(tmp_path / "anyio.py", "raise SystemExit('a file of the user was imported')")
    server = StdioServerParameters(command=entry["command"], args=words, cwd=tmp_path, env={"PATH": os.defpath})
    async with Client(server) as client:
        await User(client, root).save_tests(tests=[{"name": "a", "input": "b"}])
    assert (root / ".evalwright/evalwright.db").exists()


@pytest.mark.parametrize("activated", [False, True])
def test_the_bare_name_is_written_only_if_it_outlives_the_shell(root, add, tmp_path, monkeypatch, activated):
    scripts = sysconfig.get_path("scripts")
    (tmp_path / "evalwright").symlink_to(f"{scripts}/evalwright")
    monkeypatch.setenv("PATH", scripts if activated else str(tmp_path))
    add("claude")
    entry = json.loads((root / ".mcp.json").read_text())["mcpServers"]["evalwright"]
    assert entry["command"] == (sys.executable if activated else "evalwright")


@pytest.mark.parametrize(
    ("client", "name", "head", "tail"),
    [
        ("claude", ".mcp.json", '{"x": {"mcpServers": {}}, "mcpServers": {', '"é": {"n": 1.10}}}'),
        ("claude", ".mcp.json", "\ufeff{", '\r\n\t"other": 1\r\n}\r\n'),
        ("cursor", ".cursor/mcp.json", '// "mcpServers": {\n{"mcpServers": /* { */ {', '"a": {"url": "h://x"},}}'),
        ("codex", ".codex/config.toml", '# mine\r\n[mcp_servers.a] # too\r\ncommand = "a"', ""),
    ],
)
def test_every_byte_of_a_config_is_kept(root, add, client, name, head, tail):
    (path := put(root / name, head + tail)).chmod(0o600)
    add(client)
    text = path.read_bytes().decode()
    assert (text.startswith(head), text.endswith(tail), path.stat().st_mode & 0o777) == (True, True, 0o600)
    assert text.count("\r\n") in (0, text.count("\n"))
    assert "has the server already" in add(client)


_KEYS = st.sampled_from(["mcpServers", "a", '"}', "//", "/*", ",]", "\\"])
_VALUES = st.recursive(_KEYS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner), max_leaves=4)
_OBJECTS = st.dictionaries(_KEYS, st.dictionaries(_KEYS, _VALUES, max_size=2), max_size=3)


@settings(max_examples=60)
@given(_OBJECTS, st.sampled_from([None, 2, "\t"]), st.booleans())
def test_any_json_config_gains_the_entry_and_nothing_else(document, indent, comments):
    text, _ = add_to_json(json.dumps(document, indent=indent), {"command": "c"}, comments=comments)
    servers = document.get("mcpServers", {}) | {"evalwright": {"command": "c"}}
    assert json.loads(text) == document | {"mcpServers": servers}


def test_an_existing_entry_is_the_users_own(root, add):
    text = '[mcp_servers."evalwright"]\ncommand = "/gone/evalwright"\nargs = ["serve", "--read-only"]\n'
    path = put(root / ".codex/config.toml", text)
    said = add(force=True)
    assert path.read_text() == text
    assert "/gone/evalwright was not found" in said
    assert "tool_timeout_sec = 1860" in said


def test_codex_passes_on_proxies_certificates_and_every_key_that_the_product_names(root, add):
    add("codex")
    passed_on = tomllib.loads((root / ".codex/config.toml").read_text())["mcp_servers"]["evalwright"]["env_vars"]
    source = " ".join(path.read_text() for path in REPO.glob("evalwright/models/**/*.py"))
    keys = set(re.findall(r'"([A-Z_]+_(?:API_KEY|AUTH_TOKEN))"', source))
    assert "GROQ_API_KEY" in keys
    assert keys | {"HTTPS_PROXY", "https_proxy", "NO_PROXY", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"} <= set(passed_on)


def test_an_older_codex_entry_is_told_which_variables_it_withholds(root, add, monkeypatch):
    text = """\
        [mcp_servers.evalwright]
        env_vars = ["OPENAI_API_KEY", {name = "XAI_API_KEY", source = "local"}]
        env = {NO_PROXY = "localhost"}
        """
    path = put(root / ".codex/config.toml", text)
    for name in PASSED_ON:
        monkeypatch.delenv(name, raising=False)
    for name in ("OPENAI_API_KEY", "XAI_API_KEY", "NO_PROXY"):
        monkeypatch.setenv(name, "private")
    assert "will not reach" not in add()
    for name in ("GROQ_API_KEY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "private")
    said = add()
    assert 'Add to env_vars: ["GROQ_API_KEY", "HTTPS_PROXY"]' in said
    assert "private" not in said and path.read_text() == text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (".mcp.json", "// no comments here\n{}", "line 1"),
        (".cursor/mcp.json", '{"mcpServers": {', "line 1"),
        (".cursor/mcp.json", '{"mcpServers": []}', "maps names to servers"),
        (".cursor/mcp.json", b"\xff\xfe{\0", "decode"),
        (".codex/config.toml", "[open\n", "line 1"),
        (".codex/config.toml", 'mcp_servers = {a = {command = "a"}}', "inline table"),
        (".agents", "a file", "cannot read"),
    ],
)
def test_a_file_that_cannot_take_the_server_stops_everything(root, add, name, content, message):
    put(root / name, content)
    before = contents(root)
    with pytest.raises(Refusal, match=f"{name}.*{message}|{message} {name}"):
        add(*ALL)
    assert contents(root) == before


def test_clients_must_be_known_and_files_inside_the_project(root, add, tmp_path):
    with pytest.raises(Refusal, match="Name one: claude, cursor, codex"):
        add()
    with pytest.raises(Refusal, match="cursor"):
        add("claude", "curser")
    (root / ".mcp.json").symlink_to(put(tmp_path / "shared.json", "{}"))
    with pytest.raises(Refusal, match="outside the project"):
        add("claude")


def test_old_skills_are_updated_and_edited_ones_need_force(root, add):
    add("claude")
    home = root / ".claude/skills"
    fresh = contents(home)
    record = json.loads((home / ".evalwright-skills.json").read_text())
    for name in ("SKILL.md", "dropped.md"):
        put(home / "eval-run" / name, "old")
        record["eval-run"][name] = hashlib.sha256(b"old").hexdigest()[:16]
    put(home / ".evalwright-skills.json", json.dumps(record))
    edited, own = put(home / "eval-setup/SKILL.md", "mine"), put(home / "eval-setup/notes.md", "mine too")
    for wanted in ("wrote eval-run.", "to eval-setup."):
        assert wanted in add("claude")
        assert edited.read_text() == "mine"
    assert "wrote eval-setup." in add("claude", force=True)
    assert contents(home) == fresh | {own: b"mine too"}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("codex"), reason="install @openai/codex from npm, as `make test-slow` does")
def test_real_codex_reads_its_config(root, add, tmp_path):
    add("codex")
    put(tmp_path / "home/.codex/config.toml", f'[projects."{root}"]\ntrust_level = "trusted"\n')
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home")}
    printed = subprocess.check_output(["codex", "mcp", "get", "evalwright", "--json"], cwd=root, env=env, timeout=60)
    entry = json.loads(printed)
    assert (entry["enabled"], entry["tool_timeout_sec"], entry["transport"]["args"][-1]) == (True, 1860, "serve")
    assert entry["transport"]["env_vars"] == list(PASSED_ON)
