"""Nodes on an etcd that fills up, wants a password, or lacks its gateway."""

import base64
import contextlib
import json
import os
import subprocess
import urllib.request
from pathlib import Path
from urllib.parse import quote

import pytest

import hotrow
from monitoring import WatchedServer, await_nodes, etcd_in, fetch
from processes import Server, call_in_child, eventually, free_port, run

pytestmark = pytest.mark.usefixtures("stall_free_clock")

QUOTA = 16 << 20
PASSWORD = "s3cret,@:/ü"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def call(url, path, token=None, **fields):
    """Of etcd's gateway. Returns its answer, which may be an error."""
    headers = {"Authorization": token} if token else {}
    request = urllib.request.Request(f"{url}/v3/{path}", json.dumps(fields).encode(), headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        return json.load(error)


def put(url, key, value):
    return call(url, "kv/put", key=encoded(key), value=encoded(value))


def answers(url):
    with contextlib.suppress(OSError):
        return fetch(url + "/version")[0] == 200


@contextlib.contextmanager
def running_etcd(directory, monkeypatch, **settings):
    for name, value in settings.items():
        monkeypatch.setenv(f"ETCD_{name.upper()}", str(value))
    with etcd_in(directory / "etcd") as (_, url):
        eventually(lambda: answers(url))
        yield url


def node_flags(url, name="a"):
    return ["--etcd", url, "--cluster=c", "--shards=2", "--replicas=1", f"--node={name}"]


def refusal(directory, *flags):
    command = ["hotrow", "serve", "--data-dir", directory / "refused", "--listen=127.0.0.1:0"]
    command += ["--test-timers=wait_for_etcd=0.5", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode in (1, 2)
    return done.stdout + done.stderr


def problems(store):
    return " ".join(f"{p['what']}: {p['remedy']}" for p in store.status()["cluster"]["problems"])


@pytest.fixture
def small_etcd(tmp_path, monkeypatch):
    """Its URL, a node, and a client of that."""
    with (
        running_etcd(tmp_path, monkeypatch, quota_backend_bytes=QUOTA) as url,
        WatchedServer(tmp_path / "a", *node_flags(url)) as node,
        hotrow.open(node.target) as store,
    ):
        await_nodes(store, 1)
        yield url, node, store


def test_a_full_etcd_is_unhealthy_until_it_is_mended(small_etcd):
    url, node, store = small_etcd
    table = store.create_table("t", dim=1)
    eventually(lambda: "space exceeded" in str(put(url, "other", "x" * 1_000_000)))
    eventually(lambda: "alarm disarm" in problems(store))
    for _ in range(20):  # It does not come and go, although etcd answers every read.
        assert not store.status()["healthy"]
    assert node.metrics()["hotrow_etcd_up"] == 0
    table.assign([1], [[2]])

    revision = call(url, "kv/range", key=encoded("other"))["header"]["revision"]
    call(url, "kv/compaction", revision=revision, physical=True)
    call(url, "maintenance/defragment")
    for alarm in call(url, "maintenance/alarm", action="GET")["alarms"]:
        call(url, "maintenance/alarm", action="DEACTIVATE", **alarm)
    await_nodes(store, 1)
    store.create_table("u", dim=1)


def test_old_maps_do_not_fill_an_etcd_that_hotrow_has_to_itself(small_etcd):
    url, _, store = small_etcd
    table = store.create_table("t", dim=1)
    for _ in range(QUOTA // 400_000 + 10):
        store.publish_model("m", {"t": table}, metadata={"text": "x" * 400_000})
        store.drop_model("m")
    assert store.status()["healthy"]
    assert int(call(url, "maintenance/status")["dbSize"]) < QUOTA


@pytest.mark.parametrize("key", ["/hotrow", "/hotrow0"])  # The nearest to hotrow's own.
def test_a_shared_etcd_keeps_its_history_and_is_reported_before_it_is_full(small_etcd, key):
    url, _, store = small_etcd
    first = put(url, key, "first")["header"]["revision"]
    while int(call(url, "maintenance/status")["dbSizeInUse"]) < 0.81 * QUOTA:
        assert "error" not in put(url, key, "x" * 40_000)
    eventually(lambda: "nearly full" in problems(store))
    assert "--auto-compaction-retention" in problems(store)
    store.create_table("t", dim=1)
    old = call(url, "kv/range", key=encoded(key), revision=first)
    assert old["kvs"][0]["value"] == encoded("first")


def require_passwords(url):
    """The user `node` has only hotrow's keys."""
    keys = {"permType": "READWRITE", "key": encoded("/hotrow/"), "range_end": encoded("/hotrow0")}
    for name in ("root", "node"):
        call(url, "auth/user/add", name=name, password=PASSWORD)
        call(url, "auth/role/add", name=name)
        call(url, "auth/user/grant", user=name, role=name)
    call(url, "auth/role/grant", name="node", perm=keys)
    assert "error" not in call(url, "auth/enable")


def as_root(url, path, **fields):
    token = call(url, "auth/authenticate", name="root", password=PASSWORD)["token"]
    answer = call(url, path, token, **fields)
    assert "error" not in answer
    return token


def print_refusal_of_a_table(target):
    store = hotrow.open(target)
    with pytest.raises(hotrow.Error, match="the password of user") as raised:
        store.create_table("refused", dim=1, timeout=2)
    print(raised.value)


def test_a_node_logs_in_again_and_again_and_shows_its_password_nowhere(
    tmp_path, monkeypatch, capfd
):
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(running_etcd(tmp_path, monkeypatch, bcrypt_cost=4))
        raw, escaped = (url.replace("//", f"//node:{p}@") for p in (PASSWORD, quote(PASSWORD)))
        node = stack.enter_context(WatchedServer(tmp_path / "a", *node_flags(raw)))
        store = stack.enter_context(hotrow.open(node.target))
        require_passwords(url)
        store.create_table("turned-on", dim=1)
        stack.enter_context(Server(tmp_path / "b", *node_flags(escaped, "b")))
        await_nodes(store, 2)
        # This ends the user's tokens, as their expiry does.
        as_root(url, "auth/user/changepw", name="node", password=PASSWORD)
        store.create_table("expired", dim=1)

        shown = [refusal(tmp_path, *node_flags(url, "x"))]
        assert "USER:PASSWORD@" in shown[-1]
        as_root(url, "auth/user/changepw", name="node", password="another")
        shown.append(refusal(tmp_path, *node_flags(raw, "x")))
        assert 'the password of user "node"' in shown[-1]
        eventually(lambda: "the password of user" in problems(store))
        shown.append(call_in_child(print_refusal_of_a_table, node.target))
        shown += [str(store.status()), fetch(node.url)[1], str(node.metrics())]
        shown.append(Path(f"/proc/{node.process.pid}/cmdline").read_text())

        as_root(url, "auth/disable")
        store.create_table("turned-off", dim=1)
    shown += capfd.readouterr()
    assert not [text for text in shown if "s3cret" in text]


def test_wrong_usage_does_not_show_a_password(tmp_path):
    url = f"http://node:{PASSWORD}@127.0.0.1:1"
    (tmp_path / "bad.toml").write_text(f"etcd = {url}\n")
    for flags in (
        [f"--etdc={url}"],
        [url],
        node_flags(url.replace("http", "grpc")),
        node_flags(url.removeprefix("http://")),
        [*node_flags(url), "--etcd-ca=ca.pem"],
        ["--config", tmp_path / "bad.toml"],
    ):
        assert "s3cret" not in refusal(tmp_path, *flags)


@contextlib.contextmanager
def etcd_from_file(directory, plain, settings, *more_urls):
    peer = f"http://127.0.0.1:{free_port()}"
    addresses = {
        "data-dir": str(directory / "etcd"),
        "listen-client-urls": ",".join([plain, *more_urls]),
        "advertise-client-urls": plain,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
    }
    (directory / "etcd.yml").write_text(json.dumps(addresses | settings))
    command = ["etcd", "--config-file", directory / "etcd.yml"]
    environment = os.environ | {"NO_PROXY": "*", "ETCD_UNSUPPORTED_ARCH": "arm64"}
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=environment) as etcd:
        try:
            eventually(lambda: answers(plain))
            yield
        finally:
            etcd.kill()


def test_an_etcd_without_its_gateway_is_told_the_setting(tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    # This is what 3.4 takes if the file does not say.
    with etcd_from_file(tmp_path, url, {"enable-grpc-gateway": False}):
        assert "enable-grpc-gateway: true" in refusal(tmp_path, *node_flags(url))


def test_a_login_goes_with_a_certificate_that_has_no_common_name(tmp_path):
    for name, subject in (("named", "/CN=node"), ("plain", "/O=nodes")):
        request = "req -x509 -newkey ed25519 -noenc -addext subjectAltName=IP:127.0.0.1 -subj"
        files = ["-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.pem"]
        run("openssl", *request.split(), subject, *files)
    ca = tmp_path / "ca.pem"
    ca.write_text("".join((tmp_path / f"{name}.pem").read_text() for name in ("named", "plain")))
    tls = {"cert-file": f"{tmp_path}/plain.pem", "key-file": f"{tmp_path}/plain.key"}
    tls |= {"client-cert-auth": True, "trusted-ca-file": str(ca)}
    settings = {"enable-grpc-gateway": True, "bcrypt-cost": 4, "client-transport-security": tls}
    url, secure = f"http://127.0.0.1:{free_port()}", f"https://127.0.0.1:{free_port()}"

    def flags(name):
        files = [f"--etcd-cert={tmp_path}/{name}.pem", f"--etcd-key={tmp_path}/{name}.key"]
        return [*node_flags(secure.replace("//", f"//node:{PASSWORD}@")), f"--etcd-ca={ca}", *files]

    with etcd_from_file(tmp_path, url, settings, secure):
        require_passwords(url)
        assert "common name" in refusal(tmp_path, *flags("named"))
        with Server(tmp_path / "a", *flags("plain")) as node, hotrow.open(node.target) as store:
            await_nodes(store, 1)
