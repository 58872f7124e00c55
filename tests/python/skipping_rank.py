"""Run by test_torch_ranks.py under torchrun. Rank 1 skips a module, and rank 0 must hear of it."""

import faulthandler
import os
import sys
import time

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import hotrow
import hotrow.torch

KEYS = torch.tensor([[1]])
SKIPPED = r'rank 1 has skipped a call .* table "{}".*empty batch'


def new_bag(store, name):
    table = store.create_table(name, dim=1, init="zeros", optimizer="sgd", lr=1)
    return hotrow.torch.EmbeddingBag(table, "sum")


class Model(torch.nn.Module):
    def __init__(self, bag):
        super().__init__()
        self.bag, self.bias = bag, torch.nn.Parameter(torch.zeros(()))

    def forward(self, keys):
        return self.bias - (0 if keys is None else self.bag(keys).sum())


def under_ddp(store, rank, name, steps_before):
    """Rank 1 waits in its backward, for the dense gradients."""
    bag = new_bag(store, name)
    model = DistributedDataParallel(Model(bag))
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(steps_before):
        model(KEYS[rank:]).backward()  # The cure: rank 1 has an empty batch.
        optimizer.step()
        optimizer.zero_grad()
    if rank == 1:
        model(None).backward()
    else:
        with pytest.raises(hotrow.FailedPreconditionError, match=SKIPPED.format(name)):
            bag(KEYS)
        model(None).backward()
    with torch.no_grad():
        assert bag(KEYS) == steps_before / 2
    bag.close()


def without_ddp(store, rank):
    """Nothing holds rank 1 up, so it would bring its next batch to this step."""
    bag = new_bag(store, "plain")
    optimizer = torch.optim.SGD(bag.parameters())
    for calls in (True, False, False, True):  # All ranks may skip it together.
        if calls:
            (-bag(KEYS)).backward()
        optimizer.step()
        optimizer.zero_grad()
    with pytest.raises(hotrow.InvalidArgumentError, match="empty batch"):
        optimizer.step() if rank == 1 else bag(KEYS)
    assert bag(KEYS) == 2
    bag.close()


def before_another_module(bags, rank):
    """Each waits in another module. Either may be the one to hear of it."""
    for bag in bags:
        bag(KEYS)
    try:
        bags[rank](KEYS)
    except hotrow.FailedPreconditionError as error:
        assert f"rank {1 - rank} has skipped" in str(error)
        sys.stdout.write("one has heard of it\n")
    except hotrow.UnavailableError:
        pass  # The other has left.


def only_late(store, rank):
    """Sends have put the ranks' counts apart, and rank 1 takes its time."""
    bag = new_bag(store, "late")
    bag(KEYS)
    if rank == 1:
        sent = dist.isend(torch.ones(1), 0)
        time.sleep(5)
    bag(KEYS)
    dist.recv(torch.ones(1), 1) if rank == 0 else sent.wait()
    bag.close()


def main():
    faulthandler.dump_traceback_later(200, exit=True)  # Ranks wait ten minutes for each other.
    dist.init_process_group("gloo")
    store, rank = hotrow.open(sys.argv[1]), dist.get_rank()
    under_ddp(store, rank, "first", 0)
    under_ddp(store, rank, "later", 3)
    without_ddp(store, rank)
    only_late(store, rank)
    bags = [new_bag(store, name) for name in "ab"]
    before_another_module(bags, rank)
    sys.stdout.flush()
    os._exit(0)  # The jobs are out of step, and cannot end together.


main()
