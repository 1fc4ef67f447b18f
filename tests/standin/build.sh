#!/usr/bin/env bash
# Builds the stand-in HIP runtime into OUT_DIR, under the soname of the library in ROCM_PATH.
set -euo pipefail

if (($# != 1)); then
  echo "usage: $0 OUT_DIR" >&2
  exit 2
fi
out=$1
sources=$(dirname "$0")
rocm=${ROCM_PATH:?must name a ROCm folder; source the env.sh that scripts/sdk.sh prints}
soname=$(LC_ALL=C readelf --dynamic "$rocm/lib/libamdhip64.so" | sed -n 's/.*(SONAME).*\[\(.*\)\]/\1/p')

mkdir -p "$out"
partial=$(mktemp "$out/partial.XXXXXX")
trap 'rm -f "$partial"' EXIT

# One translation unit parses HIP's and the standard library's headers only once.
includes=()
for source in "$sources"/*.cpp; do includes+=(-include "$source"); done
"${CXX:-g++}" -std=c++20 -Wall -Wextra -shared -fPIC -D__HIP_PLATFORM_AMD__ -isystem "$rocm/include" \
  "${includes[@]}" -x c++ /dev/null -o "$partial" -lzstd \
  -Wl,-soname,"$soname" -Wl,--version-script,"$sources/exports.map" -Wl,--no-undefined

# Renamed into place, because another test may be running the previous build.
chmod 755 "$partial"
mv "$partial" "$out/$soname"
ln -sfn "$soname" "$out/libamdhip64.so"
# The name under which the tests' librocblas, from ROCm 5, looks for it.
ln -sfn "$soname" "$out/libamdhip64.so.5"
