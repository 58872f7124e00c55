"""`torch.ops.hotrow.lookup`, as which torch sees a module's forward read its rows."""

from __future__ import annotations

import secrets
import weakref
from typing import Protocol

import torch

from hotrow._errors import FailedPreconditionError
from hotrow.torch._features import Features
from hotrow.torch._results import Columns, ResultForm


class _Reader(Protocol):
    def read(self, features: Features, train: bool, form: ResultForm) -> list[torch.Tensor]: ...


_readers: weakref.WeakValueDictionary[int, _Reader] = weakref.WeakValueDictionary()


def register(reader: _Reader) -> int:
    """A handle for the operator. It is random, so that it means nothing in another process."""
    handle = secrets.randbits(63)
    _readers[handle] = reader
    return handle


def is_watched(keys: torch.Tensor) -> bool:
    """Whether anything would see the operator. If not, the dispatcher would only cost time."""
    return bool(
        type(keys) is not torch.Tensor
        or torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._is_tracing()
        or torch._C._autograd._profiler_enabled()
    )


def lookup(
    handle: int, features: Features, dims: list[int], train: bool, form: ResultForm
) -> list[torch.Tensor]:
    """The results for the features that have a table, whose rows have `dims` values each."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
        raise FailedPreconditionError(
            "torch.jit.trace and the ONNX export that is built on it cannot record a hotrow "
            "module: trace only the dense part of the model, and give it the module's results"
        )
    rows: list[torch.Tensor] = _lookup(
        handle,
        [table or "" for table in features.tables],
        list(features.modes),
        features.keys,
        features.key_counts,
        features.offsets,
        features.are_lengths,
        features.bag_counts,
        None if features.weights is None else features.weights.detach(),
        dims,
        train,
        form.device,
        form.dtype,
        None if form.columns is None else form.columns.places,
    )
    return rows


def _read(
    handle: int,
    tables: list[str],
    modes: list[str],
    keys: torch.Tensor,
    key_counts: list[int],
    offsets: torch.Tensor | None,
    are_lengths: bool,
    bag_counts: list[int],
    weights: torch.Tensor | None,
    dims: list[int],
    train: bool,
    device: torch.device,
    dtype: torch.dtype,
    places: list[int] | None,
) -> list[torch.Tensor]:
    if (reader := _readers.get(handle)) is None:
        raise FailedPreconditionError(
            "this graph reads through a hotrow module that is gone, or is in another process: "
            "make the module from its tables here, and call that"
        )
    named = tuple(table or None for table in tables)
    layout = (named, tuple(modes), keys, key_counts, offsets, bag_counts)
    features = Features(*layout, weights, are_lengths=are_lengths)
    columns = None if places is None else Columns(places, dims)
    return reader.read(features, train, ResultForm(device, dtype, columns))


def _shapes(
    _handle: int,
    tables: list[str],
    modes: list[str],
    keys: torch.Tensor,
    key_counts: list[int],
    _offsets: torch.Tensor | None,
    _are_lengths: bool,
    bag_counts: list[int],
    _weights: torch.Tensor | None,
    dims: list[int],
    _train: bool,
    device: torch.device,
    dtype: torch.dtype,
    places: list[int] | None,
) -> list[torch.Tensor]:
    counts = zip(tables, modes, key_counts, bag_counts, strict=True)
    rows = [own if mode == "none" else bags for table, mode, own, bags in counts if table]
    shapes = zip(rows, dims, strict=True) if places is None else [(rows[0], sum(dims))]
    return [keys.new_empty(shape, dtype=dtype, device=device) for shape in shapes]


_library = torch.library.Library("hotrow", "DEF")  # type: ignore[no-untyped-call]
_library.define(  # type: ignore[no-untyped-call]
    "lookup(int handle, str[] tables, str[] modes, Tensor keys, SymInt[] key_counts, "
    "Tensor? offsets, bool are_lengths, SymInt[] bag_counts, Tensor? weights, int[] dims, "
    "bool train, Device device, ScalarType dtype, int[]? places) -> Tensor[]"
)
_library.impl("lookup", _read, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
torch.library.register_fake("hotrow::lookup", _shapes, lib=_library)
_lookup = torch.ops.hotrow.lookup.default
