//! `wavekiln shard`: the sources that CK's `generate_sharded_instantiations` writes.

use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use engine::{Mode, write_if_changed};

use crate::{configure::Template, console, names::is_identifier, options::CkOption};

/// CK's largest family has 21.
const MAX_SHARDS: u32 = 10_000;

#[derive(clap::Args)]
pub struct Args {
    /// The name of the family's instances, from which its functions and files are named
    #[arg(long)]
    pub name: String,
    /// The family's template, which becomes NAME.inc
    #[arg(long, value_name = "FILE")]
    pub template: PathBuf,
    /// The number of shards. It fixes the order of the instances at run time
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true)]
    pub shards: i64,
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    pub out: PathBuf,
    /// A value for `@NAME@` in the templates; may be repeated
    #[arg(short = 'D', value_name = "NAME=VALUE", value_parser = parse_definition)]
    pub define: Vec<(String, String)>,
    /// The template of a shard [default: cmake/instantiate_shard.in in CK]
    #[arg(long, value_name = "FILE")]
    pub shard_template: Option<PathBuf>,
    /// The template of the caller [default: cmake/call_shard.in in CK]
    #[arg(long, value_name = "FILE")]
    pub caller_template: Option<PathBuf>,
    #[command(flatten)]
    pub ck: CkOption,
}

fn parse_definition(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("write it as `NAME=VALUE`")
}

pub fn run(args: &Args) -> Result<()> {
    Ok(write(args)?.iter().try_for_each(|path| writeln!(std::io::stdout(), "{}", path.display()))?)
}

/// Returns the shards in order, and then the caller.
pub fn write(args: &Args) -> Result<Vec<PathBuf>> {
    let name = &args.name;
    ensure!(is_identifier(name), "`{name}` cannot be part of a C++ name; use letters, digits and `_`");
    let count = u32::try_from(args.shards).ok().filter(|count| (1..=MAX_SHARDS).contains(count));
    let count = count
        .with_context(|| format!("`--shards {}` is out of range; use 1 to {MAX_SHARDS}", args.shards))?;
    let load = |given: &Option<PathBuf>, default: &str| {
        Template::load(&given.clone().map_or_else(|| args.ck.with(default).map(|ck| ck.join(default)), Ok)?)
    };
    let family = Template::load(&args.template)?;
    let (shard, caller) = (
        load(&args.shard_template, "cmake/instantiate_shard.in")?,
        load(&args.caller_template, "cmake/call_shard.in")?,
    );

    let shard_path = |index: u32| args.out.join(format!("{name}_shard_{index}.cpp"));
    let function = |count: u32, index: u32| format!("add_{name}_shard<{count}, {index}>");
    let variables = |count: u32, more: &[(&str, String)]| -> BTreeMap<String, String> {
        let common = [
            ("INSTANCES", name.clone()),
            ("GEN_SHARDED_INSTANCES_NAME", name.clone()),
            ("GEN_SHARDED_NUM_SHARDS", count.to_string()),
        ];
        args.define
            .iter()
            .cloned()
            .chain(common.iter().chain(more).map(|(name, value)| ((*name).to_owned(), value.clone())))
            .collect()
    };
    let sizes = |count: u32| [("NUM_SHARDS", count.to_string()), ("LAST_SHARD_ID", (count - 1).to_string())];
    let shard_text = |count: u32, index: u32| {
        shard.render(&variables(count, &[&sizes(count)[..], &[("SHARD_ID", index.to_string())]].concat()))
    };
    let statements = |write: &dyn Fn(String) -> String| {
        (0..count).map(|index| write(function(count, index))).collect::<Vec<_>>().join(";\n")
    };
    let declarations =
        statements(&|function| format!("extern template void\n{function}(\n {name}& instances)"));
    let calls = statements(&|function| format!(" {function}(instances)"));
    let caller_variables =
        [&sizes(count)[..], &[("EXTERN_TEMPLATE_STATEMENTS", declarations), ("CALL_STATEMENTS", calls)]]
            .concat();

    let mut sources: Vec<_> = (0..count).map(|index| (shard_path(index), shard_text(count, index))).collect();
    sources.push((args.out.join(format!("{name}.cpp")), caller.render(&variables(count, &caller_variables))));
    let earlier_count = (count..MAX_SHARDS).find(|&index| !shard_path(index).exists()).unwrap_or(MAX_SHARDS);
    write_if_changed(
        &args.out.join(format!("{name}.inc")),
        family.render(&variables(count, &[])),
        Mode::Plain,
    )?;
    for (path, text) in &sources {
        write_if_changed(path, text, Mode::Plain)?;
    }
    for index in (count..earlier_count).rev() {
        remove_leftover(&shard_path(index), &shard_text(earlier_count, index))?;
    }
    for warning in [family, shard, caller].iter().flat_map(Template::warnings) {
        console::print(&warning);
    }
    Ok(sources.into_iter().map(|(path, _)| path).collect())
}

/// Only a file that is still what was written may be deleted.
fn remove_leftover(path: &Path, written: &[u8]) -> Result<()> {
    if fs_err::read(path)? == written {
        fs_err::remove_file(path)?;
    } else {
        console::print(&format!(
            "warning: `{}` is no longer a shard, but has other content than one; remove it yourself",
            path.display()
        ));
    }
    Ok(())
}
