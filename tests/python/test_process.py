"""The GIL, Ctrl-C, forks, exits, and what other processes may do with a store's files."""

import fcntl
import os
import shutil
import stat
import subprocess
import threading

import pytest

import hotrow
from interrupts import handling_ctrl_c, once_blocked, press_ctrl_c
from processes import run_script, start_script


def test_other_threads_run_during_a_call(server):
    table = hotrow.open(server.target).create_table("t", dim=1, init="zeros")
    server.stall()
    once_blocked(server.resume)
    assert table.lookup([1], timeout=60).tolist() == [[0]]


@pytest.fixture
def ctrl_c():
    """Sends SIGINT to this process once its next call waits."""
    with handling_ctrl_c():
        yield lambda: once_blocked(press_ctrl_c)


# Without the interrupt each of these would outlast the tests' own time limit.
FOR_EVER = 1e6
CALLS = {
    "lookup": lambda store, table, cache, trainer: table.lookup([1]),
    "push": lambda store, table, cache, trainer: table.push([2], [[1]]),
    "scan": lambda store, table, cache, trainer: list(table.scan()),
    "flush": lambda store, table, cache, trainer: store.flush(),
    "open": lambda store, table, cache, trainer: hotrow.open(store.target, timeout=FOR_EVER),
    "cache": lambda store, table, cache, trainer: cache.lookup([1]),
    "forward": lambda store, table, cache, trainer: trainer.forward(trainer.prefetch({"t": [1]})),
}


@pytest.mark.parametrize("call", CALLS)
def test_ctrl_c_ends_a_wait_for_the_server(server, ctrl_c, call):
    with hotrow.open(server.target, timeout=FOR_EVER) as store:
        table = store.create_table("t", dim=1, optimizer="sgd")
        table.assign([1], [[5]])
        cache, trainer = table.cache("1MiB"), store.trainer([table])
        server.stall()
        ctrl_c()
        try:
            with pytest.raises(KeyboardInterrupt) as raised:
                CALLS[call](store, table, cache, trainer)
        finally:
            server.resume()
        assert ("may have been applied" in str(raised.value)) == (call == "push")
        assert table.lookup([1]).tolist() == cache.lookup([1]).tolist() == [[5]]
        assert trainer.forward(trainer.prefetch({"t": [1]}))["t"].tolist() == [[5]]


def test_ctrl_c_ends_a_wait_for_another_rank(store, counters, ctrl_c):
    def join(rank, job):
        return store.trainer(
            [counters], rank=rank, world_size=2, job=job, device="cpu", timeout=FOR_EVER
        )

    ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        join(0, "never met")

    idle = []
    other = threading.Thread(target=lambda: idle.append(join(1, "stalled")))
    other.start()
    trainer = join(0, "stalled")
    other.join()
    ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        trainer.step()
    for each in (trainer, *idle):
        with pytest.raises(hotrow.Error, match="cannot go on"):
            each.close()


def test_the_applications_own_handler_runs_after_the_call_and_may_use_the_store(server):
    table = hotrow.open(server.target).create_table("t", dim=1, init="zeros")
    server.stall()
    with handling_ctrl_c(lambda *_: table.assign([1], [[9]])):
        once_blocked(press_ctrl_c, server.resume)
        assert table.lookup([1]).tolist() == [[0]]
    assert table.lookup([1]).tolist() == [[9]]


def test_a_forked_child_uses_a_servers_table_and_is_told_about_the_rest(server, tmp_path):
    out = run_script(
        """
        import os, sys, hotrow
        remote = hotrow.open(sys.argv[1]).create_table("t", dim=1, optimizer="sgd")
        local = hotrow.open(sys.argv[2]).create_table("t", dim=1, optimizer="sgd")
        cache, trainer = remote.cache("1MiB"), local.store.trainer([local])
        if os.fork() == 0:
            remote.assign([1], [[3]])
            another = lambda: hotrow.open(sys.argv[2] + "2")
            for call in (local.count, lambda: cache.lookup([1]), trainer.step, another):
                try:
                    call()
                except hotrow.FailedPreconditionError as error:
                    print("fork" in str(error))
            sys.exit(7)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        print(status, remote.lookup(1), local.count(), trainer.step())
        """,
        server.target,
        tmp_path / "local",
    )
    assert out == "True\n" * 4 + "7 [3.] 0 True\n"


