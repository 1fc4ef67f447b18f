//! wavekiln's own time and memory at the usual size and at ten times that. A build with nothing to do runs no other
//! process, so all of its time is wavekiln's.

use anyhow::Result;
use engine::{Blob, Engine, Key, Outputs};

use crate::measure::{Bench, Measure};

const KERNEL: &str =
    "extern \"C\" __attribute__((global)) void {{ name }}(int* p) { *p = *p * {{ a }} + {{ b }}; }\n";
const LAUNCH: &str = "struct dim3 { unsigned x, y, z; };\nextern \"C\" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);\n";

pub fn run(bench: &Bench) -> Result<()> {
    println!(
        "\n| size | cold CPU, with the compilers | wavekiln's memory | CPU with nothing to do | memory |\n|---|---|---|---|---|"
    );
    for factor in [1, 10] {
        variants(&Bench::new(bench.name)?, 500 * factor)?;
        objects(&Bench::new(bench.name)?, 8000 * factor)?;
    }
    println!(
        "\n| size | CPU of `cache stats` | CPU to prune half | memory | a build with nothing to do |\n|---|---|---|---|---|"
    );
    [100_000, 1_000_000].into_iter().try_for_each(|count| cache_entries(&Bench::new(bench.name)?, count))
}

fn write_family(bench: &Bench, count: usize) -> Result<()> {
    bench.write("k.hip", KERNEL)?;
    bench.write("launch.hpp", LAUNCH)?;
    let parameters =
        format!("parameters = {{ a = {{ min = 1, max = {} }}, b = {{ min = 1, max = 10 }} }}", count / 10);
    let head = "arch = ['gfx942']\nflags = ['-nogpuinc', '-nogpulib', '-include', 'launch.hpp']";
    bench.write("wavekiln.toml", format!("{head}\n[family.k]\ntemplate = 'k.hip'\n{parameters}\n"))
}

fn variants(bench: &Bench, count: usize) -> Result<()> {
    write_family(bench, count)?;
    print_builds(bench, &format!("{count} variants"), &["build"])
}

fn objects(bench: &Bench, count: usize) -> Result<()> {
    let name = |number| format!("src/{}/k{number}.cpp", number / 1000);
    (0..count).try_for_each(|number| {
        bench.write(&name(number), format!("int f{number}() {{ return {number}; }}\n"))
    })?;
    bench.write("list", (0..count).map(|number| name(number) + "\n").collect::<String>())?;
    let command =
        ["lib", "@list", "--arch=gfx942", "--batch=1000", "--out=x.a", "--", "-nogpuinc", "-nogpulib"];
    print_builds(bench, &format!("{count} objects"), &command)
}

fn print_builds(bench: &Bench, size: &str, arguments: &[&str]) -> Result<()> {
    let build = || bench.time(bench.wavekiln()?.args(arguments));
    let (cold, idle) = (build()?, Measure::median(vec![build()?, build()?, build()?]));
    println!("| {size} | {:.1} s | {} MB | {:.2} s | {} MB |", cold.cpu, cold.own, idle.cpu, idle.largest);
    Ok(())
}

fn cache_entries(bench: &Bench, count: usize) -> Result<()> {
    let engine = Engine::new(engine::Options::new(bench.path("cache")))?;
    for number in 0..count {
        let outputs = Outputs::from_files([("file", Blob::new((number / 10).to_string()))]);
        engine
            .task()
            .memo::<engine::Error>(None, &Key::new("filler").with("number", number), |_| Ok(outputs))?;
    }
    drop(engine);
    write_family(bench, 10)?;
    let time = |arguments: &[&str]| bench.time(bench.wavekiln()?.args(arguments));
    time(&["build"])?;
    let (idle, stats) = (time(&["build"])?, time(&["cache", "stats"])?);
    let prune = time(&["cache", "prune", &format!("--cache-size={}K", 2 * count)])?;
    println!(
        "| {count} cache entries | {:.1} s | {:.1} s | {} MB | {:.0} ms |",
        stats.cpu,
        prune.cpu,
        prune.largest,
        idle.cpu * 1e3
    );
    Ok(())
}
