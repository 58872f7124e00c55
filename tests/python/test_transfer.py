import gzip

import numpy as np
import pytest

import hotrow

KEYS = [0, -1, -(2**63), 7]
ROWS = np.arange(12, dtype=np.float32).reshape(4, 3) / 7


@pytest.mark.parametrize("name", ["dump", "rows.npy", "rows.safetensors", "rows.csv"])
def test_an_export_imports_as_a_table_that_can_be_trained(either_store, tmp_path, name):
    store, path = either_store, tmp_path / name
    table = store.create_table("a", dim=3)
    table.assign(KEYS, ROWS)
    written = store.export_table(table, path, format=None if path.suffix else "hugectr")
    read = store.import_table("b", path, optimizer="adam", betas=(0.5, 0.75), lr=0.1)
    assert (read["format"], read["rows"]) == (written["format"], 4)
    assert (read["table"]["beta2"], read["table"]["dim"]) == (0.75, 3)
    assert np.array_equal(store.table("b").lookup(KEYS), ROWS)
    store.table("b").push([7], [[1, 1, 1]])
    assert store.table("b").lookup(7) == pytest.approx(ROWS[3] - 0.1)


def test_numpy_reads_exports_and_its_files_take_keys(store, tmp_path):
    np.save(tmp_path / "in.npy", np.asfortranarray(ROWS, np.float64))
    (tmp_path / "words").write_text("a\nb\nc\nd\n")
    store.import_table("t", tmp_path / "in.npy", keys=tmp_path / "words", text_keys=True)
    store.export_table("t", tmp_path / "out.npy")
    keys, rows = np.load(tmp_path / "out.keys.npy"), np.load(tmp_path / "out.npy")
    expected = zip(hotrow.hash_keys(list("abcd")).tolist(), ROWS.tolist(), strict=True)
    assert sorted(zip(keys.tolist(), rows.tolist(), strict=True)) == sorted(expected)


def test_a_table_with_rows_is_merged_into_or_replaced_only_if_asked(
    store, counters, tmp_path, capsys
):
    counters.assign([1], [[1, 1]])
    good, bad = tmp_path / "good.csv", tmp_path / "bad.csv"
    good.write_text("9,9,9\n2,2.5,2\n")
    bad.write_text("2,2,2\n3,3,3\n4,4\n")
    for path, options, error, words in (
        (good, {}, hotrow.AlreadyExistsError, "merge"),
        (good, {"merge": True, "replace": True}, ValueError, "not both"),
        (good, {"merge": True, "format": "xls"}, ValueError, "xls"),
        (good, {"replace": True, "colour": 1}, ValueError, "colour"),
        (good, {"replace": True, "progress": lambda _: 1 / 0}, ZeroDivisionError, "zero"),
        (bad, {"merge": True}, hotrow.Error, r"bad\.csv.*line 3"),
        (bad, {"replace": True}, hotrow.Error, r"bad\.csv.*line 3"),
        (tmp_path / "none.csv", {"replace": True}, hotrow.NotFoundError, r"none\.csv"),
    ):
        with pytest.raises(error, match=words):
            store.import_table(counters, path, **options)
        assert (counters.count(), counters.lookup(1)[0]) == (1, 1)

    store.import_table(counters, good, merge=True, skip_lines=1, progress=True)
    assert counters.contains([1, 2, 9]).tolist() == [True, True, False]
    last_bar = capsys.readouterr().err.split("\r")[-1]
    assert last_bar.split() == ["importing", f"[{'#' * 30}]", "100%", "1", "row"]
    store.import_table(counters, good, replace=True)
    assert counters.contains([1, 2, 9]).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("text", "options", "key"),
    [
        (",movieId,x,y\n0,17,1,2\n", {"key_column": "movieId"}, 17),
        (",movieId,x,y\n0,17,1,2\n", {"key_column": 2}, 17),
        ("1 2\n17 1 2\n", {"integer_keys": True}, 17),
        ("1 2\n17 1 2\n", {"text_keys": True}, "17"),
        ("17\t1,2\n", {"dim": 2}, 17),
        ("café 1 2\n", {"encoding": "latin1"}, "café"),
    ],
)
def test_the_keyword_that_a_refusal_names_settles_it(store, tmp_path, text, options, key):
    path = tmp_path / "rows.gz"
    path.write_bytes(gzip.compress(text.encode("latin1")))
    with pytest.raises(hotrow.InvalidArgumentError, match=f"in Python: .*{next(iter(options))}="):
        store.import_table("t", path)
    store.import_table("t", path, **options)
    keys = hotrow.hash_keys([key]) if isinstance(key, str) else [key]
    assert store.table("t").lookup(keys).tolist() == [[1, 2]]


def test_an_array_is_keyed_by_row_number_only_on_request_if_ids_lie_beside_it(store, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    np.save(tmp_path / "item_ids.npy", [-5, 6, 7, -5])
    with pytest.raises(hotrow.InvalidArgumentError, match=r"item_ids\.npy.*row_numbers=True"):
        store.import_table("t", tmp_path / "rows.npy")
    assert store.import_table("a", tmp_path / "rows.npy", row_numbers=True)["rows"] == 4
    result = store.import_table("b", tmp_path / "rows.npy", keys=tmp_path / "item_ids.npy")
    assert (result["rows"], result["repeats"], result["repeated_keys"]) == (3, 1, [-5])


def test_a_loaded_table_without_an_optimizer_gives_zeros_for_unknown_keys(store):
    for name, settings in {"a": {}, "b": {"optimizer": "sgd"}, "c": {"init": "uniform"}}.items():
        store.load_table(name, 3, **settings).commit()
    assert [store.table(name).lookup(1).any() for name in "abc"] == [False, True, True]


def test_what_is_under_a_mask_is_not_stored(store):
    table = store.create_table("t", dim=1)
    hidden = np.ma.array([1, 2], mask=[0, 1])
    for keys, rows in ((hidden, [1, 2]), ([1, 2], hidden)):
        with pytest.raises(hotrow.InvalidArgumentError, match="masked"):
            table.assign(keys, rows)
    assert table.count() == 0
    table.assign(np.ma.array([1, 2]), hidden.filled(0))
    assert table.lookup([1, 2]).tolist() == [[1], [0]]


def test_a_loader_shows_all_its_rows_or_none(either_store):
    store = either_store
    with store.load_table("t", 3, optimizer="rowwise_adagrad") as loader:
        loader.add(KEYS, ROWS, state=[1, 2, 3, 4])
        assert store.tables() == []
    table = store.table("t")
    with pytest.raises(hotrow.AlreadyExistsError):
        store.load_table("t", 3)
    with (
        pytest.raises(ValueError, match="has dim 3"),
        store.load_table("t", 3, replace=True) as bad,
    ):
        bad.add([1], [[1, 2, 3]])
        bad.add([2], [[1, 2]])
    with store.load_table("t", 3, replace=True) as given_up:
        given_up.add([1], [[1, 2, 3]])
        given_up.abort()
    rows, state = table.lookup(KEYS, state=True)
    assert (table.count(), rows.tolist(), state[:, 0].tolist()) == (4, ROWS.tolist(), [1, 2, 3, 4])
