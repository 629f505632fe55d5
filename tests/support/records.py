"""Records to import, and grading a recorded output without running an agent."""

import json

RECORDS = [{"q": "Où est le café ?", "gold": {"answers": ["ici"]}}, {"q": "2 + 2", "gold": {"answers": [4]}}]
MAPPING = {"input": "q", "expected": "gold.answers.0"}
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


async def stored(user, **filters):
    return (await user.list_tests(compact=False, **filters))["items"]


async def grade(user, graders, output, **record):
    """Grade one stored output, and return its trial."""
    path = user.write_lines("log.jsonl", [{"name": "x", "input": "q", "output": output, **record}])
    graders = graders if isinstance(graders, list) else [graders]
    return await user.only_trial(await user.import_run(path=path, agent="log", graders=graders, wait_s=60))


async def grade_all(user, records):
    """Grade stored outputs that each have their own graders, in one run. It returns the run, and the rows in order."""
    named = [{"name": f"case-{index}", "input": f"q{index}", **record} for index, record in enumerate(records)]
    path = user.write_lines("log.jsonl", named)
    run = await user.import_run(path=path, agent="log", wait_s=300)
    rows = {row["test"].rpartition("/")[2]: row for row in await user.all_rows(run["run_id"], compact=False)}
    return run, [rows[record["name"]] for record in named]


async def check_verdicts(user, cases):
    """Grade cases of (grader, output, reason). The reason is None for a pass, or else a part of the failure's."""
    _, rows = await grade_all(user, [{"graders": [grader], "output": output} for grader, output, _ in cases])
    wrong = []
    for (grader, output, reason), row in zip(cases, rows, strict=True):
        given = row["scores"][0]["reason"]
        if row["outcome"] != ("passed" if reason is None else "failed") or (reason or "") not in given:
            wrong.append((grader, output, row["outcome"], given))
    assert not wrong, "\n".join(map(str, wrong))
