//! Links objects with a stand-in for the HIP runtime, and runs the result.

use std::{fs, path::Path, process::Command};

use crate::{Result, process};

/// What the program prints, or why it cannot. `folder` keeps the runtime's object between calls.
pub fn output(objects: &[Vec<u8>], folder: &Path) -> Result<Vec<String>> {
    if !folder.join("runtime.o").exists() {
        fs::write(folder.join("runtime.c"), include_str!("../support/runtime.c"))?;
        process::stdout(Command::new("gcc").current_dir(folder).args(["-w", "-c", "runtime.c"]))?;
    }
    let mut link = Command::new("gcc");
    // Sources share names on purpose. The first definition wins on both sides.
    link.current_dir(folder).args(["-Wl,--allow-multiple-definition", "-o", "program", "runtime.o"]);
    for (index, object) in objects.iter().enumerate() {
        let name = format!("{index}.o");
        fs::write(folder.join(&name), object)?;
        link.arg(name);
    }
    if !process::output(&mut link)?.status.success() {
        return Ok(vec!["the link failed".into()]);
    }

    let output = process::output(&mut Command::new(folder.join("program")))?;
    // The order in which kernels are registered has no effect.
    let (mut registered, mut lines): (Vec<_>, Vec<_>) =
        process::lossy(&output.stdout).lines().map(String::from).partition(|l| l.starts_with("registered "));
    registered.sort();
    lines.extend(registered);
    lines.push(output.status.to_string());
    Ok(lines)
}
