#!/usr/bin/env bash
# Runs libFuzzer on each parser for FUZZ_SECONDS, by default ten minutes. Findings and corpora stay in target/fuzz.
# Usage: fuzz/run.sh [PARSER...]. It needs ROCM_PATH, and clang's runtime libraries (Debian: libclang-rt-22-dev).
set -euo pipefail
cd "$(dirname "$0")/.."
readonly root=$PWD work=$PWD/target/fuzz clang=$ROCM_PATH/llvm/bin/clang++
(($#)) || set -- bundles metadata depfiles targets constraints markers macros

host=$(rustc --print host-tuple)
coverage=(level=4 inline-8bit-counters pc-table trace-compares)
RUSTFLAGS="-Cpasses=sancov-module ${coverage[*]/#/-Cllvm-args=-sanitizer-coverage-}" \
  cargo rustc --locked --package fuzz --crate-type staticlib --target "$host" --target-dir "$work"
cd "$work"
"$clang" -fsanitize=fuzzer "$host/debug/libfuzz.a" -o fuzzer

cat >seed.hip <<'TEXT'
#include "inst_prefetch.hpp"
__attribute__((constant)) int table[4] = {1, 2, 3, 4};
__attribute__((device, noinline)) int pick(int i) { return table[i]; }
__attribute__((global)) void k(int* p) { INST_PREFETCH(end, 2); *p = pick(*p); INST_PREFETCH_TARGET(end, 1); }
TEXT
compile() {
  "$clang" -x hip -O1 -nogpuinc -nogpulib --offload-device-only --offload-arch=gfx1201 \
    "-I$root/crates/wavekiln/assets" seed.hip "$@"
}
mkdir -p corpus/{bundles,metadata,depfiles,targets,constraints,markers,macros}
compile -c -o corpus/bundles/plain
compile -c --offload-compress -o corpus/bundles/compressed
compile -c --no-gpu-bundle-output -o corpus/metadata/linked
compile -S -o corpus/markers/kernel
"$clang" -target amdgcn-amd-amdhsa -mcpu=gfx1201 -nogpulib -x assembler -c corpus/markers/kernel -o corpus/metadata/object
printf '%s\n' "x: a\\ b.h \\" " c\$\$.h d\\#.h" "" "e.h:" >corpus/depfiles/rule
echo "'gfx90a:sramecc+:xnack-;GFX942, gfx11-generic' gfx908-xnack+" >corpus/targets/list
echo "not flag and (a ** 2 // b % 3 << 1 in [1, 2] or word == 'x') if 0 < min(a, b) <= 9 else true" >corpus/constraints/all
cat >corpus/macros/kernel <<'TEXT'
.amdgcn_target "amdgcn-amd-amdhsa--gfx90a"
.text
.protected k
.globl k
.p2align 8
.type k,@function
.section .rodata,#alloc
.p2align 6
.amdhsa_kernel k
.end_amdhsa_kernel
.text
.amdgpu_metadata
.end_amdgpu_metadata
k:
.set Base, 4*(2 + 1) & ~3 /* text */
.macro LOAD to:req, from, more=
  ds_read_b64 v[\to:\to\()+1] \from \more // text
.endm
again: LOAD Base, v0 offset:Base<<1
s_cbranch_scc0 again
TEXT

for parser; do
  FUZZ_PARSER=$parser ./fuzzer "corpus/$parser" "-max_total_time=${FUZZ_SECONDS:-600}" -rss_limit_mb=1024 -timeout=2 \
    -max_len=16384 -verbosity=0 -print_funcs=0 -print_final_stats=1 "-artifact_prefix=$parser-"
done
