"""Trains the click model, on one process or under torchrun.

python train_clicks.py [FILE...]
torchrun --standalone --nproc-per-node 2 train_clicks.py [FILE...]
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import clicks
import hotrow
import hotrow.torch
from click_model import DIM, TABLES, ClickModel

RANK = int(os.environ.get("RANK", "0"))
RANKS = int(os.environ.get("WORLD_SIZE", "1"))
REPORT_EVERY = 50


def parse_arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(description="Trains a click model with its rows in hotrow.")
    parser.add_argument("files", nargs="*", type=Path, help="Criteo's format; without, generated")
    parser.add_argument("--store", help="a directory or hotrow://HOST:PORT (default: temporary)")
    parser.add_argument("--dense", type=Path, help="where to keep the dense weights, for serving")
    parser.add_argument("--steps", type=int, default=200, help="of generated clicks")
    parser.add_argument("--batch", type=int, default=512, help="for each rank")
    parser.add_argument("--cache", default="64MiB", help="for each rank")
    arguments = parser.parse_args()
    if arguments.batch < 1:
        parser.error("--batch must be at least 1")
    return arguments


@contextlib.contextmanager
def temporary_store() -> Iterator[str]:
    """A directory for one process. Several need a server, which rank 0 starts for this machine."""
    with contextlib.ExitStack() as stack:
        target = [stack.enter_context(tempfile.TemporaryDirectory())]
        if RANKS > 1 and RANK == 0:
            program = shutil.which("hotrow", path=sysconfig.get_path("scripts")) or "hotrow"
            command = [program, "serve", "--data-dir", target[0], "--listen", "127.0.0.1:0"]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(server.terminate)
            assert server.stdout is not None
            target = [server.stdout.readline().split()[-1].decode()]
        if RANKS > 1:
            dist.broadcast_object_list(target)
        yield target[0]


def save_dense(model: ClickModel, path: Path | None) -> None:
    """Replaces the file in one step, since a serving process may be reading it."""
    if path is not None and RANK == 0:
        unfinished = path.with_name(path.name + ".new")
        torch.save(model.state_dict(), unfinished)
        unfinished.replace(path)


def train(store: hotrow.Store, device: torch.device, arguments: argparse.Namespace) -> None:
    """One pass over the clicks."""
    held_out = clicks.held_out(arguments.files)
    tables = [
        store.create_table(name, dim=DIM, seed=seed, optimizer="rowwise_adagrad", lr=0.05)
        for seed, name in enumerate(TABLES)
    ]
    torch.manual_seed(0)
    model = ClickModel(tables, arguments.cache).to(device)
    if arguments.dense is not None and arguments.dense.exists():
        model.load_state_dict(torch.load(arguments.dense, map_location=device, weights_only=True))
    parallel = DistributedDataParallel(model) if RANKS > 1 else model
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

    if arguments.files:
        batches = clicks.from_files(
            arguments.files, arguments.batch, held_out=False, rank=RANK, ranks=RANKS
        )
    else:
        batches = clicks.generated(arguments.steps, arguments.batch, seed=1 + RANK)
    for step, batch in enumerate(hotrow.torch.Prefetcher(batches, model.prefetch), start=1):
        loss = parallel(batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % REPORT_EVERY == 0 and RANK == 0:
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
            save_dense(model, arguments.dense)

    held_out_loss = model.loss_on(held_out)  # Each rank holds some of the rows, so all take part.
    cache_device = model.bags.stats()["device"]
    model.bags.close()
    save_dense(model, arguments.dense)
    if RANK == 0:
        print(f"trained on {cache_device}")
        print(f"rows: {sum(table.count() for table in tables)}")
        print(f"held-out loss: {held_out_loss:.4f}")


def main() -> None:
    """Sets up the ranks and the store, and trains."""
    arguments = parse_arguments()
    device = torch.device("cpu")
    # NCCL needs a GPU for each of this machine's ranks.
    if torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", "1")):
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if RANKS > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    where = contextlib.nullcontext(arguments.store) if arguments.store else temporary_store()
    with where as target, hotrow.open(target, timeout=120) as store:
        train(store, device, arguments)
    if RANKS > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    try:
        main()
    except (hotrow.Error, clicks.BadFileError) as error:
        sys.exit(f"error: {error}")
