"""Knows a module's arguments again without a look at their values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from hotrow._arrays import tensor_reader
from hotrow.torch import _tensors


class Stamp:
    """Where some GPU tensors lie, and how often torch has changed them."""

    __slots__ = ("_marks", "_settings", "_tensors")

    def __init__(self, settings: object, tensors: list[torch.Tensor], marks: bytes) -> None:
        self._settings = settings
        self._tensors = tensors  # No other tensor can then have their addresses.
        self._marks = marks

    @staticmethod
    def of(settings: object, arguments: Sequence[Any]) -> Stamp | None:
        """None unless each of the `arguments` is None or a plain tensor, all on one GPU.

        `settings` is whatever else decides how they are read.
        """
        tensors = [each for each in arguments if each is not None]
        if not tensors or type(tensors[0]) is not torch.Tensor:
            return None
        if not _tensors.is_on_gpu(tensors[0]) or (marks := tensor_reader().marks(tensors)) is None:
            return None
        if len(tensors) != len(arguments):
            settings = (settings, [each is None for each in arguments])
        return Stamp(settings, tensors, marks)

    def is_as(self, later: Stamp) -> bool:
        """Whether both are of the same memory, which torch has not changed since."""
        return self is later or (
            self._marks == later._marks
            and self._settings == later._settings
            # An alias from `.data` has a count of its own.
            and tensor_reader().marks(self._tensors) == self._marks
        )
