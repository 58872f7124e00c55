"""The modules with tensors on a GPU. Most of these also run on the CPU, as a check of the tests."""

import contextlib
import copy
import os
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn.utils import clip_grad_norm_

import hotrow
import hotrow.torch
from hotrow.torch import EmbeddingBagCollection, KeyedJagged
from processes import EXAMPLES, eventually, held_out_loss, run
from twins import DIM, ROWS, assert_same_rows, loss_of, random_bags, twin_of

only_on_a_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)

# The example reaches 0.48, and with its rows frozen 0.56.
GOOD_LOSS = 0.5


def stall(device):
    """Keeps the current stream busy for a quarter of a second or so."""
    if device.type == "cuda":
        torch.cuda._sleep(500_000_000)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_bag_trains_as_torchs_does(store, device, mode):
    table = store.create_table("t", dim=DIM, optimizer="sgd", lr=0.1)
    bag = hotrow.torch.EmbeddingBag(table, mode, cache_size="64KiB").to(device)
    twin = twin_of(table, mode=mode).to(device)
    plain = torch.optim.SGD(twin.parameters(), lr=0.1)
    batches = [
        [tensor.to(device) for tensor in random_bags(seed)[: 3 if mode == "sum" else 2]]
        for seed in range(10)
    ]
    for batch in hotrow.torch.Prefetcher(batches, lambda b: bag.prefetch(*b), 2):
        ours, theirs = bag(*batch), twin(*batch)
        torch.testing.assert_close(ours, theirs)
        (loss_of(ours) + loss_of(theirs)).backward()
        bag.step()
        plain.step()
        plain.zero_grad()
    assert bag.stats()["device"] == str(device)
    bag.close()
    assert_same_rows(table, twin)


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "rowwise_adagrad", "adam", "ftrl"])
def test_a_collection_gives_the_bits_of_the_cpu(store, device, optimizer):
    def train(name, where):
        table = store.create_table(name, dim=DIM, optimizer=optimizer, lr=0.1, seed=1)
        modes = {"a": "sum", "b": "none"}
        bags = hotrow.torch.EmbeddingBagCollection({"a": table, "b": table}, modes).to(where)
        for seed in range(5):
            keys, offsets, _ = (tensor.to(where) for tensor in random_bags(seed))
            rows = list(bags({"a": (keys, offsets), "b": keys.int()}).to_dict().values())
            torch.autograd.backward(rows, [each.detach() - 0.5 for each in rows])
            bags.step()
        bags.close()
        return np.hstack(table.lookup(range(ROWS), state=True)).tobytes()

    assert train("there", device) == train("here", "cpu")


@pytest.mark.parametrize("norm_type", [1, 2, float("inf")])
def test_clipping_and_max_norm_do_as_torchs_do(store, device, norm_type):
    table = store.create_table("t", dim=DIM, optimizer="sgd", lr=0.1)
    arguments = {"mode": "sum", "max_norm": 0.07}
    ours, theirs = hotrow.torch.EmbeddingBag(table, **arguments), twin_of(table, **arguments)
    norms = {}
    # Torch's own stays on the CPU: on a GPU its max_norm is racy for repeated keys.
    for module, where in ((ours.to(device), device), (theirs, "cpu")):
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        for passes in (1, 2, 1):
            for seed in range(passes):
                loss_of(module(*(t.to(where) for t in random_bags(seed)[:2]))).backward()
            norm = clip_grad_norm_(module.parameters(), 0.01, norm_type)
            norms.setdefault(module, []).append(float(norm))
            optimizer.step()
            optimizer.zero_grad()
    assert min(norms[ours]) > 0.01
    assert norms[ours] == pytest.approx(norms[theirs], rel=1e-4)
    ours.close()
    assert_same_rows(table, theirs)


def test_a_tensor_on_another_device_is_refused_by_name(store, counters, device):
    keys = torch.tensor([1], device=device)
    cache = counters.cache("1MiB", device=device)
    rows = hotrow.torch.Embedding(counters, cache_size="1MiB").to(device)
    calls = [
        (lambda: rows(keys.to("meta")), 'keys .* device "meta"'),
        (lambda: cache.lookup(keys, out=torch.empty(1, 2, device="meta")), 'out .* device "meta"'),
    ]
    if device.type == "cuda":
        on_host, out = counters.cache("1MiB", device="cpu"), torch.empty(1, 2, device=device)
        calls.append((lambda: on_host.lookup([1], out=out), "out must be in host memory"))
    if device.type == "cuda" and torch.cuda.device_count() > 1:
        calls.append((lambda: cache.lookup(keys, out=out.to("cuda:1")), "(GPU |cuda:)1"))
    for call, words in calls:
        with pytest.raises(hotrow.InvalidArgumentError, match=words):
            call()
    assert rows(keys).tolist() == cache.lookup(keys).tolist() == [[0, 0]]


