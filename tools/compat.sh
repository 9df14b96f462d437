#!/usr/bin/env bash
# Installs rankmem as a user would, each time into a fresh environment outside the checkout, and runs
# the main job there. The arguments choose among: oldest newest conda git glibc.
set -euo pipefail
source tools/packages.sh

export PIP_ROOT_USER_ACTION=ignore
checkout=$PWD
wheel=$(echo "$checkout"/dist/rankmem-*.whl)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# train ENVIRONMENT REQUIREMENT
train() {
  local before
  before=$("$1/bin/python" -m pip freeze)
  "$1/bin/python" -m pip install --quiet "$2"
  [[ $("$1/bin/python" -m pip freeze | grep -v '^rankmem') == "$before" ]] || { say "other packages have changed" && exit 1; }
  (
    cd "$1"
    export PATH=$1/bin:$PATH RANKMEM_DATA_DIR=$1/data RANKMEM_CACHE_DIR=$1/cache GLOO_SOCKET_IFNAME=lo
    rankmem doctor --build-probe
    python "$checkout/tests/programs/main_job.py"
  )
  rm -rf "$1"
}

# with_pypi_torch PYTHON TORCH REQUIREMENT
with_pypi_torch() {
  make_conda_environment "$scratch/pypi" "python=$1" pip
  "$scratch/pypi/bin/python" -m pip install --quiet --no-compile "$2" numpy
  train "$scratch/pypi" "$3"
}

try_oldest() { with_pypi_torch 3.11 'torch==2.8.*' "$wheel"; }

try_newest() { with_pypi_torch 3.14 torch "$wheel"; }

try_conda() {
  make_conda_environment "$scratch/conda" pytorch-cpu cxx-compiler numpy pip
  train "$scratch/conda" "$wheel"
}

# This one compiles the last commit, against the system's libraries.
try_git() { with_pypi_torch 3.12 'torch==2.11.*' "git+file://$checkout"; }

# The wheel's executable, with only its own libraries and those of a real glibc 2.28.
try_glibc() {
  local old loader native=$scratch/wheel/rankmem/_native
  old=$(echo "$checkout"/build/wheel/toolchain/*/sysroot/lib64)
  python3 -m zipfile --extract "$wheel" "$scratch/wheel"
  loader=("$old"/ld-linux*.so.* --inhibit-cache --library-path "$old")
  if "${loader[@]}" --list "$native/bin/rankmem" | grep '=>' | grep -vF -e "$old" -e "$native"; then exit 1; fi
  "${loader[@]}" "$old/libc.so.6" | sed -n 1p
  LD_BIND_NOW=1 "${loader[@]}" "$native/bin/rankmem" import --data-dir "$scratch/data" --run old tests/fixtures/v1/recording.rankmem
  "${loader[@]}" "$native/bin/rankmem" steps --data-dir "$scratch/data" old
}

(($# > 0)) || set -- glibc oldest newest conda git
for part; do
  say "== $part"
  "try_$part"
done
