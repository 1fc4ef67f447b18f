//! Has clang write a head with its headers in place, so that a unit's text needs no other file.
//!
//! `-frewrite-includes` copies each header as it is, with its macros, comments and columns, between line markers that
//! keep every file name, line number and system header. It also decides each `#if`. For that it expands macros only in
//! directives, so it is wrong only where an expansion elsewhere changes what a directive sees: through `__COUNTER__`,
//! which is an error here, or through a `_Pragma`, which [`file_dependence`] finds.

use engine::{Action, Cost, Outputs, Placement, Task};
use toolchain::{
    Result,
    job::Job,
    pass::{self, Input, OUTPUT, Pass},
};

use super::{
    lex::{Kind, Token, tokens},
    marker,
    split::{HEAD, Split},
};
use crate::way::{Cause, Reason};

/// About ten times all of CK's headers. Texts are kept in this process, which no memory budget covers.
const LARGEST_TEXT: u64 = 100 << 20;
const OPTIONS: [&str; 5] =
    ["-E", "-frewrite-includes", "-D__COUNTER__=@", "-Wno-builtin-macro-redefined", "-Wno-unused-macros"];

/// Their value is that of the file or the moment in which they are expanded, which no key holds.
const VOLATILE_MACROS: [&str; 6] =
    ["__BASE_FILE__", "__INCLUDE_LEVEL__", "__TIMESTAMP__", "__DATE__", "__TIME__", "__has_embed"];

/// The output is packed, and absent if it is too large. `pass` is that of one of the sources that have this head.
pub fn flatten(task: &Task, pass: Pass, split: &Split) -> Result<Outputs> {
    let mut files = pass.input.files.clone();
    files.retain(|(name, _)| *name != split.path);
    files.push((HEAD.to_owned(), split.head.clone()));
    let input = Input { path: split.head_path.clone(), files, cuid: String::new(), ..pass.input.clone() };
    let job = pass.job.clone().without(&["-emit-obj"]).with(OPTIONS);
    let job = job.with(["-remap-file".to_owned(), format!("{};{HEAD}", split.head_path)]);
    let mut action = Action {
        kind: "headers of",
        subject: pass::subject(&input.subject, pass.target),
        packed: Some(OUTPUT),
        estimate: Cost::new(0.3, 150),
        placement: Placement::Here,
        ..Pass { input: &input, job: &job, ..pass }.action()
    };
    action.reads.retain(|path| *path != split.head_path);
    task.run_then(&action, &toolchain::own_code(task)?, |mut outputs| {
        let size =
            std::io::copy(&mut zstd::Decoder::new(outputs.file(OUTPUT)?.reader()?)?, &mut std::io::sink())?;
        outputs.files.retain(|name, _| name == OUTPUT && size <= LARGEST_TEXT);
        Ok(outputs)
    })
}

/// The first thing in `text` that would mean something else in a flattened text, or on another day.
pub fn file_dependence(text: &[u8]) -> Option<Reason> {
    let culprit = tokens(text).find_map(|token| Some((token.start, dependence(&token)?)))?;
    let reason = Reason { place: marker::place(text, culprit.0), ..Cause::DependsOnItsFile.into() };
    Some(reason.about(culprit.1))
}

/// The same for the macros of a command line.
pub fn file_dependence_of(job: &Job) -> Option<Reason> {
    job.values(&["-D"]).find_map(|definition| file_dependence(definition.as_bytes()))
}

fn dependence<'t>(token: &Token<'t>) -> Option<&'t [u8]> {
    let holds = |part: &str| memchr::memmem::find(token.text, part.as_bytes()).is_some();
    let depends = match token.kind {
        Kind::Word => {
            token.text.starts_with(b"__") && token.is_any(&VOLATILE_MACROS) || token.is("pop_macro")
        }
        Kind::Literal => token.is("\"once\"") || ["pop_macro", ".incbin", ".include "].into_iter().any(holds),
        Kind::Directive => match token.directive() {
            b"line" | b"embed" => true,
            b"define" | b"if" | b"elif" => return token.operands().find_map(|operand| dependence(&operand)),
            _ => false,
        },
        Kind::Punctuation | Kind::Unclosed => false,
    };
    depends.then_some(token.text)
}
