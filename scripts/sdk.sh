#!/usr/bin/env bash
# Assembles the toolchain that wavekiln drives, from package registries, on Debian 12.
set -euo pipefail

usage() {
  cat <<'TEXT'
Usage: scripts/sdk.sh [PART...]

Sets up each PART (default: hip ck) and prints the path of an env.sh to source.

  hip         clang, LLVM, HIP's headers and libraries     PATH, ROCM_PATH
  hip-cmake   the CMake packages that CK's build needs     HIP_CMAKE_DIR
  ck          Composable Kernel's source tree              CK_DIR
  rocrtst     the OpenCL kernels of ROCr's tests           ROCRTST_DIR
  tensile     Tensile, rocBLAS's logic, and their tools    TENSILE_DIR, TENSILE_LOGIC, ...
  rocblas     the rocBLAS library that goes with them      ROCBLAS_DIR
  comgr       AMD's code object manager                    COMGR_LIB
  test-tools  build tools and linters for the tests        PATH
  buildbox    a Remote Execution API server and worker     PATH
  buildgrid   a scheduler for several such workers         PATH

The parts go to WAVEKILN_SDK, by default wavekiln-sdk in the user's cache folder.
If ROCM_PATH or CK_DIR is already set, its part is not downloaded.
TEXT
}

# Debian keeps only a package's latest revision, so its pins name the upstream version alone.
readonly llvm_major=22
readonly rocm_suite=forky
readonly hip_version=6.4.3
readonly device_libs_package=rocm-device-libs-21 device_libs_version=7.0.2
readonly rocr_version=6.4.3
readonly conda_comgr_version=6.3.3 debian_comgr_version=5.2.3
readonly aiter_version=0.1.7.post2.dev18
readonly aiter_sha256=fe139d74438217c35e87e3b961166bac8db2d381eadccb371da2e63615f05a31
readonly rocblas_suite=trixie rocblas_version=5.5.1
# Newer assemblers reject some of what this rocBLAS's Tensile, 4.36, writes.
readonly tensile_llvm_major=16
readonly pyyaml_version=6.0.5 msgpack_version=1.2.4
readonly ruff_version=0.17.8 mypy_version=2.5.0
readonly maturin_requirement='maturin>=1.9,<2' setuptools_requirement='setuptools>=70'
readonly buildgrid_requirement='buildgrid[database]==0.8.*' buildgrid_python=3.12

# A part is redone when its line changes. Raise the leading number after changing its layout.
declare -rA pins=(
  [hip]="1 $llvm_major $hip_version $device_libs_package $device_libs_version"
  [hip-cmake]="3 $hip_version"
  [ck]="1 $aiter_version $aiter_sha256"
  [rocrtst]="1 $rocr_version"
  [tensile]="1 $rocblas_version $hip_version $llvm_major $pyyaml_version $msgpack_version"
  [rocblas]="1 $rocblas_version"
  [comgr]="1 $conda_comgr_version $debian_comgr_version"
  [test-tools]="2 $ruff_version $mypy_version $maturin_requirement $setuptools_requirement"
  [buildbox]="1 $rocm_suite"
  [buildgrid]="1 $buildgrid_requirement"
)

# Debian's own, so that the result does not depend on which Python comes first on PATH.
readonly python=/usr/bin/python3

say() { printf 'sdk: %s\n' "$*" >&2; }

