//! rocrtst's three kernels for four targets, beside its own CMake project and beside that project's bare commands.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::{
    ck::variable,
    measure::{Bench, Measure, print_row},
};

const TARGETS: &str = "gfx803 gfx900 gfx942 gfx1201";
const KERNELS: [&str; 3] = ["read", "write", "binary_search"];
const RUNS: usize = 5;
const PROJECT: &str =
    "cmake_minimum_required(VERSION 3.21)\nproject(kernels NONE)\nfind_package(wavekiln REQUIRED)\n";

pub fn run(bench: &Bench) -> Result<()> {
    let (rocm, sources) = (variable("ROCM_PATH")?, variable("ROCRTST_DIR")?);
    let with_toolchain = |mut command: Command| {
        command
            .env("LLVM_DIR", format!("{rocm}/llvm/bin"))
            .env("OCL_BITCODE_DIR", format!("{rocm}/amdgcn/bitcode"));
        command
    };
    let mut cmake = with_toolchain(bench.command("cmake"));
    bench.run(cmake.args(["-S", &sources, "-B", "recipe", &format!("-DDEV_LIST={TARGETS}")]))?;
    let make = || {
        let mut make = bench.command("make");
        make.args(["-C", "recipe", &bench.jobs]);
        make
    };
    let log = bench.run(make().arg("VERBOSE=1"))?;
    let compiles: Vec<_> = log.lines().filter(|line| line.contains("-finclude-default-header")).collect();
    ensure!(!compiles.is_empty(), "make did not show the recipe's commands");
    bench.write("commands", compiles.join("\n"))?;

    let mut ours = with_toolchain(bench.wavekiln()?);
    ours.args(["opencl", "--arch", TARGETS, "--out", "ours", &bench.jobs]);
    ours.args(KERNELS.map(|name| format!("{sources}/{name}_kernel.cl")));
    let mut bare = bench.command("xargs");
    bare.args(["-a", "commands", "-d", "\n", "-n1", &bench.jobs.replace("-j", "-P"), "sh", "-c"]);
    let functions = KERNELS.map(|name| format!("buildCodeObjects({name})\n")).concat();
    bench.write("CMakeLists.txt", format!("{PROJECT}set(PROJECT_SOURCE_DIR \"{sources}\")\n{functions}"))?;
    let package = bench.run(bench.wavekiln()?.args(["cmake-dir", "package"]))?;
    let mut cmake = with_toolchain(bench.command("cmake"));
    bench.run(cmake.args([
        "-B",
        "adopted",
        &format!("-DDEV_LIST={TARGETS}"),
        &format!("-Dwavekiln_DIR={}", package.trim()),
    ]))?;

    let mut sides = [const { Vec::new() }; 5];
    for _ in 0..RUNS {
        let _ = std::fs::remove_dir_all(bench.path("cache"));
        bench.run(bench.command("make").args(["-C", "adopted", "clean"]))?;
        sides[4].push(bench.time(bench.command("make").args(["-C", "adopted", &bench.jobs]))?);
        for folder in ["cache", "ours"] {
            let _ = std::fs::remove_dir_all(bench.path(folder));
        }
        // The recipe compiles everything every time, so its first run and its second are the same.
        sides[0].push(bench.time(&mut make())?);
        sides[1].push(bench.time(&mut ours)?);
        sides[2].push(bench.time(&mut bare)?);
        sides[3].push(bench.time(&mut ours)?);
    }
    let [recipe, cold, bare, again, adopted] = sides.map(Measure::median);
    print_row("OpenCL, cold", recipe, cold);
    print_row("OpenCL, cold, against the recipe's compiler commands alone", bare, cold);
    print_row("OpenCL, cold, through CMake", recipe, adopted);
    print_row("OpenCL, second run", recipe, again);
    bench.compare("OpenCL through CMake", "recipe", "adopted")?;
    bench.compare("OpenCL", "recipe", "ours")
}
