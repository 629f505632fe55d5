"""The pytest plugin: `pytest --evalwright` collects evalwright.yaml, and the `evalwright_lab` fixture gives the lab.

pytest imports this module at every start, so it imports the rest of Evalwright only when one of the two is used.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from evalwright.pytest_plugin.state import PluginState

if TYPE_CHECKING:
    from evalwright.api.labs import SyncLab

_CONFIG_FILE = "evalwright.yaml"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("evalwright")
    group.addoption("--evalwright", action="store_true", help=f"Run the tests and gates of {_CONFIG_FILE}.")
    group.addoption("--evalwright-baseline", metavar="BASELINE", help="A run, agent@version, pinned or recorded.")
    group.addoption("--evalwright-max-cost-usd", type=float, metavar="N", help="The budget of each run.")
    group.addoption(
        "--evalwright-report",
        action="append",
        default=[],
        metavar="FILE",
        help="Also write a report: .html, .md, .xml, .csv or .jsonl.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"evalwright_test: a test of {_CONFIG_FILE}")
    config.addinivalue_line("markers", f"evalwright_gate: a gate of {_CONFIG_FILE}")
    if not config.option.evalwright:
        if typed := _typed_flags(config):
            raise pytest.UsageError(f"{typed[0]} does nothing without --evalwright.")
        return
    if getattr(config.option, "numprocesses", None) and not config.option.collectonly:
        raise pytest.UsageError(
            "--evalwright makes one concurrent run, which each xdist worker would make and pay for again. Add -n 0."
        )
    # testpaths usually names only the folder of the hand-written tests.
    in_root = config.rootpath / _CONFIG_FILE
    if config.args_source is pytest.Config.ArgsSource.TESTPATHS and in_root.is_file():
        config.args.append(str(in_root))


def _typed_flags(config: pytest.Config) -> list[str]:
    """The plugin's flags on the command line. Those in addopts also apply to sessions that are meant to run no eval."""
    return [str(argument) for argument in config.invocation_params.args if str(argument).startswith("--evalwright")]


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not parent.config.option.evalwright:
        return None
    is_named = file_path.suffix in (".yaml", ".yml") and parent.session.isinitpath(file_path)
    if file_path.name != _CONFIG_FILE and not is_named:
        return None
    from evalwright.pytest_plugin.items import ConfigFile

    # As for `evalwright run --config`, another file belongs to the project that it is run from.
    root = file_path.parent if file_path.name == _CONFIG_FILE else parent.config.invocation_params.dir
    return ConfigFile.from_parent(parent, path=file_path, root=root)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, config: pytest.Config, items: list[pytest.Item]) -> None:
    """Refuse a session that was asked to run evals and has none, since it would pass."""
    # --last-failed leaves out each file that had no failure.
    if not config.option.evalwright or session.testsfailed or config.getoption("lf", False):
        return
    if config.args_source is pytest.Config.ArgsSource.ARGS and not _typed_flags(config):
        return
    if not any(item.get_closest_marker(marker) for item in items for marker in ("evalwright_test", "evalwright_gate")):
        raise pytest.UsageError(f"--evalwright found no {_CONFIG_FILE} with tests or gates. Give the file's path.")


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    if lines := PluginState.of(config).summary:
        terminalreporter.section("evalwright")
        for line in lines:
            terminalreporter.line(line)


def pytest_unconfigure(config: pytest.Config) -> None:
    PluginState.of(config).close()


@pytest.fixture(scope="session")
def evalwright_lab(pytestconfig: pytest.Config) -> "SyncLab":
    """The lab of the project at pytest's rootdir, as `evalwright.connect_sync` gives it."""
    from evalwright.api.labs import SyncLab

    return SyncLab(PluginState.of(pytestconfig).lab_thread(pytestconfig.rootpath))
