"""Results and gradients in 16 bits or side by side, and keys, offsets and lengths in int32."""

import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import hotrow
from hotrow.torch import (
    Embedding,
    EmbeddingBag,
    EmbeddingBagCollection,
    KeyedJagged,
    _operator,
    _tensors,
)
from twins import DIM, ROWS, random_bags

HALVES = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
CAN_TELL_HOLDERS = hasattr(torch._C, "_storage_Use_Count")  # Or every gradient is copied.
SMALL = {"cache_size": "1MiB"}


class Copies(TorchDispatchMode):
    """Notes the shapes that torch copies, converts or joins."""

    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **(keywords or {}))
        name = operator.overloadpacket.__name__
        if name in ("_to_copy", "copy_", "clone", "cat", "_foreach_copy_"):
            made = arguments[0][0] if name == "_foreach_copy_" else result
            self.shapes.append(tuple(made.shape))
        return result


@pytest.fixture(params=["directly", "as an operator"])
def either_way(request, monkeypatch):
    """Also has the CPU keep gradients by the rules for a GPU."""
    monkeypatch.setattr(_tensors, "is_on_gpu", lambda _: True)
    monkeypatch.setattr(_operator, "is_watched", lambda _: request.param != "directly")
    monkeypatch.delitem(sys.modules, "torch._inductor.cudagraph_trees", raising=False)


def twin_tables(store, dim=DIM, name="t"):
    spec = {"dim": dim, "optimizer": "adagrad", "lr": 0.1, "seed": 1}
    return [store.create_table(f"{name}{i}", **spec) for i in range(2)]


def rows_of(table):
    return np.hstack(table.lookup(range(-ROWS, ROWS), state=True)).tobytes()


def bits(tensor):
    return tensor.detach().cpu().contiguous().view(torch.uint8).tolist()


@HALVES
def test_results_are_rounded_as_torch_rounds(store, device, dtype):
    every = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int16).view(dtype).float()
    exact = every[every.isfinite()].sort().values
    ties = exact[:-1] / 2 + exact[1:] / 2
    values = torch.cat([exact, ties, ties.nextafter(exact[1:]), ties.nextafter(exact[:-1])])
    values = torch.cat([values, torch.tensor([65519.9, 65520, -3.4e38, 1e-45])])
    values = torch.nn.functional.pad(values, (0, -len(values) % 1024)).view(-1, 1024)
    keys = torch.arange(len(values), device=device)
    table = store.create_table("t", dim=1024, optimizer="sgd")
    table.assign(keys.cpu(), values)
    cache, out = table.cache("4MiB", device=device), values.to(device, dtype)
    expected = values.to(dtype).view(torch.int16)
    for _ in ("misses", "hits"):
        assert cache.lookup(keys, out=out.fill_(7)) is out
        assert torch.equal(out.cpu().view(torch.int16), expected)
    with store.trainer([table], "4MiB", device=device) as trainer:
        trainer.forward(trainer.prefetch({"t": keys}), out=[out.fill_(7)])
        assert torch.equal(out.cpu().view(torch.int16), expected)


@HALVES
def test_every_finite_gradient_is_widened_exactly(store, device, dtype):
    every = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int16).view(dtype)
    gradients = every.nan_to_num(0, 0, 0).view(64, 1024)
    for call in ("backward", "backward_in_place"):
        table = store.create_table(call, dim=1024, init="zeros", optimizer="sgd", lr=1)
        with store.trainer([table], "1MiB", device=device) as trainer:
            batch = trainer.prefetch({call: range(64)})
            trainer.forward(batch)
            getattr(trainer, call)(batch, [gradients.to(device)])
            trainer.step()
        assert torch.equal(torch.from_numpy(table.lookup(range(64))), -gradients.float())


def test_numpy_arrays_may_be_float16_int32_and_columns(store, counters, device):
    counters.assign([-1, 2], [[1, 10], [2, 20]])
    keys, matrix = np.array([-1, 2, 2], np.int32), np.full((2, 5), 7, np.float16)
    bags = hotrow.Bags(keys, np.array([0, 1], np.int32))
    counters.cache("1MiB", device=device).lookup(bags, out=matrix[:, 1:3])
    assert matrix.tolist() == [[7, 1, 10, 7, 7], [7, 4, 40, 7, 7]]
    with store.trainer([counters], "1MiB", device=device) as trainer:
        batch = trainer.prefetch({"counters": bags})
        trainer.forward(batch, out=[matrix[:, 3:]])
        assert matrix[:, 3:].tolist() == [[1, 10], [4, 40]]
        trainer.backward(batch, [np.full((2, 2), -1, np.float16)])
        trainer.step()
    assert counters.lookup([-1, 2]).tolist() == [[2, 11], [4, 22]]


