//! The `wavekiln` command. Data goes to stdout; progress, explanations and errors go to stderr.

mod cache;
mod cc;
mod ck;
mod cmake;
mod configure;
mod console;
mod doctor;
mod family;
mod inspect;
mod library;
mod manifest;
mod manual;
mod names;
mod opencl;
mod options;
mod pooling;
mod prefetch;
mod remote;
mod report;
mod routes;
mod session;
mod shard;
mod size;
mod tensile;
mod text_file;
mod tune;

use std::process::ExitCode;

use clap::Parser;

/// Builds AMD GPU kernel libraries: the same machine code, several times faster.
#[derive(Parser)]
#[command(name = "wavekiln", version)]
enum Command {
    /// Build CK Tile's pooling sweep, one benchmark program for each kernel
    Pooling(pooling::Args),
    /// Write the sources of a sharded CK instantiation
    Shard(shard::Args),
    /// Build HIP sources into a static or shared library, in batches
    Lib(library::Args),
    /// Run a compiler through the cache, as ccache does, with each target cached by itself
    Cc(cc::Args),
    /// Patch the instruction prefetches of a CMake target that was built with `--save-temps`
    Prefetch(prefetch::Args),
    /// Build OpenCL sources into a code object and assembly text for each target
    Opencl(opencl::Args),
    /// Build a Tensile device library, with TensileCreateLibrary's arguments
    Tensile(Box<tensile::Args>),
    /// Build everything in a `wavekiln.toml`
    Build(manifest::build::Args),
    /// Write a manifest and a kernel to start from
    Init(manifest::init::Args),
    /// Run built variants on the GPUs over a list of problem sizes, and rank them
    Tune(tune::Args),
    /// Show where the last build's time and memory went
    Report(report::Args),
    /// List the targets and kernels in code objects, bundles, objects, archives, programs or folders
    Inspect(inspect::list::Args),
    /// Compare the kernels of two builds; exit 1 if they differ
    Diff(inspect::diff::Args),
    /// Check that a build has code for some GPUs; exit 1 if it does not
    Verify(inspect::verify::Args),
    /// Show which toolchain was found, and check that it works
    Doctor(doctor::Args),
    /// Show or shrink the cache
    #[command(subcommand)]
    Cache(cache::Command),
    /// Print the folder in which `find_package(wavekiln)` finds the CMake package
    CmakeDir(cmake::Args),
    /// Print shell completions, the man page, the reference or the manifest's JSON Schema
    #[command(subcommand)]
    Generate(manual::Command),
    #[command(hide = true)]
    CmakeBatch(cmake::batch::Args),
    #[command(name = batch::STEP_COMMAND, hide = true)]
    Step,
    #[command(name = engine::remote::RUNNER_COMMAND, hide = true)]
    Runner,
}

/// The command has already told the user what went wrong, and ends with this status.
#[derive(Debug)]
struct Exit(u8);

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "exit status {}", self.0)
    }
}

impl std::error::Error for Exit {}

/// A launcher starts thousands of times, and describing all the other commands to the parser would be a tenth of a hit.
fn parse() -> Command {
    #[derive(Parser)]
    #[command(name = "wavekiln")]
    enum Launcher {
        /// Run a compiler through the cache, as ccache does, with each target cached by itself
        Cc(cc::Args),
    }
    if std::env::args_os().nth(1).is_some_and(|command| command == "cc") {
        let Launcher::Cc(args) = Launcher::parse();
        return Command::Cc(args);
    }
    Command::parse()
}

fn main() -> ExitCode {
    session::inherit_jobserver();
    let command = parse();
    // As with `diff` and `grep`, 1 is a finding and 2 is trouble.
    let on_error = if matches!(command, Command::Diff(_) | Command::Verify(_)) { 2 } else { 1 };
    let result = match command {
        Command::Pooling(args) => pooling::run(&args),
        Command::Shard(args) => shard::run(&args),
        Command::Lib(args) => library::run(&args),
        Command::Cc(args) => cc::run(args),
        Command::Prefetch(args) => prefetch::run(&args),
        Command::Opencl(args) => opencl::run(&args),
        Command::Tensile(args) => tensile::run(&args),
        Command::Inspect(args) => inspect::list::run(&args),
        Command::Diff(args) => inspect::diff::run(&args),
        Command::Verify(args) => inspect::verify::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Cache(command) => cache::run(&command),
        Command::Build(args) => manifest::build::run(&args),
        Command::Init(args) => manifest::init::run(&args),
        Command::Tune(args) => tune::run(&args),
        Command::Report(args) => report::run(&args),
        Command::CmakeDir(args) => cmake::run(&args),
        Command::Generate(command) => manual::run(&command),
        Command::CmakeBatch(args) => cmake::batch::run(&args),
        Command::Runner => engine::remote::run_requested().map_err(Into::into),
        Command::Step => batch::run_step().map_err(Into::into),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    if let Some(Exit(status)) = error.downcast_ref() {
        return ExitCode::from(*status);
    }
    // The reader of stdout has seen enough.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    console::print(&console::error_text(&format!("{error:#}")));
    ExitCode::from(on_error)
}

/// Property tests are quick, and the same on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
