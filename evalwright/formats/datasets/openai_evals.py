"""The samples of OpenAI evals."""

from collections.abc import Iterator

from evalwright.formats.datasets.base import ConvertedTest, Evidence, TestFormat
from evalwright.formats.readers.json_file import SourceRecord


class OpenAiEvals(TestFormat):
    """Records of `input` and `ideal`. The mapper knows both names, so they need no conversion."""

    name = "openai-evals"

    def evidence(self, record: SourceRecord) -> Evidence:
        has_fields = "input" in record.fields and "ideal" in record.fields
        return Evidence.COMMON_FIELDS if has_fields else Evidence.NONE

    def tests(self, record: SourceRecord) -> Iterator[ConvertedTest]:
        yield ConvertedTest(record, None)
