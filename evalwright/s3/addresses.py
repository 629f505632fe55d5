"""Addresses in S3."""

import re
from typing import NamedTuple, Self

from evalwright.core.errors import Refusal
from evalwright.core.files.paths import within
from evalwright.core.text import quote
from evalwright.host.project import S3_SCHEME

_BUCKET = re.compile(r"[A-Za-z0-9][\w.-]{0,254}", re.ASCII)


def is_address(path: str) -> bool:
    return path.lower().startswith(S3_SCHEME)


def is_plain_path(key: str) -> bool:
    """Whether a key, taken as a path from a folder, names a place of its own inside that folder."""
    return "\0" not in key and all(part not in ("", ".", "..") for part in key.split("/"))


class Address(NamedTuple):
    """An object, or the objects under a prefix, which is called a folder here."""

    bucket: str
    key: str
    """Without a closing slash. It is empty for a whole bucket."""

    @classmethod
    def parse(cls, text: str) -> Self:
        bucket, _, key = text[len(S3_SCHEME) :].removesuffix("/").partition("/")
        if not is_address(text) or not _BUCKET.fullmatch(bucket):
            # The text is not quoted, since it may have credentials before the bucket.
            raise Refusal("an S3 path should be s3://BUCKET/KEY. Credentials and the endpoint are set apart from it.")
        if key and not is_plain_path(key):
            raise Refusal(f"the key {quote(key)} cannot have an empty part, '.' or '..'")
        return cls(bucket, key)

    @property
    def name(self) -> str:
        """The last part of its key, or else its bucket."""
        return self.key.rpartition("/")[2] or self.bucket

    @property
    def prefix(self) -> str:
        """What the keys in this folder start with."""
        return f"{self.key}/" if self.key else ""

    def joined(self, path: str) -> Self:
        return self._replace(key=self.prefix + path)

    def is_within(self, folder: "Address") -> bool:
        return self.bucket == folder.bucket and within(self.key, folder.key or ".")

    def __str__(self) -> str:
        return f"{S3_SCHEME}{self.bucket}/{self.key}".removesuffix("/")
