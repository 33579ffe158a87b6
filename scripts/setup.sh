# shellcheck shell=bash
# The set-up that the other scripts share. It installs only what is missing: Debian's packages system-wide, and
# everything else in the user's cache folder, which all checkouts share. All its output goes to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
# shellcheck disable=SC2034 # the other scripts use it
build=$root/build
cache=${XDG_CACHE_HOME:-$HOME/.cache}/shunt
toolchain=$cache/toolchain
PATH=$toolchain/bin:$PATH

# Meson compiles through ccache where it finds it. Every build folder lies directly in the checkout, so that commands
# name the sources by the same relative paths, and all folders and checkouts share their objects.
# Python sets LC_CTYPE for its children, so the locale must not count either.
export CCACHE_NOHASHDIR=1 CCACHE_SLOPPINESS=locale
# ccache would otherwise compare the output of "nvcc -E", which leaves out the code that only the host compiles. The
# namespace keeps out objects that were cached that way.
export CCACHE_DEPEND=1 CCACHE_NAMESPACE=shunt

missing_packages=()

say() { echo "shunt: $*" >&2; }

# Says what begins now, and how long the script has run.
begin() { say "$(printf '[%d:%02d]' $((SECONDS / 60)) $((SECONDS % 60))) $*"; }

# with_lock FOLDER COMMAND...: runs the command while no other script changes the folder. Its children do not inherit
# the lock.
with_lock() {
  mkdir -p "$1"
  {
    flock --timeout 5 9 || { say "waiting for another script that uses $1" && flock 9; }
    "${@:2}" 9<&-
  } 9<"$1"
}

has_command() { command -v "$1" >/dev/null; }

# Whether NVIDIA's driver is there: on Linux, in a container, or under WSL.
has_gpu() { [[ -e /proc/driver/nvidia || -e /dev/nvidiactl || -e /dev/dxg ]]; }