@pytest.mark.parametrize("ending", ["flush", "release", "close"])
def test_a_nan_changes_no_row_and_is_raised_once(store, counters, device, ending):
    rows = hotrow.torch.Embedding(counters).to(device)
    keys = torch.tensor([1, 2], device=device)
    errors = []
    for factor in (-1, float("nan"), -1, None):
        try:
            if factor is None:
                getattr(rows, ending)()
            else:
                (rows(keys) * torch.tensor([[-1], [factor]], device=device)).sum().backward()
                rows.step()
        except hotrow.InvalidArgumentError as error:
            errors.append(str(error))
    assert len(errors) == 1
    assert "NaN" in errors[0]
    assert counters.lookup([1, 2]).tolist() == [[2, 2]] * 2
    (-rows(keys).sum()).backward()
    rows.step()
    rows.close()
    assert (counters.lookup([1, 2]).tolist(), store.leases()) == ([[3, 3]] * 2, [])


@contextlib.contextmanager
def refusing_to_wait(device):
    """Fails if torch waits for the GPU, or if anything has waited for work that came before."""
    if device.type == "cpu":
        yield
        return
    torch.cuda.synchronize()
    torch.cuda._sleep(2_000_000_000)  # A second: a thousand times what the host should need.
    stalled = torch.cuda.current_stream().record_event()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not stalled.query(), "the host has waited for the GPU"


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize(
    ("form", "by"), [("keys", "module"), ("jagged", "torch"), ("offsets", "hotrow")]
)
def test_a_step_does_not_wait_for_the_gpu(store, device, form, by):
    tables = [store.create_table(n, dim=4, init="zeros", optimizer="sgd", lr=1) for n in "abc"]
    bags = EmbeddingBagCollection(tables, "none" if form == "keys" else "sum").to(device)
    step = {
        "module": lambda: bags,
        "torch": lambda: torch.optim.SGD(bags.parameters()),
        "hotrow": lambda: hotrow.torch.Optimizer(bags),
    }[by]()
    keys = torch.arange(8, device=device)
    inputs = {
        "keys": lambda: dict.fromkeys("abc", keys + 0),
        "jagged": lambda: KeyedJagged("abc", [*range(8)] * 3, [1] * 24).to(device),
        "offsets": lambda: dict.fromkeys("abc", (keys + 0, keys)),
    }[form]
    batches = iter(hotrow.torch.Prefetcher([inputs() for _ in range(16)], bags.prefetch, 2))
    gradient = torch.full((8, 4), -1.0, device=device)

    def train():
        rows = bags(next(batches))
        if form == "keys":
            torch.autograd.backward(list(rows.to_dict().values()), [gradient] * 3)
        else:
            (-rows.values().sum()).backward()
        step.step()
        step.zero_grad()

    for _ in range(10):
        train()
    with refusing_to_wait(device):
        train()
    bags.close()
    assert all((table.lookup(range(8)) == 11).all() for table in tables)


def test_a_step_follows_a_backward_whose_forward_was_on_another_stream(counters, device):
    streams = torch.get_device_module(device)
    rows = hotrow.torch.Embedding(counters).to(device)
    keys = torch.arange(1000, device=device)
    side = streams.Stream()
    for step in (1, 2, 3):
        streams.synchronize()
        with streams.stream(side):
            looked_up = rows(keys)
            scaled = looked_up * -step
        looked_up.register_hook(lambda _: stall(device))  # Runs on the forward's stream.
        streams.current_stream().wait_stream(side)
        scaled.sum().backward()
        rows.step()
    rows.close()
    assert (counters.lookup(range(1000)) == 6).all()


def test_a_batch_may_be_prefetched_on_another_stream(counters, device):
    counters.assign(range(4), [[key, key] for key in range(4)])
    streams = torch.get_device_module(device)
    rows = hotrow.torch.Embedding(counters).to(device)
    batches = torch.arange(4, device=device).view(4, 1)
    side = streams.Stream()
    streams.synchronize()
    for current, coming in ((0, 1), (1, 2), (2, 3), (3, 0)):
        with streams.stream(side):
            stall(device)
            rows.prefetch(batches[coming])
        assert rows(batches[current]).tolist() == [[current, current]]


