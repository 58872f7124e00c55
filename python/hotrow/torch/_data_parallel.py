"""DDP and FSDP, which manage a model's dense parameters and must leave a module's alone."""

from __future__ import annotations

import sys
import traceback
from types import FrameType

import torch

_PACKAGES = ("torch.nn.parallel.", "torch.distributed.fsdp.", "torch.distributed._composable.")
_STATE_DICTS = "torch.distributed.checkpoint.state_dict"


def wants_only_dense(caller: FrameType) -> bool:
    """Whether the code is theirs. Only whoever wraps the model can tell them what to ignore.

    Or it is `set_state_dict`, which wants every parameter of a wrapped model to be in the state.
    """
    module: str = caller.f_globals.get("__name__", "")
    if module == _STATE_DICTS:
        return state_dict_call("_load_model_state_dict") is not None
    return module.startswith(_PACKAGES)


def state_dict_call(function: str) -> FrameType | None:
    """That of a function behind `get_state_dict` or `set_state_dict`, if this thread is in one."""
    if _STATE_DICTS not in sys.modules:
        return None
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    theirs = (frame for frame in frames if frame.f_globals.get("__name__") == _STATE_DICTS)
    return next((frame for frame in theirs if frame.f_code.co_name == function), None)


def drops_frozen_parameters() -> bool:
    """Whether `get_state_dict` is about to take each of them out of the state."""
    call = state_dict_call("_get_model_state_dict")
    return call is not None and bool(call.f_locals["info"].ignore_frozen_params)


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
