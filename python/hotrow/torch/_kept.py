"""The gradients of a lookup from its backward to their step, copied only if they could change."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence

import torch

from hotrow import binding
from hotrow._errors import FailedPreconditionError
from hotrow.torch import _tensors
from hotrow.torch._data_parallel import has_ranks
from hotrow.torch._holders import Holder, holders_of
from hotrow.torch._results import Columns
from hotrow.torch._tensors import Produced, bits_of, copies_of, equal
from hotrow.torch._trust import Trust

# In host memory, so many values are copied faster than it is found out who else has them.
_FEW_VALUES = 4096
_version_of = operator.attrgetter("_version")


def keep(
    layer: binding.Layer,
    forward: binding.Forward,
    gradients: Sequence[torch.Tensor | None],
    references: list[int],
    trust: Trust,
    columns: Columns | None,
) -> None:
    """Gives the layer the `gradients` of a backward, which had so many `python_references`."""
    only = gradients[0] if len(gradients) == 1 else None
    if only is not None and not _tensors.is_on_gpu(only) and only.numel() <= _FEW_VALUES:
        binding.add_gradients(layer, forward, _by_feature({0: copies_of([only])[0]}, columns))
        return
    kept = _Kept(gradients, holders_of(gradients, references), trust)
    arrays = _by_feature(kept.arrays, columns)
    if not any(map(_tensors.is_on_gpu, kept.arrays.values())):  # None is borrowed, or on a stream.
        binding.add_gradients(layer, forward, arrays)
        return
    if layer.gradients:
        kept.follow(each.await_arrays for each in layer.gradients.values())
    # For results that the loss has left out, the binding's own zeros would cross the bus.
    if 0 < len(arrays) < len(gradients) and (some := next(iter(arrays.values()))).is_cuda:
        arrays |= {i: some.new_zeros(s) for i, s in enumerate(forward.shapes) if i not in arrays}
    binding.add_gradients(layer, forward, arrays, kept.after_filling)


def _by_feature(
    arrays: dict[int, torch.Tensor], columns: Columns | None
) -> dict[int, torch.Tensor]:
    return arrays if columns is None or not arrays else dict(enumerate(columns.split(arrays[0])))


class _Kept:
    """A gradient that nobody else has is kept as it is, and most others are copied.

    A GPU tensor that the program itself holds is borrowed, once the program has earned `trust`.
    Until then it is copied, and watched.

    Attributes:
        arrays: By the index of their result.
    """

    def __init__(
        self, gradients: Sequence[torch.Tensor | None], holders: list[Holder], trust: Trust
    ) -> None:
        self.arrays = {index: each for index, each in enumerate(gradients) if each is not None}
        self._trust = trust
        self._programs: dict[int, torch.Tensor] = {}  # Those that are borrowed or watched.
        self._versions: list[int] = []
        self._borrows = trust.is_earned
        self._has_passed = self._was_reused = False
        if torch.is_grad_enabled():  # They may have a graph.
            copied = list(self.arrays)
        else:
            if not trust.is_lost and Holder.PROGRAM in holders:
                self._note_programs(holders)
                if self._borrows and len(self._programs) == len(gradients):
                    return
            nobody, borrowed = Holder.NOBODY, self._programs if self._borrows else ()
            copied = [i for i in self.arrays if i not in borrowed and holders[i] is not nobody]
        if copied:
            copies = copies_of([self.arrays[index] for index in copied])
            self.arrays.update(zip(copied, copies, strict=True))

    def follow(self, earlier: Iterable[object]) -> None:
        """Memory that brings two gradients for one step has been refilled, seen by torch or not."""
        for other in earlier if self._programs else ():
            if isinstance(other, _Kept) and self._addresses() & other._addresses():
                other._was_reused = True
                self._trust.lose()

    def after_filling(self, arrays: Iterable[torch.Tensor]) -> _Kept:
        """For `binding.add_gradients`, which may have added earlier ones to the `arrays`."""
        # Backward runs on the forward's stream, which need not be the step's.
        self._produced = Produced(list(arrays))
        if has_ranks():  # The listener may step while a barrier holds that stream up.
            self._produced.mark()
        return self

    def __call__(self) -> None:
        """Before each use of the arrays."""
        is_elsewhere = self._produced.use_on_current_stream()
        if not self._programs:
            return
        versions = [*map(_version_of, self._programs.values())]
        has_changed = self._was_reused or versions != self._versions
        # The program could change its tensors while another stream reads them.
        if has_changed or is_elsewhere:
            self._trust.lose()
        if self._borrows and has_changed:
            raise FailedPreconditionError(
                "the gradient of a hotrow module's result was changed or used again between "
                "backward and the step, which reads it where it lies: leave it alone until after "
                "the step, or give backward a clone"
            )
        if not self._borrows and not self._trust.is_lost:
            self._compare()

    def _note_programs(self, holders: list[Holder]) -> None:
        program = Holder.PROGRAM
        if not _tensors.is_on_gpu(self.arrays[holders.index(program)]):
            return
        if holders.count(program) == len(self.arrays):
            own = self.arrays.copy()
        else:
            own = {index: each for index, each in self.arrays.items() if holders[index] is program}
        try:
            self._versions = [*map(_version_of, own.values())]
        except RuntimeError:  # A tensor from inference mode has no version.
            return
        self._programs = own

    def _addresses(self) -> set[int]:
        return {each.data_ptr() for each in self._programs.values() if each.numel()}

    def _compare(self) -> None:
        if not all(_has_bits_of(own, self.arrays[index]) for index, own in self._programs.items()):
            self._trust.lose()
        elif not self._has_passed:
            self._has_passed = True
            self._trust.note_unchanged()


def _has_bits_of(a: torch.Tensor, b: torch.Tensor) -> bool:
    return equal(bits_of(a), bits_of(b))
