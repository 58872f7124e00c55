"""Loads rows from a Parquet file, a batch at a time.

    python load_parquet.py [FILE --store TARGET --table NAME]

The file has a column of integer or text keys, and one of lists of numbers. Without a file, this
writes a small one and loads that.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import hotrow

ROWS_PER_BATCH = 16384
LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def batches(path: Path, key_column: str, row_column: str) -> Iterator[tuple[Any, Any]]:
    """Yields keys and their rows, as NumPy arrays. Raises ValueError for what cannot be loaded."""
    file = pq.ParquetFile(path)
    for column in (key_column, row_column):
        if column not in file.schema_arrow.names:
            raise ValueError(f"there is no column {column!r}, only {file.schema_arrow.names}")
    first, dim = 0, None
    for batch in file.iter_batches(ROWS_PER_BATCH, columns=[key_column, row_column]):
        keys, lists = batch[key_column], batch[row_column]
        if not isinstance(lists.type, LIST_TYPES):
            raise ValueError(f"column {row_column!r} has {lists.type}, not lists of numbers")
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        dim = dim or int(lengths[0])
        _refuse(keys.is_null().to_numpy(zero_copy_only=False), first, "has no key")
        _refuse(lengths == 0, first, "has no values")
        _refuse(lengths != dim, first, f"does not have {dim} values, as the first has")
        rows = (
            lists.flatten()
            .cast(pa.float32(), safe=False)
            .to_numpy(zero_copy_only=False)
            .reshape(-1, dim)
        )
        _refuse(~np.isfinite(rows).all(axis=1), first, "has a null, a NaN or an infinity")
        if pa.types.is_dictionary(keys.type):
            keys = keys.dictionary_decode()
        if not pa.types.is_integer(keys.type) and not isinstance(keys[0].as_py(), (str, bytes)):
            raise ValueError(f"column {key_column!r} has {keys.type}, not integers or texts")
        yield keys.to_numpy() if pa.types.is_integer(keys.type) else hotrow.hash_keys(keys), rows
        first += len(batch)


def _refuse(wrong: Any, first: int, why: str) -> None:
    if wrong.any():
        raise ValueError(f"row {first + int(wrong.argmax())} {why}")


def load(path: Path, target: str, name: str, key_column: str, row_column: str) -> None:
    """Adds the file's rows to the table, which is created if absent."""
    # A first reading finds what is wrong with the file before any row has changed.
    dims = {rows.shape[1] for _, rows in batches(path, key_column, row_column)}
    if not dims:
        raise ValueError("it has no rows")
    with hotrow.open(target) as store:
        try:
            table = store.table(name)
        except hotrow.NotFoundError:
            table = store.create_table(name, dim=dims.pop(), init="zeros")
        for keys, rows in batches(path, key_column, row_column):
            table.assign(keys, rows)
        print(f"table {name} has {table.count()} rows of dim {table.dim}")


def main() -> None:
    """Loads the file of the command line, or a sample."""
    parser = argparse.ArgumentParser(description="Loads rows from Parquet into a hotrow table.")
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--store", help="a directory or hotrow://HOST:PORT (default: temporary)")
    parser.add_argument("--table", default="items")
    parser.add_argument("--keys", default="id", help="the column of keys")
    parser.add_argument("--rows", default="embedding", help="the column of rows")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path = arguments.file or Path(scratch, "sample.parquet")
        if arguments.file is None:
            rows = np.random.default_rng(0).normal(size=(50_000, 16))
            pq.write_table(
                pa.table({arguments.keys: np.arange(len(rows)), arguments.rows: list(rows)}), path
            )
        try:
            load(
                path,
                arguments.store or f"{scratch}/store",
                arguments.table,
                arguments.keys,
                arguments.rows,
            )
        except (hotrow.Error, OSError, ValueError, pa.ArrowException) as error:
            sys.exit(f"error: loading {path}: {error}")


if __name__ == "__main__":
    main()
