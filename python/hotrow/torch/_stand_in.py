"""A module's weight and all that is computed from it, as tensors whose values are not known."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeGuard

import torch
import torch.distributed as dist

from hotrow._errors import InvalidArgumentError
from hotrow.binding import Blend
from hotrow.torch._gradient import UnknownGradient, arguments_at, values_in
from hotrow.torch._initializers import INITIALIZERS
from hotrow.torch._linear import terms_of

if TYPE_CHECKING:
    from hotrow.torch._parameter import RowsParameter

#: What a weight's memory holds. An average keeps it, and is known by it after a way through a file.
FILLING = 45 / 1024  # Exact in 16 bits.

_LOOKS = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero", "__array__", "__dlpack__"}
_LOOKS |= {"__bool__", "__float__", "__int__", "__index__", "__complex__", "__contains__"}
_CONVERSIONS = {"to", "cpu", "cuda", "type", "type_as", "float", "double", "half", "bfloat16"}
_TAKE_ONLY_A_FORM = {"to", "type_as", "view_as", "reshape_as", "expand_as"}
_TRUE_OF_ALL_ROWS = {"isnan", "isinf", "isfinite"}
_MULTIPLICATIONS = {"mul", "multiply", "__mul__", "__rmul__"}
_REBINDINGS = {"set_", "__set__"}
_COPIES_INTO = {"copy_", *_REBINDINGS}
# What an update by hand ends with.
_UPDATES = {"add_", "sub_", "addcdiv_", "addcmul_", "__iadd__", "__isub__", *_COPIES_INTO}
_NO_WRITES = {"requires_grad_", "detach_", "share_memory_"}
_OTHER_WRITES = {"__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__ipow__"}
_OTHER_WRITES |= {"__setitem__", "__set__"}
_SET_DATA = torch.Tensor.data.__set__  # type: ignore[attr-defined]
as_plain_tensors = torch._C.DisableTorchFunctionSubclass


@dataclass(frozen=True)
class Meaning:
    """What the values of a stand-in would be with torch's module.

    Attributes:
        tables: Whose rows they come from. None if those of several modules' different tables.
        weight: Identifies the weight that they come from.
        line: Identifies the weight, or the clone of it, that they come from. None if they come from
            several, which is taken for an average.
        changes: If they are just the rows, the count of the rows' changes when they were taken.
        blend: The values, if they are a known sum of rows. Never for a module with `live_rows`.
    """

    tables: object
    weight: object
    line: object
    changes: int | None
    blend: Blend | None = None

    @staticmethod
    def computed_from(meanings: Sequence[Meaning], blend: Blend | None) -> Meaning:
        """That of the result of arithmetic."""
        first = meanings[0]
        tables = first.tables if all(each.tables == first.tables for each in meanings) else None
        line = first.line if all(each.line is first.line for each in meanings) else None
        return Meaning(tables, first.weight, line, None, blend)


@dataclass(eq=False)
class Memory:
    """Shared by a stand-in and its views.

    Attributes:
        meaning: None for a weight that nothing has written to since its module's last forward.
        owner: The weight, if the memory is its own.
    """

    meaning: Meaning | None
    owner: weakref.ref[RowsParameter] | None = None

    def weight(self) -> RowsParameter | None:
        """The `owner`, unless it is gone."""
        return None if self.owner is None else self.owner()

    def read(self) -> Meaning:
        """What it means now."""
        weight = self.weight()
        return self.meaning or (weight.meaning() if weight is not None else _UNKNOWN)


_UNKNOWN = Meaning(None, None, object(), None)


def refusal_of(what: str, cure: str | None = None) -> InvalidArgumentError:
    """For `what` the program has done with a weight."""
    cure = cure or (
        "read and set the rows with the table's lookup() and assign(), initialize them with its "
        "init, and for a penalty use its weight_decay or the module's results"
    )
    return InvalidArgumentError(
        f"{what}, but a hotrow module's weight only stands for its rows, which are in a table: "
        f"{cure}, or leave that weight out of the loop over the parameters"
    )


class StandIn(torch.Tensor):
    """Code that treats all of a model's parameters alike may copy, average and compute with it.

    The results are stand-ins too. It is an error to look at one's values, to train on one, and to
    write one into another tensor than a copy of a weight.
    """

    _memory: Memory

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if any(issubclass(each, UnknownGradient) for each in types):
            args, kwargs = values_in((args, kwargs))
        return _call_outside_graph(func, args, kwargs or {})

    @staticmethod
    def refusal_as_data(name: str) -> InvalidArgumentError:
        """For hotrow's own calls, which read memory without `__torch_function__`."""
        return refusal_of(f"the program gives values of a weight as {name}")

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return "<stands for the rows of a hotrow module, or for what is computed from them>"

    def __format__(self, specification: str) -> str:
        if specification:
            raise refusal_of("the program prints a value of a weight")
        return repr(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        meaning = self._memory.read()
        if meaning.line is meaning.weight:
            raise refusal_of("the program saves a weight", "save the model's state_dict()")
        with as_plain_tensors():
            return copy.copy(self.detach()).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


class _Shape(tuple[int, ...]):
    """A weight's. Its first length is not the number of the rows, so nothing may ask for that."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        if index in (0, -2):
            raise refusal_of("the program asks for the number of a weight's rows")
        return super().__getitem__(index)

    def numel(self) -> int:
        return torch.Size(self).numel()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call_outside_graph(
    func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    with as_plain_tensors():
        return _call(getattr(func, "__name__", ""), func, args, kwargs)


def _call(name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    operands = _tensors_in((*args, *kwargs.values()))
    weights = [each._memory.weight() for each in operands if isinstance(each, StandIn)]
    # An optimizer's step leaves the rows to their table, whatever it does with the weight.
    writes = name in _OTHER_WRITES or (name.endswith("_") and not name.endswith("__"))
    if any(weight is not None and weight.stepping is not None for weight in weights):
        for target in _tensors_in(args[:1]) if writes else ():
            _note_write_in_step(target)
        return func(*args, **kwargs)
    if name in ("backward", "grad"):
        if any(isinstance(loss, StandIn) for loss in _tensors_in(args[:1])):
            raise refusal_of("the loss is computed from a weight")
        return func(*args, **kwargs)
    if name in _LOOKS:
        raise refusal_of(f"the program reads a weight's values with {name}")
    if _gives_known_values(name, func, args):
        return func(*args, **kwargs)
    if name in ("broadcast", "all_reduce"):  # All ranks have the same rows.
        if name == "all_reduce":
            _sum_over_ranks(operands[0], args[1] if len(args) > 1 else kwargs.get("op"), kwargs)
        return func(*args, **kwargs)
    if name in INITIALIZERS and (weight := weights[0]) is not None:
        weight.check_initializer(name, args[1:], kwargs)
        return operands[0]
    if name in _REBINDINGS and weights[0] is operands[0]:  # A weight keeps its own memory.
        _note(name, True, operands[0], operands, None)
        return operands[0] if name == "set_" else None
    try:
        result = func(*args, **kwargs)
    except (RuntimeError, IndexError) as error:
        raise refusal_of(f"the program gives a weight to {name}") from error
    if name.startswith("_foreach_"):
        lists = [each for each in args if isinstance(each, (list, tuple))]
        for index, own in enumerate(zip(*lists, strict=True)):
            if any(isinstance(each, StandIn) for each in own):
                target, single = own[0] if writes else result[index], name.removeprefix("_foreach_")
                blend = _blend_from(single, arguments_at(args, index), kwargs)
                _note(single, writes, target, _tensors_in(own), blend)
    elif isinstance(out := kwargs.get("out"), torch.Tensor):
        blend = _blend_from(name, args, kwargs)
        _note("copy_" if name == "clone" else name, True, out, operands[:-1], blend)
    elif writes:
        _note(name, True, operands[0], operands, _blend_from(name, args, kwargs))
    elif weights[0] is not None and (name in ("size", "__len__") or isinstance(result, torch.Size)):
        return _length_of(operands[0], name, result, (*args[1:], *kwargs.values()))
    else:
        for each in _tensors_in([result]):
            _note(name, False, each, operands, _blend_from(name, args, kwargs))
    return result


def _tensors_in(arguments: Iterable[Any]) -> list[torch.Tensor]:
    lists = (each if isinstance(each, (list, tuple)) else (each,) for each in arguments)
    return [each for some in lists for each in some if isinstance(each, torch.Tensor)]


def _gives_known_values(name: str, func: Callable[..., Any], args: Sequence[Any]) -> bool:
    if name in _MULTIPLICATIONS:  # As in a term that only ties all parameters to the loss.
        return any(isinstance(each, (int, float)) and each == 0 for each in args)
    if name in _TAKE_ONLY_A_FORM:
        return not isinstance(args[0], StandIn)
    if name == "__set__":
        return bool(func != _SET_DATA)
    is_factory = name.endswith("_like") or name.split("_")[0] == "new"
    return is_factory or name in _TRUE_OF_ALL_ROWS or name in _NO_WRITES


def _length_of(tensor: torch.Tensor, name: str, result: Any, axes: Sequence[Any]) -> Any:
    if tensor.dim() != 2:
        return result
    shape = _Shape(tensor.shape)
    return shape if isinstance(result, torch.Size) else shape[0 if name == "__len__" else axes[0]]


def _meanings_of(operands: Sequence[torch.Tensor]) -> list[Meaning]:
    stand_ins = [each for each in operands if isinstance(each, StandIn)]
    meanings = [each._memory.read() for each in stand_ins]
    if any(_holds_filling(each, stand_ins[0]) for each in operands):
        meanings.append(replace(meanings[0], line=None, changes=None, blend=None))
    return meanings


def _is_whole(value: object) -> TypeGuard[StandIn]:
    """Whether it is a stand-in, and no view of only some rows or columns."""
    if not isinstance(value, StandIn):
        return False
    return value.dim() == 2 and (value._base is None or value._base.shape == value.shape)


def _blend_from(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Blend | None:
    terms = []
    for factor, operand in terms_of(name, args, kwargs) or ():
        if not _is_whole(operand) or (blend := operand._memory.read().blend) is None:
            return None
        terms.append((factor, blend))
    return Blend.sum_of(terms) if terms else None


def _sum_over_ranks(target: Any, operation: object, kwargs: dict[str, Any]) -> None:
    is_sum = operation in (None, dist.ReduceOp.SUM)
    blend = _blend_from("mul", (target, dist.get_world_size(kwargs.get("group")) ** is_sum), {})
    _write("all_reduce", target, [replace(target._memory.read(), line=None)], blend)


def _note_write_in_step(target: torch.Tensor) -> None:
    """An optimizer that keeps an average of its own has not seen the rows step."""
    if isinstance(target, StandIn):
        weight = target._memory.weight()
        if weight is None or weight.stepping is None:
            _write("lerp_", target, [replace(target._memory.read(), line=None)], None)


def _holds_filling(tensor: torch.Tensor, like: StandIn) -> bool:
    if isinstance(tensor, StandIn) or tensor.dim() != 2 or tensor.shape != like.shape:
        return False
    return bool((tensor / FILLING - 1).abs().max() < 0.1)


def _note(
    name: str,
    writes: bool,
    target: torch.Tensor,
    operands: Sequence[torch.Tensor],
    blend: Blend | None,
) -> None:
    """Of a call that has written to the `target`, or has returned it. A sum has its `blend`."""
    if writes:
        if isinstance(target, StandIn):
            meanings = _meanings_of(operands)
            _write(name, target, meanings[1:] if name in _COPIES_INTO else meanings, blend)
        elif not any(
            isinstance(each, StandIn) and each.dim() == 2 and each.shape == target.shape
            for each in operands
        ):
            raise refusal_of("the program writes values of a weight into another tensor")
    elif any(target is each for each in operands):
        return
    elif type(target) is torch.Tensor:
        first = operands[0]
        if isinstance(first, StandIn) and torch._C._is_alias_of(target, first):  # type: ignore[attr-defined]
            memory = first._memory
        else:
            meanings = _meanings_of(operands)
            if name == "clone":
                memory = Memory(replace(meanings[0], line=meanings[0].line and object()))
            else:
                is_same = name in _CONVERSIONS
                memory = Memory(meanings[0] if is_same else Meaning.computed_from(meanings, blend))
        target.__class__ = StandIn
        target._memory = memory  # type: ignore[attr-defined]
    elif not isinstance(target, StandIn):
        raise refusal_of(f"the program gives a weight to {name}")


def _write(name: str, target: Any, meanings: Sequence[Meaning], blend: Blend | None) -> None:
    memory: Memory = target._memory
    weight = memory.weight()
    if not meanings:
        meaning = _UNKNOWN
    elif name in _COPIES_INTO:
        meaning = meanings[0] if _is_whole(target) else replace(meanings[0], blend=None)
        if weight is None:
            meaning = replace(meaning, line=meaning.line and object())
    else:
        meaning = Meaning.computed_from(meanings, blend)
    if weight is None:
        memory.meaning = meaning
    else:
        weight.note_write(meaning if meanings else None, may_be_update=name in _UPDATES)
