//! `wavekiln cc`: a compiler launcher. It behaves as the compiler would, and says nothing of its own.

use std::{ffi::OsString, io::Write, os::unix::process::CommandExt, path::PathBuf};

use anyhow::{Context, Result};
use engine::{Mode, Roots};
use toolchain::Launch;

use crate::{
    Exit,
    console::Console,
    options::{CodeOptions, RunOptions},
    session::{self, Session},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    code: CodeOptions,
    /// clang++, amdclang++ or hipcc with its arguments. Any other command runs unchanged
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "COMPILER")]
    command: Vec<OsString>,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(mut args: Args) -> Result<()> {
    let (compiler, rest) = args.command.split_first().context("no compiler given")?;
    let text: Option<Vec<String>> = rest.iter().map(|arg| Some(arg.to_str()?.to_owned())).collect();
    if let Some(launch) = text.and_then(|text| Launch::new(compiler.as_ref(), &text, args.code.changes())) {
        // The build tool counts this process as one job, and only its jobserver can grant more.
        args.run.jobs = args.run.jobs.or((!session::has_jobserver()).then_some(std::num::NonZeroUsize::MIN));
        if compile(&args.run, &launch)? {
            return Ok(());
        }
    }
    let error = std::process::Command::new(compiler).args(rest).exec();
    Err(error).with_context(|| format!("cannot run `{}`", compiler.display()))
}

/// Returns whether the cache could serve the command.
fn compile(options: &RunOptions, launch: &Launch) -> Result<bool> {
    let tree = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let roots = tree("CK_DIR").into_iter().fold(Roots::default(), |roots, ck| roots.with("ck", ck));
    let roots = launch.add_roots(roots, tree("ROCM_PATH").as_deref())?;
    Session::start(options, roots, Console::new(true))?.run_quietly(|session| {
        match launch.run(&session.engine.task()) {
            Ok(None) => Ok(false),
            Ok(Some(launched)) => {
                for (path, blob) in &launched.files {
                    // The build tool ran this command because the output was too old, and expects a newer one.
                    if !session.engine.publish(blob, path, Mode::Plain)? {
                        fs_err::File::open(path)?.file().set_modified(std::time::SystemTime::now())?;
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
