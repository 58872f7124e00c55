"""The limits of a cgroup, as a process with a mount namespace of its own is shown them."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from processes import ROOT, run


def container(cores, memory):
    """A command that runs what follows it."""
    mounts = Path("/proc/self/mountinfo").read_text()
    points = re.findall(r"^(?:\S+ ){4}(\S+) .* - cgroup2? ", mounts, re.M)
    steps = [
        f"mount -t tmpfs none {point} && echo {cores}00000 100000 > {point}/cpu.max"
        f" && echo {memory} > {point}/memory.max"
        for point in map(shlex.quote, points)
    ]
    command = ["unshare", "-Urm", "sh", "-c", " && ".join([*steps, 'exec "$@"']), "sh"]
    if not points or subprocess.run([*command, "true"], check=False).returncode != 0:
        pytest.skip("needs a mounted cgroup file system and user namespaces")
    return command


@pytest.mark.parametrize("packaged", [False, True])
def test_a_server_fits_its_budget_to_the_container(tmp_path, packaged):
    serve = [*container(1, 1 << 30), "hotrow", "serve", "--data-dir", tmp_path / "d"]
    serve.append("--listen=127.0.0.1:0")
    if packaged:
        serve += ["--config", ROOT / "packaging/hotrow.toml", "--http=127.0.0.1:0"]
    done = subprocess.run(
        [*serve, "--memory=1GiB"], capture_output=True, text=True, timeout=60, check=False
    )
    assert done.returncode == 2
    assert "at most 872 MiB" in done.stderr
    assert not (tmp_path / "d").exists()
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            target = server.stdout.readline().split()[-1]
            assert re.search(r"memory budget +512 MiB", run("hotrow", "status", "--store", target))
        finally:
            server.kill()


def test_the_library_counts_the_containers_cores_and_memory(tmp_path):
    script = """if True:
        import os, sys, hotrow, pytest
        def threads_of(name, **options):
            before = len(os.listdir("/proc/self/task"))
            with hotrow.open(f"{sys.argv[1]}/{name}", **options):
                return len(os.listdir("/proc/self/task")) - before
        store = hotrow.open(sys.argv[1] + "/first")
        assert store.status()["memory_budget_bytes"] == 512 << 20
        assert threads_of("default") == threads_of("one", threads=1) < threads_of("two", threads=2)

        table = store.create_table("t", dim=1, optimizer="sgd")
        os.environ["LOCAL_WORLD_SIZE"] = "2"
        for too_large in (
            lambda: hotrow.open(sys.argv[1] + "/large", memory="1GiB"),
            lambda: table.cache("1GiB", device="cpu"),
            lambda: store.trainer([table], "512MiB", device="cpu"),
        ):
            with pytest.raises(hotrow.InvalidArgumentError, match="container"):
                too_large()
        table.cache(device="cpu")
        store.trainer([table], device="cpu")
        """
    run(*container(1, 1 << 30), sys.executable, "-c", script, tmp_path)
