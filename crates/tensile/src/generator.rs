//! Tensile, set up for this build's processors and assembler.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use engine::{Key, Workers};

use crate::adapter::{Adapter, Probe};
use crate::tools::Tools;

pub(crate) struct Generator<'e> {
    pub adapter: Adapter,
    /// What everything made from Tensile's answers depends on.
    pub key: Key,
    pub tools: Tools,
    /// By processor.
    pub probes: BTreeMap<String, Probe>,
    pub workers: Workers<'e>,
}

impl Generator<'_> {
    /// What Tensile's answers for a logic file's architecture depend on. Other processors in the build play no part.
    pub fn key_for(&self, architecture: &str) -> Key {
        let probe = self.probes.get(architecture).map(|probe| probe.digest);
        self.key.clone().with_all("the assembler's capabilities", probe)
    }

    pub fn probe(&self, processor: &str) -> Result<&Probe> {
        self.probes
            .get(processor)
            .with_context(|| format!("assembly kernels need a processor, not `{processor}`"))
    }

    /// The way out when a solution for `architecture` cannot be built.
    pub fn advice(&self, architecture: &str) -> String {
        self.shortcoming(architecture).map_or_else(
            || "correct the solution, or use the Tensile that the logic was made for".to_owned(),
            |shortcoming| format!("{shortcoming}; choose another with --assembler"),
        )
    }

    pub fn shortcoming(&self, processor: &str) -> Option<String> {
        let lacking = &self.probes.get(processor).filter(|probe| !probe.lacking.is_empty())?.lacking;
        let (assembler, version) = (self.tools.assembler.display(), &self.adapter.description.version);
        Some(format!(
            "`{assembler}` lacks {} for {processor}, which Tensile {version} expects",
            lacking.join(", ")
        ))
    }
}