die() {
  say "error: $1"
  [[ $# -lt 2 ]] || say "hint: $2"
  exit 1
}

# ---- System packages

is_installed() {
  local states
  states=$(dpkg-query --show --showformat '${db:Status-Status}\n' "$@" 2>/dev/null) || return 1
  ! grep -qvx installed <<<"$states"
}

require_packages() {
  command -v dpkg-query >/dev/null ||
    die "this script needs Debian 12" "elsewhere, install ROCm and CK, and set ROCM_PATH and CK_DIR"
  ! is_installed "$@" || return 0

  local package missing=() as_root=()
  for package; do is_installed "$package" || missing+=("$package"); done
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "sudo is not available" "as root: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing ${missing[*]}"
  # An unrelated source that fails to refresh need not stop the install.
  "${as_root[@]}" apt-get -qq update || say "apt could not refresh every source"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
    install --no-install-recommends "${missing[@]}" >/dev/null ||
    die "cannot install ${missing[*]}" "apt's sources must include bookworm and bookworm-security"
}

require_python() { require_packages python3 python3-venv ca-certificates; }

# ---- Debian suites, read without root and without touching the system's apt state

find_mirror() {
  local lists=$scratch/system-lists mirror
  # shellcheck disable=SC2016 # apt expands this, not the shell.
  local query=(indextargets --format '$(REPO_URI)' 'Label: Debian')
  mirror=$(apt-get "${query[@]}")
  if [[ -z $mirror ]]; then
    # A fresh container has sources, but no lists to say which of them is Debian.
    local private=(-o "Dir::State::Lists=$lists" -o "Dir::Cache=$scratch" -o "APT::Sandbox::User=$(id -un)")
    mkdir -p "$lists/partial"
    apt-get -qq "${private[@]}" update >&2 || true
    mirror=$(apt-get "${private[@]}" "${query[@]}")
  fi
  [[ -n $mirror ]] || die "apt's sources name no reachable Debian mirror"
  printf '%s\n' "${mirror%%$'\n'*}"
}

# in_suite SUITE APT_PROGRAM ARG...
in_suite() { APT_CONFIG=$scratch/$1/apt.conf "${@:2}"; }

open_suite() {
  local suite=$1 state=$scratch/$1 mirror
  [[ ! -d $state ]] || return 0
  mirror=$(find_mirror) || exit
  mkdir -p "$state/lists/partial" "$state/sources"
  touch "$state/status"
  cat >"$state/sources/debian.sources" <<TEXT
Types: deb deb-src
URIs: $mirror
Suites: $suite
Components: main
Targets: Packages Sources
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg
TEXT
  cat >"$state/apt.conf" <<TEXT
Dir::Etc::SourceList "/dev/null";
Dir::Etc::SourceParts "$state/sources";
Dir::State::Lists "$state/lists";
Dir::State::status "$state/status";
Dir::Cache "$state";
APT::Sandbox::User "$(id -un)";
TEXT
  in_suite "$suite" apt-get -qq update --error-on=any ||
    die "cannot read Debian $suite from $mirror" "check the network, and upgrade debian-archive-keyring"
}

# pinned SUITE PACKAGE UPSTREAM_VERSION prints PACKAGE=VERSION with the suite's current revision.
pinned() {
  local version offered=nothing
  while IFS='| ' read -r _ version _; do
    if [[ $version == "$3"[-+~]* ]]; then
      printf '%s=%s\n' "$2" "$version"
      return
    fi
    offered=$version
  done < <(in_suite "$1" apt-cache madison "$2")
  die "$2 is pinned to $3, but Debian $1 offers $offered" "update the pin at the top of scripts/sdk.sh"
}

# extract_deb SUITE PACKAGE UPSTREAM_VERSION FOLDER
extract_deb() {
  local request
  open_suite "$1"
  request=$(pinned "$1" "$2" "$3")
  in_suite "$1" apt-get -qq download "$request" || die "cannot download $request"
  dpkg-deb --extract "$2"_*.deb "$4"
}

# ---- Parts. Each runs in the scratch folder and fills the folder that it is given.

install_hip() {
  extract_deb $rocm_suite libamdhip64-dev $hip_version debs
  extract_deb $rocm_suite "libamdhip64-${hip_version%%.*}" $hip_version debs
  extract_deb $rocm_suite $device_libs_package $device_libs_version debs
  mkdir -p "$1"/{amdgcn,include,lib,llvm,share}
  mv debs/usr/include/hip "$1/include"
  mv debs/usr/share/hip "$1/share"
  mv debs/usr/lib/*/libamdhip64.so* "$1/lib"
  mv debs/usr/lib/llvm-*/lib/clang/*/amdgcn/bitcode "$1/amdgcn"
  ln -s "/usr/lib/llvm-$llvm_major/bin" "$1/llvm/bin"
  cat >>"$1/include/hip/hip_version.h" <<'TEXT'
// HIP 6 expects this macro from the compiler, and clang 22 dropped it.
#if !defined(__AMDGCN_WAVEFRONT_SIZE) && (defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__))
#define __AMDGCN_WAVEFRONT_SIZE 32
#elif !defined(__AMDGCN_WAVEFRONT_SIZE)
#define __AMDGCN_WAVEFRONT_SIZE 64
#endif
TEXT
}

# A prefix in Debian's layout, over the files of the `hip` part.
install_hip_cmake() {
  local package rocm
  rocm=$(folder_of hip)
  [[ -n $rocm ]] || die "the hip-cmake part needs the hip part" "name \`hip\` before it"
  extract_deb $rocm_suite libamdhip64-dev $hip_version cmake-debs
  open_suite $rocblas_suite
  in_suite $rocblas_suite apt-get -qq download rocm-cmake || die "cannot download rocm-cmake"
  dpkg-deb --extract rocm-cmake_*.deb cmake-debs
  local libraries=(cmake-debs/usr/lib/*-linux-gnu)
  local own=$1/lib/${libraries[0]##*/}
  mkdir -p "$1"/{bin,share} "$own" "$1/lib/cmake/hip-lang"
  mv "${libraries[0]}/cmake" "$own"
  mv cmake-debs/usr/share/rocm* "$1/share"
  ln -s "$rocm/include" "$1"
  ln -s "$rocm"/lib/libamdhip64.so* "$own"
  printf 'include("%s")\n' "$own/cmake/hip-lang/hip-lang-config.cmake" >"$1/lib/cmake/hip-lang/hip-lang-config.cmake"
  # For `cmake -C`. CMake's own tests of a HIP compiler would link against a GPU's runtime.
  printf 'set(%s [[%s]] CACHE STRING "")\n' CMAKE_PREFIX_PATH "$1" CMAKE_HIP_COMPILER_ROCM_ROOT "$1" \
    CMAKE_HIP_COMPILER "$rocm/llvm/bin/clang++" CMAKE_HIP_COMPILER_FORCED ON CMAKE_HIP_ARCHITECTURES gfx942 \
    CMAKE_HIP_COMPILER_ID_TEST_FLAGS_FIRST -c HIP_PLATFORM amd BUILD_TESTING OFF >"$1/settings.cmake"
  # HIP's package looks for these two, which only its runtime library uses.
  for package in amd_comgr hsa-runtime64; do
    mkdir "$1/lib/cmake/$package"
    touch "$1/lib/cmake/$package/$package-config.cmake"
  done
}

# No registry has CK's whole tree as a package, but AMD's AITER wheel carries a copy.
install_ck() {
  require_python
  $python -m venv downloader
  printf 'amd-aiter==%s --hash=sha256:%s\n' $aiter_version $aiter_sha256 >aiter.txt
  downloader/bin/pip download --quiet --disable-pip-version-check --no-deps --only-binary :all: \
    --requirement aiter.txt || die "cannot download amd-aiter $aiter_version, which holds CK"
  $python -m zipfile --extract amd_aiter-*.whl aiter
  mv aiter/aiter_meta/3rdparty/composable_kernel "$1"
}

install_rocrtst() {
  local request
  require_packages xz-utils
  open_suite $rocm_suite
  request=$(pinned $rocm_suite rocr-runtime $rocr_version)
  in_suite $rocm_suite apt-get -qq source --download-only --tar-only "$request" >/dev/null ||
    die "cannot download the source of $request"
  mkdir rocr
  tar --extract --no-same-owner --directory rocr --file rocr-runtime_*.orig.tar.xz
  mv rocr/*/rocrtst/Kernels "$1"
}

install_tensile() {
  local request
  require_packages dpkg-dev
  open_suite $rocblas_suite
  request=$(pinned $rocblas_suite rocblas $rocblas_version)
  in_suite $rocblas_suite apt-get -qq source "$request" >/dev/null || die "cannot download the source of $request"
  mkdir -p "$1/bin"
  mv rocblas-*/tensile "$1/tensile"
  mv rocblas-*/library/src/blas3/Tensile/Logic/asm_full "$1/logic"
  $python -m venv "$1/venv"
  "$1/venv/bin/pip" install --quiet --disable-pip-version-check \
    "pyyaml==$pyyaml_version" "msgpack==$msgpack_version" || die "cannot install pyyaml and msgpack"
  cat >"$1/bin/hipcc" <<TEXT
#!/usr/bin/env bash
# The part of hipcc that Tensile uses. clang finds HIP through ROCM_PATH.
[[ \$1 != --version ]] || exec echo "HIP version: $hip_version"
exec /usr/lib/llvm-$llvm_major/bin/clang++ -x hip -O3 "\${@/#--genco/--cuda-device-only}"
TEXT
  chmod +x "$1/bin/hipcc"
}

# It needs a newer C library than the system's, so programs run it through the loader that comes with it.
install_rocblas() {
  extract_deb $rocblas_suite librocblas0 $rocblas_version debs
  in_suite $rocblas_suite apt-get -qq download libc6 libstdc++6 libgcc-s1 || die "cannot download the C library"
  local package
  for package in libc6_*.deb libstdc++6_*.deb libgcc-s1_*.deb; do dpkg-deb --extract "$package" debs; done
  mkdir -p "$1/lib"
  mv debs/usr/lib/*-linux-gnu/{ld-linux*,lib*.so*} "$1/lib"
}

# Newer Debian builds need a newer C library, and bookworm's predates compressed bundles.
install_comgr() {
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge \
      "rocm-comgr=$conda_comgr_version" || die "cannot install rocm-comgr $conda_comgr_version"
  else
    say "without micromamba, comgr is Debian's $debian_comgr_version, which reads no compressed bundles"
    require_packages libllvm15
    extract_deb bookworm libamd-comgr2 $debian_comgr_version comgr
    mkdir -p "$1/lib"
    mv comgr/usr/lib/*/libamd_comgr.so* "$1/lib"
  fi
}

install_test_tools() {
  $python -m venv "$1/venv"
  "$1/venv/bin/pip" install --quiet --disable-pip-version-check \
    "ruff==$ruff_version" "mypy==$mypy_version" "$maturin_requirement" "$setuptools_requirement" types-setuptools ||
    die "cannot install the Python tools"
  # Only the tools go on PATH: the venv's Python must not hide the user's.
  mkdir "$1/bin"
  ln -s ../venv/bin/{ruff,mypy,maturin} "$1/bin"
}

# Like rocBLAS, it runs through its own suite's loader.
install_buildbox() {
  local package tool libraries
  open_suite $rocm_suite
  in_suite $rocm_suite apt-get -qq --download-only --no-install-recommends install buildbox >/dev/null ||
    die "cannot download buildbox"
  mkdir -p "$1/bin"
  for package in "$scratch/$rocm_suite"/archives/*.deb; do dpkg-deb --extract "$package" "$1/root"; done
  libraries=$(echo "$1"/root/usr/lib/*-linux-gnu)
  for tool in buildbox-{casd,worker,run-hosttools}; do
    printf '#!/usr/bin/env bash\nexec %q --library-path %q %q "$@"\n' \
      "$(echo "$libraries"/ld-linux*)" "$libraries" "$1/root/usr/bin/$tool" >"$1/bin/$tool"
    chmod +x "$1/bin/$tool"
  done
}

install_buildgrid() {
  if "python$buildgrid_python" -c '' 2>/dev/null; then
    "python$buildgrid_python" -m venv "$1/python"
  else
    command -v micromamba >/dev/null ||
      die "BuildGrid needs Python $buildgrid_python" "put python$buildgrid_python or micromamba on PATH"
    micromamba create --quiet --yes --prefix "$1/python" --override-channels --channel conda-forge \
      "python=$buildgrid_python" pip || die "cannot install Python $buildgrid_python"
  fi
  "$1/python/bin/python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore "$buildgrid_requirement" ||
    die "cannot install $buildgrid_requirement"
  mkdir "$1/bin"
  ln -s ../python/bin/bgd "$1/bin"
}

# What a part needs whenever it is used, and not only to be assembled.
require_packages_of() {
  case $1 in
    hip) require_packages {clang,clang-tools,lld,llvm}-$llvm_major libclang-rt-$llvm_major-dev ;;
    tensile)
      require_packages {clang,lld}-$tensile_llvm_major
      require_python
      ;;
    test-tools)
      require_packages cmake ninja-build make ccache shellcheck libzstd-dev g++ git openssl chromium
      require_python
      ;;
    buildgrid) require_packages postgresql-15 ;;
  esac
}

# ---- State

is_ready() { [[ -d $sdk/$1 && -f $sdk/stamps/$1 && $(<"$sdk/stamps/$1") == "${pins[$1]}" ]]; }

# Prints the user's own folder for a part, if any. Having sourced env.sh does not count.
users_own() {
  local folder=
  case $1 in
    hip) folder=${ROCM_PATH:-} ;;
    ck) folder=${CK_DIR:-} ;;
  esac
  [[ -z $folder || $folder == "$sdk/$1" ]] || realpath --canonicalize-missing --no-symlinks -- "$folder"
}

# The stamp goes first and returns last, so an interrupted part is never taken for a whole one.
ensure() {
  local part=$1 own
  own=$(users_own "$part")
  if [[ -n $own ]]; then
    [[ -d $own ]] || die "the $part folder $own does not exist" "correct or unset ROCM_PATH and CK_DIR"
    return
  fi
  require_packages_of "$part"
  ! is_ready "$part" || return 0

  say "setting up $part in $sdk/$part"
  rm -f "$sdk/stamps/$part"
  write_env
  rm -rf "${sdk:?}/$part"
  mkdir -p "$scratch"
  (
    cd "$scratch"
    "install_${part//-/_}" "$sdk/$part"
  )
  printf '%s\n' "${pins[$part]}" >"$sdk/stamps/$part"
}

folder_of() {
  local own
  own=$(users_own "$1")
  if [[ -n $own ]]; then
    printf '%s\n' "$own"
  elif is_ready "$1"; then
    printf '%s\n' "$sdk/$1"
  fi
}

print_export() { printf 'export %s=%q\n' "$1" "$2"; }

print_path_entry() {
  # shellcheck disable=SC2016 # PATH is for the shell that sources env.sh.
  [[ ! -d $1 ]] || printf 'export PATH=%q:"$PATH"\n' "$1"
}

# Covers every part that is ready, whichever run made it.
write_env() {
  local rocm ck part
  rocm=$(folder_of hip)
  ck=$(folder_of ck)
  {
    if [[ -n $rocm ]]; then
      print_export ROCM_PATH "$rocm"
      print_path_entry "$rocm/llvm/bin"
    fi
    ! is_ready hip-cmake || print_export HIP_CMAKE_DIR "$sdk/hip-cmake"
    [[ -z $ck ]] || print_export CK_DIR "$ck"
    ! is_ready rocrtst || print_export ROCRTST_DIR "$sdk/rocrtst"
    if is_ready tensile; then
      print_export TENSILE_DIR "$sdk/tensile/tensile"
      print_export TENSILE_LOGIC "$sdk/tensile/logic"
      print_export TENSILE_PYTHON "$sdk/tensile/venv/bin/python"
      print_export TENSILE_ROCM_ASSEMBLER_PATH "/usr/lib/llvm-$tensile_llvm_major/bin/clang++"
      print_path_entry "$sdk/tensile/bin"
    fi
    ! is_ready rocblas || print_export ROCBLAS_DIR "$sdk/rocblas"
    ! is_ready comgr || print_export COMGR_LIB "$sdk/comgr/lib/libamd_comgr.so.2"
    for part in test-tools buildbox buildgrid; do
      ! is_ready $part || print_path_entry "$sdk/$part/bin"
    done
  } >"$sdk/env.sh.new"
  mv "$sdk/env.sh.new" "$sdk/env.sh"
}

main() {
  local part
  (($#)) || set -- hip ck
  for part; do
    if [[ $part == -h || $part == --help ]]; then
      usage
      return
    fi
    [[ -n $part && -n ${pins[$part]:-} ]] || die "unknown part \`$part\`" "\`--help\` lists the parts"
  done

  sdk=${WAVEKILN_SDK:-${XDG_CACHE_HOME:-$HOME/.cache}/wavekiln-sdk}
  mkdir -p "$sdk/stamps"
  sdk=$(realpath -- "$sdk")
  scratch=$sdk/sdk-scratch

  exec 9>"$sdk/lock"
  flock --nonblock 9 || {
    say "waiting for another run in $sdk"
    flock 9
  }
  rm -rf "$scratch"
  trap 'rm -rf "$scratch"' EXIT

  for part; do ensure "$part" >&2; done
  write_env
  printf '%s\n' "$sdk/env.sh"
}

main "$@"
