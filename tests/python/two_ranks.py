"""Run by test_torch_ranks.py under torchrun. Each rank checks its results against one big model."""

import faulthandler
import os
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad_norm_
from torch.testing import assert_close

import hotrow
import hotrow.torch
from twins import DIM, Clicks, assert_same_rows, clicks, loss_of, random_bags, twin_of


def on(device, tensors):
    return [tensor.to(device) for tensor in tensors]


def beside_ddp(store, rank, device, name, kind, steps):
    table = store.create_table(name, dim=DIM, optimizer=name, lr=0.1)
    theirs = Clicks(twin_of(table, mode="sum", sparse=True))
    ours = Clicks(hotrow.torch.EmbeddingBag(table, mode="sum", cache_size="64KiB")).to(device)
    model = DistributedDataParallel(ours)
    optimizers = [
        hotrow.torch.Optimizer(model),
        kind(theirs.bag.parameters(), lr=0.1),
        torch.optim.SGD([*model.parameters(), *theirs.head.parameters()], lr=0.1),
    ]
    own = [on(device, clicks(1 + 2 * step + rank)) for step in range(steps)]
    # The ranks look ahead differently, and one by keys alone.
    loader = hotrow.torch.Prefetcher(own, lambda b: ours.bag.prefetch(*b[: 1 + rank]), 1 + rank)
    for step, batch in enumerate(loader):
        model(*batch).backward()
        sum(theirs(*clicks(1 + 2 * step + other)) / 2 for other in range(2)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    held_out = clicks(1000, bags=4096)
    assert_close(model.eval()(*on(device, held_out)).cpu(), theirs(*held_out), rtol=0.01, atol=0)
    assert ours.bag.stats()["device"] == str(device)
    assert ours.bag.stats()["sent_bytes"] > 0
    ours.bag.close()
    if name == "sgd":
        assert_same_rows(table, theirs.bag)
        assert_close(ours.head.weight.cpu(), theirs.head.weight)


def beside_asynchronous_collectives(store, rank, device):
    """As with FSDP, torch's communicator is at work while hotrow's is, and the ranks are uneven."""
    table = store.create_table("beside", dim=1, init="zeros", optimizer="sgd", lr=1)
    rows = hotrow.torch.Embedding(table).to(device)
    for step in range(20):
        dense = torch.ones(1 << 20, device=device)
        if step % 2 == rank:
            time.sleep(0.01)
        before = dist.all_reduce(dense, async_op=True)
        (-rows(torch.arange(100, device=device)).sum()).backward()
        after = dist.all_reduce(dense.new_ones(1 << 20), async_op=True)
        rows.step()
        before.wait()
        after.wait()
        assert (dense == 2).all()
    rows.close()
    assert (table.lookup(range(100)) == 20).all()


def overflow_on_one_rank(store, rank, device):
    table = store.create_table("scaled", dim=DIM, optimizer="sgd", lr=0.1)
    bag, twin = hotrow.torch.EmbeddingBag(table).to(device), twin_of(table)
    optimizer, plain = hotrow.torch.Optimizer(bag), torch.optim.SGD(twin.parameters(), lr=0.1)
    scaler = torch.amp.GradScaler(device.type, init_scale=256)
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


def uneven_and_wrong_input(store, rank, device):
    tables = [store.create_table(n, dim=1, init="zeros", optimizer="sgd", lr=1) for n in "ab"]
    bags = hotrow.torch.EmbeddingBagCollection(tables).to(device)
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


def one_optimizer_with_clipping(store, rank, device, name, wrap):
    table = store.create_table(name, dim=DIM, optimizer="sgd", lr=0.1)
    arguments = {"mode": "sum", "max_norm": 0.09}
    theirs = Clicks(twin_of(table, **arguments))
    ours = Clicks(hotrow.torch.EmbeddingBag(table, **arguments)).to(device)
    model = wrap(ours)
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (model, theirs)]
    for step in range(5):
        model(*on(device, clicks(2 * step + rank))).backward()
        for other in range(2):
            (theirs(*clicks(2 * step + other)) / 2).backward()
        if rank == step % 2:  # As a rank that logs it would.
            assert_close(ours.bag.weight.grad.norm().cpu(), theirs.bag.weight.grad.norm())
        norms = [clip_grad_norm_(each.parameters(), 0.01) for each in (model, theirs)]
        assert_close(getattr(norms[0], "full_tensor", norms[0].clone)().cpu(), norms[1])
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    ours.bag.close()
    assert_same_rows(table, theirs.bag)


