import os
from subprocess import PIPE, Popen

import pytest

import hotrow
from inherited import pytest_configure  # noqa: F401
from processes import CLOCK_VARIABLE, Server


@pytest.fixture
def stall_free_clock(monkeypatch):
    """For the processes that the test starts afterwards. See "Time in tests" in docs/testing.md."""
    with Popen(["timekeeper"], stdin=PIPE, stdout=PIPE, text=True) as keeper:
        monkeypatch.setenv(CLOCK_VARIABLE, keeper.stdout.readline().strip())
        yield
        keeper.kill()


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "server") as running:
        yield running


@pytest.fixture
def store(tmp_path):
    with hotrow.open(tmp_path / "store", memory="16MiB") as opened:
        yield opened


@pytest.fixture(params=["embedded", "remote"])
def either_store(request):
    if request.param == "embedded":
        yield request.getfixturevalue("store")
    else:
        with hotrow.open(request.getfixturevalue("server").target) as opened:
            yield opened


@pytest.fixture
def counters(store):
    """Pushing -1 adds 1."""
    return store.create_table("counters", dim=2, init="zeros", optimizer="sgd", lr=1)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Skips "cuda" without a GPU, or fails it if HOTROW_REQUIRE_GPU is set."""
    torch = pytest.importorskip("torch")
    if request.param == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        (pytest.fail if "HOTROW_REQUIRE_GPU" in os.environ else pytest.skip)("torch finds no GPU")
    return torch.device("cuda", 0)
