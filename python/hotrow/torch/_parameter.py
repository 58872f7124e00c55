"""The parameter through which torch's optimizers, clipping and freezing reach a module's rows."""

from __future__ import annotations

import copy
import math
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn

import torch
from torch.utils.hooks import RemovableHandle

from hotrow import binding
from hotrow._errors import FailedPreconditionError, InvalidArgumentError
from hotrow.torch import _gradient
from hotrow.torch._gradient import RowsGradient, UnknownGradient
from hotrow.torch._initializers import settings_for
from hotrow.torch._lookups import Lookups, refusal_of_lost_blend
from hotrow.torch._stand_in import FILLING, Meaning, Memory, StandIn, as_plain_tensors, refusal_of

# A model whose optimizer has only its head leaves the other gradients to add up for ever.
_MOST_STEPS_WITHOUT_CLEARING = 64

_by_layer: weakref.WeakKeyDictionary[binding.Layer, weakref.ref[RowsParameter]] = (
    weakref.WeakKeyDictionary()
)


class RowsParameter(StandIn, torch.nn.Parameter):
    """A module's `weight`, which stands for all its rows.

    A plain training step uses nothing of it that goes through `__torch_function__`.

    Attributes:
        lookups: The module's. The reference is weak, as graphs keep their parameters.
        holders: The optimizers that have this in a group.
        stepper: The `hotrow.torch.Optimizer` that has taken it from the others, if there is one.
        stepping: The optimizer whose step is under way, from which the gradient is hidden.
        was_handled: Whether the next forward must call `check_writes`.
    """

    optimizer_steps: ClassVar[int] = 0  # Of all the process's optimizers.

    lookups: weakref.ref[Lookups]
    holders: weakref.WeakSet[torch.optim.Optimizer]
    stepper: weakref.ref[torch.optim.Optimizer] | None = None
    stepping: object = None
    was_handled = False
    _identity: object
    _learns: bool
    _gradient: RowsGradient | None = None
    _was_gradient_read = _was_updated = False  # Since the last forward.
    _steps_at_backward = 0
    _steps_without_clearing = 0

    @staticmethod
    def of(lookups: Lookups, like: torch.Tensor, requires_grad: bool) -> RowsParameter:
        """A new one, with the device and the type of `like`."""
        dim = lookups.layer.tables[lookups.layer.trainable[0]].dim
        parameter = RowsParameter(like.new_full((1, dim), FILLING), requires_grad)
        parameter.lookups = weakref.ref(lookups)
        parameter.holders = weakref.WeakSet()
        parameter._identity, parameter._learns = object(), requires_grad
        parameter._memory = Memory(None, weakref.ref(parameter))
        _by_layer[lookups.layer] = weakref.ref(parameter)
        return parameter

    @staticmethod
    def of_layer(layer: binding.Layer) -> RowsParameter | None:
        """That of the module which has the layer, if it has one."""
        return _by_layer[layer]() if layer in _by_layer else None

    def __deepcopy__(self, memo: dict[int, Any]) -> RowsParameter:
        lookups = copy.deepcopy(self.lookups(), memo)
        assert lookups is not None
        self.check_values()
        return RowsParameter.of(lookups, self, self.requires_grad)

    def requires_grad_(self, mode: bool = True) -> RowsParameter:
        """Thaws or freezes the rows."""
        super().requires_grad_(mode)
        self._learns = mode
        return self

    requires_grad = property(operator.attrgetter("_learns"), requires_grad_)  # type: ignore[arg-type]

    def register_hook(self, hook: object) -> NoReturn:
        """Is refused, as the rows have no gradient that a hook could read or replace."""
        raise InvalidArgumentError(
            "a hook cannot get the gradient of a hotrow module's weight: register it on the "
            "module's results, or use register_post_accumulate_grad_hook, in which weight.grad "
            "can be measured and scaled"
        )

    def register_post_accumulate_grad_hook(
        self, hook: Callable[[torch.Tensor], object]
    ) -> RemovableHandle:
        """As torch's, which older releases skip for a tensor that autograd brings nothing."""
        this = weakref.ref(self)

        def call(_: object) -> None:
            if (parameter := this()) is not None:
                hook(parameter)

        with as_plain_tensors():
            handle: RemovableHandle = torch.Tensor.register_hook(self, call)  # type: ignore[no-untyped-call]
        return handle

    @property
    def grad(self) -> torch.Tensor | None:
        """A `RowsGradient`, or None if the rows have no gradient."""
        lookups = self.lookups()
        if lookups is None or not lookups.layer.gradients or self.stepping is not None:
            return None
        if self._gradient is None:
            self._gradient = RowsGradient.of(self)
        return self._gradient

    @grad.setter
    def grad(self, value: torch.Tensor | None) -> None:
        if isinstance(value, RowsGradient) or (lookups := self.lookups()) is None:
            return
        if value is not None and value.any():
            raise _gradient.refusal_of("an assignment")
        layer = lookups.layer
        if not layer.gradients:
            return
        # In `dense.step(); model.zero_grad(); module.step()` they are not meant to be dropped.
        awaited = self._steps_at_backward != self.optimizer_steps or self._is_updated_by_hand()
        binding.clear_gradients(layer, until_own_step=awaited)

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    def has_optimizer(self) -> bool:
        """Whether one is there to train the rows."""
        return self.requires_grad and (bool(self.holders) or self.live_stepper() is not None)

    def live_stepper(self) -> torch.optim.Optimizer | None:
        """The `stepper`, unless it is gone."""
        return None if self.stepper is None else self.stepper()

    def meaning(self) -> Meaning:
        """Of a weight that is the rows which its module gives now."""
        if (lookups := self.lookups()) is None:
            return Meaning(None, self._identity, self._identity, None)
        layer = lookups.layer
        tables = (layer.store.target, layer.trainable)
        blend = None if lookups.live_rows else layer.rows_now()
        return Meaning(tables, self._identity, self._identity, layer.changes()[0], blend)

    def check_initializer(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Fails unless the tables draw their rows in that way, and the module has no others."""
        layer, settings = self._layer(), settings_for(name, args, kwargs)
        what = f"the program initializes a weight with {name}"
        if layer.changes()[0] or layer.loaded:
            raise refusal_of(what, "to start afresh, make a module for a new table")
        if settings is None:
            raise refusal_of(what, "choose the table's init and init_scale, or assign() its rows")
        for table in layer.tables.values():
            info, scale = table.info, settings.get("init_scale", table.info["init_scale"])
            if info["init"] != settings["init"] or not math.isclose(
                info["init_scale"], scale, rel_tol=1e-6
            ):
                arguments = ", ".join(f"{key}={value!r}" for key, value in settings.items())
                raise refusal_of(what, f'create table "{table.name}" with {arguments}')

    def note_write(self, meaning: Meaning | None, may_be_update: bool) -> None:
        """It may be half of an average, so only a forward can tell. None: of plain numbers."""
        self.detach().fill_(FILLING)  # The caller has turned __torch_function__ off.
        if meaning is None:
            raise refusal_of("the program assigns values to a weight")
        own = self.meaning()
        self._memory.meaning = meaning
        self._was_updated |= may_be_update and meaning.line is not None and meaning.changes is None
        self.was_handled = True
        if meaning.tables != own.tables:
            return
        is_copy_or_average = meaning.changes is not None or meaning.line is None
        if own.blend is None:  # The module has `live_rows`.
            if meaning.changes == own.changes:
                self._memory.meaning = None
        elif is_copy_or_average and (meaning.blend is None or meaning.blend.is_average()):
            self._memory.meaning = None
            self._give(meaning.blend, is_own=meaning.weight is own.weight)

    def _give(self, blend: binding.Blend | None, is_own: bool) -> None:
        """Has the module give those rows from now on."""
        layer = self._layer()
        if blend is None or blend.is_lost:
            raise refusal_of_lost_blend()
        if layer.loaded != blend.base:
            layer.loaded = blend.base
        is_back = is_own and not blend.differs() and not layer.has_original()
        layer.blend = None if is_back else blend

    def check_writes(self) -> None:
        """Fails if the program has changed the weight in a way that has not reached the rows."""
        layer, meaning = self._layer(), self._memory.meaning
        by_hand = self._is_updated_by_hand()
        self._memory.meaning = None
        self.was_handled = self._was_gradient_read = self._was_updated = False
        if by_hand and (layer.gradients or layer.set_aside):
            raise FailedPreconditionError(
                "this loop updates the model's parameters by hand, which does not reach the rows "
                "of a hotrow module: call the module's step(lr) too, or leave it to a torch "
                "optimizer"
            )
        if not by_hand and meaning is not None:
            self._check_written(meaning)

    def check_values(self) -> None:
        """Before the module's rows are saved or copied, which would leave such a change out."""
        if (meaning := self._memory.meaning) is not None and not self._is_updated_by_hand():
            self._check_written(meaning)

    def _check_written(self, meaning: Meaning) -> None:
        own = self.meaning()
        if meaning.changes is not None and meaning.tables == own.tables:
            cure = "to go back to earlier rows, load a state_dict()"
            raise refusal_of("the program has put an earlier copy back into a weight", cure)
        if meaning.line is not None or meaning.tables != own.tables or own.blend is not None:
            raise refusal_of("the program has changed a weight since the last forward")

    def note_backward(self, layer: binding.Layer) -> None:
        """Before each that brings the rows a gradient."""
        if not layer.gradients:
            self._steps_without_clearing = 0
        elif self._steps_at_backward != self.optimizer_steps and self.live_stepper() is None:
            self._steps_without_clearing += 1
            if self._steps_without_clearing > _MOST_STEPS_WITHOUT_CLEARING:
                binding.drop_unwanted_gradients(layer)
        self._steps_at_backward = self.optimizer_steps

    def note_gradient_read(self) -> None:
        """For a read of the gradient as a number."""
        self.was_handled = self._was_gradient_read = True

    def _is_updated_by_hand(self) -> bool:
        """As by `p -= lr * p.grad`."""
        return self._was_gradient_read and self._was_updated

    def _layer(self) -> binding.Layer:
        if (lookups := self.lookups()) is None:
            raise FailedPreconditionError("the module of this weight is gone")
        return lookups.layer

    def follow(self, like: torch.Tensor) -> None:
        """Takes the device and the type that the module has been converted to."""
        if not like.is_meta:
            with as_plain_tensors():
                torch.Tensor.grad.__delete__(self)  # type: ignore[union-attr]
                self.data = self.data.to(like)
            self._gradient = None


# A compiled graph would compute with their memory. Older releases trace no subclass unasked.
_not_traced: set[type] = getattr(torch._dynamo.config, "nontraceable_tensor_subclasses", set())
_not_traced.update((StandIn, RowsParameter, UnknownGradient, RowsGradient))
