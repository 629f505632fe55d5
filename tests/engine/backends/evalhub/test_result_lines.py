"""Results as lines of a log."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st

from evalwright.engine.backends.evalhub.result_lines import Batch, JobEnding, LineReader, LineWriter, parse


def batch_of(size):
    return Batch(ending=JobEnding(status="failed", reason=random.Random(size).randbytes(size).hex()))


BATCHES = [batch_of(size) for size in (1, 100_000, 2)]


def printed(writer):
    return [line for batch in BATCHES for line in writer.lines_of(batch)]


def read(reader, lines, separator="\n"):
    return [batch for _, batch in reader.add(parse(separator.join(lines)))]


LINES = printed(LineWriter())


@settings(max_examples=25)
@given(st.permutations(LINES + LINES))
def test_each_batch_is_read_once_whatever_the_order(lines):
    batches = read(LineReader(), lines, separator="\nA warning\n")

    assert sorted(batches, key=BATCHES.index) == BATCHES


def test_a_half_written_line_is_read_when_it_is_whole():
    reader = LineReader()
    cut = [*LINES[:2], LINES[2][:-8], *LINES[3:]]

    assert read(reader, cut) == [BATCHES[0], BATCHES[2]]
    assert reader.lacks_lines_before(parse(LINES[-1])[0])
    assert read(reader, LINES) == [BATCHES[1]]


def test_the_lines_of_a_restarted_adapter_are_not_taken_for_known_ones():
    assert read(LineReader(), LINES + printed(LineWriter())) == BATCHES + BATCHES
