"""The `.grad` of the parameter that stands for a module's rows."""

from __future__ import annotations

import math
import numbers
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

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
_ABOUT_THE_TENSOR = {"__get__", "__hash__", "dim", "ndimension", "numel", "nelement", "size"}
_ABOUT_THE_TENSOR |= {"stride", "storage_offset", "element_size", "get_device", "untyped_storage"}
_OTHER_WRITES = {"__iadd__", "__isub__", "__ipow__", "__setitem__", "__set__"}
_CONVERSIONS = {"to", "cpu", "cuda", "type", "float", "double", "half", "bfloat16", "contiguous"}
_KEEP_THE_NORM = {"view", "reshape", "flatten", "ravel", "cat", "concat", "clone", "abs", "neg"}
_KEEP_THE_NORM |= {"__get__", "detach", *_CONVERSIONS}
_TRUE_OF_ALL_ROWS = {"isnan", "isinf", "isfinite", "zeros_like", "new_zeros", "any"}


class UnknownGradient(torch.Tensor):
    """Is computed from a module's gradient, and shares only its 2-norm with what torch would give.

    So it may be reshaped, scaled, joined with others and squared, and then measured.
    """

    _is_squared = False

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if not all(issubclass(each, UnknownGradient) for each in types):
            return NotImplemented  # A weight is being updated by hand.
        return _with_values(func, args, kwargs or {})

    @staticmethod
    def refusal_as_data(name: str) -> InvalidArgumentError:
        """For hotrow's own calls, which read memory without `__torch_function__`."""
        return _refusal_to_read(f"use as {name}")

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return "<stands for the gradient of a hotrow module, or for what is computed from it>"

    def _value(self) -> torch.Tensor:
        with torch._C.DisableTorchFunctionSubclass():
            return self.as_subclass(torch.Tensor)


class RowsGradient(UnknownGradient):
    """Stands for the gradient of all of a module's rows, on all ranks.

    Its norms are that gradient's, and multiplying or zeroing it does the same to that gradient.
    Nothing is worked out before it is asked for, so a loop that leaves gradients alone pays
    nothing.
    """

    _parameter: weakref.ref[RowsParameter]

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def of(parameter: RowsParameter) -> RowsGradient:
        """A new one. Code that gets past `__torch_function__` sees a NaN, and no wrong number."""
        gradient = cast(RowsGradient, torch.full_like(parameter, math.nan, dtype=torch.float32))
        gradient.__class__ = RowsGradient  # With `as_subclass` it would be a view.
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
        return super().__torch_function__(func, types, args, kwargs)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _call(
        self, name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        if name in _SAME_TENSOR or func == torch.Tensor.data.__get__:  # type: ignore[attr-defined]
            return self
        if name == "__set__" and args[1] is self:  # The end of `p.grad.data /= n`.
            return None
        if _is_about_the_tensor(name) or name in _CONVERSIONS:
            with torch._C.DisableTorchFunctionSubclass():
                result = func(*args, **kwargs)
            if result is self or not isinstance(result, torch.Tensor):
                return result
        if (order := _order_of_norm(name, args, kwargs)) is not None:
            return self._norm(order).to(kwargs.get("dtype"))
        if name == "all_reduce":
            # The rows' gradient is the ranks' mean already.
            if (args[1] if len(args) > 1 else kwargs.get("op")) == dist.ReduceOp.SUM:
                self._scale(dist.get_world_size(kwargs.get("group")))
            return func(torch.zeros(1, device=self.device), *args[1:], **kwargs)
        if name == "zero_":
            self._owner().grad = None
        elif name in _MULTIPLICATIONS | _DIVISIONS and len(args) == 2 and is_number(args[1]):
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


def is_number(value: object) -> bool:
    """Whether it is one, or a tensor that has one."""
    if isinstance(value, torch.Tensor):
        return not hasattr(value, "refusal_as_data") and value.numel() == 1
    return isinstance(value, numbers.Real)


def values_in(arguments: Any) -> Any:
    """Them, with each unknown gradient replaced by its 2-norm followed by zeros."""
    return _pytree.tree_map_only(UnknownGradient, lambda each: each._value(), arguments)


def _is_about_the_tensor(name: str) -> bool:
    return name in _ABOUT_THE_TENSOR or (name.startswith(("is_", "_is_")) and name != "is_nonzero")


def _refusal_to_read(operation: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"the gradient of a hotrow module's rows has no single values for {operation}: measure it "
        "with p.grad.norm(p), scale it in place, as with p.grad.mul_() or clip_grad_norm_, or "
        "leave the module's weight out"
    )


def _order_of_norm(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> float | None:
    """If the call asks for a norm of the whole tensor."""
    if name not in _NORMS or (args[2] if len(args) > 2 else kwargs.get("dim")) is not None:
        return None
    order = args[1] if len(args) > 1 else kwargs.get(_NORMS[name])
    return 2.0 if order in (None, "fro") else float(order)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _with_values(func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Refuses a call whose result depends on more of a gradient than its 2-norm."""
    name, operands = getattr(func, "__name__", ""), _pytree.tree_leaves((args, kwargs))
    unknown = [each for each in operands if isinstance(each, UnknownGradient)]
    squared = {each._is_squared for each in unknown}
    other = args[1] if len(args) == 2 else None
    is_itself = len(unknown) == 2 and unknown[0] is unknown[1] and squared == {False}
    squares = (name == "mul" and is_itself) or (
        squared == {False}
        and (name == "square" or (name == "pow" and is_number(other) and other == 2))
    )
    scales = name in ("mul", "div") and len(unknown) == 1 and is_number(other)
    is_unknown = squares or scales or (name in _KEEP_THE_NORM and len(squared) == 1)
    is_known = (
        name in _TRUE_OF_ALL_ROWS
        or _is_about_the_tensor(name)
        or (name == "dot" and is_itself)
        or (name == "sum" and squared == {True} and len(operands) == 1)
        or (squared == {False} and _order_of_norm(name, args, kwargs) == 2)
    )
    if not is_unknown and not is_known:
        raise _refusal_to_read(name)
    args, kwargs = values_in((args, kwargs))
    result = func(*args, **kwargs)
    if is_unknown and type(result) is torch.Tensor:
        result = result.as_subclass(UnknownGradient)
        result._is_squared = squares or True in squared
    return result


def _one_by_one(
    method: str, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> list[torch.Tensor]:
    """A `_foreach_` function: ours each by themselves, and the dense tensors still all at once."""
    tensors = args[0]
    dense = [index for index, tensor in enumerate(tensors) if not isinstance(tensor, RowsGradient)]
    results = {
        index: getattr(tensor, method)(*arguments_at(args[1:], index), **kwargs)
        for index, tensor in enumerate(tensors)
        if isinstance(tensor, RowsGradient)
    }
    if dense:
        lists = [[arg[i] for i in dense] if isinstance(arg, (list, tuple)) else arg for arg in args]
        results.update(zip(dense, func(*lists, **kwargs) or lists[0], strict=True))
    return [results[index] for index in range(len(tensors))]


def arguments_at(args: Sequence[Any], index: int) -> list[Any]:
    """Those of a `_foreach_` function, for one of its tensors."""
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
