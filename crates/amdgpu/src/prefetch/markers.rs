//! Reads the marker comments in a compiler's assembly text.
//!
//! ```text
//! ; [ck_prefetch] name=WORD dir=forward|backward offset=LINES
//! s_prefetch_inst_pc_rel 0, null, LINES - 1
//! ; [ck_label] name=WORD mode=0|1
//! ```

use std::collections::{BTreeMap, BTreeSet};

use super::region::LINE_COUNTS;
use super::table::{self, Row};
use super::{Request, error};
use crate::{Error, Result};

const PREFETCH: &str = "[ck_prefetch]";
const LABEL: &str = "[ck_label]";
const INSTRUCTION: &str = "s_prefetch_inst_pc_rel";

/// How the lines start that a target passes over. Inline assembly can make an instruction of any other directive.
const NO_INSTRUCTION: [&str; 7] = [".p2align", ".align", ".balign", ".loc", ".file", ".cfi_", "#"];
/// Between these directives, a line may be assembled any number of times.
const OPENING: [&str; 4] = [".rep", ".irp", ".macro", ".if"];
const CLOSING: [&str; 3] = [".endr", ".endm", ".endif"];

/// Whether assembly text or IR may hold a marker.
pub fn has_markers(text: &[u8]) -> bool {
    [PREFETCH, LABEL].iter().any(|tag| memchr::memmem::find(text, tag.as_bytes()).is_some())
}

/// `assembly` with a table of its prefetch sites. The additions emit no code and no symbol.
pub fn annotate(assembly: &str) -> Result<String> {
    let (mut rows, mut function, mut place) = (Vec::new(), None, 0);
    for line in assembly.split_inclusive('\n') {
        let (code, comment) = line.split_once(';').unwrap_or((line, ""));
        let code = code.split_once("//").map_or(code, |(code, _)| code).trim();
        let operand =
            |directive| Some(code.strip_prefix(directive)?.split(',').next()?.trim().trim_matches('"'));
        if let Some(name) = operand(".type").filter(|_| code.ends_with("@function")) {
            function = Some(Function { name, ..Function::default() });
        } else if let Some(ended) = function.take_if(|function| operand(".size") == Some(function.name)) {
            rows.extend(ended.finish(place)?);
        } else if let Some(function) = &mut function {
            function.read_code(code, place)?;
        }
        // After an open quote, the semicolon is part of a string.
        if let Some(marker) = Marker::find(comment).filter(|_| !code.contains('"')) {
            let outside = || marker.error("no function", "move it into a function".to_owned());
            function.as_mut().ok_or_else(outside)?.read_marker(marker)?;
        }
        place += line.len();
    }
    if let Some(function) = function {
        return Err(Error::damaged("assembly text", format!("`{}` has no end", function.name)));
    }

    let (mut text, mut copied) = (String::with_capacity(assembly.len()), 0);
    let anchors: BTreeSet<_> = rows.iter().flat_map(|row| row.target.into_iter().chain([row.site])).collect();
    for place in anchors {
        text.extend([&assembly[copied..place], &table::anchor(place), ":\n"]);
        copied = place;
    }
    text += &assembly[copied..];
    if !rows.is_empty() {
        table::write(&rows, &mut text);
    }
    Ok(text)
}

/// What has been read of one function. A place is that of a line in the text.
#[derive(Default)]
struct Function<'a> {
    name: &'a str,
    rows: Vec<Row<'a>>,
    /// A prefetch marker, until its instruction comes.
    announced: Option<(&'a str, Request)>,
    /// By label, the rows for which it has not come yet.
    unpaired: BTreeMap<&'a str, Vec<usize>>,
    /// The rows whose target is the next instruction, which may lie beyond alignment padding.
    awaiting_instruction: Vec<usize>,
    block: Block,
    /// How many [`OPENING`] directives are open.
    depth: i32,
}

#[derive(Clone, Copy, Default)]
enum Block {
    #[default]
    Unlabelled,
    Empty,
    StartsAt(usize),
}

impl<'a> Function<'a> {
    fn read_code(&mut self, code: &str, place: usize) -> Result<()> {
        if code.starts_with(".LBB") {
            self.block = Block::Empty;
        }
        let starts_with_any = |starts: &[&str]| starts.iter().any(|start| code.starts_with(start));
        if code.is_empty() || code.ends_with(':') || starts_with_any(&NO_INSTRUCTION) {
            return Ok(());
        }
        self.depth += i32::from(starts_with_any(&OPENING)) - i32::from(starts_with_any(&CLOSING));
        if let Block::Empty = self.block {
            self.block = Block::StartsAt(place);
        }
        self.resolve_awaiting(place);
        if let Some((label, request)) = self.announced.take() {
            let lines = lines_of(code).map_err(|reason| error(self.name, label, reason))?;
            self.unpaired.entry(label).or_default().push(self.rows.len());
            self.rows.push(Row { label, request: Request { lines, ..request }, site: place, target: None });
        }
        Ok(())
    }

