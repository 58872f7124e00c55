"""Lookups of 1,024 keys from a server, from Python and from C++ in the same thread.

Usage: lookups.py TARGET ROWS SHRINK LIBRARY, where LIBRARY is built from native_lookups.cc and the
table "t" has the keys from 0 up to ROWS. It prints records as JSON.
"""

import ctypes
import json
import sys

import numpy as np

import hotrow
from race import comparison, race, timed

BATCH = 1024


def main() -> None:
    """Races the two in many short turns, as the difference is small beside the noise."""
    target, rows, shrink, library = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
    table = hotrow.open(target).table("t")
    keys = np.random.default_rng(1).integers(0, rows, (500 // shrink, BATCH))
    batches = list(keys)
    out = np.empty((BATCH, table.dim), np.float32)
    native = ctypes.CDLL(library)

    def from_cpp() -> None:
        arrays = (ctypes.c_void_p(array.ctypes.data) for array in (keys, out))
        if not native.LookUpBatches(target.encode(), len(batches), BATCH, *arrays):
            raise RuntimeError("a lookup from C++ failed")

    def from_python() -> None:
        for batch in batches:
            table.lookup(batch)

    seconds = race([timed(from_python), timed(from_cpp)], rounds=61)
    np.testing.assert_array_equal(out, table.lookup(batches[-1]))
    np.testing.assert_array_equal(out[:, 0], batches[-1])
    record = comparison("lookup from Python", "the same from C++", keys.size, seconds, 1 / 1.1)
    micros = [1e6 * each / len(batches) for each in seconds]
    print(json.dumps([record | {"note": "{:.1f} and {:.1f} us a call".format(*micros)}]))


if __name__ == "__main__":
    main()
