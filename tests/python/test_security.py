"""Security as operators and Python users meet it. tests/server/security_test.cc has the RPCs."""

import contextlib
import os
import pickle
import re
import shutil
import signal
import ssl
import subprocess
import threading
from pathlib import Path

import pytest

import hotrow
from monitoring import WatchedServer, await_nodes, etcd_in, fetch, samples
from processes import ROOT, Server, eventually, run

PREPARE, ETCD, NODE, CLIENT = re.findall(
    r"```sh\n(.*?)```", (ROOT / "docs/security.md").read_text().split("## Two hosts")[1], re.S
)[:4]
TOKEN_FLAGS = [f"--{role}-token-file={role}.token" for role in ("read", "write", "admin")]
TLS_FLAGS = ["--tls-cert=127.0.0.1/host.pem", "--tls-key=127.0.0.1/host.key"]


@pytest.fixture
def tokens(tmp_path, monkeypatch):
    """By role. The recipe's files for 127.0.0.1 are in the current directory."""
    monkeypatch.chdir(tmp_path)
    run("bash", "-ec", PREPARE.replace("10.0.0.1", "127.0.0.1"))
    return {path.stem: path.read_text().strip() for path in tmp_path.glob("*.token")}


@pytest.fixture
def two_hosts():
    """For each of the recipe's addresses, what runs a command in a network of their own."""
    if subprocess.run(["unshare", "--net", "true"], check=False).returncode != 0:
        pytest.skip("network namespaces cannot be made here")
    with contextlib.ExitStack() as stack:
        holder = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holders = [stack.enter_context(subprocess.Popen(holder, **pipes)) for _ in range(2)]
        for each in holders:
            each.stdout.readline()
        hosts = {
            f"10.0.0.{i + 1}": ["nsenter", f"--net=/proc/{h.pid}/ns/net"]
            for i, h in enumerate(holders)
        }
        link = f"ip link add eth0 type veth peer name eth0 netns {holders[1].pid}"
        run(*hosts["10.0.0.1"], "sh", "-ec", link)
        for ip, enter in hosts.items():
            up = f"ip address add {ip}/24 dev eth0; ip link set eth0 up; ip link set lo up"
            run(*enter, "sh", "-ec", up)
        yield hosts


