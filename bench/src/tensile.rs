//! Tensile device libraries, from the Tensile in `TENSILE_DIR` and the logic in `TENSILE_LOGIC`. The baseline is
//! TensileCreateLibrary, which has no cache, so its rebuild is its cold build.
//!
//! `BENCH_SOLUTIONS=N` cuts every logic file down to about N solutions.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{
    ck::variable,
    measure::{Bench, Measure, print_row, repository},
    project, simulation,
    stages::{self, Recipe, Stage, Way},
};

const RECIPE: &str = "--merge-files --separate-architectures --lazy-library-loading --no-short-file-names \
                      --code-object-version=V4 --no-enumerate";
const FALLBACK: &str = "hip/*.yaml";
/// Over 1,500 kernels in all.
const GFX942_SOLUTIONS_PER_FILE: usize = 31;
const GEMMS: &str = "2000";
const EDITED: &str = "navi31/navi31_Cijk_Ailk_Bljk_HHS_BH.yaml";
const PROJECT: &str = "cmake_minimum_required(VERSION 3.21)
project(device_libraries NONE)
find_package(wavekiln REQUIRED)
wavekiln_tensile_device_libraries()
";

struct Library<'a> {
    bench: &'a Bench,
    name: &'a str,
    targets: &'a str,
}

pub fn gfx1100(bench: &Bench) -> Result<()> {
    let library = Library::new(bench, "Tensile, gfx1100", "gfx1100", &["navi31/*.yaml", FALLBACK], None)?;
    let baseline = stages::run(bench, &library)?;
    simulation::keep_baseline(bench.name, baseline, 1)?;
    // No solution has another value, so this puts the parameter into every kernel's name.
    library.set_first("MaxOccupancy")?;
    print_row("`tensile-gfx1100`, an edit that renames every kernel", baseline, library.ours()?);
    Ok(())
}

pub fn one_kernel(bench: &Bench) -> Result<()> {
    stages::run(bench, &Library::new(bench, "Tensile, one kernel", "gfx1100", &[EDITED], Some(1))?).map(drop)
}

/// The CMake function that rocBLAS calls, with upstream's script and with the one of `docs/rocblas.md`. It runs the script
/// twice, so the time is that of configuring and building.
pub fn cmake_step(bench: &Bench) -> Result<()> {
    let library = Library::new(bench, "Tensile, gfx1100 sample", "gfx1100", &["navi31/*.yaml"], Some(5))?;
    bench.write("CMakeLists.txt", fs_err::read(repository("tests/tensile-step.cmake"))?)?;
    let step = |side: &str, command: &str| {
        let script = format!("{side}-root/bin/TensileCreateLibrary");
        bench.write(&script, format!("#!/bin/sh\nexec {command} \"$@\"\n"))?;
        let line = format!(
            "chmod +x {script}; cmake -G Ninja -B {side} -DTensile_ROOT=$PWD/{side}-root; ninja -C {side} TENSILE_LIBRARY_TARGET"
        );
        let mut shell = with_bundler(bench.command("sh"))?;
        shell
            .env("WAVEKILN", bench.wavekiln()?.get_program())
            .env("WAVEKILN_CACHE", bench.path("step.cache"));
        bench.time(shell.args(["-ec", &line]))
    };
    let through_cmake = step("adopted", "\"$WAVEKILN\" tensile")?;
    let baseline = step("plain", "\"$TENSILE_PYTHON\" \"$TENSILE_DIR/Tensile/bin/TensileCreateLibrary\"")?;
    print_row("Tensile, gfx1100 sample, through rocBLAS's CMake step", baseline, through_cmake);
    print_row("the same, through `wavekiln tensile`", baseline, library.ours()?);
    bench.compare(library.name, "plain/Tensile/library", "adopted/Tensile/library")
}

fn with_bundler(mut command: Command) -> Result<Command> {
    command
        .env("TENSILE_ROCM_OFFLOAD_BUNDLER_PATH", variable("ROCM_PATH")? + "/llvm/bin/clang-offload-bundler");
    Ok(command)
}

/// Needs Tensile 4.43 or later, and its logic.
pub fn gfx942(bench: &Bench) -> Result<()> {
    const LOGIC: &str = "aquavanjaram942/*.yaml";
    if is_packaged_tensile()? {
        println!("<!-- Tensile, gfx942: not measured, because Tensile 4.36 has no gfx942 -->");
        return Ok(());
    }
    Library::new(bench, "Tensile, gfx942 sample", "gfx942", &[LOGIC], Some(GFX942_SOLUTIONS_PER_FILE))?.cold()
}

/// With any Tensile. Both sides' times add to those of a target's own logic.
pub fn fallback(bench: &Bench) -> Result<()> {
    let target = if is_packaged_tensile()? { "gfx1100" } else { "gfx942" };
    Library::new(bench, &format!("Tensile, the fallback for {target}"), target, &[FALLBACK], None)?.cold()
}

/// Only wavekiln, for its memory: the baseline would take hours.
pub fn gfx90a(bench: &Bench) -> Result<()> {
    let logic = ["aldebaran*/**/*.yaml", FALLBACK];
    let library = Library::new(bench, "Tensile, gfx90a", "gfx90a:xnack+;gfx90a:xnack-", &logic, None)?;
    let Measure { cpu, wall, together, .. } = library.ours()?;
    println!("<!-- {}: {cpu:.0} s of CPU, {wall:.0} s, {together} MB in all processes -->", library.name);
    bench.keep_record("tensile-gfx90a", "cache")?;
    bench.run(bench.wavekiln()?.args(["verify", "ours"])).map(drop)
}

