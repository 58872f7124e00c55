"""The bundle's steps, the most informative first."""

import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Step:
    """A command, which runs in the folder of the unpacked files.

    Attributes:
        name: By which it is chosen.
        share: The seconds that are kept for it, whatever the steps before it do.
        command: The program and its arguments.
        proof: Some line of the output must match this. Those that do go in the report.
        default: Whether it runs when no step is named.
        has_kernels: Whether it runs again for each variant of the kernels.
    """

    name: str
    share: float
    command: list[str]
    proof: str
    default: bool = False
    has_kernels: bool = True


_FIGURES = "^(figure|filled) "
_SANITIZER = ["compute-sanitizer", "--target-processes=all", "--error-exitcode=1"]
# Some tests make runtime calls fail on purpose.
_SANITIZER += ["--report-api-errors=no"]


def all_steps(has_ratings: bool, rehearsal: bool, tests: str) -> list[Step]:
    """For a rehearsal the CPU or the emulator stands in for the card, and workloads shrink.

    `tests` is a part of the name of each test that is to run.
    """
    device = "cpu" if rehearsal else "cuda:0"
    python = sys.executable

    def bench(name: str, share: float, *work: str, default: bool = False) -> Step:
        program = "emulated_gpu_bench" if rehearsal else "gpu_bench"
        return Step(name, share, [program, *work], _FIGURES, default)

    def workload(name: str, share: float, work: str) -> Step:
        command = [python, "bench/python/gpu_workloads.py", work, "--device", device, "--profile"]
        small = ["--shrink=500", "--batches=16"] if rehearsal else []
        return Step(name, share, command + small, _FIGURES, default=True)

    def gtest(
        name: str, share: float, program: str, only: str = "*", but: str = "", default: bool = False
    ) -> Step:
        suffix = "/?pu" if rehearsal else "/gpu"
        patterns = [part if tests in part else f"{part}*{tests}*" for part in only.split()]
        chosen = ":".join(pattern + suffix for pattern in patterns) + "-" + ":".join(but.split())
        # Without a GPU, skipped tests still show that the filter finds some.
        proof = r"^\[  (PASSED |SKIPPED) \] [1-9]" if rehearsal else r"^\[  PASSED  \] [1-9]"
        return Step(name, share, [program, f"--gtest_filter={chosen}"], proof, default)

    def pytest(name: str, share: float, files: str, words: str, default: bool = False) -> Step:
        chosen = " and ".join(filter(None, [device.partition(":")[0], words, tests]))
        command = [python, "-m", "pytest", "-p", "pytest_timeout", "-v", "--tb=short", "-rs"]
        # A step that hangs is killed, so all that explains it must be printed as it happens.
        command += ["-s", "-p", "failures_at_once", "-o", "faulthandler_timeout=40"]
        command += [f"tests/python/{file}" for file in files.split()]
        return Step(name, share, [*command, "-k", chosen], r"\d passed", default)

    def sanitized(tool: str, step: Step) -> Step:
        wrapper = [] if rehearsal else [*_SANITIZER, f"--tool={tool}"]
        command = ["env", "HOTROW_SHORT_TESTS=1", *wrapper, *step.command]
        return Step(f"{tool}-{step.name}", step.share, command, step.proof)

    ratings = ["--data", "ratings"] if has_ratings else []
    demo = [python, str(Path(__file__).with_name("demo.py")), device, *ratings]
    versions = "import hotrow, torch; print('torch', torch.__version__, torch.cuda.is_available())"
    card = bench("card", 15, "card", "limits").command
    # Under a sanitizer the others take too long, or too much memory.
    short_cache = "CacheDeviceTest.* GpuCacheTest.* *ServingTest.* RowMath*"
    short_trainer = "GpuTrainerTest.* HostTierTest.* QueuedStepTest.* RandomCallsTest.*"
    too_much = "*HitsNearly* *4GiB* *CannotOpen* *TheCard* *AllOtherMemory* *TooLate* *ForNothing*"
    racy = "*EveryWidth* *MergesRepeats* *NoEarlierCopy* *EveryDtype*"
    short_python = "not same_loss and not fit and not another_library"
    return [
        Step("card", 10, card, "^(card:|GPU:|figure) ", default=True, has_kernels=False),
        gtest("test-kernels", 15, "train_device_test", default=True),
        Step(
            "demo", 30, demo, "^(Read|Generated|held-out|trainer 0|device|the same)", default=True
        ),
        Step("torch", 15, [python, "-c", versions], "^torch ", default=True, has_kernels=False),
        workload("bench-sgd", 30, "sgd"),
        bench("bench-request", 10, "request", default=True),
        bench("bench-lookup", 18, "lookup", default=True),
        pytest("clicks", 45, "test_devices.py", "same_loss", default=True),
        pytest("test-python", 35, "test_devices.py", "not same_loss", default=True),
        pytest("test-borrowing", 15, "test_torch_borrowing.py", "", default=True),
        pytest("test-ddp", 40, "test_torch_ranks.py", "", default=True),
        workload("bench-pooled", 25, "pooled"),
        workload("bench-adam", 40, "adam"),
        workload("bench-request-torch", 12, "request"),
        workload("bench-lookup-torch", 13, "lookup"),
        workload("bench-sgd-cached", 45, "sgd_cached"),
        workload("bench-adam-cached", 55, "adam_cached"),
        pytest("test-formats", 30, "test_formats.py test_tensor_reader.py", ""),
        pytest("test-matches", 20, "test_torch_matches.py", ""),
        gtest("test-cache", 140, "cache_test"),
        gtest("test-trainer", 90, "train_test", but="RankProcesses*"),
        Step("test-nccl", 10, bench("", 0, "nccl").command, "^NCCL: ", has_kernels=False),
        gtest("test-ranks", 130, "train_test", "RankProcesses*"),
        sanitized("memcheck", gtest("kernels", 60, "train_device_test")),
        sanitized("memcheck", gtest("cache", 120, "cache_test", short_cache, too_much)),
        sanitized("memcheck", gtest("trainer", 60, "train_test", short_trainer, too_much)),
        sanitized("memcheck", pytest("python", 90, "test_devices.py", short_python)),
        sanitized("racecheck", gtest("kernels", 60, "train_device_test", "*RandomBatches*")),
        sanitized("racecheck", gtest("cache", 30, "cache_test", racy)),
        sanitized("synccheck", gtest("cache", 30, "cache_test", racy)),
        bench("bench-hits", 60, "hits", "read-through"),
        bench("bench-shapes", 60, "shapes"),
        bench("bench-sgd-cpp", 120, "sgd", "sgd-cached"),
    ]
