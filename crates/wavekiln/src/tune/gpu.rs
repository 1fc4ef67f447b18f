//! The GPUs of this machine, as HIP sees them, and one run of a program on one.

use std::{collections::BTreeMap, os::unix::process::ExitStatusExt, path::Path};

use amdgpu::Target;
use anyhow::{Context, Result, ensure};
use batch::Flags;
use engine::{Action, Cost, Outputs, Placement, Task};
use toolchain::{Linker, Toolchain};

use super::{problems::Problem, results::Status};
use crate::{remote::TOKEN_VARIABLE, session::Session};

const PROBE: &str = include_str!("../../assets/family/list_gpus.cpp");
const VISIBLE: &str = "HIP_VISIBLE_DEVICES";
const DETAIL_LETTERS: usize = 300;

pub struct Gpu {
    pub target: Target,
    pub name: String,
    /// The value of [`VISIBLE`] under which a program sees only this one.
    selector: String,
}

/// How a run ended, its milliseconds, and what went wrong.
pub type Outcome = (Status, Option<f64>, String);

/// A program of wavekiln's own asks the runtime, so the answer is the one that the variants will get.
pub fn list(session: &Session, toolchain: &Toolchain, any_target: &Target) -> Result<Vec<Gpu>> {
    let (task, name) = (session.engine.task(), "the list of GPUs");
    let flags = Flags {
        args: vec!["--offload-host-only".into()],
        targets: vec![any_target.clone()],
        ..Flags::default()
    };
    let objects = [session.compile_own(toolchain, "list_gpus.cpp", PROBE, flags)?];
    let program = task.spill(&Linker::new(&task, toolchain, &[])?.link(&task, name, &objects)?)?;
    let path = program.path().context("the probe is not a file")?;
    fs_err::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    let listed =
        execute(&task, name, path, Vec::new(), None).context("cannot use a GPU, which tuning needs")?;

    let visible = [VISIBLE, "CUDA_VISIBLE_DEVICES"]
        .iter()
        .find_map(|name| std::env::var(name).ok())
        .unwrap_or_default();
    let visible = Vec::from_iter(visible.split(',').map(str::trim).filter(|index| !index.is_empty()));
    let lines = listed.log.lines().filter_map(|line| line.strip_prefix("gpu ")?.split_once(' '));
    let gpu = |(index, (id, name)): (usize, (&str, &str))| {
        let selector = visible.get(index).map_or(index.to_string(), ToString::to_string);
        Ok(Gpu { target: id.parse()?, name: name.to_owned(), selector })
    };
    let gpus = lines.enumerate().map(gpu).collect::<Result<Vec<_>>>()?;
    ensure!(!gpus.is_empty(), "HIP sees no GPU, which tuning needs; check {VISIBLE}");
    Ok(gpus)
}

impl Gpu {
    pub fn run(&self, task: &Task, label: &str, program: &Path, problem: &Problem) -> Result<Outcome> {
        let sizes = problem.iter().map(|(column, size)| format!("-{column}={size}"));
        let arguments = sizes.chain(["-json=1".to_owned()]).collect();
        Ok(match execute(task, label, program, arguments, Some(&self.selector)) {
            Ok(outputs) => judge(&outputs.log, None),
            Err(engine::Error::Failed { status, log, .. }) if status.signal().is_none() => {
                judge(&log, Some(status.to_string()))
            }
            Err(engine::Error::Failed { status, log, .. }) => {
                (Status::Crashed, None, detail(&status.to_string(), &log))
            }
            Err(engine::Error::OutOfMemory { .. }) => (Status::Crashed, None, "it was killed".to_owned()),
            Err(engine::Error::TimedOut { .. }) => (Status::TimedOut, None, String::new()),
            Err(error) => return Err(error.into()),
        })
    }
}

fn execute(
    task: &Task,
    label: &str,
    program: &Path,
    arguments: Vec<String>,
    gpu: Option<&str>,
) -> engine::Result<Outputs> {
    let inherited = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut env = BTreeMap::from_iter(inherited.filter(|(name, _)| name != TOKEN_VARIABLE));
    env.extend(gpu.map(|selector| (VISIBLE.to_owned(), selector.to_owned())));
    task.execute(&Action {
        kind: "run",
        subject: label.to_owned(),
        args: [vec![std::path::absolute(program)?.display().to_string()], arguments].concat(),
        env,
        estimate: Cost::new(0.5, 200),
        placement: Placement::Here,
        ..Action::default()
    })
}

/// The report is the last line that is a JSON object.
fn judge(log: &str, failure: Option<String>) -> Outcome {
    let report = log.lines().rev().find_map(|line| serde_json::from_str::<serde_json::Map<_, _>>(line).ok());
    let field = |name| report.as_ref().and_then(|report| report.get(name));
    let verification =
        field("verification").map(|it| it.as_str().map_or(it.to_string(), String::from).to_lowercase());
    let latency = field("latency_ms").and_then(serde_json::Value::as_f64).filter(|&latency| latency > 0.0);
    match (verification.as_deref(), failure, latency) {
        (Some(word), _, _) if !["pass", "true", "skipped"].contains(&word) => {
            (Status::FailedCheck, latency, String::new())
        }
        (_, Some(failure), _) => (Status::Failed, None, detail(&failure, log)),
        (_, None, None) => {
            (Status::Failed, None, detail("it printed no JSON line with a positive `latency_ms`", log))
        }
        (_, None, Some(_)) => (Status::Passed, latency, String::new()),
    }
}

fn detail(cause: &str, log: &str) -> String {
    let line = log.lines().find(|line| line.contains("error")).or(log.trim_end().lines().last());
    line.map_or(cause.to_owned(), |line| {
        format!("{} ({cause})", line.chars().take(DETAIL_LETTERS).collect::<String>())
    })
}
