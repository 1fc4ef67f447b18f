//! The merged way: several units' device passes in one translation unit, where they share template instantiations.
//!
//! A unit's text is a prefix, which all members have, and its own tail. The compiler reads the prefix and then every
//! tail, and [`crate::ir`] cuts each unit's module out of the result. If `a.cpp` and `b.cpp` each say
//! `using Tile = Shape<...>;` and launch `gemm<Tile>`, the helpers that both kernels call are instantiated once.
//!
//! # Why each unit gets the module that it would have had alone
//!
//! All of this is judged on expanded text, so macros, conditionals and includes need no rules.
//!
//! 1. **The prefix means the same**, because it is the same text and comes first. A tail's leading imports and aliases
//!    count as part of it, since all members must have the same ones.
//! 2. **A tail leaves no state behind but names.** It has only the shapes in [`declaration`] (`Shape`), no pragma that
//!    outlives a loop (`Pragma`), no later import (`Using`), and only attributes that end with their declaration
//!    (`Attribute`). An instantiation leaves no state either, except through a friend that it defines
//!    (`StatefulFriend`): C++ requires a template to mean the same wherever it is instantiated.
//! 3. **No other code can find those names.** A declared name occurs nowhere in the prefix (`SharedName`,
//!    `BlockExtern`), so no header can look it up, not even by its arguments. An operator has no name, and is no shape.
//!    If another tail has the word, every occurrence in this tail is renamed (`Renaming`), which changes no look-up.
//!    What a private namespace holds is hidden behind its name. A tail may also define or instantiate one of the
//!    prefix's functions, if that declaration is the only other place with the name (`NamedOnce`).
//! 4. **The changed text shows in no value.** Lines and files are kept, and nothing asks for a column (`Column`). A
//!    renamed name is restored in symbols, and reaches no constant or string (`NameAsText`).
//!
//! So every function and variable is defined as it would be alone. What is left is which of them a unit has:
//!
//! 5. **A [`probe`] of the unit alone gives its roots**: the kernels and variables that it must emit, in their order
//!    (`OwnRoots`). Its module is those and what they reach. Another unit's host code can make a root of a shared
//!    variable, so a unit may reach no root but its own (`ForeignReach`). A root that no probe found could be anyone's
//!    (`UnclaimedRoot`).
//! 6. **An invalid unit fails.** Its probe or the merged text does, and then a slower way decides. Only a warning
//!    about something unused can be silenced by another tail, and that may be an error, so the prefix must also compile
//!    by itself (`UnusedWarning`).
//!
//! Two things rest on the compiler. The cutter's order of helper functions follows clang's but is not always equal to
//! it, and a reference to a class that only another member completes is marked `dereferenceable`. Neither changes what
//! a program does, and `--check` shows whether a kernel's instructions are the same.
//!
//! Host passes are never merged. Clang writes `call` or `invoke` according to what it has already emitted, so a host
//! function's IR would depend on its company.

mod declaration;
mod expand;
mod prefix;
mod probe;
mod syntax;
mod tail;
mod text;

use std::{collections::BTreeMap, sync::Arc};

use engine::{Blob, Cost, Task};
pub use expand::{Candidate, judge};
use foldhash::HashSet;
use probe::{Omit, Probed};
use text::Mentions;
use toolchain::Result;

use crate::{
    fork::{Forking, Output, unpack},
    ir::{self, Roots},
    unit_pass::{Compiler, Loaded},
    way::{Cause, Reason, Rule},
};

/// Headers that are large have heavy kernels. For each byte of the expanded prefix, a kernel is taken to need this many
/// bytes of the compiler's memory, which is about what CK's heaviest do.
const KERNEL_MEMORY_PER_BYTE: u64 = 8;

pub struct Member<'a> {
    pub unit: &'a Loaded<'a>,
    pub candidate: Candidate,
}

/// One merged front end's result.
pub struct Merged {
    /// One for each member.
    pub roots: Vec<Roots>,
    /// Packed.
    pub module: Blob,
    pub log: String,
}

/// The members that have to take a slower way.
pub type Refused<'a> = Vec<(&'a Member<'a>, Reason)>;

/// Sorts candidates into groups of two or more whose tails can follow each other.
pub fn groups<'a>(members: &'a [Member<'a>]) -> (Vec<Vec<&'a Member<'a>>>, Refused<'a>) {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for member in members {
        let Candidate { prefix, tail, .. } = &member.candidate;
        alike.entry((Arc::as_ptr(prefix), &tail.preamble.meaning)).or_default().push(member);
    }
    let (mut groups, mut refused) = (Vec::new(), Refused::new());
    for members in alike.into_values() {
        let tails = || members.iter().map(|member| &member.candidate.tail);
        let (completed, mentions) =
            (tails().flat_map(|tail| &tail.completed).collect(), Mentions::of(tails()));
        let mut group = Vec::new();
        for &member in &members {
            match check_company(&member.candidate, &completed, &mentions) {
                Ok(()) => group.push(member),
                Err(reason) => refused.push((member, reason)),
            }
        }
        match group[..] {
            [] => {}
            [only] => refused.push((only, Cause::NoCommonPrefix.into())),
            _ => groups.push(group),
        }
    }
    (groups, refused)
}

