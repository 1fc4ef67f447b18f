//! Sources that become an archive. The baseline is CMake and Ninja, with one compile for each.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::{
    ck,
    measure::{Bench, Measure, print_row},
    project::{self, PLAIN},
    stages::{self, Recipe, Stage, Way},
};

const PROJECT: &str = "cmake_minimum_required(VERSION 3.21)
project(library CXX)
file(STRINGS sources sources)
add_library(kernels ${sources})
target_compile_options(kernels PRIVATE ${FLAGS})
if(wavekiln_DIR)
  find_package(wavekiln REQUIRED)
  wavekiln_batch_target(kernels)
endif()
";
const ARCHIVE: &str = "libkernels.a";
/// It changes the source's device code, so that no step of its own stays cached.
const EDIT: &str = "
__global__ void edited(int* p) { *p = 1; }
void launch_edited(int* p) { edited<<<1, 1>>>(p); }
";

pub struct Library<'a> {
    pub bench: &'a Bench,
    pub target: &'static str,
    /// In the benchmark's folder, since the first gets edited.
    pub sources: Vec<PathBuf>,
    pub flags: Vec<String>,
    /// The baseline is then the recipe's compile with `--save-temps`, without its script.
    pub prefetch: bool,
}

impl Library<'_> {
    /// Returns the baseline's cold build.
    pub fn run(&self) -> Result<Measure> {
        self.bench.write("CMakeLists.txt", PROJECT)?;
        self.bench.write(
            "sources",
            String::from_iter(self.sources.iter().map(|it| format!("{}\n", it.display()))),
        )?;
        stages::run(self.bench, self)
    }

    /// After [`Self::run`]: another library, of every second source but the edited one.
    pub fn overlapping(&self) -> Result<()> {
        let name = self.bench.name;
        let half = Vec::from_iter(self.sources.iter().skip(1).step_by(2).cloned());
        let (cold, shared) =
            (self.lib(&half, "empty.cache", "a.a")?, self.lib(&half, Way::CommandLine.cache(), "b.a")?);
        print_row(&format!("`{name}`, another library of half the sources, against cold"), cold, shared);
        self.bench.compare(name, "a.a", "b.a")
    }

    fn lib(&self, sources: &[PathBuf], cache: &str, archive: &str) -> Result<Measure> {
        self.lib_with(sources, &["--cache", cache, "--out", archive])
    }

    fn lib_with(&self, sources: &[PathBuf], options: &[&str]) -> Result<Measure> {
        let mut command = self.bench.wavekiln()?;
        command.args(["lib", "--arch", self.target, &self.bench.jobs]).args(options);
        self.bench.time(
            command.args(self.prefetch.then_some("--prefetch")).args(sources).arg("--").args(&self.flags),
        )
    }

    fn compiler(&self) -> Result<Vec<String>> {
        Ok([ck::compiler(&[self.target])?, self.flags.clone()].concat())
    }
}

impl Recipe for Library<'_> {
    fn baseline(&self, stage: Stage) -> Result<Option<Measure>> {
        // ccache leaves such compiles alone.
        if self.prefetch && stage == Stage::Warm {
            return Ok(None);
        }
        let mut compiler = self.compiler()?;
        compiler.extend(self.prefetch.then(|| "-save-temps=obj".to_owned()));
        project::baseline(self.bench, stage, &project::compiler_settings(&compiler)?).map(Some)
    }

    fn is_one_kernel(&self) -> bool {
        self.sources.len() == 1
    }

    fn build(&self, way: Way) -> Result<Measure> {
        match way {
            Way::CommandLine => self.lib(&self.sources, way.cache(), &format!("{}/{ARCHIVE}", way.folder())),
            Way::CMake => project::build_with_package(self.bench, "kernels"),
        }
    }

    fn build_sharing_the_optimiser(&self) -> Result<Option<Measure>> {
        let options = ["--out=shared.a", "--cache=shared.cache", "--share-optimiser"];
        (self.bench.name == "fmha-64").then(|| self.lib_with(&self.sources, &options)).transpose()
    }

    fn configure(&self) -> Result<()> {
        let mut settings = project::compiler_settings(&self.compiler()?)?;
        settings.extend(self.prefetch.then(|| "-DWAVEKILN_BATCH_OPTIONS=--prefetch".to_owned()));
        project::configure_with_package(self.bench, ".", &settings)
    }

    fn edit(&self) -> Result<()> {
        self.bench.append(&self.sources[0], EDIT)
    }

    fn compare(&self, workload: &str, way: Way) -> Result<()> {
        let [plain, ours] = [PLAIN, way.folder()].map(|folder| format!("{folder}/{ARCHIVE}"));
        if !self.prefetch {
            return self.bench.compare(workload, &plain, &ours);
        }
        let is_same = self.bench.wavekiln()?.args(["diff", &plain, &ours]).output()?.status.success();
        ensure!(!is_same, "no prefetch was patched; CK's pooling kernel has changed");
        Ok(())
    }
}
