"""What a framework does with layers' gradients: it adds, measures, scales and applies them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from hotrow._arrays import ArrayLike
from hotrow._errors import FailedPreconditionError
from hotrow.binding._forward import Forward, Gradient, product_of, sum_of
from hotrow.binding._job import Job
from hotrow.binding._layer import Layer
from hotrow.binding._passes import Rates
from hotrow.binding._sharing import check_step, note_scaling

_PASSES_THAT_LOOK_FORGOTTEN = 1024


def add_gradients(
    layer: Layer,
    forward: Forward,
    arrays: Mapping[int, ArrayLike],
    after_filling: Callable[[Iterable[ArrayLike]], Callable[[], None]] | None = None,
) -> None:
    """Keeps the gradients of a forward's results, by index. It is not collective.

    Args:
        layer: Whose forward it was.
        forward: It may have gradients already, to which these are added.
        arrays: The step reads them where they lie, so nothing may write to them until then.
        after_filling: Gets the arrays that are kept, and returns a function that has the current
            stream wait for them. That is called before each use, and may raise if they changed.
            Arrays in host memory need none.
    """
    if forward.batch is None or (layer.job is None and not callable(forward.batch)):
        raise FailedPreconditionError(
            "these rows have had their step, or their module was closed: "
            "backward needs another forward"
        )
    sums, layer.set_aside = dict(arrays), {}
    if (earlier := layer.gradients.get(forward.number)) is not None:
        earlier.await_arrays()
        for index, array in earlier.arrays.items():
            sums[index] = product_of(array, earlier.factor) + sums.get(index, 0)
    layer.gradients[forward.number] = gradient = Gradient(forward, sums)
    if after_filling is not None:
        gradient.await_arrays = after_filling(sums.values())
    if len(layer.gradients) == _PASSES_THAT_LOOK_FORGOTTEN:
        warnings.warn(
            f"{len(layer.gradients)} backward passes have added up, and hold their memory: give "
            "the module's parameters to the optimizer, and call its step() and zero_grad()",
            stacklevel=1,
        )


def clear_gradients(layer: Layer, until_own_step: bool = False) -> None:
    """Discards them. It is not collective.

    With `until_own_step`, a `step` before the next backward still applies those that no optimizer
    has applied.
    """
    kept = layer.gradients.items()
    layer.set_aside = {n: each for n, each in kept if not each.is_applied} if until_own_step else {}
    layer.gradients, layer.has_dropped_gradients = {}, False
    if layer.shares_tables:
        layer.scaled_without.clear()


def drop_unwanted_gradients(layer: Layer) -> None:
    """Frees those that nothing has cleared for long. It is then an error to use the rest."""
    layer.gradients = dict([layer.gradients.popitem()])
    layer.has_dropped_gradients = True


def scale_gradients(layer: Layer, factor: float) -> None:
    """Multiplies them, as clipping does. It is not collective."""
    if layer.shares_tables:
        note_scaling(layer)
    if factor != 1:
        layer.gradients = {number: each.times(factor) for number, each in layer.gradients.items()}


def unscale_gradients(layer: Layer, loss_scale: float) -> None:
    """Divides them by a loss scale, unless they have been. It is not collective."""
    layer.gradients = {n: each.unscaled(loss_scale) for n, each in layer.gradients.items()}


def has_overflowed(layer: Layer, job: Job) -> bool:
    """Whether any rank has a NaN or an infinity among the layer's gradients."""
    total = 0.0
    for gradient in layer.gradients.values():
        gradient.await_arrays()
        # A finite sum times 0 is 0, and one of these waits for the device only once.
        total += float(sum(sum_of(each) * 0 for each in gradient.arrays.values())) * gradient.factor
    return job.on_any_rank(not math.isfinite(total))


def gradient_norm(layer: Layer, job: Job, norm_type: float) -> float:
    """The p-norm of the gradient of the layer's rows, over all ranks.

    A table that several layers share is like tied weights: its gradient is the sum of theirs, and
    counts once, for the first of them.
    """
    layers = [each for each in layer.layers_of_job() if each.gradients]
    norms = job.norms(_gradients_of(layers), norm_type)
    counted = {name for earlier in layers[: layers.index(layer)] for name in earlier.trainable}
    own = [norms[name] for name in layer.trainable if name not in counted]
    return float(np.linalg.norm([0.0, *own], norm_type))


def prepare_step(job: Job, layers: Iterable[Layer]) -> None:
    """Call it for each of several jobs before any of them steps."""
    if job.trainer.world_size > 1 and (gradients := _gradients_of(layers)):
        job.send(gradients)


def step_with_optimizer(
    job: Job, layers: Iterable[Layer], lr: Rates, *, maximize: bool = False
) -> None:
    """Applies the layers' gradients, which stay until the framework clears them."""
    stepped = list(layers)
    for layer in stepped:
        if layer.shares_tables or layer.blend is not None:
            check_step(layer)
        layer.gradients = {number: each.applied() for number, each in layer.gradients.items()}
    gradients = _gradients_of(stepped)
    job.step_with_optimizer([each.times(-1) for each in gradients] if maximize else gradients, lr)


def step(layer: Layer, job: Job, lr: Rates, loss_scale: float | None, skip: bool) -> bool:
    """Applies the gradients of all the job's layers, and clears them even if it skips or fails."""
    layers = layer.layers_of_job()
    for each in layers if layer.shares_tables or layer.blend is not None else ():
        check_step(each)
    gradients = _gradients_of(layers)
    for each in layers:
        gradients += each.set_aside.values()
        clear_gradients(each)
    return job.step(gradients, lr, loss_scale, skip)


def _gradients_of(layers: Iterable[Layer]) -> list[Gradient]:
    gradients: list[Gradient] = []
    for layer in layers:
        if layer.has_dropped_gradients:
            raise FailedPreconditionError(
                f'the gradients of table "{layer.trainable[0]}" have added up over many steps of '
                "the other weights, and were let go of: clear them with zero_grad(), freeze the "
                "module with requires_grad_(False), or step it with a hotrow.torch.Optimizer"
            )
        gradients += layer.gradients.values()
    return gradients
