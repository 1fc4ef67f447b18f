//! libFuzzer's entry to the parsers. `FUZZ_PARSER` names one, and `run.sh` builds and runs this.
//!
//! Private parsers are compiled in from their own files, so that no crate has to export them.

// Test builds would take those files' tests along.
#![cfg(not(test))]
#![allow(dead_code, unused_imports)]

#[path = "../../crates/tensile/src/assembler/mod.rs"]
mod assembler;
#[path = "../../crates/engine/src/depfile.rs"]
mod depfile;
#[path = "../../crates/wavekiln/src/family/expression/mod.rs"]
mod expression;
#[path = "../../crates/wavekiln/src/names.rs"]
mod names;

use std::sync::LazyLock;

use amdgpu::{CodeObject, Target, bundle, edit, prefetch};
use expression::{Expression, Node, Scope, Type};

/// # Safety
///
/// `data` points to `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("FUZZ_PARSER").unwrap_or_default());
    // SAFETY: the caller promises it.
    let bytes = unsafe { std::slice::from_raw_parts(data, size) };
    let text = || String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "bundles" => bundles(bytes),
        "metadata" => metadata(bytes),
        "depfiles" => depfiles(&text()),
        "targets" => targets(&text()),
        "constraints" => constraints(&text()),
        "markers" => markers(&text()),
        "macros" => macros(&text()),
        other => panic!("there is no parser `{other}`"),
    }
    0
}

fn bundles(bytes: &[u8]) {
    let Ok(mut entries) = bundle::read(bytes) else { return };
    let borrowed = Vec::from_iter(entries.iter().map(|(target, code)| (target.clone(), code.as_slice())));
    if let Ok(again) = bundle::write(&borrowed, bundle::Format::Plain) {
        entries.sort();
        assert!(bundle::read(&again).is_ok_and(|read| read == entries));
    }
}

fn metadata(bytes: &[u8]) {
    let _ = CodeObject::parse(bytes);
    let _ = prefetch::sites(bytes);
    let _ = edit::rename(bytes, |name| name.contains('k').then(|| format!("{name}_renamed")));
    let _ = edit::shorten_debug_string(bytes, "kernel", "k");
}

fn depfiles(text: &str) {
    let mut paths = depfile::parse_depfile(text);
    // Clang writes a backslash as a slash.
    paths.retain(|path| !path.contains('\\'));
    let again: String =
        paths.iter().map(|path| format!(" \\\n {}", depfile::escape_for_make(path))).collect();
    assert_eq!(depfile::parse_depfile(&format!("x:{again} \n")), paths);
}

fn targets(text: &str) {
    for target in Target::parse_list(text).into_iter().flatten() {
        for spelling in [target.to_string(), target.file_name()] {
            assert_eq!(spelling.parse().ok().as_ref(), Some(&target));
        }
        assert!(target.runs_on(&target));
    }
}

fn constraints(text: &str) {
    let mut scope = Scope::default();
    let names = [("a", Type::Number), ("b", Type::Number), ("flag", Type::Boolean), ("word", Type::Text)];
    for (slot, (name, kind)) in names.into_iter().enumerate() {
        scope.names.insert(name.to_owned(), Expression { node: Node::Slot(slot), kind });
    }
    let Ok(Expression { node, kind }) = expression::parse(text, &mut scope) else { return };
    for values in [[0, 0, 0, 0], [7, -3, 1, 1], [i64::MIN, -1, 0, 2], [i64::MAX, 64, 1, 0]] {
        assert!(node.evaluate(&values).is_none_or(|value| kind != Type::Boolean || matches!(value, 0 | 1)));
    }
}

fn markers(text: &str) {
    if let Ok(annotated) = prefetch::annotate(text) {
        let mut lines = annotated.lines();
        assert!(text.lines().all(|line| lines.any(|other| other.trim_end() == line.trim_end())));
    }
}

fn macros(text: &str) {
    let mut batch = assembler::Memory::default().batch();
    assert_eq!(batch.add(text).is_ok(), batch.question().is_some());
}
