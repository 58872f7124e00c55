"""The native module's view of tensors, by DLPack's table of C functions and by its capsules."""

import pytest
import torch

from hotrow._native import TensorReader


@pytest.fixture(params=["as torch has it", "by capsules"])
def reader(request, monkeypatch):
    if request.param == "by capsules":
        monkeypatch.delattr(torch.Tensor, "__dlpack_c_exchange_api__", raising=False)
    return TensorReader(torch.Tensor, torch.utils.dlpack.to_dlpack)


def test_only_floats_that_need_no_conversion_are_taken_by_address(reader, device):
    good = torch.ones(3, 2, device=device)
    gpu = good.get_device()
    others = (good[:, :1], good.half(), good.bfloat16()[::2], good.clone().requires_grad_())
    for each in (good, good[1:], good[:0], good[:1].t(), *others):
        assert reader.are_rows([each]) == [True]
        assert reader.addresses([good, each], gpu, True) is not None
    for each in (
        None,
        good.cpu().numpy(),
        good.t(),
        torch.ones(3, 4, device=device)[:, ::2],
        torch.ones(3, 2, 2, device=device)[:, :1],
        good[:1].expand(3, 2),
        good.double(),
        good.int(),
        good.to_sparse(),
        good.to("meta"),
        torch.nn.Parameter(good),
        torch._efficientzerotensor((3, 2), device=device),
    ):
        assert reader.are_rows([good, each]) == [True, False]
        assert reader.addresses([each, good], gpu, True) is None
    assert reader.addresses([good._neg_view()], gpu, True) is None
    assert (reader.addresses([good], gpu + 1, True) is None) == good.is_cuda


def test_tensors_adjoin_only_end_to_end(reader, device):
    a, b, c = torch.zeros(3, 4, dtype=torch.int32, device=device)
    assert reader.adjoin([a, b.view(2, 2), c])
    for parts in ([b, a], [a, c], [a, a], [a[:3], b], [a, b.view(2, 2).t()], [a, None]):
        assert not reader.adjoin(parts)


def test_bits_are_compared_only_where_that_compares_the_values(reader, device):
    keys = torch.arange(6).view(2, 3)
    assert reader.same_bits(keys, keys.clone()) is True
    assert reader.same_bits(keys[:0], keys[2:]) is True
    for other in (keys.view(3, 2), keys.view(6), keys[:1], keys.clamp(max=4), keys.clamp(min=1)):
        assert reader.same_bits(keys, other) is False
    floats = keys.double()
    for a, b in (
        (keys, keys.view(torch.float64)),
        (keys, keys.t().contiguous().t()),
        (keys[:, :2], keys[:, 1:]),
        (floats, floats._neg_view()),
        (floats, torch._efficientzerotensor((2, 3), dtype=torch.float64)),
        (keys, keys.numpy()),
    ):
        assert reader.same_bits(a, b) is reader.same_bits(b, a) is None
    assert reader.same_bits(keys, keys.to(device)) is (True if device.type == "cpu" else None)


def test_forms_and_marks_tell_tensors_apart(reader, device):
    keys = torch.zeros(2, 2, dtype=torch.long, device=device)
    form, mark = reader.forms([keys]), reader.marks([keys])
    assert None not in (form, mark)
    assert reader.marks([keys[:]]) == mark
    for other in (keys.clone(), keys.t()):
        assert reader.forms([other]) == form
        assert reader.marks([other]) not in (mark, None)
    for other in (keys.view(4), keys[:1], keys.view(torch.float64), keys.int()):
        assert reader.forms([other]) not in (form, None)
        assert reader.marks([other]) not in (mark, None)
    assert reader.marks([keys.add_(0)]) not in (mark, None)
    with torch.inference_mode():
        uncounted = keys.clone()
    for other in (uncounted, keys.float().requires_grad_(), [1]):
        assert reader.marks([keys, other]) is None
    assert (reader.marks([keys, keys.cpu()]) is None) == keys.is_cuda
