//! The default pooling sweep. The baseline is CMake and Ninja on a seeded sample, scaled to all 480 programs.

use anyhow::Result;

use crate::{
    ck,
    measure::{Bench, Measure, print_row},
    simulation,
};

const DATATYPES: [&str; 3] = ["fp8", "fp16", "fp32"];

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
wavekiln_pooling()
";

struct Sweep<'a> {
    bench: &'a Bench,
    targets: &'a [&'a str],
    /// Each program's name and its kernel's, shuffled.
    programs: Vec<(String, String)>,
}

pub fn one_target(bench: &Bench) -> Result<()> {
    let sweep = Sweep::new(bench, &["gfx942"])?;
    simulation::keep_baseline("pooling", sweep.cold("pooling, gfx942", 24)?, sweep.programs.len())?;
    bench.keep_record("pooling", "cache")?;

    let idle = Measure::median((0..11).map(|_| sweep.ours("ours")).collect::<Result<_>>()?);
    println!("<!-- pooling with nothing to do: {:.0} ms -->", idle.wall * 1e3);
    const SAMPLE: usize = 6;
    sweep.configure("ccached", SAMPLE, "ccache")?;
    bench.run(bench.command("ninja").args(["-C", "ccached", &bench.jobs]))?;
    bench.run(bench.command("ninja").args(["-C", "ccached", "clean"]))?;
    let baseline = sweep.baseline("ccached", SAMPLE)?;
    eprint!("{}", bench.run(bench.command("ccache").arg("--show-stats"))?);
    print_row("pooling, from a warm cache or ccache", baseline, sweep.ours("empty")?);
    Ok(())
}

pub fn four_targets(bench: &Bench) -> Result<()> {
    Sweep::new(bench, &["gfx90a", "gfx942", "gfx950", "gfx1201"])?.cold("pooling, four targets", 8).map(drop)
}

/// Where batching has nothing to share, and after an edit that changes no kernel.
pub fn small(bench: &Bench) -> Result<()> {
    let sweep = Sweep::new(bench, &["gfx942"])?;
    let pooling = |cache: &str, options: &[&str]| {
        let mut command = bench.wavekiln()?;
        bench.time(
            command
                .args(["pooling", "--arch=gfx942", "--out=ours", &bench.jobs, "--cache", cache])
                .args(options),
        )
    };
    let (mut plain, mut ours) = (Vec::new(), Vec::new());
    for run in ["a", "b", "c"] {
        sweep.configure(run, 1, "")?;
        plain.push(bench.time(bench.command("ninja").args(["-C", run, &bench.jobs]))?);
        ours.push(pooling(&format!("{run}.cache"), &["--only", &sweep.programs[0].0])?);
    }
    let plain = Measure::median(plain);
    print_row("pooling, one program", plain, Measure::median(ours));

    bench.write("package/CMakeLists.txt", PACKAGE_PROJECT)?;
    let package = bench.run(bench.wavekiln()?.arg("cmake-dir"))?;
    let mut cmake = bench.command("cmake");
    cmake.args(["-GNinja", "-Spackage", "-Bpackage/build", "-DSUPPORTED_GPU_TARGETS=gfx942"]);
    bench.run(cmake.arg(format!("-Dwavekiln_DIR={}", package.trim_end())))?;
    let mut ninja = bench.command("ninja");
    ninja.args(["-Cpackage/build", &bench.jobs, &sweep.programs[0].0]);
    print_row("pooling, one program, through CMake", plain, bench.time(&mut ninja)?);
    bench.run(bench.wavekiln()?.args(["cache", "clean"]))?;

    const HEADER: &str = "include/ck_tile/core/config.hpp";
    bench.run(bench.command("cp").arg("-rs").arg(ck::path("")?).arg("ck"))?;
    let slice = ["--ck=ck", "--only=*_fp16_*_2d_*"];
    let cold = pooling("cache", &slice)?;
    fs_err::remove_file(bench.path("ck").join(HEADER))?;
    bench.write(
        &format!("ck/{HEADER}"),
        "// A comment.\n".to_owned() + &fs_err::read_to_string(ck::path(HEADER)?)?,
    )?;
    print_row(
        "80 pooling programs after a comment in a core header, against cold",
        cold,
        pooling("cache", &slice)?,
    );
    Ok(())
}

impl<'a> Sweep<'a> {
    fn new(bench: &'a Bench, targets: &'a [&'a str]) -> Result<Self> {
        let mut programs = Vec::new();
        bench.run(bench.wavekiln()?.args(["pooling", "--export", "harness"]))?;
        for datatype in DATATYPES {
            bench.run(bench.wavekiln()?.args([
                "pooling",
                "--datatype",
                datatype,
                "--gen_individual",
                "--working_path",
                "headers",
            ]))?;
            for line in fs_err::read_to_string(bench.path("headers/pool_kernel_list.txt"))?.lines() {
                if let [kernel, tile, traits] = line.split('|').collect::<Vec<_>>()[..] {
                    programs
                        .push((format!("benchmark_pooling_{datatype}_{traits}_{tile}"), kernel.to_owned()));
                }
            }
        }
        fastrand::Rng::with_seed(1).shuffle(&mut programs);
        Ok(Self { bench, targets, programs })
    }

    /// Returns the baseline's measure.
    fn cold(&self, workload: &str, sample: usize) -> Result<Measure> {
        self.configure("plain", sample, "")?;
        let (ours, baseline) = (self.ours("ours")?, self.baseline("plain", sample)?);
        print_row(workload, baseline, ours);
        println!("<!-- {workload}: wavekiln itself peaked at {} MB -->", ours.own);
        for (program, _) in &self.programs[..sample] {
            self.bench.write(
                &format!("sample/{program}"),
                fs_err::read(self.bench.path("ours/bin").join(program))?,
            )?;
        }
        self.bench.compare(workload, "plain/bin", "sample")?;
        Ok(baseline)
    }

    fn ours(&self, out: &str) -> Result<Measure> {
        let arch = self.targets.join(",");
        self.bench.time(self.bench.wavekiln()?.args([
            "pooling",
            "--arch",
            &arch,
            "--out",
            out,
            &self.bench.jobs,
        ]))
    }

    fn configure(&self, folder: &str, sample: usize, launcher: &str) -> Result<()> {
        let programs: String = self.programs[..sample]
            .iter()
            .map(|(name, kernel)| format!("program({name} {kernel})\n"))
            .collect();
        self.bench.write("CMakeLists.txt", format!("{PROJECT}{programs}"))?;
        let defines = if self.targets.contains(&"gfx1201") {
            "-DCK_TILE_USE_WMMA=1 -DCK_TILE_USE_OCP_FP8"
        } else {
            "-DCK_TILE_USE_WMMA=0"
        };
        let command = [ck::compiler(self.targets)?, ck::flags(defines)?].concat();
        let mut cmake = self.bench.command("cmake");
        cmake.args(["-G", "Ninja", "-B", folder]).arg(format!("-DCMAKE_CXX_COMPILER={}", command[0]));
        cmake.arg(format!("-DCMAKE_CXX_COMPILER_LAUNCHER={launcher}"));
        self.bench
            .run(
                cmake.arg(format!(
                    "-DFLAGS=SHELL:{}",
                    shlex::try_join(command[1..].iter().map(String::as_str))?
                )),
            )
            .map(drop)
    }

    fn baseline(&self, folder: &str, sample: usize) -> Result<Measure> {
        let measure = self.bench.time(self.bench.command("ninja").args(["-C", folder, &self.bench.jobs]))?;
        Ok(measure.scaled(self.programs.len() as f64 / sample as f64))
    }
}
