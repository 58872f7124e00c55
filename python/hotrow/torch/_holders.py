"""Finds out who else has the memory of the gradients that autograd gives to a backward."""

from __future__ import annotations

import contextlib
import enum
import functools
import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from hotrow._arrays import tensor_reader

_cpp_references: Callable[[torch.Tensor], int] = torch.Tensor._use_count  # type: ignore[attr-defined]
# Older releases have it only in their builds for CUDA.
_storage_references: Callable[[int], int] | None = getattr(torch._C, "_storage_Use_Count", None)


class Holder(enum.Enum):
    """Who could change a gradient after the backward."""

    NOBODY = enum.auto()
    PROGRAM = enum.auto()  # It has the very tensor, as when it has passed it to backward().
    UNKNOWN = enum.auto()  # Perhaps another operator's backward, or a leaf's `.grad`.


class _Usual(NamedTuple):
    """The references, from Python and from C++, to what nobody else has."""

    python: int
    cpp: int
    python_again: int  # For each further result that has the same gradient.
    cpp_again: int
    python_to_base: int
    cpp_to_base: int  # Besides one from each view.


def python_references(gradients: tuple[Any, ...]) -> list[int]:
    """Call it first of all in `backward(ctx, *gradients)`."""
    return list(map(sys.getrefcount, gradients))


def holders_of(gradients: Sequence[torch.Tensor | None], references: list[int]) -> list[Holder]:
    """For each of a backward's gradients, which had so many `python_references`.

    One that would have to be copied anyway counts as unknown.
    """
    usual, count = _usual(), len(gradients)
    if usual is None:
        return [Holder.UNKNOWN] * count
    readable = tensor_reader().are_rows(gradients)
    repeats = Counter(map(id, gradients)) if len(set(map(id, gradients))) < count else None
    if repeats is None and min(references) > usual.python and all(readable):
        return [Holder.PROGRAM] * count
    holders, program, nobody = [Holder.UNKNOWN] * count, Holder.PROGRAM, Holder.NOBODY
    views: dict[int, dict[int, torch.Tensor]] = {}  # By the identity of their base, and by index.
    for index, gradient in enumerate(gradients):
        if gradient is None or not readable[index]:
            continue
        again = 0 if repeats is None else repeats[id(gradient)] - 1
        if references[index] > usual.python + again * usual.python_again:
            holders[index] = program
        elif _cpp_references(gradient) != usual.cpp + again * usual.cpp_again:
            continue
        elif gradient._base is not None:
            views.setdefault(gradient._base._cdata, {})[index] = gradient
        elif _is_only_memory_of(gradient, 1):
            holders[index] = nobody
    for siblings in views.values():
        view, number = next(iter(siblings.values())), len(set(map(id, siblings.values())))
        from_python, from_cpp = _references_to_base(view)
        if from_python > usual.python_to_base:
            holder = program
        elif from_cpp == usual.cpp_to_base + number and _is_only_memory_of(view, number + 1):
            holder = nobody
        else:
            continue
        for index in siblings:
            holders[index] = holder
    return holders


def _references_to_base(view: torch.Tensor) -> tuple[int, int]:
    base = view._base
    assert base is not None
    return sys.getrefcount(base), _cpp_references(base)


def _is_only_memory_of(tensor: torch.Tensor, tensors: int) -> bool:
    """Whether it is torch's own, and just so many tensors have it."""
    # The graphs of torch.compile write to memory that they hold no reference to.
    if tensor.is_cuda and "torch._inductor.cudagraph_trees" in sys.modules:
        return False
    if _storage_references is None:
        return False
    storage = tensor.untyped_storage()
    return storage.resizable() and _storage_references(storage._cdata) == tensors + 1


class _Probe(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, _leaf: torch.Tensor, found: list[_Usual]) -> tuple[torch.Tensor, ...]:
        ctx.found = found
        return tuple(torch.zeros(1) for _ in range(4))

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[None, None]:
        python, python_twice, _, _ = python_references(gradients)
        cpp, cpp_twice = _cpp_references(gradients[0]), _cpp_references(gradients[1])
        python_to_base, cpp_to_base = _references_to_base(gradients[3])
        again = (python_twice - python, cpp_twice - cpp)
        ctx.found.append(_Usual(python, cpp, *again, python_to_base, cpp_to_base - 1))
        return None, None


def _probe(found: list[_Usual]) -> None:
    alone, first, second, viewed = _Probe.apply(torch.zeros(1, requires_grad=True), found)
    (2 * alone + 3 * (first + second) + 4 * viewed.view(1, 1)).backward()


@functools.cache
def _usual() -> _Usual | None:
    """They depend on the releases of Python and torch. A new thread is in none of torch's modes."""
    found: list[_Usual] = []
    with contextlib.suppress(RuntimeError):  # An interpreter that is ending starts no thread.
        thread = threading.Thread(target=_probe, args=(found,), name="hotrow probe")
        thread.start()
        thread.join()
    return found[0] if found else None
