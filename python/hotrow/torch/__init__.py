"""Modules that stand in for `torch.nn.Embedding` and `EmbeddingBag`, with their rows in hotrow.

The package has no compiled dependency on torch, so it works beside any version from 2.5 on.
"""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "hotrow.torch needs PyTorch: pip install torch", name="torch"
    ) from None

from hotrow.torch._collection import EmbeddingBagCollection, KeyedRows
from hotrow.torch._jagged import KeyedJagged
from hotrow.torch._loader import Prefetcher
from hotrow.torch._model import checkpoint, restore
from hotrow.torch._module import TableModule
from hotrow.torch._optimizer import Optimizer
from hotrow.torch._options import Options
from hotrow.torch._single import Embedding, EmbeddingBag

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "KeyedJagged",
    "KeyedRows",
    "Optimizer",
    "Options",
    "Prefetcher",
    "TableModule",
    "checkpoint",
    "restore",
]
