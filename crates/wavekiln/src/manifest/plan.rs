//! What `build` and `tune` share: the variants that were asked for, and how a family's build is set up.

use std::path::{Path, PathBuf};

use amdgpu::Target;
use anyhow::{Context, Result, ensure};
use engine::{Blob, Mode, Roots};
use toolchain::{Toolchain, opencl};

use super::{FILE_NAME, Project, format, listing};
use crate::{
    console::{self, Console},
    family::{
        self, Family, Variant,
        units::{Build, Rendered},
    },
    names::{check_patterns, is_wanted},
    options::{ArchOption, BuildOptions, RunOptions},
    session::Session,
    tune::Winners,
};

#[derive(clap::Args)]
pub struct ProjectOptions {
    /// A manifest, or a folder that has one
    #[arg(default_value = FILE_NAME)]
    pub manifest: PathBuf,
    #[command(flatten)]
    pub arch: ArchOption,
    /// Only the variants, families and libraries whose names match; may be repeated
    #[arg(long, value_name = "GLOB")]
    pub only: Vec<glob::Pattern>,
    /// Each family and library gets a folder in it [default: build, beside the manifest]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    pub build: BuildOptions,
}

/// A family with the variants to build.
pub struct Selection<'a> {
    pub family: &'a Family,
    pub variants: Vec<Variant>,
    pub(super) winners: Option<Winners>,
    pub(super) is_whole: bool,
}

/// A project with the tools that its parts need.
pub struct Plan<'a> {
    pub project: &'a Project,
    pub options: &'a ProjectOptions,
    pub targets: &'a [Target],
    pub toolchain: Option<Toolchain>,
    pub opencl: Option<opencl::Compiler>,
}

impl<'a> Plan<'a> {
    pub(super) fn out(&self) -> PathBuf {
        self.options.out.clone().unwrap_or_else(|| self.project.folder.join("build"))
    }

    pub(super) fn wants(&self, name: &str) -> bool {
        is_wanted(&self.options.only, name)
    }

    pub fn require_targets(&self) -> Result<()> {
        ensure!(
            !self.targets.is_empty(),
            "no GPU target given; put `arch = [\"gfx942\"]` in the manifest, or pass `--arch`"
        );
        Ok(())
    }

    pub fn start(&self, run: &RunOptions, roots: Roots) -> Result<Session> {
        let run = run.with_default_base(&Path::new(".").join(&self.project.folder));
        let session = Session::start(&run, self.options.build.ck.add_root(roots), Console::new(false))?;
        let manifest = &self.options.manifest;
        session.engine.note_input(&if manifest.is_dir() {
            manifest.join(FILE_NAME)
        } else {
            manifest.clone()
        })?;
        Ok(session)
    }

    pub fn select(&self) -> Result<Vec<Selection<'a>>> {
        let mut selections = Vec::new();
        for family in &self.project.families {
            let variants = family.variants(self.targets, self.options.build.run.explain)?;
            selections.push(Selection {
                family,
                variants,
                winners: None,
                is_whole: self.wants(&family.name),
            });
        }
        let variants =
            selections.iter().flat_map(|it| it.variants.iter().map(|it| &it.name).chain([&it.family.name]));
        let names = variants.map(String::as_str).chain(self.other_names());
        check_patterns(&self.options.only, names)?;
        for selection in selections.iter_mut().filter(|selection| !selection.is_whole) {
            selection.variants.retain(|variant| self.wants(&variant.name));
        }
        selections.retain(|selection| !selection.variants.is_empty());
        Ok(selections)
    }

    pub(super) fn other_names(&self) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        let format::Manifest { library, shard, tensile, .. } = &self.project.manifest;
        library.keys().chain(shard.keys()).chain(tensile.keys()).map(|name| name.get_ref().as_str())
    }

    pub(super) fn keep_winners(&self, selection: &mut Selection) -> Result<()> {
        let (name, path) = (&selection.family.name, self.project.tuning_path(selection.family));
        if !path.exists() && !selection.family.spec.tuned {
            console::print(&format!("note: `{name}` has no tuning results, and keeps all its variants"));
            return Ok(());
        }
        let winners = Winners::load(&path, &selection.variants)?;
        for target in self.targets {
            let kept =
                std::collections::HashSet::<_>::from_iter(winners.on(target).map(|(_, variant)| variant));
            if kept.is_empty() {
                console::print(&format!(
                    "note: `{name}` has no winner on {target}, and keeps all its variants there"
                ));
            }
            for loser in selection
                .variants
                .iter_mut()
                .filter(|it| !kept.is_empty() && !kept.contains(it.name.as_str()))
            {
                loser.targets.retain(|other| other != target);
            }
        }
        selection.variants.retain(|variant| self.targets.is_empty() || !variant.targets.is_empty());
        selection.winners = Some(winners);
        Ok(())
    }

    pub fn toolchain(&self) -> Result<&Toolchain> {
        self.toolchain.as_ref().context("no HIP toolchain was looked for")
    }

    pub(super) fn flags(&self, own: &[String], uses_ck: bool) -> Result<Vec<String>> {
        self.project.flags(
            own,
            uses_ck.then_some((&self.options.build.ck, self.targets)),
            &self.options.build.flags,
        )
    }

    pub fn with_family<R>(
        &self,
        session: &Session,
        selection: &Selection,
        work: impl FnOnce(&Build) -> Result<R>,
    ) -> Result<R> {
        let (family, spec) = (selection.family, &selection.family.spec);
        let mut flags = self.flags(&spec.flags, spec.ck)?;
        for file in [&spec.template].into_iter().chain(&spec.main) {
            // Quoted includes work as if the variant's source lay where its template does.
            let path = std::path::absolute(self.project.folder.join(file.get_ref()))?;
            flags.extend(path.parent().map(|folder| format!("-iquote{}", folder.display())));
            session.engine.note_input(&path)?;
        }
        flags.dedup();
        let folder = self.out().join(&family.name);
        let result = work(&Build {
            session,
            family,
            variants: &selection.variants,
            targets: self.targets,
            flags: &flags,
            headers: Default::default(),
            batching: self.options.build.batch.batching(),
            folder: &folder,
        });
        result.and_then(|result| listing::update(&session.engine, &folder, false).map(|()| result))
    }

    pub fn build_programs(&self, build: &Build) -> Result<Vec<family::programs::Program>> {
        let sources = write_sources(build, true)?;
        build.programs(
            self.toolchain()?,
            &sources,
            self.project.support_sources(build.family)?,
            &build.folder.join("bin"),
        )
    }
}

/// The compiler's messages name these files.
pub(super) fn write_sources<'a>(build: &Build<'a>, with_main: bool) -> Result<Vec<Rendered<'a>>> {
    let sources = build.render(with_main)?;
    if build.session.only_plans {
        return Ok(sources);
    }
    let folder = build.folder.join(if with_main { "program-sources" } else { "sources" });
    for source in &sources {
        let path = folder.join(&source.subfolder).join(build.file_name(source));
        build.session.engine.publish(&Blob::new(source.text.as_str()), &path, Mode::Plain)?;
    }
    Ok(sources)
}
