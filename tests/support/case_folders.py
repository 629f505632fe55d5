"""A suite whose tests use project files in every way that a test can."""

from support.media import png

READS_ITS_FILES = """
import os, pathlib

def answer(case):
    if case.get("attachments"):
        return pathlib.Path(case["attachments"][0]).read_bytes()[1:4].decode()
    os.chdir(case["workspace"])
    return f"{open('latest').read()} {os.access('run.sh', os.X_OK)} {os.listdir('empty')} {os.path.islink('latest')}"
"""


async def save_suite_with_files(user):
    """Save the suite `main`, whose two tests an agent of `READS_ITS_FILES` passes."""
    (user.root / "scan.png").write_bytes(png())
    user.write("desk/größe +1.txt", "42")
    user.write("desk/run.sh", "true")
    (user.root / "desk/run.sh").chmod(0o755)
    (user.root / "desk/empty").mkdir()
    (user.root / "desk/latest").symlink_to("größe +1.txt")
    workspace = {
        "folder": "desk",
        "database": {"seed": user.write("seed.sql", "CREATE TABLE t (x);")},
        "verify": {"command": ["sh", "check.sh"], "project_files": {"check.sh": user.write("checks/a.sh", "true")}},
    }
    solution = {"project_files": {"out.txt": user.write("answers/a.txt", "42")}}
    await user.save_definition(kind="grader", name="same", spec={"type": "equals"})
    tests = [
        {
            "name": "scan",
            "input": "Type?",
            "attachments": ["scan.png"],
            "expected": "PNG",
            "graders": [{"use": "same"}],
        },
        {
            "name": "desk/1",
            "input": "Look.",
            "workspace": workspace,
            "solution": solution,
            "expected": "42 True [] True",
            "graders": [{"type": "equals"}],
        },
    ]
    await user.save_tests(tests=tests, suite="main")
