//! Lays a kernel's code out, and writes the relocatable object that the real assembler would have.

use object::read::elf::ElfFile64;
use object::write::elf::{FileHeader, Rel, SectionHeader, SectionIndex, Sym, Writer};
use object::{Endianness, LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationTarget, elf};

use super::parse::{Item, Meaning};
use super::questions::{KernelAnswer, point_at};
use super::{Known, NotUnderstood, Program, Result, refuse};

const R_AMDGPU_REL64: u32 = 5;
/// Where a descriptor holds the distance to its kernel's code.
const ENTRY_OFFSET: u64 = 16;
/// On gfx101x the assembler pads a branch over this many bytes, which the hardware gets wrong.
const FAULTY_BRANCH_DISTANCE: i64 = 0x40 * 4;

struct Code {
    bytes: Vec<u8>,
    alignment: u32,
    /// By symbol.
    addresses: Vec<usize>,
}

fn lay_out(program: &Program, known: &Known) -> Result<Code> {
    let mut code = Code { bytes: Vec::new(), alignment: 4, addresses: vec![0; program.symbols.len()] };
    let mut references = Vec::new();
    for &item in &program.items {
        let start = code.bytes.len();
        match item {
            Item::Label(symbol) => code.addresses[symbol as usize] = start,
            Item::Instruction(id) => code.bytes.extend(known[&id].bytes()),
            Item::Reference(id, symbol) => {
                code.bytes.extend(known[&id].bytes());
                references.push((start..code.bytes.len(), symbol as usize));
            }
            Item::Align { bytes, fill } => {
                code.alignment = code.alignment.max(bytes);
                while !code.bytes.len().is_multiple_of(bytes as usize) {
                    code.bytes.extend(fill.to_le_bytes());
                }
            }
        }
    }
    let pads_branches = program.preamble.is_empty() || program.preamble.contains("gfx101");
    for (instruction, symbol) in references {
        let distance = code.addresses[symbol] as i64 - instruction.start as i64;
        if point_at(&mut code.bytes[instruction], distance).is_none()
            || (pads_branches && distance == FAULTY_BRANCH_DISTANCE)
        {
            return refuse(&format!("the branch to {}", program.symbols[symbol].name));
        }
    }
    Ok(code)
}

pub(super) fn write(program: &Program, answer: &KernelAnswer, known: &Known) -> Result<Vec<u8>> {
    let code = lay_out(program, known)?;
    let mut bytes = Vec::new();
    write_elf(program, answer, &code, Writer::new(Endianness::Little, true, &mut bytes))
        .map_err(|error| NotUnderstood(error.to_string()))?;
    Ok(bytes)
}

fn write_elf<'a>(
    program: &'a Program,
    answer: &KernelAnswer,
    code: &Code,
    mut file: Writer<'a>,
) -> object::write::Result<()> {
    let sections = [
        (&b".text"[..], elf::SHT_PROGBITS, elf::SHF_EXECINSTR, code.alignment, &code.bytes[..]),
        (b".rodata", elf::SHT_PROGBITS, 0, program.descriptor_alignment.max(1), answer.descriptor),
        (b".note", elf::SHT_NOTE, 0, 4, answer.note),
    ];
    file.reserve_file_header();
    file.reserve_null_section_index();
    let reserved = sections.map(|(name, .., contents)| {
        (file.add_section_name(name), file.reserve_section_index(), file.reserve(contents.len(), 8))
    });
    let (text, rodata) = (reserved[0].1, reserved[1].1);
    let relocations_name = file.add_section_name(b".rela.rodata");
    file.reserve_section_index();
    let symbol_table = file.reserve_symtab_section_index();
    file.reserve_strtab_section_index();
    file.reserve_shstrtab_section_index();

    let mut symbols = symbols(program, code, text, rodata);
    let mut kernel = 0;
    file.reserve_null_symbol_index();
    for (place, symbol) in &mut symbols {
        symbol.name = Some(file.add_string(program.symbols[*place].name.as_bytes()));
        let index = file.reserve_symbol_index(symbol.section);
        if *place == program.kernel {
            kernel = index.0;
        }
    }
    file.reserve_symtab();
    file.reserve_strtab();
    let relocations = file.reserve_relocations(1, true);
    file.reserve_shstrtab();
    file.reserve_section_headers();

    file.write_file_header(&FileHeader {
        os_abi: answer.header.e_ident.os_abi,
        abi_version: answer.header.e_ident.abi_version,
        e_type: elf::ET_REL,
        e_machine: elf::EM_AMDGPU,
        e_entry: 0,
        e_flags: answer.header.e_flags.get(LittleEndian),
    })?;
    for (.., contents) in sections {
        file.write_align(8);
        file.write(contents);
    }
    file.write_null_symbol();
    symbols.iter().for_each(|(_, symbol)| file.write_symbol(symbol));
    file.write_strtab();
    file.write_align_relocation();
    let entry =
        Rel { r_offset: ENTRY_OFFSET, r_sym: kernel, r_type: R_AMDGPU_REL64, r_addend: ENTRY_OFFSET as i64 };
    file.write_relocation(true, &entry);
    file.write_shstrtab();

    file.write_null_section_header();
    for ((_, sh_type, flags, alignment, contents), (name, _, offset)) in sections.into_iter().zip(reserved) {
        file.write_section_header(&SectionHeader {
            name: Some(name),
            sh_type,
            sh_flags: (flags | elf::SHF_ALLOC).into(),
            sh_addr: 0,
            sh_offset: offset as u64,
            sh_size: contents.len() as u64,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: alignment.into(),
            sh_entsize: 0,
        });
    }
    file.write_relocation_section_header(relocations_name, rodata, symbol_table, relocations, 1, true);
    let locals = symbols.iter().filter(|(_, symbol)| is_local(symbol)).count();
    file.write_symtab_section_header(locals as u32 + 1);
    file.write_strtab_section_header();
    file.write_shstrtab_section_header();
    Ok(())
}

