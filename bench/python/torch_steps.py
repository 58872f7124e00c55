"""A training step through hotrow.torch, beside torch's own module and FBGEMM's.

Usage: torch_steps.py THREADS SHRINK. It prints records as JSON.
"""

import json
import os
import sys

# Before any thread starts. hotrow's background threads get no core that the peers lack.
THREADS = int(sys.argv[1])
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])

import ctypes
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)

import hotrow
import hotrow.torch
from race import Record, comparison, race, timed

DIM = 64
LR = 0.05
ROWS = 1_000_000  # Of all tables together.
STEPS = 20  # Of a round.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # For glibc's mallopt.


@dataclass
class Workload:
    """Batches that are played round and round, and one gradient for all, whose sums are exact."""

    tables: int
    bags: int  # For each table.
    keys_per_bag: int
    rows: int  # Of each table.

    def __post_init__(self) -> None:
        random = np.random.default_rng(1)
        odds = np.arange(1, self.rows + 1) ** -1.05
        self.keys = self.tables * self.bags * self.keys_per_bag
        ranks = random.choice(self.rows, (STEPS, self.keys), p=odds / odds.sum())
        self.batches = list(torch.tensor(random.permutation(self.rows)[ranks]))
        self.lengths = torch.full((self.tables * self.bags,), self.keys_per_bag)
        self.offsets = torch.arange(self.tables * self.bags + 1) * self.keys_per_bag
        self.gradient = torch.tensor(
            random.integers(-8, 9, (self.bags, self.tables * DIM)) / 16
        ).float()


def hotrow_round(
    load: Workload, tables: list[hotrow.Table]
) -> tuple[hotrow.torch.TableModule, Callable[[], None]]:
    """The module, and a round through it."""
    # The peers write their rows nowhere, so hotrow does not publish them either.
    options: hotrow.torch.Options = {
        "cache_size": "1GiB",
        "device": "cpu",
        "publish_interval": None,
    }
    module: hotrow.torch.EmbeddingBag | hotrow.torch.EmbeddingBagCollection
    inputs: list[tuple[object, ...]]
    if load.tables == 1:
        module = hotrow.torch.EmbeddingBag(tables[0], "sum", include_last_offset=True, **options)
        inputs = [(keys, load.offsets) for keys in load.batches]
    else:
        module = hotrow.torch.EmbeddingBagCollection(tables, **options)
        names = [table.name for table in tables]
        inputs = [(hotrow.torch.KeyedJagged(names, keys, load.lengths),) for keys in load.batches]

    def play() -> None:
        for batch in hotrow.torch.Prefetcher(inputs, lambda coming: module.prefetch(*coming)):
            rows = module(*batch)
            (rows if load.tables == 1 else rows.values()).backward(load.gradient)
            module.step()

    return module, play


def torch_round(
    load: Workload, weights: list[torch.Tensor]
) -> tuple[list[torch.Tensor], Callable[[], None]]:
    """The weights that it trains, and a round of Adagrad."""
    bags = [
        torch.nn.EmbeddingBag.from_pretrained(w, freeze=False, mode="sum", sparse=True)
        for w in weights
    ]
    optimizer = torch.optim.Adagrad([bag.weight for bag in bags], lr=LR)
    offsets = load.offsets[: load.bags]

    def play() -> None:
        for keys in load.batches:
            rows = [
                bag(own, offsets) for bag, own in zip(bags, keys.chunk(load.tables), strict=True)
            ]
            (rows[0] if load.tables == 1 else torch.cat(rows, dim=1)).backward(load.gradient)
            optimizer.step()
            optimizer.zero_grad()

    return [bag.weight for bag in bags], play


def fbgemm_round(
    load: Workload, weights: list[torch.Tensor]
) -> tuple[list[torch.Tensor], Callable[[], None]]:
    """The weights that it trains, and a round of row-wise Adagrad, which runs in backward."""
    specs = [(load.rows, DIM, EmbeddingLocation.HOST, ComputeDevice.CPU)] * load.tables
    bags = SplitTableBatchedEmbeddingBagsCodegen(
        specs, optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD, learning_rate=LR, eps=1e-8
    )
    for own, initial in zip(bags.split_embedding_weights(), weights, strict=True):
        own.copy_(initial)

    def play() -> None:
        for keys in load.batches:
            bags(keys, load.offsets).backward(load.gradient)

    return bags.split_embedding_weights(), play


def measure(load: Workload, rowwise: bool) -> Record:
    """Races hotrow against the optimizer's peer, and checks that both end with the same rows."""
    with tempfile.TemporaryDirectory() as directory, hotrow.open(directory) as store:
        tables = [
            store.create_table(
                f"t{n}", DIM, seed=n, lr=LR, optimizer="rowwise_adagrad" if rowwise else "adagrad"
            )
            for n in range(load.tables)
        ]
        everything = np.arange(load.rows)
        initial = [torch.from_numpy(table.lookup(everything)) for table in tables]
        module, ours = hotrow_round(load, tables)
        weights, theirs = (fbgemm_round if rowwise else torch_round)(load, initial)
        seconds = race([timed(ours), timed(theirs)])
        module.close()
        for table, expected in zip(tables, weights, strict=True):
            np.testing.assert_allclose(table.lookup(everything), expected.detach(), atol=1e-4)

    what = f"{load.tables} table{'s' * (load.tables > 1)}"
    peer = "FBGEMM, row-wise Adagrad" if rowwise else "torch.nn.EmbeddingBag, sparse Adagrad"
    target = None if load.tables > 1 else 1.25 if rowwise else 5
    return comparison(
        f"{what}, {THREADS} thread{'s' * (THREADS > 1)}", peer, STEPS * load.keys, seconds, target
    )


def main() -> None:
    """Measures each workload with each optimizer."""
    shrink = int(sys.argv[2])
    torch.set_num_threads(THREADS)
    # In some runs glibc gives torch's large gradients back to the kernel at every step, and the
    # page faults cost torch a third of its rate.
    for option, value in ((M_TRIM_THRESHOLD, -1), (M_MMAP_MAX, 0)):
        ctypes.CDLL(None).mallopt(option, value)
    records = []
    for tables, bags, keys_per_bag in ((1, 4096, 26), (26, 4096, 1), (300, 355, 1)):
        load = Workload(tables, bags // shrink, keys_per_bag, ROWS // tables // shrink)
        records += [measure(load, rowwise) for rowwise in (False, True)]
    print(json.dumps(records))


if __name__ == "__main__":
    main()
