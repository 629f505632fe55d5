"""The source files that belong to a version."""

from pydantic import Field

from evalwright.core.messages import Record


class Sources(Record):
    patterns: list[str] = Field(default_factory=list)
    files: dict[str, str] = Field(default_factory=dict)
    """Content hash by path, relative to the project root."""

    def differences(self, other: "Sources") -> list[str]:
        paths = self.files.keys() | other.files.keys()
        return sorted(path for path in paths if self.files.get(path) != other.files.get(path))
