//! The Composable Kernel tree, and the flags that its CMake gives.

use std::path::PathBuf;

use anyhow::{Context, Result};

/// Without `-amdgpu-early-inline-all`, which AMD's compiler ignores and which makes any other quadratic.
const FLAGS: &str = "-std=c++20 -O3 -DNDEBUG -fno-offload-uniform-block -mllvm --lsr-drop-solution=1 -mllvm -enable-post-misched=0 \
    -mllvm -amdgpu-function-calls=false -DCK_TIME_KERNEL=1 --offload-compress -Wno-deprecated-attributes -Wno-pass-failed";

pub fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("{name} is not set; run `make bench`"))
}

pub fn path(relative: &str) -> Result<PathBuf> {
    Ok(PathBuf::from(variable("CK_DIR")?).join(relative))
}

pub fn flags(more: &str) -> Result<Vec<String>> {
    let include = format!("-I{}", path("include")?.display());
    Ok(FLAGS.split_whitespace().chain(more.split_whitespace()).map(String::from).chain([include]).collect())
}

/// The start of a plain compile: the compiler that wavekiln finds, and its targets.
pub fn compiler(targets: &[&str]) -> Result<Vec<String>> {
    let rocm = variable("ROCM_PATH")?;
    let start = [
        format!("{rocm}/llvm/bin/clang++"),
        format!("--rocm-path={rocm}"),
        "-x".to_owned(),
        "hip".to_owned(),
    ];
    Ok(start.into_iter().chain(targets.iter().map(|target| format!("--offload-arch={target}"))).collect())
}
