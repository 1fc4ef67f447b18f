//! `wavekiln cc`: a compiler launcher. It behaves as the compiler would, and says nothing of its own.

use std::{
    ffi::OsString,
    io::Write,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use batch::{Cause, Launch, Route};
use engine::{Mode, Roots};

use crate::{
    Exit, cmake,
    console::Console,
    options::{CodeOptions, RunOptions},
    routes::Routes,
    session::{self, Session},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    code: CodeOptions,
    /// A folder in which `wavekiln_batch_target` may have the object ready
    #[arg(long, value_name = "DIR", hide = true)]
    staged: Option<PathBuf>,
    /// clang++, amdclang++ or hipcc with its arguments. Any other command runs unchanged
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "COMPILER")]
    command: Vec<OsString>,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(mut args: Args) -> Result<()> {
    if args.run.plan {
        let routes = Routes::default();
        routes.add([("the command's source".to_owned(), Route::alone(Cause::SingleCommand))]);
        return routes.print(&Roots::default());
    }
    if args.staged.as_ref().map_or(Ok(false), |folder| cmake::batch::deliver(folder, &args.command))? {
        return Ok(());
    }
    let (compiler, rest) = args.command.split_first().context("no compiler given")?;
    let text: Option<Vec<String>> = rest.iter().map(|arg| Some(arg.to_str()?.to_owned())).collect();
    if let Some(launch) = text.and_then(|text| Launch::new(compiler.as_ref(), &text, args.code.changes())) {
        // The build tool counts this process as one job, and only its jobserver can grant more.
        args.run.jobs = args.run.jobs.or((!session::has_jobserver()).then_some(std::num::NonZeroUsize::MIN));
        args.run.is_brief = true;
        if compile(&args.run, &launch)? {
            return Ok(());
        }
    }
    let error = std::process::Command::new(compiler).args(rest).exec();
    Err(error).with_context(|| format!("cannot run `{}`", compiler.display()))
}

/// The build tool ran the command because its output was too old, and expects a newer one.
pub fn touch(path: &Path) -> Result<()> {
    Ok(fs_err::File::open(path)?.file().set_modified(std::time::SystemTime::now())?)
}

/// A tree that the environment names. A command that was written without wavekiln has no option for it.
pub fn tree(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Returns whether the cache could serve the command.
fn compile(options: &RunOptions, launch: &Launch) -> Result<bool> {
    let roots = tree("CK_DIR").into_iter().fold(Roots::default(), |roots, ck| roots.with("ck", ck));
    let roots = launch.add_roots(roots, tree("ROCM_PATH").as_deref())?;
    Session::start(options, roots, Console::new(true))?.run_quietly(|session| {
        match launch.run(&session.engine.task()) {
            Ok(None) => Ok(false),
            Ok(Some(launched)) => {
                for (path, blob) in &launched.files {
                    if !session.engine.publish(blob, path, Mode::Plain)? {
                        touch(path)?;
                    }
                }
                std::io::stderr().write_all(launched.log.as_bytes())?;
                Ok(true)
            }
            Err(toolchain::Error::Engine(engine::Error::Failed { status, log, .. }))
                if status.code().is_some() =>
            {
                std::io::stderr().write_all(log.as_bytes())?;
                Err(Exit(status.code().map_or(1, |code| code as u8)).into())
            }
            Err(error) => Err(error.into()),
        }
    })
}
