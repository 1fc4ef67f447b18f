use std::{path::PathBuf, str::FromStr};

use amdgpu::Target;
use anyhow::Result;
use engine::Roots;

use crate::catalog::Format;

/// A library to build, and the tools to build it with.
pub struct Request {
    pub logic: PathBuf,
    /// The library goes to `library` in this folder.
    pub output: PathBuf,
    pub targets: Targets,
    pub layout: Layout,
    pub format: Format,
    /// `default`, `V4` or `V5`.
    pub code_object_version: String,
    /// To record in the master catalogs.
    pub version: Option<String>,
    pub embedding: Option<Embedding>,
    pub manifest_only: bool,
    /// Write each kernel's source to `build_tmp` in the output folder.
    pub keep_sources: bool,
    /// Say nothing when the assembler lacks something that Tensile expects and the logic does not need.
    pub ignore_capabilities: bool,
    /// Use neither the substitutions nor the memoising assembler.
    pub stock: bool,
    /// Tensile's Python package, as an absolute path.
    pub package: PathBuf,
    /// An absolute path.
    pub python: PathBuf,
    pub rocm: PathBuf,
    /// By default, the one that this version of Tensile uses.
    pub compiler: Option<PathBuf>,
    pub assembler: Option<PathBuf>,
}

impl Request {
    /// Adds the trees that may move without changing a key.
    pub fn add_roots(&self, roots: Roots) -> Result<Roots> {
        let assembler = crate::tools::find_assembler(self)?;
        let rocm = fs_err::canonicalize(&self.rocm).ok();
        Ok(toolchain::add_roots(roots, rocm.as_deref(), &assembler)?.with("tensile", &self.package))
    }
}

pub struct Embedding {
    /// The stem of the C++ source.
    pub name: String,
    pub key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Targets {
    /// Whatever Tensile and the assembler both support.
    All,
    Listed(Vec<Target>),
}

impl FromStr for Targets {
    type Err = amdgpu::Error;

    /// CMake joins a list with `_` where `;` would split it.
    fn from_str(list: &str) -> Result<Self, Self::Err> {
        if list.split(|letter: char| !letter.is_alphanumeric()).any(|word| word.eq_ignore_ascii_case("all")) {
            return Ok(Self::All);
        }
        Target::parse_list(&list.replace('_', ";")).map(Self::Listed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// A catalog and a code object for each kind of problem, which are loaded when first needed.
    Lazy,
    Eager {
        /// A code object for each processor, and not for each kernel.
        merge_files: bool,
        /// A catalog for each processor, and not one for all.
        separate_architectures: bool,
    },
}

impl Layout {
    pub(crate) fn merges_files(self) -> bool {
        !matches!(self, Self::Eager { merge_files: false, .. })
    }

    pub(crate) fn separates_architectures(self) -> bool {
        !matches!(self, Self::Eager { separate_architectures: false, .. })
    }
}