def sharded_with_bf16_parameters(store, rank, device):
    table = store.create_table("bf16", dim=DIM, optimizer="sgd", lr=0.1)
    model = torch.nn.Sequential(hotrow.torch.EmbeddingBag(table), torch.nn.Linear(DIM, 2))
    fully_shard(model.to(device), mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    optimizer = torch.optim.AdamW(model.parameters())
    logits = model(torch.tensor([[rank]], device=device))
    logits.sum().backward()
    optimizer.step()
    model[0].close()
    assert (logits.dtype, table.count()) == (torch.bfloat16, 2)


def one_rank_saves_alone(store, rank, device):
    table = store.create_table("alone", dim=1, init="zeros", optimizer="sgd", lr=1)
    rows = hotrow.torch.Embedding(table, publish_interval=None).to(device)
    optimizer, keys = torch.optim.SGD(rows.parameters()), torch.arange(100, device=device)
    states = []
    for step in range(4):
        optimizer.zero_grad()
        (-rows(keys).sum()).backward()
        optimizer.step()
        states.append(rows.state_dict() if rank == step % 2 else None)
        if step < 2:  # Otherwise the other rank goes on to its next forward.
            dist.barrier()
    for step in range(4):
        shared = [states[step]]
        rows.flush()
        dist.broadcast_object_list(shared, src=step % 2)
        rows.load_state_dict(shared[0])
        assert (rows(keys) == step + 1).all()
    rows.close()


def one_rank_logs_and_validates_alone(store, rank, device):
    tables = [store.create_table(n, dim=1, init="zeros", optimizer="sgd", lr=1) for n in "xy"]
    options = {"publish_interval": None, "live_rows": True}
    modules = torch.nn.ModuleList(hotrow.torch.Embedding(table, **options) for table in tables)
    optimizer, keys = torch.optim.SGD(modules.to(device).parameters()), torch.arange(100).to(device)
    average = torch.optim.swa_utils.AveragedModel(modules)
    for step in range(1, 5):
        (-sum(module(keys).sum() for module in modules)).backward()
        if rank == 0:
            assert [float(p.grad.norm()) for p in modules.parameters()] == [10, 10]
        optimizer.step()
        optimizer.zero_grad()
        average.update_parameters(modules)
        with torch.no_grad():
            for _ in range(20 if rank == step % 2 else step // 3):
                assert all((module(keys) == step).all() for module in (*modules, *average.module))
        if step != 2:
            dist.barrier()
    for module in modules:
        module.close()


def one_rank_logs_while_all_skip_a_module(store, rank, device):
    tables = [store.create_table(n, dim=1, init="zeros", optimizer="sgd", lr=1) for n in "uv"]
    modules = torch.nn.ModuleList(hotrow.torch.Embedding(table) for table in tables).to(device)
    optimizer, keys = torch.optim.SGD(modules.parameters()), torch.tensor([1], device=device)
    for used in (modules, modules[:1], modules[1:], modules[1:]):
        for _ in range(2):
            (-sum(module(keys).sum() for module in used)).backward()
        if rank == 0:
            assert all(float(p.grad.norm()) == 2 for p in used.parameters())
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        assert [float(module(keys)) for module in modules] == [4, 6]
    for module in modules:
        module.close()


def no_average_of_the_rows(store, rank, device):
    table = store.create_table("averaged", dim=1, optimizer="sgd")
    rows = hotrow.torch.Embedding(table).to(device)
    optimizer, average = (
        torch.optim.SGD(rows.parameters()),
        torch.optim.swa_utils.AveragedModel(rows),
    )
    average.update_parameters(rows)
    rows(torch.tensor([rank], device=device)).sum().backward()
    optimizer.step()
    try:
        average.update_parameters(rows)
        raise AssertionError("the rows were passed over")
    except hotrow.FailedPreconditionError as error:
        assert "live_rows=True" in str(error)
    rows.close()


def device_of(rank):
    if sys.argv[2] == "cpu":
        return torch.device("cpu")
    if torch.cuda.device_count() < 2:
        # NCCL lets ranks share a GPU only if it takes them for different hosts.
        os.environ["NCCL_HOSTID"] = f"rank{rank}"
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device


def main():
    faulthandler.dump_traceback_later(250, exit=True)  # Ranks wait ten minutes for each other.
    rank = int(os.environ["RANK"])
    device = device_of(rank)
    dist.init_process_group("gloo" if device.type == "cpu" else "nccl")
    with hotrow.open(sys.argv[1], timeout=120) as store:
        for scene, *arguments in [
            (beside_ddp, "sgd", torch.optim.SGD, 50),
            (beside_ddp, "adagrad", torch.optim.Adagrad, 100),
            (beside_asynchronous_collectives,),
            (overflow_on_one_rank,),
            (uneven_and_wrong_input,),
            (one_optimizer_with_clipping, "ddp", DistributedDataParallel),
            (one_optimizer_with_clipping, "fsdp", fully_shard),
            (sharded_with_bf16_parameters,),
            (one_rank_saves_alone,),
            (one_rank_logs_and_validates_alone,),
            (one_rank_logs_while_all_skip_a_module,),
            (no_average_of_the_rows,),
        ]:
            print(f"rank {rank}: {scene.__name__}\n", end="", flush=True)  # Should it hang.
            scene(store, rank, device, *arguments)
    dist.barrier()
    dist.destroy_process_group()
    print(f"rank {rank} matches\n", end="")


main()
