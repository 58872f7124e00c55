"""What all modules do."""

from __future__ import annotations

import copy
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import torch

from hotrow import binding
from hotrow._errors import FailedPreconditionError, InvalidArgumentError
from hotrow._table import Table
from hotrow.torch._data_parallel import drops_frozen_parameters, dtype_under_fsdp, wants_only_dense
from hotrow.torch._features import Features
from hotrow.torch._hooks import install_hooks
from hotrow.torch._lookups import Lookups, refusal_of_lost_blend
from hotrow.torch._options import Options
from hotrow.torch._parameter import RowsParameter
from hotrow.torch._stamp import Stamp
from hotrow.torch._state import GivenState, read_state
from hotrow.torch._tensors import refuse_capture

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


def check_mode(mode: object, choices: tuple[str, ...]) -> None:
    """Refuses a pooling that is not among `choices`."""
    if mode not in choices:
        raise InvalidArgumentError(f"mode is {mode!r}, but must be one of {', '.join(choices)}")


class TableModule(torch.nn.Module):
    """A module whose rows are in hotrow tables.

    Its one parameter, `weight`, stands for them: through it they are frozen, their gradients are
    cleared, clipped and unscaled, and they step when an optimizer that holds it does.

    Its first forward in training mode with gradients enabled starts a job, with the other ranks if
    there are any. From then until `close`, such forwards and all methods but `prefetch`,
    `zero_grad`, `state_dict` and `stats` are collective. Outside a job it reads through a serving
    cache, which follows the training of other processes.

    Results are on the GPU that the module was made for or moved to, and else on that of the keys.

    Its `state_dict` holds the name of a checkpoint of the rows, and takes one if there is none.
    After a state is loaded, the module gives that checkpoint's rows, or an error.

    Attributes:
        weight: There is none if no table has an optimizer.
    """

    weight: RowsParameter

    def __init__(self, tables: Sequence[Table], options: Options) -> None:
        super().__init__()
        self._lookups = lookups = Lookups(tables, options)
        on_gpu = lookups.device.startswith("cuda") and torch.cuda.is_available()
        # Follows to(), cuda() and half(). As a buffer, DDP would broadcast it at every step.
        self._like = torch.empty(
            0,
            dtype=options.get("dtype") or torch.float32,
            device=lookups.device if on_gpu else "cpu",
        )
        self._made_frozen = bool(options.get("freeze", False))
        self._last_state: GivenState | None = None
        self._loaded_no_name = False
        self._fsdp_dtype: list[torch.dtype | None] = []  # Once it has been looked up.
        if lookups.layer.trainable:
            install_hooks()
            self._parameters["weight"] = RowsParameter.of(
                lookups, self._like, not self._made_frozen
            )

    def __getattr__(self, name: str) -> Any:
        if name == "weight" and self._weight is None:
            raise AttributeError(
                "a hotrow module whose tables have no optimizer has no weight: read and set its "
                "rows with the table's lookup() and assign()"
            )
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif value is not self._weight:  # As it is at the end of `module.weight -= ...`.
            raise InvalidArgumentError(
                "a hotrow module's weight cannot be replaced, as its rows are in a table: set them "
                "with the table's assign(), and tie two modules by giving them the same table"
            )

    def __getstate__(self) -> dict[str, Any]:
        """Pickle is to meet the layer before the weight, as the layer's refusal names the cure."""
        return {"_lookups": self._lookups, **super().__getstate__()}  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        layer = self._layer_as_loaded()
        memo.update({id(shared): shared for shared in (layer.store, *layer.tables.values())})
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy({**self.__dict__, "_last_state": None}, memo))  # type: ignore[no-untyped-call]
        return twin

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(
        self,
        lr: float | Mapping[str, float] | None = None,
        *,
        loss_scale: float | None = None,
        skip: bool = False,
    ) -> bool:
        """Applies the tables' optimizers to the gradients since the last step, and clears those.

        It is for loops that step the rows themselves. The arguments are those of
        `hotrow.Trainer.step`. Returns false if the step was skipped.
        """
        job = self._job_to_step()
        return job is not None and binding.step(self._lookups.layer, job, lr, loss_scale, skip)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discards the rows' gradients."""
        layer = self._lookups.layer
        # After an optimizer's zero_grad, this one can only mean that the rows are not to step.
        if not layer.gradients and layer.job is not None:
            layer.job.call_off_due_step()
        binding.clear_gradients(layer)

    def join(self) -> None:
        """For a rank with no more batches: serves the others' steps until all have joined."""
        if (job := self._lookups.layer.job) is not None:
            job.join()

    def flush(self) -> None:
        """Returns when the store holds every step of every rank, safe from power loss."""
        if (job := self._job_as_loaded()) is not None:
            job.flush()

    def release(self) -> None:
        """Flushes, and lets others write to the tables until the next forward that trains."""
        if (job := self._job_as_loaded()) is None:
            return
        layers = self._lookups.layer.layers_of_job()
        if not all(each.is_applied for layer in layers for each in layer.gradients.values()):
            raise FailedPreconditionError("gradients await a step: take it, or call zero_grad()")
        job.release()

    def close(self) -> None:
        """Flushes, ends the job and frees the cache. The module can still serve, or train anew."""
        self._job_as_loaded()
        self._lookups.layer.close()

    def checkpoint(
        self, name: str, *, unique: bool = False, **options: Unpack[binding.SaveOptions]
    ) -> dict[str, Any]:
        """As `hotrow.torch.checkpoint`, for this module alone."""
        return binding.checkpoint([self._layer_as_loaded()], name, unique, options)

    def restore(
        self, name: str | None = None, **options: Unpack[binding.RestoreOptions]
    ) -> dict[str, Any]:
        """As `hotrow.torch.restore`, for this module alone."""
        return binding.restore([self._layer_to_restore(name)], name, options)

    @property
    def checkpoint_name(self) -> str | None:
        """The checkpoint that a loaded state names, or else that has the rows of the last step.

        Setting it is like loading a state that names it. None keeps the rows as they are.
        """
        return binding.checkpoint_name(self._layer_as_loaded())

    @checkpoint_name.setter
    def checkpoint_name(self, name: str | None) -> None:
        self._load(name)

    def get_extra_state(self) -> torch.Tensor:
        """The name of a checkpoint of the rows, and how an average differs from them."""
        layer = self._layer_as_loaded()
        name, offsets = None, b""
        if self._lookups.live_rows:
            name = binding.checkpoint_name(layer)
        elif layer.trainable:
            if isinstance(weight := self._weight, RowsParameter):
                weight.check_values()
            if layer.blend is not None and layer.rows_now().is_lost:
                raise refusal_of_lost_blend()
            name = binding.name_for_state(layer)
            offsets = b"" if layer.blend is None else layer.blend.to_bytes()
        self._last_state = GivenState(name, offsets)
        return self._last_state.tensor

    def set_extra_state(self, state: object) -> None:
        """Takes what `get_extra_state` gave."""
        name, offsets = read_state(state)
        if not self._lookups.live_rows:
            self._load(name, offsets)
            self._loaded_no_name = name is None

    def stats(self) -> dict[str, Any]:
        """Those of its `Trainer`, or outside a job of its `Cache`. Empty before either is used."""
        return self._lookups.layer.stats()

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, torch.nn.Parameter]]:
        """As torch's, but DDP and FSDP do not find `weight`: hotrow does their work on it."""
        named = super().named_parameters(prefix, recurse, remove_duplicate)
        if recurse or not wants_only_dense(sys._getframe(1)):
            return named
        return (pair for pair in named if pair[1] is not self._weight)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        weight = self._weight
        if weight is not None and (weight.requires_grad or not drops_frozen_parameters()):
            del destination[prefix + "weight"]

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        known = len(unexpected_keys)
        own = prefix + "weight"
        rest = {key: value for key, value in state_dict.items() if key != own}
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        missing_keys[:] = [key for key in missing_keys if key != own]
        unexpected_keys += [own] if own in state_dict else []
        # Even with strict=False, since the table would silently stay as it is.
        error_msgs.extend(
            f'a hotrow module keeps its rows in a table, and cannot load "{key}": assign them '
            "with from_pretrained() or the table's assign(), and take them out of the state"
            for key in unexpected_keys[known:]
            if key.endswith("weight")
        )

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        before, self._like = self._like, fn(self._like)
        if self._like.device != before.device and self._lookups.device == "auto":
            self._lookups.layer.drop_cache()
        if (weight := self._weight) is None:
            return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        weight.follow(self._like)
        self._parameters["weight"] = None  # Torch might put another in its place.
        try:
            return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self._parameters["weight"] = weight

    @property
    def _weight(self) -> RowsParameter | None:
        return cast("RowsParameter | None", self._parameters.get("weight"))

    def _owns_rows(self) -> bool:
        """Whether the rows are the model's to save and restore, and not only to read."""
        if (weight := self._weight) is None:
            return False
        return not self._made_frozen or weight.requires_grad or self._lookups.layer.has_trained

    def _load(self, name: str | None, offsets: bytes = b"") -> None:
        binding.load_state(self._lookups.layer, name, offsets)
        self._last_state, self._loaded_no_name = None, False

    def _layer_to_restore(self, name: str | None) -> binding.Layer:
        """Without a `name`, rows that the module was given count as a state that it has loaded."""
        layer = self._layer_as_loaded()
        if name is None and layer.blend is not None and not layer.has_original():
            self.set_extra_state(self.get_extra_state())
        return layer

    def _layer_as_loaded(self) -> binding.Layer:
        """torch.distributed.checkpoint loads by writing into the tensors of a `state_dict()`."""
        if self._last_state is not None and self._last_state.was_written():
            state, self._last_state = self._last_state, None
            self.set_extra_state(state.tensor)
        layer = self._lookups.layer
        if layer.blend is not None and layer.loaded != layer.blend.base:
            layer.loaded = layer.blend.base
        return layer

    def _job_as_loaded(self) -> binding.Job | None:
        layer = self._layer_as_loaded()
        if (job := layer.job) is not None and layer.trains_in(job):
            binding.train_from_loaded_state(layer, job)
        return job

    def _job_to_step(self) -> binding.Job | None:
        layer = self._layer_as_loaded()
        refuse_capture(self._lookups.result_device)
        if not layer.gradients and not layer.set_aside:
            return layer.job
        job = self._lookups.start_job()
        binding.train_from_loaded_state(layer, job)
        return job

    def _heed_loaded_state(self, train: bool) -> None:
        layer = self._layer_as_loaded()
        if layer.loaded is None and not self._loaded_no_name:
            return
        self._job_as_loaded()
        if layer.loaded is not None and (train or not binding.holds_loaded_state(layer)):
            # A model that has an optimizer is about to train, even if it validates first.
            if train or self.weight.has_optimizer():
                binding.train_from_loaded_state(layer, self._lookups.start_job())
            if layer.loaded is not None:
                raise binding.refusal_of_loaded_state(layer)
        if self._loaded_no_name and (train or layer.has_trained):
            self._loaded_no_name = False
            warnings.warn(
                f'the loaded state names no checkpoint, so table "{min(layer.tables)}" keeps its '
                "rows, which may be of another step than the dense weights: if that is meant, make "
                "the module with live_rows=True",
                stacklevel=1,
            )

    def _prepare(self, features: Features) -> tuple[RowsParameter | None, bool]:
        """Returns the parameter if the rows get gradients, and whether to take the lease for it."""
        like = self._like
        self._lookups.result_device = features.keys.device if like.is_cpu else like.device
        rows = self._parameters.get("weight")  # Much faster than the attribute.
        if rows is not None and type(rows) is not RowsParameter:
            raise FailedPreconditionError(
                "another tensor has taken the place of a hotrow module's parameter, as under "
                "torch.export or torch.func: apply those to only the dense part of the model"
            )
        learns = rows is not None and rows.requires_grad and torch.is_grad_enabled()
        return rows if learns else None, learns and self.training

    def _features(self, *arguments: Any) -> Features:
        """Reads the arguments of a forward."""
        raise NotImplementedError

    def _stamp(self, *arguments: Any) -> Stamp | None:
        """Of the arguments of a forward."""
        raise NotImplementedError

    def _features_to_look_up(self, *arguments: Any) -> Features:
        """Those that were prefetched need not be read again."""
        if not (ahead := self._lookups.ahead()):
            return self._features(*arguments)
        stamp = self._stamp(*arguments)
        if (features := ahead.features_with(stamp)) is None:
            features = self._features(*arguments)
            features.stamp = stamp
        return features

    def _prefetch(self, *arguments: Any) -> None:
        features = self._features(*arguments)
        features.stamp = self._stamp(*arguments)
        self._lookups.prefetch(features, False, self._prepare(features)[1])

    def _lookup(self, features: Features) -> Sequence[torch.Tensor]:
        parameter, train = self._prepare(features)
        if (weight := self._parameters.get("weight")) is not None:
            weight.stepping = None  # type: ignore[attr-defined]  # A step may have failed part-way.
            if weight.was_handled:  # type: ignore[attr-defined]
                self.weight.check_writes()
        self._heed_loaded_state(train)
        return self._lookups.lookup(features, parameter, train, self._result_dtype())

    def _result_dtype(self) -> torch.dtype:
        if "_is_fsdp_managed_module" not in self.__dict__:
            return self._like.dtype
        self._fsdp_dtype = self._fsdp_dtype or [dtype_under_fsdp(self)]
        return self._fsdp_dtype[0] or self._like.dtype
