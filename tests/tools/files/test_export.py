"""Markdown, JUnit and CSV."""

import csv
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support import Raw, chat, cli, echo_tests

NASTY = [
    '=HYPERLINK("x")',
    " @cmd",
    "-2+3",
    "a\x01b ]]> <b>&",
    "`x` | @team [l](http://a.example) \\| <img src=x>\n# h",
]


@pytest.fixture
async def run(user, server):
    server.script = lambda request: Raw(400) if request.text == "down" else chat(request.text)
    await user.save_agent(name="bot", spec=server.model())
    wrong = [
        {"name": f"n{n}|*", "input": text, "expected": "x", "graders": [{"type": "equals"}]}
        for n, text in enumerate(NASTY)
    ]
    hidden = {"name": "zebra", "input": "zebra", "expected": "x", "graders": [{"type": "equals"}], "holdout": True}
    await user.linked(
        [*wrong, *echo_tests(2), {"name": "down", "input": "down"}, {"name": "bare", "input": "x"}, hidden]
    )
    return await user.run()


async def exported(user, run, format, **options):
    path = Path((await user.export(run_id=run["run_id"], format=format, **options))["path"])
    assert "zebra" not in path.read_text()
    return path


async def test_csv_cells_cannot_be_formulas(user, run):
    with (await exported(user, run, "csv")).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))

    assert [row["output"] for row in rows[:5]] == [*(f"'{text}" for text in NASTY[:3]), *NASTY[3:]]
    assert [row["grader:equals"] for row in rows[4:]] == ["failed", "passed", "passed", "", ""]


async def test_junit_counts_match_its_cases_and_held_out_failures_show(user, run):
    [suite] = ElementTree.parse(await exported(user, run, "junit")).getroot()

    found = [len(suite.findall(tag)) for tag in ("testcase", "*/failure", "*/error", "*/skipped")]
    assert found == [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")] == [10, 6, 1, 1]
    assert suite[-1].get("name") == "held-out tests" and "]]> <b>&" in suite[3][0].text


async def test_markdown_keeps_text_as_text_and_gives_the_verdict(user, server, run):
    server.replies(chat("x"))
    better = await user.run()

    text = (await exported(user, run, "markdown", baseline=better["run_id"])).read_text()

    html = MarkdownIt("commonmark").enable("table").render(text)
    assert not any(tag in html for tag in ("<img", "<a ", "<b>", "<h1", "<em>"))
    assert "<td><code>n4|*</code></td>" in html and "@team [l](http://a.example)" in html
    assert "**25.0%**" in text and "2 improved and 6 regressed" in text


async def test_only_the_command_lines_flag_exports_held_out_tests(user, run):
    assert "include_holdout" in await user.refused("export", run_id=run["run_id"], include_holdout=True)
    for words in ([run["run_id"], "csv"], [run["run_id"], "jsonl"], ["--suite", "main", "--format", "jsonl"]):
        path = f"out{len(words)}.{words[-1]}"
        await user.export(
            **({"suite": "main"} if len(words) > 2 else {"run_id": words[0]}), format=words[-1], path=path
        )
        assert "zebra" not in (user.root / path).read_text()

        assert cli(user.root, "export", *words, "--path", path, "--overwrite", "--include-holdout").returncode == 0

        assert "zebra" in (user.root / path).read_text()


async def test_only_an_earlier_report_is_replaced_without_overwrite(user, run):
    pytests = '<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="mine">\n<testsuite name="a" tests="0">\n'
    for format, path, text in (("html", "index.html", "<!doctype html>\n<p>Shop"), ("junit", "pom.xml", pytests)):
        user.write(path, text)

        assert "overwrite" in await user.refused("export", run_id=run["run_id"], format=format, path=path)
        assert (user.root / path).read_text() == text

        await exported(user, run, format, path=path, overwrite=True)
        assert (await exported(user, run, format, path=path)).read_text() != text


async def test_a_url_is_no_path(user, run):
    for tool, arguments in (
        ("export", {"run_id": run["run_id"], "path": "gs://bucket/key.html"}),
        ("export", {"suite": "main", "format": "harbor", "path": "gs://bucket/key"}),
        ("import_tests", {"path": "gs://bucket/*.csv"}),
        ("import_run", {"path": "file:///log.jsonl", "agent": "prod"}),
        ("load_config", {"path": "s3://bucket/evalwright.yaml"}),
    ):
        assert "is a URL" in await user.refused(tool, **arguments)
    assert not list(user.root.glob("*:"))


async def test_an_export_stays_in_the_project_and_spares_other_files(user, run):
    (user.root / "link").symlink_to(user.root.parent)
    for arguments, said in (
        ({"path": "../r.html"}, "outside the project"),
        ({"path": "link/r.html"}, "outside the project"),
        ({"path": "bot.py"}, "should end in .html"),
        ({"format": "harbor"}, "takes suite"),
        ({"format": "csv", "baseline": "r"}, "no meaning"),
    ):
        assert said in await user.refused("export", run_id=run["run_id"], **arguments)


async def test_reports_take_a_title_and_an_overview_as_text(user):
    await user.python_agent()
    await user.linked(echo_tests(1))
    run_id = (await user.run())["run_id"]
    heading = {"title": "<b>Release</b> 12", "overview": "- Ask\n- @team.\n\n[Why](https://example.com)"}
    markdown = Path((await user.export(run_id=run_id, format="markdown", **heading))["path"]).read_text()
    assert markdown.startswith("## `<b>Release</b> 12`\n\n`- Ask`\\\n`- @team.`\n\n`[Why](https://example.com)`\n\n")
    assert "for a run's report" in await user.refused("export", run_id=run_id, format="csv", **heading)

    user.write("evalwright.yaml", "links: {bot: [main]}")
    assert "need a --report" in cli(user.root, "run", "--title", "Nightly", "--report", "r.xml").stderr
    assert cli(user.root, "run", "--title", "Nightly", "--report", "r.html", "--report", "r.xml").returncode == 0
    assert "<title>Nightly</title>" in (user.root / "r.html").read_text()
