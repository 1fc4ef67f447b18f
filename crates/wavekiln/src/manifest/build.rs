//! `wavekiln build`: everything in a manifest, in one plan.

use std::{
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use engine::{Mode, Roots};
use toml::Spanned;
use toolchain::{Toolchain, opencl};

use super::{
    Project,
    format::{self, Output},
    listing,
    plan::{Plan, ProjectOptions, Selection, write_sources},
};
use crate::{
    console::count,
    family::{Family, units::Build},
    library::{self, Library},
    routes::Planned,
    session::Session,
    shard, tensile,
};

const TENSILE_OPTIONS: [&str; 3] = ["--merge-files", "--separate-architectures", "--lazy-library-loading"];

#[derive(clap::Args)]
pub struct Args {
    /// Print each variant's name, values and targets, and build nothing
    #[arg(long)]
    list: bool,
    /// Keep only the variants that won in `wavekiln tune`, and add a choice by problem size to the header
    #[arg(long)]
    tuned: bool,
    #[command(flatten)]
    project: ProjectOptions,
}

enum Part<'a> {
    Family(Selection<'a>),
    Library(&'a str, &'a format::Library),
    Shard(&'a str),
    Tensile(&'a str, Box<::tensile::Request>),
}

pub fn run(args: &Args) -> Result<()> {
    let (options, project) = (&args.project, Project::load(&args.project.manifest)?);
    let targets = project.targets(&options.arch)?;
    let mut plan = Plan { project: &project, options, targets: &targets, toolchain: None, opencl: None };
    let mut selections = plan.select()?;
    for selection in selections.iter_mut().filter(|it| args.tuned || it.family.spec.tuned) {
        plan.keep_winners(selection)?;
    }
    ensure!(
        !args.tuned || selections.iter().any(|selection| selection.winners.is_some()),
        "no family has tuning results beside the manifest; run `wavekiln tune` first"
    );
    if args.list {
        return plan.list(&selections);
    }
    plan.require_targets()?;
    let mut parts = Vec::from_iter(selections.into_iter().map(Part::Family));
    parts.extend(plan.other_parts()?);

    let (search, mut roots) = (options.build.toolchain.search(), Roots::default());
    for part in &parts {
        let (needs_hip, needs_opencl) = match part {
            Part::Family(Selection { family, .. }) => {
                (!family.is_opencl() || library_form(family).is_some(), family.is_opencl())
            }
            other => (matches!(other, Part::Library(..)), false),
        };
        if needs_hip && plan.toolchain.is_none() {
            roots = plan.toolchain.insert(Toolchain::find(&search)?).add_roots(roots)?;
        }
        if needs_opencl && plan.opencl.is_none() {
            roots = plan.opencl.insert(opencl::Compiler::find(&search)?).add_roots(roots)?;
        }
        if let Part::Tensile(_, request) = part {
            roots = request.add_roots(roots)?;
        }
    }
    plan.start(&options.build.run, roots)?.run(|session| {
        let made = session
            .engine
            .task()
            .map(&parts, |part| plan.build(session, part).map_err(|it| session.fail(&it)));
        let made = made.into_iter().filter(|made| !made.as_ref().is_err_and(|error| error.is::<Planned>()));
        let made = made.collect::<Result<Vec<_>>>()?;
        Ok(format!("{} in `{}`", made.join(", "), plan.out().display()))
    })
}

/// Whether the family's library is lazy, if it has one.
fn library_form(family: &Family) -> Option<bool> {
    [(Output::Library, false), (Output::LazyLibrary, true)]
        .into_iter()
        .find_map(|(output, lazy)| family.spec.makes(output).then_some(lazy))
}

impl<'a> Plan<'a> {
    fn list(&self, selections: &[Selection]) -> Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
        for Selection { family, variants, .. } in selections {
            for variant in variants {
                let mut parts = [&variant.name, "|"].into_iter().chain(family.settings(variant)).chain(["|"]);
                parts.try_for_each(|part| out.write_all(part.as_bytes()))?;
                for (place, target) in variant.targets.iter().enumerate() {
                    write!(out, "{}{target}", if place > 0 { "," } else { "" })?;
                }
                out.write_all(b"\n")?;
            }
        }
        self.other_names().filter(|name| self.wants(name)).try_for_each(|name| writeln!(out, "{name}||"))?;
        Ok(out.flush()?)
    }

    fn other_parts(&self) -> Result<Vec<Part<'a>>> {
        let (manifest, mut parts) = (&self.project.manifest, Vec::new());
        let libraries =
            Vec::from_iter(manifest.library.iter().filter(|(name, _)| self.wants(name.get_ref())));
        parts.extend(libraries.iter().map(|(name, library)| Part::Library(name.get_ref(), library)));
        let is_used =
            |name: &Spanned<String>| libraries.iter().any(|(_, library)| library.shards.contains(name));
        let unused = manifest.shard.keys().filter(|name| self.wants(name.get_ref()) && !is_used(name));
        parts.extend(unused.map(|name| Part::Shard(name.get_ref())));
        for (name, library) in manifest.tensile.iter().filter(|(name, _)| self.wants(name.get_ref())) {
            let options = library.options.clone().unwrap_or_else(|| TENSILE_OPTIONS.map(String::from).into());
            let (logic, out) = (self.project.folder.join(&library.logic), self.out().join(name.get_ref()));
            let request = tensile::request_for(&logic, &out, self.targets, &options);
            let request = request.map_err(|error| self.project.document.error(name, format!("{error:#}")))?;
            parts.push(Part::Tensile(name.get_ref(), Box::new(request)));
        }
        Ok(parts)
    }

    /// Says what it made.
    fn build(&self, session: &Session, part: &Part) -> Result<String> {
        match part {
            Part::Family(selection) => self.build_family(session, selection),
            Part::Shard(name) => {
                Ok(format!("{} of {name}", count(self.write_shards(session, name)?.len(), "source")))
            }
            Part::Tensile(name, request) => {
                Ok(format!("{} of {name}", count(tensile::build(session, request)?.solutions, "solution")))
            }
            Part::Library(name, spec) => {
                let mut sources = self.project.files(&spec.sources)?;
                sources
                    .iter()
                    .filter_map(|it| it.parent())
                    .try_for_each(|it| session.engine.note_input(&Path::new(".").join(it)))?;
                for shard in &spec.shards {
                    sources.extend(self.write_shards(session, shard.get_ref())?);
                }
                let path =
                    self.out().join(name).join(format!("lib{name}.{}", if spec.shared { "so" } else { "a" }));
                let (library, flags) = (Library::at(&path)?, self.flags(&spec.flags, spec.ck)?);
                let entries = Vec::from_iter(sources.into_iter().map(library::Entry::bare));
                let units = library.units(session, &entries, &flags, Some(self.targets.to_vec()))?;
                library.build(
                    session,
                    self.toolchain()?,
                    units,
                    &self.options.build.batch.batching(),
                    &flags,
                    None,
                )?;
                Ok(format!("{} of {name}", count(entries.len(), "source")))
            }
        }
    }

    fn write_shards(&self, session: &Session, name: &str) -> Result<Vec<PathBuf>> {
        let (key, spec) = self.project.manifest.shard.get_key_value(name).context("no such shard")?;
        let request = shard::Args {
            name: name.to_owned(),
            template: self.project.folder.join(&spec.template),
            shards: spec.shards,
            out: self.out().join(name),
            define: Vec::from_iter(spec.defines.clone()),
            shard_template: None,
            caller_template: None,
            ck: self.options.build.ck.clone(),
        };
        session.engine.note_input(&request.template)?;
        shard::write(&request).map_err(|error| self.project.document.error(key, format!("{error:#}")))
    }

    fn build_family(&self, session: &Session, selection: &Selection) -> Result<String> {
        let family = selection.family;
        if selection.winners.is_some() {
            session.engine.note_input(&self.project.tuning_path(family))?;
        }
        let kept = self.with_family(session, selection, |build| {
            let programs = || match family.spec.makes(Output::Programs) {
                true => Ok(self.build_programs(build)?.into_iter().map(|program| program.variant).collect()),
                false => anyhow::Ok(Vec::new()),
            };
            let (programs, code) = session.engine.task().join(programs, || self.build_code(build, selection));
            let kept = std::collections::HashSet::<_>::from_iter(programs?.into_iter().chain(code?)).len();
            ensure!(
                kept > 0,
                "every variant of `{}` is past its limits; `--explain` gives the figures",
                family.name
            );
            listing::update(&session.engine, build.folder, selection.is_whole)?;
            Ok(kept)
        })?;
        let rejected = selection.variants.len() - kept;
        let rejected =
            if rejected > 0 { format!(" ({rejected} more past its limits)") } else { String::new() };
        Ok(format!("{} of {}{rejected}", count(kept, "variant"), family.name))
    }

    /// Returns the variant of each code object.
    fn build_code(&self, build: &Build, selection: &Selection) -> Result<Vec<String>> {
        let (wants_files, form) = (build.family.spec.makes(Output::CodeObjects), library_form(build.family));
        if !wants_files && form.is_none() {
            return Ok(Vec::new());
        }
        let sources = write_sources(build, false)?;
        let code = match &self.opencl {
            Some(compiler) if build.family.is_opencl() => build.opencl_code(compiler, &sources)?,
            _ => build.hip_code(self.toolchain()?, &sources)?,
        };
        for code in code.iter().filter(|_| wants_files) {
            let path = build.folder.join(code.target.file_name()).join(format!("{}.hsaco", code.variant));
            build.session.engine.publish(&code.blob, &path, Mode::Plain)?;
        }
        if let Some(lazy) = form.filter(|_| !code.is_empty()) {
            build.library(self.toolchain()?, &code, lazy, selection.winners.as_ref())?;
        }
        Ok(code.into_iter().map(|code| code.variant).collect())
    }
}
