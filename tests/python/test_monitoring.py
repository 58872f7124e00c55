import contextlib
import json
import re
import subprocess
import threading

import numpy as np
import pytest
import torch

import hotrow
import hotrow.torch
from monitoring import WatchedServer, await_nodes, etcd_in, fetch, samples
from processes import ROOT, eventually, free_port, run

ALERTS = ROOT / "packaging/alerts.yml"


def shards(server, state):
    return server.metrics()[f'hotrow_cluster_shards{{state="{state}"}}']


@pytest.fixture
def cluster(tmp_path, stall_free_clock):
    with contextlib.ExitStack() as stack:
        etcd, url = stack.enter_context(etcd_in(tmp_path / "etcd"))
        flags = ["--etcd", url, "--cluster", "ads", "--shards", "6", "--replicas", "2"]
        nodes = [
            stack.enter_context(WatchedServer(tmp_path / n, *flags, "--node", n)) for n in "abc"
        ]
        store = stack.enter_context(hotrow.open(nodes[0].target))
        await_nodes(store, 3)
        store.create_table("t", dim=64).assign(range(60_000), np.ones((60_000, 64)))
        store.cluster().rebalance()
        yield etcd, nodes, store


@pytest.mark.usefixtures("stall_free_clock")
def test_metrics_count_what_each_tier_answered(tmp_path):
    reads = 'hotrow_call_duration_seconds_count{method="readRows"}'
    not_found = 'hotrow_call_failures_total{code="NOT_FOUND"}'
    with WatchedServer(tmp_path) as server, hotrow.open(server.target) as store:
        store.create_table("t", dim=4).assign(range(100), np.ones((100, 4)))
        assert server.metrics()["hotrow_log_lag_bytes"] > 1600
        store.flush()
    with WatchedServer(tmp_path) as server, hotrow.open(server.target) as store:
        table = store.table("t")
        for keys in (range(10), range(10), range(10), range(200, 203)):
            table.lookup(keys)
        with pytest.raises(hotrow.NotFoundError):
            store.table("none")
        # A call is counted only after its reply has been sent.
        eventually(lambda: server.metrics()[not_found] and server.metrics()[reads] >= 4)
        found = server.metrics()
        keys = 'hotrow_looked_up_keys_total{{tier="{}"}}'.format
        assert [found[keys(tier)] for tier in ("memory", "ssd", "unknown")] == [20, 10, 3]
        assert found["hotrow_host_tier_rows"] == 10
        assert found['hotrow_tier_bytes{tier="ssd"}'] > 1600
        assert found['hotrow_table_rows{table="t"}'] == 100
        assert server.metrics()['hotrow_table_rows{table="t"}'] == 100
        assert found[reads] == 4
        assert 0 < found['hotrow_call_duration_seconds_sum{method="readRows"}'] < 60
        assert found[not_found] == 1
        assert found["hotrow_connections"] == found["hotrow_ready"] == 1

        page = fetch(server.url)[1]
        assert all(text in page for text in ("60.6%", "30.3%", "<td>t</td><td>100</td>"))
        assert not re.search("<script|<form|https?:", page)
        assert fetch(server.url + "readyz") == (200, "ready\n")