# Prints the architectures that this machine's cards run, for Meson. Nothing, which means all, if the driver does not say.
local_architectures() {
  { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
    sed -nE -e 's/^9\.0$/sm_90a/p' -e 's/^([89]|[1-9][0-9])\.[0-9]+$/sm_80/p' | sort -u | paste -sd ,
}

# has_version COMMAND LEAST [FIRST_TOO_NEW]
has_version() {
  local version
  version=$("$1" --version 2>/dev/null | grep -oE '[0-9]+\.[0-9]+(\.[0-9]+)?' | head -n 1) || true
  [[ -n $version ]] && printf '%s\n' "$2" "$version" "${3:-999999}" | sort --version-sort --check=quiet
}

# These two take what to look for and the Debian package that has it. install_packages then fetches all that are missing.
want_command() { has_command "$1" || missing_packages+=("$2"); }
want_header() {
  printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" | "${CXX:-c++}" -E -x c++ - &>/dev/null ||
    missing_packages+=("$2")
}

install_packages() {
  local packages=("${missing_packages[@]}") as_root=()
  missing_packages=()
  ((${#packages[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  say "installing ${packages[*]}"
  "${apt[@]}" update >&2 </dev/null || true # one unreachable source need not stop us
  "${apt[@]}" install -y --no-install-recommends "${packages[@]}" >&2 </dev/null && return
  say "could not install ${packages[*]}; install them, or their like, and try again"
  return 1
}

pip_install() {
  if ! "$toolchain/bin/pip" --version &>/dev/null; then # there is none, or the Python that made it has gone
    python3 -c 'import ensurepip' 2>/dev/null || missing_packages+=(python3-venv)
    install_packages && python3 -m venv --clear --system-site-packages "$toolchain" >&2 || return
  fi
  say "installing from PyPI: $*"
  "$toolchain/bin/pip" install --quiet --disable-pip-version-check --no-warn-conflicts "$@" >&2 </dev/null && hash -r
}

# need_tool COMMAND PYPI_REQUIREMENT LEAST [FIRST_TOO_NEW]
need_tool() { has_version "$1" "${@:3}" || pip_install --ignore-installed "$2"; }

# Prints the folder of the toolkit that an nvcc belongs to, if that is CUDA 13 or later.
toolkit_of() {
  "$1" --version 2>/dev/null | grep -E 'release (1[3-9]|[2-9][0-9])\.' >/dev/null || return
  realpath "$("$1" --dryrun -E -x cu /dev/null 2>&1 | sed -n 's/^#\$ TOP=//p')"
}

install_cuda_wheels() {
  local toolkit=$toolchain/cuda/nvidia/cu13
  pip_install --no-deps --upgrade --target "$toolchain/cuda" nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 \
    nvidia-nvvm==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85 nvidia-nvtx==13.0.85
  # The wheels lack the links by which nvcc and Meson know a toolkit.
  local target
  target=$toolkit/targets/$(uname -m)-linux
  mkdir -p "$target"
  ln -sfn ../../include ../../lib -t "$target"
  ln -sfn lib "$toolkit/lib64"
  ln -sfn libcudart.so.13 "$toolkit/lib/libcudart.so"
  ln -sfn cuda/nvidia/cu13 "$toolchain/toolkit" # last: it marks the installation as whole
}

find_cuda() {
  local nvcc
  for nvcc in "$toolchain/toolkit/bin/nvcc" "${CUDA_PATH:-${CUDA_HOME:-}}/bin/nvcc" nvcc /usr/local/cuda/bin/nvcc; do
    toolkit_of "$nvcc" && return
  done
  return 1
}

prepare_cuda() {
  find_cuda >/dev/null || install_cuda_wheels
  CUDA_PATH=$(find_cuda)
  export CUDA_PATH CUDA_HOME=$CUDA_PATH PATH=$toolchain/bin:$CUDA_PATH/bin:$PATH
  "$root/scripts/find-cutlass" >/dev/null || pip_install --ignore-installed --no-deps nvidia-cutlass==4.2.0.0
  CUTLASS_PATH=$("$root/scripts/find-cutlass")
  export CUTLASS_PATH
}

# What the CPU backend and the tool need.
prepare_library() {
  want_command "${CXX:-c++}" g++
  want_command python3 python3
  want_command pkg-config pkg-config
  want_header fmt/core.h libfmt-dev
  want_header rapidjson/document.h rapidjson-dev
  want_header CLI/CLI.hpp libcli11-dev
  ((${#missing_packages[@]} == 0)) || want_command ccache ccache # welcome, but no reason to ask for root
  install_packages
  need_tool meson 'meson>=1.7,<2' 1.7
  need_tool ninja 'ninja>=1.11' 1.10
}

# A binding whose toolchain is absent is left out of the build.
prepare_java() {
  need_tool swig 'swig>=4.4,<5' 4.4 5 || return # 4.3 brought Python's stable ABI, but warns at every import
  if ! has_version javac 17; then
    local jdk=default-jdk-headless
    ! grep -qE '^VERSION_CODENAME=(focal|jammy|bullseye)' /etc/os-release || jdk=openjdk-17-jdk-headless
    missing_packages+=("$jdk")
  fi
  install_packages
}

prepare_bindings() {
  prepare_java || return
  want_command bindgen bindgen
  want_command cargo cargo
  want_command rustfmt rustfmt
  want_command cmake cmake
  want_command git git
  [[ -f /usr/share/java/junit4.jar ]] || missing_packages+=(junit4)
  [[ -f $(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] || missing_packages+=(python3-dev)
  python3 -c 'import ensurepip' 2>/dev/null || missing_packages+=(python3-venv)
  install_packages || return
  python3 -c 'import numpy, pytest' 2>/dev/null || pip_install numpy pytest
}

# What scripts/pack needs.
prepare_packing() {
  need_tool auditwheel 'auditwheel>=6.3,<7' 6.3
  need_tool patchelf patchelf 0.14
  python3 -c 'import pyproject_metadata, tomli, wheel' 2>/dev/null || pip_install pyproject-metadata tomli wheel
}

# PyTorch's wheels hold 5 GB, which uv unpacks in a fraction of pip's time. A PyTorch that is there already is kept.
prepare_torch() {
  local requirement missing=()
  for requirement in torch==2.16.0 transformers==5.27.1 accelerate==1.16.0; do
    python3 -c "from importlib.metadata import version; version('${requirement%%=*}')" 2>/dev/null ||
      missing+=("$requirement")
  done
  ((${#missing[@]} > 0)) || return 0
  if [[ ${missing[0]} != torch==* ]]; then # uv does not see the system's packages, and would fetch another PyTorch
    pip_install "${missing[@]}"
    return
  fi
  pip_install 'uv>=0.13,<1' && say "installing from PyPI: ${missing[*]}" &&
    uv pip install --quiet --no-cache --system-certs --python "$toolchain" "${missing[@]}" >&2 </dev/null || return
  # The tests write no bytecode, and would compile these in every run. All the rest would take minutes.
  PYTHONDONTWRITEBYTECODE='' python3 -c 'import torch._inductor.compile_fx, transformers.modeling_utils' >&2
}

# Runs a prepare_ function for tests that can be skipped. Only CI insists on them.
if_possible() {
  "$@" && return
  [[ ${CI:-} != true ]] && say "going on without the tests that need them"
}

prepare_abi_guards() {
  want_command abidiff abigail-tools
  install_packages
}

prepare_tests() {
  want_command ccache ccache
  want_header gtest/gtest.h libgtest-dev
  want_header nlohmann/json.hpp nlohmann-json3-dev
  want_header rapidcheck.h librapidcheck-dev
  install_packages
  if_possible prepare_abi_guards
  if_possible prepare_bindings
  if_possible prepare_packing
  [[ ${CI:-} != true ]] || prepare_lint # the tests of scripts/tidy need clang-tidy
}

prepare_lint() {
  want_command git git
  want_command shellcheck shellcheck
  install_packages
  need_tool clang-format 'clang-format==22.*' 22 23
  need_tool clang-tidy 'clang-tidy==22.*' 22 23
  need_tool ruff 'ruff==0.14.*' 0.14 0.15
  need_tool mypy 'mypy==1.18.*' 1.18 1.19
}

# prepare PART...: runs prepare_PART for each.
prepare() {
  local part
  for part in "$@"; do with_lock "$cache" "prepare_$part"; done
}

# configure FOLDER [MESON_OPTION...], after prepare. It speaks only if it fails.
configure() {
  local output again=()
  [[ ! -f $1/build.ninja ]] || again=(--reconfigure --clearcache) # or what has been installed since stays "not found"
  output=$(meson setup "${again[@]}" -Dcutlass_include="${CUTLASS_PATH:-}" "${@:2}" "$1" "$root" 2>&1) && return
  echo "$output" >&2
  return 1
}
