"""The options of the EvalHub backend."""

import os
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from evalwright.core.errors import Refusal
from evalwright.engine.backends.base import Backend
from evalwright.engine.backends.evalhub.client import EvalHubClient
from evalwright.host import secrets
from evalwright.s3.addresses import Address

_DEFAULT_URL = "${EVALHUB_URL}"
_DEFAULT_TOKEN_ENV = "EVALHUB_TOKEN"
_HEADER_VALUE = re.compile(r"[!-~]+")


def _check_folder(text: str) -> str:
    if not Address.parse(text).key:
        raise Refusal("should be a folder in a bucket, as in s3://BUCKET/FOLDER")
    return text


Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=253)]
Url = Annotated[str, AfterValidator(secrets.check_url)]
VariableName = Annotated[str, AfterValidator(secrets.check_name)]
S3Folder = Annotated[str, AfterValidator(_check_folder)]


class EvalHubOptions(Backend):
    kind: Literal["evalhub"]
    url: Url = Field(_DEFAULT_URL, description="The server's address, without /api/v1.")
    token_env: VariableName | None = Field(
        None, description="The variable with the bearer token. Without url, the default is EVALHUB_TOKEN."
    )
    namespace: Identifier | None = Field(None, description="The tenant, which a cluster needs.")
    provider: Identifier = Field("evalwright", description="The id under which the adapter is registered.")
    benchmark: Identifier = Field("suite", description="The id of one of that provider's benchmarks.")
    threshold: float | None = Field(
        None, ge=0, le=1, description="The pass rate at which EvalHub shows a pass. Default: the benchmark's."
    )
    timeout_s: float = Field(86_400, gt=0, description="How long to follow a job before cancelling it.")
    poll_interval_s: float = Field(2, ge=0.05, le=60)
    test_data: S3Folder | None = Field(None, description="A cases export in S3, from which the job takes its tests.")
    test_data_secret: Identifier | None = Field(None, description="The cluster's secret that has the keys for S3.")

    @model_validator(mode="after")
    def _test_data_has_secret(self) -> Self:
        if (self.test_data is None) != (self.test_data_secret is None):
            raise Refusal("give test_data and test_data_secret together, since EvalHub requires both")
        return self

    def secret_names(self) -> list[str]:
        token_env = self._token_variable()
        return [token_env] if token_env else []

    def server_url(self) -> str:
        if self.url == _DEFAULT_URL and not os.environ.get("EVALHUB_URL", "").strip():
            raise Refusal("give url, or set EVALHUB_URL in the server's environment")
        url = secrets.expand_url(self.url).rstrip("/")
        if secrets.named_in_url(self.url) or re.search(r"[@?#]", url):
            raise Refusal("url cannot hold credentials or a query. Name the token's variable in token_env.")
        return url

    def connect(self) -> EvalHubClient:
        """A client for the server. The caller closes it."""
        url = self.server_url()
        token_env = self._token_variable()
        token = secrets.read(token_env) if token_env else None
        if token and not _HEADER_VALUE.fullmatch(token):
            raise Refusal(f"{token_env} should hold the token alone, without spaces or characters outside ASCII")
        return EvalHubClient(url, token=token, namespace=self.namespace)

    def _token_variable(self) -> str | None:
        """EVALHUB_TOKEN belongs to EVALHUB_URL, so it goes to no other server unless it is named."""
        if self.token_env is None and self.url == _DEFAULT_URL and os.environ.get(_DEFAULT_TOKEN_ENV, "").strip():
            return _DEFAULT_TOKEN_ENV
        return self.token_env
