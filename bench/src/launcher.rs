//! `wavekiln cc` on one pooling benchmark, beside the plain compiler and ccache in its default mode.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::{
    ck,
    measure::{Bench, Measure, print_row},
};

const KERNEL: &str = "pool_fp16_2d_max_noidx_nonan_128x1_1x1_128x1_2x1";

#[derive(Clone, Copy)]
enum Launcher {
    None,
    Ccache,
    Wavekiln(&'static [&'static str]),
}

const CC: Launcher = Launcher::Wavekiln(&[]);

fn write_sources(bench: &Bench) -> Result<()> {
    bench.run(bench.wavekiln()?.args(["pooling", "--export", "."]))?;
    bench.run(bench.wavekiln()?.args([
        "pooling",
        "--datatype",
        "fp16",
        "--gen_individual",
        "--working_path",
        ".",
    ]))?;
    Ok(())
}

fn compile(bench: &Bench, launcher: Launcher, targets: &[&str], flags: &str) -> Result<Measure> {
    let words = [ck::compiler(targets)?, ck::flags(flags)?].concat();
    let mut command: Command = match launcher {
        Launcher::None => bench.command(&words[0]),
        Launcher::Ccache => bench.command("ccache"),
        Launcher::Wavekiln(_) => bench.wavekiln()?,
    };
    if let Launcher::Wavekiln(options) = launcher {
        command.arg("cc").args(options);
    }
    command
        .args(&words[usize::from(matches!(launcher, Launcher::None))..])
        .arg("-include")
        .arg(format!("pooling_single_{KERNEL}.hpp"));
    let _ = std::fs::remove_file(bench.path("a.o"));
    bench.time(command.args(["-MD", "-MF", "a.d", "-c", "pooling_benchmark_single.cpp", "-o", "a.o"]))
}

pub fn run(bench: &Bench) -> Result<()> {
    write_sources(bench)?;
    let compile = |launcher, targets: &[&str]| compile(bench, launcher, targets, "-DCK_TILE_USE_WMMA=0");
    // The two sides take turns, so that both see the same machine.
    let medians = |runs: usize, baseline: Launcher, before: &dyn Fn()| -> Result<[Measure; 2]> {
        let mut sides = [Vec::new(), Vec::new()];
        for _ in 0..runs {
            before();
            sides[0].push(compile(baseline, &["gfx942"])?);
            sides[1].push(compile(CC, &["gfx942"])?);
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
    compile(CC, &["gfx90a", "gfx942", "gfx950"])?;
    let four = ["gfx90a", "gfx942", "gfx950", "gfx1201"];
    print_row(
        "launcher, a fourth target, against ccache",
        compile(Launcher::Ccache, &four)?,
        compile(CC, &four)?,
    );
    Ok(())
}

/// The packaged CK has no markers, so a copy of its pooling kernel gets some. It prefetches what follows its loop.
pub fn prefetch(bench: &Bench) -> Result<()> {
    const HEADER: &str = "ck_tile/ops/pooling/kernel/pool_kernel.hpp";
    write_sources(bench)?;
    let kernel = fs_err::read_to_string(ck::path("include")?.join(HEADER))?
        .replace("auto reduce_op =", "INST_PREFETCH(tail, 8); auto reduce_op =")
        .replace("block_reduce2d_sync(y_tile", "INST_PREFETCH_TARGET(tail); block_reduce2d_sync(y_tile");
    let markers = bench.run(bench.wavekiln()?.args(["prefetch", "--print-header"]))?;
    bench.write(&format!("marked/{HEADER}"), markers + &kernel)?;

    let mut sides = [Vec::new(), Vec::new()];
    let launchers = [(Launcher::None, "plain.o"), (Launcher::Wavekiln(&["--prefetch"]), "patched.o")];
    for _ in 0..3 {
        for (side, (launcher, object)) in sides.iter_mut().zip(launchers) {
            let _ = std::fs::remove_dir_all(bench.path("cache"));
            side.push(compile(bench, launcher, &["gfx1201"], "-DCK_TILE_USE_WMMA=1 -Imarked")?);
            fs_err::rename(bench.path("a.o"), bench.path(object))?;
        }
    }
    let is_same = bench.wavekiln()?.args(["diff", "plain.o", "patched.o"]).output()?.status.success();
    ensure!(!is_same, "no prefetch was patched; CK's pooling kernel has changed");
    let [plain, on] = sides.map(Measure::median);
    print_row("`cc --prefetch`, against the plain compile", plain, on);
    Ok(())
}
