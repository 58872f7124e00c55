"""GPU arrays and streams. These tests run on the build of the package that has the CUDA emulator.

torch cannot use the emulator, so here its tensors are on the host while the cache is on the GPU.
"""

import importlib.util

import numpy as np
import pytest
import torch

import hotrow
import hotrow.torch
from planning import measured_hit_rate, plan, zipf_keys
from processes import eventually
from twins import DIM, ROWS, loss_of, random_bags

spec = importlib.util.spec_from_file_location("_emulator", hotrow._native.__file__)
emulator = importlib.util.module_from_spec(spec)
spec.loader.exec_module(emulator)


class GpuArray:
    """Filled on a stream that, like all of the emulator's, runs as late as it may."""

    def __init__(self, values, stream):
        self.host, self.stream = np.array(values), stream
        self.memory = emulator.allocate(self.host)
        emulator.copy(self.memory, self.host, stream)
        self.asked_for = []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        self.asked_for.append(stream)
        return self.memory.__dlpack__()

    def read(self):
        emulator.copy(self.host, self.memory, self.stream)
        emulator.synchronize(self.stream)
        return self.host.tolist()


@pytest.fixture
def stream():
    return emulator.new_stream()


def test_a_lookup_works_in_place_on_the_callers_stream(counters, stream):
    counters.assign([1, 2], [[1, 10], [2, 20]])
    cache = counters.cache("1MiB", device="cuda")
    assert cache.device == "cuda:0"
    keys, out = GpuArray([2, 1, 3], stream), GpuArray(np.ones((3, 2), np.float32), stream)
    for _ in range(2):
        assert cache.lookup(keys, out=out, stream=stream) is out
        assert out.read() == [[2, 20], [1, 10], [0, 0]]
    assert keys.asked_for == out.asked_for == [stream] * 2
    assert cache.lookup(keys, stream=stream).tolist() == out.read()

    pooled = GpuArray(np.ones((2, 2), np.float32), stream)
    cache.lookup(hotrow.Bags(keys, GpuArray([0, 2], stream)), out=pooled, stream=stream)
    assert pooled.read() == [[3, 30], [0, 0]]


def test_gpu_arrays_may_be_float16_and_int32(store, counters, stream):
    counters.assign([-1, 2], [[1, 10], [2, 20]])
    keys, offsets = (GpuArray(np.array(each, np.int32), stream) for each in ([2, -1, 2], [0, 2]))
    bags, rows = hotrow.Bags(keys, offsets), GpuArray(np.ones((2, 2), np.float16), stream)
    counters.cache("1MiB", device="cuda").lookup(bags, out=rows, stream=stream)
    assert rows.read() == [[3, 30], [2, 20]]
    with store.trainer([counters], "1MiB", device="cuda") as trainer:
        batch = trainer.prefetch({"counters": bags}, stream=stream)
        trainer.forward(batch, out=[rows], stream=stream)
        trainer.backward_in_place(batch, [rows], stream=stream)
        trainer.step(stream=stream)
    assert counters.lookup([-1, 2]).tolist() == [[-2, -20], [-3, -30]]


def test_a_step_takes_gpu_arrays(store, counters, stream):
    with store.trainer([counters], "1MiB", device="cuda") as trainer:
        keys, rows = GpuArray([4, 7, 7], stream), GpuArray(np.ones((3, 2), np.float32), stream)
        for expected in ([0, 0, 0], [-1, -2, -2]):
            batch = trainer.prefetch({"counters": keys}, stream=stream)
            trainer.forward(batch, out=[rows], stream=stream)
            assert [row[0] for row in rows.read()] == expected
            gradients = GpuArray(np.ones((3, 2), np.float32), stream)
            trainer.backward(batch, [gradients], stream=stream)
            trainer.step(stream=stream)
            emulator.synchronize(stream)
    assert counters.lookup([4, 7])[:, 0].tolist() == [-2, -4]


def test_arrays_that_the_caller_drops_live_until_their_stream_has_read_them(store, stream):
    table = store.create_table("t", dim=1024, init="zeros", optimizer="sgd", lr=1)
    cache = table.cache("1MiB", device="cuda")
    out = GpuArray(np.ones((1, 1024), np.float32), stream)
    with store.trainer([table], "1MiB", device="cuda") as trainer:
        batch = trainer.prefetch({"t": [5]}, stream=stream)
        trainer.forward(batch, stream=stream)
        for call, values in (
            (lambda keys: cache.lookup(keys, out=out, misses="async", stream=stream), [5]),
            (lambda keys: trainer.prefetch({"t": keys}, stream=stream), [5]),
            (lambda g: trainer.backward(batch, [g], stream=stream), np.ones(1024, np.float32)),
        ):
            eventually(lambda: not hotrow._keep_alive._kept)
            array = GpuArray(values, stream)
            emulator.pause(stream)
            call(array)
            held = emulator.live_arrays()
            del array
            assert emulator.live_arrays() == held
            emulator.resume(stream)
            emulator.synchronize(stream)
            eventually(lambda: emulator.live_arrays() < held)  # noqa: B023
        trainer.step(stream=stream)
    assert (table.lookup(5) == -1).all()


