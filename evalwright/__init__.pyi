"""The public names, for editors and type checkers. __init__.py imports each when it is first used."""

from evalwright.api.labs import AsyncLab as AsyncLab
from evalwright.api.labs import SyncLab as SyncLab
from evalwright.api.labs import connect as connect
from evalwright.api.labs import connect_sync as connect_sync
from evalwright.api.trials import Trial as Trial
from evalwright.core.errors import GateRefusal as GateRefusal
from evalwright.core.errors import Refusal as Refusal
from evalwright.engine.temporal.options import Cluster as Cluster
from evalwright.engine.temporal.options import TemporalOptions as TemporalOptions
from evalwright.engine.temporal.options import Timeouts as Timeouts
from evalwright.engine.temporal.options import read_cluster as read_cluster

__version__: str
