"""Steps a module's rows when any torch optimizer that holds its parameter steps."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from hotrow import binding
from hotrow._errors import FailedPreconditionError, InvalidArgumentError
from hotrow.torch._parameter import RowsParameter
from hotrow.torch._tensors import refuse_capture

_Optimizer = torch.optim.Optimizer
_Group = dict[str, Any]
_Arguments = tuple[tuple[Any, ...], dict[str, Any]]

# By group's index, the learning rate that it was made with, before any scheduler or loaded state.
_first_rates: weakref.WeakKeyDictionary[_Optimizer, dict[int, float]] = weakref.WeakKeyDictionary()


@functools.cache
def install_hooks() -> None:
    """Once, with the first module. Optimizers without a module's parameter are left as they are."""
    register_optimizer_step_pre_hook(torch.compiler.disable(_before_step))  # type: ignore[no-untyped-call]
    register_optimizer_step_post_hook(torch.compiler.disable(_after_step))  # type: ignore[no-untyped-call]
    # Torch has no hook for the making of an optimizer.
    add_param_group = _Optimizer.add_param_group

    @functools.wraps(add_param_group)
    def add_and_note(self: _Optimizer, param_group: _Group) -> None:
        add_param_group(self, param_group)
        _note_last_group(self)

    _Optimizer.add_param_group = add_and_note  # type: ignore[method-assign]


def take_from_holders(parameter: RowsParameter) -> None:
    """So that they neither step it, nor clear or unscale its gradient."""
    for optimizer in parameter.holders:
        optimizer.state.pop(parameter, None)
        for group in optimizer.param_groups:
            _remove(parameter, group)
    parameter.holders.clear()


def unscale_for(optimizer: _Optimizer, layers: list[binding.Layer]) -> bool:
    """Does what a GradScaler leaves to a fused optimizer. Returns false after an overflow."""
    if (scale := getattr(optimizer, "grad_scale", None)) is not None:
        for layer in layers:
            binding.unscale_gradients(layer, float(scale))
    return not getattr(optimizer, "found_inf", False)


def _remove(parameter: RowsParameter, group: _Group) -> None:
    for index in reversed([i for i, held in enumerate(group["params"]) if held is parameter]):
        del group["params"][index]
        if "param_names" in group:
            del group["param_names"][index]


def _held_by(optimizer: _Optimizer) -> Iterator[tuple[int, RowsParameter]]:
    for index, group in enumerate(optimizer.param_groups):
        for parameter in group["params"]:
            if type(parameter) is RowsParameter and parameter.live_stepper() is not optimizer:
                yield index, parameter


def _note_last_group(optimizer: _Optimizer) -> None:
    last = len(optimizer.param_groups) - 1
    group = optimizer.param_groups[last]
    for parameter in [p for p in group["params"] if type(p) is RowsParameter]:
        stepper = parameter.live_stepper()
        if stepper is None:
            parameter.holders.add(optimizer)
            _first_rate(optimizer, last)
        elif stepper is not optimizer:
            _remove(parameter, group)


def _first_rate(optimizer: _Optimizer, index: int) -> float:
    if optimizer not in _first_rates:
        _first_rates[optimizer] = {}
        optimizer.register_load_state_dict_pre_hook(_with_room_for_rows)
    group = optimizer.param_groups[index]
    return _first_rates[optimizer].setdefault(
        index, _number(group.get("initial_lr", group.get("lr")))
    )


def _number(rate: Any) -> float:
    return 1.0 if rate is None else float(rate)  # Some optimizers choose their rates themselves.


def _with_room_for_rows(optimizer: _Optimizer, state: dict[str, Any]) -> dict[str, Any]:
    """A state of only the dense parameters gets an entry for each of ours."""
    saved_groups = [dict(group) for group in state["param_groups"]]
    unused = -1
    for group, saved in zip(optimizer.param_groups, saved_groups, strict=False):
        ours = [i for i, held in enumerate(group["params"]) if type(held) is RowsParameter]
        if ours and len(saved["params"]) + len(ours) == len(group["params"]):
            saved["params"] = list(saved["params"])
            saved.pop("param_names", None)
            for index in ours:
                saved["params"].insert(index, unused)
                unused -= 1
    return {**state, "param_groups": saved_groups}


