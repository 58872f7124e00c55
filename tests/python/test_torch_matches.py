"""The modules against torch's own."""

import pytest
import torch
from torch.testing import assert_close

import hotrow.torch
from twins import DIM, ROWS, Clicks, assert_same_rows, clicks, loss_of, random_bags, twin_of

on_each_device = pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
        ),
    ],
)


@pytest.fixture
def table(store):
    return store.create_table("items", dim=DIM, optimizer="sgd", lr=0.1)


def train_both(table, module, twin, batches):
    optimizer = torch.optim.SGD(twin.parameters(), lr=0.1)
    for arguments in batches:
        ours, theirs = module(*arguments), twin(*arguments)
        assert_close(ours, theirs)
        (loss_of(ours) + loss_of(theirs)).backward()
        assert module.step()
        optimizer.step()
        optimizer.zero_grad()
    module.flush()
    assert_same_rows(table, twin)


@on_each_device
@pytest.mark.parametrize("mode", ["sum", "mean", "max", "weighted"])
@pytest.mark.parametrize("padding", [None, 0])
def test_sgd_gives_the_weights_of_an_embedding_bag(table, device, mode, padding):
    count = 3 if mode == "weighted" else 2
    arguments = {"mode": "sum" if mode == "weighted" else mode, "padding_idx": padding}
    bag = hotrow.torch.EmbeddingBag(table, cache_size="64KiB", device=device, **arguments)
    batches = [[t.to(device) for t in random_bags(seed)[:count]] for seed in range(100)]
    train_both(table, bag, twin_of(table, **arguments).to(device), batches)
    assert table.contains([0, 1]).tolist() == [padding is None, True]


@on_each_device
@pytest.mark.parametrize("padding", [None, 0])
def test_sgd_gives_the_weights_of_an_embedding(table, device, padding):
    table.assign([0], torch.zeros(1, DIM))
    embedding = hotrow.torch.Embedding(table, padding_idx=padding, device=device)
    twin = twin_of(table, torch.nn.Embedding, padding_idx=padding).to(device)
    batches = [[random_bags(seed)[0][:12].view(2, 3, 2).int().to(device)] for seed in range(30)]
    train_both(table, embedding, twin, batches)


def test_bags_as_rows_of_a_matrix_or_with_a_last_offset(table):
    arguments = {"mode": "sum", "include_last_offset": True}
    keys = torch.arange(12)
    batches = [
        [keys.view(3, 4).T],
        [keys.view(4, 3), None, torch.rand(4, 3)],
        [keys, torch.tensor([0, 5, 5, 12])],
    ]
    train_both(
        table, hotrow.torch.EmbeddingBag(table, **arguments), twin_of(table, **arguments), batches
    )


def test_weights_get_their_gradient(table):
    keys, offsets, weights = random_bags(0)
    ours, theirs = weights.clone().requires_grad_(), weights.clone().requires_grad_()
    bag, twin = hotrow.torch.EmbeddingBag(table, "sum"), twin_of(table, mode="sum")
    loss_of(bag(keys, offsets, ours)).backward()
    loss_of(twin(keys, offsets, theirs)).backward()
    assert_close(ours.grad, theirs.grad)
    bag.step()
    bag.flush()
    torch.optim.SGD(twin.parameters(), lr=0.1).step()
    assert_same_rows(table, twin)


@pytest.mark.parametrize(
    ("name", "kind"), [("adagrad", torch.optim.Adagrad), ("adam", torch.optim.SparseAdam)]
)
def test_other_optimizers_give_the_held_out_loss(store, name, kind):
    table = store.create_table(
        "items", dim=DIM, optimizer=name, lr=0.05 if name == "adagrad" else 0.003
    )
    ours, theirs = (
        Clicks(hotrow.torch.EmbeddingBag(table, "sum")),
        Clicks(twin_of(table, mode="sum", sparse=True)),
    )
    held_out = clicks(1000, bags=4096)
    before = theirs(*held_out).item()
    for model, sparse in (
        (ours, hotrow.torch.Optimizer(ours)),
        (theirs, kind(theirs.bag.parameters(), lr=table.info["lr"])),
    ):
        dense = torch.optim.SGD(model.head.parameters(), lr=0.1)
        for seed in range(1, 301):
            model(*clicks(seed, bags=512)).backward()
            for optimizer in (sparse, dense):
                optimizer.step()
                optimizer.zero_grad()
    loss = theirs(*held_out).item()
    assert loss < 0.8 * before
    assert ours.eval()(*held_out).item() == pytest.approx(loss, rel=0.01)


def test_gradients_accumulate_over_forwards_and_backwards(table):
    bag, twin = hotrow.torch.EmbeddingBag(table), twin_of(table)
    for module in (bag, twin):
        loss_of(module(*random_bags(9)[:2])).backward()
        module.zero_grad()
        first, second = (loss_of(module(*random_bags(seed)[:2]).mul_(2)) for seed in range(2))
        module(*random_bags(2)[:2])  # It gets no gradient.
        second.backward(retain_graph=True)
        (first + second).backward()
        gradient = torch.ones(16, DIM)
        module(*random_bags(3)[:2]).backward(gradient)
        gradient.zero_()
    bag.step(lr=0.3)
    bag.flush()
    torch.optim.SGD(twin.parameters(), lr=0.3).step()
    assert_same_rows(table, twin)


