"""Streams the embedding tables of a sharded torch.distributed.checkpoint into hotrow.

    python load_torch_checkpoint.py [FOLDER --store TARGET --lr 0.05]

It knows TorchRec's names: a table's rows are "...embedding_bags.TABLE.weight", and their row-wise
Adagrad state is "...TABLE.momentum1". A row's key is its number. One process reads what any number
of ranks saved, a shard at a time. Without a folder, this saves a small checkpoint and loads that.

torch reads a checkpoint's index with pickle, so give it only one that you trust.
"""

import argparse
import contextlib
import itertools
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    MetadataIndex,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadPlan
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list
from torch.distributed.checkpoint.state_dict_loader import load as load_state
from torch.distributed.checkpoint.state_dict_saver import save as save_state

import hotrow

WEIGHTS = r"\b(?:embedding_bags|embeddings)\.([^.]+)\.weight$"
VALUES_PER_CALL = 1 << 22

Tensors = dict[str, TensorStorageMetadata]


class SavedTable(NamedTuple):
    """The names of a table and of its tensors."""

    name: str
    weights: str
    state: str | None


class RowRange(DefaultLoadPlanner):
    """Fills each tensor of a state dict with the saved one's rows from `first` on."""

    def __init__(self, saved: Tensors, first: int) -> None:
        super().__init__(flatten_state_dict=False)
        self.saved = saved
        self.first = first

    def create_local_plan(self) -> LoadPlan:
        """Reads only the shards that have those rows."""
        items = []
        for name, tensor in self.state_dict.items():
            corner = torch.Size([self.first] + [0] * (tensor.dim() - 1))
            wanted = [ChunkStorageMetadata(corner, tensor.shape)]
            items += create_read_items_for_chunk_list(name, self.saved[name], wanted)
        return LoadPlan(items)

    def lookup_tensor(self, index: MetadataIndex) -> torch.Tensor:
        """Where they go."""
        tensor: torch.Tensor = self.state_dict[index.fqn]
        return tensor


def values_by_columns(weights: TensorStorageMetadata) -> int | None:
    """For equal shards of whole columns, their state's size: TorchRec keeps each one's own sums."""
    heights = {chunk.sizes[0] for chunk in weights.chunks}
    widths = {chunk.sizes[1] for chunk in weights.chunks}
    is_even = heights == {weights.size[0]} and len(widths) == 1
    return weights.size[0] * len(weights.chunks) if is_even else None


def find_tables(saved: Tensors, pattern: str, with_state: bool) -> list[SavedTable]:
    """The tables whose weights' names match. The pattern's first group is the table's name."""
    tables: dict[str, SavedTable] = {}
    for weights, tensor in sorted(saved.items()):
        if len(tensor.size) != 2 or not (match := re.search(pattern, weights)):
            continue
        name = match[1] if match.groups() else match[0]
        if name in tables:
            raise ValueError(f"{tables[name].weights} and {weights} would both be table {name}")
        states = [each for each in saved if f".{each}".endswith(f".{name}.momentum1")]
        sizes = [saved[each].size for each in states]
        if with_state and sizes not in ([tensor.size[:1]], [(values_by_columns(tensor),)]):
            raise ValueError(
                f"{weights} has no {name}.momentum1 with one value for each row, as row-wise "
                "Adagrad keeps unless it is sharded unevenly by columns: --no-state starts that "
                "afresh"
            )
        tables[name] = SavedTable(name, weights, states[0] if with_state else None)
    if not tables:
        raise ValueError(f"no 2-D tensor matches --weights; there are {sorted(saved)[:20]}")
    return list(tables.values())


def shards(
    folder: Path, saved: Tensors, table: SavedTable
) -> Iterator[tuple[int, dict[str, torch.Tensor]]]:
    """Yields the number of each shard's first row, and its part of the table's tensors."""
    weights = saved[table.weights]
    cuts = sorted({0, weights.size[0], *(chunk.offsets[0] for chunk in weights.chunks)})
    for first, end in itertools.pairwise(cuts):
        # hotrow refuses NaN, so rows that no shard covers cannot slip through.
        parts = {table.weights: torch.full((end - first, weights.size[1]), torch.nan)}
        if table.state:
            sums_per_row = saved[table.state].size[0] // weights.size[0]
            parts[table.state] = torch.full((sums_per_row * (end - first),), torch.nan)
        try:
            load_state(parts, checkpoint_id=folder, planner=RowRange(saved, first))
        except CheckpointException as error:
            cause = next(iter(error.failures.values()))[0]
            raise ValueError(
                f"rows {first} to {end - 1} of {table.weights} cannot be read: {cause}"
            ) from None
        if table.state:  # The mean over equal groups of columns is that over the row.
            parts[table.state] = parts[table.state].view(sums_per_row, -1).mean(0)
        yield first, parts


def load(folder: Path, store: hotrow.Store, arguments: argparse.Namespace) -> None:
    """Gives the tables their names only when all of them have been read."""
    index = FileSystemReader(folder).read_metadata().state_dict_metadata
    saved = {name: it for name, it in index.items() if isinstance(it, TensorStorageMetadata)}
    tables = find_tables(saved, arguments.weights, not arguments.no_state)
    with contextlib.ExitStack() as loaders:
        for table in tables:
            dim = saved[table.weights].size[1]
            loader = store.load_table(
                table.name,
                dim,
                replace=arguments.replace,
                optimizer="rowwise_adagrad",
                lr=arguments.lr,
            )
            loaders.enter_context(loader)
            for first, parts in shards(folder, saved, table):
                rows = parts[table.weights]
                for some in torch.split(torch.arange(len(rows)), VALUES_PER_CALL // dim):
                    state = parts[table.state][some] if table.state else None
                    loader.add(first + some, rows[some], state=state)
    for table in tables:
        count, dim = saved[table.weights].size
        print(f"table {table.name} has {count} rows of dim {dim}")


def save_sample(folder: Path) -> None:
    """One table, with the names that TorchRec would give it."""
    weights = "sparse.embedding_bags.items.weight"
    state = {weights: {"items.momentum1": torch.rand(50_000)}}
    sample = {"model": {weights: torch.randn(50_000, 16)}, "optimizer": {"state": state}}
    save_state(sample, checkpoint_id=folder)


def main() -> None:
    """Loads the checkpoint of the command line, or a sample."""
    parser = argparse.ArgumentParser(description="Loads the tables of a sharded torch checkpoint.")
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--store", help="a directory or hotrow://HOST:PORT (default: temporary)")
    parser.add_argument("--lr", type=float, default=0.01, help="the tables' learning rate")
    parser.add_argument("--weights", default=WEIGHTS, help="a pattern whose group names the table")
    parser.add_argument("--no-state", action="store_true", help="load only the rows")
    parser.add_argument("--replace", action="store_true", help="replace tables that exist")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "torch.distributed is")  # That one process works alone.
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch, "sample")
        if arguments.folder is None:
            save_sample(folder)
        try:
            with hotrow.open(arguments.store or f"{scratch}/store") as store:
                load(folder, store, arguments)
        except (hotrow.Error, OSError, ValueError, re.error) as error:
            sys.exit(f"error: loading {folder}: {error}")


if __name__ == "__main__":
    main()
