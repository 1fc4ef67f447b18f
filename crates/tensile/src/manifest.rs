//! `TensileManifest.txt`, which lists a library's files by absolute path for the build system around it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use engine::{Mode, write_if_changed};

use crate::tools::text;

const NAME: &str = "TensileManifest.txt";

pub(crate) fn write(library: &Path, files: &[String]) -> Result<()> {
    let lines = files.iter().map(|file| Ok(text(&library.join(file))? + "\n"));
    write_if_changed(&library.join(NAME), lines.collect::<Result<String>>()?, Mode::Plain)?;
    Ok(())
}

fn read(library: &Path) -> Result<Vec<PathBuf>> {
    let listing = fs_err::read_to_string(library.join(NAME))?;
    Ok(listing
        .trim_start_matches('\u{feff}')
        .lines()
        .filter(|line| !line.is_empty())
        .map(PathBuf::from)
        .collect())
}

/// Removes what an earlier build listed and this one does not make. rocBLAS would load such files by their names.
pub(crate) fn remove_former_files(library: &Path, files: &[String]) -> Result<()> {
    for path in read(library).unwrap_or_default() {
        let Some(name) = path.file_name().and_then(|name| name.to_str()) else { continue };
        let is_ours = [".dat", ".yaml", ".co", ".hsaco"].iter().any(|extension| name.ends_with(extension));
        if is_ours && !files.iter().any(|file| file == name) && library.join(name).is_file() {
            fs_err::remove_file(library.join(name))?;
        }
    }
    Ok(())
}

/// Checks that every file in the manifest under `output` exists, and returns how many there are.
pub fn verify_manifest(output: &Path) -> Result<usize> {
    let library = output.join("library");
    let files = read(&library).context("there is no manifest to verify; build the library first")?;
    let missing =
        Vec::from_iter(files.iter().filter(|file| !file.is_file()).map(|file| file.display().to_string()));
    ensure!(
        missing.is_empty(),
        "`{}` lists files that do not exist; build the library again\n{}",
        library.join(NAME).display(),
        missing.join("\n")
    );
    Ok(files.len())
}
