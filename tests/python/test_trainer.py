from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hotrow


def test_a_step_sums_the_gradients_of_features_that_share_a_table(store, counters):
    with store.trainer([counters], "1MiB", job="mine") as trainer:
        batch = trainer.prefetch([("counters", [[1], [2]]), ("counters", hotrow.Bags([2, 3], [0]))])
        assert [rows.shape for rows in trainer.forward(batch)] == [(2, 1, 2), (1, 2)]
        trainer.backward(batch, [np.ones((2, 1, 2)), [[4, 4]]])
        assert trainer.step({"counters": 0.5})
        assert trainer.evaluate(trainer.prefetch({"counters": [1, 2]}))["counters"][
            :, 0
        ].tolist() == [-0.5, -2.5]
        assert [(lease["job"], lease["tables"]) for lease in store.leases()] == [
            ("mine", ["counters"])
        ]
        with pytest.raises(hotrow.FailedPreconditionError, match="mine"):
            counters.erase([1])
        trainer.release()
        counters.erase([1])
        assert trainer.stats()["steps"] == 1
    assert counters.lookup([1, 2, 3])[:, 0].tolist() == [0, -2.5, -2]


def test_bad_input_changes_no_row(store, counters):
    with store.trainer(["counters"]) as trainer:
        batch = trainer.prefetch({"counters": [1]})
        with pytest.raises(hotrow.Error, match="needs a Forward"):
            trainer.backward(batch, [[[1, 1]]])
        with pytest.raises(ValueError, match="from prefetch"):
            trainer.forward([1])
        with pytest.raises(ValueError, match="dict of keys by table"):
            trainer.prefetch([1, 2])
        trainer.forward(batch)
        with pytest.raises(ValueError, match="has dim 2"):
            trainer.backward(batch, {"counters": [[1], [1]]})
        trainer.backward(batch, {"counters": [[1, np.inf]]})
        assert not trainer.step(loss_scale=8)
    assert counters.count() == 0


def test_a_broken_lease_ends_its_job(store, counters):
    trainer = store.trainer([counters], job="mine")
    batch = trainer.prefetch({"counters": [1]})
    trainer.forward(batch)
    trainer.backward(batch, [[[1, 1]]])
    assert [lease["job"] for lease in store.break_lease(table="counters")] == ["mine"]
    with pytest.raises(hotrow.FailedPreconditionError, match="lease"):
        trainer.step()
        trainer.flush()
    with pytest.raises(hotrow.FailedPreconditionError, match="lease"):
        trainer.close()


def test_ranks_in_threads_reduce_and_join(store, counters):
    def work(rank):
        dense = np.full(3, rank, np.float32)
        with store.trainer([counters], rank=rank, world_size=2, device="cpu") as trainer:
            trainer.all_reduce(dense)
            for _ in range(rank + 1):
                batch = trainer.prefetch({"counters": [7]})
                trainer.forward(batch)
                trainer.backward(batch, [[[-2, -2]]])
                trainer.step()
                dense += 1
            trainer.join(dense)
        return dense.tolist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, range(2))) == [[2.5] * 3] * 2
    assert counters.lookup([7]).tolist() == [[3, 3]]


def test_borrowed_gradients_and_a_queued_step_train_alike(store, counters):
    with store.trainer([counters], device="cpu", host_cache_size="1MiB") as trainer:
        for options in ({"lr": 0.5}, {"skip": True}, {"loss_scale": 4}):
            batch = trainer.prefetch({"counters": [1, 1]})
            trainer.forward(batch)
            trainer.backward_in_place(batch, {"counters": [[-1, -2], [-3, -4]]})
            trainer.queue_step(**options)
        stats = trainer.stats()
    assert [stats[n] for n in ("steps", "host_hits", "host_rows", "host_memory_bytes")] == [
        2,
        0,
        0,
        0,
    ]
    assert counters.lookup(1).tolist() == [3, 4.5]
    with pytest.raises(hotrow.InvalidArgumentError, match="host_cache_size"):
        store.trainer([counters], host_cache_size=-1)
