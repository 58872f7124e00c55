"""Reads a call of torch's as a weighted sum of its tensors, as those of a weight average are."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from hotrow.torch._gradient import is_number

_OTHER_NAMES = {"multiply": "mul", "rmul": "mul", "imul": "mul", "radd": "add", "iadd": "add"}
_OTHER_NAMES |= {"subtract": "sub", "isub": "sub", "divide": "div", "true_divide": "div"}
_OTHER_NAMES |= {"truediv": "div", "itruediv": "div", "idiv": "div"}


def terms_of(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[tuple[float, Any]] | None:
    """Each operand with its factor, or None for another kind of call."""
    name = _OTHER_NAMES.get(name.strip("_"), name.strip("_"))
    keywords = [kwargs[key] for key in ("input", "other", "end", "weight") if key in kwargs]
    match name, (*args, *keywords):
        case "add" | "sub", (a, b) if is_number(alpha := kwargs.get("alpha", 1)):
            return [(1, a), (float(alpha) * (1 if name == "add" else -1), b)]
        case "lerp", (a, b, weight) if is_number(weight):
            return [(1 - float(weight), a), (float(weight), b)]
        case "mul", (a, b) if is_number(a) or is_number(b):
            return [(float(a), b)] if is_number(a) else [(float(b), a)]
        case "div", (a, b) if is_number(b) and kwargs.get("rounding_mode") is None:
            return [(1 / float(b) if b else math.inf, a)]
        case "neg", (a,):
            return [(-1, a)]
    return None
