"""Specs, metadata and lists of tables, as the library takes them."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from hotrow._errors import InvalidArgumentError
from hotrow._table import Table

#: The values are stored as text, and come back so.
Metadata: TypeAlias = Mapping[str, str | int | float | os.PathLike[str]]
Tables: TypeAlias = Iterable[str | Table] | str | Table

_ALWAYS_SET = ("dim", "dtype", "init", "init_scale", "optimizer", "lr")


def _text(value: object) -> str:
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return repr(float(value))
    return "none" if value is None else str(value)


def spec_texts(settings: Mapping[str, object]) -> dict[str, str]:
    """The arguments of `Store.create_table`, or some of them, as fields of a spec."""
    spec = {
        field: value
        for field, value in settings.items()
        if value is not None or field in _ALWAYS_SET
    }
    if "ttl" in settings:
        spec["ttl"] = settings["ttl"] or 0
    if (betas := spec.pop("betas", None)) is not None:
        if not isinstance(betas, (tuple, list)) or len(betas) != 2:
            raise InvalidArgumentError(f"betas is {betas!r}, but must be a pair of numbers")
        spec["beta1"], spec["beta2"] = betas
    return {field: _text(value) for field, value in spec.items()}


def metadata_texts(metadata: Metadata | None) -> object:
    """Numbers and paths as text. The library refuses whatever else is no string."""
    if not isinstance(metadata, Mapping):
        return {} if metadata is None else metadata
    return {
        name: _text(value) if isinstance(value, (numbers.Real, os.PathLike)) else value
        for name, value in metadata.items()
    }


def table_name(table: str | Table) -> str:
    """The name of a table that may be given by its name."""
    return table.name if isinstance(table, Table) else table


def listed_tables(tables: Tables) -> list[str | Table]:
    """One table or several, as a list."""
    return (
        list(tables) if isinstance(tables, Iterable) and not isinstance(tables, str) else [tables]
    )
