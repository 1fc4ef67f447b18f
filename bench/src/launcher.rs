//! `wavekiln cc` on one pooling benchmark, beside the plain compiler and ccache in its default mode.

use std::process::Command;

use anyhow::Result;

use crate::{
    ck,
    measure::{Bench, Measure, print_row},
    pooling,
};

const KERNEL: &str = "pool_fp16_2d_max_noidx_nonan_128x1_1x1_128x1_2x1";

#[derive(Clone, Copy)]
enum Launcher {
    None,
    Ccache,
    Wavekiln,
}

fn compile(bench: &Bench, launcher: Launcher, targets: &[&str]) -> Result<Measure> {
    let words = [ck::compiler(targets)?, ck::flags("-DCK_TILE_USE_WMMA=0 -Iharness")?].concat();
    let mut command: Command = match launcher {
        Launcher::None => bench.command(&words[0]),
        Launcher::Ccache => bench.command("ccache"),
        Launcher::Wavekiln => bench.wavekiln()?,
    };
    command
        .args(matches!(launcher, Launcher::Wavekiln).then_some("cc"))
        .args(&words[usize::from(matches!(launcher, Launcher::None))..])
        .arg("-include")
        .arg(format!("headers/pooling_single_{KERNEL}.hpp"));
    let _ = std::fs::remove_file(bench.path("a.o"));
    bench.time(command.args(["-MD", "-MF", "a.d", "-c", "harness/pooling_benchmark_single.cpp", "-o", "a.o"]))
}

pub fn run(bench: &Bench) -> Result<()> {
    pooling::generate(bench, &["fp16"])?;
    let compile = |launcher, targets: &[&str]| compile(bench, launcher, targets);
    // The two sides take turns, so that both see the same machine.
    let medians = |runs: usize, baseline: Launcher, before: &dyn Fn()| -> Result<[Measure; 2]> {
        let mut sides = [Vec::new(), Vec::new()];
        for _ in 0..runs {
            before();
            sides[0].push(compile(baseline, &["gfx942"])?);
            sides[1].push(compile(Launcher::Wavekiln, &["gfx942"])?);
        }
        Ok(sides.map(Measure::median))
    };
    let [plain, miss] = medians(3, Launcher::None, &|| drop(std::fs::remove_dir_all(bench.path("cache"))))?;
    print_row("launcher miss, against the plain compile", plain, miss);
    compile(Launcher::Ccache, &["gfx942"])?;
    let [ccache, hit] = medians(51, Launcher::Ccache, &|| ())?;
    print_row("launcher hit, against ccache", ccache, hit);
    eprint!("{}", bench.run(bench.command("ccache").arg("--show-stats"))?);

    // ccache can reuse nothing from the build for three targets, so it does not need one.
    compile(Launcher::Wavekiln, &["gfx90a", "gfx942", "gfx950"])?;
    let four = ["gfx90a", "gfx942", "gfx950", "gfx1201"];
    print_row(
        "launcher, a fourth target, against ccache",
        compile(Launcher::Ccache, &four)?,
        compile(Launcher::Wavekiln, &four)?,
    );
    Ok(())
}
