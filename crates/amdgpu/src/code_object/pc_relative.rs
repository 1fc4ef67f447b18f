//! Recognises the instructions with which LLVM computes an address from the program counter.
//!
//! ```text
//! s_getpc_b64    s[0:1]
//! s_sext_i32_i16 s1, s1                  gfx12 only
//! s_add_u32      s0, s0, low             or, on gfx1250: s_add_nc_u64 s[0:1], s[0:1], offset
//! s_addc_u32     s1, s1, high
//! ```
//!
//! The compiler keeps these together, apart from waits. Anything else is left to be compared as plain bytes,
//! so a form that is missing here can report a false difference, but cannot hide an edit of the instructions.

use std::ops::Range;

const SOP1: u32 = 0xbe80_0000;
const SOPP: u32 = 0xbf80_0000;
const ENCODING: u32 = 0xff80_0000;
const DESTINATION: u32 = 0x007f_0000;
const FIRST_SOURCE: u32 = 0xff;

const S_SEXT_I32_I16: u32 = SOP1 | 0x0f << 8;
const S_ADD_U32: u32 = 0x8000_0000;
const S_SUB_U32: u32 = 0x8080_0000;
const S_SUB_I32: u32 = 0x8180_0000;
const S_ADDC_U32: u32 = 0x8200_0000;
const S_ADD_NC_U64: u32 = 0xa980_0000;

const INLINE_ZERO: u32 = 0x80;
const LITERAL_64: u32 = 0xfe;
const LITERAL_32: u32 = 0xff;

/// How many words the scheduler may put between an address and its use.
const USE_WINDOW: usize = 24;

/// Positions are byte offsets in the code.
pub(super) struct Sequence {
    /// What `s_getpc_b64` yields: the position of the next instruction.
    pub pc: usize,
    /// What is added to it.
    pub offset: u64,
    pub literal: Range<usize>,
    /// The second literal, when the offset comes in two halves.
    pub high_literal: Option<Range<usize>>,
}

impl Sequence {
    /// Whether the code goes on to subtract from this address, as it does to take a length from an end pointer.
    pub fn is_minuend(&self, code: &[u8]) -> bool {
        let mut words = code[self.pc - 4..].as_chunks::<4>().0.iter().map(|&word| u32::from_le_bytes(word));
        let Some(get_pc) = words.next() else { return false };
        let register = (get_pc & DESTINATION) >> 16;
        words
            .take_while(|&word| word != get_pc)
            .take(USE_WINDOW)
            .any(|word| matches!(word & ENCODING, S_SUB_U32 | S_SUB_I32) && word & FIRST_SOURCE == register)
    }
}

pub(super) fn find(code: &[u8], generation: u8) -> impl Iterator<Item = Sequence> {
    let opcode = match generation {
        8 | 9 => 0x1c,
        ..=10 => 0x1f,
        _ => 0x47,
    };
    let words = code.as_chunks::<4>().0;
    words.iter().enumerate().filter_map(move |(index, &word)| {
        let word = u32::from_le_bytes(word);
        if word & !DESTINATION != SOP1 | opcode << 8 {
            return None;
        }
        Cursor { words, next: index + 1 }.sequence((word & DESTINATION) >> 16, generation)
    })
}

struct Cursor<'a> {
    words: &'a [[u8; 4]],
    next: usize,
}

impl Cursor<'_> {
    /// Reads what follows an `s_getpc_b64` into the register pair that starts at `low`.
    fn sequence(mut self, low: u32, generation: u8) -> Option<Sequence> {
        let high = low + 1;
        let add_to = |opcode, register: u32, operand: u32| opcode | register << 16 | operand << 8 | register;
        let pc = self.next * 4;

        let mut instruction = self.instruction()?;
        if generation >= 12 && instruction == S_SEXT_I32_I16 | high << 16 | high {
            instruction = self.instruction()?;
        }
        if generation >= 12 && instruction == add_to(S_ADD_NC_U64, low, LITERAL_64) {
            let (offset, literal) = self.literal(2)?;
            return Some(Sequence { pc, offset, literal, high_literal: None });
        }
        if instruction != add_to(S_ADD_U32, low, LITERAL_32) {
            return None;
        }
        let (offset, literal) = self.literal(1)?;
        let instruction = self.instruction()?;
        if instruction == add_to(S_ADDC_U32, high, LITERAL_32) {
            let (upper, high_literal) = self.literal(1)?;
            return Some(Sequence {
                pc,
                offset: upper << 32 | offset,
                literal,
                high_literal: Some(high_literal),
            });
        }
        (instruction == add_to(S_ADDC_U32, high, INLINE_ZERO)).then_some(Sequence {
            pc,
            offset,
            literal,
            high_literal: None,
        })
    }

    /// The next instruction that is not in the encoding of waits and no-ops, which write no register.
    fn instruction(&mut self) -> Option<u32> {
        std::iter::from_fn(|| self.word()).find(|word| word & ENCODING != SOPP)
    }

    fn literal(&mut self, words: usize) -> Option<(u64, Range<usize>)> {
        let start = self.next * 4;
        let value =
            (0..words).try_fold(0, |value, index| Some(value | u64::from(self.word()?) << (32 * index)))?;
        Some((value, start..self.next * 4))
    }

    fn word(&mut self) -> Option<u32> {
        let word = u32::from_le_bytes(*self.words.get(self.next)?);
        self.next += 1;
        Some(word)
    }
}
