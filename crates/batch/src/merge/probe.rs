//! Finds which kernels and variables each unit has by itself, and in which order.
//!
//! The merged module cannot tell. Any host code instantiates a kernel, also code that never runs, and a template that
//! two units use is instantiated only once. So a forked compiler reads each unit alone, with the bodies of the kernels
//! left out. That is quick, and loses no kernel, because device code may not name one.
//!
//! Every child would also instantiate all that the prefix's ordinary functions use, which is most of a small unit's
//! probe. So their bodies are left out too, at first. What they instantiate is the same in every unit, so nothing is
//! lost if the prefix by itself has the same roots without them as with them. The merged front end checks that.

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

const NOT_ORDINARY: [&str; 8] =
    ["template", "requires", "constexpr", "consteval", "auto", "decltype", "catch", "="];

#[derive(Clone, Copy)]
pub enum Omit {
    KernelBodies,
    OrdinaryBodiesToo,
}

pub type Probed = std::result::Result<Roots, Reason>;

/// Returns the roots of each member, and then those of the prefix by itself.
pub fn roots(task: &Task, compiler: &Compiler, members: &[&Member], omit: Omit) -> Result<Vec<Probed>> {
    let piece = |expanded: &[u8], omit| Piece::within(0, without_bodies(expanded, omit));
    let prefix = piece(&members[0].candidate.prefix.text, omit);
    let tails = members.iter().map(|member| &member.candidate.tail.text[..]).chain([&b""[..]]);
    let texts = Vec::from_iter(tails.map(|tail| vec![prefix.clone(), piece(tail, Omit::KernelBodies)]));
    // The text is expanded, so no macro may be left to expand it again.
    let job = ir::front_end(&compiler.job).without_options(&DEFINE_OPTIONS).with(["-undef", "-w"]);
    // The device libraries add only what the code uses, and so no root.
    let job = &job.without_options(&ir::LIBRARY_OPTIONS);
    let estimate = members[0].unit.estimate();
    let estimate = Cost { seconds: estimate.seconds / 4.0, ..estimate };
    let forking = Forking { task, job, kind: "kernel list of", output: Output::Text, estimate };
    let subject = compiler.subject_of(&crate::name_of_several(&members[0].unit.pass.name, members.len()));
    let outcomes = forking.run(&Vec::from_iter(&texts), &|_| subject.clone())?;
    let roots = outcomes.into_iter().map(|outcome| match outcome {
        Ok(written) => Ok(Ok(Roots::of_text(&unpack(&written.output)?))),
        Err(reason) => Ok(Err(reason)),
    });
    roots.collect()
}

/// Every other token stays on its line. Loops lose their pragmas, whose operands may be macros.
fn without_bodies(expanded: &[u8], omit: Omit) -> Vec<u8> {
    let (code, mut text) = (code(expanded), expanded.to_vec());
    let mut erase = |token: &Token| {
        text[token.start..token.end()]
            .iter_mut()
            .filter(|byte| **byte != b'\n')
            .for_each(|byte| *byte = b' ');
    };
    for at in 0..code.len() {
        if attribute_end(&code, at).is_some()
            && attribute_names(&code, at).contains(&b"global".as_slice())
            && let Some(body) = body(&code, at)
        {
            body.iter().for_each(&mut erase);
        }
    }
    if let Omit::OrdinaryBodiesToo = omit {
        ordinary_bodies(&code).into_iter().flatten().for_each(&mut erase);
    }
    tokens(expanded).filter(is_loop_pragma).for_each(|pragma| erase(&pragma));
    text
}

/// Of the functions that are in no template, and whose bodies no other code can evaluate. One that is unclear stays.
fn ordinary_bodies<'c, 't>(code: &'c [Token<'t>]) -> Vec<&'c [Token<'t>]> {
    let (mut bodies, mut start, mut at) = (Vec::new(), 0, 0);
    while let Some(token) = code.get(at) {
        let (head, end) = (&code[start..at], group_end(code, at).unwrap_or(at + 1));
        let has = |words: &[&str]| head.iter().any(|token| token.is_any(words));
        (start, at) = match token.text {
            b";" | b"}" => (at + 1, at + 1),
            b"{" => {
                // Otherwise these braces follow others in the middle of a declaration.
                let is_whole = head.first().is_some_and(|first| first.kind == Kind::Word);
                let is_ordinary = is_whole && !has(&NOT_ORDINARY);
                let opens_scope =
                    has(&["namespace", "struct", "class"]) || head.len() == 2 && head[0].is("extern");
                if is_ordinary && opens_scope && (has(&["namespace"]) || !has(&["(", "enum"])) {
                    (at + 1, at + 1)
                } else {
                    if is_ordinary
                        && !opens_scope
                        && code[at - 1].is_any(&[")", "const", "noexcept", "override"])
                    {
                        bodies.extend(code.get(at + 1..end - 1));
                    }
                    (if has(&["requires"]) { start } else { end }, end)
                }
            }
            _ => (start, end),
        };
    }
    bodies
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
            let text = without_bodies(
                text.replace("KERNEL", "__attribute__((global))").as_bytes(),
                Omit::KernelBodies,
            );
            String::from_utf8(text).unwrap().replace("__attribute__((global))", "").replace(' ', "")
        };
        assert_eq!(
            erased("KERNEL R<T{1}> k(int a) {\n#pragma unroll N\nf({});\n} int h() { g(); }"),
            "R<T{1}>k(inta){\n\n\n}inth(){g();}"
        );
        for kept in
            ["KERNEL void k(); int h() { g(); }", "KERNEL void k() requires requires(T t) { t.a; } { g(); }"]
        {
            assert_eq!(erased(kept), kept.replace("KERNEL", "").replace(' ', ""));
        }
    }

    #[test]
    fn only_what_is_surely_an_ordinary_body_is_left_out() {
        let text = "namespace n __attribute__((visibility(\"default\"))) { inline int a() { GONE; } struct S { int b() const { GONE; } constexpr S() : x{1}, y(2) { KEPT; } }; }
            template <class T> struct U { int c() { KEPT; } }; template <class T> requires requires { KEPT; } void d() { KEPT; }
            template <class T> void e() try { KEPT; } catch (...) { KEPT; } auto f() { KEPT; } int g = [] () { KEPT; } ();";
        let left = String::from_utf8(without_bodies(text.as_bytes(), Omit::OrdinaryBodiesToo)).unwrap();
        assert_eq!(left, text.replace("GONE;", "     "));
    }
}