def test_modules_that_share_a_table_share_its_rows(table):
    bag, single, twin = (
        hotrow.torch.EmbeddingBag(table),
        hotrow.torch.Embedding(table),
        twin_of(table),
    )
    optimizers = hotrow.torch.Optimizer([bag, single]), torch.optim.SGD(twin.parameters(), lr=0.1)
    for seed in range(10):
        keys, offsets, _ = random_bags(seed)
        loss_of(bag(keys, offsets) + single(keys[:16])).backward()
        loss_of(twin(keys, offsets) + twin.weight[keys[:16]]).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    single.close()
    assert_same_rows(table, twin)


def test_a_scheduler_sets_each_tables_rate(store, table):
    other = store.create_table("other", dim=DIM, optimizer="sgd", lr=0.4, seed=1)
    bags = torch.nn.ModuleList(hotrow.torch.EmbeddingBag(t) for t in (table, other))
    twins = [twin_of(table), twin_of(other)]
    groups = [
        {"params": twin.parameters(), "lr": lr} for twin, lr in zip(twins, (0.1, 0.4), strict=True)
    ]
    for modules, make in (
        (bags, lambda: hotrow.torch.Optimizer(bags)),
        (twins, lambda: torch.optim.SGD(groups)),
    ):
        optimizer = make()
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
        for seed in range(7):
            optimizer.zero_grad()
            sum(loss_of(module(*random_bags(seed)[:2])) for module in modules).backward()
            optimizer.step()
            scheduler.step()
        resumed = make()
        resumed.load_state_dict(optimizer.state_dict())
        assert [group["lr"] for group in resumed.param_groups] == [0.1 / 8, 0.4 / 8]
    for bag, twin in zip(bags, twins, strict=True):
        bag.flush()
        assert_same_rows(bag.table, twin)


@on_each_device
@pytest.mark.parametrize("unscale_first", [False, True])
def test_a_grad_scaler_unscales_and_skips(table, device, unscale_first):
    bag, twin = hotrow.torch.EmbeddingBag(table, device=device), twin_of(table).to(device)
    scales = []
    for module, optimizer in (
        (bag, hotrow.torch.Optimizer(bag)),
        (twin, torch.optim.SGD(twin.parameters(), lr=0.1)),
    ):
        scaler = torch.amp.GradScaler(device, init_scale=1024, growth_interval=3)
        for seed in range(12):
            loss = loss_of(module(*(t.to(device) for t in random_bags(seed)[:2])))
            scaler.scale(loss * (float("inf") if seed in (4, 5) else 1)).backward()
            if unscale_first:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
            twin.zero_grad()  # A hotrow step clears its gradients, even one that is skipped.
        scales.append(scaler.get_scale())
    assert scales == [2048, 2048]
    assert (bag.stats()["steps"], bag.stats()["skipped_steps"]) == (10, 2)
    bag.flush()
    assert_same_rows(table, twin)


def test_a_compiled_model_trains_and_evaluates(table):
    ours, theirs = (
        Clicks(hotrow.torch.EmbeddingBag(table, "sum")),
        Clicks(twin_of(table, mode="sum")),
    )
    compiled = torch.compile(ours)
    optimizer = torch.optim.SGD([*ours.parameters(), *theirs.parameters()], lr=0.1)
    for seed in range(12):
        batch = clicks(seed)  # The number of keys varies, which is to cost one more compilation.
        with torch._dynamo.config.patch(error_on_recompile=seed > 1):
            compiled(*batch).backward()
        theirs(*batch).backward()
        ours.bag.step()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        assert_close(compiled(*batch), theirs(*batch))
    ours.bag.flush()
    assert_same_rows(table, theirs.bag)


def test_from_pretrained_takes_a_torch_modules_weight(store, table):
    twin = torch.nn.EmbeddingBag(ROWS, DIM, mode="sum")
    train_both(
        table,
        hotrow.torch.EmbeddingBag.from_pretrained(twin.weight, table, mode="sum"),
        twin,
        [random_bags(0)],
    )

    words = store.create_table("words", dim=2, optimizer="sgd")
    frozen = hotrow.torch.Embedding.from_pretrained(
        [[1, 2], [3, 4]], words, keys=[-1, 2**63], freeze=True
    )
    rows = frozen([2**63, 2**64 - 1])
    assert (rows.tolist(), rows.requires_grad) == ([[3, 4], [1, 2]], False)
    with pytest.raises(ValueError, match=r"has dim 2, but the embeddings have shape \(2, 3\)"):
        hotrow.torch.Embedding.from_pretrained(torch.ones(2, 3), words)
