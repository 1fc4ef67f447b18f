//! The memoising assembler.
//!
//! Only a few percent of a library's instructions are distinct. So macros and symbols are expanded here, and the real
//! assembler is asked once for each instruction that has not been seen. One run answers a whole [`Batch`], with its
//! descriptors and metadata. Labels are then resolved and the objects written here. No encoding is built in, apart
//! from the padding instruction and the two ways in which an instruction can refer to a label.
//!
//! Whatever falls outside the small language of Tensile's kernels is [`NotUnderstood`], and the caller gives that
//! kernel to the real assembler.

mod expression;
mod macros;
mod object_file;
mod parse;
mod questions;
mod statements;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, PoisonError, RwLock};

use foldhash::HashMap;

pub(crate) use self::object_file::same_object;
pub(crate) use self::parse::Program;
use self::questions::{Encoding, Questions};

/// Bounds the memory for remembered instructions at about 60 MB.
const MAX_REMEMBERED: usize = 900_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NotUnderstood(pub String);

type Result<T> = std::result::Result<T, NotUnderstood>;

fn refuse<T>(text: &str) -> Result<T> {
    Err(NotUnderstood(text.to_owned()))
}

/// Stands for an instruction's text, free of symbols, together with the directives that name its target.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct InstructionId([u64; 2]);

type Known = HashMap<InstructionId, Encoding>;

/// What one assembler command has answered so far.
#[derive(Default)]
pub(crate) struct Memory(Mutex<Arc<RwLock<Known>>>);

impl Memory {
    pub fn batch(&self) -> Batch {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Batches under way keep the old table, on which they rely.
        if known.read().unwrap_or_else(PoisonError::into_inner).len() > MAX_REMEMBERED {
            *known = Arc::default();
        }
        Batch { known: known.clone(), questions: Questions::default(), programs: Vec::new() }
    }
}

pub(crate) struct Batch {
    known: Arc<RwLock<Known>>,
    questions: Questions,
    programs: Vec<Program>,
}

impl Batch {
    pub fn add(&mut self, source: &str) -> Result<()> {
        let known = self.known.read().unwrap_or_else(PoisonError::into_inner);
        let (program, unknown) = parse::parse(source, &known)?;
        if self.programs.first().is_some_and(|first| first.preamble != program.preamble) {
            return refuse(&program.preamble);
        }
        self.questions.extend(unknown);
        self.programs.push(program);
        Ok(())
    }

    /// The source to give to the real assembler. `None` for an empty batch.
    pub fn question(&self) -> Option<String> {
        (!self.programs.is_empty()).then(|| self.questions.source(&self.programs))
    }

    /// Given the object made from [`Self::question`], returns an object for each kernel that was added.
    pub fn finish(self, answer: &[u8]) -> Result<Vec<Result<Vec<u8>>>> {
        let answer = self.questions.read_answer(answer, self.programs.len())?;
        self.known.write().unwrap_or_else(PoisonError::into_inner).extend(answer.encodings);
        let known = self.known.read().unwrap_or_else(PoisonError::into_inner);
        let programs = self.programs.iter().zip(answer.kernels);
        Ok(programs.map(|(program, kernel)| object_file::write(program, &kernel, &known)).collect())
    }
}
