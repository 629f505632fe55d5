"""A job whose adapter lacks a plugin."""

import pytest
from support import counts, spawned
from support.plugins import Site


@pytest.mark.slow
async def test_a_plugin_that_the_job_lacks_fails_the_run_and_no_trial(root, hub, tmp_path):
    site = Site(tmp_path / "site")
    site.install_example()
    async with spawned(root, site.env) as user:
        await user.python_agent()
        await user.linked([{"name": "hi", "input": "hi", "graders": [{"type": "max_words"}]}])
        run = await user.run(backend=hub.backend())

    assert (run["status"], counts(run)) == ("failed", {"pending": 1})
    assert "evalwright-example-plugin==1.0.0, which is not installed" in run["stop_reason"]
