//! Turns a kernel's text into a list of labels and of instructions that are free of macros and symbols.

use std::{fmt::Write, rc::Rc};

use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::expression::{evaluate, evaluate_all};
use super::macros::Macro;
use super::questions::LABEL_MARK;
use super::statements::{Statements, split_word};
use super::{InstructionId, Known, Result, refuse};

/// LLVM's own limit.
const MAX_MACRO_DEPTH: usize = 20;
const S_NOP: u32 = 0xbf80_0000;

#[derive(Default)]
pub(crate) struct Program {
    /// The directives that say what the code is for.
    pub(super) preamble: String,
    pub(super) items: Vec<Item>,
    pub(super) symbols: Vec<Symbol>,
    /// The kernel's place among the symbols.
    pub(super) kernel: usize,
    pub(super) descriptor: String,
    pub(super) descriptor_alignment: u32,
    pub(super) metadata: String,
}

#[derive(Clone, Copy)]
pub(super) enum Item {
    Instruction(InstructionId),
    /// An instruction with a label among its operands.
    Reference(InstructionId, u32),
    Label(u32),
    Align {
        bytes: u32,
        fill: u32,
    },
}

pub(super) struct Symbol {
    pub name: Box<str>,
    pub meaning: Meaning,
    /// The statement that first names it. LLVM lists symbols in that order.
    pub first_use: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    Undefined,
    Constant(i64),
    /// Tensile retires a name by setting it to an undefined symbol.
    Retired,
    Label,
    Descriptor,
}

/// An instruction that the table lacks. Until all labels are known, it is open whether it refers to one.
struct Miss {
    item: usize,
    statement: usize,
    text: String,
}

#[derive(Default)]
struct Parser<'a> {
    program: Program,
    places: HashMap<Box<str>, usize>,
    macros: HashMap<&'a str, Rc<Macro<'a>>>,
    misses: Vec<Miss>,
    /// The kernel's attributes that have been declared.
    attributes: Vec<(String, usize)>,
    in_rodata: bool,
    statement: usize,
    seed: u64,
    buffer: String,
}

/// Returns the instructions that `known` lacks as well.
pub(super) fn parse(source: &str, known: &Known) -> Result<(Program, Vec<(InstructionId, String)>)> {
    let mut parser = Parser::default();
    let mut statements = Statements::new(source);
    while let Some(statement) = statements.next()? {
        let (word, rest) = split_word(statement);
        match word {
            ".macro" => {
                let (name, definition) = Macro::read(rest, &mut statements)?;
                if parser.macros.insert(name, Rc::new(definition)).is_some() {
                    return refuse(statement);
                }
            }
            ".amdhsa_kernel" => parser.descriptor(rest.trim_ascii(), &mut statements)?,
            ".amdgpu_metadata" if parser.program.metadata.is_empty() => {
                parser.program.metadata = statements.raw_until(".end_amdgpu_metadata")?.to_owned();
            }
            _ => parser.statement(statement, known, 0)?,
        }
    }
    parser.finish(known)
}

impl<'a> Parser<'a> {
    fn statement(&mut self, statement: &str, known: &Known, depth: usize) -> Result<()> {
        self.statement += 1;
        let (word, rest) = split_word(statement);
        let operands = rest.trim_ascii_start();
        match word.bytes().next() {
            None if statement.is_empty() => Ok(()),
            Some(b'.') => self.directive(word, operands).map_or_else(|| refuse(statement), Ok),
            None | Some(b'0'..=b'9') => refuse(statement),
            _ if self.in_rodata => refuse(statement),
            _ if operands.starts_with(':') => {
                let place = self.define(word, Meaning::Label).map_or_else(|| refuse(statement), Ok)?;
                self.program.items.push(Item::Label(place as u32));
                self.statement(operands[1..].trim_ascii_start(), known, depth)
            }
            _ => match self.macros.get(word).cloned() {
                Some(_) if depth == MAX_MACRO_DEPTH => refuse(statement),
                Some(definition) => {
                    definition.expand(operands, |inner| self.statement(inner, known, depth + 1))
                }
                None => self.instruction(word, rest, known),
            },
        }
    }

