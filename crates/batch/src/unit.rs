use std::{collections::BTreeMap, sync::Arc};

use amdgpu::Target;
use engine::{Blob, Digest};
use toolchain::Source;

/// A HIP source, to be compiled into one host object that holds the code for all of its targets.
#[derive(Clone, Debug)]
pub struct Unit {
    /// Unique in the build, and the same from one build and folder to the next.
    pub name: String,
    pub source: Source,
    pub flags: Arc<Flags>,
    /// What it has in common with other units, the most important first. Units that agree on more are batched
    /// together. Its name decides among equals.
    pub affinity: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Flags {
    /// For the driver, without the targets, the source and the output.
    pub args: Vec<String>,
    pub targets: Vec<Target>,
    /// Headers that lie beside generated sources, by file name.
    pub generated_headers: BTreeMap<String, Blob>,
    /// The file name of what the objects go into. It keeps two objects of one source from defining the same symbol.
    pub product: String,
    /// A unit gives the bundle of its code objects, and no host object.
    pub device_only: bool,
}

/// What wavekiln does to the machine code beyond the compiler's flags.
#[derive(Clone, Copy, Debug, Default)]
pub struct CodeChanges {
    /// Leave out `-amdgpu-early-inline-all` where it would make the compiler quadratic.
    pub drop_early_inline: bool,
    /// Patch the instruction prefetches.
    pub prefetch: bool,
}

impl Unit {
    /// Clang's own id changes with the output path and the targets, which would defeat caching per target.
    pub(crate) fn cuid(&self) -> String {
        short_hash(&format!("{}\0{}", self.name, self.flags.product))
    }
}

pub(crate) fn short_hash(text: &str) -> String {
    Digest::of(text).hex()[..16].to_owned()
}
