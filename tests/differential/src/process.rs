//! Runs tools.

use std::process::{Command, Output};

use crate::Result;

/// Fails only if the command cannot start.
pub fn output(command: &mut Command) -> Result<Output> {
    let output = command.output();
    output.map_err(|error| format!("cannot run `{}`: {error}", command.get_program().display()).into())
}

/// Fails unless the command succeeds.
pub fn stdout(command: &mut Command) -> Result<String> {
    let output = output(command)?;
    if !output.status.success() {
        return Err(format!("`{}` failed: {}", command.get_program().display(), lossy(&output.stderr)).into());
    }
    Ok(lossy(&output.stdout))
}

pub fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// The line of a log that best says why a build failed.
pub fn first_error(log: &str) -> &str {
    log.lines().find(|line| line.contains("error:")).or(log.lines().last()).unwrap_or_default()
}
