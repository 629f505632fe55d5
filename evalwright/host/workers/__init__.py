"""The worker processes that call the project's Python functions. What runs inside them is in `runtime/`."""

from evalwright.host.workers.limit import WorkerLimit
from evalwright.host.workers.pool import WorkerPool, WorkerSession
from evalwright.host.workers.targets import Target, target_file
from evalwright.host.workers.worker import IMPORT_TIMEOUT_S, CallResult

__all__ = ["IMPORT_TIMEOUT_S", "CallResult", "Target", "WorkerLimit", "WorkerPool", "WorkerSession", "target_file"]
