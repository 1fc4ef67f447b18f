//! CMake and Ninja on the `CMakeLists.txt` of a benchmark's folder.

use anyhow::Result;

use crate::{
    measure::{Bench, Measure},
    stages::{Stage, Way, median_if_short},
};

/// The baseline's build folder.
pub const PLAIN: &str = "plain";

/// Stands in for the compiler while ccache is filled, with the files that the cold build wrote.
const REPLAY: &str = r#"#!/bin/sh -e
while [ $# -gt 0 ]; do case $1 in -o | -MF) cp "../plain/$2" "$2" ;; esac; shift; done
"#;

fn configure(bench: &Bench, folder: &str, settings: &[String]) -> Result<()> {
    bench.run(bench.command("cmake").args(["-GNinja", "-B", folder]).args(settings)).map(drop)
}

pub fn package_setting(bench: &Bench) -> Result<String> {
    Ok(format!("-Dwavekiln_DIR={}", bench.run(bench.wavekiln()?.args(["cmake-dir", "package"]))?.trim_end()))
}

/// For [`Way::CMake`].
pub fn configure_with_package(bench: &Bench, source: &str, settings: &[String]) -> Result<()> {
    let ours = [format!("-S{source}"), package_setting(bench)?];
    configure(bench, Way::CMake.folder(), &[settings, &ours].concat())
}

pub fn build_with_package(bench: &Bench, target: &str) -> Result<Measure> {
    let mut ninja = bench.command("ninja");
    ninja.env("WAVEKILN_CACHE", bench.path(Way::CMake.cache()));
    bench.time(ninja.args(["-C", Way::CMake.folder(), &bench.jobs, target]))
}

/// The project without wavekiln. Its warm cache is ccache's, which plays no part in the other stages.
pub fn baseline(bench: &Bench, stage: Stage, settings: &[String]) -> Result<Measure> {
    let ninja = |folder: &str| {
        let mut ninja = bench.command("ninja");
        ninja.args(["-C", folder, "-dkeepdepfile", &bench.jobs]);
        ninja
    };
    match stage {
        Stage::Cold => {
            bench.remove(PLAIN)?;
            configure(bench, PLAIN, settings)?;
            bench.time(&mut ninja(PLAIN))
        }
        Stage::Idle => median_if_short(|| bench.time(&mut ninja(PLAIN))),
        Stage::Edited => bench.time(&mut ninja(PLAIN)),
        Stage::Warm => {
            configure(
                bench,
                "ccached",
                &[settings, &["-DCMAKE_CXX_COMPILER_LAUNCHER=ccache".to_owned()]].concat(),
            )?;
            bench.write("replay", REPLAY)?;
            bench.run(bench.command("chmod").args(["+x", "replay"]))?;
            bench.run(ninja("ccached").env("CCACHE_PREFIX", bench.path("replay")))?;
            median_if_short(|| {
                bench.run(ninja("ccached").arg("clean"))?;
                // A miss would be no warm build.
                bench.time(ninja("ccached").env("CCACHE_PREFIX", "false"))
            })
        }
    }
}

/// `command` is the compiler and its flags. The project passes `FLAGS` on.
pub fn compiler_settings(command: &[String]) -> Result<Vec<String>> {
    let flags = shlex::try_join(command[1..].iter().map(String::as_str))?;
    Ok(vec![format!("-DCMAKE_CXX_COMPILER={}", command[0]), format!("-DFLAGS=SHELL:{flags}")])
}
