"""The parameter through which torch's optimizers, clipping and freezing reach a module's rows."""

from __future__ import annotations

import copy
import itertools
import weakref
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from hotrow import binding
from hotrow._errors import FailedPreconditionError
from hotrow.torch._gradient import RowsGradient, refusal_of

if TYPE_CHECKING:
    from hotrow.torch._lookups import Lookups


# A model whose optimizer has only its head leaves the other gradients to add up for ever.
_MOST_STEPS_WITHOUT_CLEARING = 64
# Small, and exact in 16 bits.
_marks = itertools.cycle(number * 2.0**-20 for number in range(1, 256))


class RowsParameter(torch.nn.Parameter):
    """Stands for all the rows of a module. Its one value only shows what the program does to it.

    Attributes:
        lookups: The module's. The reference is weak, as graphs keep their parameters.
        holders: The optimizers that have this in a group.
        stepper: The `hotrow.torch.Optimizer` that has taken it from the others, if there is one.
        stepping: The optimizer whose step is under way, from which the gradient is hidden.
    """

    optimizer_steps: ClassVar[int] = 0  # Of all the process's optimizers.

    lookups: weakref.ref[Lookups]
    holders: weakref.WeakSet[torch.optim.Optimizer]
    stepper: weakref.ref[torch.optim.Optimizer] | None = None
    stepping: object = None
    _gradient: RowsGradient | None = None
    _value_when_read: float | None = None
    _mark: float | None = None
    _steps_at_backward = 0
    _steps_without_clearing = 0

    @staticmethod
    def of(lookups: Lookups, value: torch.Tensor, requires_grad: bool) -> RowsParameter:
        """A new one."""
        parameter = RowsParameter(value, requires_grad)
        parameter.lookups = weakref.ref(lookups)
        parameter.holders = weakref.WeakSet()
        return parameter

    def __deepcopy__(self, memo: dict[int, Any]) -> RowsParameter:
        lookups = copy.deepcopy(self.lookups(), memo)
        assert lookups is not None
        twin = RowsParameter.of(lookups, self.detach().clone(), self.requires_grad)
        twin.mark()
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        return torch.nn.Parameter(self.detach(), self.requires_grad).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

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
            raise refusal_of("an assignment")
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

    def mark(self) -> None:
        """Gives it a value of its own, which averaging it with another model's would change."""
        self._mark = next(_marks)
        self.detach().fill_(self._mark)

    def is_averaged(self) -> bool:
        """Whether its value has changed since `mark`."""
        return self._mark is not None and self._mark != float(self.detach())

    def note_forward(self, layer: binding.Layer) -> None:
        """Fails if the loop has updated its parameters by hand, and has not stepped the rows."""
        self.stepping = None  # An optimizer's step may have failed part-way.
        if self._value_when_read is None:
            return
        by_hand, self._value_when_read = self._is_updated_by_hand(), None
        if by_hand and (layer.gradients or layer.set_aside) and not self.has_optimizer():
            raise FailedPreconditionError(
                "this loop updates the model's parameters by hand, which does not reach the rows "
                "of a hotrow module: call the module's step(lr) too, or use a torch optimizer"
            )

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
        if self._value_when_read is None:
            self._value_when_read = float(self.detach().zero_())

    def _is_updated_by_hand(self) -> bool:
        """As by `p -= lr * p.grad`."""
        return self._value_when_read is not None and self._value_when_read != float(self.detach())

    def follow(self, like: torch.Tensor) -> None:
        """Takes the device and the type that the module has been converted to."""
        if not like.is_meta:
            self.data = self.data.to(like)
            self._gradient = None
