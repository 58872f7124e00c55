"""DDP and FSDP, which manage a model's dense parameters and must leave a module's alone."""

from __future__ import annotations

import traceback
from types import FrameType

import torch

_PACKAGES = ("torch.nn.parallel.", "torch.distributed.fsdp.", "torch.distributed._composable.")


def wants_only_dense(caller: FrameType) -> bool:
    """Whether the code is theirs. Only whoever wraps the model can tell them what to ignore.

    Or it is `set_state_dict`, which wants every parameter of a wrapped model to be in the state.
    """
    module: str = caller.f_globals.get("__name__", "")
    if module == "torch.distributed.checkpoint.state_dict":
        callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(caller))
        return "_load_model_state_dict" in callers
    return module.startswith(_PACKAGES)


def dtype_under_fsdp(module: torch.nn.Module) -> torch.dtype | None:
    """The type to which `fully_shard` casts the parameters around the module, if it casts them."""
    # Only here, as it takes a second to import.
    from torch.distributed._composable_state import _module_state_mapping

    around = [
        (len(inner), root)
        for root in list(_module_state_mapping)
        if hasattr(root, "_get_fsdp_state") and module in (inner := set(root.modules()))
    ]
    if not around:
        return None
    innermost = min(around, key=lambda pair: pair[0])[1]
    dtype: torch.dtype | None = innermost._get_fsdp_state()._mp_policy.param_dtype  # type: ignore[operator]
    return dtype


def has_ranks() -> bool:
    """Whether torch.distributed has connected them."""
    return torch.distributed.is_available() and torch.distributed.is_initialized()
