"""What a binding to a framework is built on. `hotrow.torch` is one.

A binding gives each of its embedding layers a `Layer`, which starts or shares a `Job`. The
functions here keep the layer's gradients until the framework's optimizer steps, and tie its rows to
the framework's saved states. They take any arrays that `hotrow.Trainer` does.
"""

from hotrow.binding._blends import Blend
from hotrow.binding._checkpoints import RestoreOptions, SaveOptions, checkpoint, restore
from hotrow.binding._forward import Forward
from hotrow.binding._gradients import (
    add_gradients,
    clear_gradients,
    drop_unwanted_gradients,
    gradient_norm,
    has_overflowed,
    prepare_step,
    scale_gradients,
    step,
    step_with_optimizer,
    unscale_gradients,
)
from hotrow.binding._job import Job
from hotrow.binding._layer import Framework, Layer
from hotrow.binding._listener import Doorbell
from hotrow.binding._sharing import others_with_gradients
from hotrow.binding._states import (
    checkpoint_name,
    holds_loaded_state,
    load_state,
    name_for_state,
    refusal_of_loaded_state,
    train_from_loaded_state,
)

__all__ = [
    "Blend",
    "Doorbell",
    "Forward",
    "Framework",
    "Job",
    "Layer",
    "RestoreOptions",
    "SaveOptions",
    "add_gradients",
    "checkpoint",
    "checkpoint_name",
    "clear_gradients",
    "drop_unwanted_gradients",
    "gradient_norm",
    "has_overflowed",
    "holds_loaded_state",
    "load_state",
    "name_for_state",
    "others_with_gradients",
    "prepare_step",
    "refusal_of_loaded_state",
    "restore",
    "scale_gradients",
    "step",
    "step_with_optimizer",
    "train_from_loaded_state",
    "unscale_gradients",
]
