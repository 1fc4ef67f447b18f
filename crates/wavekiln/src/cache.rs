//! `wavekiln cache`.

use std::io::Write;

use anyhow::Result;
use engine::Store;

use crate::{console::count, options::CacheOptions, size};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show where the cache is and how large
    Stats {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        options: CacheOptions,
    },
    /// Drop the results that were used longest ago, down to `--cache-size`
    Prune(CacheOptions),
    /// Drop everything that no running build needs
    Clean(CacheOptions),
}

pub fn run(command: &Command) -> Result<()> {
    let (Command::Stats { options, .. } | Command::Prune(options) | Command::Clean(options)) = command;
    let folder = options.folder()?;
    let store = Store::open(&folder)?;
    let before = store.usage()?;
    let text = match command {
        Command::Stats { json: true, .. } => {
            let (results, files, bytes) = (before.results, before.files, before.bytes);
            serde_json::json!({ "folder": folder, "results": results, "files": files, "bytes": bytes, "limit": options.cache_size })
                .to_string()
        }
        Command::Stats { .. } => format!(
            "folder   {}\nresults  {}\nfiles    {}\nsize     {} of {}",
            folder.display(),
            before.results,
            before.files,
            size::show(before.bytes),
            size::show(options.cache_size)
        ),
        Command::Prune(_) | Command::Clean(_) => {
            let after =
                store.prune(if matches!(command, Command::Prune(_)) { options.cache_size } else { 0 })?;
            let removed = count(before.results.saturating_sub(after.results), "result");
            format!(
                "removed {removed} ({}); {} left",
                size::show(before.bytes.saturating_sub(after.bytes)),
                size::show(after.bytes)
            )
        }
    };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}
