import gzip
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import hotrow
from planning import measured_hit_rate, plan, zipf_keys
from processes import Server, eventually, run

GIB = 1 << 30


def refusal(status, *flags):
    command = ["hotrow", "plan", *map(str, flags)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (status, "")
    return done.stderr


def cache_of(store, rows, size, dim=16):
    table = store.create_table("t", dim=dim)
    table.assign(np.arange(rows), np.ones((rows, dim)))
    return table.cache(size, device="cpu", max_staleness=1000)


@pytest.mark.parametrize(
    ("rate", "seconds", "bounds", "replicas"),
    [
        ("10,000", 0.5, [], 84),
        ("10k", 0.5, ["--max-workers=50"], 50),
        (600, 0.1, [], 1),
        (6000, 0.07, [], 7),
        (601, 0.1, [], 2),
        (0, 1, [], 1),
        (60, 1, ["--min-workers=3"], 3),
    ],
)
def test_inference_replicas(rate, seconds, bounds, replicas):
    found = plan("--requests-per-minute", rate, "--request-seconds", seconds, *bounds)
    assert found["inference_replicas"] == replicas


def test_headroom_is_one_and_a_half_and_host_memory_is_no_less_than_the_gpus():
    shape = ["--rows=100M", "--dim=64", "--optimizer=adagrad"]
    bare, usual = plan(*shape, "--headroom=1"), plan(*shape)
    assert bare["gpu_memory_bytes"] == pytest.approx(10e6 * (512 + 32), rel=0.001)
    for size in ("gpu_memory_bytes", "host_memory_bytes", "ssd_bytes"):
        assert usual[size] == pytest.approx(1.5 * bare[size], rel=0.001)
        assert usual["with_8_bits"][size] < usual["with_16_bits"][size] < usual[size]
    assert plan(*shape, "--use=serving")["gpu_memory_bytes"] < 0.6 * usual["gpu_memory_bytes"]
    lopsided = plan(*shape, "--cached=50%", "--in-memory=1%", "--gpu-memory=10GiB")
    assert lopsided["host_memory_bytes"] >= lopsided["gpu_memory_bytes"] > 30 * GIB
    assert lopsided["gpus"] == 4


def test_it_takes_the_fewest_nodes_that_hold_the_tables():
    tables = ["--dim=128", "--table=users:rows=1.5B", "--table=ads:rows=1e8,dtype=fp16"]
    found = plan(*tables)
    assert found["node_memory_bytes"] <= 256 * GIB
    assert found["host_memory_bytes"] > 1.5 * 2 * (1.5e9 * 512 + 1e8 * 256)
    assert (found["replicas"], found["shards"] >= 16 * found["nodes"]) == (3, True)
    assert "--node-memory is 256 GiB" in refusal(1, *tables, "--nodes", found["nodes"] - 1)


@pytest.mark.parametrize(
    ("status", "flags", "cause"),
    [
        (1, "--rows=1B --dim=64 --gpu-memory=16GiB", "--gpu-memory is 16 GiB"),
        (1, "--rows=1B --dim=64 --nodes=1 --replicas=2", "2 replicas need as many nodes"),
        (1, "--rows=1B --dim=64 --nodes=2 --node-ssd=1GiB --node-memory=4t", "--node-ssd is 1 GiB"),
        (1, "--rows=1e15 --dim=16384", "even with 1024 nodes"),
        (2, "", "describe a table"),
        (2, "--rows=1,5 --dim=4", '"1,5" is not a number of rows'),
        (2, "--rows=9 --dim=4 --dtype=int8 --optimizer=sgd", "int8"),
        (2, "--table=a:rows=9,dims=4", '"dims" is not'),
        (2, "--rows=9 --dim=4 --cached=10", "a share from 0 to 1"),
        (2, "--rows=9 --dim=4 --headroom=nan", "--headroom"),
        (2, "--rows=9 --dim=4 --hit-rate=0.9", "needs --zipf or --trace"),
        (2, "--requests-per-minute=5", "--request-seconds"),
        (2, "--requests-per-minute=5 --request-seconds=0,500", "--request-seconds"),
        (2, "--min-workers=3 --max-workers=2", "above --max-workers"),
    ],
)
def test_what_cannot_be_planned_gets_its_cause(status, flags, cause):
    assert cause in refusal(status, *flags.split())


@pytest.mark.parametrize(
    ("exponent", "share"), [(0, 0.5), (0.7, 0.01), (0.7, 0.3), (1.05, 0.002), (1.05, 0.1)]
)
def test_hit_rates_for_zipf_are_within_two_points_of_a_real_cache(server, exponent, share):
    rows = 300_000
    found = plan("--rows", rows, "--dim=16", "--zipf", exponent, "--cached", share, "--headroom=1")
    with hotrow.open(server.target) as store:
        cache = cache_of(store, rows, found["gpu_memory_bytes"])
        measured = measured_hit_rate(cache, zipf_keys(rows, exponent, 4_000_000), 2_000_000)
    print(f"planned {found['hit_rate']:.4f}, measured {measured:.4f}")
    assert found["hit_rate"] == pytest.approx(measured, abs=0.02)


@pytest.mark.parametrize("wanted", [0.5, 0.77])
def test_a_cache_that_is_sized_from_a_trace_hits_as_planned(server, tmp_path, wanted):
    rows, count = 1_000_000, 3_000_000
    drifting = (zipf_keys(rows, 0.95, count) + np.arange(count) // 500) % rows
    np.save(tmp_path / "trace.npy", drifting)
    flags = ["--rows", rows, "--dim=4", "--trace", tmp_path / "trace.npy", "--headroom=1"]
    found = plan(*flags, "--hit-rate", wanted)
    with hotrow.open(server.target) as store:
        cache = cache_of(store, rows, found["gpu_memory_bytes"], dim=4)
        measured = measured_hit_rate(cache, drifting, count // 2)
    print(f"planned {found['hit_rate']:.4f}, measured {measured:.4f}, cached {found['cached']}")
    assert [found["hit_rate"], measured] == pytest.approx([wanted] * 2, abs=0.02)
    assert found["hit_rate"] == pytest.approx(measured, abs=0.02)
    assert "record a longer trace" in refusal(1, *flags, "--hit-rate=99%")


def test_a_trace_reads_alike_in_every_form(tmp_path):
    keys = zipf_keys(2000, 1, 5000) - 1
    lines = "\r\n".join(["\ufeffuser_id", *map(str, keys), ""])
    forms = {"bare": keys.tobytes(), "csv": lines.encode(), "wide": lines.encode("utf-16-le")}
    for name, data in forms.items():
        (tmp_path / name).write_bytes(data)
    plans = [plan("--dim=4", "--trace", tmp_path / name) for name in forms]
    assert plans[0] == plans[1] == plans[2]
    (tmp_path / "csv").write_bytes(gzip.compress(forms["csv"]).ljust(80_000))
    assert "is compressed" in refusal(1, "--dim=4", "--trace", tmp_path / "csv")
    (tmp_path / "csv").write_text("1\n2\nthree\n")
    assert "line 3" in refusal(1, "--dim=4", "--trace", tmp_path / "csv")
    assert "room for only 5" in refusal(1, "--dim=4", "--rows=5", "--trace", tmp_path / "bare")


@pytest.mark.parametrize(
    ("rows", "dim", "dtype", "optimizer"),
    [(500_000, 64, "fp32", "adagrad"), (4_000_000, 8, "fp16", "none")],
)
def test_a_server_needs_the_planned_memory_to_within_a_tenth(tmp_path, rows, dim, dtype, optimizer):
    shape = ["--dim", dim, "--dtype", dtype, "--optimizer", optimizer]
    found = plan("--rows", rows, *shape, "--headroom=1", "--toml", tmp_path / "hotrow.toml")
    budget = found["host_memory_bytes"]

    def load(name, *flags):
        with Server(tmp_path / name, "--config", tmp_path / "hotrow.toml", *flags) as server:
            run("hotrow", "table", "create", "t", *shape, "--store", server.target)
            with hotrow.open(server.target) as store:
                table = store.table("t")
                for keys in np.array_split(np.arange(rows), 100):
                    table.assign(keys, np.ones((len(keys), dim), np.float32))
                held = store.status()["host_tier_rows"] / rows
                store.flush()
                eventually(lambda: not store.status()["compacting"])
                process = Path(f"/proc/{server.process.pid}/status").read_text()
                peak = 1024 * int(re.search(r"VmHWM:\s+(\d+)", process)[1])
                return held, peak, store.status()["ssd_bytes"]

    held, peak, stored = load("planned", "--memory", str(budget))
    print(f"budget {budget}, held {held:.4f}, peak {peak}, SSD {stored}/{found['stored_bytes']}")
    assert held > 0.98
    assert peak == pytest.approx(budget, rel=0.1)
    assert stored == pytest.approx(found["stored_bytes"], rel=0.1)
    assert load("smaller", "--memory", str(int(0.9 * budget)))[0] < 0.98


@pytest.mark.parametrize(("dim", "dtype"), [(64, "fp32"), (24, "bf16"), (120, "int8")])
def test_a_planned_serving_cache_holds_its_rows_to_within_a_tenth(store, dim, dtype):
    found = plan("--rows=1M", "--dim", dim, "--dtype", dtype, "--headroom=1")
    cache = store.create_table("t", dim, dtype=dtype).cache(found["gpu_memory_bytes"], device="cpu")
    for keys in np.array_split(np.arange(200_000), 50):
        cache.lookup(keys)
    assert cache.stats()["rows"] == pytest.approx(100_000, rel=0.1)


def test_a_planned_training_cache_holds_its_rows_to_within_a_tenth(store):
    found = plan("--rows=200k", "--dim=10", "--optimizer=adam", "--headroom=1")
    table = store.create_table("t", 10, optimizer="adam")
    with store.trainer([table], found["gpu_memory_bytes"], device="cpu") as trainer:
        for keys in np.array_split(np.arange(60_000), 60):
            trainer.evaluate(trainer.prefetch({"t": keys}))
        assert trainer.stats()["rows"] == pytest.approx(20_000, rel=0.1)


def test_it_writes_a_chart_and_a_configuration_but_replaces_neither_unasked(tmp_path):
    svg, toml = tmp_path / "curve.svg", tmp_path / "hotrow.toml"
    flags = ["--rows=1M", "--dim=16", "--zipf=1.05", "--svg", svg, "--toml", toml]
    found = plan(*flags)
    line = ElementTree.parse(svg).find("{*}polyline").get("points").split()
    assert len(line) == len(found["curve"]) > 10
    heights = [float(point.split(",")[1]) for point in line]
    assert np.corrcoef(heights, [p["hit_rate"] for p in found["curve"]])[0, 1] < -0.9999
    assert f'memory = "{found["node_budget_bytes"] >> 20}MiB"' in toml.read_text()
    toml.write_text("mine")
    assert "--force" in refusal(1, *flags)
    assert toml.read_text() == "mine"
