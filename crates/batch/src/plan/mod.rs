//! Looks every unit up, and sorts those with a missing pass into batches.
//!
//! A batch is only a faster way to compute misses, and shows in no key and no output. So its size can follow the
//! machine: there are just enough batches to keep every job busy.

pub mod flags;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use engine::{Cost, Digest, Task};
use toolchain::{Result, Source, pass::Input};

use crate::{
    CodeChanges, Flags, Unit,
    alone::{Pipeline, Setup},
    batch::{Batch, Work},
    fork,
    member::{Compilers, Member},
    text::{
        lex::{Kind, tokens},
        pieces::Flattened,
    },
    unit_pass::{Merging, UnitPass},
    way::{Cause, Reason},
};

/// More units save no more time, and a kill would lose more work.
const LARGEST_BATCH: usize = 256;
/// Units whose passes are all cached are only linked, so their batches need not be large.
const CACHED_BATCH: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Batching {
    /// The most units in a batch. With 1, each gets the plain compile.
    pub size: Option<usize>,
    pub share_optimiser: bool,
    pub changes: CodeChanges,
    /// Plan as if nothing were cached.
    pub ignore_cache: bool,
}

/// What one set of flags comes to.
struct Class {
    setup: Arc<Setup>,
    compilers: std::result::Result<Arc<Compilers>, Reason>,
}

/// `driver` is the start of a compiler command. Returns the batches, and what the user should be told once.
pub fn plan(
    task: &Task,
    driver: &[String],
    units: Vec<Unit>,
    batching: &Batching,
) -> Result<(Vec<Batch>, Vec<String>)> {
    let (mut by_flags, mut places) = (Vec::<Vec<Unit>>::new(), HashMap::new());
    for unit in units {
        let place = *places.entry(Arc::as_ptr(&unit.flags)).or_insert(by_flags.len());
        by_flags.resize_with(by_flags.len().max(place + 1), Vec::new);
        by_flags[place].push(unit);
    }
    let classes = task.map(&by_flags, |units| Class::new(task, driver, &units[0].flags, batching));
    let classes = classes.into_iter().collect::<Result<Vec<_>>>()?;

    let (mut batches, mut misses) = (Vec::new(), Vec::new());
    for (class, units) in classes.iter().zip(by_flags) {
        let compilers = match &class.compilers {
            Ok(compilers) => compilers,
            Err(reason) => {
                for unit in units {
                    let work = Work::Alone(input(task, &unit)?, reason.clone());
                    batches.push(Batch::new(class.setup.clone(), vec![unit], work));
                }
                continue;
            }
        };
        let members = task.map(&units, |unit| {
            compilers.prepare(task, input(task, unit)?, &read(task, &unit.source)?, !batching.ignore_cache)
        });
        let members = units.into_iter().zip(members.into_iter().collect::<Result<Vec<_>>>()?);
        let (missing, cached): (Vec<_>, Vec<_>) =
            members.partition(|(_, member)| member.missing().next().is_some());
        batches.extend(in_batches(class, compilers, cached, CACHED_BATCH));
        misses.push((class, compilers, missing));
    }

    // A batch keeps a job busy with each of its passes.
    let passes: usize = misses.iter().map(|(_, compilers, missing)| compilers.count() * missing.len()).sum();
    let size = passes.div_ceil(task.engine().width()).clamp(1, batching.size.unwrap_or(LARGEST_BATCH));
    for (class, compilers, mut missing) in misses {
        if missing.len() > 1 {
            put_alike_together(task, &mut missing)?;
        }
        batches.extend(in_batches(class, compilers, missing, size));
    }
    let notes = BTreeSet::from_iter(classes.iter().flat_map(|class| class.setup.notes.clone()));
    Ok((batches, notes.into_iter().collect()))
}

impl Class {
    fn new(task: &Task, driver: &[String], flags: &Flags, batching: &Batching) -> Result<Self> {
        let setup = Arc::new(Setup::new(task, driver, flags, batching.changes)?);
        let merging = if batching.share_optimiser { Merging::AndOptimiser } else { Merging::FrontEnd };
        let compilers = match &setup.pipeline {
            _ if batching.size == Some(1) => Err(Cause::BatchOfOne.into()),
            Pipeline::Passes(passes) => Compilers::new(task, passes, &merging)?.map(Arc::new),
            Pipeline::Chain(chain) if chain.is_for_the_host_only() => Err(Cause::HostCode.into()),
            Pipeline::Chain(_) => Err(Cause::UnknownJobs.into()),
        };
        Ok(Self { setup, compilers })
    }
}

/// Batches of equal length, with at most `size` members.
fn in_batches(
    class: &Class,
    compilers: &Arc<Compilers>,
    members: Vec<(Unit, Member)>,
    size: usize,
) -> Vec<Batch> {
    let (mut members, mut batches) = (members.into_iter(), Vec::new());
    for remaining in (1..=members.len().div_ceil(size)).rev() {
        let length = members.len().div_ceil(remaining);
        let (units, members) = members.by_ref().take(length).unzip();
        batches.push(Batch::new(class.setup.clone(), units, Work::Shared(compilers.clone(), members)));
    }
    batches
}

/// By their headers first, so that they have a prefix to share. Among those, sources with the same numbers tend to have
/// the same tiles, and so the same instantiations.
fn put_alike_together(task: &Task, members: &mut Vec<(Unit, Member)>) -> Result<()> {
    let first_passes = || members.iter().filter_map(|(_, member)| member.missing().next());
    let heads = Vec::from_iter(BTreeMap::from_iter(first_passes().map(|pass| (pass.headers.digest(), pass))));
    let mut outlines = HashMap::<Digest, Vec<[u8; 32]>>::new();
    if heads.len() > 1 {
        let outline = |(digest, pass): &(Digest, &UnitPass)| {
            let flattened = Flattened::parse(&fork::unpack(&pass.headers)?);
            // The last two pieces are the ends of the source and of its own header.
            let common = flattened.pieces().len().saturating_sub(2);
            Ok((*digest, flattened.pieces()[..common].iter().map(|piece| piece.identity).collect()))
        };
        outlines = task.map(&heads, outline).into_iter().collect::<Result<_>>()?;
    }
    let mut keyed = Vec::new();
    for (unit, member) in members.drain(..) {
        let Some(pass) = member.missing().next() else { continue };
        let rest = pass.source.rest.bytes()?;
        let numbers =
            tokens(&rest).filter(|token| token.kind == Kind::Literal && token.text[0].is_ascii_digit());
        let numbers = Vec::from_iter(numbers.map(|number| number.text.to_vec()));
        keyed.push((
            (outlines.get(&pass.headers.digest()), unit.affinity.clone(), numbers, unit.name.clone()),
            (unit, member),
        ));
    }
    keyed.sort_by(|a, b| a.0.cmp(&b.0));
    members.extend(keyed.into_iter().map(|(_, member)| member));
    Ok(())
}

fn input(task: &Task, unit: &Unit) -> Result<Input> {
    let (path, file) = unit.source.place(task.engine().roots())?;
    let files = unit.flags.generated_headers.clone().into_iter().chain(file).collect();
    Ok(Input { subject: unit.name.clone(), path, files, cuid: unit.cuid(), estimate: Cost::new(6.0, 600) })
}

/// A pass's key holds the text, so the file is noted only for the sake of a build tool's depfile.
fn read(task: &Task, source: &Source) -> Result<Vec<u8>> {
    match source {
        Source::Generated { text, .. } => Ok(text.clone().into_bytes()),
        Source::File(path) => {
            task.engine().note_input(path)?;
            Ok(fs_err::read(path)?)
        }
    }
}
