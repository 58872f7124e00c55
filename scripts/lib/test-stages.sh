# shellcheck shell=bash
# The stages of scripts/test, which sets `tier` to quick, default or full. Source it after setup.sh.
# shellcheck disable=SC2154  # The variables of those two.

checked_options=(-DHOTROW_TESTS=ON -DHOTROW_WERROR=ON)
background= # The process group of in_background.
launcher=() # A command under which CTest runs.

prepare_tests() {
  local packages=("${test_packages[@]}" clang-format clang-tidy curl git iproute2 jq libhiredis-dev
                  openssl shellcheck)
  [[ $(uname -m) != x86_64 ]] || packages+=(g++-aarch64-linux-gnu)
  install_packages "${packages[@]}"
  need_etcd
  need_promtool
  need_python
  # Only the stage `kernels` compiles for every architecture.
  CUDAARCHS=$(local_architectures)
  # torch's idle threads would otherwise spin on the cores that other tests need.
  export CUDAARCHS OMP_WAIT_POLICY=passive PATH=$root/build/bin:$PATH
}

# in_background COMMAND...: it ends with this script at the latest.
in_background() {
  set -m # Gives it a process group, to be ended as one, and leaves SIGINT as it is.
  "$@" </dev/null &
  set +m
  background=$!
}

clean_up() {
  [[ -z $background ]] || kill -- "-$background" 2>/dev/null || true
  rm -rf "$results"
}

# tests_beyond TIER: prints a pattern for the tests that tests/tiers.txt leaves out of TIER, or
# with `sanitized` out of the default tier's sanitizer stages.
tests_beyond() {
  local -A later=([quick]='sanitized|default|full' [sanitized]='default|full' [default]=full [full]=none)
  { echo '^$' && sed -nE "s/^(${later[$1]}) //p" tests/tiers.txt; } | paste -sd '|'
}

# run_ctest DIR LEFT_OUT [OPTION...]
run_ctest() {
  "${launcher[@]}" ctest --test-dir "$1" -j "$(nproc)" --output-on-failure --no-tests=error -E "${@:2}"
}

# run_pytest PACKAGE_FOLDER LEFT_OUT [ARGUMENT...]
run_pytest() {
  PYTHONPATH=$root/$1:$root/tests/python "$python" -m pytest -q -p tiers --leave-out "${@:2}"
}

configure_release() {
  configure build "${checked_options[@]}" "${python_options[@]}" -DHOTROW_BENCHMARKS=ON \
    "-DCMAKE_CUDA_ARCHITECTURES=$CUDAARCHS"
}

stage_build() {
  configure_release
  if [[ $tier == full ]]; then build build all mutants; else build build; fi
}

# In a run of all stages it is over, and must not be touched while the other lane uses it.
need_build() {
  if [[ -e $results/build ]]; then
    grep -q ' passed in ' "$results/build" || fail "the build has failed"
  else
    stage_build
  fi
}

stage_release() {
  need_build
  run_ctest build "$(tests_beyond "$tier")"
}

python_tests() {
  local status=0 left_out
  left_out=$(tests_beyond "$tier")
  run_pytest build/python "$left_out" || status=1
  run_pytest build/python-emulated "$left_out" tests/python/emulated_gpu.py || status=1
  return "$status"
}

stage_python() {
  need_build
  python_tests
}

stage_style() {
  local status=0
  find bench cli client common examples python server tests thrift -regextype posix-extended \
    -regex '.*\.(h|cc|cu|cuh)' -print0 | xargs -0 clang-format --dry-run --Werror || status=1
  find .ci scripts packaging/debian/p* -type f -print0 | xargs -0 shellcheck --external-sources ||
    status=1
  scripts/check-layers || status=1
  "$python" -m ruff format --check --quiet || status=1
  "$python" -m ruff check --quiet || status=1
  "$python" -m mypy || status=1
  return "$status"
}

stage_tidy() { nice scripts/tidy; }

# Installs the package as users do, each time into a clean environment outside the checkout.
stage_install() {
  # Not dist/, where these would pass for packages that serve every GPU. Only full's wheel does.
  local -x HOTROW_DIST=$root/build/dist
  # pip would call the compiler g++, and ccache would not know it for the release stage's.
  local -x CXX=${CXX:-c++}
  local architectures=$CUDAARCHS
  [[ $tier != full ]] || architectures=
  CUDAARCHS=$architectures scripts/wheel -C cmake.define.HOTROW_WERROR=ON
  scripts/deb
  run_pytest build/dist "$(tests_beyond "$tier")" --noconftest tests/python/{installing,debian_package}.py
}

