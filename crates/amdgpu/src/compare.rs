//! Decides whether two builds hold the same kernels.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use crate::code_object::{Digest, Digests};
use crate::{Found, Kernel, Target};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    pub target: Target,
    pub kernel: String,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum Change {
    MissingFromA,
    MissingFromB,
    /// The kernel's code differs, or code or data that it refers to. The sizes are of its own code.
    Instructions {
        size_a: u64,
        size_b: u64,
    },
    Descriptor,
    /// The kernel's entry in the metadata differs, or the code object version.
    Metadata,
}

/// The distinct kernels that share a name and a target on one side.
type Versions<'a> = BTreeMap<Digests, &'a Kernel>;

/// Matches kernels by target and name, whichever file holds them, and lists the differences in that order.
///
/// Only what depends on a kernel's place in its file is ignored: the descriptor's entry offset, and PC-relative
/// addresses, which are compared by what they point at. A kernel that occurs several times on one side must
/// have the same set of versions on the other.
pub fn compare(a: &[Found], b: &[Found]) -> Vec<Difference> {
    let mut kernels = BTreeMap::<_, [Versions; 2]>::new();
    for (side, objects) in [a, b].into_iter().enumerate() {
        for Found { object, .. } in objects {
            for kernel in &object.kernels {
                kernels.entry((&object.target, &kernel.name)).or_default()[side]
                    .insert(kernel.digests, kernel);
            }
        }
    }
    let mut differences = Vec::new();
    for ((target, name), [a, b]) in kernels {
        let difference = |change| Difference { target: target.clone(), kernel: name.clone(), change };
        differences.extend(changes(&a, &b).into_iter().map(difference));
    }
    differences
}

fn changes(a: &Versions, b: &Versions) -> Vec<Change> {
    let Some(size_a) = size_to_report(a, b) else { return vec![Change::MissingFromA] };
    let Some(size_b) = size_to_report(b, a) else { return vec![Change::MissingFromB] };
    let differs = |part: fn(&Digests) -> Digest| {
        BTreeSet::from_iter(a.keys().map(part)) != BTreeSet::from_iter(b.keys().map(part))
    };
    let descriptor = differs(|digests| digests.descriptor);
    let metadata = differs(|digests| digests.metadata);
    // Several versions can have the same parts, paired differently.
    let paired_differently = !descriptor && !metadata && !a.keys().eq(b.keys());
    let instructions = differs(|digests| digests.instructions) || paired_differently;
    [
        instructions.then_some(Change::Instructions { size_a, size_b }),
        descriptor.then_some(Change::Descriptor),
        metadata.then_some(Change::Metadata),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The code size of a version whose instructions `other` lacks, or else of any version.
fn size_to_report(side: &Versions, other: &Versions) -> Option<u64> {
    let is_shared = |kernel: &&&Kernel| other.keys().any(|d| d.instructions == kernel.digests.instructions);
    side.values().min_by_key(is_shared).map(|kernel| kernel.code_size)
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: `{}`: {}", self.target, self.kernel, self.change)
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingFromA => f.write_str("missing from the first build"),
            Self::MissingFromB => f.write_str("missing from the second build"),
            Self::Instructions { size_a, size_b } => {
                write!(f, "instructions differ ({size_a} and {size_b} bytes)")
            }
            Self::Descriptor => f.write_str("descriptor differs"),
            Self::Metadata => f.write_str("metadata differs"),
        }
    }
}
