"""A model of two modules that resumes from its newest state. test_torch_resume.py also runs it."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import hotrow
import hotrow.torch

ROWS = 5000


class Model(torch.nn.Module):
    def __init__(self, store, prefix, **options):
        super().__init__()
        torch.manual_seed(0)
        users = store.create_table(prefix + "users", dim=32, seed=0, optimizer="adam")
        items = store.create_table(prefix + "items", dim=32, seed=0, optimizer="adagrad", lr=0.1)
        options = {"cache_size": "64KiB", "job": "nightly", **options}
        self.users = hotrow.torch.Embedding(users, **options)
        self.items = hotrow.torch.EmbeddingBag(items, **options)
        self.head = torch.nn.Linear(32, 1)

    def forward(self, seed):
        keys = torch.randint(ROWS, (32, 4), generator=torch.Generator().manual_seed(seed))
        return (self.head(self.users(keys[:, 0]) * self.items(keys)) - 1).square().mean()

    def everything(self):
        tables = (self.users.table, self.items.table)
        arrays = [array for table in tables for array in table.lookup(range(ROWS), state=True)]
        return [array.tobytes() for array in (*arrays, self.head.weight.detach().numpy())]


def train(store, prefix, file, after_step=lambda model, step: None):
    """Ten steps, with a checkpoint after the fifth. Returns the model and its first step."""
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    model = Model(store, prefix)
    optimizers = [hotrow.torch.Optimizer(model), torch.optim.SGD(model.parameters(), lr=0.1)]
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizers[0], 0.9)
    parts, first = [model, *optimizers, schedule], 0
    if file.exists():
        first, states = torch.load(file, weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    parallel = torch.nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
    for step in range(first, 10):
        parallel(step * ranks + rank).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        schedule.step()
        if step == 4:
            hotrow.torch.checkpoint(model, prefix + "five")
            if rank == 0:
                torch.save((5, [part.state_dict() for part in parts]), file)
        after_step(model, step)
    model.users.close()
    model.items.close()
    return model, first


def main():
    store, folder = hotrow.open(sys.argv[1], timeout=120), Path(sys.argv[2])
    dist.init_process_group("gloo")

    def crash(model, step):
        if step == 7 and sys.argv[3:] == ["crash"]:
            model.users.flush()
            if dist.get_rank() == 1:
                os._exit(9)

    resumed, first = train(store, "broken.", folder / "broken.pt", crash)
    unbroken, _ = train(store, "unbroken.", folder / "unbroken.pt", crash)
    print(f"from step {first}: {resumed.everything() == unbroken.everything()}\n", end="")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
