#!/usr/bin/env bash
# Makes the wheel in dist/, with conda-forge's compiler and libraries, which are built for old systems.
set -euo pipefail
source tools/packages.sh

toolchain=$PWD/build/wheel/toolchain
make_conda_environment "$toolchain" "${conda_build_packages[@]}" binutils patchelf pip wheel "sysroot_linux-$(uname -m | sed s/x86_//)=2.28" || {
  say "the wheel needs micromamba, mamba or conda on PATH"
  exit 1
}
enter_conda_environment "$toolchain"
export CMAKE_CXX_COMPILER_LAUNCHER=ccache
rm -rf build/wheel/plain dist/*.whl
mkdir -p dist
python -m pip wheel --quiet --wheel-dir build/wheel/plain --config-settings build-dir=build/wheel/objects .
python tools/bundle_wheel.py build/wheel/plain/*.whl "$toolchain" dist
