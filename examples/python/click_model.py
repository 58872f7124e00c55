"""A click model after DLRM, with a hotrow table for each category."""

from collections.abc import Sequence

import torch
from torch import nn

import hotrow
import hotrow.torch
from clicks import CATEGORIES, COUNTS, Batch

DIM = 16
TABLES = [f"clicks.C{number + 1}" for number in range(CATEGORIES)]


class ClickModel(nn.Module):
    """Gives the logit of a click, from the embeddings and from their dot products."""

    def __init__(self, tables: Sequence[hotrow.Table], cache_size: str) -> None:
        super().__init__()
        # The dense weights are saved by themselves, and go with the store's rows as they are.
        self.bags = hotrow.torch.EmbeddingBagCollection(
            tables, cache_size=cache_size, live_rows=True
        )
        self.bottom = nn.Sequential(nn.Linear(COUNTS, 64), nn.ReLU(), nn.Linear(64, DIM))
        vectors = CATEGORIES + 1
        self.top = nn.Sequential(
            nn.Linear(vectors * DIM + vectors * CATEGORIES // 2, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def prefetch(self, batch: Batch) -> None:
        """Starts to fetch the rows of a coming batch."""
        self.bags.prefetch(_features(batch))

    def forward(self, batch: Batch) -> torch.Tensor:
        """Returns the batch's loss. Its keys may stay on the host, wherever the model is."""
        rows = self.bags(_features(batch)).values()
        dense = self.bottom(batch.counts.to(rows.device))
        vectors = torch.cat([dense, rows], dim=1).view(len(rows), -1, DIM)
        first, second = torch.triu_indices(CATEGORIES + 1, CATEGORIES + 1, offset=1)
        products = (vectors @ vectors.transpose(1, 2))[:, first, second]
        logits = self.top(torch.cat([vectors.flatten(1), products], dim=1))[:, 0]
        return nn.functional.binary_cross_entropy_with_logits(logits, batch.labels.to(rows.device))

    def loss_on(self, batches: Sequence[Batch]) -> float:
        """The mean loss, without learning."""
        with torch.no_grad():
            total = sum(float(self(batch)) * len(batch.labels) for batch in batches)
        return total / sum(len(batch.labels) for batch in batches)


def _features(batch: Batch) -> hotrow.torch.KeyedJagged:
    keys = batch.keys.T.reshape(-1)
    return hotrow.torch.KeyedJagged(TABLES, keys, lengths=torch.ones_like(keys))
