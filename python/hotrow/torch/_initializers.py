"""Torch's ways to initialize a tensor, as the settings of a table that do the same."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

_WITHOUT_A_SETTING = {"kaiming_uniform_", "bernoulli_", "random_", "exponential_", "cauchy_"}
_WITHOUT_A_SETTING |= {"geometric_", "log_normal_", "fill_diagonal_"}
#: The methods and functions that overwrite a tensor. The rest of `torch.nn.init` calls them.
INITIALIZERS = {"normal_", "uniform_", "zero_", "fill_", "constant_", *_WITHOUT_A_SETTING}


def settings_for(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any] | None:
    """For a call of one of the `INITIALIZERS`, whose `args` are those after the tensor.

    None if no table draws its rows like that.
    """

    def argument(index: int, default: float, *names: str) -> float:
        named = [kwargs[each] for each in names if each in kwargs]
        return float(args[index] if index < len(args) else named[0] if named else default)

    if name == "normal_" and argument(0, 0, "mean") == 0:
        return {"init": "normal", "init_scale": argument(1, 1, "std")}
    if name == "uniform_" and (top := argument(1, 1, "b", "to")) == -argument(0, 0, "a", "from"):
        return {"init": "uniform", "init_scale": top}
    if name in ("zero_", "fill_", "constant_") and argument(0, 0, "value", "val") == 0:
        return {"init": "zeros"}
    return None
