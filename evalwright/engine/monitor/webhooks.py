"""Posting a window's verdict to a rule's webhook, until it is accepted."""

import math
import time
from collections.abc import Callable
from typing import Any

import anyio
import httpx

from evalwright.core.errors import Refusal, some
from evalwright.core.jsontext import dumps
from evalwright.core.monitors import DAY_S, WebhookSpec
from evalwright.core.text import count
from evalwright.host import secrets
from evalwright.storage.database import Database
from evalwright.storage.monitor import spool
from evalwright.storage.monitor.spool import Webhook

_TIMEOUT_S = 10
_MAX_PAUSE_S = 600
_GIVE_UP_AFTER_S = DAY_S


def body(key: str, report: dict[str, Any]) -> str:
    """A window's report as JSON, with the `text` that chat services show, and its idempotency key as `id`."""
    text = f"{report['monitor']}, {report['start']} to {report['end']}: the gate's verdict is {report['verdict']}."
    # A gate counts errors as failures, and the reader should see at once if an outage is the cause.
    if errored := report["counts"].get("errored"):
        text += f" {count(errored, 'trace')} errored."
    for gate in report["gates"]:
        if unmet := [check["name"] for check in gate["checks"] if check["verdict"] != "pass"]:
            text += f" {gate['agent']} in {gate['selector']} did not pass {some(unmet)}."
    return dumps({"text": text, "id": key, **report})


def secret_names(spec: WebhookSpec) -> list[str]:
    """The variables that a webhook reads. Its URL is often a secret as a whole."""
    return secrets.references(spec.url, *spec.headers.values())


class WebhookSender:
    """Delivers one rule's queued messages. A kill between a delivery and its commit repeats it, under the same key."""

    def __init__(self, spool_db: Database, rule: str, spec: WebhookSpec, warn: Callable[[str], None]) -> None:
        secrets.refuse_literals(spec.headers)
        self._spool = spool_db
        self._rule = rule
        self._warn = warn
        self._url = secrets.expand_url(secrets.check_url(spec.url))
        self._headers = {name: secrets.expand(value) for name, value in spec.headers.items()}
        for name, value in self._headers.items():
            if not (name + value).isascii() or not (name + value).isprintable():
                raise Refusal(f"the header {name} can hold only printable ASCII")

    async def send_due(self, *, even_if_early: bool = False) -> bool:
        """Try each message that is due, once. False means that one was not accepted."""
        all_accepted = True
        last_id = 0
        while True:
            async with self._spool.read() as tx:
                webhook = await spool.due_webhook(tx, self._rule, math.inf if even_if_early else time.time(), last_id)
            if webhook is None:
                return all_accepted
            last_id = webhook.id
            # Stopping the monitor between the two steps would send the message again.
            with anyio.CancelScope(shield=True):
                problem = await self._post(webhook)
                await self._record(webhook, problem)
            all_accepted &= problem is None

    async def _post(self, webhook: Webhook) -> str | None:
        """Post a message, and return what went wrong. That never quotes the URL or the reply."""
        headers = {"Content-Type": "application/json", "Idempotency-Key": webhook.key, **self._headers}
        try:
            with anyio.fail_after(_TIMEOUT_S):
                async with (
                    httpx.AsyncClient(timeout=None) as client,
                    client.stream("POST", self._url, content=webhook.body, headers=headers) as response,
                ):
                    return None if response.is_success else f"status {response.status_code}"
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            return type(error).__name__

    async def _record(self, webhook: Webhook, problem: str | None) -> None:
        now = time.time()
        gives_up = now - webhook.created_at > _GIVE_UP_AFTER_S
        async with self._spool.write() as tx:
            if problem is None or gives_up:
                await spool.remove_webhook(tx, webhook)
            else:
                await spool.postpone_webhook(tx, webhook, now + min(2**webhook.attempts, _MAX_PAUSE_S))
        if problem:
            then = "It has failed for a day, and is given up" if gives_up else "It will be tried again"
            self._warn(f"{self._rule}: the webhook for {webhook.key} failed with {problem}. {then}.")
