"""Langfuse's data set items and downloaded traces, as tests."""

from collections.abc import Iterator
from dataclasses import replace

from evalwright.formats.datasets.base import ConvertedTest, Evidence, SourceFields, TestFormat
from evalwright.formats.fields import Json, object_of, objects_of, parsed
from evalwright.formats.langfuse_values import is_download, unquoted
from evalwright.formats.readers.json_file import SourceRecord


class Langfuse(TestFormat):
    """An item of a data set, or a downloaded trace."""

    name = "langfuse"
    allows_mapped_input = True

    def evidence(self, record: SourceRecord) -> Evidence:
        fields = SourceFields(record)
        is_item = fields.has("input") and fields.has("source_trace_id") and fields.has("expected_output")
        return Evidence.OWN_FIELDS if is_download(record.fields) or is_item else Evidence.NONE

    def tests(self, record: SourceRecord) -> Iterator[ConvertedTest]:
        return super().tests(replace(record, fields=unquoted(record.fields)))

    def convert(self, fields: SourceFields) -> Json:
        # A trace's output is what the app once said, which is no reference answer unless the caller maps it.
        trace = object_of(fields.take("trace"))
        given = trace.get("input", fields.take("input"))
        value = parsed(given)
        test = {"expected": fields.take("expected_output")}
        if self.file.maps_input:
            return test
        if not isinstance(value, dict):
            return test | {"input": value if objects_of(value) else given}
        if "messages" in value:
            return test | {"messages": value["messages"]}
        is_usable = isinstance(given, str) and not trace
        is_kept = is_usable and not self.may_add("the keys of a JSON input as variables")
        return test | ({"input": given} if is_kept else {"vars": value})
