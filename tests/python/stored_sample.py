"""Makes a sample of this release's formats. Usage: stored_sample.py FILE.tar.gz.

Run it once when a format changes, and add the file to tests/stored/. Never change those there.
"""

import contextlib
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import hotrow
from monitoring import await_nodes, etcd_in
from processes import Server

KEYS = np.array([0, -1, -(2**63), 2**32, *range(1, 21)])
SPECS = {
    "sgd": {"optimizer": "sgd", "init": "normal", "seed": 7},
    "adagrad": {"optimizer": "adagrad", "ttl": 9.9e8},
    "rowwise": {"optimizer": "rowwise_adagrad", "dtype": "bf16"},
    "adam": {"optimizer": "adam", "dtype": "fp16"},
    "ftrl": {"optimizer": "ftrl", "l1": 0.01},
    "int8": {"dtype": "int8"},
}


def contents(store):
    """All that a user can see of the sample's tables. It includes keys that were never written."""
    found = {}
    for name in SPECS:
        table = store.table(name)
        rows, state = table.lookup(KEYS, state=True)
        spec = {key: value for key, value in table.info.items() if "generation" not in key}
        found[name] = spec | {"rows": rows.tolist(), "state": state.tolist()}
        found[name]["stored"] = table.contains(KEYS).tolist()
    return found


def change(store, first):
    """Writes 8 keys from the `first` on, and erases one."""
    values = np.random.default_rng(first).normal(size=(8, 3))
    for name, spec in SPECS.items():
        table = store.create_table(name, dim=3, **spec)
        (table.push if "optimizer" in spec else table.assign)(KEYS[first : first + 8], values)
        table.erase(KEYS[first + 4 : first + 5])


def fill(server, checkpoints):
    """Leaves rows in RocksDB and in the log, and returns what should be found."""
    expected = {}
    with hotrow.open(server.target) as store:
        for name, first in (("full", 0), ("incremental", 6)):
            change(store, first)
            if first == 0:
                store.publish_model("model", {"role": "int8"})
            if checkpoints:
                store.checkpoint(name, metadata={"step": str(first)})
                expected[name] = contents(store)
        store.flush()
        change(store, 10)
        return expected | {"live": contents(store)}


def main(path):
    with tempfile.TemporaryDirectory() as temporary, contextlib.ExitStack() as stack:
        root = Path(temporary)
        with Server(root / "lone", "--shards=4") as server:
            expected = {"lone": fill(server, checkpoints=True), "saved_models": ["model"]}
        _, url = stack.enter_context(etcd_in(root / "etcd"))
        flags = ["--shards=4", "--replicas=1", "--etcd", url, "--cluster=sample", "--node=a"]
        with Server(root / "node", *flags, "--durability=sync") as server:
            await_nodes(hotrow.open(server.target), 1)
            expected["node"] = fill(server, checkpoints=False)
        (root / "expected.json").write_text(json.dumps(expected))

        def without_traces(member):
            member.uname = member.gname = ""
            return None if Path(member.name).name.startswith("LOG") else member

        with tarfile.open(path, "w:gz") as archive:
            for name in ("lone", "lone.checkpoints", "node", "expected.json"):
                archive.add(root / name, name, filter=without_traces)


if __name__ == "__main__":
    main(sys.argv[1])
