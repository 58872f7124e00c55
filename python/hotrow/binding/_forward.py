"""A forward pass, and the gradients that come back for it."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from hotrow._arrays import ArrayLike, Keys, is_tensor
from hotrow._native import Batch
from hotrow._trainer import Trainer

_numbers = itertools.count()


@dataclass(eq=False, slots=True)
class Forward:
    """A lookup whose rows may get gradients.

    Attributes:
        shapes: Of its results.
        batch: The trainer's, or for a lookup that did not train, a function that prefetches it.
        lease: The `Job.lease` under which the batch was read for training, if it was.
        renorm: The `max_norm` and `norm_type` that the stored rows have yet to be given, if any.
        keys: Each feature's table and keys, if the job's tables had blends, which will need them.
        number: Rises from forward to forward, so all ranks send gradients in the same order.
    """

    shapes: list[tuple[int, ...]]
    batch: Batch | Callable[[Trainer], Batch] | None
    lease: object = None
    renorm: tuple[float, float] | None = None
    keys: list[tuple[str, Keys]] | None = None
    number: int = field(default_factory=_numbers.__next__)


def product_of(array: ArrayLike, factor: float) -> ArrayLike:
    """For a tensor it is in float32, as 16 bits would round it again, and might overflow."""
    return (array.float() if is_tensor(array) else array) * factor


def sum_of(array: ArrayLike) -> ArrayLike:
    """Likewise."""
    return array.sum(dtype=sys.modules["torch"].float32) if is_tensor(array) else array.sum()


def _at_once() -> None:
    pass


@dataclass(eq=False, slots=True)
class Gradient:
    """The gradients of one forward's results, by index. Neither it nor its arrays are changed.

    Attributes:
        forward: That they are for.
        arrays: The framework's own.
        await_arrays: Makes the current stream wait until they are filled. It may raise instead, if
            they are no longer as they were.
        factor: That clipping or unscaling has yet to multiply them by.
        is_unscaled: Whether that includes a loss scale.
        is_applied: Whether an optimizer has taken a step with them.
    """

    forward: Forward
    arrays: Mapping[int, ArrayLike]
    await_arrays: Callable[[], None] = _at_once
    factor: float = 1.0
    is_unscaled: bool = False
    is_applied: bool = False

    def times(self, factor: float) -> Gradient:
        """These, multiplied. No array is touched."""
        return replace(self, factor=self.factor * factor)

    def unscaled(self, loss_scale: float) -> Gradient:
        """These, divided by the loss scale unless they already have been."""
        if self.is_unscaled or loss_scale == 1:
            return self
        return replace(self, factor=self.factor / loss_scale, is_unscaled=True)

    def applied(self) -> Gradient:
        """These, as they are kept after a step.

        A graph that the user holds on to, as in a list of losses, must pin no rows, so the batch
        passes from the graph's forward to a copy.
        """
        if self.is_applied:
            return self
        graphs = self.forward
        own = Forward(
            graphs.shapes, graphs.batch, graphs.lease, graphs.renorm, graphs.keys, graphs.number
        )
        graphs.batch = None
        return Gradient(own, self.arrays, self.await_arrays, self.factor, self.is_unscaled, True)

    def dense(self, factor: float) -> list[ArrayLike]:
        """An array for every result, times `factor`."""
        self.await_arrays()
        own, shapes = self.arrays, self.forward.shapes
        if len(own) == len(shapes):
            arrays = list(map(own.__getitem__, range(len(shapes))))
        else:
            arrays = [own[i] if i in own else np.zeros(s, np.float32) for i, s in enumerate(shapes)]
        return arrays if factor == 1 else [product_of(array, factor) for array in arrays]