    fn directive(&mut self, directive: &str, operands: &str) -> Option<()> {
        let (first, second) = operands.split_once(',').unwrap_or((operands, ""));
        let (first, second) = (first.trim_ascii(), second.trim_ascii());
        match (directive, first, second) {
            (".set", name, value) => return self.set(name, value),
            (".text", "", "") => self.in_rodata = false,
            (".rodata", "", "") | (".section", ".rodata", "#alloc") => self.in_rodata = true,
            (".protected" | ".globl", name, "") | (".type", name, "@function") => {
                let place = self.mention(name);
                self.attributes.push((directive.to_owned(), place));
            }
            (".amdgcn_target" | ".amdhsa_code_object_version", ..) if self.program.items.is_empty() => {
                writeln!(self.program.preamble, "{directive} {operands}").ok()?;
                self.seed = xxh3_64(self.program.preamble.as_bytes());
            }
            (".p2align", power, "") => return self.align(1u32.checked_shl(self.value(power)?)?, S_NOP),
            (".align32", bytes, fill) => return self.align(self.value(bytes)?, self.value(fill)?),
            _ => return None,
        }
        Some(())
    }

    fn align(&mut self, bytes: u32, fill: u32) -> Option<()> {
        if !bytes.is_power_of_two() || bytes > 4096 || (self.in_rodata && !self.program.descriptor.is_empty())
        {
            return None;
        }
        if self.in_rodata {
            self.program.descriptor_alignment = self.program.descriptor_alignment.max(bytes);
        } else {
            self.program.items.push(Item::Align { bytes, fill });
        }
        Some(())
    }

    fn set(&mut self, name: &str, expression: &str) -> Option<()> {
        let meaning = match evaluate_all(expression, &|name| self.constant(name)) {
            Some(value) => Meaning::Constant(value),
            None if expression == "UNDEF" => {
                self.mention(expression);
                Meaning::Retired
            }
            None => return None,
        };
        if !may_be_constant(name) || !split_word(name).1.is_empty() {
            return None;
        }
        self.define(name, meaning).map(drop)
    }

    fn descriptor(&mut self, name: &str, statements: &mut Statements<'a>) -> Result<()> {
        if !self.in_rodata || !self.program.descriptor.is_empty() {
            return refuse(".amdhsa_kernel");
        }
        self.statement += 1;
        self.program.kernel = self.mention(name);
        self.define(&format!("{name}.kd"), Meaning::Descriptor).map_or_else(|| refuse(name), Ok)?;
        loop {
            let Some(statement) = statements.next()? else { return refuse(".amdhsa_kernel") };
            if statement == ".end_amdhsa_kernel" {
                return Ok(());
            }
            let (field, value) = split_word(statement);
            let Some(value) = self.value::<i64>(value) else { return refuse(statement) };
            let _ = writeln!(self.program.descriptor, "{field} {value}");
        }
    }

    fn instruction(&mut self, mnemonic: &str, operands: &str, known: &Known) -> Result<()> {
        let mut text = std::mem::take(&mut self.buffer);
        text.clear();
        text.push_str(mnemonic);
        if self.write_operands(operands, &mut text).is_none() {
            return refuse(&format!("{mnemonic}{operands}"));
        }
        let id = self.id(&text);
        if !known.contains_key(&id) {
            let item = self.program.items.len();
            self.misses.push(Miss { item, statement: self.statement, text: text.clone() });
        }
        self.program.items.push(Item::Instruction(id));
        self.buffer = text;
        Ok(())
    }

    /// Puts values for symbols, and works out register numbers, so that equal instructions have equal text.
    fn write_operands(&self, mut rest: &str, text: &mut String) -> Option<()> {
        while let Some(first) = rest.bytes().next() {
            let word;
            (word, rest) = split_word(rest);
            match first {
                b'.' | b'\\' | b'"' | b'\'' | b'=' | b'#' | b'@' | b'\r' | 0 | 0x80.. => return None,
                b' ' | b'\t' => {
                    text.push(' ');
                    rest = rest.trim_ascii_start();
                }
                _ if word.is_empty() => {
                    text.push(first.into());
                    rest = &rest[1..];
                }
                _ if rest.starts_with('[') && matches!(word, "v" | "s" | "a" | "acc") => {
                    text.push_str(word);
                    while !rest.starts_with(']') {
                        text.push(rest.chars().next().filter(|mark| matches!(mark, '[' | ':'))?);
                        rest = &rest[1..];
                        push_number(text, evaluate(&mut rest, &|name| self.constant(name))?);
                    }
                }
                _ => match self.constant(word) {
                    Some(value) => push_number(text, value),
                    None => text.push_str(word),
                },
            }
        }
        Some(())
    }

