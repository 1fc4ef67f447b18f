#!/usr/bin/env bash
# Prints what the real librocblas launches from a Tensile library. gemms.c describes COUNT and KIND.
set -euo pipefail

if (($# < 3)); then
  echo "usage: $0 STANDIN_DIR LIBRARY COUNT [KIND...]" >&2
  exit 2
fi
standin=$1 library=$2
shift 2
libraries=${ROCBLAS_DIR:?must be set; source the env.sh that \`scripts/sdk.sh rocblas\` prints}/lib
loader=("$libraries"/ld-linux*)
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

"${CC:-gcc}" -std=c17 -Wall -Wextra -Werror "$(dirname "$0")/gemms.c" -o "$scratch/gemms" -lm
# Through a pipe, the launches and the problems stay in order even when the output is a file.
ROCBLAS_TENSILE_LIBPATH=$library STANDIN_LOG=/dev/stdout \
  "${loader[0]}" --library-path "$standin:$libraries" "$scratch/gemms" "$@" | cat
