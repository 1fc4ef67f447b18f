//! What a source declares at namespace scope. Anything that is not understood is a reason to compile it alone.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    PRIVATE_NAMESPACE,
    lex::{Kind, Token, tokens},
    syntax::{declaration_length, group_length},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Include {
    pub name: String,
    pub quoted: bool,
}

/// A change that the text needs in a batch, at a span of bytes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Edit {
    /// An `#include` or a switch, which the batch has at its top.
    Remove,
    /// The name that a declaration introduces.
    Declare,
    /// From here on, this name means the source's own declaration.
    Activate(String),
    /// A name after `::`, `.` or `->`, which is not the source's own even if it is spelt the same.
    Member,
    /// After a conditional, which may have skipped the batch's `#line` directives.
    Resynchronise,
    /// An `extern template` declaration with this signature, which may not follow its instantiation.
    Extern(String),
    /// The end of `main`, which returns 0 only under that name.
    ReturnZero,
}

#[derive(Debug, Default)]
pub(crate) struct Shape {
    /// The `#define` lines before all else that give a macro a literal value, by which a source sets up its headers.
    pub switches: Vec<String>,
    pub includes: Vec<Include>,
    /// Aliases, constants and types, which get new names in a batch, and `main`.
    pub renamed: BTreeSet<String>,
    /// Functions and function templates, which keep their names.
    pub functions: BTreeSet<String>,
    /// Function templates in an anonymous namespace. They are renamed, which is safe only if no header has the name.
    pub hidden: BTreeSet<String>,
    /// Function templates that it specialises, with the number of specialisations.
    pub specialised: BTreeMap<String, usize>,
    /// The signatures of its explicit instantiations.
    pub instantiations: Vec<String>,
    /// It has `extern template` declarations.
    pub calls_others: bool,
    /// It defines something that goes into its object whether it is used or not.
    pub exports: bool,
    /// It declares a function without defining it, as a header does.
    pub has_prototypes: bool,
    /// It has a function with a body.
    pub(super) has_bodies: bool,
    /// `using` directives and declarations, which every later source of a batch sees too.
    pub imports: BTreeSet<String>,
    /// How often it has each word.
    pub words: BTreeMap<String, usize>,
    /// In the order of the text.
    pub edits: Vec<(std::ops::Range<usize>, Edit)>,
}

pub(super) type Outcome<T = ()> = Result<T, String>;

/// They have another value in a batch.
const POSITION_DEPENDENT: [&str; 5] =
    ["__COUNTER__", "__BASE_FILE__", "__INCLUDE_LEVEL__", "__TIMESTAMP__", "_Pragma"];

impl Shape {
    /// `inherited` are the renamed names of the files that come before it in the same source.
    pub fn of(text: &str, inherited: &BTreeSet<String>) -> Outcome<Self> {
        let mut shape = Self::default();
        let code = shape.read_directives(&tokens(text))?;
        let mut namespaces: Vec<Vec<&str>> = Vec::new();
        let mut all_namespaces = BTreeSet::new();
        let mut rest = code.as_slice();
        while !rest.is_empty() {
            let words = |count: usize| rest.iter().take(count).map(|token| token.text).collect::<Vec<_>>();
            let length = match words(3)[..] {
                [";", ..] => 1,
                ["}", ..] => namespaces.pop().map(|_| 1).ok_or("its braces do not match")?,
                ["namespace", "{", ..] => {
                    let length = 1 + group_length(&rest[1..]).ok_or("its braces do not match")?;
                    shape.declare_anonymous(&rest[2..length - 1])?;
                    length
                }
                // No other source can name or find what is in it.
                ["namespace", name, "{"] if name.starts_with(PRIVATE_NAMESPACE) && namespaces.is_empty() => {
                    shape.exports = true;
                    2 + group_length(&rest[2..]).ok_or("its braces do not match")?
                }
                ["namespace", _, "{" | "::"] | ["extern", _, "{"] => {
                    let open =
                        rest.iter().position(|token| token.text == "{").ok_or("its braces do not match")?;
                    namespaces.push(
                        rest[1..open]
                            .iter()
                            .filter(|token| token.kind == Kind::Word)
                            .map(|token| token.text)
                            .collect(),
                    );
                    all_namespaces.extend(namespaces.concat());
                    open + 1
                }
                _ => {
                    let length = declaration_length(rest)?;
                    shape.declare(&rest[..length], &namespaces.concat().join("::"))?;
                    length
                }
            };
            rest = &rest[length..];
        }
        if let Some(name) = shape.hidden.intersection(&shape.functions).next() {
            return Err(format!("it overloads `{name}` in an anonymous namespace"));
        }
        if !namespaces.is_empty() {
            return Err("its braces do not match".into());
        }
        shape.read_uses(&code, inherited, &all_namespaces)?;
        shape.edits.sort_by_key(|(span, _)| (span.start, span.end));
        if shape.edits.windows(2).any(|pair| pair[1].0.start < pair[0].0.end) {
            return Err("one of its `extern template` declarations is not plain".into());
        }
        Ok(shape)
    }

    /// Whether it is a header that does nothing but declare functions of `source`.
    pub fn only_announces(&self, source: &Self) -> bool {
        let is_directive = |edit: &Edit| matches!(edit, Edit::Remove);
        self.edits.iter().all(|(_, edit)| is_directive(edit))
            && !self.has_bodies
            && self.switches.is_empty()
            && self.imports.is_empty()
            && self.instantiations.is_empty()
            && self.specialised.is_empty()
            && self.functions.is_subset(&source.functions)
    }

