"""The tables' optimizers as one torch optimizer."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

from hotrow import binding
from hotrow._errors import InvalidArgumentError
from hotrow.torch._hooks import take_from_holders, unscale_for
from hotrow.torch._model import Model, trained_modules_in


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
            assert module.rows is not None
            take_from_holders(module.rows)
            module.rows.stepper = weakref.ref(self)
            groups[rates[layer.trainable[0]]]["params"].append(module.rows)
        super().__init__(list(groups.values()), {"lr": next(iter(groups)), "momentum": 0.0})
        # torch.distributed.checkpoint wants an entry for each parameter.
        self.state.update({module.rows: {} for module in self._modules if module.rows is not None})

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

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes the learning rates. The rows' optimizer state is in the tables' checkpoint."""
        saved_groups = state_dict["param_groups"]
        saved = {name for group in saved_groups for name in group.get("tables", [])}
        # A table that is in no group would step at its own rate, whatever a scheduler sets.
        if odd := saved ^ {name for group in self.param_groups for name in group["tables"]}:
            raise InvalidArgumentError(
                f"the loaded state and this optimizer differ in the tables {sorted(odd)[:20]}: "
                'if they were renamed, change the "tables" of the state\'s "param_groups"'
            )
        parameters = {module.rows: module._lookups.layer.trainable[0] for module in self._modules}
        self.param_groups = [
            {**group, "params": [p for p, table in parameters.items() if table in group["tables"]]}
            for group in ({**self.defaults, **group} for group in saved_groups)
        ]


def _were_clipped_while_scaled(layers: list[binding.Layer]) -> bool:
    gradients = (gradient for layer in layers for gradient in layer.gradients.values())
    return any(0 < gradient.factor < 1 and not gradient.is_unscaled for gradient in gradients)
