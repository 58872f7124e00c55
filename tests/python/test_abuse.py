import contextlib
import json
import re
import resource
import socket
import ssl
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

import hotrow
from processes import ROOT, Server, run

# Most of a write's frame of 16,000 bytes, which has one long field.
FRAME = struct.pack(">III9sIbHI", 16000, 0x80010001, 9, b"writeRows", 0, 11, 9, 15900) + bytes(
    15000
)


@pytest.fixture(autouse=True)
def many_files():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def test_a_thousand_clients_are_served_together(tmp_path):
    with Server(tmp_path, "--memory=1GiB") as server, contextlib.ExitStack() as stack:
        stores = [stack.enter_context(hotrow.open(server.target)) for _ in range(1000)]
        for number, store in enumerate(stores):
            store.create_table("t", 1, init="zeros", optimizer="sgd", lr=1).push([7], [-1])
            assert store.table("t").lookup([7]) == number + 1
        assert stores[0].status()["overload"]["refused"] == 0


def test_a_short_soak_loses_nothing():
    counts = json.loads(run(sys.executable, ROOT / "tests/python/soak.py", 0.2))["counts"]
    assert all(counts.get(what) for what in ("steps", "pushes", "lookups", "checkpoints", "kills"))


@pytest.mark.parametrize("tls", [False, True])
def test_a_thousand_connections_that_stall_cost_no_call_and_bounded_memory(tmp_path, tls):
    cert, key = tmp_path / "cert", tmp_path / "key"
    request = "req -x509 -newkey ed25519 -noenc -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    run("openssl", *request.split(), "-keyout", key, "-out", cert)
    trust = ssl.create_default_context(cafile=cert)
    flags = ["--tls-cert", cert, "--tls-key", key] * tls
    with (
        Server(tmp_path / "d", "--memory=8MiB", *flags) as server,
        contextlib.ExitStack() as stack,
    ):
        store = stack.enter_context(hotrow.open(server.target, ca_file=cert if tls else None))
        table = store.create_table("t", 64)
        keys, rows = np.arange(100_000), np.ones((100_000, 64), np.float32)
        table.assign(keys, rows)
        for number in range(1000):
            peer = socket.create_connection(("127.0.0.1", int(server.target.split(":")[-1])))
            with contextlib.suppress(OSError):  # It has been turned away.
                peer = trust.wrap_socket(peer, server_hostname="127.0.0.1") if tls else peer
                peer.sendall(FRAME[: 15 * number])
            stack.enter_context(peer)
        assert (table.lookup(keys) == rows).all()
        table.assign(keys, 2 * rows)
        assert (table.lookup(keys) == 2 * rows).all()
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        peak = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024
        print(f"peak {peak:.1f} MiB")
        assert peak <= 1.1 * 8 + 64
