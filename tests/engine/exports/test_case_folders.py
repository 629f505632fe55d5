"""The cases export, and reading it back."""

import json
import shutil

import pytest
from support import counts
from support.case_folders import READS_ITS_FILES, save_suite_with_files
from support.processes.neighbours import neighbour


@pytest.mark.slow
async def test_another_project_runs_the_cases_with_nothing_else(user, tmp_path):
    await save_suite_with_files(user)
    exported = await user.export(suite="main", format="cases")
    shutil.copytree(exported["path"], tmp_path / "other/cases", symlinks=True)
    async with neighbour(user) as other:
        # A file that only has the same path must not stand in for the test's own.
        other.write("desk/latest", "another")
        assert (await other.import_tests(path="cases"))["created"] == 2
        await other.python_agent(READS_ITS_FILES)
        run = await other.run(suites=["cases"])
    assert (counts(run), {row["test"] for row in run["results"]}) == ({"passed": 2}, {"scan", "desk/1"})
    [solution] = (tmp_path / "other/cases").glob("desk-1-*/files/answers/a.txt")
    assert solution.read_text() == "42"


async def test_the_same_project_gets_its_tests_back_unchanged(user):
    await save_suite_with_files(user)
    prefilled = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "1,"}]
    user.write("checks.py", "def check(trial):\n    return True\n")
    tests = [
        {"name": "prefilled", "messages": prefilled, "graders": [{"type": "python", "target": "checks:check"}]},
        {"name": "json", "input": "[1]", "expected": '{"a": 1}', "vars": {"n": "7"}, "tags": ["a, b"]},
        {"name": "hidden", "input": "secret", "holdout": True},
    ]
    await user.save_tests(tests=tests, suite="main")
    exported = await user.export(suite="main", format="cases", path="cases")
    assert exported["count"] == 4
    assert "which is not in the export: prefilled." in exported["warnings"][1]
    imported = await user.import_tests(path="cases", suite="main")
    # The one that changed has its saved grader written out.
    assert (imported["format"], imported["unchanged"], imported["updated"]) == ("cases", 3, 1)


async def test_mistakes_are_refused_by_name(user):
    await save_suite_with_files(user)
    export = {"suite": "main", "format": "cases"}
    assert "which no export wrote" in await user.refused("export", **export, path="checks")
    assert "agents would see" in await user.refused("export", **export, path="desk/cases")
    assert not (user.root / "desk/cases").exists()
    await user.export(**export, path="cases")
    assert "leave out mapping" in await user.refused("import_tests", path="cases", mapping={"input": "name"})
    [file] = user.root.glob("cases/scan-*/evalwright-case.json")
    for attachment, said in (("../../../scan.png", "without '..'"), ("absent.png", "no file or folder absent.png")):
        file.write_text(json.dumps({"name": "scan", "attachments": [attachment]}))
        assert said in await user.refused("import_tests", path="cases")