    fn read_uses(
        &mut self,
        code: &[Token],
        inherited: &BTreeSet<String>,
        namespaces: &BTreeSet<&str>,
    ) -> Outcome {
        let declared: BTreeSet<usize> = self
            .edits
            .iter()
            .filter(|(_, edit)| *edit == Edit::Declare)
            .map(|(span, _)| span.start)
            .collect();
        for (index, token) in code.iter().enumerate() {
            let word = token.text;
            if word == "\\" || word == "#" || POSITION_DEPENDENT.contains(&word) {
                return Err(format!("it uses `{word}`"));
            }
            if token.kind != Kind::Word {
                continue;
            }
            *self.words.entry(word.to_owned()).or_default() += 1;
            if declared.contains(&token.start) || !(self.renamed.contains(word) || inherited.contains(word)) {
                continue;
            }
            let mut before = code[..index].iter().rev().skip_while(|token| token.text == "template");
            match (before.next().map(|token| token.text), before.next()) {
                (Some("::"), scope) if !scope.is_some_and(|scope| is_foreign_scope(scope, namespaces)) => {
                    return Err(format!("it uses its own `{word}` by a qualified name"));
                }
                (Some("::" | "." | "->"), _) => self.edits.push((token.start..token.end(), Edit::Member)),
                // A member of that name would be renamed where it is declared, but not where headers look for it.
                _ if self.words.keys().any(|word| matches!(word.as_str(), "struct" | "class"))
                    && code.get(index + 1).is_some_and(|next| next.text == "=") =>
                {
                    return Err(format!("it declares `{word}` twice"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn is_foreign_scope(scope: &Token, own: &BTreeSet<&str>) -> bool {
    let is_keyword = ["return", "typename", "const", "using", "new", "case"].contains(&scope.text);
    matches!(scope.text, ">" | ")") || (scope.kind == Kind::Word && !is_keyword && !own.contains(scope.text))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn shape(text: &str) -> Outcome<Shape> {
        Shape::of(text, &BTreeSet::new())
    }

    #[test]
    fn declarations_are_sorted_by_what_a_batch_must_do_with_them() {
        let shape = shape(
            r#"#include "a.hpp" // why
            #include <vector>
            #if !defined(A) /* two
            lines */
            namespace n::m {
            using namespace std;
            template <int... I> using S = seq<I...>;
            typedef S<1, 2> Pair;
            static constexpr auto Spec = lib::Spec::Default;
            struct Own : Base<(1 > 2)> { int x = 1'000; };
            extern template void shard<2, 0>(List&);
            template void shard<2, 1>(List&);
            template <> float run<Pair>(int) { return R"x(}")x"[0]; }
            extern "C" __global__ void __launch_bounds__(64) kernel(int* p) { if (*p < 1) *p = '}'; }
            }
            #endif
            int main() {}"#,
        )
        .unwrap();
        assert_eq!(
            shape.includes.iter().map(|header| (&*header.name, header.quoted)).collect::<Vec<_>>(),
            [("a.hpp", true), ("vector", false)]
        );
        assert_eq!(Vec::from_iter(&shape.renamed), ["Own", "Pair", "S", "Spec", "main"]);
        assert_eq!(Vec::from_iter(&shape.functions), ["kernel"]);
        assert_eq!(Vec::from_iter(shape.specialised.keys()), ["run"]);
        assert_eq!(Vec::from_iter(&shape.imports), ["n::m: using namespace std ;"]);
        assert_eq!(shape.instantiations, ["n::m: void shard < 2 , 1 > ( List & ) ;"]);
        assert!(shape.calls_others && shape.exports);
    }

    #[test]
    fn what_could_change_in_a_batch_is_refused() {
        for (text, reason) in [
            ("#include <map>\n#define N 1", "macros of its own"),
            ("#define N other\n#include <map>", "macros of its own"),
            ("#pragma clang fp contract(off)", "a pragma"),
            ("namespace { int f() { return 1; } }", "anonymous namespace"),
            ("namespace { template <class T> void f(T) {} } void f(int) {}", "overloads `f`"),
            ("static int f() { return 1; }", "static function `f`"),
            ("int counter = 0;", "`int counter`"),
            ("const Logger log(1);", "may be a variable"),
            ("__device__ constexpr int table[2] = {1, 2};", "more than aliases"),
            ("bool operator==(A, A) { return true; }", "operator"),
            ("template <> struct Traits<int> { };", "more than aliases"),
            ("enum Colour { Red };", "more than aliases"),
            ("INSTANTIATE(float)", "macro call"),
            ("int f() { return __COUNTER__; }", "__COUNTER__"),
            ("using A = int;\n#include <map>", "after a declaration"),
            ("namespace n { using A = int; n::A f() { return 1; } }", "qualified name"),
            ("using A = int; struct B { using A = long; };", "twice"),
            ("#if X\nvoid f() {\n#else\nvoid g() {\n#endif\n}", "opens or closes"),
        ] {
            let refusal = shape(text).expect_err(text);
            assert!(refusal.contains(reason), "{text}: {refusal}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn edits_stay_inside_any_text(text in r#"((using|template|struct|namespace|typedef|constexpr|enum class|main|a|é|#if|#endif|#include|R|::|/\*|//|[-<>(){};="'\\\n,1]) ?){0,24}"#) {
            for (span, _) in shape(&text).map_or(Vec::new(), |shape| shape.edits) {
                prop_assert!(text.get(span).is_some());
            }
        }
    }
}
