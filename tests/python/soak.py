"""Everything at once on three nodes. Usage: soak.py MINUTES. It prints what it saw as JSON.

Each value of a row counts the steps that its key has had, so all that is read can be checked.
"""

import collections
import contextlib
import json
import os
import re
import sys
import tempfile
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np

import hotrow
from monitoring import await_nodes, etcd_in
from processes import Server, free_port

ROWS, DIM, BATCH = 300_000, 32, 2048
BUDGET = 32 << 20


class Soak:
    def __init__(self, directory, stack, pause):
        self.directory, self.stack, self.pause = directory, stack, pause
        self.done = threading.Event()
        self.counts = collections.Counter()
        self.samples = []
        _, url = stack.enter_context(etcd_in(directory / "etcd"))
        shared = ["--etcd", url, "--cluster=soak", "--shards=12", f"--memory={BUDGET}"]
        shared += ["--checkpoint-dir", directory / "checkpoints"]
        self.flags = {
            name: [*shared, "--node", name, f"--listen=127.0.0.1:{free_port()}"] for name in "abc"
        }
        self.nodes = {name: self.start(name) for name in self.flags}
        self.store = stack.enter_context(hotrow.open(self.nodes["a"].target, timeout=120))
        await_nodes(self.store, 3)
        self.steps = {name: np.zeros(ROWS, np.float32) for name in ("trained", "pushed")}
        for name in self.steps:
            table = self.store.create_table(name, DIM, init="zeros", optimizer="sgd", lr=1)
            table.assign(np.arange(ROWS), np.zeros((ROWS, DIM), np.float32))

    def start(self, name):
        return self.stack.enter_context(Server(self.directory / name, *self.flags[name]))

    def batches(self, seed, seconds):
        random = np.random.default_rng(seed)
        while not self.done.wait(seconds):
            yield (ROWS * random.random(BATCH) ** 4).astype(np.int64)

    def train(self):
        steps, gradients = self.steps["trained"], np.full((BATCH, DIM), -1, np.float32)
        with self.store.trainer(["trained"], "4MiB", device="cpu", threads=1) as trainer:
            for keys in self.batches(1, 0.02):
                batch = trainer.prefetch({"trained": keys})
                assert (trainer.forward(batch)["trained"] == steps[keys, None]).all()
                trainer.backward(batch, {"trained": gradients})
                assert trainer.step()
                np.add.at(steps, keys, 1)
                self.counts["steps"] += 1

    def push(self):
        table = self.store.table("pushed")
        for keys in self.batches(2, 0.04):
            table.push(keys, np.full((BATCH, DIM), -1, np.float32))
            np.add.at(self.steps["pushed"], keys, 1)
            self.counts["pushes"] += 1

    def serve(self):
        seen = {name: np.zeros(ROWS, np.float32) for name in self.steps}
        with hotrow.open(self.nodes["a"].target, timeout=120) as store:
            cache = store.cache(list(seen), "8MiB", device="cpu")
            for keys in self.batches(3, 0.02):
                for name, rows in cache.lookup(dict.fromkeys(seen, keys)).items():
                    assert (rows == rows[:, :1]).all(), "a row is torn"
                    assert (rows[:, 0] >= seen[name][keys]).all(), "a row went back in time"
                    np.maximum.at(seen[name], keys, rows[:, 0])
                self.counts["lookups"] += 1

    def save(self):
        while not self.done.wait(self.pause):
            name = f"soak-{self.counts['checkpoints']}"
            before = self.steps["pushed"].copy()
            self.store.checkpoint(name, keep=3)
            self.store.restore(name, tables=["pushed"], prefix="restored.")
            rows = self.store.table("restored.pushed").lookup(np.arange(0, ROWS, 37))
            assert (rows == rows[:, :1]).all()
            assert (rows[:, 0] >= before[::37]).all(), "a checkpoint lacks a write"
            self.counts["checkpoints"] += 1

    def disturb(self):
        """Node a is never killed, so that a leak has the whole time to show."""
        cluster, random = self.store.cluster(), np.random.default_rng(4)
        while not self.done.wait(self.pause):
            victim = random.choice(["b", "c"])
            killer = threading.Timer(random.uniform(0, 1), self.kill, [victim])
            killer.start()
            drained = random.choice(["a", "b", "c"])
            self.retry(lambda node=drained: cluster.drain(node))
            killer.join()
            cluster.undrain(drained)
            self.retry(cluster.rebalance)
            await_nodes(self.store, 3)
            self.counts["drains"] += 1

    def kill(self, name):
        self.nodes[name].__exit__()
        time.sleep(3 * (self.counts["kills"] % 2))  # Long enough for a failover, or not.
        self.nodes[name] = self.start(name)
        self.counts["kills"] += 1

    def retry(self, operation):
        """An operator's command is refused while a node is away."""
        for _ in range(30):
            with contextlib.suppress(hotrow.FailedPreconditionError):
                return operation()
            time.sleep(1)
        return operation()

    def watch(self):
        while not self.done.wait(2):
            sample = {}
            for who, pid in (("node", self.nodes["a"].process.pid), ("client", os.getpid())):
                sample[f"{who} MiB"] = status_of(pid, "VmRSS") / 1024
                sample[f"{who} threads"] = status_of(pid, "Threads")
                sample[f"{who} descriptors"] = len(os.listdir(f"/proc/{pid}/fd"))
            for what, folders in (("stores", "abc"), ("checkpoints", ["checkpoints"])):
                sample[f"{what} MiB"] = disk_bytes(self.directory / f for f in folders) / 2**20
            self.samples.append(sample)

    def run(self, seconds):
        work = (self.train, self.push, self.serve, self.save, self.disturb, self.watch)
        with ThreadPoolExecutor(len(work)) as pool:
            running = [pool.submit(each) for each in work]
            wait(running, seconds, FIRST_EXCEPTION)
            self.done.set()
        for each in running:
            each.result()
        for name, steps in self.steps.items():
            assert (self.store.table(name).lookup(np.arange(ROWS)) == steps[:, None]).all(), name
        assert self.store.cluster().verify()["mismatches"] == []


def status_of(pid, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def disk_bytes(folders):
    sizes = {}
    for folder in folders:
        for parent, _, names in os.walk(folder):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    file = os.stat(os.path.join(parent, name))
                    sizes[file.st_ino] = 512 * file.st_blocks
    return sum(sizes.values())


def main(minutes):
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        soak = Soak(Path(directory), stack, pause=min(15, 5 * minutes))
        soak.run(60 * minutes)
        peak = status_of(soak.nodes["a"].process.pid, "VmHWM") / 1024
    medians = {
        what: [round(np.median(t), 1) for t in np.array_split([s[what] for s in soak.samples], 3)]
        for what in soak.samples[0]
    }
    print(json.dumps({"counts": soak.counts, "medians by third": medians, "peak node MiB": peak}))
    assert peak <= 1.1 * BUDGET / 2**20 + 64
    if minutes >= 10:  # Before that, all is still filling up.
        assert not {what for what, (_, middle, last) in medians.items() if last > 1.2 * middle + 4}


if __name__ == "__main__":
    main(float(sys.argv[1]))
