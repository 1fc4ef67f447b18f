//! What host code runs when it is loaded: its initialisers, and the calls that register its kernels.

use super::module::{Id, Module};

/// An element of `llvm.global_ctors` or `llvm.global_dtors`.
pub(super) struct Initialiser<'t> {
    pub list: Id,
    pub text: &'t str,
    pub function: Id,
    /// It belongs to a template's static member, which only some units have.
    pub only_with: Option<Id>,
}

/// A call of `__hipRegisterFunction`.
pub(super) struct Registration<'t> {
    arguments: &'t str,
    /// What host code knows the kernel by.
    pub handle: Id,
    pub name: &'t str,
}

pub(super) fn initialisers<'t>(module: &Module<'t>, first_marker: Id) -> Vec<Initialiser<'t>> {
    let mut found = Vec::new();
    for list in ["llvm.global_ctors", "llvm.global_dtors"].iter().filter_map(|name| module.global(name)) {
        let text = std::str::from_utf8(module.entity(list).text).unwrap_or_default();
        for text in
            text.split("{ i32, ptr, ptr } { ").skip(1).filter_map(|rest| Some(rest.split_once(" }")?.0))
        {
            let mut globals = text
                .split(", ")
                .filter_map(|field| module.global(field.strip_prefix("ptr @")?.trim_matches('"')));
            if let Some(function) = globals.next() {
                found.push(Initialiser {
                    list,
                    text,
                    function,
                    only_with: globals.next().filter(|&id| id > first_marker),
                });
            }
        }
    }
    found
}

pub(super) fn registrations<'t>(module: &Module<'t>, function: Id) -> Result<Vec<Registration<'t>>, String> {
    let text = std::str::from_utf8(module.entity(function).text).unwrap_or_default();
    let calls = text.lines().filter(|line| line.contains("@__hipRegister"));
    let parse = |line: &'t str| {
        let mut globals = line
            .split(", ")
            .filter_map(|field| module.global(field.strip_prefix("ptr @")?.trim_matches('"')));
        let (handle, name) = (globals.next(), globals.find_map(|id| module.entity(id).string()));
        match (line.split_once("@__hipRegisterFunction("), handle, name) {
            (Some((_, arguments)), Some(handle), Some(name)) => Ok(Registration { arguments, handle, name }),
            _ => Err(format!(
                "it has the device variable `{}`, of which every file has its own",
                name.unwrap_or("?")
            )),
        }
    };
    calls.map(parse).collect()
}

pub(super) fn register_function(module: &Module, registrations: &[&Registration]) -> String {
    let (mut names, mut calls) = (String::new(), String::new());
    for (number, Registration { arguments, handle, name }) in registrations.iter().enumerate() {
        names += &format!(
            "@wk.name{number} = private unnamed_addr constant [{} x i8] c\"{name}\\00\"\n",
            name.len() + 1
        );
        let (handle, name) =
            (String::from_utf8_lossy(module.entity(*handle).name), format!("ptr @wk.name{number}"));
        let rest: Vec<_> = arguments.split(", ").skip(4).collect();
        calls += &format!(
            "  call i32 @__hipRegisterFunction(ptr %0, ptr {handle}, {name}, {name}, {}\n",
            rest.join(", ")
        );
    }
    format!("{names}define internal void @__hip_register_globals(ptr %0) {{\n{calls}  ret void\n}}")
}