def _before_step(
    optimizer: _Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> _Arguments | None:
    # One optimizer's step may call another's, or that of its base class.
    parameters = [p for _, p in _held_by(optimizer) if p.stepping is None]
    if not parameters:
        return None
    _hide(parameters, optimizer)
    if len(args) > 1 and callable(args[1]):
        return (args[0], _in_the_open(args[1], parameters, optimizer), *args[2:]), kwargs
    if callable(closure := kwargs.get("closure")):
        return args, {**kwargs, "closure": _in_the_open(closure, parameters, optimizer)}
    return None


def _hide(parameters: list[RowsParameter], stepping: _Optimizer | None) -> None:
    for parameter in parameters:
        parameter.stepping = stepping


def _in_the_open(
    closure: Callable[[], Any], parameters: list[RowsParameter], optimizer: _Optimizer
) -> Callable[[], Any]:
    """A closure makes, clears and clips gradients, as Lightning's does, and so must see ours."""

    def call() -> Any:
        _hide(parameters, None)
        loss = closure()
        _hide(parameters, optimizer)
        return loss

    return call


def _after_step(optimizer: _Optimizer, _args: tuple[Any, ...], _kwargs: dict[str, Any]) -> None:
    RowsParameter.optimizer_steps += 1
    held = [(index, p) for index, p in _held_by(optimizer) if p.stepping is optimizer]
    if not held:
        return
    _hide([parameter for _, parameter in held], None)
    steps: dict[tuple[binding.Job, bool], tuple[list[binding.Layer], dict[str, float]]] = {}
    idle_jobs: dict[binding.Job, None] = {}
    for index, parameter in held:
        if optimizer.state:  # torch.distributed.checkpoint wants an entry for each parameter.
            optimizer.state.setdefault(parameter, {})
        lookups = parameter.lookups()
        if lookups is None:
            continue
        if lookups.layer.shares_tables:
            _check_others_step_too(lookups.layer, [each for _, each in held])
        if not lookups.layer.gradients:
            # torch.distributed.checkpoint steps at a rate of 0, perhaps on one rank alone.
            is_real = parameter.requires_grad and optimizer.param_groups[index].get("lr")
            if is_real and (idle := lookups.layer.job) is not None:
                idle_jobs[idle] = None
            continue
        refuse_capture(lookups.result_device)
        layer, job = lookups.layer, lookups.start_job()
        binding.train_from_loaded_state(layer, job)
        maximize = bool(optimizer.param_groups[index].get("maximize"))
        layers, rates = steps.setdefault((job, maximize), ([], {}))
        layers.append(layer)
        for name in layer.trainable:
            own = layer.tables[name].info["lr"]
            if (scale := _scale_of_rate(optimizer, index, own)) != 1:
                rates[name] = own * scale
    if steps and not unscale_for(optimizer, [each for some, _ in steps.values() for each in some]):
        steps = {}
    for (job, _), (layers, _) in steps.items():
        binding.prepare_step(job, layers)
    for job in idle_jobs:  # Only now, as another rank may be waiting for the others' norms.
        job.pass_over_step()
    for (job, maximize), (layers, rates) in steps.items():
        binding.step_with_optimizer(job, layers, rates, maximize=maximize)


def _check_others_step_too(layer: binding.Layer, held: list[RowsParameter]) -> None:
    """Tied weights are one parameter, whose optimizer applies the gradients of all their uses."""
    for other in binding.others_with_gradients(layer):
        weight = RowsParameter.of_layer(other)
        if weight is None or any(weight is each for each in held):
            continue
        if not weight.holders and weight.live_stepper() is None:
            raise FailedPreconditionError(
                f'table "{min(set(layer.trainable) & set(other.trainable))}" has gradients from '
                "another module, whose weight is in no optimizer: give the optimizer the "
                "parameters of all the table's modules, or freeze that one with "
                "requires_grad_(False)"
            )


def _scale_of_rate(optimizer: _Optimizer, index: int, rate_of_table: float) -> float:
    group = optimizer.param_groups[index]
    first, now = _first_rate(optimizer, index), _number(group.get("lr"))
    if "max_lr" in group and first != rate_of_table:  # OneCycleLR ignores the optimizer's own rate.
        first = _number(group["max_lr"])
    if first == 0 and now != 0:
        raise InvalidArgumentError(
            "a table's learning rate is scaled as its optimizer's has been, but that began at 0: "
            "make the optimizer with its full rate, or step the rows with a hotrow.torch.Optimizer"
        )
    return now / first if first else 0.0
