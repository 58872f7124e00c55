"""The tables' optimizers as one torch optimizer."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from hotrow import binding
from hotrow._errors import InvalidArgumentError
from hotrow.torch._data_parallel import state_dict_call
from hotrow.torch._hooks import take_from_holders, unscale_for
from hotrow.torch._model import Model, trained_modules_in


class _InAnotherGroup(list[torch.Tensor]):
    """The "params" of a group whose tables' module has its one weight in another group.

    It is empty but for its length, as `set_state_dict` refuses a group of length 0. That also looks
    a flattened group up by its first parameter, and is shown the one whose group has all the rates.
    """

    def __init__(self, first_weight: torch.Tensor) -> None:
        self._first_weight = first_weight

    def __iter__(self) -> Iterator[torch.Tensor]:
        unflattens = state_dict_call("_unflatten_optim_state_dict") is not None
        return iter([self._first_weight] if unflattens else [])

    def __len__(self) -> int:
        return 1

    def __bool__(self) -> bool:
        return False


class Optimizer(torch.optim.Optimizer):
    """Steps the hotrow modules of a model, for rows that are to have a schedule of their own.

    Any optimizer over `model.parameters()` steps the rows too. This one takes the modules from the
    others. Each of its `param_groups` has an "lr" and the names of its "tables". It reads nothing
    else: the "momentum" is there for the schedulers that insist on one.

    Args:
        modules: A model, or a list of models or of hotrow modules.
        lr: For all tables. By default each has its own, and tables with the same are a group.
    """

    _step_supports_amp_scaling = True  # So a GradScaler calls `step` after an overflow too.

    def __init__(self, modules: Model, lr: float | None = None) -> None:
        self._modules = trained_modules_in(modules)
        layers = [module._lookups.layer for module in self._modules]
        rates = {
            name: layer.tables[name].info["lr"] if lr is None else lr
            for layer in layers
            for name in layer.trainable
        }
        groups: dict[float, dict[str, Any]] = {
            rate: {"params": [], "lr": rate, "tables": [t for t in rates if rates[t] == rate]}
            for rate in rates.values()
        }
        for module, layer in zip(self._modules, layers, strict=True):
            take_from_holders(module.weight)
            module.weight.stepper = weakref.ref(self)
            groups[rates[layer.trainable[0]]]["params"].append(module.weight)
        super().__init__(list(groups.values()), {"lr": next(iter(groups)), "momentum": 0.0})
        # torch.distributed.checkpoint wants an entry for each parameter.
        self.state.update({module.weight: {} for module in self._modules})
        self._give_groups_their_weights()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Applies the gradients since the last step at the groups' rates, and clears them."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        layers = [module._lookups.layer for module in self._modules]
        if getattr(self, "grad_scale", None) is not None and _were_clipped_while_scaled(layers):
            raise InvalidArgumentError(
                "the rows' gradients were clipped while they still had the loss scale: call the "
                "scaler's unscale_() for this optimizer too before clipping"
            )
        skip = not unscale_for(self, layers)
        rates = {
            name: float(group["lr"]) for group in self.param_groups for name in group["tables"]
        }
        jobs = {job: module for module in self._modules if (job := module._job_to_step())}
        for job, module in jobs.items():
            binding.prepare_step(job, module._lookups.layer.layers_of_job())
        for job, module in jobs.items():
            own = {name: rates[name] for name in job.tables if name in rates}
            binding.step(module._lookups.layer, job, own, None, skip)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discards the gradients since the last step."""
        for module in self._modules:
            module.zero_grad(set_to_none)

    def state_dict(self) -> dict[str, Any]:
        """The learning rates, by table."""
        state = super().state_dict()
        groups = state["param_groups"]
        if "all_groups" in groups[0]:
            del groups[0]["all_groups"]
            groups[0]["all_groups"] = [_without("params", group) for group in groups]
        # For a full state, it also wants a tensor whose device it can take.
        if state_dict_call("_load_optim_state_dict"):
            like = self._modules[0]._like
            state["state"] = {key: {"device": like.new_zeros(1)} for key in state["state"]}
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes the learning rates. The rows' optimizer state is in the tables' checkpoint."""
        saved_groups = state_dict["param_groups"]
        if state_dict_call("_load_optim_state_dict"):  # It has lost the groups without a weight.
            saved_groups = saved_groups[0].get("all_groups", saved_groups)
        saved = {name for group in saved_groups for name in group.get("tables", [])}
        # A table that is in no group would step at its own rate, whatever a scheduler sets.
        if odd := saved ^ {name for group in self.param_groups for name in group["tables"]}:
            raise InvalidArgumentError(
                f"the loaded state and this optimizer differ in the tables {sorted(odd)[:20]}: "
                'if they were renamed, change the "tables" of the state\'s "param_groups"'
            )
        self.param_groups = [self.defaults | _without("all_groups", each) for each in saved_groups]
        self._give_groups_their_weights()

    def _give_groups_their_weights(self) -> None:
        first_tables = [module._lookups.layer.trainable[0] for module in self._modules]
        for group in self.param_groups:
            pairs = zip(self._modules, first_tables, strict=True)
            weights = [module.weight for module, table in pairs if table in group["tables"]]
            group["params"] = weights or _InAnotherGroup(self._modules[0].weight)
            if not weights:  # A flattened state is loaded by the keys that the groups have.
                self.param_groups[0]["all_groups"] = None


def _without(key: str, group: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in group.items() if name != key}


def _were_clipped_while_scaled(layers: list[binding.Layer]) -> bool:
    gradients = (gradient for layer in layers for gradient in layer.gradients.values())
    return any(0 < gradient.factor < 1 and not gradient.is_unscaled for gradient in gradients)
