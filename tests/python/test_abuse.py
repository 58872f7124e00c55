import contextlib
import json
import os
import re
import resource
import socket
import ssl
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hotrow
from monitoring import WatchedServer, await_nodes, etcd_in
from processes import ROOT, Server, eventually, run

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


def limit_files(server, count):
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (count, count))


def connect_idly(stack, url, count):
    address = ("127.0.0.1", int(url.rstrip("/").split(":")[-1]))
    return [stack.enter_context(socket.create_connection(address)) for _ in range(count)]


def has_hung_up(peer):
    with contextlib.suppress(BlockingIOError):
        while peer.recv(4096, socket.MSG_DONTWAIT):
            pass
        return True


def write_and_save(store):
    """It takes new files for the log, the rows, the catalog and a checkpoint."""
    table = store.create_table("t", 64)
    for value in range(3):
        table.assign(np.arange(10_000), np.full((10_000, 64), value, np.float32))
        store.flush()
    store.checkpoint("c")
    assert (table.lookup([9_999]) == 2).all()


@pytest.mark.parametrize("port", ["target", "url"])
def test_idle_clients_leave_the_store_its_file_descriptors(tmp_path, port):
    with WatchedServer(tmp_path) as server, contextlib.ExitStack() as stack:
        limit_files(server, 64)
        store = stack.enter_context(hotrow.open(server.target))
        idle = connect_idly(stack, getattr(server, port), 200)
        eventually(lambda: has_hung_up(idle[-1]))
        assert len(os.listdir(f"/proc/{server.process.pid}/fd")) < 48
        write_and_save(store)


def test_the_last_descriptors_are_the_stores_however_many_it_has(tmp_path):
    # The files that the server inherits stand for those of a large store.
    hold_files = 'for fd in {3..200}; do eval "exec $fd</dev/null"; done; ulimit -n 256; exec "$@"'
    serve = ["hotrow", "serve", "--data-dir", tmp_path, "--listen=127.0.0.1:0", "--memory=64MiB"]
    with contextlib.ExitStack() as stack:
        server = subprocess.Popen(["bash", "-c", hold_files, "-", *serve], stdout=subprocess.PIPE)
        stack.enter_context(server)
        stack.callback(server.kill)
        target = server.stdout.readline().split()[-1].decode()
        store = stack.enter_context(hotrow.open(target))
        idle = connect_idly(stack, target, 100)
        eventually(lambda: has_hung_up(idle[-1]))
        write_and_save(store)


@pytest.mark.usefixtures("stall_free_clock")
def test_idle_clients_do_not_keep_the_places_of_other_nodes(tmp_path):
    with contextlib.ExitStack() as stack:
        _, url = stack.enter_context(etcd_in(tmp_path / "etcd"))
        flags = ["--etcd", url, "--cluster=c", "--shards=2", "--replicas=2"]
        first = stack.enter_context(Server(tmp_path / "a", *flags, "--node=a"))
        limit_files(first, 128)
        store = stack.enter_context(hotrow.open(first.target))
        idle = connect_idly(stack, first.target, 200)
        eventually(lambda: has_hung_up(idle[-1]))
        stack.enter_context(Server(tmp_path / "b", *flags, "--node=b"))
        await_nodes(store, 2)
