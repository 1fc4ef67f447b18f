//! `wavekiln tune`: runs each variant's program on each problem, one at a time on each GPU.

mod gpu;
mod problems;
mod results;
mod tuner;

use std::{
    collections::BTreeMap,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use engine::Roots;
pub use results::Winners;
use toolchain::Toolchain;
use tuner::{Field, Tuner};

use crate::{
    console::{Console, count},
    family::programs::Program,
    manifest::{
        Project,
        format::Output,
        plan::{Plan, ProjectOptions},
    },
    names::{check_patterns, is_wanted},
    session::Session,
};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The CSV file of problem sizes [default: each family's `problems`]
    #[arg(long, value_name = "FILE")]
    problems: Option<PathBuf>,
    /// Rank the programs in this folder, such as the pooling sweep's `bin`, and read no manifest
    #[arg(long, value_name = "DIR", requires_all = ["problems", "results"])]
    programs: Option<PathBuf>,
    /// With `--programs`, the JSON file of results. A family's is FAMILY.tuning.json beside the manifest
    #[arg(long, value_name = "FILE", requires = "programs")]
    results: Option<PathBuf>,
    /// Run again what did not pass before
    #[arg(long)]
    retry: bool,
    #[command(flatten)]
    project: ProjectOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let options = &args.project.build;
    let toolchain = Toolchain::find(&options.toolchain.search())?;
    let roots = toolchain.add_roots(Roots::default())?;
    let fields = match (&args.programs, &args.problems, &args.results) {
        (Some(folder), Some(problems), Some(results)) => {
            ensure!(
                results.extension().is_some_and(|it| it == "json"),
                "`--results` must end in `.json`; a `.csv` goes beside it"
            );
            ensure!(
                results.with_extension("csv").canonicalize().ok() != Some(fs_err::canonicalize(problems)?),
                "the results would replace `{}`; give them another name",
                problems.display()
            );
            let programs = programs_in(folder, &args.project.only)?;
            vec![Field { programs, problems: problems::load(problems)?, results: results.clone() }]
        }
        _ => build_families(args, &toolchain, roots.clone())?,
    };
    let any_target =
        fields.iter().flat_map(|field| &field.programs).flat_map(|program| &program.targets).next();
    let any_target = any_target.context("there is no program to run; `--explain` says why")?;
    let gpus = Session::start(&options.run, roots.clone(), Console::new(true))?
        .run_quietly(|session| gpu::list(session, &toolchain, any_target))?;

    let mut running = options.run.clone();
    let time_limit = *running.time_limit.get_or_insert(DEFAULT_TIME_LIMIT);
    running.jobs = running.jobs.or(gpus.len().try_into().ok());
    let session = Session::start(&running, roots, Console::new(true))?;
    session.run_quietly(|session| {
        fields
            .iter()
            .try_for_each(|field| Tuner { session, gpus: &gpus, field, time_limit, retry: args.retry }.run())
    })
}

fn build_families(args: &Args, toolchain: &Toolchain, roots: Roots) -> Result<Vec<Field>> {
    let (options, project) = (&args.project, Project::load(&args.project.manifest)?);
    let targets = project.targets(&options.arch)?;
    let plan = Plan {
        project: &project,
        options,
        targets: &targets,
        toolchain: Some(toolchain.clone()),
        opencl: None,
    };
    plan.require_targets()?;
    let mut selections = plan.select()?;
    selections.retain(|it| {
        !it.family.is_opencl() && (it.family.spec.main.is_some() || it.family.spec.makes(Output::Programs))
    });
    ensure!(
        !selections.is_empty(),
        "no family gives programs; give a HIP family a `main` that times its kernel"
    );
    let mut fields = Vec::new();
    for family in selections.iter().map(|selection| selection.family) {
        let path =
            args.problems.clone().or(family.spec.problems.as_ref().map(|file| project.folder.join(file)));
        let path = path.with_context(|| {
            format!("`{}` has no problem sizes; give it `problems`, or pass `--problems`", family.name)
        })?;
        fields.push(Field {
            programs: Vec::new(),
            problems: problems::load(&path)?,
            results: project.tuning_path(family),
        });
    }
    // The limit is for the runs, and not for the compiler.
    let mut building = options.build.run.clone();
    building.time_limit = None;
    plan.start(&building, roots)?.run(|session| {
        for (field, selection) in fields.iter_mut().zip(&selections) {
            field.programs = plan.with_family(session, selection, |build| plan.build_programs(build))?;
        }
        Ok(count(fields.iter().map(|field| field.programs.len()).sum(), "program"))
    })?;
    Ok(fields)
}

fn programs_in(folder: &Path, only: &[glob::Pattern]) -> Result<Vec<Program>> {
    let mut programs = BTreeMap::<PathBuf, Vec<_>>::new();
    for found in amdgpu::scan(folder)? {
        if fs_err::metadata(&found.file)?.permissions().mode() & 0o111 != 0 {
            programs.entry(found.file).or_default().push(found.object.target);
        }
    }
    let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
    let mut programs = Vec::from_iter(programs.into_iter().map(|(path, targets)| Program {
        variant: name(&path),
        targets,
        path,
    }));
    ensure!(!programs.is_empty(), "`{}` has no program with GPU code; build some first", folder.display());
    check_patterns(only, programs.iter().map(|program| program.variant.as_str()))?;
    programs.retain(|program| is_wanted(only, &program.variant));
    Ok(programs)
}
