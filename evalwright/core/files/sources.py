"""The source files that belong to a version."""

from pydantic import Field

from evalwright.core.messages import Record

SHAPE_PATH = "/ (folders, links and modes)"
"""The entry for what a workspace's files have besides contents. No project path is absolute, so none has this name."""


class Sources(Record):
    """The patterns that declare a version's source files, and the files that they matched when it was saved."""

    patterns: list[str] = Field(default_factory=list)
    files: dict[str, str] = Field(default_factory=dict)
    """Content hash by path, relative to the project root."""

    def differences(self, other: "Sources") -> list[str]:
        """The paths whose contents differ, or that only one of the two has."""
        paths = self.files.keys() | other.files.keys()
        return sorted(path for path in paths if self.files.get(path) != other.files.get(path))


NO_FILES = Sources()
"""What most tests have. They share this one, so change nothing in it."""