def test_borrowed_gradients_live_until_a_queued_step_has_read_them(store, stream):
    table = store.create_table("t", dim=1024, init="zeros", optimizer="sgd", lr=1)
    with store.trainer([table], "1MiB", host_cache_size="1MiB", device="cuda") as trainer:
        batch = trainer.prefetch({"t": [5]}, stream=stream)
        trainer.forward(batch, stream=stream)
        gradients = GpuArray(np.ones(1024, np.float32), stream)
        trainer.backward_in_place(batch, [gradients], stream=stream)
        emulator.synchronize(stream)
        eventually(lambda: not hotrow._keep_alive._kept)
        held = emulator.live_arrays()
        del gradients
        assert emulator.live_arrays() == held
        trainer.queue_step(stream=stream)
    assert (table.lookup(5) == -1).all()


@pytest.mark.parametrize("ending", ["release", "close"])
def test_the_error_of_a_last_step_is_raised_and_the_job_still_ends(store, counters, ending):
    rows = hotrow.torch.Embedding(counters, device="cuda:0", cache_size="1MiB")
    (-rows([1]).sum()).backward()
    rows.step()
    (rows([1]).sum() * float("nan")).backward()
    errors = []
    for call in (rows.step, getattr(rows, ending), getattr(rows, ending)):
        try:
            call()
        except hotrow.InvalidArgumentError as error:
            errors.append("NaN" in str(error))
    assert (errors, store.leases(), counters.lookup(1)[0]) == ([True], [], 1)
    (-rows([1]).sum()).backward()
    rows.step()
    rows.close()
    assert counters.lookup(1)[0] == 2


def test_a_module_with_tensors_on_the_host_leaves_the_gpu_alone(counters):
    bag = hotrow.torch.EmbeddingBag(counters, cache_size="1MiB")
    for training in (False, True):
        bag.train(training)(*random_bags(0)[:2])
        assert bag.stats()["device"] == "cpu"


def test_gpu_arrays_are_refused_where_they_would_be_misread(counters, stream):
    keys, narrow = GpuArray([1], stream), GpuArray(np.ones(2, np.int16), stream)
    for source in (counters, counters.cache("1MiB", device="cpu")):
        with pytest.raises(hotrow.InvalidArgumentError, match="host memory"):
            source.lookup(keys)
    with pytest.raises(hotrow.InvalidArgumentError, match="int64"):
        counters.cache("1MiB", device="cuda").lookup(narrow, stream=stream)
    emulator.synchronize(stream)


def test_a_model_trained_on_either_device_serves_on_the_other(store):
    served = []
    for trains_on, serves_on in (("cuda:0", "cpu"), ("cpu", "cuda:0")):
        table = store.create_table(trains_on[:3], dim=DIM, seed=0, optimizer="rowwise_adagrad")
        bag = hotrow.torch.EmbeddingBag(table, "sum", device=trains_on, cache_size="1MiB")
        for seed in range(5):
            loss_of(bag(*random_bags(seed))).backward()
            bag.step()
        trained = bag.eval()(*random_bags(9))
        assert bag.stats()["device"] == trains_on
        bag.close()

        serving = hotrow.torch.EmbeddingBag(table, "sum", device=serves_on, cache_size="1MiB")
        serving.load_state_dict(bag.state_dict())
        assert torch.equal(serving.eval()(*random_bags(9)), trained)
        assert serving.stats()["device"] == serves_on
        served.append(table.lookup(range(ROWS)))
    assert (served[0] == served[1]).all()


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_clipping_and_max_norm_give_the_same_bits_on_either_device(store, dtype):
    results = []
    for device in ("cpu", "cuda:0"):
        table = store.create_table(device[:3], dim=DIM, dtype=dtype, seed=0, optimizer="sgd")
        bag = hotrow.torch.EmbeddingBag(table, max_norm=0.07, device=device, cache_size="1MiB")
        norms = []
        for passes in (1, 2, 1):
            for seed in range(passes):
                loss_of(bag(*random_bags(seed)[:2])).backward()
            norms.append(float(torch.nn.utils.clip_grad_norm_(bag.parameters(), 0.01)))
            bag.step()
        bag.close()
        results.append((norms, table.lookup(range(ROWS)).tobytes()))
    assert min(results[0][0]) > 0.01
    assert results[0] == results[1]


def test_a_weight_average_follows_steps_on_the_gpu(counters):
    bag = hotrow.torch.EmbeddingBag(counters, device="cuda:0", cache_size="1MiB")
    optimizer, average = torch.optim.SGD(bag.parameters()), torch.optim.swa_utils.AveragedModel(bag)
    for _ in range(3):
        (-bag([[1]]).sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
        average.update_parameters(bag)
    assert (average([[1]]).tolist(), bag([[1]]).tolist()) == ([[2, 2]], [[3, 3]])


def test_a_planned_gpu_cache_has_the_planned_rows_and_hit_rate(store):
    found = plan("--rows=30k", "--dim=4", "--zipf=0.9", "--batch=1024", "--headroom=1")
    table = store.create_table("t", dim=4)
    size = next(point["bytes"] for point in found["curve"] if point["cached"] == 0.1)
    cache = table.cache(size, device="cuda", max_staleness=1000)
    measured = measured_hit_rate(cache, zipf_keys(30_000, 0.9, 150_000), 40_000)
    print(f"planned {found['hit_rate']:.4f}, measured {measured:.4f}, {cache.stats()}")
    assert cache.stats()["rows"] == pytest.approx(3000, rel=0.1)
    assert measured == pytest.approx(found["hit_rate"], abs=0.02)
