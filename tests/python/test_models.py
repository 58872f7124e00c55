import pickle
import threading

import numpy as np
import pytest

import hotrow

KEYS = np.arange(50)


def publish(store, number):
    """Every value of a version is its number."""
    tables = {role: store.create_table(f"v{number}.{role}", dim=2) for role in ("users", "items")}
    for table in tables.values():
        table.assign(KEYS, np.full((len(KEYS), 2), number))
    return store.publish_model("ranker", tables, metadata={"dense": number})


def test_a_worker_switches_when_told_and_never_mixes_versions(either_store):
    store = either_store
    publish(store, 1)
    model = store.model_cache("ranker", "1MiB", device="cpu", poll_interval=0.01)
    seen, stop = set(), threading.Event()

    def request():
        served = model.current()
        rows = served.cache.lookup({"users": KEYS, "items": KEYS})
        return served.version["metadata"]["dense"], *np.unique(list(rows.values())).tolist()

    def serve():
        while not stop.is_set():
            seen.add(request())

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        assert publish(store, 2)["live"] == 2
        version = model.await_next()
        assert request() == ("1", 1)
        assert model.status() == {"current": 1, "live": 2, "next": version, "problem": ""}
        assert model.switch(pickle.loads(pickle.dumps(version))).tables["items"]["dim"] == 2
        assert request() == ("2", 2)
        assert store.rollback_model("ranker")["live"] == 1
        model.switch(model.await_next())
        assert request() == ("1", 1)
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()
    assert seen <= {("1", 1), ("2", 2)}


def test_models_guard_their_tables_and_refuse_what_is_out_of_date(store):
    publish(store, 1)
    model = store.model_cache("ranker", "1MiB", device="cpu", poll_interval=0.01)
    with pytest.raises(TimeoutError):
        model.await_next(timeout=0.05)
    publish(store, 2)
    second = model.await_next()
    publish(store, 3)
    while model.await_next() == second:
        pass
    for call, error, words in (
        (lambda: model.switch(second), hotrow.AbortedError, "2"),
        (lambda: model.switch(3), ValueError, "await_next"),
        (lambda: store.drop_table("v1.users"), hotrow.FailedPreconditionError, "ranker"),
        (lambda: store.publish_model("ranker", ["v1.users"]), ValueError, "must be a dict"),
        (lambda: store.publish_model("ranker", {"a": "none"}), hotrow.NotFoundError, "none"),
        (lambda: store.model_cache("other"), hotrow.NotFoundError, "other"),
    ):
        with pytest.raises(error, match=words):
            call()
    info = store.rollback_model("ranker", to=1)
    assert store.models() == [info] == [store.model("ranker")]
    assert (info["live"], info["versions"][2]["tables"]["users"]) == (1, "v3.users")
    store.drop_model("ranker")
    store.drop_table("v1.users")
    assert store.models() == []