# Only these files hold code that differs between processors. The libraries' headers do not.
stage_arm() {
  [[ $(uname -m) == x86_64 ]] || return 0
  local file
  for file in common/row_ops.cc common/row_cache/*.cc client/train/cpu_sums.cc server/storage/directory.cc; do
    with_ccache ccache aarch64-linux-gnu-g++ -std=c++20 -O1 -ffp-contract=off -Wall -Werror -I. \
      -Icommon/include -Iclient/include -idirafter /usr/include -c "$file" -o build/arm.o
  done
}

# sanitized DIR SANITIZERS LEFT_OUT: the parts that have threads, and those that read users' input.
# They run several times slower, so only full has all of their tests.
sanitized() {
  local programs=(client_test cluster_test common_test emulated_cache_test emulated_train_test
                  examples_test fuzz_test security_test server_test train_test transfer_test)
  # Each batch of files instruments the same templates again, so here the batches are larger.
  configure "$1" "${checked_options[@]}" -DHOTROW_CUDA=OFF "-DHOTROW_SANITIZE=$2" \
    -DCMAKE_UNITY_BUILD_BATCH_SIZE=32
  build "$1" "${programs[@]}"
  # With more random address bits than older sanitizers expect, they fail to start.
  local launcher=(setarch "$(uname -m)" -R) left_out=$3
  "${launcher[@]}" true 2>/dev/null || launcher=()
  [[ $tier == full ]] || left_out+="|$(tests_beyond sanitized)"
  run_ctest "$1" "$left_out" -L "^($(IFS='|' && echo "${programs[*]}"))$"
}

# Here the emulator is so slow that the stress tests take minutes, and their caches may never get to
# refresh a row. They run in the release and tsan stages. Of the examples, only the parser is wanted.
stage_asan() {
  UBSAN_OPTIONS=print_stacktrace=1 \
    sanitized build-asan address,undefined '^StressTest\.|^Demo\.|^InferenceExample\.'
}

stage_tsan() {
  TSAN_OPTIONS="halt_on_error=1 suppressions='$root/tests/tsan-suppressions.txt'" \
    sanitized build-tsan thread '^Demo\.|^InferenceExample\.'
}

stage_kernels() { scripts/kernel-report; }

stage_bundle() { scripts/rehearse-gpu-bundle; }

stage_systems() { scripts/test-systems; }

run_quick_tests() {
  stage_build
  local log=build/quick-python.log status=0
  in_background python_tests >"$log" 2>&1
  run_ctest build "$(tests_beyond quick)" --progress || status=1
  wait "$background" || status=1
  cat "$log"
  return "$status"
}

# programs_with PATTERN: the test programs that had such a test when they were last built.
programs_with() {
  ctest --test-dir build --show-only=json-v1 -R "$1" |
    jq -r '[.tests[].properties[]? | select(.name == "LABELS").value[]] | unique[]'
}

# cxx_tests_in PATH...: prints SUITE.NAME for each test in their sources.
cxx_tests_in() {
  grep -rhozP --include='*.cc' --include='*.cu' '\nTEST(_F|_P)?\(\K\w+,\s*\w+' "$@" |
    sed -z 's/,\s*/./' | tr '\0' '\n'
}

# run_cxx_tests PATTERN: builds only the programs that have such tests, unless one of them is new.
run_cxx_tests() {
  local built test programs
  built=$(ctest --test-dir build -N -R "$1")
  for test in $(cxx_tests_in tests | grep -E -- "$(sed -E 's,^.*/([A-Z]\w*\.),\1,;s,/.*,,' <<<"$1")"); do
    [[ $built != *"$test"* ]] || continue
    build build || return
    break
  done
  mapfile -t programs < <(programs_with "$1")
  ((${#programs[@]} > 0)) || return 0
  found=true
  build build "${programs[@]}" && run_ctest build '^$' -R "$1"
}

# run_python_tests NAME: of a file or of a test, or both as pytest prints them.
run_python_tests() {
  local name=${1#tests/python/} file function package status=0
  function=${name##*::} function=${function%%\[*}
  for file in tests/python/test_*.py tests/python/emulated_gpu.py; do
    [[ $name != *::* || ${file##*/} == *"${name%%::*}"* ]] || continue
    [[ ${file##*/} == *"$name"* || $(grep -o '^def test_\w*' "$file") == *"$function"* ]] || continue
    found=true package=python
    [[ $file != */emulated_gpu.py ]] || package=python-emulated
    build build "hotrow_${package/-/_}" hotrow_cli &&
      run_pytest "build/$package" '^$' "$file" -k "${name##*::}" || status=1
  done
  return "$status"
}

# Runs the tests of each name, whatever their tiers.
run_named_tests() {
  local name found sources unknown=() status=0
  configure_release
  for name in "$@"; do
    found=false
    mapfile -t sources < <(find tests -name '*_test.cc' -name "$(basename "$name" .cc).cc")
    if grep -rqE "hotrow_test\(${name//[^a-z_]/-}\b" tests; then
      found=true
      build build "$name" && run_ctest build '^$' -L "^$name$" || status=1
    elif ((${#sources[@]} > 0)); then
      run_cxx_tests "$(cxx_tests_in "${sources[@]}" | sed 's/\..*/\\./' | sort -u | paste -sd '|')" || status=1
    else
      [[ $name =~ test_|\.py ]] || run_cxx_tests "$name" || status=1
      run_python_tests "$name" || status=1
    fi
    "$found" || unknown+=("$name")
  done
  ((${#unknown[@]} == 0)) ||
    fail "no test has these names: ${unknown[*]@Q}. Those of installing are \`scripts/test install\`."
  return "$status"
}