/// The rules that depend on the other tails.
fn check_company(
    candidate: &Candidate,
    completed: &HashSet<&tail::Name>,
    mentions: &Mentions,
) -> Result<(), Reason> {
    let Candidate { prefix, tail, .. } = candidate;
    if let Some(name) = tail.mentions.iter().filter(|word| completed.contains(word)).min() {
        Rule::NamedOnce.refuse(|reason| reason.about(name))?;
    }
    // A template sees through an alias, and nothing can name `main`.
    let in_templates = tail.entities.iter().filter(|name| prefix.reads_names && *name != b"main");
    let in_itself = tail.aliases.iter().chain(&tail.entities).filter(|_| tail.reads_names);
    match in_templates.chain(in_itself).filter(|name| mentions.is_in_another(name)).min() {
        Some(name) => Rule::NameAsText.refuse(|reason| reason.about(name)),
        None => Ok(()),
    }
}

/// Members that fit into one job's memory together.
pub struct Part<'a> {
    pub members: Vec<&'a Member<'a>>,
    /// One for each member.
    roots: Vec<Roots>,
    /// What the probe found in the prefix by itself.
    prefix_roots: Probed,
}

pub fn probe<'a>(
    task: &Task,
    compiler: &Compiler,
    group: &[&'a Member<'a>],
) -> Result<(Vec<Part<'a>>, Refused<'a>)> {
    let mut probed = probe::roots(task, compiler, group, Omit::OrdinaryBodiesToo)?;
    let prefix_roots = probed.remove(group.len());
    let (mut members, mut roots, mut refused) = (Vec::new(), Vec::new(), Refused::new());
    for (&member, probed) in group.iter().zip(probed) {
        match probed {
            Ok(found) => {
                members.push(member);
                roots.push(found);
            }
            Err(reason) => refused.push((member, reason)),
        }
    }
    let room = task.engine().memory_per_job().saturating_sub(group[0].unit.estimate().memory).max(1);
    let count = kernel_memory(group[0], &roots).div_ceil(room).max(1);
    let size = members.len().div_ceil(count as usize).max(2);
    let parts = members.chunks(size).zip(roots.chunks(size)).map(|(members, roots)| Part {
        members: members.to_vec(),
        roots: roots.to_vec(),
        prefix_roots: prefix_roots.clone(),
    });
    Ok((parts.collect(), refused))
}

fn kernel_memory(first: &Member, roots: &[Roots]) -> u64 {
    let kernels: usize = roots.iter().map(Roots::kernel_count).sum();
    KERNEL_MEMORY_PER_BYTE * (first.candidate.prefix.text.len() * kernels) as u64
}

pub fn front_end(
    task: &Task,
    compiler: &Compiler,
    part: &Part,
) -> Result<std::result::Result<Merged, Reason>> {
    let (members, first) = (&part.members, part.members[0]);
    let alone = first.unit.estimate();
    let seconds = alone.seconds * (1.0 + members.len() as f64 / 4.0);
    let estimate = Cost { seconds, memory: alone.memory + kernel_memory(first, &part.roots) };
    let job = &ir::front_end(&compiler.job);
    let forking = Forking { task, job, kind: "merged front end", output: Output::Ir, estimate };
    let subject = compiler.subject_of(&crate::name_of_several(&first.unit.pass.name, members.len()));
    let texts = [&text::merged(first, members), &text::merged(first, &[])];
    let mut outcomes = forking.run(&texts, &|_| subject.clone())?;
    let (prefix, merged) = match (outcomes.remove(1), outcomes.remove(0)) {
        (_, Err(reason)) => return Ok(Err(reason)),
        (Err(_), _) if Rule::UnusedWarning.applies() => {
            return Ok(Err(Cause::Breaks(Rule::UnusedWarning).into()));
        }
        (prefix, Ok(merged)) => (prefix, merged),
    };

    let mut roots = part.roots.clone();
    if let Ok(prefix) = prefix
        && part.prefix_roots.as_ref().ok() != Some(&Roots::of_text(&unpack(&task.fetch(&prefix.output)?)?))
    {
        let probed = probe::roots(task, compiler, members, Omit::KernelBodies)?.into_iter();
        roots = match probed.take(members.len()).collect() {
            Ok(roots) => roots,
            Err(reason) => return Ok(Err(reason)),
        };
    }
    Ok(Ok(Merged { roots, module: merged.output, log: ir::renaming::restored(&merged.log).into_owned() }))
}
