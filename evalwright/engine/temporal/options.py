"""The settings for Temporal: where it is, how to authenticate, and how long to wait."""

import importlib.util
import os
from dataclasses import dataclass, field
from pathlib import Path

from evalwright.core.errors import Refusal

API_KEY = "TEMPORAL_API_KEY"
"""The environment variable that holds the key."""


@dataclass(frozen=True)
class Cluster:
    """How to connect to Temporal, and which task queue to use. `ca`, `cert` and `key` are the contents of PEM files."""

    address: str = "127.0.0.1:7233"
    namespace: str = "default"
    task_queue: str = "evalwright"
    api_key: str | None = field(default=None, repr=False)
    tls: bool = False
    ca: bytes | None = None
    cert: bytes | None = None
    key: bytes | None = field(default=None, repr=False)

    @property
    def invitations(self) -> str:
        """The queue on which a server looks for workers. It is apart from the trials', so a busy worker answers too."""
        return f"{self.task_queue}/invitations"


@dataclass(frozen=True)
class Timeouts:
    """How long a server and its workers wait for each other."""

    wait_s: float = 60
    """How long a run goes on with no worker that can take it."""
    silence_s: float = 20
    """How long a worker, or the server, may be silent before it is taken for dead."""


@dataclass(frozen=True)
class TemporalOptions:
    """All that a lab needs to send its trials to workers."""

    cluster: Cluster = Cluster()
    timeouts: Timeouts = Timeouts()


def read_cluster(
    address: str | None = None,
    *,
    namespace: str | None = None,
    task_queue: str | None = None,
    tls: bool = False,
    tls_ca: str | Path | None = None,
    tls_cert: str | Path | None = None,
    tls_key: str | Path | None = None,
) -> Cluster:
    """How to reach Temporal, from the paths of PEM files and the API key in the environment.

    The key is taken out of the environment, or every agent's process would inherit it. So call this once.
    """
    if importlib.util.find_spec("temporalio") is None:
        raise Refusal("Temporal needs the `temporal` extra: in a clone, run pip install '.[temporal]'")
    if bool(tls_cert) != bool(tls_key):
        raise Refusal("give --temporal-tls-cert and --temporal-tls-key together")
    ca = _read_pem(tls_ca)
    cert = _read_pem(tls_cert)
    key = _read_pem(tls_key)
    api_key = os.environ.pop(API_KEY, "").strip() or None
    return Cluster(
        address=address or Cluster.address,
        namespace=namespace or Cluster.namespace,
        task_queue=task_queue or Cluster.task_queue,
        api_key=api_key,
        tls=bool(tls or ca or cert or api_key),
        ca=ca,
        cert=cert,
        key=key,
    )


def _read_pem(path: str | Path | None) -> bytes | None:
    if path is None:
        return None
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise Refusal(f"cannot read {path}: {error.strerror}") from None
    if b"-----BEGIN" not in content:
        raise Refusal(f"{path} is not a PEM file")
    return content
