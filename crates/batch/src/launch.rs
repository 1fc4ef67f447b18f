//! One compiler command from a build tool, run as cached passes.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use engine::{Blob, Cost, Key, Outputs, Roots, Task, escape_for_make, parse_depfile};

use toolchain::{Error, Result, driver, job::Job, pass::Input, prefetch, rocm};

use crate::{
    CodeChanges,
    alone::{
        chain::{self, Chain},
        early_inline,
        passes::Passes,
    },
    unit::short_hash,
};

/// Driver arguments, by how they start, that ask for something other than an object or make the driver itself write.
const NOT_A_COMPILE: [&str; 9] =
    ["-###", "--verbose", "--help", "--version", "-MJ", "-print-", "-gen-cdb", "-cuid", "-fuse-cuid"];

/// Arguments of the compiler and the assembler, by how they start, that write files or read inputs of which the cache would know nothing.
const SIDE_EFFECTS: [&str; 21] = [
    "-fgpu-rdc",
    "-split-dwarf-",
    "-coverage-",
    "-ftime-",
    "-opt-record-file",
    "-serialize-diagnostic-file",
    "-stats-file",
    "-stack-usage-file",
    "-header-include-file",
    "-dependency-dot",
    "-emit-pch",
    "-include-pch",
    "-emit-module",
    "-fmodules",
    "-fmodule-",
    "-fprebuilt-module",
    "-fthin-link-bitcode",
    "-ivfsoverlay",
    "-fprofile-instrument-use",
    "-plugin",
    "-load",
];

pub struct Launch {
    /// The compiler's absolute path, and its arguments.
    command: Vec<String>,
    changes: CodeChanges,
    is_compile: bool,
}

pub struct Launched {
    /// The object, the depfile and any saved intermediate files, where the command asked for them.
    pub files: Vec<(PathBuf, Blob)>,
    /// What the compiler printed, now or when it ran.
    pub log: String,
}

impl Launch {
    /// `None` for a command that plainly can run as it is.
    pub fn new(compiler: &Path, args: &[String], changes: CodeChanges) -> Option<Self> {
        let compiler = rocm::program_candidates(compiler).into_iter().find(|path| path.is_file())?;
        let compiler = std::path::absolute(compiler).ok()?.into_os_string().into_string().ok()?;
        let may_compile = args.iter().any(|arg| arg == "-c" || arg.starts_with('@'));
        let is_other = |arg: &String| {
            ["-", "-v", "-H"].contains(&arg.as_str())
                || NOT_A_COMPILE.iter().any(|start| arg.starts_with(start))
        };
        let is_compile = may_compile && !args.iter().any(is_other);
        let may_need_patching = changes.prefetch
            && args.iter().any(|arg| arg.starts_with('-') && arg.contains("gfx12"))
            && !args.iter().any(|arg| arg == "-###");
        (is_compile || may_need_patching).then(|| Self {
            command: [&[compiler], args].concat(),
            changes,
            is_compile,
        })
    }

    pub fn add_roots(&self, roots: Roots, rocm: Option<&Path>) -> Result<Roots> {
        rocm::add_roots(roots, rocm, self.command[0].as_ref())
    }

    /// `None` if the command has to run as it is.
    pub fn run(&self, task: &Task) -> Result<Option<Launched>> {
        let launched = if self.is_compile { self.serve(task)? } else { None };
        let needs_patching =
            || driver::ask(task, &self.command).is_ok_and(|answer| prefetch::is_needed(&answer.jobs));
        if launched.is_none() && self.changes.prefetch && needs_patching() {
            return Err(prefetch::impossible());
        }
        Ok(launched)
    }

    fn serve(&self, task: &Task) -> Result<Option<Launched>> {
        let roots = task.engine().roots();
        let key = driver::key(task, "launch", &self.command)?
            .with("wavekiln", toolchain::own_code(task)?)
            .with("dropping early inlining", self.changes.drop_early_inline)
            .with("patching prefetches", self.changes.prefetch)
            .with("the bundle format", format!("{:?}", rocm::compressed_format(None)))
            .with_all(
                "the root",
                roots.names().map(|name| roots.reveal(&format!("{name}={}/", Roots::link_name(name)))),
            );
        let mut note = String::new();
        let outputs = match task.memo(None, &key, |task| self.compile(task, &mut note)) {
            // The compiler itself explains best what is wrong with its arguments.
            Err(Error::Refused { .. } | Error::Unsupported(_)) => return Ok(None),
            other => other?,
        };
        if !outputs.cached {
            // A look-up leaves a shortcut for the next one, at a cost that a miss does not notice.
            task.cached(&key)?;
        }
        let files: Vec<_> = outputs.files.into_iter().map(|(path, blob)| (path.into(), blob)).collect();
        Ok((!files.is_empty()).then(|| Launched { files, log: note + &roots.reveal(&outputs.log) }))
    }

