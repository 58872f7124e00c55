# shellcheck shell=bash
# Shared by the scripts: installs missing packages and builds. Source it; do not run it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

mapfile -t build_packages <"$root/cmake/debian-packages.txt"
# shellcheck disable=SC2034  # Used by the scripts that source this file.
test_packages=(libboost-context-dev libgmock-dev libgtest-dev)

say() { printf '== %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# install_packages [PACKAGE...]: installs what is missing of the build's packages and of these.
install_packages() {
  local wanted=("${build_packages[@]}" "$@") missing=() package sudo=()
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu. Assuming that the likes of these are installed: ${wanted[*]}"
    return
  fi
  for package in "${wanted[@]}"; do
    if [[ $(dpkg-query -W -f='${db:Status-Status}\n' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0

  say "Installing missing packages with apt-get: ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "installing needs root or sudo; install them and run again"
    sudo=(sudo)
  fi
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# unpack_program PROGRAM PACKAGE: puts PROGRAM on the PATH. Installing Debian's package would start a
# system service, so it is only unpacked.
unpack_program() {
  local program=$1 package=$2 peers=$root/build/peers
  ! command -v "$program" >/dev/null || return 0
  if [[ ! -x $peers/bin/$program ]]; then
    command -v apt-get >/dev/null || fail "this needs $program on the PATH"
    say "There is no $program on the PATH. Unpacking the package $package into build/peers/"
    local work=$peers/$package
    rm -rf "$work"
    mkdir -p "$work/lists/partial" "$peers/bin"
    # If the system's package lists are missing or old, fetch a private set, which needs no root.
    local own_lists=(-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work")
    (
      cd "$work" || exit
      apt-get download -qq "$package" 2>/dev/null ||
        { apt-get "${own_lists[@]}" update -qq && apt-get "${own_lists[@]}" download -qq "$package"; }
    ) >&2 || fail "cannot download $package; put $program on the PATH"
    dpkg-deb -x "$work/$package"_*.deb "$work/files"
    mv "$work/files/usr/bin/$program" "$peers/bin/"
    rm -rf "$work"
  fi
  export PATH=$peers/bin:$PATH
}

need_etcd() { unpack_program etcd etcd-server; }

# Newer releases of Debian give it a package of its own.
need_promtool() {
  local package=prometheus
  [[ -z $(apt-cache search --names-only '^promtool$' 2>/dev/null) ]] || package=promtool
  unpack_program promtool "$package"
}

# need_python: makes build/venv, with torch and the tools, unless it is up to date. It takes 6 GB.
need_python() {
  local venv=$root/build/venv requirements=$root/tests/python/requirements.txt
  python=$venv/bin/python
  # shellcheck disable=SC2034  # Used by the scripts that source this file.
  python_options=(-DHOTROW_PYTHON=ON "-DPython_EXECUTABLE=$python")
  # Without a cache of bytecode, each process that imports torch spends ten seconds compiling it.
  unset PYTHONDONTWRITEBYTECODE
  export PYTHONPYCACHEPREFIX=$root/build/bytecode
  ! cmp -s "$requirements" "$venv/requirements.txt" || return 0
  need_python_headers
  say "Installing torch and the Python tools into build/venv/"
  python3 -m venv "$venv"
  "$python" -m pip install -q --no-compile -r "$requirements" >&2
  cp "$requirements" "$venv/"
}

need_python_headers() {
  python3 -c 'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' \
    2>/dev/null || install_packages python3-dev python3-venv
}

# configure DIR [CMAKE_OPTION...]: prepares the build folder DIR, relative to the repository.
configure() {
  local dir=$1
  shift
  cmake -S "$root" -B "$root/$dir" -G Ninja --log-level=NOTICE "$@" >&2
}

# build DIR [TARGET...]
build() {
  local dir=$1
  shift
  say "Building in $dir/"
  # Relative paths let ccache serve one checkout from the build of another.
  CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1 ninja -C "$root/$dir" -j "$(nproc)" "$@" >&2
}