/// Upstream compiles one processor's HIP kernels for every target, which fails, so each has a build of its own.
pub fn samples(bench: &Bench) -> Result<()> {
    for (targets, logic, gpu, compute_units) in [
        ("gfx906:xnack-", "vega20/*.yaml", "gfx906:xnack-", 60),
        ("gfx908:xnack-", "arcturus/**/*.yaml", "gfx908:xnack-", 120),
        ("gfx90a:xnack+;gfx90a:xnack-", "aldebaran*/**/*.yaml", "gfx90a:xnack-", 104),
        ("gfx1030", "navi21/*.yaml", "gfx1030", 40),
    ] {
        let (bench, name) = (Bench::new(bench.name)?, format!("Tensile, {targets} sample"));
        let library = Library::new(&bench, &name, targets, &[logic, FALLBACK], Some(2))?;
        library.cold()?;
        library.compare_launches(gpu, compute_units)?;
    }
    Ok(())
}

fn script(path: &str) -> String {
    repository(path).display().to_string()
}

/// Whether it is the Tensile that the packaged librocblas was built with.
fn is_packaged_tensile() -> Result<bool> {
    Ok(fs_err::read_to_string(variable("TENSILE_DIR")? + "/Tensile/__init__.py")?.contains("\"4.36."))
}

impl<'a> Library<'a> {
    fn new(
        bench: &'a Bench,
        name: &'a str,
        targets: &'a str,
        logic: &[&str],
        solutions: Option<usize>,
    ) -> Result<Self> {
        let library = Self { bench, name, targets };
        library.add_logic(logic, solutions)?;
        Ok(library)
    }

    fn add_logic(&self, patterns: &[&str], solutions: Option<usize>) -> Result<()> {
        let count = std::env::var("BENCH_SOLUTIONS").unwrap_or(solutions.unwrap_or(0).to_string());
        let arguments = [&script("bench/tensile_sample.py"), &variable("TENSILE_LOGIC")?, "logic", &count];
        self.bench
            .run(self.bench.command(variable("TENSILE_PYTHON")?).args(arguments).args(patterns))
            .map(drop)
    }

    fn time(&self, command: &mut Command, output: &str) -> Result<Measure> {
        command.args(RECIPE.split_whitespace()).arg(format!("--architecture={}", self.targets));
        self.bench.time(command.args([&self.bench.jobs, "--verbose=0", "logic", output, "HIP"]))
    }

    fn ours(&self) -> Result<Measure> {
        self.time(self.bench.wavekiln()?.arg("tensile"), "ours")
    }

    fn upstream(&self) -> Result<Measure> {
        self.bench.remove("theirs")?;
        let mut upstream = with_bundler(self.bench.command(variable("TENSILE_PYTHON")?))?;
        self.time(upstream.arg(variable("TENSILE_DIR")? + "/Tensile/bin/TensileCreateLibrary"), "theirs")
    }

    fn cold(&self) -> Result<()> {
        let ours = self.ours()?;
        print_row(self.name, self.upstream()?, ours);
        self.bench.compare(self.name, "theirs/library", "ours/library")
    }

    fn compare_launches(&self, gpu: &str, compute_units: u32) -> Result<()> {
        if !is_packaged_tensile()? {
            println!(
                "<!-- {}: launches not compared, because librocblas is from Tensile 4.36 -->",
                self.name
            );
            return Ok(());
        }
        self.bench.run(self.bench.command(script("tests/standin/build.sh")).arg("standin"))?;
        let launches = |library| {
            let mut gemms = self.bench.command(script("tests/standin/gemms.sh"));
            gemms.env("STANDIN_ARCH", gpu).env("STANDIN_CUS", compute_units.to_string());
            self.bench.run(gemms.args(["standin", library, GEMMS]))
        };
        let (theirs, ours) = (launches("theirs/library")?, launches("ours/library")?);
        let differing = theirs.split("problem").zip(ours.split("problem")).filter(|(a, b)| a != b).count();
        let solved = ours.matches("status 0").count();
        println!(
            "<!-- {}: rocBLAS solved {solved} of {GEMMS} problems, {differing} differently -->",
            self.name
        );
        Ok(())
    }

    /// Gives one solution a value that it did not have.
    fn set_first(&self, parameter: &str) -> Result<()> {
        let (file, lead) = (format!("logic/{EDITED}"), format!(" {parameter}: "));
        let text = fs_err::read_to_string(self.bench.path(&file))?;
        let (before, rest) = text.split_once(&lead).context("the parameter is missing")?;
        ensure!(!rest.starts_with("19"), "the edit would change nothing");
        self.bench.write(&file, format!("{before}{lead}19{}", rest.trim_start_matches(char::is_numeric)))
    }
}

impl Recipe for Library<'_> {
    fn baseline(&self, stage: Stage) -> Result<Option<Measure>> {
        (stage == Stage::Cold).then(|| self.upstream()).transpose()
    }

    fn build(&self, way: Way) -> Result<Measure> {
        match way {
            Way::CommandLine => self.ours(),
            Way::CMake => project::build_with_package(self.bench, "tensile-device-libraries"),
        }
    }

    fn configure(&self) -> Result<()> {
        self.bench.write("CMakeLists.txt", PROJECT)?;
        let logic = format!("-DTENSILE_LOGIC_DIR={}", self.bench.path("logic").display());
        project::configure_with_package(self.bench, ".", &[logic, format!("-DGPU_TARGETS={}", self.targets)])
    }

    fn edit(&self) -> Result<()> {
        self.set_first("WorkGroupMapping")
    }

    fn compare(&self, workload: &str, way: Way) -> Result<()> {
        self.bench.compare(workload, "theirs/library", &format!("{}/library", way.folder()))?;
        let has_every_type = self.bench.path("logic/hip").exists();
        if way == Way::CommandLine && has_every_type { self.compare_launches("gfx1100", 48) } else { Ok(()) }
    }
}
