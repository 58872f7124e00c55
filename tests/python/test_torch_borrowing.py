"""A module reads the program's tensors where they lie, and yet sees no later change of them.

On the CPU these run with the rules for a GPU.
"""

import sys
from unittest import mock

import pytest
import torch

import hotrow
import hotrow.torch
from hotrow.torch import EmbeddingBagCollection, KeyedJagged, _features, _lookups, _tensors

STEPS = 8  # Enough to earn trust.


@pytest.fixture(autouse=True)
def rules_for_a_gpu(device, monkeypatch):
    if device.type == "cpu":
        monkeypatch.setattr(_tensors, "is_on_gpu", lambda _: True)
    monkeypatch.delitem(sys.modules, "torch._inductor.cudagraph_trees", raising=False)


@pytest.fixture
def bags(counters, device):
    return EmbeddingBagCollection({"a": counters, "b": counters}, "none").to(device)


@pytest.fixture
def keys(device):
    return {"a": torch.tensor([1, 2], device=device), "b": torch.tensor([3, 4], device=device)}


def kept_addresses(module):
    (gradient,) = module._lookups.layer.gradients.values()
    return [gradient.arrays[index].data_ptr() for index in sorted(gradient.arrays)]


def counts_of(module, table):
    module.flush()
    return table.lookup([1, 2, 3, 4])[:, 0].tolist()


def note_addresses(rows):
    addresses = [None] * len(rows)
    for index, each in enumerate(rows):
        each.register_hook(lambda g, index=index: addresses.__setitem__(index, g.data_ptr()))
    return addresses


@pytest.mark.skipif(not hasattr(torch._C, "_storage_Use_Count"), reason="torch cannot tell")
@pytest.mark.parametrize(
    "used",
    [
        lambda a, b: a + b,
        lambda a, b: torch.cat([a, b]),
        lambda a, b: torch.stack([a, b]),
        lambda a, b: a.view(4) * 1 + b.view(4) * 1,
    ],
)
def test_a_gradient_that_nobody_else_has_is_not_copied(bags, keys, counters, used):
    rows = list(bags(keys).to_dict().values())
    addresses = note_addresses(rows)
    result = used(*rows)
    (result * -torch.ones_like(result)).sum().backward()
    assert kept_addresses(bags) == addresses
    bags.step()
    assert counts_of(bags, counters) == [1] * 4


class Overwrites(torch.autograd.Function):
    """As some fused kernels do, it writes to the gradient that it gets, unseen by torch."""

    @staticmethod
    def forward(ctx, values):
        return values.clone()

    @staticmethod
    def backward(ctx, gradient):
        gradient.data.fill_(100)
        return gradient


@pytest.mark.parametrize(
    "used",
    [
        lambda a, b, leaf: a + b + leaf,
        lambda a, b, leaf: a + b + leaf.view(2, 2),
        lambda a, b, leaf: torch.cat([a, b]) + torch.cat([leaf, leaf]),
        lambda a, b, leaf: torch.cat([a, b, leaf]),
        lambda a, b, leaf: (a + b).view(4) + leaf.view(4),
    ],
)
@pytest.mark.parametrize("overwritten", [False, True])
def test_a_gradient_that_others_share_is_safe_from_them(bags, keys, counters, used, overwritten):
    leaf = torch.zeros(2, 2, device=keys["a"].device, requires_grad=True)
    for step in range(STEPS):
        other = Overwrites.apply(leaf) if overwritten else leaf
        result = used(*bags(keys).to_dict().values(), other)
        (result * -torch.ones_like(result)).sum().backward()
        if step == STEPS - 1:
            leaf.grad.data.fill_(100)
        bags.step()
        leaf.grad = None
    assert counts_of(bags, counters) == [STEPS] * 4


def backward_with(gradient, bags, keys):
    torch.autograd.backward(list(bags(keys).to_dict().values()), list(gradient))


def test_the_programs_own_gradient_is_borrowed_and_a_change_is_refused(bags, keys, counters):
    gradient = torch.full((2, 2, 2), -1.0, device=keys["a"].device)
    for _ in range(STEPS):
        backward_with(gradient, bags, keys)
        bags.step()
    backward_with(gradient, bags, keys)
    assert kept_addresses(bags) == [each.data_ptr() for each in gradient]
    bags.weight.grad.norm()  # The trainer has them from here on.
    gradient.zero_()
    with pytest.raises(hotrow.FailedPreconditionError, match="give backward a clone"):
        bags.step()
    backward_with(gradient.fill_(-1), bags, keys)
    gradient.zero_()
    bags.step()
    assert counts_of(bags, counters) == [STEPS + 1] * 4