@pytest.mark.parametrize("ending", ["pass", "raise RuntimeError"])
def test_an_exit_saves_the_steps_of_a_trainer_that_was_not_closed(tmp_path, ending):
    script = start_script(
        f"""
        import sys, threading, hotrow
        store = hotrow.open(sys.argv[1], durability="none")
        table = store.create_table("t", dim=1, init="zeros", optimizer="sgd", lr=1)
        trainer = store.trainer([table], publish_interval=None)
        batch = trainer.prefetch({{"t": [1]}})
        trainer.forward(batch)
        trainer.backward(batch, [[[-2]]])
        trainer.step()

        def poll(trainer):  # It keeps the trainer alive, and is in the library when Python ends.
            while True:
                trainer.stats()

        threading.Thread(target=poll, args=[trainer], daemon=True).start()
        {ending}
        """,
        tmp_path,
    )
    _, err = script.communicate(timeout=120)
    assert script.returncode == (0 if ending == "pass" else 1), err
    with hotrow.open(tmp_path) as store:
        assert store.table("t").lookup([1]).tolist() == [[2]]
        assert store.leases() == []


def is_free(directory):
    """Whether another process can open the store."""
    done = subprocess.run(
        ["hotrow", "status", "--store", directory], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0 or "in use" in done.stderr, done.stderr
    return done.returncode == 0


def test_the_lock_holds_through_a_copy_of_the_directory_and_a_second_open(tmp_path):
    directory = tmp_path / "store"
    with hotrow.open(directory, memory="16MiB"):
        shutil.copytree(directory, tmp_path / "copy")
        with pytest.raises(hotrow.FailedPreconditionError, match="in use"):
            hotrow.open(directory)
        assert not is_free(directory)
    assert is_free(directory)


def test_the_lock_and_the_record_lock_of_release_0_1_exclude_each_other(tmp_path):
    with (
        hotrow.open(tmp_path, memory="16MiB"),
        (tmp_path / "LOCK").open("r+") as file,
        pytest.raises(BlockingIOError),
    ):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with (tmp_path / "LOCK").open("r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert not is_free(tmp_path)


def test_a_forked_child_neither_releases_the_lock_nor_keeps_it(tmp_path):
    with start_script(
        """
        import os, sys, hotrow
        store = hotrow.open(sys.argv[1], memory="16MiB")
        if os.fork() == 0:
            store.close()
            sys.exit()
        os.wait()
        if os.fork() == 0:
            print("forked", flush=True)
        sys.stdin.read()
        """,
        tmp_path,
        stdin=subprocess.PIPE,
    ) as parent:
        assert parent.stdout.readline() == "forked\n"
        assert not is_free(tmp_path)
        parent.kill()
        parent.wait()
        assert is_free(tmp_path)  # The child lives until its input is closed.


@pytest.mark.parametrize(("parent", "allowed"), [(0o755, 0o700), (0o2775, 0o750)])
def test_new_files_are_their_owners_and_in_a_setgid_folder_its_groups(tmp_path, parent, allowed):
    top = tmp_path / "top"
    before = os.umask(0o022)
    try:
        top.mkdir()
        top.chmod(parent)
        (top / "made").mkdir()
        for name, saves in (("new", top / "saves"), ("made", top / "made")):
            with hotrow.open(top / name, memory="16MiB", checkpoint_dir=saves) as store:
                table = store.create_table("t", dim=1)
                table.assign([1], [[2]])
                store.checkpoint("c")
                table.cache("1MiB", device="cpu").save_hot_keys(top / f"{name}.hot")
                store.export_table(table, top / f"{name}.csv")
    finally:
        os.umask(before)
    modes = {
        path: stat.S_IMODE(path.stat().st_mode) for path in [*top.glob("*"), *top.glob("made/*")]
    }
    assert modes.pop(top / "made") & 0o777 == 0o755
    assert len(modes) > 10
    for path, mode in modes.items():
        assert mode & 0o777 == allowed & (0o777 if path.is_dir() else 0o666), path
