import subprocess

import pytest

from processes import ROOT


@pytest.mark.parametrize(
    ("file", "header", "allowed"),
    [
        ("client/embedded.cc", "server/engine/engine.h", True),
        ("client/store.cc", "server/engine/engine.h", False),
        ("common/a.h", "thrift/conversions.h", False),
        ("server/storage/a.cc", "server/engine/engine.h", False),
        ("client/include/hotrow/a.h", "rocksdb/db.h", False),
        ("python/native/a.cc", "client/session.h", False),
    ],
)
def test_the_check_of_layers_tells_allowed_from_forbidden(tmp_path, file, header, allowed):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f'#include "{header}"\n')
    command = [ROOT / "scripts/check-layers", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode == 0, f"{file}:1:" not in done.stderr) == (allowed, allowed)
