"""A run's failures grouped by cause, which `by_cause` puts in place of the rows.

The groups are the clusters of list_failures, with the same ids and in the same order.
"""

from anyio import to_thread

from evalwright.core.runs import trial_id
from evalwright.core.text import SHORTEST_QUOTE_CHARS, tighten
from evalwright.engine.review import failures as diagnosis
from evalwright.engine.review.failures import FailedTrial, FailureCluster
from evalwright.storage.sqlite.transactions import Tx
from evalwright.tools.replies import clip, fill_page, size
from evalwright.tools.run.reply.schema import Cause, CauseExample, RunReply
from evalwright.tools.run.reply.snapshot import RunSnapshot

# A whole reply aims at this size, or at so much for each failing test if that is more.
_REPLY_CHARS = 2_000
_CHARS_PER_TEST = 100
# What is added after the causes: their keys, the next calls and the viewer's address.
_RESERVED_CHARS = 330
# A long summary, as of many variants, still leaves the causes this much.
_MIN_CAUSES_CHARS = 700
_EXAMPLES = 3
_SIGNATURE_CHARS = 200
_SHORT_REASON_CHARS = 120


async def add_causes(tx: Tx, reply: RunReply, snapshot: RunSnapshot, *, limit: int, room: int) -> None:
    """Add at most `limit` causes, in at most `room` characters, with the number of failures and of further causes."""
    numbers = snapshot.shown_variants
    failures = await diagnosis.read(tx, snapshot.run, numbers)
    prevalences = await diagnosis.prevalences(tx, snapshot.run, numbers, failures)
    clusters = await to_thread.run_sync(diagnosis.cluster, failures, prevalences)

    reply.total = len(failures)
    failing_tests = len({failure.test_id for failure in failures})
    reply_chars = max(_REPLY_CHARS, _CHARS_PER_TEST * failing_tests) - _RESERVED_CHARS
    if clusters and reply_chars - size(reply.dump()) < _MIN_CAUSES_CHARS:
        _drop_tables(reply)
    unused_chars = reply_chars - size(reply.dump())
    room = min(room, max(_MIN_CAUSES_CHARS, unused_chars))
    reply.causes = _fitted(snapshot, clusters[:limit], room)
    reply.more_causes = len(clusters) - len(reply.causes)


def _drop_tables(reply: RunReply) -> None:
    """Make room for the causes. The tables of a summary grow with a grader's labels or fields."""
    views = [reply, reply.baseline, *(reply.variants or ())]
    summaries = [view.summary for view in views if view and (view.summary.labels or view.summary.scores)]
    for summary in summaries:
        summary.labels = None
        summary.scores = None
    if summaries:
        reply.warnings.append("The summary's scores and labels did not fit. get_run with limit=0 gives them.")


def _fitted(snapshot: RunSnapshot, clusters: list[FailureCluster], room: int) -> list[Cause]:
    """The causes that fit. Examples are dropped first, then reasons are shortened, and only then are causes dropped."""
    causes = [_cause(snapshot, cluster) for cluster in clusters]
    for examples in range(_EXAMPLES, 0, -1):
        for cause in causes:
            cause.examples = cause.examples[:examples]
        if size([cause.dump() for cause in causes]) <= room:
            return causes
    for cause in causes:
        [example] = cause.examples
        example.reason = clip(tighten(example.reason, SHORTEST_QUOTE_CHARS), _SHORT_REASON_CHARS)
    return fill_page(causes, room)


def _cause(snapshot: RunSnapshot, cluster: FailureCluster) -> Cause:
    examples = cluster.failures[: min(_EXAMPLES, cluster.tests)]
    return Cause(
        cluster=cluster.signature.id,
        failure_class=cluster.signature.failure_class,
        signature=clip(cluster.signature.text, _SIGNATURE_CHARS),
        tests=cluster.tests,
        trials=len(cluster.failures),
        examples=[_example(snapshot, failure) for failure in examples],
    )


def _example(snapshot: RunSnapshot, failure: FailedTrial) -> CauseExample:
    return CauseExample(
        trial_id=trial_id(snapshot.run.ref, failure.number),
        test=failure.test,
        variant=snapshot.variants[failure.variant].name if snapshot.has_several_candidates else None,
        reason=failure.reason,
    )
