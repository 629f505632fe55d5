"""A worker runs a plugin only if it has the server's release of it."""

import pytest
from support import counts, spawned
from support.plugins import Site

pytestmark = pytest.mark.slow


async def test_a_worker_with_another_release_refuses_and_the_right_one_resumes(fleet, root, tmp_path):
    ours = Site(tmp_path / "ours")
    ours.install_example()
    newer = Site(tmp_path / "newer")
    newer.install_example("2.0.0")
    wrong_worker = await fleet.hire(env=newer.env)
    async with spawned(root, ours.env, fleet.serve_flags(wait_s=10)) as user:
        await user.save_agent(name="bot", spec={"kind": "faq", "answers": {"hi": "Hello."}})
        await user.linked([{"name": "hi", "input": "hi", "graders": [{"type": "max_words"}]}])
        run = await user.run()
        assert (run["status"], counts(run)) == ("failed", {"pending": 1})
        assert "needs the plugin evalwright-example-plugin==1.0.0" in run["stop_reason"]

        wrong_worker.kill()
        await fleet.hire(env=ours.env)
        assert counts(await user.resume_run(run_id=run["run_id"], wait_s=90)) == {"passed": 1}
