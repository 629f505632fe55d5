"""The S3 client: who may use it, and its errors in the caller's terms."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
from anyio import to_thread

from evalwright.core.errors import Refusal, innermost, some
from evalwright.core.text import clip
from evalwright.host import trust
from evalwright.host.secrets import Masker
from evalwright.s3.addresses import Address

Client = Any
"""boto3's client, which has no types."""
T = TypeVar("T")

_AT_ONCE = 8
_CONNECT_TIMEOUT_S = 10
_MESSAGE_CHARS = 300
_EXPLANATIONS = {
    "SignatureDoesNotMatch": "the secret key is wrong. Check AWS_SECRET_ACCESS_KEY, or your profile",
    "InvalidAccessKeyId": "the access key is not known. Check AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL, or your profile",
    "ExpiredToken": "the credentials have expired. Sign in again",
    "AccessDenied": "these credentials are not allowed to do that",
    "NoSuchBucket": "there is no such bucket. Evalwright does not create one",
}


@dataclass
class _Allowance:
    """What the operator of a restricted process has allowed."""

    folders: Sequence[Address] = ()
    client: Client = None


_allowance = _Allowance()


def allow(folders: Sequence[str]) -> None:
    """Let restricted callers read and write in these folders.

    Call it before `trust.restrict`. The client takes its credentials now, so callers never get to read them.
    """
    _allowance.folders = [Address.parse(folder) for folder in folders]
    _allowance.client = _new_client() if folders else None


async def connect(address: Address) -> Client:
    """A client for this address, if the caller may use it."""
    if not trust.restricted():
        return await to_thread.run_sync(_new_client)
    if not any(address.is_within(folder) for folder in _allowance.folders):
        allowed = f". It has allowed {some(map(str, _allowance.folders))}." if _allowance.folders else ""
        raise Refusal(f"the server's operator has not allowed {address} (--allow-s3){allowed}")
    return _allowance.client


def _new_client() -> Client:
    try:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise Refusal(
            "S3 needs boto3, which is an extra. In Evalwright's environment, "
            "run `pip install '.[s3]'` from its source folder, or `pip install boto3`."
        ) from None
    config = Config(connect_timeout=_CONNECT_TIMEOUT_S, retries={"mode": "standard"})
    try:
        return boto3.Session().client("s3", config=config)
    except (BotoCoreError, ClientError, ValueError) as error:
        raise Refusal(Masker().text(f"the settings for S3 cannot be used: {error}")) from None


@contextmanager
def explaining_errors(address: Address) -> Iterator[None]:
    """Turn the errors of S3 into refusals that name the address and the cause."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise Refusal(Masker().text(f"{address}: {_explain(error)}")) from None


def _explain(error: Exception) -> str:
    from botocore import exceptions

    if isinstance(error, exceptions.NoCredentialsError):
        return "no credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
    code = error.response.get("Error", {}).get("Code") if isinstance(error, exceptions.ClientError) else None
    if code in _EXPLANATIONS:
        return f"{_EXPLANATIONS[code]} ({code})."
    return clip(str(error), _MESSAGE_CHARS)


def listing(client: Client, folder: Address) -> Iterator[tuple[str, int]]:
    """The path from the folder, and the size, of each object in it."""
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=folder.bucket, Prefix=folder.prefix):
        for item in page.get("Contents", ()):
            # Consoles stand for a folder with an empty object whose key ends in a slash.
            if item["Size"] or not item["Key"].endswith("/"):
                yield item["Key"].removeprefix(folder.prefix), item["Size"]


async def for_each(items: Iterable[T], work: Callable[[T], object]) -> None:
    """Do blocking work on each item, a few at once. The first error ends it."""
    waiting = iter(items)

    async def take_turns() -> None:
        for item in waiting:
            await to_thread.run_sync(work, item)

    try:
        async with anyio.create_task_group() as group:
            for _ in range(_AT_ONCE):
                group.start_soon(take_turns)
    except ExceptionGroup as errors:
        raise innermost(errors) from None
