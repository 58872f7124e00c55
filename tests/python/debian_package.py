"""Installs the C++ library and the server as users do. These tests need the package in dist/."""

import os
import re
import subprocess

import pytest

from processes import DIST, ROOT, run

PROJECT, PROGRAM = re.findall(
    r"```(?:cmake|cpp)\n(.*?)```", (ROOT / "docs/installing.md").read_text(), re.S
)

# Run with a network of its own, and with a root whose changes vanish with it. There is no systemd
# here, so this does what the unit says, and waits for the word that systemd would wait for.
INSTALL_AND_SERVE = r"""
ip link set lo up
mkdir changes && mount -t tmpfs tmpfs changes
for top in etc usr var; do
  mkdir changes/$top changes/$top.work
  mount -t overlay overlay -o lowerdir=/$top,upperdir=changes/$top,workdir=changes/$top.work /$top
done
mount -t tmpfs tmpfs /run
dpkg --install "$1"
unit=/lib/systemd/system/hotrow.service
if command -v systemd-analyze; then systemd-analyze verify $unit 2>&1 | (! grep hotrow); fi

python3 - $(sed -n 's/^\(User\|ExecStart\)=//p' $unit) <<'EOF'
import os, socket, subprocess, sys
notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
notices.bind("\0notices")
notices.settimeout(60)
environment = {"NOTIFY_SOCKET": "@notices"}
with subprocess.Popen(sys.argv[2:], user=sys.argv[1], env=environment, cwd="/") as server:
    try:
        assert notices.recv(100) == b"READY=1"
        subprocess.run(["sh", "-ec", '''
            cmake -S . -B build && cmake --build build && build/app
            ldd build/app
            curl -sS --noproxy '*' 127.0.0.1:9770/readyz'''], check=True)
    finally:
        server.terminate()
sys.exit(server.returncode)
EOF

echo '# edited' >>/etc/hotrow/hotrow.toml
hotrow checkpoint create inside --store /var/lib/hotrow
dpkg --install "$1"
grep edited /etc/hotrow/hotrow.toml
test -d /var/lib/hotrow.checkpoints/inside.checkpoint
hotrow checkpoint verify inside --store /var/lib/hotrow
hotrow get items 42 --store /var/lib/hotrow
dpkg --purge hotrow
test ! -e /usr/bin/hotrow -a -e /var/lib/hotrow/CATALOG
"""


@pytest.fixture
def application(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "app.cc").write_text(PROGRAM)
    return tmp_path


def test_the_package_serves_and_a_program_builds_against_it(application):
    isolated = ["unshare", "--mount", "--net"]
    if subprocess.run([*isolated, "true"], check=False).returncode != 0:
        pytest.skip("a package can be installed without a trace only by root")
    (package,) = DIST.glob("hotrow_*.deb")
    environment = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
    script = ["bash", "-ec", INSTALL_AND_SERVE, "-", package]
    output = run(*isolated, *script, cwd=application, env=environment)
    assert all(text in output for text in ("\n0.5 -1\n", "\nready\n", "\n42\t0.5,-1\n"))
    assert re.search(r"libhotrow.so.* => (/usr)?/lib/", output)


def test_an_installation_under_any_prefix_can_be_moved_and_used(application):
    run("cmake", "--install", ROOT / "build", "--prefix", application / "first")
    os.rename(application / "first", application / "moved")
    assert str(ROOT) not in "".join(p.read_text() for p in application.glob("moved/**/*.cmake"))
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={application}/moved", cwd=application)
    run("cmake", "--build", "build", cwd=application)
    assert run("build/app", "store", cwd=application) == "0.5 -1\n"
    assert run("moved/bin/hotrow", "get", "items", "42", "--store=store", cwd=application)
