"""Brings the gradients of a lookup's results back to its layer."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import torch

from hotrow import binding
from hotrow._errors import FailedPreconditionError
from hotrow.torch._holders import python_references
from hotrow.torch._kept import keep
from hotrow.torch._results import Columns
from hotrow.torch._trust import Trust


def _refuse_to_return_gradient(ctx: Any) -> None:
    try:  # Torch refuses this question of a leaf just when it is in autograd.grad.
        torch._C._will_engine_execute_node(ctx.next_functions[0][0])
    except RuntimeError:
        raise FailedPreconditionError(
            "torch.autograd.grad cannot return the gradient of a hotrow module's rows: leave the "
            "module's weight out of its inputs, or call backward()"
        ) from None


class _Track(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, parameter: torch.Tensor, rows: list[torch.Tensor], source: object
    ) -> tuple[torch.Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.source = (parameter, source)
        return tuple(rows)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[None, None, None]:
        references = python_references(gradients)
        parameter, (layer_if_alive, forward, trust, columns) = ctx.source
        if (layer := layer_if_alive()) is None:
            raise FailedPreconditionError("the module of these rows is gone")
        if parameter.requires_grad:
            _refuse_to_return_gradient(ctx)
            parameter.note_backward(layer)
            keep(layer, forward, gradients, references, trust, columns)
        return None, None, None


def track(
    parameter: torch.Tensor,
    rows: list[torch.Tensor],
    layer: binding.Layer,
    forward: binding.Forward,
    trust: Trust,
    columns: Columns | None = None,
) -> Sequence[torch.Tensor]:
    """The `rows` of a forward, as tensors that depend on the module's `parameter`.

    With `columns` they are one matrix.
    """
    # A graph that the user keeps, as in a list of losses, must keep no job alive.
    source = (weakref.ref(layer), forward, trust, columns)
    tracked: Sequence[torch.Tensor] = _Track.apply(parameter, rows, source)
    return tracked