/// Without their names, each with its place in the program, and the local ones first.
fn symbols(program: &Program, code: &Code, text: SectionIndex, rodata: SectionIndex) -> Vec<(usize, Sym)> {
    let local =
        Sym { name: None, section: None, st_info: 0, st_other: 0, st_shndx: 0, st_value: 0, st_size: 0 };
    let global = |kind| Sym { st_info: elf::STB_GLOBAL << 4 | kind, ..local };
    let exported = |kind| Sym { st_other: elf::STV_PROTECTED, ..global(kind) };
    let symbols = program.symbols.iter().enumerate().filter_map(|(place, symbol)| {
        let (section, st_value) = (Some(text), code.addresses[place] as u64);
        let symbol = match symbol.meaning {
            Meaning::Retired => return None,
            Meaning::Undefined => global(elf::STT_NOTYPE),
            Meaning::Constant(value) => Sym { st_shndx: elf::SHN_ABS, st_value: value as u64, ..local },
            Meaning::Label if place == program.kernel => Sym { section, st_value, ..exported(elf::STT_FUNC) },
            Meaning::Label => Sym { section, st_value, ..local },
            Meaning::Descriptor => Sym { section: Some(rodata), st_size: 64, ..exported(elf::STT_OBJECT) },
        };
        Some((place, symbol))
    });
    let mut symbols: Vec<_> = symbols.collect();
    symbols.sort_by_key(|(place, symbol)| (!is_local(symbol), program.symbols[*place].first_use));
    symbols
}

fn is_local(symbol: &Sym) -> bool {
    symbol.st_info >> 4 == elf::STB_LOCAL
}

/// Whether two objects give the linker the same code, data, relocations and symbols, however the files are laid out.
pub(crate) fn same_object(a: &[u8], b: &[u8]) -> bool {
    meaning(a).is_some_and(|a| Some(a) == meaning(b))
}

fn meaning(object: &[u8]) -> Option<Vec<(String, &[u8])>> {
    let file = ElfFile64::<LittleEndian>::parse(object).ok()?;
    let mut facts = vec![(format!("{:?}", file.flags()), &[][..])];
    for section in file.sections() {
        let (name, kind) = (section.name().ok()?, section.elf_section_header().sh_type.get(LittleEndian));
        if !matches!(kind, elf::SHT_SYMTAB | elf::SHT_STRTAB | elf::SHT_RELA) {
            facts.push((
                format!("{name} {kind} {:?} {}", section.flags(), section.align()),
                section.data().ok()?,
            ));
        }
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(symbol) = relocation.target() else { return None };
            let symbol = file.symbol_by_index(symbol).ok()?.name_bytes().ok()?;
            facts.push((format!("{name} {offset} {:?} {}", relocation.flags(), relocation.addend()), symbol));
        }
    }
    for symbol in file.symbols() {
        let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok()?.name().ok());
        let fact = format!("{section:?} {:?} {} {}", symbol.flags(), symbol.address(), symbol.size());
        facts.push((fact, symbol.name_bytes().ok()?));
    }
    facts.sort();
    Some(facts)
}
