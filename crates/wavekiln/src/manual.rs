//! `wavekiln generate`: the parts of the manual that come from the code.

use std::io::Write;

use anyhow::Result;
use clap::{Arg, CommandFactory};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Completions for a shell
    Completions { shell: clap_complete::Shell },
    /// The man page, in roff
    Man,
    /// Every command and option, in Markdown
    Reference,
    /// The JSON Schema of `wavekiln.toml`
    Schema,
}

/// Options under these headings mean the same in every command, and are listed once.
const SHARED_HEADINGS: [&str; 4] = ["Batching", "Toolchain", "Running", "Remote"];

pub fn run(command: &Command) -> Result<()> {
    let (mut wavekiln, mut text) = (crate::Command::command().disable_help_subcommand(true), Vec::new());
    wavekiln.build();
    match command {
        Command::Completions { shell } => {
            clap_complete::generate(*shell, &mut wavekiln, "wavekiln", &mut text)
        }
        Command::Man => man(&wavekiln, &mut text)?,
        Command::Reference => reference(&wavekiln, &mut text)?,
        Command::Schema => text = crate::manifest::schema()?.into_bytes(),
    }
    Ok(std::io::stdout().write_all(&text)?)
}

fn leaves(command: &clap::Command) -> Vec<&clap::Command> {
    let shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown
        .flat_map(|command| if command.has_subcommands() { leaves(command) } else { vec![command] })
        .collect()
}

fn man(wavekiln: &clap::Command, out: &mut Vec<u8>) -> Result<()> {
    clap_mangen::Man::new(wavekiln.clone().mut_subcommands(|command| command.hide(true))).render(out)?;
    for command in leaves(wavekiln) {
        let (page, mut text) = (clap_mangen::Man::new(command.clone()), Vec::new());
        page.render_description_section(&mut text)?;
        page.render_options_section(&mut text)?;
        let name = command.get_bin_name().unwrap_or_default().to_uppercase();
        write!(out, ".SH \"{name}\"\n{}", String::from_utf8(text)?.replace("\n.SH ", "\n.SS "))?;
    }
    Ok(())
}

fn reference(wavekiln: &clap::Command, out: &mut Vec<u8>) -> Result<()> {
    writeln!(out, "# Reference\n\n`wavekiln generate reference` writes this page.")?;
    let heading =
        |arg: &Arg| SHARED_HEADINGS.into_iter().find(|&heading| arg.get_help_heading() == Some(heading));
    let commands = leaves(wavekiln);
    for &command in &commands {
        let usage = command.clone().render_usage().to_string();
        writeln!(out, "\n## {}\n", command.get_bin_name().unwrap_or_default())?;
        writeln!(
            out,
            "{}.\n\n    {}",
            command.get_about().unwrap_or_default(),
            usage.trim_start_matches("Usage: ")
        )?;
        table(command.get_arguments().filter(|arg| heading(arg).is_none()), out)?;
        let shared =
            SHARED_HEADINGS.iter().filter(|&&it| command.get_arguments().any(|arg| heading(arg) == Some(it)));
        let links = Vec::from_iter(shared.map(|heading| format!("[{heading}](#{})", heading.to_lowercase())));
        if !links.is_empty() {
            writeln!(out, "\nShared options: {}.", links.join(", "))?;
        }
    }
    for shared in SHARED_HEADINGS {
        writeln!(out, "\n## {shared}")?;
        table(commands[0].get_arguments().filter(|arg| heading(arg) == Some(shared)), out)?;
    }
    Ok(())
}

fn table<'a>(arguments: impl Iterator<Item = &'a Arg>, out: &mut Vec<u8>) -> Result<()> {
    for (place, arg) in arguments.filter(|arg| !arg.is_hide_set() && arg.get_id() != "help").enumerate() {
        if place == 0 {
            writeln!(out, "\n| argument | variable | meaning |\n|---|---|---|")?;
        }
        // Without a long name, the argument shows its short one itself.
        let short = arg
            .get_short()
            .filter(|_| arg.get_long().is_some())
            .map_or(String::new(), |letter| format!("-{letter}, "));
        let variable = arg.get_env().map_or(String::new(), |name| format!("`{}`", name.display()));
        let mut meaning = arg.get_help().map_or(String::new(), ToString::to_string);
        if let (true, [default]) = (arg.get_action().takes_values(), arg.get_default_values()) {
            meaning += &format!(" [default: {}]", default.display());
        }
        writeln!(out, "| `{short}{arg}` | {variable} | {} |", meaning.trim().replace('|', "\\|"))?;
    }
    Ok(())
}
