"""The gradients of a lookup from its backward to their step, copied only if they could change."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch

from hotrow._errors import FailedPreconditionError
from hotrow.torch import _tensors
from hotrow.torch._holders import Holder
from hotrow.torch._tensors import Produced, copies_of, equal
from hotrow.torch._trust import Trust


class KeptGradients:
    """A gradient that nobody else has is kept as it is, and most others are copied.

    A GPU tensor that the program itself holds is borrowed, once the program has earned `trust`.

    Attributes:
        arrays: By the index of their result.
    """

    def __init__(
        self, gradients: Sequence[torch.Tensor | None], holders: list[Holder], trust: Trust
    ) -> None:
        self.arrays: dict[int, torch.Tensor] = {}
        self._trust = trust
        self._has_passed = False
        self._borrowed: list[torch.Tensor] = []
        self._watched: list[tuple[torch.Tensor, int, torch.Tensor]] = []  # With version and copy.
        copied: dict[int, torch.Tensor] = {}
        watched = []
        makes_graph, is_on_gpu = torch.is_grad_enabled(), _tensors.is_on_gpu
        for index, (gradient, holder) in enumerate(zip(gradients, holders, strict=True)):
            if gradient is None:
                continue
            if holder is Holder.UNKNOWN or makes_graph or not _is_readable(gradient):
                copied[index] = gradient
            elif holder is Holder.NOBODY:
                self.arrays[index] = gradient
            elif not is_on_gpu(gradient) or trust.is_lost or gradient.is_inference():
                copied[index] = gradient
            elif trust.is_earned:
                self.arrays[index] = gradient
                self._borrowed.append(gradient)
            else:
                copied[index] = gradient
                watched.append(index)
        if copied:
            self.arrays.update(zip(copied, copies_of(list(copied.values())), strict=True))
            self._watched = [(copied[i], copied[i]._version, self.arrays[i]) for i in watched]
        self._versions = [gradient._version for gradient in self._borrowed]

    def after_filling(self, arrays: Iterable[torch.Tensor]) -> KeptGradients:
        """For `binding.add_gradients`, which may have added earlier ones to the `arrays`."""
        # Backward runs on the forward's stream, which need not be the step's.
        self._produced = Produced(list(arrays))
        return self

    def __call__(self) -> None:
        """Before each use of the arrays."""
        if self._produced.use_on_current_stream() and (self._borrowed or self._watched):
            self._trust.lose()  # The program could change its tensors while this stream reads them.
        if self._watched and not self._trust.is_lost:
            if not all(t._version == n and _has_bits_of(t, copy) for t, n, copy in self._watched):
                self._trust.lose()
            elif not self._has_passed:
                self._has_passed = True
                self._trust.note_unchanged()
        if [gradient._version for gradient in self._borrowed] != self._versions:
            self._trust.lose()
            raise FailedPreconditionError(
                "a gradient of a hotrow module's results was changed in place between backward and "
                "the step that reads it: change it only after the step, or give backward a clone"
            )


def _is_readable(gradient: torch.Tensor) -> bool:
    """Whether its values lie in its memory as the library wants them."""
    return (
        type(gradient) is torch.Tensor
        and gradient.layout is torch.strided
        and gradient.is_contiguous()
        and not gradient._is_zerotensor()
    )


def _has_bits_of(a: torch.Tensor, b: torch.Tensor) -> bool:
    return equal(a.detach().resolve_neg().view(torch.int32), b.view(torch.int32))
