"""A client for EvalHub's REST API, for both the sender of a job and its adapter."""

from http import HTTPStatus
from typing import Any, Literal
from urllib.parse import quote

from pydantic import Field, ValidationError

from evalwright.agents.http.posting import new_client
from evalwright.core.errors import ServiceError
from evalwright.core.messages import Record
from evalwright.core.text import clip
from evalwright.formats.fields import object_of, parsed
from evalwright.host.secrets import Masker

MAX_BODY_BYTES = 10 * 2**20
"""EvalHub's default limit on a request."""
WHOLE_LOG = -1
_API = "/api/v1/evaluations"
_TIMEOUT_S = 60
_MESSAGE_CHARS = 300


class EvalHubError(ServiceError):
    """A request that EvalHub did not carry out."""


class JobState(Record):
    """What is read of a job."""

    id: str
    state: Literal["pending", "running", "completed", "failed", "cancelled", "partially_failed"]
    message: str = ""
    artifacts: dict[str, Any] = Field(default_factory=dict)

    @property
    def has_ended(self) -> bool:
        return self.state not in ("pending", "running")


class EvalHubClient:
    """Calls one server. It follows no redirect, so the token goes nowhere else."""

    def __init__(self, url: str, *, token: str | None = None, namespace: str | None = None) -> None:
        self.url = url.rstrip("/")
        self._token = token
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        if namespace:
            self._headers["X-Tenant"] = namespace
        self._http = new_client()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def provider(self, provider_id: str) -> dict[str, Any]:
        return await self._object("GET", f"/providers/{_segment(provider_id)}")

    async def submit(self, body: bytes) -> JobState:
        return self._job_state(await self._object("POST", "/jobs", body=body))

    async def job(self, job_id: str) -> JobState:
        return self._job_state(await self._object("GET", f"/jobs/{_segment(job_id)}"))

    async def job_named(self, name: str) -> JobState | None:
        page = await self._object("GET", "/jobs", query={"name": name})
        return next((self._job_state(job) for job in page.get("items") or () if job.get("name") == name), None)

    async def cancel(self, job_id: str) -> None:
        """Stop a job. EvalHub keeps its record, and deletes its log."""
        await self._request("DELETE", f"/jobs/{_segment(job_id)}")

    async def log(self, job_id: str, lines: int) -> str:
        """The last lines of a job's log, or with `WHOLE_LOG` as much from its start as the server will give."""
        content = await self._request("GET", f"/jobs/{_segment(job_id)}/benchmarks/0/logs", query={"tail_lines": lines})
        return content.decode(errors="replace")

    async def post_event(self, job_id: str, body: bytes) -> None:
        await self._request("POST", f"/jobs/{_segment(job_id)}/events", body=body)

    def shown(self, text: str) -> str:
        """A text from the server as it may be stored: short, on one line and without secrets."""
        masked = Masker().text(text.replace(self._token, "[token]") if self._token else text)
        return clip(" ".join(masked.split()), _MESSAGE_CHARS)

    async def _object(
        self, method: str, path: str, *, query: dict[str, Any] | None = None, body: bytes | None = None
    ) -> dict[str, Any]:
        content = await self._request(method, path, query=query, body=body)
        answer = object_of(parsed(content.decode(errors="replace")))
        if not answer:
            raise self._not_evalhub()
        return answer

    async def _request(
        self, method: str, path: str, *, query: dict[str, Any] | None = None, body: bytes | None = None
    ) -> bytes:
        import httpx

        try:
            response = await self._http.request(
                method, self.url + _API + path, params=query, content=body, headers=self._headers, timeout=_TIMEOUT_S
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = self.shown(str(error)) or type(error).__name__
            raise EvalHubError(f"EvalHub at {self.url} did not answer: {cause}") from None
        if not response.is_success:
            status = response.status_code
            message = self.shown(str(object_of(parsed(response.text)).get("message") or response.text))
            raise EvalHubError(f"EvalHub at {self.url} answered {status}: {message}{self._advice(status)}", status)
        return response.content

    def _advice(self, status: int) -> str:
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return " Check the token and the namespace." if self._token else " No token was sent: give token_env."
        if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
            return " Redirects are not followed, so give the server's own URL."
        return ""

    def _job_state(self, job: dict[str, Any]) -> JobState:
        try:
            results = (job.get("results") or {}).get("benchmarks") or [{}]
            return JobState(
                id=job["resource"]["id"],
                state=job["status"]["state"],
                message=self.shown((job["status"].get("message") or {}).get("message", "")),
                artifacts=results[0].get("artifacts") or {},
            )
        except (LookupError, TypeError, AttributeError, ValidationError):
            raise self._not_evalhub() from None

    def _not_evalhub(self) -> EvalHubError:
        return EvalHubError(f"{self.url} does not answer as EvalHub does. Check the URL.", HTTPStatus.OK)


def _segment(text: str) -> str:
    return quote(text, safe="")
