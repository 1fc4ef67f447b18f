//! The flags with which Composable Kernel compiles its own kernels.

use std::path::Path;

use amdgpu::Target;

/// What CK's CMake passes, except `-amdgpu-early-inline-all`: AMD's compiler ignores that flag, and it makes any other
/// quadratic.
const FLAGS: &str = "-std=c++20 -O3 -DNDEBUG -fno-offload-uniform-block -mllvm --lsr-drop-solution=1 \
    -mllvm -enable-post-misched=0 -mllvm -amdgpu-function-calls=false -DCK_TIME_KERNEL=1 --offload-compress \
    -Wno-unknown-warning-option -Wno-deprecated-attributes -Wno-pass-failed";

/// `ocp_fp8` overrides the format of fp8 that the targets would choose.
pub fn flags(ck: &Path, targets: &[Target], ocp_fp8: Option<bool>) -> Vec<String> {
    let has = |prefixes: &[&str]| {
        targets.iter().any(|target| prefixes.iter().any(|prefix| target.processor().starts_with(prefix)))
    };
    let mut flags: Vec<String> = FLAGS.split_whitespace().map(String::from).collect();
    flags.push(format!("-DCK_TILE_USE_WMMA={}", u8::from(has(&["gfx11", "gfx12"]))));
    flags.extend(ocp_fp8.unwrap_or(has(&["gfx12", "gfx950"])).then(|| "-DCK_TILE_USE_OCP_FP8".to_owned()));
    flags.push(format!("-I{}", ck.join("include").display()));
    flags
}