def test_a_scaler_gets_its_flag_where_the_model_is(counters, device, monkeypatch):
    if torch.cuda.is_available():
        torch.cuda.init()
    else:
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    rows = hotrow.torch.Embedding(counters).to(device)
    optimizer = hotrow.torch.Optimizer(rows)
    scaler = torch.amp.GradScaler(device.type, init_scale=64)
    for factor in (-1, -float("inf"), -1):
        scaler.scale(factor * rows(torch.tensor([1], device=device)).sum()).backward()
        assert optimizer.param_groups[0]["params"][0].grad.device == device
        scaler.step(optimizer)
        scaler.update()
    rows.close()
    assert (scaler.get_scale(), counters.lookup(1).tolist()) == (32, [2, 2])


def test_a_serving_cache_follows_its_module(counters, device):
    counters.assign([1], [[1, 2]])
    rows = hotrow.torch.Embedding(counters, cache_size="1MiB").eval()
    for where in (torch.device("cpu"), device, torch.device("cpu")):
        result = rows.to(where)(torch.tensor([1]))
        assert (result.device, result.tolist()) == (where, [[1, 2]])
        assert rows.stats()["device"] == str(where)


def test_serving_follows_training_to_the_same_loss(server, device, tmp_path, monkeypatch):
    if device.type == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    flags = ["--store", server.target, "--dense", tmp_path / "dense.pt"]
    run(sys.executable, EXAMPLES / "train_clicks.py", "--steps", 1, *flags)
    command = [sys.executable, EXAMPLES / "serve_clicks.py", *flags, "--rounds", "200"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as serving:
        try:
            first = serving.stdout.readline()
            assert held_out_loss(first) > GOOD_LOSS
            assert f"hits on {device}" in first
            out = run(sys.executable, EXAMPLES / "train_clicks.py", *flags)
            assert held_out_loss(out) < GOOD_LOSS
            assert f"trained on {device}" in out
            assert any(held_out_loss(line) == held_out_loss(out) for line in serving.stdout)
        finally:
            serving.kill()


@only_on_a_gpu
def test_a_graph_is_captured_while_rows_are_published_and_refreshed(server, device):
    with hotrow.open(server.target) as store, hotrow.open(server.target) as reader:
        table = store.create_table("t", dim=2, init="zeros", optimizer="sgd", lr=1)
        rows = hotrow.torch.Embedding(table, publish_interval=0.5).to(device)
        cache = reader.table("t").cache("1MiB", device="cuda")
        keys = torch.arange(100, device=device)
        cache.lookup(keys)
        (-rows(keys).sum()).backward()
        rows.step()
        (-rows(keys).sum()).backward()
        dense, graph = torch.zeros(1, device=device), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            dense += 1
            time.sleep(1.5)
            for call in (rows.step, lambda: rows(keys)):
                with pytest.raises(hotrow.InvalidArgumentError, match="cannot capture it"):
                    call()
        graph.replay()
        rows.step()
        assert dense.item() == 1
        eventually(lambda: cache.lookup(keys).sum().item() == 400)
        rows.close()


@only_on_a_gpu
def test_with_ranks_a_gradient_is_awaited_without_the_later_work_of_its_stream(
    counters, device, monkeypatch
):
    monkeypatch.setattr("hotrow.torch._kept.has_ranks", lambda: True)
    rows = hotrow.torch.Embedding(counters, cache_size="1MiB").to(device)
    (-rows(torch.tensor([1], device=device)).sum()).backward()
    (gradient,) = rows._lookups.layer.gradients.values()
    aside = torch.cuda.Stream()
    torch.cuda.synchronize()
    torch.cuda._sleep(2_000_000_000)
    with torch.cuda.stream(aside):
        gradient.await_arrays()
    aside.synchronize()
    assert not torch.cuda.current_stream().query()
    rows.step()
    rows.close()
    assert counters.lookup(1)[0] == 1


def test_a_module_may_serve_zeros_until_its_misses_have_come(counters, device):
    counters.assign([1], [[1, 10]])
    rows = hotrow.torch.Embedding(counters, freeze=True, misses="async").to(device)
    keys = torch.tensor([1], device=device)
    assert rows(keys).tolist() == [[0, 0]]
    eventually(lambda: rows(keys).tolist() == [[1, 10]])
    with pytest.raises(hotrow.InvalidArgumentError, match="fetch_or_mask"):
        hotrow.torch.Embedding(counters, misses="later")


@only_on_a_gpu
def test_a_graph_replays_a_serving_module(counters, device):
    counters.assign(range(8), [[key, 1] for key in range(8)])
    tables, modes = {"a": counters, "b": counters}, {"a": "none", "b": "sum"}
    bags = EmbeddingBagCollection(tables, modes, freeze=True, misses="async").to(device)
    a, b = torch.tensor([1, 2], device=device), torch.tensor([[1, 2], [3, 3]], device=device)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        bags({"a": a, "b": b})
    with torch.cuda.graph(graph, stream=stream):
        rows = bags({"a": a, "b": b}).values()

    def replayed():
        graph.replay()
        return rows.tolist()

    eventually(lambda: replayed() == [[1, 1, 3, 2], [2, 1, 6, 2]])
    a += 4
    b += 4
    eventually(lambda: replayed() == [[5, 1, 11, 2], [6, 1, 14, 2]])
    counters.assign([7], [[100, 0]])
    del bags
    eventually(lambda: replayed() == [[5, 1, 11, 2], [6, 1, 200, 0]])


@contextlib.contextmanager
def capturing(device):
    """On the CPU, the modules only believe so."""
    if device.type == "cuda":
        dense = torch.zeros(1, device=device)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            dense += 1
            yield
        return
    with (
        mock.patch("hotrow.torch._tensors._is_gpu", lambda _: True),
        mock.patch.multiple(
            torch.cuda, is_initialized=lambda: True, is_current_stream_capturing=lambda: True
        ),
    ):
        yield


def test_a_capture_that_would_replay_wrongly_is_refused_with_its_cure(counters, device):
    def module(kind=hotrow.torch.EmbeddingBag, table=counters, **options):
        defaults = {"cache_size": "1MiB", "freeze": True, "misses": "async"}
        return kind(table, **defaults | options).to(device)

    keys = torch.tensor([[1, 2]], device=device)
    jagged = KeyedJagged(["counters"], [1, 2], [2]).to(device)
    loaded = module()
    loaded.load_state_dict(loaded.state_dict())
    cases = [
        (module(misses="fetch"), keys, 'misses="async"'),
        (module(freeze=False).eval(), keys, "no_grad"),
        (module(padding_idx=1), keys, "padding_idx"),
        (module(EmbeddingBagCollection, [counters]), jagged, "give a dict"),
        (loaded, keys, "loaded state.*live_rows"),
        (copy.deepcopy(module()), keys, "a copy.*live_rows"),
    ]
    for each, given, _ in cases:
        each(given)
    cases.append((module(), keys, "call it once before"))
    with capturing(device):
        for each, given, cure in cases:
            with pytest.raises(hotrow.InvalidArgumentError, match=cure):
                each(given)


@only_on_a_gpu
def test_a_cache_that_does_not_fit_is_refused_before_the_first_step(store, device):
    table = store.create_table("t", dim=1024, optimizer="sgd")
    size = torch.cuda.get_device_properties(device).total_memory * 5 // 4
    for training in (True, False):
        rows = hotrow.torch.Embedding(table, cache_size=size).to(device).train(training)
        with pytest.raises(hotrow.ResourceExhaustedError, match="the cache does not fit"):
            rows(torch.tensor([1]))


@only_on_a_gpu
@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_another_librarys_keys_may_be_dropped_at_once(counters, device, library):
    os.environ.update(JAX_ENABLE_X64="1", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    arrays = pytest.importorskip(library)
    counters.assign([1, 2], [[1, 1], [2, 2]])
    cache = counters.cache("1MiB", device="cuda", max_staleness=1000)
    cache.lookup([1, 2])
    eventually(lambda: cache.stats()["rows"] == 2)
    out = torch.zeros(1000, 2, device=device)
    torch.cuda.synchronize()
    # The first round leaves the second nothing to allocate or compile, which might wait.
    for _ in range(2):
        with torch.cuda.stream(torch.cuda.Stream()):
            stall(device)
            cache.lookup(arrays.full(1000, 1, dtype="int64"), out=out, misses="async")
        in_its_place = arrays.full(1000, 2, dtype="int64")
        torch.cuda.synchronize()
        assert (out == 1).all()
        del in_its_place
