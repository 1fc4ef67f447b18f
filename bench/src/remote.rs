//! The fp16 part of the pooling sweep on the cluster of `make cluster`, which this starts and stops. On the way it kills a worker, and
//! restarts the server.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use crate::measure::{Bench, print_row, repository};

const PORT: &str = "50151";

struct Cluster {
    script: Child,
    state: String,
}

impl Cluster {
    fn start(bench: &Bench) -> Result<Self> {
        let mut script = bench
            .command(repository("scripts/cluster.sh"))
            .arg(PORT)
            .stderr(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()?;
        let mut lines =
            BufReader::new(script.stderr.take().context("no pipe")?).lines().map_while(Result::ok);
        let state = lines
            .by_ref()
            .inspect(|line| eprintln!("{line}"))
            .find_map(|line| Some(line.split_once(" are in ")?.1.split_once(';')?.0.to_owned()));
        std::thread::spawn(move || lines.for_each(|line| eprintln!("{line}")));
        Ok(Self {
            script,
            state: state.context("the cluster did not start; run `scripts/sdk.sh buildbox buildgrid`")?,
        })
    }

    fn signal(id: i32, signal: i32) {
        // SAFETY: the call takes only numbers.
        unsafe { libc::kill(id, signal) };
    }

    fn kill_a_worker(&self) -> Result<()> {
        let leader: i32 = fs_err::read_to_string(format!("{}/worker2.pid", self.state))?.trim().parse()?;
        Self::signal(-leader, libc::SIGKILL);
        Ok(())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        Self::signal(self.script.id() as i32, libc::SIGTERM);
        let _ = self.script.wait();
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    let cluster = Cluster::start(bench)?;
    let pooling = |out: &str, options: &[&str]| {
        let mut command = bench.wavekiln()?;
        command.args(["pooling", "--out", out, "--cache", &format!("{out}.cache")]).args(options);
        bench.time(command.arg(format!("--remote=grpc://127.0.0.1:{PORT}")))
    };
    let sweep = ["--arch=gfx942", "--datatype=fp16"];
    let cold = pooling("first", &sweep)?;
    let record = bench.keep_record("remote", "first.cache")?;
    let on_workers: f64 =
        record.jobs_run().filter(|step| step.usage.remote).map(|step| step.usage.cpu_seconds).sum();
    let share = 100.0 * cold.cpu / (cold.cpu + on_workers);
    println!(
        "<!-- remote pooling: {:.1} s of CPU on the client, {share:.1}% of all, and {on_workers:.0} s on the workers -->",
        cold.cpu
    );
    let whole = crate::measure::Measure { cpu: cold.cpu + on_workers, ..cold };
    print_row("remote pooling, a second client against the first", whole, pooling("second", &sweep)?);
    bench.run(bench.command("diff").args(["-r", "first", "second"]))?;

    let slice = ["--arch=gfx90a", "--only=*_fp16_avg_*_2d_128x1_*"];
    std::thread::scope(|scope| {
        let client = scope.spawn(|| pooling("disturbed", &slice));
        std::thread::sleep(Duration::from_secs(6));
        cluster.kill_a_worker()?;
        std::thread::sleep(Duration::from_secs(25));
        ensure!(!client.is_finished(), "the build ended before the server could be restarted");
        Cluster::signal(cluster.script.id() as i32, libc::SIGHUP);
        client.join().ok().context("the client panicked")?
    })?;
    let record = bench.keep_record("disturbed", "disturbed.cache")?;
    let here = record.jobs_run().filter(|step| !step.usage.remote && !step.label.starts_with("scan")).count();
    bench.run(bench.wavekiln()?.args(["pooling", "--out", "calm"]).args(slice))?;
    bench.run(bench.command("diff").args(["-r", "calm", "disturbed"]))?;
    println!(
        "<!-- after a killed worker and a restarted server: the same files, and {here} actions ran on the client -->"
    );
    Ok(())
}
