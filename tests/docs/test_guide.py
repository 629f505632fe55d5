"""Every example of the README and the guide is run, and prints what its page shows. support/docs/guide.py says how."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import REPO, cli
from support.app_environments import apps_python
from support.docs import guide_models
from support.docs.guide import Reader, blocks_of, can_run
from support.plugins import EXAMPLE
from support.processes.forks import litellm_preloaded
from support.servers.anthropic_api import claude_env

from evalwright import __version__


@dataclass(frozen=True)
class Page:
    """What a page assumes of its reader. A page that is not listed below starts in an empty folder, with no model."""

    setup: str = ""
    """Commands that make the project that the page says it starts from."""
    model: Callable | None = None
    """The script of the model behind every provider's address."""
    needs_sdks: bool = False
    has_new_stores: bool = False
    """Each block is a CI job, which starts with no store."""
    programs: tuple[str, ...] = ()


INSTALLING = ("uv tool install", "claude plugin")
"""How the blocks start that are run in a clone, and not in the reader's project."""
PLUGINS = "plugins.md"
"""The page that is followed with an installed command. Its Python and TOML come from the package it installs."""

# A browser that loads the page, and then presses Ctrl-C in the viewer that opened it.
BROWSER = """
evalwright init
cat > browser <<'END'
#!/bin/sh
load='import sys; from urllib import request; request.build_opener(request.ProxyHandler({})).open(sys.argv[1])'
if python -c "$load" "$1"; then kill -INT $PPID; else kill -KILL $PPID; fi
END
chmod +x browser
export BROWSER="$PWD/browser"
"""
INHERITED = ("VIRTUAL_ENV", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY")
ENVIRONMENT_WITH_PIP = """
uv tool install .
uv pip install --python "$UV_TOOL_DIR/evalwright/bin/python" pip
source "$UV_TOOL_DIR/evalwright/bin/activate"
"""
PULL_REQUEST = f"""
cp '{REPO}/tests/support/apps/plain_app.py' .
cat > evalwright.yaml <<'END'
agents: [{{name: app, kind: python, target: "plain_app:answer", sources: [plain_app.py], capture: true}}]
suites: [{{name: smoke, tests: [{{name: hello, input: Hello, graders: [{{type: contains, value: Hello}}]}}]}}]
links: {{app: [smoke]}}
END
commit() {{ git -c user.name=test -c user.email=test@example.com commit -qam "$1" && git rev-parse HEAD; }}
git init -q && git add .
BASE_COMMIT=$(commit base)
echo "# An edit" >> plain_app.py
HEAD_COMMIT=$(commit head)
"""

PAGES = {path.name: path for path in [REPO / "README.md", *sorted(REPO.glob("docs/guide/*.md"))]}
NEEDS = {
    "README.md": Page(
        setup=f"cp '{REPO}/examples/framework-app/shop.py' .",
        model=guide_models.careless_shop,
        needs_sdks=True,
    ),
    "your-app.md": Page(model=guide_models.shop, needs_sdks=True),
    "rag.md": Page(model=guide_models.help_desk, needs_sdks=True),
    "classification.md": Page(model=guide_models.ticket_router),
    "extraction.md": Page(model=guide_models.invoice_reader),
    "mcp-server.md": Page(model=guide_models.shop),
    "skill.md": Page(model=guide_models.changelog_writer, programs=("claude",)),
    "judges.md": Page(model=guide_models.refund_judge),
    "comparing.md": Page(model=guide_models.ticket_router),
    "moving.md": Page(model=guide_models.translator),
    "ci.md": Page(setup=PULL_REQUEST, model=guide_models.echo_with_key, has_new_stores=True, programs=("git", "jq")),
    "viewer.md": Page(setup=BROWSER),
    "python.md": Page(setup="evalwright init"),
    "pytest.md": Page(setup="evalwright init"),
}


def blocks_on(name):
    return blocks_of(PAGES[name].read_text())


def own_blocks(name):
    """The blocks of a page that are run in the reader's project, with the command of this checkout."""
    return [] if name == PLUGINS else [block for block in blocks_on(name) if not block.text.startswith(INSTALLING)]


def installing_blocks():
    found = [(name, block) for name in PAGES for block in blocks_on(name) if block.text.startswith(INSTALLING)]
    return [pytest.param(block, id=f"{name}-{block.text.split()[0]}") for name, block in found]


def is_from_example_plugin(block):
    files = {"python": "evalwright_example_plugin.py", "toml": "pyproject.toml"}
    return block.language in files and block.text in (EXAMPLE / files[block.language]).read_text()


@pytest.fixture(scope="module")
def warm_litellm():
    with litellm_preloaded():
        yield


@pytest.fixture
def reader(root, tmp_path):
    with closing(Reader(root, tmp_path / "exchange")) as reader:
        yield reader


def follow(reader, page):
    for block in blocks_of(page):
        reader.follow(block)


@pytest.mark.slow
@pytest.mark.usefixtures("warm_litellm")
@pytest.mark.parametrize("name", [name for name in PAGES if own_blocks(name)])
def test_a_page_does_what_it_shows(name, root, tmp_path, provider, monkeypatch):
    needs = NEEDS.get(name, Page())
    for program in needs.programs:
        if not shutil.which(program):
            pytest.skip(f"install {program} on PATH, or use `make test-slow`")
    if needs.needs_sdks:
        (root / ".venv").symlink_to(Path(apps_python()).parent.parent)
    provider.script = needs.model or guide_models.absent
    env = provider.env | {name: os.environ[name] for name in INHERITED}
    env |= {
        "HOME": str(tmp_path),
        "PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    for variable, value in env.items():
        monkeypatch.setenv(variable, value)

    with closing(Reader(root, tmp_path / "exchange", env)) as reader:
        follow(reader, f"```sh\n{needs.setup or 'true'}\n```")
        for block in own_blocks(name):
            if needs.has_new_stores:
                shutil.rmtree(root / ".evalwright", ignore_errors=True)
            reader.follow(block)
    assert bool(provider.requests) == bool(needs.model)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A copy of the files that git tracks, as they are now."""
    folder = tmp_path_factory.mktemp("clone")
    for name in subprocess.check_output(["git", "ls-files", "-z"], cwd=REPO, text=True).split("\0")[:-1]:
        if (REPO / name).is_file() and not name.startswith("tests/"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPO / name, folder / name)
    return folder


@pytest.fixture(scope="module")
def uv_env(tmp_path_factory):
    """An environment that has no `evalwright` until uv installs it, in a temporary folder."""
    if not shutil.which("uv"):
        pytest.skip("needs uv on PATH, as `make test-slow` provides")
    tools = tmp_path_factory.mktemp("tools")
    (tools / "bin").mkdir()
    (tools / "bin/uv").symlink_to(shutil.which("uv"))
    others = [folder for folder in os.get_exec_path() if not Path(folder, "evalwright").exists()]
    return {name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "PYTHONPATH")} | {
        "UV_TOOL_DIR": str(tools),
        "UV_TOOL_BIN_DIR": str(tools / "bin"),
        "UV_PYTHON": sys._base_executable,
        "PATH": os.pathsep.join([str(tools / "bin"), *others]),
    }


@pytest.mark.slow
@pytest.mark.parametrize("block", installing_blocks())
def test_installing_works_as_written(block, clone, uv_env, server, tmp_path):
    if block.text.startswith("claude"):
        env = claude_env(server, tmp_path)
        check, wanted = "claude plugin list", "evalwright@evalwright"
    else:
        env = uv_env
        check, wanted = "evalwright --version", f"evalwright {__version__}"
    with closing(Reader(clone, tmp_path / "exchange", env, is_installed=True)) as reader:
        reader.follow(block)
        assert wanted in reader.run(f"cd '{tmp_path}' && {check}")


@pytest.mark.slow
def test_the_page_on_plugins_does_what_it_shows(clone, uv_env, tmp_path):
    with closing(Reader(clone, tmp_path / "exchange", uv_env, is_installed=True)) as reader:
        # The page starts from an active environment that has Evalwright and pip.
        follow(reader, f"```sh\n{ENVIRONMENT_WITH_PIP}\n```")
        assert reader.run("command -v pip").startswith(uv_env["UV_TOOL_DIR"])
        for block in blocks_on(PLUGINS):
            if not is_from_example_plugin(block):
                reader.follow(block)


@pytest.mark.parametrize("name", PAGES)
def test_every_block_is_run_or_is_the_output_of_one_that_is(name):
    """The three tests above share out all the blocks, so a block that can be run is run."""
    stray = [block for block in blocks_on(name) if not can_run(block)]
    assert [block.line for block in stray if not (name == PLUGINS and is_from_example_plugin(block))] == []


def test_only_pages_that_exist_are_listed():
    assert NEEDS.keys() <= PAGES.keys()


def test_the_index_lists_the_whole_manual():
    index = REPO / "docs/README.md"
    listed = {index.parent / link for link in re.findall(r"\]\(([\w/-]+\.md)\)", index.read_text())}
    assert listed == set(REPO.glob("docs/**/*.md")) - {index}


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```sh\necho a\n```\n```text\nb\n```", "'b' is not in"),
        ("```sh\necho a; echo b\n```\n```text\nb\na\n```", "'a' is not in"),
        ("```sh\nfalse\necho a\n```", "does not show this failure"),
        ("```sh\nfalse | cat\n```", "does not show this failure"),
        ("```python\nraise SystemExit(4)\n```", "does not show this failure"),
        ("```yaml\ngates: []\n```", "cannot be run"),
        ("```text\nOutput of nothing\n```", "cannot be run"),
        ("~~~sh\ntrue\n~~~", "not understood"),
        pytest.param("```sh\nevalwright get-run r_000000\n```", "does not show this failure", marks=pytest.mark.slow),
        pytest.param("```\nget_run(run_id='r_000000')\n```", "r_000000", marks=pytest.mark.slow),
    ],
)
def test_a_wrong_page_fails(reader, page, complaint):
    with pytest.raises(AssertionError, match=complaint):
        follow(reader, page)


def test_a_copy_of_the_demo_never_replaces_files(root):
    (root / "refund_agent.py").write_text("mine")
    done = cli(root, "demo", "--copy", ".")
    assert (done.returncode, "exists already" in done.stderr) == (2, True)
    assert [path.read_text() for path in root.iterdir()] == ["mine"]