    /// The outputs are named by their destinations. There are none for a command that the cache cannot serve.
    fn compile(&self, task: &Task, note: &mut String) -> Result<Outputs> {
        let mut answer = driver::ask(task, &self.command)?;
        let Some((source, destination)) = source_and_destination(&answer.jobs) else {
            return Ok(Outputs::default());
        };
        if early_inline::is_kept_at_a_cost(&mut answer, self.changes.drop_early_inline) {
            // Once for each cache, and not once for each of a build's thousands of compiles.
            let told = task
                .memo::<Error>(None, &Key::new("early inline note").private(), |_| Ok(Outputs::default()))?;
            note.extend((!told.cached).then(|| format!("{}\n", early_inline::NOTE)));
        }
        let roots = task.engine().roots();
        let cuid = short_hash(&format!("{source}\0{}", roots.rooted(&destination)?));
        let input = Input {
            subject: destination.clone(),
            path: source,
            files: Vec::new(),
            cuid,
            estimate: Cost::new(6.0, 600),
        };
        let format = rocm::compressed_format(answer.rocm.as_deref().and_then(rocm::hip_version));
        let saves_temps = answer.jobs.iter().any(|job| job.find(&["-save-temps"]).is_some());
        let (object, intermediates) = match Passes::recognise(&answer.jobs, format, self.changes.prefetch)
            .filter(|_| !saves_temps)
        {
            Some(passes) => (passes.compile(task, &input)?, Default::default()),
            None => Chain::new(answer.jobs.clone(), format, self.changes.prefetch)?.compile(task, &input)?,
        };

        let mut outputs = Outputs {
            log: answer.warnings + &object.log,
            ..Outputs::from_files([(destination, object.blob)])
        };
        for (name, blob) in intermediates.into_iter().filter(|_| saves_temps) {
            let (stem, extra) =
                name.strip_suffix(chain::RESOLUTION).map_or((&*name, ""), |stem| (stem, chain::RESOLUTION));
            outputs.files.extend(answer.jobs[0].spelling(stem).map(|path| (path + extra, blob)));
        }
        if let Some((job, path)) =
            answer.jobs.iter().rev().find_map(|job| Some((job, job.value("-dependency-file")?)))
        {
            outputs
                .files
                .insert(path.to_owned(), Blob::new(depfile(job, &input.path, &object.depfiles, roots)?));
        }
        Ok(outputs)
    }
}

/// `None` unless the jobs turn one source into one object file, and do nothing else.
fn source_and_destination(jobs: &[Job]) -> Option<(String, String)> {
    let written: BTreeSet<_> = jobs.iter().flat_map(Job::outputs).collect();
    let mut sources: Vec<_> =
        jobs.iter().filter(|job| job.is_compiler()).filter_map(|job| job.args.last()).collect();
    sources.retain(|source| !written.contains(*source));
    sources.dedup();
    let last = jobs.last()?;
    let writes_object =
        last.has("-emit-obj") || last.has("-cc1as") || last.program_name().contains("offload-bundler");
    let is_pure = jobs.iter().all(|job| {
        (!job.args.get(1).is_some_and(|mode| mode.starts_with("-cc1")) || job.find(&SIDE_EFFECTS).is_none())
            && job.value("-dependency-file") != Some("-")
    });
    let is_c_family =
        jobs.first()?.value("-x").is_some_and(|language| ["hip", "c++", "c"].contains(&language));
    match (&sources[..], &last.outputs()[..]) {
        ([source], [destination])
            if writes_object && is_pure && is_c_family && is_replaceable(destination) =>
        {
            Some(((*source).clone(), destination.clone()))
        }
        _ => None,
    }
}

/// Outputs are put in place by a rename, which must not happen to `/dev/null` or a pipe.
fn is_replaceable(path: &str) -> bool {
    path != "-" && std::fs::metadata(path).ok().is_none_or(|metadata| metadata.is_file())
}

/// Clang's own depfile lists only the host pass's headers. This one has those of every pass.
fn depfile(job: &Job, source: &str, depfiles: &[Blob], roots: &Roots) -> Result<String> {
    let mut rooted = vec![source.to_owned()];
    for depfile in depfiles.iter().rev() {
        rooted.extend(parse_depfile(&depfile.text()?));
    }
    let system: Vec<_> =
        job.values(&["-isystem", "-internal-isystem", "-internal-externc-isystem", "-idirafter"]).collect();
    let own: Vec<_> = job.values(&["-I", "-iquote"]).collect();
    let is_in =
        |folders: &[&str], path: &str| folders.iter().any(|folder| Path::new(path).starts_with(folder));
    let mut seen = BTreeSet::new();
    rooted.retain(|path| {
        seen.insert(path.clone())
            && (job.has("-sys-header-deps") || path == source || is_in(&own, path) || !is_in(&system, path))
    });
    let paths = rooted
        .iter()
        .filter_map(|path| job.spelling(path).or_else(|| Some(roots.real(path)?.display().to_string())));
    let paths: Vec<_> = paths.map(|path| escape_for_make(path.trim_start_matches("./"))).collect();
    let mut text =
        format!("{}: {}\n", job.values(&["-MT"]).collect::<Vec<_>>().join(" "), paths.join(" \\\n  "));
    text.extend(paths.iter().skip(1).filter(|_| job.has("-MP")).map(|path| format!("{path}:\n")));
    Ok(text)
}
