"""A parameter server for embedding tables that are too large for a GPU.

Start at `hotrow.open`. The modules for PyTorch are in `hotrow.torch`.
"""

from hotrow import _native
from hotrow._cache import Cache
from hotrow._cluster import Cluster
from hotrow._errors import (
    AbortedError,
    AlreadyExistsError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from hotrow._inputs import Bags
from hotrow._keys import hash_keys
from hotrow._metrics import MetricsServer, metrics_text
from hotrow._models import ModelCache, ServedModel
from hotrow._store import Store, open
from hotrow._table import Table
from hotrow._trainer import Batch, Trainer
from hotrow._transfer import TableLoader

__version__: str = _native.VERSION

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "Bags",
    "Batch",
    "Cache",
    "Cluster",
    "DataLossError",
    "DeadlineExceededError",
    "Error",
    "FailedPreconditionError",
    "InvalidArgumentError",
    "MetricsServer",
    "ModelCache",
    "NotFoundError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "ServedModel",
    "Store",
    "Table",
    "TableLoader",
    "Trainer",
    "UnauthenticatedError",
    "UnavailableError",
    "hash_keys",
    "metrics_text",
    "open",
]
