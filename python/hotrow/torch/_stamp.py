"""Knows a module's arguments again without a look at their values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from hotrow.torch import _tensors


class Stamp:
    """Where some GPU tensors lie, and how often torch has changed them."""

    __slots__ = ("_marks", "_settings", "_tensors")

    def __init__(self, settings: object, tensors: list[torch.Tensor]) -> None:
        self._settings = settings
        self._tensors = tensors  # No other tensor can then have their addresses.
        self._marks = [(t._version, t.data_ptr(), t.shape, t.stride(), t.dtype) for t in tensors]

    @staticmethod
    def of(settings: object, arguments: Sequence[Any]) -> Stamp | None:
        """None unless each of the `arguments` is None or a plain tensor on a GPU.

        `settings` is whatever else decides how they are read.
        """
        plain, is_on_gpu = torch.Tensor, _tensors.is_on_gpu
        tensors = [
            t for t in arguments if type(t) is plain and is_on_gpu(t) and not t.requires_grad
        ]
        if len(tensors) != len(arguments):
            missing = [index for index, each in enumerate(arguments) if each is None]
            if len(tensors) + len(missing) != len(arguments):
                return None
            settings = (settings, missing)
        try:
            return Stamp(settings, tensors)
        except RuntimeError:  # Torch counts no changes of a tensor from inference mode.
            return None

    def is_as(self, later: Stamp) -> bool:
        """Whether both are of the same memory, which torch has not changed since."""
        return self is later or (
            self._marks == later._marks
            and self._settings == later._settings
            # An alias from `.data` has a count of its own.
            and [t._version for t in self._tensors] == [mark[0] for mark in self._marks]
        )
