"""Unpacks the bundle on its host, and sets up the environment that its programs need."""

import contextlib
import ctypes
import os
import re
import sys
import tarfile
from pathlib import Path

from gpu_bundle.manifest import ARCHIVE

_CUDA_HOME = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


def unpack(bundle: Path, files: Path) -> None:
    """Into the empty folder `files`."""
    with tarfile.open(bundle / ARCHIVE) as tar:
        # Older Pythons take no filter as an argument, and newer ones warn without one.
        tar.extraction_filter = lambda member, _: member
        tar.extractall(files)
    # NCCL is too large to bring. torch's comes first, and the loader's last.
    folders = [*(Path(entry, "nvidia/nccl/lib") for entry in sys.path), _CUDA_HOME / "lib64"]
    for nccl in (folder / "libnccl.so.2" for folder in folders):
        if nccl.exists():
            (files / "lib" / nccl.name).symlink_to(nccl.resolve())
            break


def environment(files: Path, rehearsal: bool) -> dict[str, str]:
    """It lacks only the kernels' folder, for `with_kernels` to add."""
    libraries = [files / "lib"]
    if _cxx_version(_hosts_cxx_library()) < _cxx_version((files / "cxx/libstdc++.so.6").resolve()):
        libraries.append(files / "cxx")
    # The ranks of the tests are all on this host, which may have no other interface.
    variables = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_DEBUG": "WARN"}
    variables |= os.environ
    variables |= {
        "LD_LIBRARY_PATH": _search_path(*libraries, os.environ.get("LD_LIBRARY_PATH")),
        "PATH": _search_path(files / "bin", os.environ.get("PATH"), _CUDA_HOME / "bin"),
        "PYTHONPATH": _search_path(
            files / "site", files / "tests/python", os.environ.get("PYTHONPATH")
        ),
        # A host's torch may come without bytecode, and then takes many seconds at each import.
        "PYTHONPYCACHEPREFIX": str(files / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # The host's may not suit our pytest.
    }
    if rehearsal:
        return variables | {"CUDA_VISIBLE_DEVICES": "", "HOTROW_SHORT_TESTS": "1"}
    return variables | {"HOTROW_REQUIRE_GPU": "1", "HOTROW_EXCLUSIVE_GPU": "1"}


def with_kernels(variables: dict[str, str], folder: Path) -> dict[str, str]:
    """The same environment, in which programs take their kernels from `folder`."""
    return variables | {"LD_LIBRARY_PATH": _search_path(folder, variables["LD_LIBRARY_PATH"])}


def _search_path(*folders: Path | str | None) -> str:
    return ":".join(str(folder) for folder in folders if folder)


def _hosts_cxx_library() -> Path:
    with contextlib.suppress(OSError):
        ctypes.CDLL("libstdc++.so.6")
    loaded = re.search(r"/.*libstdc\+\+\.so.*", Path("/proc/self/maps").read_text())
    return Path(loaded[0] if loaded else "")


def _cxx_version(library: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", library.name)]
