"""Putting the weights of a torch module into a table, without losing what has been trained."""

from __future__ import annotations

import torch

from hotrow._arrays import ArrayLike
from hotrow._errors import FailedPreconditionError, InvalidArgumentError
from hotrow._table import Table
from hotrow._wording import counted
from hotrow.torch._features import integer_tensor

_VALUES_PER_CALL = 1 << 22
_HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def assign_pretrained(
    table: Table, embeddings: ArrayLike, keys: ArrayLike | None, replace: bool
) -> bool:
    """Returns whether it wrote anything: rows that the table has already are left as they are."""
    shape = tuple(getattr(embeddings, "shape", None) or torch.as_tensor(embeddings).shape)
    if len(shape) != 2 or shape[1] != table.dim:
        raise InvalidArgumentError(
            f'table "{table.name}" has dim {table.dim}, but the embeddings have shape {shape}'
        )
    count = len(embeddings)  # The weight of another hotrow module refuses this.
    keys = torch.arange(count) if keys is None else integer_tensor(keys, "keys").cpu()
    if keys.shape != shape[:1]:
        raise InvalidArgumentError(
            f"the keys have shape {tuple(keys.shape)}, for {counted(count, 'embedding')}"
        )
    # In pieces, so that each has its own time-out and only one is converted at a time.
    step = max(1, _VALUES_PER_CALL // table.dim)
    pieces = [slice(first, first + step) for first in range(0, count, step)]
    if not replace:
        pieces = [piece for piece in pieces if not _has_all(table, keys[piece], embeddings[piece])]
    for piece in pieces:
        table.assign(keys[piece], embeddings[piece])
    return bool(pieces)


def _has_all(table: Table, keys: torch.Tensor, embeddings: ArrayLike) -> bool:
    """Fails if it has another row for one of the keys."""
    stored = torch.from_numpy(table.contains(keys))
    if not stored.any():
        return False
    wanted = torch.as_tensor(embeddings).detach().to("cpu", torch.float32)[stored]
    slack = torch.zeros(len(wanted))
    if table.info["dtype"] == "int8":
        slack = (wanted.amax(1) - wanted.amin(1)) / 255
    wanted = wanted.to(_HALVES.get(table.info["dtype"], torch.float32)).float()
    differs = (torch.from_numpy(table.lookup(keys[stored])) - wanted).abs().amax(1) > slack
    if differs.any():
        key = int(keys[stored][differs][0])
        raise FailedPreconditionError(
            f'table "{table.name}" already has another row for key {key}, '
            "as after training: to go on from the table's rows, make the module without "
            "from_pretrained, or to overwrite them, pass replace=True"
        )
    return bool(stored.all())
