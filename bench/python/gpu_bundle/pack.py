"""Packs a finished build into a bundle. scripts/gpu-bundle builds, and then calls this."""

import argparse
import lzma
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from gpu_bundle.manifest import ARCHIVE, KERNEL_LIBRARY, Manifest

ROOT = Path(__file__).resolve().parents[3]
LIMIT_BYTES = 64 << 20  # Of the bundle and the checkout together.
SOURCES = ["bench/python/gpu_workloads.py", "examples/python", "pyproject.toml", "tests/python"]
PACKAGES = ("nanobind-backend", "pytest")  # The starts of their lines among the requirements.

# The driver is loaded into our processes and needs the host's C library.
C_LIBRARY = re.compile(r"ld-linux|lib(c|dl|m|pthread|resolv|rt)\.so")
# torch and NCCL may need a newer one than ours, so these are kept apart, for older hosts only.
CXX_LIBRARY = re.compile(r"lib(stdc\+\+|gcc_s)\.so")

LAUNCHER = """#!/usr/bin/env python3
from gpu_bundle.run import main

main()
"""


def output_of(*command: str | Path) -> str:
    """Of a command that must succeed."""
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def copy(source: Path, target: Path) -> Path:
    """A file or a folder, with the contents of its links and without bytecode."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, target)
    return target


def add_libraries(binaries: list[Path], files: Path) -> None:
    """Adds what they load, renamed so that neither the host's Python nor we get the other's."""
    needed = {
        name: Path(path)
        for binary in binaries
        for name, path in re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", binary))
        if not C_LIBRARY.match(name) and name != KERNEL_LIBRARY
    }
    for name in list(filter(CXX_LIBRARY.match, needed)):
        real = needed.pop(name).resolve()
        copy(real, files / "cxx" / real.name)
        if real.name != name:
            (files / "cxx" / name).symlink_to(real.name)
    libraries = [copy(path, files / "lib" / f"hotrow-{name}") for name, path in needed.items()]
    renames = [word for name in needed for word in ("--replace-needed", name, f"hotrow-{name}")]
    output_of("strip", *binaries)
    for binary in [*binaries, *libraries]:
        output_of("patchelf", "--remove-rpath", binary)
        output_of("patchelf", *renames, binary)
    for library in libraries:
        output_of("patchelf", "--set-soname", library.name, library)


def add_kernel_sources(build: Path, target: Path) -> list[str]:
    """Adds the .cu files, and the headers that nvcc does not bring. Returns the former."""
    read: set[Path] = set()
    for depfile in (build / "client/cuda").glob("*.cu.o.d"):
        words = depfile.read_text().split(":", 1)[1].replace("\\\n", " ").split()
        paths = [(depfile.parent / word).resolve() for word in words]
        if paths[0].exists():  # An old build keeps the lists of sources that are gone.
            read.update(paths)
    ours = [path.relative_to(ROOT) for path in read if path.is_relative_to(ROOT)]
    for path in ours:
        copy(ROOT / path, target / path)
    for path in read:
        if "absl" in path.parts:
            copy(path, target.joinpath("include", *path.parts[path.parts.index("absl") :]))
    return sorted(str(path) for path in ours if path.suffix == ".cu")


def add_python(build: Path, version: str, site: Path) -> list[Path]:
    """Adds hotrow and what its tests need, but for torch and NumPy. Returns hotrow's module."""
    requirements = (ROOT / "tests/python/requirements.txt").read_text().splitlines()
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--only-binary=:all:"]
    wanted = [line for line in requirements if line.startswith(PACKAGES)]
    output_of(*pip, "--python-version", version, "--target", site, *wanted)
    return list(copy(build / "python/hotrow", site / "hotrow").glob("*.so"))


def write_archive(files: Path, archive: Path) -> None:
    """The programs share most of their code, which a large dictionary stores once."""
    filters = [
        {"id": lzma.FILTER_X86},
        {"id": lzma.FILTER_LZMA2, "preset": 2, "dict_size": 64 << 20},
    ]
    with (
        lzma.open(archive, "wb", filters=filters) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as tar,
    ):
        tar.add(files, ".")


def pack(arguments: argparse.Namespace) -> None:
    """Fills the bundle's folder."""
    build, bundle = arguments.build, arguments.bundle
    with tempfile.TemporaryDirectory() as directory:
        files = Path(directory)
        binaries = [copy(build / "bin" / name, files / "bin" / name) for name in arguments.programs]
        binaries += add_python(build, arguments.python, files / "site")
        add_libraries(binaries, files)
        copy(arguments.etcd, files / "bin/etcd")  # It loads only the C library.
        copy(build / "client/cuda" / KERNEL_LIBRARY, files / "kernels" / KERNEL_LIBRARY)
        kernel_sources = add_kernel_sources(build, files / "source")
        for source in SOURCES:
            copy(ROOT / source, files / source)
        if arguments.data:
            copy(arguments.data, files / "ratings")
        write_archive(files, bundle / ARCHIVE)

    copy(Path(__file__).parent, bundle / "gpu_bundle")
    (bundle / "run").write_text(LAUNCHER)
    (bundle / "run").chmod(0o755)
    commit = output_of("git", "-C", ROOT, "describe", "--always", "--dirty").strip()
    # The command begins "nvcc -ccbin COMPILER", and the host has its own of both.
    nvcc_options = (build / "nvcc-command").read_text().split(";")[3:]
    Manifest(commit, arguments.python, nvcc_options, kernel_sources, bool(arguments.data)).write(
        bundle
    )


def main() -> None:
    """Packs, and fails if the result is too large to travel with the checkout."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--bundle", type=Path, required=True)
    parser.add_argument("--python", required=True)
    parser.add_argument("--etcd", type=Path, required=True)
    parser.add_argument("--data", type=Path)
    parser.add_argument("programs", nargs="+")
    arguments = parser.parse_args()
    pack(arguments)

    listed = output_of("git", "-C", ROOT, "ls-files", "-z", "-co", "--exclude-standard")
    checkout = {ROOT / name for name in listed.split("\0")}
    own = set(arguments.bundle.resolve().rglob("*"))
    own_bytes, all_bytes = (
        sum(map(os.path.getsize, filter(os.path.isfile, paths))) for paths in (own, own | checkout)
    )
    sizes = f"{own_bytes / 2**20:.1f} MiB, and {all_bytes / 2**20:.1f} MiB with the checkout"
    if all_bytes >= LIMIT_BYTES:
        sys.exit(f"error: the bundle takes {sizes}, but the limit is {LIMIT_BYTES >> 20} MiB")
    print(f"{arguments.bundle} takes {sizes}.")


if __name__ == "__main__":
    main()