    fn finish(mut self, known: &Known) -> Result<(Program, Vec<(InstructionId, String)>)> {
        let kernel = self.program.kernel;
        self.attributes.sort();
        let complete = self.attributes.iter().map(|(attribute, place)| (attribute.as_str(), *place));
        let misused = |symbol: &Symbol| (&*symbol.name == "UNDEF") != (symbol.meaning == Meaning::Undefined);
        if !complete.eq([".globl", ".protected", ".type"].map(|attribute| (attribute, kernel)))
            || self.program.descriptor.is_empty()
            || self.program.metadata.is_empty()
            || self.program.symbols[kernel].meaning != Meaning::Label
            || self.program.symbols.iter().any(misused)
        {
            return refuse("anything but one exported kernel with its descriptor and metadata");
        }
        let mut unknown = Vec::new();
        for Miss { item, statement, mut text } in std::mem::take(&mut self.misses) {
            let label = self.mark_label(&mut text)?;
            let id = self.id(&text);
            if let Some(label) = label {
                let first_use = &mut self.program.symbols[label].first_use;
                *first_use = statement.min(*first_use);
                self.program.items[item] = Item::Reference(id, label as u32);
            }
            if !known.contains_key(&id) {
                unknown.push((id, text));
            }
        }
        Ok((self.program, unknown))
    }

    /// Replaces an operand that is a label by a mark, and returns the label's place.
    fn mark_label(&self, text: &mut String) -> Result<Option<usize>> {
        let mut start = 0;
        for operand in text.split([' ', ',']) {
            let place = self.places.get(operand).filter(|_| start > 0);
            if let Some(&place) =
                place.filter(|&&place| self.program.symbols[place].meaning == Meaning::Label)
            {
                let (before, after) = (&text[..start], &text[start + operand.len()..]);
                let whole_operand = (before.trim_end().ends_with(',') || !before.trim_end().contains(' '))
                    && (after.is_empty() || after.trim_start().starts_with(','));
                if place == self.program.kernel || !whole_operand {
                    return refuse(text);
                }
                *text = format!("{before}{LABEL_MARK}{after}");
                return Ok(Some(place));
            }
            start += operand.len() + 1;
        }
        Ok(None)
    }

    fn id(&self, text: &str) -> InstructionId {
        let hash = xxh3_128_with_seed(text.as_bytes(), self.seed);
        InstructionId([hash as u64, (hash >> 64) as u64])
    }

    fn value<T: TryFrom<i64>>(&self, expression: &str) -> Option<T> {
        evaluate_all(expression, &|name| self.constant(name))?.try_into().ok()
    }

    fn constant(&self, name: &str) -> Option<i64> {
        let place = may_be_constant(name).then(|| self.places.get(name))??;
        match self.program.symbols[*place].meaning {
            Meaning::Constant(value) => Some(value),
            _ => None,
        }
    }

    fn mention(&mut self, name: &str) -> usize {
        if let Some(&place) = self.places.get(name) {
            return place;
        }
        let symbols = &mut self.program.symbols;
        symbols.push(Symbol { name: name.into(), meaning: Meaning::Undefined, first_use: self.statement });
        self.places.insert(name.into(), symbols.len() - 1);
        symbols.len() - 1
    }

    /// Only `.set` may define a name again.
    fn define(&mut self, name: &str, meaning: Meaning) -> Option<usize> {
        let place = self.mention(name);
        let before = std::mem::replace(&mut self.program.symbols[place].meaning, meaning);
        let is_variable = |meaning| matches!(meaning, Meaning::Constant(_) | Meaning::Retired);
        (before == Meaning::Undefined || (is_variable(before) && is_variable(meaning))).then_some(place)
    }
}

/// Registers and modifiers take precedence over symbols. They have no capitals, so a name with one is never shadowed.
fn may_be_constant(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.bytes().any(|byte| byte.is_ascii_uppercase())
}

fn push_number(text: &mut String, value: i64) {
    text.push_str(itoa::Buffer::new().format(value));
}