    fn read_marker(&mut self, marker: Marker<'a>) -> Result<()> {
        self.require_instruction()?;
        if self.depth > 0 {
            let reason =
                "the marker is inside `.rept`, `.macro` or `.if`; repeat or choose it in C++ instead";
            return Err(marker.error(self.name, reason.to_owned()));
        }
        match marker.parse().map_err(|reason| marker.error(self.name, reason))? {
            Meaning::Prefetch(label, request) => self.announced = Some((label, request)),
            Meaning::Label { label, is_block_entry } => {
                let paired = self.unpaired.remove(label).unwrap_or_default();
                match self.block {
                    Block::StartsAt(place) if is_block_entry => {
                        paired.into_iter().for_each(|row| self.rows[row].target = Some(place));
                    }
                    _ => self.awaiting_instruction.extend(paired),
                }
            }
        }
        Ok(())
    }

    fn finish(mut self, place: usize) -> Result<Vec<Row<'a>>> {
        self.require_instruction()?;
        self.resolve_awaiting(place);
        Ok(self.rows)
    }

    fn resolve_awaiting(&mut self, place: usize) {
        self.awaiting_instruction.drain(..).for_each(|row| self.rows[row].target = Some(place));
    }

    fn require_instruction(&self) -> Result<()> {
        self.announced.map_or(Ok(()), |(label, _)| Err(error(self.name, label, no_instruction())))
    }
}

fn no_instruction() -> String {
    format!("`{INSTRUCTION} 0, null, LINES - 1` must follow the marker, in the same `asm` statement")
}

fn lines_of(instruction: &str) -> Result<u8, String> {
    let operands: Vec<_> =
        instruction.strip_prefix(INSTRUCTION).unwrap_or_default().split(',').map(str::trim).collect();
    let length = match operands[..] {
        [offset, "null", length] if integer(offset) == Some(0) => integer(length),
        _ => None,
    };
    match length.ok_or_else(no_instruction)?.saturating_add(1) {
        lines if LINE_COUNTS.contains(&lines) => Ok(lines as u8),
        lines => Err(format!(
            "it asks for {lines} cache lines, and the instruction holds 1 to {}; cover more with several \
             prefetches at different offsets",
            LINE_COUNTS.end()
        )),
    }
}

fn integer(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    // The compiler prints a negative operand as 64 bits of hexadecimal.
    let value = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok()? as i64,
        None => digits.parse::<u64>().ok()?.try_into().ok()?,
    };
    value.checked_mul(sign)
}

#[derive(Clone, Copy)]
struct Marker<'a> {
    tag: &'static str,
    text: &'a str,
}

enum Meaning<'a> {
    /// The request's lines are still to come.
    Prefetch(&'a str, Request),
    Label {
        label: &'a str,
        is_block_entry: bool,
    },
}

impl<'a> Marker<'a> {
    fn find(comment: &'a str) -> Option<Self> {
        let comment = comment.trim_start_matches([';', ' ', '\t']);
        [PREFETCH, LABEL]
            .into_iter()
            .find_map(|tag| Some(Self { tag, text: comment.strip_prefix(tag)?.trim() }))
    }

    /// `KEY=VALUE` pairs, which may have blanks around the `=`. What is no pair comes with an empty value.
    fn fields(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let mut rest = self.text;
        std::iter::from_fn(move || {
            let (key, after) = rest.split_once('=').unwrap_or((rest, ""));
            let (value, after) =
                after.trim_start().split_once([' ', '\t']).unwrap_or((after.trim_start(), ""));
            (!std::mem::replace(&mut rest, after).is_empty()).then_some((key.trim(), value))
        })
    }

    fn parse(self) -> Result<Meaning<'a>, String> {
        let (mut label, mut is_block_entry, mut seen) = (None, false, BTreeSet::new());
        let mut request = Request { is_backward: false, offset: 0, lines: 0 };
        for (key, value) in self.fields() {
            let is_word = !value.is_empty() && value.chars().all(|c| c.is_alphanumeric() || c == '_');
            match (self.tag, key, value, integer(value)) {
                _ if !seen.insert(key) => return Err(self.malformed()),
                (_, "name", ..) if is_word => label = Some(value),
                (PREFETCH, "dir", "forward" | "backward", _) => request.is_backward = value == "backward",
                (PREFETCH, "offset", _, Some(offset)) => {
                    let too_far = |_| format!("an offset of {offset} cache lines is out of reach; lower it");
                    request.offset = offset.try_into().map_err(too_far)?;
                }
                (LABEL, "mode", "0" | "1", _) => is_block_entry = value == "1",
                _ => return Err(self.malformed()),
            }
        }
        let label = label.ok_or_else(|| self.malformed())?;
        Ok(if self.tag == PREFETCH {
            Meaning::Prefetch(label, request)
        } else {
            Meaning::Label { label, is_block_entry }
        })
    }

    fn malformed(self) -> String {
        let Self { tag, text } = self;
        let form = if tag == PREFETCH { "dir=forward|backward offset=INTEGER" } else { "mode=0|1" };
        format!("the marker `{tag} {text}` is malformed; write `{tag} name=WORD {form}`")
    }

    fn error(self, function: &str, reason: String) -> Error {
        error(function, self.fields().find(|(key, _)| *key == "name").map_or("?", |(_, name)| name), reason)
    }
}
