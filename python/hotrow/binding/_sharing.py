"""Layers of the same table, which are like tied weights, and copies, which are not."""

from __future__ import annotations

import gc

from hotrow._errors import FailedPreconditionError
from hotrow.binding._layer import Layer


def others_with_gradients(layer: Layer) -> list[Layer]:
    """The other layers of any of its tables that have gradients which no step has applied."""
    return [
        other
        for other in layer.peers()
        if other is not layer
        and not set(layer.trainable).isdisjoint(other.trainable)
        and not all(gradient.is_applied for gradient in other.gradients.values())
    ]


def note_scaling(layer: Layer) -> None:
    """A table has one gradient, so the parts that other layers have must be scaled too."""
    if all(gradient.is_applied for gradient in layer.gradients.values()):
        return
    for other in others_with_gradients(layer):
        if other in layer.scaled_without:
            layer.scaled_without.remove(other)
        else:
            other.scaled_without.add(layer)


def check_step(layer: Layer) -> None:
    """Before a step with the gradients of a layer that `shares_tables` or has a `blend`."""
    if not layer.gradients and not layer.set_aside:
        return
    if layer.has_original():
        gc.collect()
    if layer.has_original():
        raise FailedPreconditionError(
            f'a copy of a module shares table "{layer.trainable[0]}", so its step would change '
            "the original's rows: freeze the copy with requires_grad_(False), or make a new module "
            "for it, of the same table to tie the two, or of one that is restored from a "
            "checkpoint under another name to train them apart"
        )
    if layer.blend is not None and layer.blend.differs():
        raise FailedPreconditionError(
            f'this module gives an average or an earlier copy of table "{layer.trainable[0]}", '
            "which it cannot train: put the latest weight back, or call "
            "hotrow.torch.restore(model) to give the table the module's rows"
        )
    layer.blend = None
    if layer.scaled_without:
        raise FailedPreconditionError(
            f'the gradient of table "{layer.trainable[0]}" was clipped or scaled for only some of '
            "its modules: do that with the parameters of all of them"
        )
