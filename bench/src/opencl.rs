//! rocrtst's kernels, beside its own CMake project under make.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::{
    ck::variable,
    measure::{Bench, Measure, print_row},
    project::{self, PLAIN},
    stages::{self, Recipe, Stage, Way, median_if_short},
};

const PROJECT: &str =
    "cmake_minimum_required(VERSION 3.21)\nproject(kernels NONE)\nfind_package(wavekiln REQUIRED)\n";

struct Kernels<'a> {
    bench: &'a Bench,
    targets: &'a str,
    names: &'a [&'a str],
    /// What both CMake projects call them.
    goal: &'a str,
}

pub fn all(bench: &Bench) -> Result<()> {
    let names = &["read", "write", "binary_search"];
    let kernels = Kernels { bench, targets: "gfx803 gfx900 gfx942 gfx1201", names, goal: "all" };
    kernels.run()?;

    let log = bench.run(kernels.make(PLAIN)?.arg("VERBOSE=1"))?;
    let compiles: Vec<_> = log.lines().filter(|line| line.contains("-finclude-default-header")).collect();
    ensure!(!compiles.is_empty(), "make did not show the recipe's commands");
    bench.write("commands", compiles.join("\n"))?;
    let arguments = ["-a", "commands", "-d", "\n", "-n1", &bench.jobs.replace("-j", "-P"), "sh", "-c"];
    let bare = median_if_short(|| bench.time(bench.command("xargs").args(arguments)))?;
    let cold = median_if_short(|| {
        bench.remove(Way::CommandLine.cache())?;
        kernels.build(Way::CommandLine)
    })?;
    print_row("`opencl`, cold, against the recipe's compiler commands alone", bare, cold);
    Ok(())
}

pub fn one(bench: &Bench) -> Result<()> {
    Kernels { bench, targets: "gfx942", names: &["read"], goal: "read_gfx942" }.run()
}

impl Kernels<'_> {
    fn run(&self) -> Result<()> {
        let bench = self.bench;
        bench.run(bench.command("cp").args(["-rL", &variable("ROCRTST_DIR")?, "rocrtst"]))?;
        let calls = String::from_iter(self.names.iter().map(|name| format!("buildCodeObjects({name})\n")));
        bench.write(
            "CMakeLists.txt",
            format!("{PROJECT}set(PROJECT_SOURCE_DIR ${{CMAKE_SOURCE_DIR}}/rocrtst)\n{calls}"),
        )?;
        self.cmake(&["-Srocrtst", "-B", PLAIN])?;
        stages::run(bench, self).map(drop)
    }

    fn with_toolchain(mut command: Command) -> Result<Command> {
        let rocm = variable("ROCM_PATH")?;
        command
            .env("LLVM_DIR", format!("{rocm}/llvm/bin"))
            .env("OCL_BITCODE_DIR", format!("{rocm}/amdgcn/bitcode"));
        Ok(command)
    }

    fn cmake(&self, arguments: &[&str]) -> Result<()> {
        let mut cmake = Self::with_toolchain(self.bench.command("cmake"))?;
        self.bench.run(cmake.args(arguments).arg(format!("-DDEV_LIST={}", self.targets))).map(drop)
    }

    fn make(&self, folder: &str) -> Result<Command> {
        let mut make = Self::with_toolchain(self.bench.command("make"))?;
        make.env("WAVEKILN_CACHE", self.bench.path(Way::CMake.cache()));
        make.args(["-C", folder, &self.bench.jobs, self.goal]);
        Ok(make)
    }
}

impl Recipe for Kernels<'_> {
    /// The recipe compiles everything every time.
    fn baseline(&self, _: Stage) -> Result<Option<Measure>> {
        median_if_short(|| self.bench.time(&mut self.make(PLAIN)?)).map(Some)
    }

    fn is_one_kernel(&self) -> bool {
        self.names.len() == 1
    }

    fn build(&self, way: Way) -> Result<Measure> {
        if way == Way::CMake {
            return self.bench.time(&mut self.make(way.folder())?);
        }
        let mut ours = Self::with_toolchain(self.bench.wavekiln()?)?;
        ours.args(["opencl", "--arch", self.targets, "--out", way.folder(), &self.bench.jobs]);
        self.bench.time(ours.args(self.names.iter().map(|name| format!("rocrtst/{name}_kernel.cl"))))
    }

    fn configure(&self) -> Result<()> {
        self.cmake(&["-B", Way::CMake.folder(), &project::package_setting(self.bench)?])
    }

    fn edit(&self) -> Result<()> {
        self.bench.append("rocrtst/read_kernel.cl", "\n__kernel void edited(__global int* p) { *p = 1; }\n")
    }

    fn compare(&self, workload: &str, way: Way) -> Result<()> {
        self.bench.compare(workload, PLAIN, way.folder())
    }
}
