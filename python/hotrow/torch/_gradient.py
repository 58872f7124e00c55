"""The `.grad` of the parameter that stands for a module's rows."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch.utils import _foreach_utils, _pytree

from hotrow import binding
from hotrow._errors import FailedPreconditionError, InvalidArgumentError

if TYPE_CHECKING:
    from hotrow.torch._parameter import RowsParameter

_NORMS = {"linalg_vector_norm": "ord", "linalg_norm": "ord", "norm": "p"}
_MULTIPLICATIONS = {"mul_", "__imul__", "multiply_"}
_DIVISIONS = {"div_", "__itruediv__", "__idiv__", "divide_", "true_divide_"}
_SAME_TENSOR = {"detach", "detach_", "requires_grad_"}
_ABOUT_THE_TENSOR = {
    "__get__",
    "__hash__",
    "dim",
    "numel",
    "size",
    "is_floating_point",
    "is_complex",
}
_OTHER_WRITES = {"__iadd__", "__isub__", "__ipow__", "__setitem__", "__set__"}


class RowsGradient(torch.Tensor):
    """Stands for the gradient of all of a module's rows, on all ranks.

    Its norms are that gradient's, and multiplying or zeroing it does the same to that gradient.
    Read in any other way, it is the 2-norm followed by zeros. Nothing is worked out before it is
    asked for, so a loop that leaves gradients alone pays nothing.
    """

    _parameter: weakref.ref[RowsParameter]

    @staticmethod
    def of(parameter: RowsParameter) -> RowsGradient:
        """A new one. Code that gets past `__torch_function__` sees a NaN, and no wrong number."""
        nan = torch.full_like(parameter, math.nan, dtype=torch.float32)
        gradient = nan.as_subclass(RowsGradient)
        gradient._parameter = weakref.ref(parameter)
        return gradient

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        first = args[0] if args else kwargs.get("tensor")
        if isinstance(kwargs.get("out"), RowsGradient):
            raise refusal_of(name)
        if isinstance(first, RowsGradient):
            return first._call(name, func, args, kwargs)
        if isinstance(first, (list, tuple)) and any(isinstance(g, RowsGradient) for g in first):
            if name == "_amp_foreach_non_finite_check_and_unscale_":
                return _unscale(func, *args)
            if name.startswith("_foreach_"):
                return _one_by_one(name.removeprefix("_foreach_"), func, args, kwargs)
        return _with_values(func, args, kwargs)

    def _call(
        self, name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        if name in _SAME_TENSOR or func == torch.Tensor.data.__get__:  # type: ignore[attr-defined]
            return self
        if name == "__set__" and args[1] is self:  # The end of `p.grad.data /= n`.
            return None
        if name in _ABOUT_THE_TENSOR:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if name in _NORMS:
            order = args[1] if len(args) > 1 else kwargs.get(_NORMS[name])
            return self._norm(2.0 if order in (None, "fro") else float(order)).to(
                kwargs.get("dtype")
            )
        if name == "all_reduce":
            # The rows' gradient is the ranks' mean already.
            if (args[1] if len(args) > 1 else kwargs.get("op")) == dist.ReduceOp.SUM:
                self._scale(dist.get_world_size(kwargs.get("group")))
            return func(torch.zeros(1, device=self.device), *args[1:], **kwargs)
        if name == "zero_":
            self._owner().grad = None
        elif name in _MULTIPLICATIONS | _DIVISIONS and len(args) == 2:
            self._scale(float(args[1]) ** (-1 if name in _DIVISIONS else 1))
        elif name in _OTHER_WRITES or (name.endswith("_") and not name.endswith("__")):
            raise refusal_of(name)
        else:
            return _with_values(func, args, kwargs)
        return self

    def _owner(self) -> RowsParameter:
        if (parameter := self._parameter()) is None:
            raise FailedPreconditionError("the module of this gradient is gone")
        return parameter

    def _scale(self, factor: float) -> None:
        if (lookups := self._owner().lookups()) is not None:
            binding.scale_gradients(lookups.layer, factor)

    def _norm(self, norm_type: float) -> torch.Tensor:
        norm, lookups = 0.0, self._owner().lookups()
        if lookups is not None and lookups.layer.gradients:
            norm = binding.gradient_norm(lookups.layer, lookups.start_job(), norm_type)
        return torch.tensor(norm, dtype=torch.float32, device=self.device)

    def _value(self) -> torch.Tensor:
        self._owner().note_gradient_read()
        return torch.nn.functional.pad(self._norm(2.0).view(1, 1), (0, self.numel() - 1))


def refusal_of(operation: str) -> InvalidArgumentError:
    """For a change that only the gradient's single values could undergo."""
    return InvalidArgumentError(
        f"the gradient of a hotrow module's rows cannot undergo {operation}: scale it in place, as "
        "with p.grad.mul_() or clip_grad_norm_, or leave the module's weight out"
    )


def _with_values(func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    args, kwargs = _pytree.tree_map_only(RowsGradient, RowsGradient._value, (args, kwargs))
    return func(*args, **kwargs)


def _one_by_one(
    method: str, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> list[torch.Tensor]:
    """A `_foreach_` function: ours each by themselves, and the dense tensors still all at once."""
    tensors = args[0]
    dense = [index for index, tensor in enumerate(tensors) if not isinstance(tensor, RowsGradient)]
    results = {
        index: getattr(tensor, method)(*_at(args[1:], index), **kwargs)
        for index, tensor in enumerate(tensors)
        if isinstance(tensor, RowsGradient)
    }
    if dense:
        lists = [[arg[i] for i in dense] if isinstance(arg, (list, tuple)) else arg for arg in args]
        results.update(zip(dense, func(*lists, **kwargs) or lists[0], strict=True))
    return [results[index] for index in range(len(tensors))]


def _at(args: Sequence[Any], index: int) -> list[Any]:
    return [arg[index] if isinstance(arg, (list, tuple)) else arg for arg in args]


def _unscale(
    func: Callable[..., Any],
    tensors: Sequence[torch.Tensor],
    found_inf: torch.Tensor,
    inverse_scale: torch.Tensor,
) -> None:
    """A GradScaler's. All ranks find an overflow that one has, and so keep the same scale."""
    if dense := [tensor for tensor in tensors if not isinstance(tensor, RowsGradient)]:
        func(dense, found_inf, inverse_scale)
    for tensor in tensors:
        if isinstance(tensor, RowsGradient) and (lookups := tensor._owner().lookups()) is not None:
            binding.unscale_gradients(lookups.layer, 1 / float(inverse_scale))
            if binding.has_overflowed(lookups.layer, lookups.start_job()):
                found_inf.fill_(1)


# Or torch would clip all the dense gradients beside one of ours one by one.
_foreach_utils._foreach_supported_types.append(RowsGradient)
