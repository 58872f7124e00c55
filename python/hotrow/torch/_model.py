"""What is done to all the hotrow modules of a model at once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from hotrow import binding
from hotrow._errors import InvalidArgumentError
from hotrow.torch._module import TableModule

if TYPE_CHECKING:
    from typing_extensions import Unpack

Model: TypeAlias = torch.nn.Module | Iterable[torch.nn.Module]


def trained_modules_in(model: Model, with_loaded: bool = False) -> list[TableModule]:
    """Each hotrow module that has rows of its own to train, or to restore `with_loaded`."""
    many = isinstance(model, Iterable) and not isinstance(model, torch.nn.Module)
    roots: list[Any] = list(model) if many else [model]  # type: ignore[arg-type]
    if not all(isinstance(root, torch.nn.Module) for root in roots):
        raise InvalidArgumentError("this takes a model or modules, not parameters")
    modules = dict.fromkeys(each for root in roots for each in root.modules())
    found = [
        each
        for each in modules
        if isinstance(each, TableModule)
        and (each._owns_rows() or (with_loaded and each._layer_as_loaded().loaded))
    ]
    if not found:
        raise InvalidArgumentError(
            "there is no hotrow module here whose table has an optimizer and is not frozen"
        )
    return found


def checkpoint(
    model: Model, name: str, *, unique: bool = False, **options: Unpack[binding.SaveOptions]
) -> dict[str, Any]:
    """Saves every table that the model trains, exactly as of the last step. All ranks call it.

    Until the next step the model's `state_dict()` holds the checkpoint's name. That is `name`, or
    with `unique`, if it is taken, "`name`.2" and so on: a job that died before it had saved its
    state comes to the same step again. The options and the result are those of `Store.checkpoint`,
    but `keep` spares the checkpoint that the last saved state names.
    """
    layers = [module._layer_as_loaded() for module in trained_modules_in(model)]
    return binding.checkpoint(layers, name, unique, options)


def restore(
    model: Model, name: str | None = None, **options: Unpack[binding.RestoreOptions]
) -> dict[str, Any]:
    """Replaces the rows of every table that the model trains. All ranks call it.

    Without a `name` it takes those from `load_state_dict`, and restores the tables of each
    checkpoint all at once. The options and the result are those of `Store.restore`.
    """
    layers = [each._layer_to_restore(name) for each in trained_modules_in(model, not name)]
    by_name: dict[str | None, list[binding.Layer]] = {}
    for layer in layers:
        by_name.setdefault(name or binding.checkpoint_name(layer), []).append(layer)
    if None in by_name:
        return binding.restore(layers, None, options)  # It says what is missing.
    infos = [binding.restore(some, each, options) for each, some in by_name.items()]
    return {**infos[0], "tables": [table for info in infos for table in info["tables"]]}
