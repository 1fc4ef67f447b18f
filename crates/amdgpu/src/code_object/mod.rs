//! Code objects: the ELF files that hold kernels for one target.

mod fingerprint;
mod image;
mod layout;
mod pc_relative;

use std::collections::HashSet;

use rmpv::Value;
use serde::Serialize;
use sha2::{Digest as _, Sha256};

use self::fingerprint::Fingerprinter;
use self::image::Image;
use crate::elf::{Elf, LE};
use crate::{Error, Result, Target, metadata};

const ELFOSABI_AMDGPU_HSA: u8 = 64;

pub(crate) type Digest = [u8; 32];

/// A summary of a code object. It keeps digests of the code, and not the code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CodeObject {
    pub target: Target,
    /// The code object version, from 3 to 6.
    pub version: u8,
    /// The size of the ELF file in bytes.
    pub size: u64,
    /// In the order of the metadata.
    pub kernels: Vec<Kernel>,
}

/// Sizes are in bytes. Two kernels are equal when [`compare`](crate::compare) finds no difference.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Kernel {
    pub name: String,
    /// The kernel's own instructions, without the functions that it calls.
    pub code_size: u64,
    pub vgprs: u32,
    pub agprs: u32,
    pub sgprs: u32,
    /// Static local data share for each workgroup.
    pub lds: u32,
    /// Static private memory for each work-item.
    pub scratch: u32,
    pub vgpr_spills: u32,
    pub sgpr_spills: u32,
    pub kernarg_size: u32,
    pub wave_size: u32,
    #[serde(skip)]
    pub(crate) digests: Digests,
}

/// Nothing here depends on where in a file the kernel lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Digests {
    pub instructions: Digest,
    pub descriptor: Digest,
    pub metadata: Digest,
}

impl CodeObject {
    /// Reads a linked or relocatable AMD GPU ELF file.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let elf = Elf::parse(bytes)?;
        let version = version(&elf)?;
        let documents = metadata::read(&elf)?;
        let target = target(&elf, version, &documents)?;
        let image = Image::load(&elf, target.generation())?;
        let mut fingerprinter = Fingerprinter::new(&image);
        let mut kernels = Vec::new();
        // A kernel that several of the linker's inputs define is described in each of their notes.
        let mut seen = HashSet::new();
        for document in &documents {
            for entry in metadata::list(document, metadata::KERNELS)? {
                let kernel = Kernel::read(entry, version, &image, &mut fingerprinter)?;
                if seen.insert(kernel.digests.metadata) {
                    kernels.push(kernel);
                }
            }
        }
        Ok(Self { target, version, size: bytes.len() as u64, kernels })
    }
}

impl Kernel {
    fn read(entry: &Value, version: u8, image: &Image, fingerprinter: &mut Fingerprinter) -> Result<Self> {
        let text = |key| {
            let value = metadata::field(entry, key).and_then(Value::as_str);
            value.ok_or_else(|| metadata::damaged(format!("a kernel has no `{key}`")))
        };
        let name = text(".name")?;
        let number = |key| {
            let value = metadata::field(entry, key).map_or(Some(0), |value| value.as_u64()?.try_into().ok());
            value.ok_or_else(|| metadata::damaged(format!("`{key}` of `{name}` is not a 32-bit count")))
        };
        let incomplete = |part| Error::damaged("code object", format!("kernel `{name}` has no {part}"));

        let descriptor = image.descriptor(text(".symbol")?).ok_or_else(|| incomplete("descriptor"))?;
        let code = fingerprinter.function(descriptor.entry).ok_or_else(|| incomplete("code"))?;
        let mut metadata = Sha256::new_with_prefix([version]);
        metadata.update(metadata::encode(&with_sorted_keys(entry.clone())));
        Ok(Self {
            name: name.to_owned(),
            code_size: code.size,
            vgprs: number(".vgpr_count")?,
            agprs: number(".agpr_count")?,
            sgprs: number(".sgpr_count")?,
            lds: number(".group_segment_fixed_size")?,
            scratch: number(".private_segment_fixed_size")?,
            vgpr_spills: number(".vgpr_spill_count")?,
            sgpr_spills: number(".sgpr_spill_count")?,
            kernarg_size: number(".kernarg_segment_size")?,
            wave_size: number(".wavefront_size")?,
            digests: Digests {
                instructions: code.digest,
                descriptor: Sha256::digest(descriptor.without_entry).into(),
                metadata: metadata.finalize().into(),
            },
        })
    }
}

fn version(elf: &Elf) -> Result<u8> {
    elf.require_amdgpu()?;
    let ident = &elf.header.e_ident;
    if ident.os_abi != ELFOSABI_AMDGPU_HSA {
        return Err(Error::Unsupported(
            "this code object is not for ROCm; build it for `amdgcn-amd-amdhsa`".into(),
        ));
    }
    match ident.abi_version.saturating_add(2) {
        version @ 3..=6 => Ok(version),
        version => Err(Error::Unsupported(format!(
            "code object version {version} is not supported; build with `-mcode-object-version=` 4, 5 or 6"
        ))),
    }
}

/// The loader trusts the ELF flags. The metadata names the processors that are newer than the table.
fn target(elf: &Elf, version: u8, documents: &[Value]) -> Result<Target> {
    let flags = elf.header.e_flags.get(LE);
    if let Some(target) = Target::from_elf_flags(flags, version) {
        return Ok(target);
    }
    let id = documents.iter().find_map(|document| {
        metadata::field(document, "amdhsa.target")?.as_str()?.strip_prefix("amdgcn-amd-amdhsa--")
    });
    id.ok_or_else(|| Error::damaged("code object", format!("its flags {flags:#x} name no known processor")))?
        .parse()
}

fn with_sorted_keys(value: Value) -> Value {
    match value {
        Value::Array(items) => Value::Array(items.into_iter().map(with_sorted_keys).collect()),
        Value::Map(mut fields) => {
            fields.sort_by(|(a, _), (b, _)| a.as_str().cmp(&b.as_str()));
            Value::Map(fields.into_iter().map(|(key, value)| (key, with_sorted_keys(value))).collect())
        }
        other => other,
    }
}
