# shellcheck shell=bash
# Finds what ./dev needs, and installs what is missing. A thing counts as present if it works, however it got there.

say() { echo "dev: $*" >&2; }

fail() {
  say "$@"
  exit 1
}

has() { command -v "$1" >/dev/null; }

# at_least VERSION MINIMUM
at_least() { [[ $1 ]] && printf '%s\n' "$2" "$1" | sort --check=quiet --version-sort; }

has_recent_cmake() { has cmake && at_least "$(cmake --version | awk 'NR == 1 {print $3}')" 3.25; }
has_recent_nvcc() { has nvcc && at_least "$(nvcc --version | sed -n 's/.*release \([0-9.]*\).*/\1/p')" 12; }
has_recent_hipcc() { has hipconfig && at_least "$(hipconfig --version)" 6.4; }
has_pytest() { has pytest || python3 -m pytest --version; }
has_ucx() { pkg-config --exists ucx; }
has_deb_tools() { has dpkg-shlibdeps && has file; }
has_venv() { python3 -c 'import ensurepip, venv'; }
has_python_headers() { test -e "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h"; }
has_clang_sanitizers() { echo 'int main() {}' | clang++ -x c++ - -fsanitize=thread -o /dev/null; }
has_symbolizer() { test -x "$(clang++ -print-prog-name=llvm-symbolizer)"; }

# cmake_finds ARGUMENTS_OF_FIND_PACKAGE...
cmake_finds() (
  probe=$(mktemp -d)
  trap 'rm -rf "$probe"' EXIT
  printf '%s\n' 'cmake_minimum_required(VERSION 3.25)' 'project(probe CXX)' "find_package($* REQUIRED)" \
    >"$probe/CMakeLists.txt"
  cmake -S "$probe" -B "$probe/build" -G Ninja
)

# Each argument is a package, or `a|b` for the first of these that the distribution has.
apt_install() {
  local as_root=() packages=() choices choice package
  [[ -z ${CCL_NO_INSTALL:-} ]] && has apt-get || return 1
  if ((EUID != 0)); then
    has sudo || return 1
    as_root=(sudo)
    [[ -t 0 ]] || as_root+=(--non-interactive)
  fi
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Acquire::http::Timeout=10)
  say "installing $*"
  if [[ -z ${apt_is_updated:-} ]]; then
    apt_is_updated=yes
    "${apt[@]}" -o Acquire::Retries=0 update >&2 || true # Lists that are old or partial may still do.
  fi
  for choices in "$@"; do
    for choice in ${choices//|/ }; do
      package=$choice
      [[ $(LC_ALL=C apt-cache policy "$choice") != *'Candidate: '[0-9]* ]] || break
    done
    packages+=("$package")
  done
  "${apt[@]}" -y --no-install-recommends install "${packages[@]}" >/dev/null
}

missing=()

# unless PACKAGES PROBE...   notes PACKAGES as missing if the probe fails.
unless() {
  local packages
  read -ra packages <<<"$1"
  "${@:2}" &>/dev/null || missing+=("${packages[@]}")
}

install_required() {
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}" ||
    fail "cannot install these; install them or their like (the names are Debian's): ${missing[*]}"
  missing=()
}

# install_optional [CONSEQUENCE]
install_optional() {
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}" ||
    say "going on without these, so ${1:-the tests that need them will skip}: ${missing[*]}"
  missing=()
}

# pip_install FOLDER REQUIREMENTS...   makes FOLDER a virtual environment that holds these, unless it is one already.
pip_install() {
  local folder=$1
  shift
  [[ -e $folder/.ready && $(<"$folder/.ready") == "$*" ]] && return
  [[ -z ${CCL_NO_INSTALL:-} ]] || fail "CCL_NO_INSTALL is set, but these are missing (the names are PyPI's): $*"
  unless "python3 python3-venv ca-certificates" has_venv
  install_required
  say "installing $* into $folder"
  python3 -m venv --clear "$folder"
  "$folder/bin/pip" install --quiet --no-compile --disable-pip-version-check "$@" >&2
  echo "$*" >"$folder/.ready"
}

