//! Writes the source of a batch.
//!
//! Each file's aliases, constants and types get a suffix, through a macro that lasts from the declaration to the end
//! of that file. Aliases never reach mangled names, and the IR is checked for the others. `#line` keeps every message
//! and `__FILE__` pointing at the user's file.

use std::{collections::BTreeSet, fmt::Write};

use super::member::{Member, Parts, Segment};
use crate::{ir::host::MARKER, source::Edit};

pub(super) fn headers(members: &[&Member]) -> String {
    let lists = Vec::from_iter(members.iter().flat_map(|member| &member.parts).map(|parts| &parts.headers));
    let first = members.first().and_then(|member| member.parts.as_ref());
    let mut text = first.map(|parts| parts.own.shape.switches.concat()).unwrap_or_default();
    for place in 0..lists.first().map_or(0, |list| list.len()) {
        let operands = BTreeSet::from_iter(lists.iter().map(|list| &list[place].operand));
        text.extend(operands.into_iter().map(|operand| format!("#include {operand}\n")));
    }
    text
}

pub(super) fn batch(members: &[&Member]) -> String {
    let parts: Vec<&Parts> = members.iter().filter_map(|member| member.parts.as_ref()).collect();
    let mut text = headers(members) + "#pragma clang diagnostic ignored \"-Wunused-macros\"\n";
    if parts.iter().any(|parts| parts.own.shape.renamed.contains("main")) {
        text += "#pragma clang diagnostic ignored \"-Wmissing-prototypes\"\n#pragma clang diagnostic ignored \"-Wunreachable-code-return\"\n";
    }
    let instantiated = parts.iter().flat_map(|parts| &parts.own.shape.instantiations).collect();
    let mut written = BTreeSet::new();
    for family in
        parts.iter().filter_map(|parts| parts.family.as_deref()).filter(|family| written.insert(&family.path))
    {
        segment(&mut text, family, None, &instantiated);
    }
    for (number, parts) in parts.iter().enumerate() {
        marker(&mut text, number);
        segment(&mut text, &parts.own, parts.family.as_deref(), &instantiated);
    }
    marker(&mut text, parts.len());
    text
}

fn marker(text: &mut String, number: usize) {
    *text += "#pragma clang diagnostic push\n#pragma clang diagnostic ignored \"-Weverything\"\n";
    *text += &format!("extern \"C\" {{ int {MARKER}v{number} = 0; void {MARKER}f{number}() {{}} }}\n");
    *text += "#pragma clang diagnostic pop\n";
}

fn segment(text: &mut String, segment: &Segment, family: Option<&Segment>, instantiated: &BTreeSet<&String>) {
    let inherited =
        family.iter().flat_map(|family| family.shape.renamed.iter().map(|name| (name, &family.suffix)));
    let names: BTreeSet<&String> =
        segment.shape.renamed.iter().chain(inherited.clone().map(|(name, _)| name)).collect();
    // Writing to a string cannot fail.
    for name in &names {
        let _ = writeln!(
            text,
            "#ifdef {name}\n#line 1 {}\n#error a header has a macro of this name\n#endif",
            quoted(&segment.path)
        );
    }
    for (name, suffix) in inherited {
        let _ = writeln!(text, "#define {name} {name}{suffix}");
    }
    let _ = writeln!(text, "#pragma clang diagnostic push\n#line 1 {}", quoted(&segment.path));
    let (source, suffix) = (&segment.text, &segment.suffix);
    let (mut at, mut line) = (0, 1);
    for (span, edit) in &segment.shape.edits {
        *text += &source[at..span.start];
        line += source[at..span.end].matches('\n').count();
        at = span.end;
        let word = &source[span.clone()];
        let _ = match edit {
            Edit::Declare => write!(text, "{word}{suffix}"),
            Edit::ReturnZero => write!(text, "return 0;"),
            Edit::Extern(signature) if !instantiated.contains(signature) => write!(text, "{word}"),
            Edit::Remove | Edit::Resynchronise | Edit::Extern(_) => write!(text, "\n#line {line}\n"),
            Edit::Activate(name) => {
                write!(text, "\n#undef {name}\n#define {name} {name}{suffix}\n#line {line}\n")
            }
            Edit::Member => {
                write!(text, "\n#pragma push_macro(\"{word}\")\n#undef {word}\n#line {line}\n{word}")
                    .and_then(|()| write!(text, "\n#pragma pop_macro(\"{word}\")\n#line {line}\n"))
            }
        };
    }
    *text += &source[at..];
    // Two, in case the file ends in a backslash.
    *text += "\n\n#pragma clang diagnostic pop\n";
    for name in names {
        let _ = writeln!(text, "#undef {name}");
    }
}

fn quoted(path: &str) -> String {
    format!("\"{}\"", path.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
