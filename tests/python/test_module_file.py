"""What lets the package live beside any torch, or none."""

import importlib.util

import hotrow
from processes import run, run_script

MODULE = importlib.util.find_spec("hotrow._native").origin


def test_the_module_exports_only_its_entry_point_and_needs_no_torch_or_cuda_library():
    assert run("nm", "--dynamic", "--defined-only", "--just-symbols", MODULE) == "PyInit__native\n"
    needed = [line for line in run("readelf", "--dynamic", MODULE).splitlines() if "NEEDED" in line]
    assert any("rocksdb" in line for line in needed)
    assert [n for n in needed if any(w in n for w in ("torch", "c10", "libcuda", "nccl"))] == []


def test_torch_is_optional(tmp_path):
    out = run_script(
        """
        import sys
        sys.modules["torch"] = None
        import hotrow
        table = hotrow.open(sys.argv[1]).create_table("t", dim=1, init="zeros")
        print(table.cache("1MiB").lookup([1]))
        try:
            import hotrow.torch
        except ImportError as error:
            print(error)
        """,
        tmp_path,
    )
    assert out == "[[0.]]\nhotrow.torch needs PyTorch: pip install torch\n"


def test_the_command_is_of_the_same_release():
    assert hotrow.__version__ in run("hotrow", "--version").split()
