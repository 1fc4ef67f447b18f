//! A unit, with its source read and taken apart.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use engine::Task;

use super::RENAME_MARK;
use crate::{
    Result, Source, Unit,
    pass::Input,
    pipeline::Setup,
    source::{Include, Shape},
    unit::short_hash,
};

pub(super) struct Member {
    pub unit: Unit,
    /// `None` if it is compiled alone.
    pub parts: Option<Parts>,
}

pub(super) struct Parts {
    /// The `#include` lines that go to the top of a batch.
    pub headers: Vec<Header>,
    /// A file beside the source that it includes last, and that is as plain as a source: a shard family's template,
    /// say. A batch has it once, so units that differ in it can still share their headers.
    pub family: Option<Arc<Segment>>,
    pub own: Segment,
}

pub(super) struct Header {
    pub operand: String,
    /// For the `a.hpp` of an `a.cpp` that only declares that source's functions, the operands of its own `#include` lines.
    announcing_with: Option<Vec<String>>,
}

impl Header {
    /// Equal for the headers that can stand at one place in a batch.
    pub fn role(&self) -> Result<String, Vec<String>> {
        self.announcing_with.clone().map_or(Ok(self.operand.clone()), Err)
    }
}

/// The text of one file in a batch.
pub(super) struct Segment {
    /// As the compiler would have named the file.
    pub path: String,
    pub text: String,
    pub shape: Shape,
    /// Added to each of its renamed names.
    pub suffix: String,
}

/// Each family file is read once. `None` for one that has to stay a header.
pub(super) type Families = HashMap<PathBuf, Option<Arc<Segment>>>;

/// What the units of a default batch weigh together.
pub(super) const BATCH_WEIGHT: u64 = 128;

impl Member {
    pub fn input(&self, task: &Task) -> Result<Input> {
        let unit = &self.unit;
        let (path, file) = unit.source.place(task.engine().roots())?;
        let files = unit.flags.generated_headers.clone().into_iter().chain(file).collect();
        Ok(Input {
            subject: unit.name.clone(),
            path,
            files,
            cuid: unit.cuid(),
            estimate: super::estimate(&[self]),
        })
    }

    /// A guess at what it adds to a batch, from how many kernels a source of its form tends to have.
    pub fn weight(&self) -> u64 {
        match (&self.unit.source, self.parts.as_ref().map(|parts| &parts.own.shape)) {
            (Source::Generated { .. }, _) => 1,
            (_, Some(shape)) if shape.calls_others => 0,
            (_, Some(shape)) if !shape.specialised.is_empty() => 4,
            // CK's namespace for files with a whole table of kernels. Twelve of those have taken 7.6 GB together.
            (_, Some(shape)) if shape.words.contains_key("instance") && self.shard().is_none() => 32,
            _ => 8,
        }
    }

    /// The template arguments of a source that only instantiates its family's function.
    pub fn shard(&self) -> Option<&str> {
        let parts = self.parts.as_ref().filter(|parts| parts.family.is_some())?;
        match &parts.own.shape.instantiations[..] {
            [signature] => Some(signature.split_once('<')?.1.split_once('(')?.0),
            _ => None,
        }
    }

    pub fn is_named_in(&self, log: &str, task: &Task) -> bool {
        let names = self.parts.iter().map(|parts| task.engine().roots().reveal(&parts.own.path));
        names.into_iter().any(|name| log.contains(&format!("{name}:")))
    }
}

impl Parts {
    /// The inner error says why the unit has to be compiled alone.
    pub fn of(
        unit: &Unit,
        setup: &Setup,
        task: &Task,
        families: &mut Families,
    ) -> Result<Result<Self, String>> {
        let roots = task.engine().roots();
        let (path, text, folder) = match &unit.source {
            Source::Generated { file_name, text } => (file_name.clone(), Some(text.clone()), None),
            Source::File(path) => (roots.rooted(path)?, read_source(task, path)?, path.parent()),
        };
        let Some(text) = text else { return Ok(Err("it is not UTF-8".to_owned())) };
        let mut shape = match Shape::of(&text, &BTreeSet::new()) {
            Ok(shape) => shape,
            Err(reason) => return Ok(Err(reason)),
        };
        let mut includes: Vec<_> =
            shape.includes.iter().map(|include| (include.clone(), folder.map(Path::to_owned))).collect();
        let mut family = None;
        if let Some(file) = shape.includes.last().and_then(|last| beside(last, folder)) {
            if !families.contains_key(&file) {
                families.insert(file.clone(), read_family(task, &file, roots.rooted(&file)?)?);
            }
            if let Some(segment) = &families[&file]
                && let Ok(inheriting) = Shape::of(&text, &segment.shape.renamed)
            {
                includes.pop();
                includes.extend(
                    segment
                        .shape
                        .includes
                        .iter()
                        .map(|include| (include.clone(), file.parent().map(Path::to_owned))),
                );
                (shape, family) = (inheriting, Some(segment.clone()));
            }
        }
        let operand = |include: &Include, folder: Option<&Path>| {
            Ok(match beside(include, folder) {
                Some(file) => format!("\"{}\"", roots.rooted(file)?),
                None if include.quoted => format!("\"{}\"", include.name),
                None => format!("<{}>", include.name),
            })
        };
        let header = |(include, folder): &(Include, Option<PathBuf>)| {
            let is_namesake = Path::new(&include.name).file_stem() == Path::new(&path).file_stem();
            let file = is_namesake
                .then(|| beside(include, folder.as_deref()).or_else(|| setup.find_header(include, roots)));
            let mut announcing_with = None;
            if let Some(file) = file.flatten()
                && let Some(text) = read_source(task, &file)?
                && let Ok(header) = Shape::of(&text.replacen("#pragma once", "", 1), &BTreeSet::new())
                && header.only_announces(&shape)
            {
                let nested = header.includes.iter().map(|include| operand(include, file.parent()));
                announcing_with = Some(nested.collect::<Result<_>>()?);
            }
            Ok(Header { operand: operand(include, folder.as_deref())?, announcing_with })
        };
        let headers = includes.iter().map(header).collect::<Result<_>>()?;
        Ok(Ok(Self { headers, family, own: Segment { path, text, shape, suffix: suffix(&unit.name) } }))
    }

    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.family.as_deref().into_iter().chain([&self.own])
    }
}

fn suffix(name: &str) -> String {
    format!("{RENAME_MARK}{}", short_hash(name))
}

/// The file that a quoted `#include` finds in the including file's own folder.
fn beside(include: &Include, folder: Option<&Path>) -> Option<PathBuf> {
    Some(folder?.join(&include.name)).filter(|file| include.quoted && file.is_file())
}

/// A batch's key holds the text, so the file is noted only for the sake of a build tool's depfile.
fn read_source(task: &Task, path: &Path) -> Result<Option<String>> {
    task.engine().note_input(path)?;
    Ok(String::from_utf8(fs_err::read(path)?).ok().map(|text| text.trim_start_matches('\u{feff}').to_owned()))
}

fn read_family(task: &Task, file: &Path, path: String) -> Result<Option<Arc<Segment>>> {
    Ok(read_source(task, file)?.and_then(|text| {
        let shape = Shape::of(&text, &BTreeSet::new()).ok().filter(|shape| {
            !(shape.exports || shape.calls_others || shape.has_prototypes) && shape.switches.is_empty()
        })?;
        Some(Arc::new(Segment { suffix: suffix(&path), path, text, shape }))
    }))
}
