"""Trains under Lightning or Hugging Face's Trainer, and resumes. test_torch_frameworks.py runs it.

frameworks.py FRAMEWORK STORE FOLDER [SIGNAL]: with the store "torch", it has torch's own module.
The framework "averaging" is Lightning with a weight average.
"""

import os
import signal
import sys
from pathlib import Path

import torch

import hotrow
import hotrow.torch

FRAMEWORK, STORE, FOLDER = sys.argv[1], sys.argv[2], Path(sys.argv[3])
ROWS, DIM, BATCH, RATE = 50, 4, 4, 0.1
STEPS, SAVE_EVERY, SIGNALLED_IN = 12, 4, 7


def embedding():
    if STORE == "torch":
        return torch.nn.EmbeddingBag.from_pretrained(torch.zeros(ROWS, DIM), freeze=False)
    table = hotrow.open(STORE).create_table("t", dim=DIM, init="zeros", optimizer="sgd", lr=RATE)
    return hotrow.torch.EmbeddingBag(table, job="nightly", publish_interval=0.001)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.head = torch.nn.Linear(DIM, 1)
        self.bag = embedding()
        self.forwards = 0

    def forward(self, keys, labels):
        self.forwards += self.training
        if self.training and self.forwards == SIGNALLED_IN and len(sys.argv) > 4:
            os.kill(os.getpid(), signal.Signals[sys.argv[4]])
        return {"loss": (self.head(self.bag(keys))[:, 0] - labels).square().mean()}


def examples():
    keys = torch.randint(ROWS, (BATCH * SAVE_EVERY, 3), generator=torch.Generator().manual_seed(1))
    return [{"keys": own, "labels": own.float().mean() / 10} for own in keys]


def under_lightning(model):
    import lightning
    from lightning.pytorch.callbacks import EMAWeightAveraging

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch, _):
            return self.model(**batch)["loss"]

        def validation_step(self, batch, _):
            self.log("loss", self.model(**batch)["loss"])

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=RATE)
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.7)]

    saved = sorted(FOLDER.glob("checkpoints/*.ckpt"))
    loader = torch.utils.data.DataLoader(examples(), batch_size=BATCH)
    lightning.Trainer(
        accelerator="cpu",
        default_root_dir=FOLDER,
        max_epochs=STEPS // SAVE_EVERY,
        callbacks=[EMAWeightAveraging(decay=0.8)] if FRAMEWORK == "averaging" else [],
        gradient_clip_val=0.5,
        logger=False,
        enable_progress_bar=False,
    ).fit(Task(), loader, loader, ckpt_path=saved[-1] if saved else None)
    return bool(saved)


def under_hugging_face(model):
    import transformers

    arguments = transformers.TrainingArguments(
        str(FOLDER),
        use_cpu=True,
        optim="sgd",
        learning_rate=RATE,
        warmup_steps=2,
        max_steps=STEPS,
        save_steps=SAVE_EVERY,
        per_device_train_batch_size=BATCH,
        disable_tqdm=True,
        report_to=[],
    )
    saved = any(FOLDER.glob("checkpoint-*"))
    transformers.Trainer(model, arguments, train_dataset=examples()).train(saved)
    return saved


def main():
    model = Model()
    resumed = (under_hugging_face if FRAMEWORK == "transformers" else under_lightning)(model)
    with torch.no_grad():
        rows = model.eval().bag(torch.arange(ROWS).view(-1, 1))
    torch.save((resumed, model.forwards, rows, model.head.weight), FOLDER / "result.pt")


main()
