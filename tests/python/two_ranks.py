"""Run by test_torch_ranks.py under torchrun. Each rank checks its results against one big model."""

import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import hotrow
import hotrow.torch
from twins import DIM, Clicks, assert_same_rows, clicks, loss_of, random_bags, twin_of


def beside_ddp(store, rank, name, kind, steps):
    table = store.create_table(name, dim=DIM, optimizer=name, lr=0.1)
    theirs = Clicks(twin_of(table, mode="sum", sparse=True))
    ours = Clicks(hotrow.torch.EmbeddingBag(table, mode="sum", cache_size="64KiB"))
    model = DistributedDataParallel(ours)
    optimizers = [
        hotrow.torch.Optimizer(model),
        kind(theirs.bag.parameters(), lr=0.1),
        torch.optim.SGD([*model.parameters(), *theirs.head.parameters()], lr=0.1),
    ]
    own = [clicks(1 + 2 * step + rank) for step in range(steps)]
    # The ranks look ahead differently, and one by keys alone.
    loader = hotrow.torch.Prefetcher(own, lambda b: ours.bag.prefetch(*b[: 1 + rank]), 1 + rank)
    for step, batch in enumerate(loader):
        model(*batch).backward()
        sum(theirs(*clicks(1 + 2 * step + other)) / 2 for other in range(2)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    held_out = clicks(1000, bags=4096)
    assert_close(model.eval()(*held_out), theirs(*held_out), rtol=0.01, atol=0)
    assert ours.bag.stats()["sent_bytes"] > 0
    ours.bag.close()
    if name == "sgd":
        assert_same_rows(table, theirs.bag)
        assert_close(ours.head.weight, theirs.head.weight)


def overflow_on_one_rank(store, rank):
    table = store.create_table("scaled", dim=DIM, optimizer="sgd", lr=0.1)
    bag, twin = hotrow.torch.EmbeddingBag(table), twin_of(table)
    optimizer, plain = hotrow.torch.Optimizer(bag), torch.optim.SGD(twin.parameters(), lr=0.1)
    scaler = torch.amp.GradScaler("cpu", init_scale=256)
    for step in range(5):
        loss = loss_of(bag(*random_bags(2 * step + rank)[:2]))
        scaler.scale(loss * (float("inf") if (step, rank) == (2, 1) else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        if step != 2:
            sum(loss_of(twin(*random_bags(2 * step + r)[:2])) / 2 for r in range(2)).backward()
            plain.step()
            plain.zero_grad()
    assert scaler.get_scale() == 128
    bag.close()
    assert_same_rows(table, twin)


def uneven_and_wrong_input(store, rank):
    tables = [store.create_table(n, dim=1, init="zeros", optimizer="sgd", lr=1) for n in "ab"]
    bags = hotrow.torch.EmbeddingBagCollection(tables)
    try:
        bags({"a": [1], "b": ([1], [0, 5 * rank])})
        raise AssertionError("the offsets were taken")
    except hotrow.InvalidArgumentError as error:
        assert "rank 1" in str(error)
    for _ in range(1 + 2 * rank):
        (-2 * bags({"a": [1], "b": ([2] * rank, [0])}).values().sum()).backward()
        bags.step()
    bags.join()
    bags.close()
    assert (tables[0].lookup(1), tables[1].lookup(2)) == (4, 3)


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    with hotrow.open(sys.argv[1], timeout=120) as store:
        beside_ddp(store, rank, "sgd", torch.optim.SGD, 50)
        beside_ddp(store, rank, "adagrad", torch.optim.Adagrad, 100)
        overflow_on_one_rank(store, rank)
        uneven_and_wrong_input(store, rank)
    dist.barrier()
    dist.destroy_process_group()
    print(f"rank {rank} matches\n", end="")


main()
