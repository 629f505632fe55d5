"""Exports to and imports from a real S3 server."""

import anyio
import pytest
from support import cli, counts, echo_tests
from support.case_folders import READS_ITS_FILES, save_suite_with_files
from support.processes.http_server import remote, serving
from support.processes.neighbours import neighbour

pytestmark = pytest.mark.slow

TABLE = "name,input\na,one\n"


def downloads(root):
    return sorted(path.name for path in (root / ".evalwright/downloads").glob("*/*"))


async def test_a_suite_and_a_run_make_the_round_trip(user, bucket):
    await save_suite_with_files(user)
    await user.python_agent(READS_ITS_FILES)
    run = await user.run(suites=["main"])
    assert (await user.export(suite="main", format="cases", path=f"{bucket}/suite/"))["path"] == f"{bucket}/suite"
    await user.export(run_id=run["run_id"], format="jsonl", path=f"{bucket}/runs/première +1.jsonl")
    assert not list((user.root / ".evalwright/exports").iterdir())

    async with neighbour(user) as other:
        assert (await other.import_tests(path=f"{bucket}/suite"))["created"] == 2
        assert (await other.import_tests(path=f"{bucket}/suite/"))["unchanged"] == 2
        await other.python_agent(READS_ITS_FILES)
        assert counts(await other.run(suites=["suite"])) == {"passed": 2}
        restored = await other.import_run(path=f"{bucket}/runs/première +1.jsonl", agent="bot", wait_s=60)
    assert restored["summary"] == run["summary"]
    assert downloads(other.root) == ["suite"]


async def test_only_an_earlier_export_is_replaced(user, bucket):
    await user.save_tests(tests=echo_tests(2), suite="main")
    cases = {"suite": "main", "format": "cases", "path": f"{bucket}/cases"}
    await user.export(**cases)
    assert "Give overwrite" in await user.refused("export", **cases)
    await user.save_tests(tests=echo_tests(1), suite="less")
    await user.export(**cases | {"suite": "less"}, overwrite=True)
    assert (await user.import_tests(path=cases["path"], dry_run=True))["unchanged"] == 1
    assert len(bucket.keys()) == 2

    bucket.put("cases/.evalwright-unfinished", '{"cases": ["half"]}')
    bucket.put("cases/half/evalwright-case.json", "{}")
    assert "has not finished" in await user.refused("import_tests", path=cases["path"])
    await user.export(**cases, overwrite=True)
    assert len(bucket.keys()) == 3

    bucket.put("cases/notes.csv", TABLE)
    assert "notes.csv, which no export wrote" in await user.refused("export", **cases, overwrite=True)
    table = {"suite": "main", "format": "csv", "path": f"{bucket}/cases/notes.csv"}
    assert "may be your own data" in await user.refused("export", **table)
    assert (await user.export(**table, overwrite=True))["count"] == 2


async def test_a_dry_or_refused_import_leaves_the_earlier_download(user, bucket):
    bucket.put("set/a.csv", TABLE)
    await user.import_tests(path=f"{bucket}/set")
    [copy] = user.root.glob(".evalwright/downloads/*/set/a.csv")
    bucket.put("set/a.csv", "name,input\na,two\n")
    async with anyio.create_task_group() as group:
        for _ in range(2):
            group.start_soon(lambda: user.import_tests(path=f"{bucket}/set", dry_run=True))
    bucket.put("set/b.json", "{")
    assert f"{bucket}/set/b.json" in await user.refused("import_tests", path=f"{bucket}/set")
    assert copy.read_text() == TABLE
    assert (await user.import_tests(path=f"{bucket}/set/*.csv"))["updated"] == 1


async def test_the_config_file_imports_from_s3_and_reports_to_it(user, bucket):
    bucket.put("qa.csv", "input,expected\nhi,hi\n")
    await user.python_agent()
    imports = f"[{{path: '{bucket}/qa.csv', graders: [{{type: equals}}]}}]"
    user.write("evalwright.yaml", f"suites: [{{name: qa, imports: {imports}}}]\nlinks: {{bot: [qa]}}")
    assert "no such bucket" in cli(user.root, "run", "--report", "s3://absent/report.html").stderr
    assert "no export wrote it" in cli(user.root, "run", "--report", f"{bucket}/qa.csv").stderr
    assert not (await user.list_runs())["items"]
    bucket.put("report.html", "An earlier report.", Metadata={"evalwright-kind": "file"})
    done = cli(user.root, "run", "--report", f"{bucket}/report.html")
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stderr
    assert bucket.client.head_object(Bucket=bucket.name, Key="report.html")["ContentType"].startswith("text/html")


