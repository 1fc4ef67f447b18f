//! Finds which kernels and variables each unit has by itself, and in which order.
//!
//! The merged module cannot tell. Any host code instantiates a kernel, also code that never runs, and a template that
//! two units use is instantiated only once. So a forked compiler reads each unit alone, with the bodies of the kernels
//! left out. That is quick, and loses no kernel, because device code may not name one.

use engine::{Cost, Task};
use toolchain::{Result, pass::DEFINE_OPTIONS};

use super::{
    Member,
    syntax::{angle_end, attribute_end, attribute_names, code, group_end},
};
use crate::{
    fork::{Forking, Output, unpack},
    ir::{self, Roots},
    text::{
        lex::{Kind, Token, tokens},
        pieces::Piece,
    },
    unit_pass::Compiler,
    way::Reason,
};

pub fn roots(task: &Task, compiler: &Compiler, members: &[&Member]) -> Result<Vec<std::result::Result<Roots, Reason>>> {
    let piece = |expanded: &[u8]| Piece::within(0, without_kernel_bodies(expanded));
    let prefix = piece(&members[0].candidate.prefix.text);
    let texts = Vec::from_iter(members.iter().map(|member| vec![prefix.clone(), piece(&member.candidate.tail.text)]));
    // The text is expanded, so no macro may be left to expand it again.
    let job = &ir::front_end(&compiler.job).without_options(&DEFINE_OPTIONS).with(["-undef", "-w"]);
    let estimate = members[0].unit.estimate();
    let estimate = Cost { seconds: estimate.seconds / 4.0, ..estimate };
    let forking = Forking { task, job, kind: "kernel list of", output: Output::Text, estimate };
    let units = Vec::from_iter(members.iter().map(|member| member.unit));
    let outcomes = forking.run(&Vec::from_iter(&texts), &|places| compiler.subject(&units, places))?;
    let roots = outcomes.into_iter().map(|outcome| match outcome {
        Ok(written) => Ok(Ok(Roots::of_text(&unpack(&written.output)?))),
        Err(reason) => Ok(Err(reason)),
    });
    roots.collect()
}

/// Every other token stays on its line. Loops lose their pragmas, whose operands may be macros.
fn without_kernel_bodies(expanded: &[u8]) -> Vec<u8> {
    let (code, mut text) = (code(expanded), expanded.to_vec());
    let mut erase = |token: &Token| {
        text[token.start..token.end()].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
    };
    for at in 0..code.len() {
        if attribute_end(&code, at).is_some()
            && attribute_names(&code, at).contains(&b"global".as_slice())
            && let Some(body) = body(&code, at)
        {
            body.iter().for_each(&mut erase);
        }
    }
    tokens(expanded).filter(is_loop_pragma).for_each(|pragma| erase(&pragma));
    text
}

fn is_loop_pragma(token: &Token) -> bool {
    token.kind == Kind::Directive
        && token.directive() == b"pragma"
        && token.operands().take(3).any(|word| word.is("loop") || word.text.ends_with(b"unroll"))
}

/// What lies between the braces of the function whose declaration goes on at `at`. A body that is unclear stays.
fn body<'c, 't>(code: &'c [Token<'t>], mut at: usize) -> Option<&'c [Token<'t>]> {
    loop {
        at = match code.get(at)?.text {
            b"{" if code[at - 1].is(")") => return Some(&code[at + 1..group_end(code, at)? - 1]),
            b"{" | b";" | b"=" | b")" | b"requires" => return None,
            b"<" => angle_end(code, at)?,
            _ => group_end(code, at).unwrap_or(at + 1),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_surely_a_kernels_body_is_left_out() {
        let erased = |text: &str| {
            let text = without_kernel_bodies(text.replace("KERNEL", "__attribute__((global))").as_bytes());
            String::from_utf8(text).unwrap().replace("__attribute__((global))", "").replace(' ', "")
        };
        assert_eq!(erased("KERNEL R<T{1}> k(int a) {\n#pragma unroll N\nf({});\n} int h() { g(); }"), "R<T{1}>k(inta){\n\n\n}inth(){g();}");
        for kept in ["KERNEL void k(); int h() { g(); }", "KERNEL void k() requires requires(T t) { t.a; } { g(); }"] {
            assert_eq!(erased(kept), kept.replace("KERNEL", "").replace(' ', ""));
        }
    }
}
