"""The script that fetches the public data sets, against a repository and a download on this machine."""

import subprocess
import sys
import tomllib

import pytest
from support import REPO

SCRIPT = REPO / "scripts/fetch_public_data.py"


def git(folder, *arguments, text=None):
    command = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout.strip()


@pytest.mark.slow
def test_files_are_found_by_their_content_and_a_wrong_one_is_not_written(tmp_path):
    source, data, download, manifest = (tmp_path / name for name in ("source", "data", "large.txt", "manifest.toml"))
    source.mkdir()
    git(source, "init")
    git(source, "config", "uploadpack.allowFilter", "true")
    for text in ("measured", "edited since"):
        (source / "rows.txt").write_text(text)
        git(source, "add", ".")
        git(source, "commit", "-m", text)
    hashes = {text: git(source, "hash-object", "--stdin", text=text) for text in ("measured", "large")}
    manifest.write_text(
        f'[set]\nrepository = "{source.as_uri()}"\ndownloads.large = "{download.as_uri()}"\n'
        f'files.large = "{hashes["large"]}"\nfiles."folder/renamed" = "{hashes["measured"]}"\n'
    )

    def fetch(*names):
        command = [sys.executable, SCRIPT, data, *names, "--manifest", manifest]
        return subprocess.run(command, text=True, capture_output=True)

    download.write_text("something else")
    first = fetch()
    assert first.returncode == 1 and "cannot fetch large" in first.stderr
    assert (data / "set/folder/renamed").read_text() == "measured" and not (data / "set/large").exists()

    download.write_text("large")
    assert fetch("set").returncode == 0 and (data / "set/large").read_text() == "large"

    source.rename(tmp_path / "gone")
    assert fetch().stdout == "set: complete\n"
    (data / "set/large").write_text("damaged")
    assert "cannot clone" in fetch().stderr
    assert "no data set is named other" in fetch("other").stderr


def test_every_data_set_has_its_licence_and_is_credited():
    page = (REPO / "docs/methods/data-sets.md").read_text()
    for name, entry in tomllib.loads(SCRIPT.with_name("public_data.toml").read_text()).items():
        assert any(file.startswith("LICENSE") for file in entry["files"]), name
        assert f"| `{name}` |" in page and f"({entry['repository']})" in page