def failure(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode in (1, 2), done.stdout + done.stderr
    return done.stderr


def test_the_recipe_for_two_hosts(tmp_path, two_hosts):
    run("bash", "-ec", PREPARE, cwd=tmp_path)
    environment = os.environ | {"NO_PROXY": "*", "no_proxy": "*", "ETCD_UNSUPPORTED_ARCH": "arm64"}
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((tmp_path / "log").open("w"))

        def start(ip, script):
            process = subprocess.Popen(
                [*two_hosts[ip], "bash", "-ec", script],
                cwd=tmp_path / ip,
                env=environment | {"HOST": ip},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            stack.enter_context(process)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)

        start("10.0.0.1", ETCD)
        for ip in two_hosts:
            start(ip, NODE)
        there = {"cwd": tmp_path / "10.0.0.2", "env": environment}
        output = run(*two_hosts["10.0.0.2"], "bash", "-ec", CLIENT, **there)
        assert "42\t0.5,-1\n" in output
        assert 'hotrow_peer_up{peer="10.0.0.1"} 1\n' in output
        assert "hotrow_replicas 64\n" in output

        status = ["hotrow", "status", "--store", "hotrow://10.0.0.1:7700"]
        assert "takes only TLS" in failure(*two_hosts["10.0.0.2"], *status, **there)
        stranger = ["hotrow", "serve", "--data-dir=x", "--listen=127.0.0.1:0", "--cluster=ads"]
        stranger += ["--node=x", "--etcd=https://10.0.0.1:2379", "--etcd-ca=ca.pem"]
        assert "certificate" in failure(*two_hosts["10.0.0.2"], *stranger, **there)
    logs = (tmp_path / "log").read_text()
    assert "denied a client at 10.0.0.2" in logs
    assert not any(path.read_text().strip() in logs for path in tmp_path.glob("*.token"))


@pytest.mark.parametrize("flag", ["--listen", "--http"])
def test_beyond_loopback_a_server_needs_both_or_insecure(two_hosts, tokens, flag):
    serve = [*two_hosts["10.0.0.1"], "hotrow", "serve", "--data-dir=d", "--listen=127.0.0.1:0"]
    for address in ("10.0.0.1:0", "0.0.0.0:0"):
        for flags, lacking in (([], "TLS and tokens"), (TLS_FLAGS, "tokens"), (TOKEN_FLAGS, "TLS")):
            assert f"without {lacking}: " in failure(*serve, flag, address, *flags)
    assert not Path("d").exists()
    Path("insecure.toml").write_text("insecure = true")
    for flags in (["--insecure"], ["--config=insecure.toml"], TLS_FLAGS + TOKEN_FLAGS):
        with subprocess.Popen([*serve, flag, "10.0.0.1:0", *flags], stdout=subprocess.PIPE) as it:
            line = it.stdout.readline()
            it.terminate()
        assert line.startswith(b"serving")


def test_python_clients(tokens, monkeypatch):
    monkeypatch.setenv("HOTROW_ADMIN_TOKEN", tokens["admin"])
    with WatchedServer("d", *TLS_FLAGS, TOKEN_FLAGS[0]) as server:
        with hotrow.open(server.target, token=tokens["admin"], ca_file="ca.pem") as store:
            store.create_table("t", dim=1).assign([1], [2])
            with pytest.raises(hotrow.Error, match="would write its token out"):
                pickle.dumps(store)
        store = hotrow.open(server.target, token_file=Path("read.token"), ca_file="ca.pem")
        table = pickle.loads(pickle.dumps(store.table("t")))
        if (child := os.fork()) == 0:
            os._exit(int(table.lookup([1])[0, 0]))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == table.lookup([1])[0, 0] == 2
        with pytest.raises(hotrow.PermissionDeniedError, match="write role") as denied:
            table.erase([1])
        assert not denied.value.may_have_applied

        monkeypatch.setenv("HOTROW_CA_FILE", "ca.pem")
        monkeypatch.setenv("HOTROW_TOKEN", tokens["write"])
        with pytest.raises(hotrow.UnauthenticatedError, match="not one of this server's"):
            hotrow.open(server.target)
        assert run("hotrow", "get", "t", "1", "--store", server.target, "--token-file=read.token")
        with pytest.raises(ValueError, match="token") as wrong:
            hotrow.open(server.target, token=tokens["read"].encode())
        assert tokens["read"] not in str(wrong.value)

        trust = ssl.create_default_context(cafile="ca.pem")
        found = samples(fetch(f"https{server.url[4:]}metrics", tokens["read"], trust)[1])
        assert found['hotrow_denied_total{cause="role"}'] == 1
        assert found["hotrow_certificate_expiry_timestamp_seconds"] > 1.7e9


def test_a_reader_compares_tables_with_a_checkpoint_and_changes_none(tokens):
    with (
        Server("d", *TOKEN_FLAGS) as server,
        hotrow.open(server.target, token=tokens["write"]) as writer,
        hotrow.open(server.target, token=tokens["read"]) as reader,
    ):
        table = writer.create_table("t", dim=1, ttl=1000)
        table.assign([1], [2])
        writer.checkpoint("a")
        assert reader.matches_checkpoint("a")
        table.assign([1], [3])
        assert not reader.matches_checkpoint("a")
        for change in (reader.restore, reader.delete_checkpoint):
            with pytest.raises(hotrow.PermissionDeniedError, match="write role"):
                change("a")


def test_bad_settings_name_their_cause_and_show_no_token(tokens):
    serve = ["hotrow", "serve", "--data-dir=d", "--listen=127.0.0.1:0"]
    assert '"none": No such file' in failure(*serve, "--read-token-file=none")
    Path("c.toml").write_text(f"admin_token = x{tokens['admin']}")
    assert tokens["admin"] not in failure(*serve, "--config=c.toml")
    for slip in (
        f"--token={tokens['admin']}",
        f"--admin-token-file={tokens['admin']}",
        "--config=admin.token",
    ):
        assert tokens["admin"] not in failure(*serve, slip)
    os.mkfifo("pipe")
    assert "is a pipe" in failure(*serve, "--read-token-file=pipe")
    assert "HOTROW_READ_TOKEN" in failure(*serve, env=os.environ | {"HOTROW_READ_TOKEN": ""})
    node = [*serve, "--cluster=c", "--node=a"]
    assert "for https" in failure(*node, "--etcd=http://127.0.0.1:1", "--etcd-ca=ca.pem")
    assert "No such file" in failure(*node, "--etcd=https://127.0.0.1:1", "--etcd-ca=none")


@pytest.mark.usefixtures("stall_free_clock")
def test_a_clusters_admin_token_is_replaced_under_load(tokens):
    with contextlib.ExitStack() as stack:
        _, url = stack.enter_context(etcd_in("etcd"))
        flags = [*TLS_FLAGS, *TOKEN_FLAGS, "--tls-ca=ca.pem", "--etcd", url, "--cluster=c"]
        nodes = [stack.enter_context(Server(n, *flags, "--node", n)) for n in "ab"]

        def open_with(token, node=nodes[0]):
            with contextlib.suppress(hotrow.UnauthenticatedError):
                return hotrow.open(node.target, token=token, ca_file="ca.pem")

        store = open_with(tokens["write"])
        await_nodes(store, 2)
        table = store.create_table("t", dim=1, init="zeros", optimizer="sgd", lr=1)
        done, pushes = threading.Event(), []

        def push():
            while not done.is_set():
                table.push(range(100), [-1] * 100)
                pushes.append(1)

        pusher = threading.Thread(target=push)
        pusher.start()
        stack.callback(done.set)
        old, new = tokens["admin"], "n" * 32
        for step, lines in enumerate(([old, new], [new, old], [new])):
            witness = str(step) * 16
            Path("next").write_text("\n".join([*lines, witness]))
            shutil.move("next", "admin.token")
            for node in nodes:
                node.process.send_signal(signal.SIGHUP)
                eventually(lambda node=node, witness=witness: open_with(witness, node))
        assert open_with(old) is None
        goal = len(pushes) + 20
        eventually(lambda: len(pushes) > goal)
        done.set()
        pusher.join()
        assert table.lookup(range(100)).ravel().tolist() == [len(pushes)] * 100
        await_nodes(store, 2)
        assert open_with(new).cluster().verify()["mismatches"] == []


@pytest.mark.usefixtures("stall_free_clock")
def test_a_node_with_the_wrong_secrets_harms_no_other(tokens):
    Path("other").mkdir()
    run("bash", "-ec", PREPARE.replace("10.0.0.1", "127.0.0.1"), cwd="other")
    other_tls = [flag.replace("=", "=other/") for flag in [*TLS_FLAGS, "--tls-ca=ca.pem"]]
    other_token = ["--admin-token-file=other/admin.token"]
    with contextlib.ExitStack() as stack:
        _, url = stack.enter_context(etcd_in("etcd"))
        flags = [*TLS_FLAGS, *TOKEN_FLAGS, "--tls-ca=ca.pem", "--etcd", url, "--cluster=c"]
        a, b = (stack.enter_context(Server(n, *flags, "--node", n)) for n in "ab")
        store = hotrow.open(a.target, token=tokens["read"], ca_file="ca.pem")
        await_nodes(store, 2)
        serve = ["hotrow", "serve", "--listen=127.0.0.1:0", *flags, "--node=b"]
        assert "may be it" in failure(*serve, "--data-dir=twin", *other_token)
        b.__exit__()
        assert "not trusted" in failure(*serve, "--data-dir=b", *other_tls)
        assert "not one of this server's" in failure(*serve, "--data-dir=b", *other_token)

        stranger = stack.enter_context(Server("x", *other_tls))
        seeds = f"{stranger.target},{a.target.removeprefix('hotrow://')}"
        assert hotrow.open(seeds, token=tokens["read"], ca_file="ca.pem").tables() == []

        shutil.copy("admin.token", "b.token")
        b = stack.enter_context(Server("b", *flags, "--node=b", "--admin-token-file=b.token"))
        await_nodes(store, 2)
        shutil.copy("other/admin.token", "b.token")
        b.process.send_signal(signal.SIGHUP)
        eventually(lambda: "cannot be talked to" in str(store.status()["problems"]))
        shutil.copy("admin.token", "b.token")
        b.process.send_signal(signal.SIGHUP)
        await_nodes(store, 2)
