//! The files that CK's generator writes, and its flags, which the CMake recipe passes.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{config::Config, keywords::Datatype, sweep};
use crate::{manifest::format::Value, names::is_identifier};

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
    /// The kernel's name, as the list of kernels has it
    #[arg(long, value_name = "NAME", requires = "gen_single")]
    kernel_name: Option<String>,
    /// Such as `128x1_1x1_128x1_2x1`
    #[arg(long, value_name = "TILE", requires = "gen_single")]
    tile_config: Option<String>,
    /// Such as `max_true_false_2d`
    #[arg(long, value_name = "TRAIT", requires = "gen_single")]
    trait_combo: Option<String>,
    /// Has no effect: the headers take milliseconds
    #[arg(long, value_name = "N")]
    num_workers: Option<usize>,
}

pub fn run(args: &Args, folder: &Path, datatype: Datatype, config: Config, explain: bool) -> Result<()> {
    let config = match (&args.tile_config, &args.trait_combo) {
        (Some(tile), Some(traits)) => Config::of_one(tile, traits)?,
        _ => config,
    };
    let family = sweep::family(&[datatype], &config)?;
    let variants = sweep::variants(&family, &[datatype], &[], explain)?;
    if !args.gen_single {
        sweep::write_lists(&family, variants.iter(), folder)?;
    }
    for variant in variants.iter().filter(|_| !args.list_kernels) {
        let mut values = family.values(variant, None)?;
        if let Some(name) = &args.kernel_name {
            // It goes into a file name and a C++ string.
            ensure!(is_identifier(name), "`{name}` is not a kernel name; use letters, digits and `_`");
            values["kernel"] = Value::Text(name.clone());
        }
        sweep::write_header(&family, &values, folder)?;
    }
    Ok(())
}
