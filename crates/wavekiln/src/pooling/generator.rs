//! The files that CK's generator writes, and its flags, which the CMake recipe passes.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use engine::{Mode, write_if_changed};

use super::{
    assets::Template,
    space::{Datatype, Kernel, Tile, Traits},
};

#[derive(clap::Args)]
#[group(skip)]
#[command(
    next_help_heading = "CK's generator flags, which write sources and build nothing",
    rename_all = "snake_case"
)]
pub struct Args {
    /// Where the files go
    #[arg(long, value_name = "DIR", requires = "mode")]
    pub working_path: Option<PathBuf>,
    /// Write pool_kernel_list.txt and pool_kernel_count.txt
    #[arg(long, group = "mode", requires = "working_path")]
    list_kernels: bool,
    /// Write the lists and every kernel's header
    #[arg(long, group = "mode", requires = "working_path")]
    gen_individual: bool,
    /// Write one kernel's header
    #[arg(long, group = "mode", requires_all = ["working_path", "kernel_name", "tile_config", "trait_combo"])]
    gen_single: bool,
    #[arg(long, value_name = "NAME", requires = "gen_single")]
    kernel_name: Option<String>,
    #[arg(long, value_name = "TILE", requires = "gen_single")]
    tile_config: Option<Tile>,
    #[arg(long, value_name = "TRAIT", requires = "gen_single")]
    trait_combo: Option<Traits>,
    /// Has no effect: the headers take milliseconds
    #[arg(long, value_name = "N")]
    num_workers: Option<usize>,
}

pub fn run(
    args: &Args,
    folder: &Path,
    datatype: Datatype,
    kernels: impl FnOnce() -> Result<Vec<Kernel>>,
) -> Result<()> {
    let template = Template::new()?;
    let write_header = |kernel: &Kernel, name: &str| {
        let (file_name, text) = template.header(kernel, name)?;
        Ok(write_if_changed(&folder.join(file_name), text, Mode::Plain).map(drop)?)
    };
    if let (Some(name), Some(tile), Some(traits)) = (&args.kernel_name, args.tile_config, args.trait_combo) {
        // It goes into a file name and a C++ string.
        ensure!(
            name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
            "`{name}` is not a kernel name; use letters, digits and `_`"
        );
        tile.check(datatype, &[])
            .and(traits.check())
            .map_err(|rule| anyhow!("`{name}` is not a valid kernel: {rule}"))?;
        return write_header(&Kernel { datatype, tile, traits }, name);
    }
    let kernels = kernels()?;
    write_lists(folder, &kernels)?;
    kernels.iter().filter(|_| args.gen_individual).try_for_each(|kernel| write_header(kernel, &kernel.name()))
}

pub fn write_lists(folder: &Path, kernels: &[Kernel]) -> Result<()> {
    write_if_changed(
        &folder.join("pool_kernel_list.txt"),
        kernels.iter().map(Kernel::list_line).collect::<String>(),
        Mode::Plain,
    )?;
    write_if_changed(&folder.join("pool_kernel_count.txt"), kernels.len().to_string(), Mode::Plain)?;
    Ok(())
}
