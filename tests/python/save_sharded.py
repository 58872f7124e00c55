"""Run by test_examples.py under torchrun. Saves tables that are sharded by rows and by columns."""

import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
model, state = {"top.weight": torch.ones(3, 3)}, {}
for table, axis in (("items", 0), ("old_items", 1)):
    name = f"sparse.embedding_bags.{table}.weight"
    rows = torch.arange(1001 * 6.0).view(1001, 6) + axis
    model[name] = distribute_tensor(rows, mesh, [Shard(axis)])
    sums = torch.arange(1001.0)
    if axis == 1:  # As TorchRec saves them: each shard's own sums, one after the other.
        sums = torch.cat([sums, sums + 2])
    state[name] = {f"{table}.momentum1": distribute_tensor(sums, mesh, [Shard(0)])}
dcp.save({"model": model, "optimizer": {"state": state}}, checkpoint_id=sys.argv[1])
dist.barrier()
dist.destroy_process_group()
