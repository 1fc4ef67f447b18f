//! The one source file in which a batch asks the real assembler, and the reading of the object that comes back.

use std::fmt::Write;

use foldhash::HashSet;
use object::elf::FileHeader64;
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSection};

use super::{InstructionId, NotUnderstood, Program, Result};

/// Where an instruction's text had a label.
pub(super) const LABEL_MARK: char = '@';

/// An instruction is asked with its label this many bytes before it, and the answer shows where the distance goes.
const TRIAL_DISTANCE: usize = 12;
const DESCRIPTOR_SIZE: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Encoding {
    bytes: [u8; 16],
    length: u8,
}

impl Encoding {
    fn new(code: &[u8]) -> Option<Self> {
        let mut bytes = [0; 16];
        bytes.get_mut(..code.len())?.copy_from_slice(code);
        (!code.is_empty() && code.len().is_multiple_of(4)).then_some(Self { bytes, length: code.len() as u8 })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

/// Points an instruction at a label `distance` bytes from its start. A branch counts words from its end, and a
/// literal counts bytes from itself.
pub(super) fn point_at(instruction: &mut [u8], distance: i64) -> Option<()> {
    match instruction.len() {
        4 => instruction[..2].copy_from_slice(&i16::try_from((distance - 4) / 4).ok()?.to_le_bytes()),
        8 => instruction[4..].copy_from_slice(&i32::try_from(distance - 4).ok()?.to_le_bytes()),
        _ => return None,
    }
    Some(())
}

#[derive(Default)]
pub(super) struct Questions {
    asked: HashSet<InstructionId>,
    instructions: Vec<(InstructionId, String)>,
}

pub(super) struct Answer<'a> {
    pub encodings: Vec<(InstructionId, Encoding)>,
    pub kernels: Vec<KernelAnswer<'a>>,
}

pub(super) struct KernelAnswer<'a> {
    pub header: &'a FileHeader64<LittleEndian>,
    pub descriptor: &'a [u8],
    pub note: &'a [u8],
}

impl Questions {
    pub fn extend(&mut self, instructions: Vec<(InstructionId, String)>) {
        self.instructions.extend(instructions.into_iter().filter(|(id, _)| self.asked.insert(*id)));
    }

    pub fn source(&self, programs: &[Program]) -> String {
        let mut source = format!("{}.text\n.L0:\n", programs[0].preamble);
        for (place, (_, text)) in self.instructions.iter().enumerate() {
            let _ = match text.split_once(LABEL_MARK) {
                Some((before, after)) => writeln!(source, ".zero {TRIAL_DISTANCE}\n{before}.L{place}{after}"),
                None => writeln!(source, "{text}"),
            };
            let _ = writeln!(source, ".L{}:", place + 1);
        }
        source += ".data\n";
        for place in 0..self.instructions.len() {
            let _ = writeln!(source, ".byte .L{}-.L{place}", place + 1);
        }
        source += ".rodata\n";
        for (place, Program { descriptor, metadata, .. }) in programs.iter().enumerate() {
            let _ = writeln!(source, ".amdhsa_kernel kernel{place}\n{descriptor}.end_amdhsa_kernel");
            let _ = writeln!(source, ".amdgpu_metadata\n{metadata}.end_amdgpu_metadata");
        }
        source
    }

    pub fn read_answer<'a>(&self, object: &'a [u8], kernels: usize) -> Result<Answer<'a>> {
        let unexpected = || NotUnderstood("an instruction that does not stand by itself".to_owned());
        self.try_read_answer(object, kernels).ok_or_else(unexpected)
    }

    fn try_read_answer<'a>(&self, object: &'a [u8], kernels: usize) -> Option<Answer<'a>> {
        let file = ElfFile64::<LittleEndian>::parse(object).ok()?;
        let contents = |name| file.section_by_name(name).map_or(Some(&[][..]), |section| section.data().ok());
        let (mut code, sizes) = (contents(".text")?, contents(".data")?);
        // A relocation means that some instruction has a symbol that was taken for a keyword.
        if !contents(".rela.text")?.is_empty() || !contents(".rel.text")?.is_empty() {
            return None;
        }
        let mut encodings = Vec::new();
        for ((id, text), &size) in self.instructions.iter().zip(sizes) {
            let mut bytes = code.split_off(..usize::from(size))?;
            if text.contains(LABEL_MARK) {
                bytes = bytes.get(TRIAL_DISTANCE..)?;
                let mut predicted = bytes.to_vec();
                point_at(&mut predicted, -(TRIAL_DISTANCE as i64)).filter(|()| predicted == bytes)?;
            }
            encodings.push((*id, Encoding::new(bytes)?));
        }

        let header = FileHeader64::parse(object).ok()?;
        let (mut descriptors, mut notes) = (contents(".rodata")?, contents(".note")?);
        let mut next_kernel = || {
            let field = |at: usize| Some(u32::from_le_bytes(*notes.get(at..)?.first_chunk()?) as usize);
            let size = 12 + field(0)?.next_multiple_of(4) + field(4)?.next_multiple_of(4);
            let (descriptor, note) = (descriptors.split_off(..DESCRIPTOR_SIZE)?, notes.split_off(..size)?);
            Some(KernelAnswer { header, descriptor, note })
        };
        let kernels = (0..kernels).map(|_| next_kernel()).collect::<Option<_>>()?;
        let all_read =
            encodings.len() == self.instructions.len() && [code, descriptors, notes].concat().is_empty();
        all_read.then_some(Answer { encodings, kernels })
    }
}
