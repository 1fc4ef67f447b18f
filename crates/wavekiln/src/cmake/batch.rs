//! What `wavekiln_batch_target` runs.
//!
//! The target keeps its own rules. Before them, one step reads the target's real commands from the compilation database
//! and builds their objects in batches, into a staging folder. Each rule's launcher then finds its object there by its
//! command, and compiles for itself whatever it does not find.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::Result;
use engine::{Digest, Key, Mode, Roots, escape_for_make, write_if_changed};

use crate::{
    cc,
    console::{Console, count},
    library::{
        self, Common, Entry,
        compile_commands::{self, CompileCommand},
    },
    options::{BatchOptions, RunOptions},
    session::Session,
};

const STAMP: &str = "stamp";
/// It changes when any object does, which is what makes the target's rules run.
const INDEX: &str = "index";
/// Flags, by how they start, that ask for more than an object or that a batch cannot serve.
const LEFT_TO_THE_RULE: [&str; 9] = [
    "-fgpu-rdc",
    "-save-temps",
    "--save-temps",
    "-gsplit-dwarf",
    "-ftime-trace",
    "--coverage",
    "-include-pch",
    "--offload-arch=native",
    "-Winvalid-pch",
];

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    target: String,
    /// CMake's top build folder
    #[arg(long)]
    build_dir: PathBuf,
    #[arg(long)]
    staging: PathBuf,
    /// A file with the path of each of the target's objects on a line
    #[arg(long)]
    objects: PathBuf,
    #[command(flatten)]
    batch: BatchOptions,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let listed = fs_err::read_to_string(&args.objects)?;
    let objects = HashSet::<_>::from_iter(listed.lines().map(Path::new));
    let database = args.build_dir.join("compile_commands.json");
    let mut by_compiler = BTreeMap::<PathBuf, Vec<Entry>>::new();
    let commands = if objects.is_empty() { Vec::new() } else { compile_commands::load(&database)? };
    for command in commands.iter().filter(|command| command.mentions(&format!("{}.dir", args.target))) {
        if command.path_after("-o").is_some_and(|object| objects.contains(object.as_path())) {
            let entry = command.entry()?;
            let has = |starts: &[&str]| {
                entry.args.iter().any(|arg| starts.iter().any(|start| arg.starts_with(start)))
            };
            if let Some(compiler) = entry
                .compiler
                .as_ref()
                .filter(|_| entry.is_hip && has(&library::TARGET_OPTIONS) && !has(&LEFT_TO_THE_RULE))
            {
                let compiler = toolchain::find_program("the compiler", compiler, "configure again")?;
                by_compiler.entry(compiler).or_default().push(entry);
            }
        }
    }
    let mut roots = Roots::default();
    if args.run.base()? != args.build_dir {
        roots = roots.with("build", &args.build_dir);
    }
    for compiler in by_compiler.keys() {
        roots = toolchain::add_roots(roots, cc::tree("ROCM_PATH").as_deref(), compiler)?;
    }
    Session::start(&args.run, roots, Console::new(false))?.run(|session| {
        session.engine.note_input(&database)?;
        let (mut batches, mut places) = (Vec::new(), HashMap::new());
        for (compiler, entries) in &by_compiler {
            let common = Common {
                args: &[],
                targets: None,
                product: args.target.clone(),
                roots: session.engine.roots(),
            };
            let units = library::units(entries, &common)?;
            places.extend(
                units.iter().zip(entries).map(|(unit, entry)| (unit.name.clone(), staged_name(entry))),
            );
            batches.extend(session.plan(&[compiler.display().to_string()], units, &args.batch.batching())?);
        }
        let staged = session.compile(&batches, |_, unit, object| {
            session.engine.publish(object, &args.staging.join(&places[&unit.name]), Mode::Plain)?;
            Ok((places[&unit.name].clone(), object.digest()))
        })?;
        let staged = BTreeMap::<String, Digest>::from_iter(staged.into_values());
        remove_former(&args.staging, &staged)?;
        // The build tool knows it as an output, so it may not be among the stamp's inputs as published files are.
        write_if_changed(&args.staging.join(INDEX), serde_json::to_vec(&staged)?, Mode::Plain)?;
        Ok(format!("{} of {}", count(staged.len(), "object"), args.target))
    })
}

fn staged_name(entry: &Entry) -> String {
    let key = Key::new("staged")
        .with_all("a file", entry.compiler.iter().chain([&entry.path]).map(|it| it.display()));
    key.with_all("an argument", &entry.args).digest().hex()
}

fn remove_former(staging: &Path, staged: &BTreeMap<String, Digest>) -> Result<()> {
    let index = std::fs::read(staging.join(INDEX)).unwrap_or_default();
    let former: BTreeMap<String, Digest> = serde_json::from_slice(&index).unwrap_or_default();
    for name in former.keys().filter(|name| !staged.contains_key(*name) && !name.contains('/')) {
        let _ = std::fs::remove_file(staging.join(name));
    }
    Ok(())
}

/// Does what `words` would, if their object is staged and up to date. Returns whether it was.
pub fn deliver(staging: &Path, words: &[OsString]) -> Result<bool> {
    let Some(words) = words.iter().map(|word| Some(word.to_str()?.to_owned())).collect::<Option<Vec<_>>>()
    else {
        return Ok(false);
    };
    let rule_target = words.windows(2).find(|pair| pair[0] == "-MT").map(|pair| pair[1].clone());
    let command = CompileCommand::of_words(words)?;
    let (Ok(entry), Some(object)) = (command.entry(), command.path_after("-o")) else { return Ok(false) };
    // `make NAME/fast` runs the rules without the step before them.
    let staged = std::fs::read(staging.join(staged_name(&entry))).ok();
    let Some(staged) = staged.filter(|_| engine::is_stamp_current(&staging.join(STAMP))) else {
        return Ok(false);
    };
    if !write_if_changed(&object, staged, Mode::Plain)? {
        cc::touch(&object)?;
    }
    if let (Some(depfile), Some(target)) = (command.path_after("-MF"), rule_target) {
        let [source, index] =
            [entry.path, staging.join(INDEX)].map(|path| escape_for_make(&path.to_string_lossy()));
        fs_err::write(depfile, format!("{target}: {source} {index}\n"))?;
    }
    Ok(true)
}