# Puts NVIDIA's compiler on PATH: the machine's own if it has one, or else the one from NVIDIA's Python packages.
need_nvcc() {
  has nvcc || PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
  has_recent_nvcc && return
  local folder=$PWD/.venv/cuda toolkit
  pip_install "$folder" 'nvidia-cuda-nvcc==13.0.*' 'nvidia-cuda-crt==13.0.*' 'nvidia-nvvm==13.0.*' \
    'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-cccl==13.0.*'
  toolkit=$(echo "$folder"/lib/python3*/site-packages/nvidia/cu13)
  # A wheel holds no links, and nvcc and CMake look for these two.
  ln -sfn lib "$toolkit/lib64"
  ln -sf libcudart.so.13 "$toolkit/lib/libcudart.so"
  PATH=$toolkit/bin:$PATH
}

# need_to_build BACKEND
need_to_build() {
  unless gcc has "${CC:-cc}"
  unless g++ has "${CXX:-c++}"
  unless cmake has cmake
  unless ninja-build has ninja
  [[ $1 != cpu ]] || unless python3 has python3
  install_required
  if ! has_recent_cmake; then
    pip_install "$PWD/.venv/cmake" 'cmake>=3.25'
    PATH=$PWD/.venv/cmake/bin:$PATH
  fi
  case $1 in
    cpu) unless libboost-context-dev cmake_finds Boost CONFIG COMPONENTS context ;;
    cuda) need_nvcc ;;
    hip) has_recent_hipcc || fail "running on hip needs ROCm 6.4 or later on PATH; CCL_BACKEND=cpu needs none" ;;
  esac
  install_required
  if [[ ${CCL_UCX:-} != OFF ]]; then
    unless pkg-config has pkg-config
    unless libucx-dev has_ucx
    install_optional "GIN will reach only the ranks of the same LSA team"
  fi
}

need_to_build_tests() {
  unless 'libcatch2-dev|catch2' cmake_finds Catch2
  install_required
  unless "libopenmpi-dev openmpi-bin" has mpicxx
  install_optional
}

need_pytest() {
  unless python3-pytest has_pytest
  install_required
}

need_to_test() {
  need_pytest
  unless pkg-config has pkg-config
  unless clang has clang++
  unless iproute2 has ip
  unless spin has spin
  unless git has git
  unless "dpkg-dev file" has_deb_tools
  unless doxygen has doxygen
  unless ucx-utils has ucx_perftest
  unless 'libclang-rt-dev|clang' has_clang_sanitizers # libFuzzer comes with them.
  unless llvm has_symbolizer
  install_optional
}

# Sets `python` to one that can build the package, test it and plot: the one on PATH if it has all that, or else our own.
need_python() {
  local requirements=(matplotlib mpi4py nanobind numpy pytest scikit-build-core) modules
  [[ ${CCL_TORCH:-} != ON ]] || requirements+=(torch==2.11.0)
  modules=$(printf '%s,' "${requirements[@]%==*}" | tr - _)
  unless python3 has python3
  unless python3-dev has_python_headers
  install_required
  python=$(command -v python3)
  "$python" -c "import ${modules}pip" 2>/dev/null && return
  # One that has PyTorch serves without it too, and is slow to make again.
  grep -qs "^${requirements[*]}" .venv/python/.ready || pip_install "$PWD/.venv/python" "${requirements[@]}"
  python=$PWD/.venv/python/bin/python
}

need_to_bench() {
  unless python3 has python3
  install_required
  unless ucx-utils has ucx_perftest
  install_optional "GIN cannot be compared with UCX alone"
}

need_to_lint() {
  unless git has git
  unless clang-format-14\|clang-format has clang-format-14
  unless clang-tidy-14\|clang-tidy has clang-tidy-14
  unless shellcheck has shellcheck
  install_required
  pip_install "$PWD/.venv/lint" ruff==0.17.8 mypy==2.5.0
}