def test_arrays_that_would_be_misread_are_refused(store, counters):
    cache = counters.cache("1MiB", device="cpu")
    narrow = store.create_table("narrow", dim=1).cache("1MiB", device="cpu")
    odd = np.frombuffer(bytearray(9), np.uint8)[1:].view(np.float16)
    for source, keys, out, words in (
        (cache, [1, 2], np.zeros((2, 2)), "float32, float16 or bfloat16"),
        (cache, [1, 2], torch.zeros(2, 2, dtype=torch.int16), "float32, float16 or bfloat16"),
        (cache, [1, 2], odd, "aligned to 2 bytes"),
        (cache, [1, 2], np.zeros((2, 2), np.float16)[::-1], "contiguous"),
        (cache, [1, 2], torch.zeros(1, 2).expand(2, 2), "contiguous"),
        (narrow, [[1, 2], [3, 4]], np.zeros((2, 3), np.float32)[:, :2], "rows of 2 values"),
        (counters, [1, 2], np.zeros((2, 2), np.float16), "must be float32"),
        (counters, [1, 2], np.zeros((2, 3), np.float32)[:, :2], "contiguous"),
    ):
        with pytest.raises(hotrow.InvalidArgumentError, match=words):
            source.lookup(keys, out=out)


@HALVES
@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.usefixtures("either_way")
def test_a_module_in_16_bits_trains_as_one_whose_results_are_converted(store, device, dtype, mode):
    tables = twin_tables(store)
    ours = EmbeddingBag(tables[0], mode, **SMALL).to(device, dtype)
    plain = EmbeddingBag(tables[1], mode, **SMALL).to(device)
    for seed in range(3):
        keys, offsets, _ = (tensor.to(device) for tensor in random_bags(seed))
        narrow, factors = ((keys - 5).int(), offsets.int()), torch.randn(DIM).to(device, dtype)
        with Copies() as copies:
            rows = ours(*narrow)
            (rows * factors).sum().backward()
            ours.step()
        assert {keys.shape, offsets.shape}.isdisjoint(copies.shapes)
        assert rows.shape not in copies.shapes or not CAN_TELL_HOLDERS
        converted = plain(keys - 5, offsets).to(dtype)
        assert (rows.dtype, bits(rows)) == (dtype, bits(converted))
        (converted * factors).sum().backward()
        plain.step()
    ours.close()
    plain.close()
    assert rows_of(tables[0]) == rows_of(tables[1])
    with torch.no_grad(), Copies() as copies:
        served = ours(*narrow)
    assert not copies.shapes
    assert bits(served) == bits(plain.eval()(keys - 5, offsets).to(dtype))


def test_float16_gradients_add_up_and_are_scaled_without_overflow(counters, device):
    rows = Embedding(counters, dtype=torch.float16, **SMALL).to(device)
    optimizer = torch.optim.SGD(rows.parameters(), lr=1)
    scaler = torch.amp.GradScaler(device.type, init_scale=2.0**15)
    keys = torch.tensor([1, 2], device=device)
    for factor, passes, count in ((-1, 1, 1), (-4, 1, 1), (-2, 3, 7)):
        loss = scaler.scale(rows(keys).float().sum() * factor)
        for _ in range(passes):
            loss.backward(retain_graph=True)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        rows.flush()
        assert counters.lookup([1, 2]).tolist() == [[count] * 2] * 2
    assert scaler.get_scale() == 2.0**14


def test_int32_keys_are_not_taken_for_a_padding_index_beyond_them(counters, device):
    counters.assign([1], [[1, 1]])
    keys, padding = torch.tensor([[1]], dtype=torch.int32, device=device), 1 + (1 << 32)
    for kind in (Embedding, EmbeddingBag):
        assert kind(counters, padding_idx=padding, **SMALL).to(device)(keys).sum() == 2


def test_a_batch_prefetched_in_int32_is_found_in_int64(counters, device):
    rows = Embedding(counters, **SMALL).to(device)
    keys = torch.tensor([1, -2], device=device)
    rows.prefetch(keys.int())
    rows(keys)
    assert not rows._lookups.ahead()


def jagged(seed, device, dtype=torch.int32):
    """In another order than the collections', and with a feature that they lack."""
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(4, (4 * 600,), generator=generator, dtype=dtype)
    keys = torch.randint(-ROWS, ROWS, (int(lengths.sum()),), generator=generator, dtype=dtype)
    return KeyedJagged(["c", "other", "a", "b"], keys, lengths).to(device)


def twin_collections(store, device, dims=(4, 8), **options):
    pairs = zip(twin_tables(store, dims[0], "x"), twin_tables(store, dims[1], "y"), strict=True)
    return [
        EmbeddingBagCollection({"a": x, "b": y, "c": x}, **SMALL, **options).to(device)
        for x, y in pairs
    ]


def assert_trained_alike(ours, theirs):
    ours.close()
    theirs.close()
    assert [*map(rows_of, ours.tables.values())] == [*map(rows_of, theirs.tables.values())]


