"""Planning a run with `reuse_calls`."""

import dataclasses

from evalwright.agents import parse_agent, trial_runner
from evalwright.core.errors import Refusal, some
from evalwright.core.notices import warn
from evalwright.core.settings import DerivedSettings
from evalwright.storage import call_recordings
from evalwright.storage.runs import NewRun, Variant
from evalwright.storage.sqlite.transactions import Tx


async def prepare(tx: Tx, new_run: NewRun, called: list[Variant]) -> NewRun:
    """The run, with its settings saying which recordings it may use. It refuses one that has no app to use them."""
    uncaptured = [variant.name for variant in called if not trial_runner.relies_on_capture(parse_agent(variant.spec))]
    if len(uncaptured) == len(called):
        raise Refusal(
            "reuse_calls needs an app with capture: true, whose calls the gateway records. "
            "For any other agent, reuse takes whole transcripts where nothing has changed."
        )
    if uncaptured:
        warn(
            "calls_not_reused",
            f"No calls are reused for {some(uncaptured)}, because model calls are recorded only for an app with "
            "capture.",
        )
    # Later recordings are left out, so that neither a resume nor the order of the trials changes what is reused.
    derived = DerivedSettings(recordings_up_to=await call_recordings.last_transcript_id(tx))
    return dataclasses.replace(new_run, settings=new_run.settings.with_derived(derived))
