import pytest
import torch

import hotrow
import hotrow.torch
from hotrow.torch._ahead import Lookahead
from hotrow.torch._features import Features, bags_of
from processes import eventually
from twins import DIM, ROWS, loss_of, random_bags


@pytest.mark.parametrize("given", [1, 3])
@pytest.mark.parametrize("depth", [0, 1, 3])
def test_prefetching_changes_no_bit(store, given, depth):
    batches = [random_bags(seed) for seed in range(20)]
    tables = [store.create_table(name, dim=DIM, seed=0, optimizer="adagrad") for name in "ab"]
    plain, ahead = (hotrow.torch.EmbeddingBag(table, "sum", cache_size="64KiB") for table in tables)
    loader = hotrow.torch.Prefetcher(batches, lambda batch: ahead.prefetch(*batch[:given]), depth)
    for bag, source in ((plain, batches), (ahead, loader)):
        for batch in source:
            loss_of(bag(*batch)).backward()
            bag.step()
        bag.flush()
    assert (tables[0].lookup(range(ROWS)) == tables[1].lookup(range(ROWS))).all()


@pytest.mark.parametrize("offsets", [None, torch.tensor([0, 1])])
def test_prefetched_rows_need_no_store(server, offsets):
    table = hotrow.open(server.target).create_table("t", dim=2, optimizer="sgd")
    bag = hotrow.torch.EmbeddingBag(table, timeout=20)
    bag(torch.tensor([[1]]))
    bag.prefetch(torch.tensor([2, 3]), offsets)
    eventually(lambda: bag.stats()["rows"] == 3)
    expected = table.lookup([2, 3]).tolist()
    server.stall()
    try:
        bag.prefetch(
            torch.tensor([4, 5]), offsets
        )  # Its fetch cannot end, and must not be in the way.
        assert bag(torch.tensor([2, 3]), torch.tensor([0, 1])).tolist() == expected
    finally:
        server.resume()
    eventually(lambda: bag.stats()["rows"] == 5)
    bag.close()


def test_a_whole_batch_is_started_once_and_one_that_changed_again():
    started = []

    def start(features):
        started.append(features.keys.tolist())
        return len(started)

    keys = torch.tensor([[1, 2]])
    ahead = Lookahead()
    ahead.add(bags_of("t", "sum", keys, None, None), False, start)
    ahead.add(Features.unpooled("t", keys + 2), True, start)
    assert ahead.take(bags_of("t", "sum", keys.clone(), None, None), start) == 1
    assert ahead.take(bags_of("t", "sum", keys + 2, None, None), start) == 3
    ahead.add(bags_of("t", "sum", keys, None, None), False, start)
    keys.numpy()[0, 0] = 9
    assert ahead.take(bags_of("t", "sum", keys, None, None), start) == 5
    assert started == [[1, 2], [3, 4], [3, 4], [1, 2], [9, 2]]


def test_a_prefetcher_looks_ahead_and_yields_all_before_an_error():
    events = []

    def loader():
        yield from "abc"
        raise OSError

    with pytest.raises(OSError):
        for batch in hotrow.torch.Prefetcher(loader(), lambda b: events.append(b.upper()), depth=2):
            events.append(batch)
    assert "".join(events) == "ABCabc"


def test_a_data_loader_may_fork_its_workers_during_training(either_store):
    table = either_store.create_table("t", dim=1, init="zeros", optimizer="sgd", lr=1)
    embedding = hotrow.torch.Embedding(table)
    loader = torch.utils.data.DataLoader(
        range(40), batch_size=8, num_workers=2, multiprocessing_context="fork"
    )
    batches = hotrow.torch.Prefetcher(loader, embedding.prefetch)
    assert (len(batches), batches.batch_size) == (5, 8)
    for _ in range(2):
        for keys in batches:
            (-embedding(keys).sum()).backward()
            embedding.step()
    embedding.flush()
    assert table.lookup(range(40)).tolist() == [[2]] * 40