def test_a_server_that_is_opening_is_alive_and_not_ready(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    flags = ["--etcd", f"http://127.0.0.1:{free_port()}", "--cluster", "c", "--node", "a"]
    flags += ["--test-timers", "wait_for_etcd=3600"]
    command = ["hotrow", "serve", "--data-dir", tmp_path, "--listen", "127.0.0.1:0", *flags]

    def health():
        with contextlib.suppress(OSError):
            return fetch(f"http://{address}/healthz")

    with subprocess.Popen([*command, "--http", address]) as waiting:
        try:
            assert eventually(health) == (200, "ok\n")
            status, text = fetch(f"http://{address}/readyz")
            assert (status, "being opened" in text) == (503, True)
        finally:
            waiting.kill()


def test_a_clusters_moves_and_failures_show(cluster):
    etcd, (a, b, c), store = cluster
    healthy = a.metrics()
    assert (healthy["hotrow_replicas"], healthy["hotrow_primaries"]) == (4, 2)
    assert healthy["hotrow_replica_lag_entries"] == healthy["hotrow_cluster_problems"] == 0
    assert (shards(a, "serving"), shards(a, "moving")) == (6, 0)
    assert fetch(b.url)[1].count('<div class="shard"') == 6

    def behind():
        found = [server.metrics() for server in (a, b)]
        return any(f["hotrow_incoming_replicas"] and f["hotrow_replica_lag_entries"] for f in found)

    drain = threading.Thread(target=lambda: store.cluster().drain("c", rate="2MiB"))
    drain.start()
    eventually(lambda: shards(c, "moving") > 0)
    eventually(behind)
    drain.join()
    assert (c.metrics()["hotrow_draining"], c.metrics()["hotrow_replicas"]) == (1, 0)

    b.process.kill()
    eventually(lambda: shards(a, "under_replicated") == shards(a, "serving") == 6)
    assert a.metrics()['hotrow_peer_up{peer="b"}'] == 0
    page = fetch(a.url)[1]
    assert "node &quot;b&quot; does not answer" in page
    assert page.count('<div class="shard warn') == 6

    etcd.kill()
    eventually(lambda: a.metrics()["hotrow_etcd_up"] == 0)
    assert fetch(a.url + "readyz")[0] == 200
    a.process.kill()
    eventually(lambda: shards(c, "down") == 6)


def test_workers_export_their_caches_and_trainers(counters):
    cache = counters.cache("1MiB", device="cpu")
    bag = hotrow.torch.EmbeddingBag(counters, device="cpu")
    with hotrow.MetricsServer({"items": cache, "bag": bag}, "127.0.0.1:0") as server:
        cache.lookup([1, 2, 3])
        cache.lookup([1])
        url = f"http://{server.address}/metrics"
        assert "bag" not in fetch(url)[1]
        bag(torch.tensor([[1, 2]])).sum().backward()
        bag.step()
        found = samples(fetch(url)[1])
        assert found['hotrow_cache_hits_total{cache="items",device="cpu"}'] == 1
        assert found['hotrow_cache_misses_total{cache="items",device="cpu"}'] == 3
        assert found['hotrow_trainer_steps_total{trainer="bag",device="cpu"}'] == 1
        with pytest.raises(hotrow.Error, match="in use"):
            hotrow.MetricsServer({}, server.address)
    for wrong in ({'a"\n': cache}, {"a": counters}, [cache]):
        with pytest.raises(hotrow.InvalidArgumentError):
            hotrow.metrics_text(wrong)


def test_alerts_and_docs_name_only_metrics_that_exist(cluster):
    _, nodes, store = cluster
    table = store.table("t")
    worker = hotrow.metrics_text({"c": table.cache("1MiB", device="cpu")})
    text = fetch(nodes[0].url + "metrics")[1] + worker
    exported = set(re.findall(r"^hotrow_\w+", text, re.M))
    exported.add("hotrow_certificate_expiry_timestamp_seconds")  # Only with TLS.
    assert set(re.findall(r"hotrow_\w+", ALERTS.read_text())) <= exported
    docs = (ROOT / "docs/monitoring.md").read_text()
    for name in re.findall(r"^# TYPE hotrow_(?:cache_)?(\w+)", text, re.M):
        assert re.search(f"`(hotrow_)?{name}[`{{]", docs), name
    for name in re.findall(r"alert: (\w+)", ALERTS.read_text()):
        assert name in docs + (ROOT / "docs/failures.md").read_text()


# For each alert: a series, and its values in a well and in a failing system.
FAULTS = {
    "ServerDown": ('up{job="hotrow"}', "1x200", "0x200"),
    "ServerNotReady": ("hotrow_ready", "1x200", "0x200"),
    "DiskFailing": ("hotrow_store_problems", "0x200", "1x200"),
    "DiskFillingUp": ("hotrow_disk_free_bytes", "600x200", "200x200"),
    "WritesSlow": (
        'hotrow_call_duration_seconds_bucket{method="writeRows",le="1"}',
        "0+9x200",
        "0x200",
    ),
    "DataCorrupt": ('hotrow_call_failures_total{code="DATA_LOSS"}', "0x200", "0x175 1x25"),
    "Overloaded": ("hotrow_refused_calls_total", "5x200", "0+1x200"),
    "CertificateExpiring": ("hotrow_certificate_expiry_timestamp_seconds", "9000000x200", "9x200"),
    "ClientsDenied": ('hotrow_denied_total{cause="token"}', "3x200", "0+1x200"),
    "PeerUnreachable": ('hotrow_peer_up{peer="b"}', "1x200", "0x200"),
    "ShardsDown": ('hotrow_cluster_shards{state="down"}', "0x200", "1x200"),
    "TooFewCopiesToWrite": ('hotrow_cluster_shards{state="below_min_copies"}', "0x200", "1x200"),
    "ShardsUnderReplicated": ('hotrow_cluster_shards{state="under_replicated"}', "0x200", "1x200"),
    "ReplicaBehind": ("hotrow_replica_lag_entries", "9000-10x200", "0+100x200"),
    "MovesStuck": ("hotrow_map_version", "0+1x200", "7x200"),
    "EtcdDown": ("hotrow_etcd_up", "1x200", "0x200"),
    "MapLost": ("hotrow_map_lost", "0x200", "1x200"),
    "ClusterUnhealthy": ("hotrow_cluster_problems", "0x200", "1x200"),
    "WorkerCutOff": ("hotrow_cache_fresh_shards", "64x200", "40x200"),
}
BACKGROUND = {
    "hotrow_disk_size_bytes": "1000x200",
    'hotrow_tier_bytes{tier="ssd"}': "500x200",
    'hotrow_call_duration_seconds_bucket{method="writeRows",le="5"}': "0+9x200",
    'hotrow_call_duration_seconds_bucket{method="writeRows",le="+Inf"}': "0+9x200",
    "hotrow_dropped_calls_total": "0x200",
    'hotrow_cluster_shards{state="moving"}': "1x200",
    "hotrow_cache_shards": "64x200",
}


def test_each_alert_fires_for_its_fault_alone(tmp_path):
    assert re.findall(r"alert: Hotrow(\w+)", ALERTS.read_text()) == list(FAULTS)
    cases = []
    for fault in FAULTS:
        series = BACKGROUND | {
            name: failing if alert == fault else well
            for alert, (name, well, failing) in FAULTS.items()
        }
        firing = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "180m",
            "exp_samples": [{"labels": f'{{alertname="Hotrow{fault}"}}', "value": 1}],
        }
        inputs = [{"series": name, "values": values} for name, values in series.items()]
        cases.append({"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]})
    (tmp_path / "cases.json").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": cases}))
    run("promtool", "check", "rules", ALERTS)
    run("promtool", "test", "rules", tmp_path / "cases.json")
