//! The default pooling sweep. The baseline is CMake and Ninja on a seeded sample, scaled to all programs.

use anyhow::Result;

use crate::{
    ck,
    measure::{Bench, Measure},
    project::{self, PLAIN},
    simulation,
    stages::{self, Recipe, Stage, Way},
};

const PROJECT: &str = r#"cmake_minimum_required(VERSION 3.21)
project(baseline CXX)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
include_directories(harness)
add_link_options(--hip-link -fuse-ld=lld --rocm-path=$ENV{ROCM_PATH})
function(program name kernel)
  add_executable(${name} harness/pooling_benchmark_single.cpp)
  target_compile_options(${name} PRIVATE ${FLAGS} "SHELL:-include ${CMAKE_SOURCE_DIR}/headers/pooling_single_${kernel}.hpp")
endfunction()
"#;

const PACKAGE_PROJECT: &str = "cmake_minimum_required(VERSION 3.21)
project(ours NONE)
find_package(wavekiln REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY bin)
wavekiln_pooling()
";

const CORE_HEADER: &str = "include/ck_tile/core/config.hpp";

struct Sweep<'a> {
    bench: &'a Bench,
    targets: &'a [&'a str],
    /// What the baseline builds.
    sample: Vec<String>,
    /// How many programs wavekiln builds: all, or only the one of the sample.
    programs: usize,
}

pub fn one_target(bench: &Bench) -> Result<()> {
    let sweep = Sweep::new(bench, &["gfx942"], 24)?;
    simulation::keep_baseline(bench.name, stages::run(bench, &sweep)?, sweep.programs)
}

pub fn four_targets(bench: &Bench) -> Result<()> {
    stages::run(bench, &Sweep::new(bench, &["gfx90a", "gfx942", "gfx950", "gfx1201"], 8)?).map(drop)
}

pub fn one_program(bench: &Bench) -> Result<()> {
    stages::run(bench, &Sweep { programs: 1, ..Sweep::new(bench, &["gfx942"], 1)? }).map(drop)
}

/// Writes the recipe's harness and a header for each kernel. Returns each program's name and its kernel's.
pub fn generate(bench: &Bench, datatypes: &[&str]) -> Result<Vec<(String, String)>> {
    let mut programs = Vec::new();
    bench.run(bench.wavekiln()?.args(["pooling", "--export=harness"]))?;
    for datatype in datatypes {
        bench.run(bench.wavekiln()?.args([
            "pooling",
            "--gen_individual",
            "--working_path=headers",
            "--datatype",
            datatype,
        ]))?;
        for line in fs_err::read_to_string(bench.path("headers/pool_kernel_list.txt"))?.lines() {
            if let [kernel, tile, traits] = line.split('|').collect::<Vec<_>>()[..] {
                programs.push((format!("benchmark_pooling_{datatype}_{traits}_{tile}"), kernel.to_owned()));
            }
        }
    }
    Ok(programs)
}

impl<'a> Sweep<'a> {
    fn new(bench: &'a Bench, targets: &'a [&'a str], sample: usize) -> Result<Self> {
        let mut all = generate(bench, &["fp8", "fp16", "fp32"])?;
        fastrand::Rng::with_seed(1).shuffle(&mut all);
        let calls = all[..sample].iter().map(|(name, kernel)| format!("program({name} {kernel})\n"));
        bench.write("CMakeLists.txt", PROJECT.to_owned() + &String::from_iter(calls))?;
        bench.write("sweep/CMakeLists.txt", PACKAGE_PROJECT)?;
        // wavekiln's builds get a CK that may be edited.
        bench.run(bench.command("cp").arg("-rs").arg(ck::path("")?).arg("ck"))?;
        let sample = all[..sample].iter().map(|(name, _)| name.clone()).collect();
        Ok(Self { bench, targets, sample, programs: all.len() })
    }

    fn only(&self) -> Option<&str> {
        self.is_one_kernel().then(|| &*self.sample[0])
    }

    fn build_with(&self, options: &[&str]) -> Result<Measure> {
        let mut command = self.bench.wavekiln()?;
        command
            .args(["pooling", "--ck=ck", "--arch", &self.targets.join(","), &self.bench.jobs])
            .args(options);
        self.bench.time(command.args(self.only().map(|name| format!("--only={name}"))))
    }

    fn uses_ocp_fp8(&self) -> bool {
        self.targets.contains(&"gfx1201")
    }
}

impl Recipe for Sweep<'_> {
    fn baseline(&self, stage: Stage) -> Result<Option<Measure>> {
        // Every program includes the edited header.
        if stage == Stage::Edited {
            return Ok(None);
        }
        let defines = if self.uses_ocp_fp8() {
            "-DCK_TILE_USE_WMMA=1 -DCK_TILE_USE_OCP_FP8"
        } else {
            "-DCK_TILE_USE_WMMA=0"
        };
        let settings =
            project::compiler_settings(&[ck::compiler(self.targets)?, ck::flags(defines)?].concat())?;
        // Much of a Ninja's time with nothing to do is its start, so that is not scaled.
        let factor = if stage == Stage::Idle { 1.0 } else { self.programs as f64 / self.sample.len() as f64 };
        Ok(Some(project::baseline(self.bench, stage, &settings)?.scaled(factor)))
    }

    fn is_one_kernel(&self) -> bool {
        self.programs == 1
    }

    fn build(&self, way: Way) -> Result<Measure> {
        if way == Way::CMake {
            return project::build_with_package(self.bench, self.only().unwrap_or("benchmark_pooling_all"));
        }
        self.build_with(&["--out", way.folder()])
    }

    fn build_sharing_the_optimiser(&self) -> Result<Option<Measure>> {
        let options = ["--out=shared", "--cache=shared.cache", "--share-optimiser"];
        (self.bench.name == "pooling").then(|| self.build_with(&options)).transpose()
    }

    fn configure(&self) -> Result<()> {
        let settings = [
            format!("-DSUPPORTED_GPU_TARGETS={}", self.targets.join(";")),
            format!("-DCK_DIR={}", self.bench.path("ck").display()),
            format!("-DCK_USE_OCP_FP8={}", self.uses_ocp_fp8()),
        ];
        project::configure_with_package(self.bench, "sweep", &settings)
    }

    fn edit(&self) -> Result<()> {
        let (copy, text) = (format!("ck/{CORE_HEADER}"), fs_err::read_to_string(ck::path(CORE_HEADER)?)?);
        fs_err::remove_file(self.bench.path(&copy))?;
        self.bench.write(&copy, format!("// A comment.\n{text}"))
    }

    fn compare(&self, workload: &str, way: Way) -> Result<()> {
        for program in &self.sample {
            let built = fs_err::read(self.bench.path(way.folder()).join("bin").join(program))?;
            self.bench.write(&format!("sample/{program}"), built)?;
        }
        self.bench.compare(workload, &format!("{PLAIN}/bin"), "sample")
    }
}
