"""Every example of the README and the guide is run, and prints what its page shows. support/docs/guide.py says how."""

import os
import re
import shutil
import sysconfig
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from support import REPO, cli
from support.app_environments import apps_python
from support.docs import guide_models
from support.docs.guide import Reader, blocks_of, can_run
from support.processes.forks import litellm_preloaded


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
    elsewhere: dict[str, str] = field(default_factory=dict)
    """The blocks that another test runs: how each starts, and that test's file and the start of its name."""


INSTALLS = "tests/distribution/test_package.py::test_the_demo_the_api_pytest_and_a_plugin_work"
CLAUDE_PLUGIN = "tests/distribution/test_plugin.py::test_real_plugin_is_all_that_a_newcomer_needs"
VIEWER = "tests/web/test_labelling_page.py::test_what_is_stored_is_what_was_typed_with_a_slow_and_failing_server"
EXAMPLE_PLUGIN = "tests/plugins/test_releases.py::test_the_page_shows_the_example_and_its_config_runs"

INHERITED = ("VIRTUAL_ENV", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY")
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
        elsewhere={"uv tool install": INSTALLS, "claude plugin": CLAUDE_PLUGIN},
    ),
    "install.md": Page(elsewhere={"uv tool install": INSTALLS, "claude plugin": CLAUDE_PLUGIN}),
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
    "viewer.md": Page(elsewhere={"evalwright view": VIEWER}),
    "python.md": Page(setup="evalwright init"),
    "pytest.md": Page(setup="evalwright init"),
    "plugins.md": Page(
        elsewhere={"pip install": INSTALLS}
        | dict.fromkeys(
            ["agents:", "[project.entry-points", "from evalwright.plugins", "class FaqAgent"],
            EXAMPLE_PLUGIN,
        )
    ),
}


def own_blocks(name):
    """The blocks of a page that no other test runs."""
    elsewhere = tuple(NEEDS.get(name, Page()).elsewhere)
    return [block for block in blocks_of(PAGES[name].read_text()) if not block.text.startswith(elsewhere)]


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


@pytest.mark.parametrize("name", PAGES)
def test_every_block_is_run_here_or_by_a_named_test(name):
    assert [block.line for block in own_blocks(name) if not can_run(block)] == []
    for start, test in NEEDS.get(name, Page()).elsewhere.items():
        assert any(block.text.startswith(start) for block in blocks_of(PAGES[name].read_text())), start
        file, function = test.split("::")
        assert re.search(rf"def {function}", (REPO / file).read_text()), test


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
