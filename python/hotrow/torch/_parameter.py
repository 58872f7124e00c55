"""The parameter through which torch's optimizers, clipping and freezing reach a module's rows."""

from __future__ import annotations

import copy
import weakref
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from hotrow import binding
from hotrow.torch._gradient import RowsGradient, refusal_of

if TYPE_CHECKING:
    from hotrow.torch._lookups import Lookups


class RowsParameter(torch.nn.Parameter):
    """Stands for all the rows of a module. Its own one value means nothing.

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
    _steps_at_backward = 0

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
        # Another value than the original's shows later whether anything has averaged the two.
        return RowsParameter.of(lookups, self.detach() + 1, self.requires_grad)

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
        earlier, self._value_when_read = self._value_when_read, None
        # As in `p -= lr * p.grad`, where the loop is its own optimizer.
        stepped_by_hand = earlier is not None and earlier != float(self.detach())
        if stepped_by_hand and not (self.stepper and self.stepper()):
            binding.step_with_optimizer(lookups.start_job(), [layer], None)
        # In `dense.step(); model.zero_grad(); module.step()` they are not meant to be dropped.
        awaited = stepped_by_hand or self._steps_at_backward != RowsParameter.optimizer_steps
        binding.clear_gradients(layer, until_own_step=awaited)

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    def has_optimizer(self) -> bool:
        """Whether one is there to train the rows."""
        return self.requires_grad and bool(self.holders or (self.stepper and self.stepper()))

    def note_backward(self) -> None:
        """For each that brings the rows a gradient."""
        self._steps_at_backward = RowsParameter.optimizer_steps

    def note_gradient_read(self) -> None:
        """For a read of the gradient as a number."""
        if self._value_when_read is None:
            self._value_when_read = float(self.detach().zero_())

    def follow(self, like: torch.Tensor) -> None:
        """Takes the device and the type that the module has been converted to."""
        if not like.is_meta:
            self.data = self.data.to(like)
            self._gradient = None
