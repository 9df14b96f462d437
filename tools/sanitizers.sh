# shellcheck shell=bash
# Sourced by ./dev, for the builds that need Clang.

source tools/setup.sh

# build_with NAME SANITIZERS TARGET...
build_with() {
  local clang
  clang=$(compgen -c clang++ | grep -E '^clang\+\+(-[0-9]+)?$' | sort -V | tail -n 1) || {
    say "this needs Clang 16 or later, with its runtime: apt-get install clang-19 libclang-rt-19-dev"
    exit 1
  }
  [[ -e build/$1/build.ninja ]] || cmake -S . -B "build/$1" -G Ninja --log-level=WARNING \
    -DCMAKE_CXX_COMPILER="$clang" -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DRANKMEM_CLIENT=OFF -DRANKMEM_SIMULATOR=OFF \
    -DCMAKE_CXX_FLAGS="-O1 -gline-tables-only -DNDEBUG -Wno-deprecated-declarations" \
    -DRANKMEM_SANITIZE="$2"
  cmake --build "build/$1" --parallel "$(nproc)" --target "${@:3}"
}

# The system's Protobuf does not mark its containers for ASan.
export ASAN_OPTIONS=detect_container_overflow=0

# A relay has no standard error, so reports go to files.
sanitize_processes() {
  local reports=$PWD/build/asan/reports
  rm -rf "$reports" && mkdir "$reports"
  python -m rankmem._build
  RANKMEM_EXECUTABLE=$PWD/build/asan/bin/rankmem ASAN_OPTIONS=$ASAN_OPTIONS:log_path=$reports/asan \
    UBSAN_OPTIONS=log_path=$reports/ubsan \
    pytest --numprocesses 2 --dist loadgroup tests/faults tests/e2e/test_replay.py
  ! grep -r "" "$reports"
}

sanitize() {
  local test
  build_with asan address,undefined aggregator_test probe_test threads_test transport_test rankmem
  for test in aggregator probe threads transport; do "build/asan/bin/${test}_test" --gtest_brief=1; done
  sanitize_processes
  build_with tsan thread threads_test
  build/tsan/bin/threads_test --gtest_brief=1
}

# All kinds run side by side. What they find is left in build/fuzz.
fuzz() {
  local kind fuzzer pids=() status=0
  build_with fuzzers address,undefined,fuzzer-no-link batch_fuzzer file_fuzzer
  python tests/fuzz/seeds.py build/fuzz
  for kind in batch recording pickle timeline chrome; do
    fuzzer=build/fuzzers/bin/$([[ $kind == batch ]] && echo batch || echo file)_fuzzer
    "$fuzzer" -max_total_time="${1-600}" -timeout=30 -print_final_stats=1 \
      -artifact_prefix="build/fuzz/$kind-" "build/fuzz/$kind" 2>"build/fuzz/$kind.log" &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid" || status=1; done
  grep -HE 'number_of_executed_units|^SUMMARY' build/fuzz/*.log
  return $status
}