def test_a_borrowed_gradient_that_comes_twice_for_one_step_is_refused(bags, keys, counters):
    gradient = torch.full((2, 2, 2), -1.0, device=keys["a"].device)
    for _ in range(STEPS):
        backward_with(gradient, bags, keys)
        bags.step()
    for value in (-1, -2):
        gradient.data.fill_(value)  # As a CUDA graph's replay would.
        backward_with(gradient, bags, keys)
    with pytest.raises(hotrow.FailedPreconditionError, match="give backward a clone"):
        bags.step()
    assert counts_of(bags, counters) == [STEPS] * 4


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("seen_by_torch", [False, True])
def test_a_reused_gradient_is_copied(bags, keys, counters, seen_by_torch, passes):
    gradient = torch.empty(2, 2, 2, device=keys["a"].device)
    written = gradient if seen_by_torch else gradient.data
    for _ in range(STEPS):
        for number in range(passes):
            written.fill_(-1 - number)
            backward_with(gradient, bags, keys)
        written.zero_()
        bags.step()
    assert counts_of(bags, counters) == [(2 * passes - 1) * STEPS] * 4


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_dense_part_may_be_a_cuda_graph(bags, keys, counters, device):
    sample = [torch.zeros(size, device=device, requires_grad=True) for size in ((2, 2), (2, 2), 1)]
    dense = torch.cuda.make_graphed_callables(lambda a, b, k: ((a + b) * k).sum(), tuple(sample))
    for step in range(STEPS):
        for factor in (-1.0, -2.0)[: 2 if step == STEPS - 1 else 1]:
            weight = torch.full((1,), factor, device=device, requires_grad=True)
            dense(*bags(keys).to_dict().values(), weight).backward()
        bags.step()
    assert counts_of(bags, counters) == [STEPS + 2] * 4


def test_results_may_be_changed_in_place_and_left_out(bags, keys, counters):
    (-bags(keys)["b"].mul_(2).sum()).backward()
    bags.step()
    assert counts_of(bags, counters) == [0, 0, 2, 2]


@pytest.mark.parametrize("mode", ["none", "max"])
def test_results_of_16_bits_get_their_gradients(counters, keys, device, mode):
    bags = EmbeddingBagCollection({"a": counters, "b": counters}, mode).to(device, torch.bfloat16)
    gradient = torch.full((2, 2, 2), -1.0, device=device, dtype=torch.bfloat16)
    for step in range(STEPS):
        rows = bags(keys).values()
        assert (rows.dtype, rows.tolist()) == (torch.bfloat16, [[step] * 4] * 2)
        backward_with(gradient, bags, keys)
        bags.step()
    assert counts_of(bags, counters) == [STEPS] * 4


@pytest.fixture
def numbered(counters, device):
    counters.assign(range(100), [[key, key] for key in range(100)])
    return EmbeddingBagCollection({"a": counters}).to(device)


FORMS = {
    "keys": lambda keys, ones: {"a": keys[:]},
    "offsets": lambda keys, ones: {"a": (keys, ones[:1]), "unused": 1},
    "jagged": lambda keys, ones: KeyedJagged("a", keys, ones[1:], length_per_key=[1]),
}


@pytest.mark.parametrize("form", FORMS)
def test_prefetched_tensors_are_known_without_their_values(numbered, device, form, monkeypatch):
    keys, ones = torch.zeros(1, dtype=torch.long, device=device), torch.arange(2, device=device)
    for key in range(STEPS):
        numbered.prefetch(FORMS[form](keys.fill_(key), ones))
        assert numbered(FORMS[form](keys, ones))["a"][0, 0] == key
    monkeypatch.setattr(_features, "equal", None)
    monkeypatch.setattr(_features, "copy_of", None)
    for changes in (False, True):
        start = mock.Mock(wraps=_lookups._start)
        monkeypatch.setattr(_lookups, "_start", start)
        numbered.prefetch(FORMS[form](keys.fill_(1), ones))
        if changes:
            keys += 1
        assert numbered(FORMS[form](keys, ones))["a"][0, 0] == 1 + changes
        assert start.call_count == 1 + changes


def test_a_program_that_refills_its_keys_unseen_gets_their_rows(numbered, device):
    keys, ones = torch.zeros(1, dtype=torch.long, device=device), torch.arange(2, device=device)
    for key in range(STEPS):
        keys.data.fill_(key + 1)
        numbered.prefetch(FORMS["jagged"](keys, ones))
        keys.data.fill_(key)
        assert numbered(FORMS["jagged"](keys, ones))["a"][0, 0] == key


def test_a_jagged_batch_counts_again_once_its_lengths_have_changed(device):
    jagged = KeyedJagged("ab", [1, 2, 3], [1, 2]).to(device)
    assert jagged.length_per_key() == [1, 2]
    jagged = KeyedJagged("ab", jagged.values(), jagged.lengths(), length_per_key=[1, 2])
    jagged.lengths().copy_(torch.tensor([3, 0]))
    assert jagged.length_per_key() == jagged.to(device).length_per_key() == [3, 0]
