"""The workflow's comment step, in bash, against a server that plays GitHub's REST API for issue comments."""

import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml
from markdown_it import MarkdownIt
from support.paths import REPO

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (shutil.which("jq") and shutil.which("curl")), reason="install jq and curl"),
]

STEP = yaml.safe_load((REPO / "examples/github-actions/evals.yml").read_text())["jobs"]["comment"]["steps"][-1]
MARKER = STEP["env"]["MARKER"]
BOT = {"login": "github-actions[bot]"}
OF_ISSUE = "/repos/acme/shop/issues/7/comments"


class GitHub(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        query = {name: int(value) for name, [value] in parse_qs(address.query).items()}
        size = min(query.get("per_page", 30), 100)
        start = (query.get("page", 1) - 1) * size
        if address.path != OF_ISSUE or self.server.is_down:
            return self.answer(502 if self.server.is_down else 404, {"message": "No"})
        return self.answer(200, self.server.comments[start : start + size])

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["body"]
        comments = self.server.comments
        if self.headers["Authorization"] != "Bearer may-write":
            return self.answer(403, {"message": "Resource not accessible by integration"})
        if len(body) > 65_536:
            return self.answer(422, {"message": "Validation Failed"})
        if (self.command, self.path) == ("POST", OF_ISSUE):
            comments.append({"id": 3_000_000_000 + len(comments), "user": BOT, "body": body})
            return self.answer(201, comments[-1])
        for comment in comments:
            if (self.command, self.path) == ("PATCH", f"/repos/acme/shop/issues/comments/{comment['id']}"):
                comment["body"] = body
                return self.answer(200, comment)
        return self.answer(404, {"message": "Not Found"})

    do_PATCH = do_POST

    def answer(self, status, value):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


@pytest.fixture
def github():
    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        server.comments = []
        server.is_down = False
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def comment(root, github, *, result="success", token="may-write"):
    """Run the step as a runner does, and return its exit code."""
    env = {
        "PATH": os.environ["PATH"],
        "GITHUB_API_URL": f"http://127.0.0.1:{github.server_port}",
        "GITHUB_SERVER_URL": "http://127.0.0.1",
        "GITHUB_REPOSITORY": "acme/shop",
        "GITHUB_RUN_ID": "42",
    }
    given = {"GITHUB_TOKEN": token, "PULL_REQUEST": "7", "COMMIT": "abc123", "RESULT": result, "MARKER": MARKER}
    assert given.keys() == STEP["env"].keys()
    return subprocess.run(["bash", "-eo", "pipefail", "-c", STEP["run"]], cwd=root, env=env | given).returncode


async def test_one_comment_is_kept_up_to_date_and_users_text_stays_text(user, root, github):
    # A deleted account's comment has no user, and anyone can write the marker.
    others = [{"id": 1, "user": None, "body": "hi"}, {"id": 2, "user": {"login": "someone"}, "body": MARKER}]
    others += [{"id": number, "user": BOT, "body": f"Quoting {MARKER}"} for number in range(3, 121)]
    github.comments = json.loads(json.dumps(others))
    name = '@team `a` $(touch ran) "q" \\(1) <img src=x> [link](x) é|'
    await user.python_agent()
    await user.linked([{"name": name, "input": name, "graders": [{"type": "equals", "value": "no"}]}])
    await user.export(run_id=(await user.run())["run_id"], format="markdown", path="eval-reports/summary.md")

    assert comment(root, github) == 0
    body = github.comments[-1]["body"]
    assert body.endswith((root / "eval-reports/summary.md").read_text()) and "abc123 ended in **success**" in body
    page = MarkdownIt().enable("table").render(body)
    assert "@team" in page and not re.search("@team|<img|>link<", re.sub("<code>.*?</code>", "", page))
    assert not (root / "ran").exists()

    shutil.rmtree(root / "eval-reports")
    assert comment(root, github, result="failure") == 0
    *untouched, ours = github.comments
    assert untouched == others
    assert "**failure**" in ours["body"] and "before it wrote a report" in ours["body"] and "@team" not in ours["body"]


def test_a_long_report_is_cut_between_lines(root, github):
    (root / "eval-reports").mkdir()
    line = "- `@team é`"
    (root / "eval-reports/summary.md").write_text(f"{line}\n" * 20_000)
    assert comment(root, github) == 0
    [posted] = github.comments
    *shown, closing = filter(None, posted["body"].splitlines()[2:])
    assert set(shown) == {line} and "cut short" in closing


def test_a_refusal_or_an_outage_fails_the_step_and_adds_no_comment(root, github):
    assert comment(root, github, token="read-only") != 0
    github.is_down = True
    assert comment(root, github) != 0
    assert github.comments == []
