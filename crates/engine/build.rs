//! Builds mimalloc as a shared library, for `allocator.rs` to embed.

use std::{env, error::Error, path::PathBuf};

const FLAGS: &str = "-shared -s -O3 -w -fvisibility=hidden -fno-builtin-malloc -ftls-model=initial-exec \
    -DNDEBUG -DMI_MALLOC_OVERRIDE -DMI_SHARED_LIB -DMI_SHARED_LIB_EXPORT -DMI_SKIP_COLLECT_ON_EXIT=1";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=build.rs");
    let headers = PathBuf::from(env::var("DEP_MIMALLOC_INCLUDE")?);
    let mut compiler = cc::Build::new().include(&headers).try_get_compiler()?.to_command();
    compiler.args(FLAGS.split_whitespace()).arg(headers.with_file_name("src/static.c")).arg("-lpthread");
    compiler.arg("-o").arg(PathBuf::from(env::var("OUT_DIR")?).join("mimalloc.so"));
    if compiler.status()?.success() { Ok(()) } else { Err(format!("{compiler:?} failed").into()) }
}