async def test_each_fault_is_named(user, bucket, monkeypatch, tmp_path):
    bucket.put("a.csv", TABLE)
    bucket.put("linked/a.csv", "../../../../a.csv", Metadata={"evalwright-kind": "symlink"})
    await user.save_tests(tests=echo_tests(1), suite="main")
    for path, said in (
        (f"{bucket}/b.csv", "no such object or folder"),
        (f"{bucket}/*.json", "no object matches"),
        (f"{bucket}/x/../a.csv", "cannot have an empty part"),
        (f"{bucket}/linked", "leads out of the folder"),
        ("s3://absent/a.csv", "no such bucket"),
        ("s3://", "should be s3://BUCKET/KEY"),
    ):
        assert said in await user.refused("import_tests", path=path)
    for changes, said in (
        ({"AWS_SECRET_ACCESS_KEY": "wrong-secret-0123456789"}, "the secret key is wrong"),
        ({"AWS_ACCESS_KEY_ID": "unknown-key"}, "the access key is not known"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "HOME": str(tmp_path)}, "no credentials were found"),
        ({"AWS_PROFILE": "absent"}, "profile (absent) could not be found"),
    ):
        with monkeypatch.context() as patch:
            for name, value in changes.items():
                patch.setenv(name, value)
            messages = [
                await user.refused("import_tests", path=f"{bucket}/a.csv"),
                await user.refused("import_run", path=f"{bucket}/a.csv", agent="old"),
                await user.refused("export", suite="main", format="csv", path=f"{bucket}/c.csv", overwrite=True),
                await user.refused("export", suite="main", format="cases", path=f"{bucket}/cases"),
            ]
        assert all(said in message and "0123456789" not in message for message in messages), messages
    assert downloads(user.root) == []


@pytest.mark.parametrize("key", ["../../outside.csv", "/outside.csv", "a//outside.csv"])
async def test_a_key_cannot_leave_the_folder(user, listed_sizes, key):
    listed_sizes[key] = 1
    assert "has no place in a folder" in await user.refused("import_tests", path="s3://bucket")
    assert not list(user.root.parent.rglob("outside.csv"))


async def test_what_is_too_large_is_refused_before_it_is_downloaded(user, listed_sizes):
    listed_sizes.update({"a.csv": 11 * 2**30, "b.csv": 11 * 2**30, "huge.jsonl": 21 * 2**30})
    for path in ("s3://bucket", "s3://bucket/*.csv", "s3://bucket/huge.jsonl"):
        assert "20 GiB" in await user.refused("import_tests", path=path)
    assert downloads(user.root) == []


async def test_an_unfinished_upload_is_noticed_from_a_folder_above_it(user, bucket):
    bucket.put("sets/whole/a.csv", TABLE)
    bucket.put("sets/half/b.csv", "name,input\nb,two\n")
    bucket.put("sets/half/.evalwright-unfinished", "{}")
    for path in ("sets", "sets/*/*.csv"):
        assert "sets/half has not finished" in await user.refused("import_tests", path=f"{bucket}/{path}")
    assert (await user.import_tests(path=f"{bucket}/sets/w*/*.csv"))["created"] == 1


async def test_over_http_only_the_allowed_folders_are_reached(root, bucket):
    for key in ("team/a.csv", "team-2/a.csv"):
        bucket.put(key, TABLE)
    with serving(root, "--allow-s3", f"{bucket}/team") as process:
        async with remote(process.url, root) as caller:
            assert (await caller.import_tests(path=f"{bucket}/team/a.csv"))["created"] == 1
            await caller.export(suite="a", format="cases", path=f"{bucket}/team/cases")
            assert (await caller.import_tests(path=f"{bucket}/team/cases", suite="a"))["unchanged"] == 1
            for path in (f"{bucket}/team-2/a.csv", f"{bucket}/team*/a.csv", f"{bucket}"):
                assert "--allow-s3" in await caller.refused("import_tests", path=path)
            assert "--allow-s3" in await caller.refused("export", suite="a", format="csv", path=f"{bucket}/a.csv")
