"""A cases export in a real S3 server, as the test data of a job on a real EvalHub server."""

import json
import os
import random

import pytest
from support import counts
from support.case_folders import READS_ITS_FILES, save_suite_with_files
from support.servers.evalhub import running_evalhub

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with running_evalhub(tmp_path_factory.mktemp("evalhub")) as running:
        yield running


@pytest.fixture
async def exported(user, bucket):
    """The options for a suite in S3 that is too large for a job."""
    await user.python_agent(READS_ITS_FILES)
    user.write("desk/weights.bin", "")
    (user.root / "desk/weights.bin").write_bytes(random.Random(0).randbytes(11 * 2**20))
    await save_suite_with_files(user)
    await user.export(suite="main", format="cases", path=f"{bucket}/suites/main")
    return {"test_data": f"{bucket}/suites/main", "test_data_secret": "s3-keys"}


async def test_a_suite_past_the_limit_runs_from_s3_and_a_later_edit_goes_in_the_job(user, hub, bucket, exported):
    edited = {
        "name": "scan",
        "input": "?",
        "attachments": ["scan.png"],
        "expected": "GIF",
        "graders": [{"use": "same"}],
    }
    await user.save_tests(tests=[edited])
    keys = {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "BOTO_"))}

    run = await user.run(suites=["main"], backend=hub.backend(provider=hub.register(**keys), **exported))

    assert {row["test"]: row["outcome"] for row in run["results"]} == {"scan": "failed", "desk/1": "passed"}
    assert "lacks this run's version of 1 test" in " ".join(run["warnings"])
    [benchmark] = hub.jobs(run["run_id"])[0]["benchmarks"]
    assert benchmark["test_data_ref"] == {"s3": {"bucket": bucket.name, "key": "suites/main/", "secret_ref": "s3-keys"}}
    assert len(json.dumps(benchmark)) < 10_000


async def test_the_adapter_takes_the_folder_that_a_cluster_fetched_unless_it_differs(user, hub, bucket, exported):
    # As on a cluster, the objects become plain files, and the adapter has no keys for S3.
    mounted = user.root.parent / "test_data"
    for key in bucket.keys():  # noqa: SIM118
        file = mounted / key.removeprefix("suites/main/")
        file.parent.mkdir(parents=True, exist_ok=True)
        bucket.client.download_file(bucket.name, key, str(file))
    [scan] = mounted.rglob("scan.png")
    original = scan.read_bytes()
    scan.write_bytes(b"another file")
    provider = hub.register(f"{hub.adapter} --test-data {mounted}", AWS_EC2_METADATA_DISABLED="true")

    run = await user.run(suites=["main"], backend=hub.backend(provider=provider, **exported))

    assert (run["status"], counts(run)) == ("failed", {"pending": 2})
    assert "test_data: it has changed since the job was submitted" in run["stop_reason"]
    scan.write_bytes(original)
    assert counts(await user.resume_run(run_id=run["run_id"], wait_s=60)) == {"passed": 2}
