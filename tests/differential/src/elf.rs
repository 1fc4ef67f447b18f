//! Reads archives and objects in process, since starting a tool costs more than the whole comparison.

use std::collections::BTreeSet;

use object::{
    LittleEndian, Object as _, ObjectSection, ObjectSymbol, SymbolKind,
    read::{archive::ArchiveFile, elf::ElfFile64},
};

use crate::{Result, process::lossy};

type Elf<'a> = ElfFile64<'a, LittleEndian>;

const FAT_BINARY: &str = ".hip_fatbin";

pub fn members(archive: &[u8]) -> Result<Vec<(String, Vec<u8>)>> {
    let mut members = Vec::new();
    for member in ArchiveFile::parse(archive)?.members() {
        let member = member?;
        members.push((lossy(member.name()), member.data(archive)?.to_vec()));
    }
    Ok(members)
}

/// A host object and the GPU code object inside it.
pub struct Object<'a> {
    host: Elf<'a>,
    device: Option<Elf<'a>>,
}

impl<'a> Object<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let host = Elf::parse(bytes)?;
        let mut device = None;
        if let Some(section) = host.section_by_name(FAT_BINARY) {
            // The bundle is uncompressed and has one target.
            let bundle = section.data()?;
            let start = bundle.windows(4).position(|bytes| bytes == b"\x7fELF");
            device = Some(Elf::parse(&bundle[start.ok_or("the bundle holds no code object")?..])?);
        }
        Ok(Self { host, device })
    }

    pub fn has_device_code(&self) -> bool {
        self.device.is_some()
    }

    pub fn global_symbols(&self) -> BTreeSet<String> {
        let symbols = self.host.symbols().filter(|symbol| symbol.is_global() && !is_unit_marker(symbol));
        symbols.map(|symbol| describe(&symbol)).collect()
    }

    /// The `__hip_cuid_` symbols of both sides, which the other lists leave out.
    pub fn unit_markers(&self) -> BTreeSet<String> {
        let mut markers = BTreeSet::new();
        for (side, elf) in [("host", Some(&self.host)), ("device", self.device.as_ref())] {
            let Some(elf) = elf else { continue };
            let symbols = elf.symbols().filter(is_unit_marker);
            markers.extend(symbols.map(|symbol| format!("{side} {}", describe(&symbol))));
        }
        markers
    }

    /// Whether both objects are sure to behave alike in a program that never reads GPU code.
    pub fn has_same_host_code(&self, other: &Self) -> bool {
        let symbols =
            |elf: &Elf| Vec::from_iter(elf.symbols().map(|s| (describe(&s), s.section_index(), s.address())));
        host_sections(&self.host) == host_sections(&other.host) && symbols(&self.host) == symbols(&other.host)
    }

    /// The code object's functions, variables and strings, which can differ while no kernel does.
    pub fn device_contents(&self) -> BTreeSet<String> {
        let Some(elf) = &self.device else { return BTreeSet::new() };
        let mut contents = BTreeSet::new();
        let rodata = elf.section_by_name(".rodata");
        let start = rodata.as_ref().map_or(0, ObjectSection::address);
        let mut unnamed = rodata.and_then(|section| section.data().ok()).unwrap_or_default().to_vec();
        for symbol in elf.symbols() {
            if matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Data) && !is_unit_marker(&symbol) {
                contents.insert(format!("{} of {} bytes", describe(&symbol), symbol.size()));
            }
            // Kernel descriptors hold offsets, which follow the layout and may look like text.
            if let Some(offset) = symbol.address().checked_sub(start) {
                unnamed.iter_mut().skip(offset as usize).take(symbol.size() as usize).for_each(|b| *b = 0);
            }
        }
        let strings = unnamed.split(|byte| !(b' '..=b'~').contains(byte)).filter(|text| text.len() >= 4);
        contents.extend(strings.map(|text| format!("the string {:?}", lossy(text))));
        contents
    }
}

fn host_sections<'a>(elf: &Elf<'a>) -> Vec<(&'a str, &'a [u8])> {
    let sections = elf.sections().map(|s| (s.name().unwrap_or_default(), s.data().unwrap_or_default()));
    let matters =
        |name: &str| ![FAT_BINARY, ".strtab", ".symtab"].contains(&name) && !name.contains(".debug_");
    sections.filter(|(name, _)| matters(name)).collect()
}

fn is_unit_marker<'a>(symbol: &impl ObjectSymbol<'a>) -> bool {
    symbol.name().is_ok_and(|name| name.starts_with("__hip_cuid_"))
}

fn describe<'a>(symbol: &impl ObjectSymbol<'a>) -> String {
    let binding = match (symbol.is_undefined(), symbol.is_weak(), symbol.is_global()) {
        (true, ..) => "undefined",
        (_, true, _) => "weak",
        (.., true) => "global",
        _ => "local",
    };
    format!("{binding} {:?} `{}`", symbol.kind(), without_hash(symbol.name().unwrap_or_default()))
}

/// These names end in a hash of the source's path and command line.
fn without_hash(name: &str) -> &str {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_hexdigit());
    if ["__hip_cuid_", "__hip_gpubin_handle_", "__hip_fatbin_"].contains(&stem) { stem } else { name }
}
