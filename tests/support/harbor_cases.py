"""Tests whose inputs are shell commands, so that a local agent and one in Harbor give the same answers."""

SHELL = """
import subprocess

def answer(case):
    done = subprocess.run(case["input"], shell=True, cwd=case["workspace"], capture_output=True, text=True)
    return {"response": done.stdout.strip(), "tool_calls": [{"tool": "sh", "arguments": {"command": case["input"]}}]}
"""
CHECKS = """
def says_it(trial):
    from words import WORD
    return WORD in trial["output"]

def broken(trial):
    raise KeyError("oops")
"""
REFUND = (
    "python3 -c \"import sqlite3; db = sqlite3.connect('data.db'); "
    "db.executemany('INSERT INTO refunds (cents) VALUES (?)', [[2500]] * %d); db.commit()\""
)
SHOP = {
    "project_files": {"tool": "task/tool"},
    "database": {"sql": "CREATE TABLE refunds (id INTEGER PRIMARY KEY, cents);"},
    "setup": [["sh", "-c", "echo $$ $PWD > made-by-setup"]],
}
ONE_REFUND = [{"type": "end_state", "rows": [{"table": "refunds", "values": {"cents": 2500}}]}]
CODING = {"folder": "task", "verify": {"command": ["./check"], "project_files": {"check": "task/hidden/check"}}}
CASES = {
    "right": ("passed", {"input": "echo sirap | rev", "expected": "paris", "graders": [{"type": "equals"}]}),
    "wrong": ("failed", {"input": "echo 25", "expected": 5, "graders": [{"type": "numeric"}]}),
    "one refund": ("passed", {"input": REFUND % 1, "workspace": SHOP, "graders": ONE_REFUND}),
    "two refunds": ("failed", {"input": REFUND % 2, "workspace": SHOP, "graders": ONE_REFUND}),
    "verified": ("passed", {"input": "./tool > out", "workspace": CODING}),
    "not verified": ("failed", {"input": "ls hidden > out", "workspace": CODING}),
    "saved grader": ("passed", {"input": "echo please", "graders": [{"use": "polite"}]}),
    "broken grader": ("errored", {"input": "echo hi", "graders": [{"type": "python", "target": "checks:broken"}]}),
}


async def save_cases(user, cases):
    user.write("checks.py", CHECKS)
    user.write("words.py", "WORD = 'please'  # SECRET\n")
    for name, text in {"task/tool": "echo done", "task/hidden/check": "grep -q done out # SECRET"}.items():
        user.write(name, f"#!/bin/sh\n{text}\n")
        (user.root / name).chmod(0o755)
    polite = {"type": "python", "target": "checks:says_it", "sources": ["words.py"]}
    await user.save_definition(kind="grader", name="polite", spec=polite)
    await user.python_agent(SHELL)
    await user.linked([{"name": name, **test} for name, (_, test) in cases.items()])
