//! `wavekiln doctor`: what a build would use, proved by building a small kernel.

use std::io::Write;

use amdgpu::bundle::Format;
use anyhow::Result;
use batch::Flags;
use engine::Roots;
use toolchain::{Linker, Toolchain};

use crate::{
    console::Console,
    options::{ArchOption, CkOption, RunOptions, ToolchainOptions},
    session::Session,
    size,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    arch: ArchOption,
    #[command(flatten)]
    ck: CkOption,
    #[command(flatten)]
    toolchain: ToolchainOptions,
    #[command(flatten)]
    run: RunOptions,
}

const PROGRAM: &str = "#include <hip/hip_runtime.h>
__global__ void root(float* x) { x[threadIdx.x] = sqrtf(x[threadIdx.x]); }
int main() { root<<<1, 1>>>(nullptr); }
";

pub fn run(args: &Args) -> Result<()> {
    let row = |name: &str, value: &dyn std::fmt::Display| writeln!(std::io::stdout(), "{name:18}{value}");
    let toolchain = Toolchain::find(&args.toolchain.search())?;
    row("ROCm", &toolchain.rocm.display())?;
    row(
        "HIP",
        &toolchain
            .hip_version
            .map_or("unknown version".to_owned(), |(major, minor)| format!("{major}.{minor}")),
    )?;
    row("compiler", &toolchain.compiler.display())?;
    let session = Session::start(&args.run, toolchain.add_roots(Roots::default())?, Console::new(true))?;
    row("", &toolchain.version(&session.engine.task())?)?;
    row("device libraries", &toolchain.device_libraries.display())?;
    let bundles = match toolchain.compressed_format() {
        Format::Plain => "plain; this HIP cannot load compressed ones",
        Format::Compressed2 => "plain, or compressed in format 2",
        Format::Compressed3 => "plain, or compressed in format 3",
    };
    row("bundles", &bundles)?;
    match args.ck.with("include/ck_tile/core.hpp") {
        Ok(ck) => row("CK", &ck.display())?,
        Err(error) => row("CK", &error.to_string().lines().next().unwrap_or_default())?,
    }
    row("cache", &args.run.cache.folder()?.display())?;
    row("memory budget", &size::show(args.run.memory.unwrap_or_else(engine::available_memory)))?;

    let targets = args.arch.given()?.map_or_else(|| amdgpu::Target::parse_list("gfx942"), Ok)?;
    let names: Vec<_> = targets.iter().map(ToString::to_string).collect();
    session.run(|session| {
        let object =
            session.compile_own(&toolchain, "test.hip", PROGRAM, Flags { targets, ..Flags::default() })?;
        let task = session.engine.task();
        Linker::new(&task, &toolchain, &[])?.link(&task, "a test program", &[object])?;
        Ok(format!("compiled and linked a test program for {}", names.join(", ")))
    })
}