@pytest.mark.parametrize("dims", [(4, 8), (3, 8)], ids=["aligned", "odd"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
@pytest.mark.usefixtures("either_way")
def test_values_cost_no_copy_once_they_are_all_that_is_read(store, device, dtype, dims):
    ours, apart = twin_collections(store, device, dims, dtype=dtype)
    factors = torch.randn(600, 2 * dims[0] + dims[1]).to(device, dtype)
    for seed in range(3):
        batch = jagged(seed, device)
        with Copies() as copies:
            result = ours(batch)
            values = result.values()
        assert copies.shapes == ([values.shape] if seed == 0 else [])
        assert (result.keys(), result.length_per_key()) == (["a", "b", "c"], [*dims, dims[0]])
        arrived = []
        values.register_hook(lambda gradient, arrived=arrived: arrived.append(gradient.data_ptr()))
        (values * factors).sum().backward()
        (kept,) = ours._lookups.layer.gradients.values()
        assert kept.arrays[1].data_ptr() == arrived[0] or not CAN_TELL_HOLDERS
        ours.step()

        joined = torch.cat(list(apart(jagged(seed, device, torch.int64)).to_dict().values()), 1)
        assert bits(values) == bits(joined)
        (joined * factors).sum().backward()
        apart.step()
    assert_trained_alike(ours, apart)
    with torch.no_grad(), Copies() as copies:
        served = ours(batch).values()
    assert not copies.shapes
    assert bits(served) == bits(torch.cat(list(apart.eval()(batch).to_dict().values()), 1))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_jagged_batch_gives_the_rows_of_its_bags(store, device, mode):
    table = store.create_table("t", 4, optimizer="sgd")
    module = EmbeddingBagCollection({"a": table, "b": table}, mode, **SMALL).to(device)
    batch = jagged(0, device)
    keys, lengths = batch.values().cpu(), batch.lengths().cpu()
    rows = torch.from_numpy(table.lookup(keys))
    offsets = lengths.cumsum(0) - lengths
    bags = torch.nn.functional.embedding_bag(torch.arange(len(keys)), rows, offsets, mode=mode)
    for trains in (False, True):
        with torch.set_grad_enabled(trains), torch.profiler.profile() as profile:
            result = module(batch)
        torch.testing.assert_close(torch.cat([result["a"], result["b"]]).cpu(), bags[1200:])
        assert mode == "max" or "aten::cumsum" not in {event.name for event in profile.events()}
    with pytest.raises(hotrow.InvalidArgumentError, match=r"lengths .*must add up to"):
        module(KeyedJagged("ab", keys[:3], [1, 2], length_per_key=[2, 1]))


def test_bags_take_lengths_in_place_of_offsets(store):
    table = store.create_table("t", 2, optimizer="sgd", lr=1.0, init="zeros")
    bags = hotrow.Bags([7, 8, 8], lengths=np.array([1, 0, 2], np.int32))
    with store.trainer([table], "1MiB", device="cpu") as trainer:
        batch = trainer.prefetch({"t": bags})
        trainer.forward(batch)
        trainer.backward(batch, {"t": [[1, 2], [9, 9], [3, 4]]})
        trainer.step()
    sums = store.cache([table], "1MiB", device="cpu").lookup(bags)
    assert sums.tolist() == [[-1, -2], [0, 0], [-12, -16]]


def test_features_stay_tensors_of_their_own_however_results_were_read_before(store, device):
    ours, apart = twin_collections(store, device)
    for seed, reads_features in enumerate([False, False, True, True, False, False]):
        for module in (ours, apart):
            result = module(jagged(seed, device))
            loss = result.values().square().sum()
            if module is apart or reads_features:
                with torch.no_grad():
                    feature = result["b"]
                assert (feature.is_contiguous(), feature.requires_grad) == (True, True)
            if reads_features:
                loss += feature.mul_(3).sum() + result.values().sum()
            loss.backward()
            module.step()
    assert_trained_alike(ours, apart)


def test_a_compiled_model_gets_its_values_side_by_side(store, device):
    ours, apart = twin_collections(store, device)
    compiled = torch.compile(lambda batch: ours(batch).values().sin().sum(), backend="eager")
    for seed in range(3):
        compiled(jagged(seed, device)).backward()
        torch.cat(list(apart(jagged(seed, device)).to_dict().values()), 1).sin().sum().backward()
        ours.step()
        apart.step()
    assert ours._lookups.side_by_side == ("a", "b", "c")
    assert_trained_alike(ours, apart)


def test_values_are_right_where_they_cannot_be_written_side_by_side(store, counters, device):
    frozen = store.create_table("frozen", dim=1)
    frozen.assign([1, 2], [[10], [20]])
    counters.assign([1, 2], [[1, 1], [2, 2]])
    keys = torch.tensor([[1, 2]], device=device)
    for tables, mode, dtype, expected in (
        ([frozen, counters], "sum", torch.float32, [[30, 3, 3]]),
        ({"frozen": counters, "counters": counters}, "max", torch.float16, [[2, 2, 2, 2]]),
        ({"frozen": counters, "counters": counters}, "sum", torch.float64, [[3, 3, 3, 3]]),
    ):
        module = EmbeddingBagCollection(tables, mode, dtype=dtype, **SMALL).to(device)
        for _ in range(2):
            values = module({"frozen": keys, "counters": keys}).values()
            assert (values.dtype, values.tolist()) == (dtype, expected)
            values.sum().backward()
        module.close()
