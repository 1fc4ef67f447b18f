//! Gives a compile only the builtins that its source calls.
//!
//! `opencl.bc` defines some 13,000 functions, and clang visits every one before it links the few that are needed,
//! which is half the time of a small compile. The front end alone tells which those are. They are cut out once, with
//! what they call in `ocml.bc` and `ockl.bc`, and serve every target and every source that calls the same ones.

use engine::{Action, Blob, Cost, Outputs, Task, parse_depfile};
use memchr::memmem;

use super::Pipeline;
use crate::{
    Error, Result,
    headers::DEPFILE,
    job::Job,
    pass::{Input, OUTPUT},
    preprocessed::identifiers,
};

const LINK_OPTIONS: [&str; 2] = ["-mlink-builtin-bitcode", "-mlink-bitcode-file"];
const LIBRARIES: [&str; 3] = ["opencl.", "ocml.", "ockl."];
const SUBSET: &str = "builtins.bc";
const USES: &str = "uses.ll";
/// Present among the front end's outputs if they hold for every target.
const PORTABLE: &str = "portable";

/// Whatever differs between targets has a name that starts with one of these.
const RESERVED: [&str; 3] = ["__", "cl_", "FP_FAST_"];
/// Reserved names that mean the same everywhere.
const KEYWORDS: [&str; 13] = [
    "__attribute__",
    "__const",
    "__constant",
    "__generic",
    "__global",
    "__inline",
    "__kernel",
    "__local",
    "__private",
    "__read_only",
    "__read_write",
    "__restrict",
    "__write_only",
];

/// The compile of `input` against the builtins that it uses. `None` if it needs the whole libraries.
pub(super) fn in_use(task: &Task, own: &Pipeline, first: &Pipeline, input: &Input) -> Result<Option<Action>> {
    let Some(libraries) = libraries(&own.compile) else { return Ok(None) };
    let linker =
        own.compile.sibling("llvm-link", [&["--only-needed", "-o", SUBSET, USES], &libraries[..]].concat());
    if !linker.is_installed(task) {
        return Ok(None);
    }
    let uses = match front_end(task, first, input) {
        Ok(outputs) if outputs.files.contains_key(PORTABLE) => outputs,
        Err(error) if !error.is_command_failure() => return Err(error),
        _ => front_end(task, own, input)?,
    };
    let mut cut = linker.action("builtins", &input.subject, Cost::new(0.05, 100));
    cut.inputs.insert(USES.to_owned(), uses.file(USES)?.clone());
    let subset = task.run(&cut)?.file(SUBSET)?.clone();

    let rest = own.compile.values(&LINK_OPTIONS).skip(libraries.len());
    let links = [SUBSET].into_iter().chain(rest).flat_map(|library| [LINK_OPTIONS[0], library]);
    let mut action =
        own.pass(input, &own.compile.clone().without_options(&LINK_OPTIONS).with(links)).action();
    action.inputs.insert(SUBSET.to_owned(), subset);
    Ok(Some(action))
}

/// The libraries of functions, in the order of the link. The small ones that follow hold each target's settings.
/// `None` unless the source alone decides what is needed of them.
fn libraries(job: &Job) -> Option<Vec<&str>> {
    let is_named =
        |path: &str, name: &str| path.rsplit('/').next().is_some_and(|file| file.starts_with(name));
    let libraries: Vec<_> = job.values(&LINK_OPTIONS).take(LIBRARIES.len()).collect();
    let is_usual = libraries.len() == LIBRARIES.len()
        && libraries.iter().zip(LIBRARIES).all(|(path, name)| is_named(path, name))
        && !job.has(LINK_OPTIONS[1]);
    // The optimiser can add calls, which AMD's compiler then links too.
    (is_usual && !job.has("-mlink-builtin-bitcode-postopt")).then_some(libraries)
}

fn front_end(task: &Task, pipeline: &Pipeline, input: &Input) -> Result<Outputs> {
    let job = pipeline.compile.clone().without_options(&LINK_OPTIONS);
    let job = job.replacing("-S", &["-emit-llvm", "-disable-llvm-passes", "-w"]);
    let action = Action { kind: "front end", ..pipeline.pass(input, &job).action() };
    task.run_then::<Error>(&action, &crate::own_code(task)?, |outputs| {
        let uses = Blob::new(module_that_uses(&undefined(&outputs.file(OUTPUT)?.text()?)));
        let mut is_portable = job.values(&["-D"]).all(|define| names_no_target(define.as_bytes()));
        let own_headers = job.value("-resource-dir").map(|folder| format!("{folder}/"));
        for path in parse_depfile(&outputs.file(DEPFILE)?.text()?) {
            let is_clangs = own_headers.as_ref().is_some_and(|folder| path.starts_with(folder));
            let text = || std::fs::read(task.engine().roots().real(&path)?).ok();
            is_portable &= is_clangs || text().is_some_and(|text| names_no_target(&text));
        }
        Ok(Outputs::from_files(
            [(USES, uses)].into_iter().chain(is_portable.then(|| (PORTABLE, Blob::new("")))),
        ))
    })
}

/// Whether `text` cannot tell one target from another. Pasted tokens could spell anything.
fn names_no_target(text: &[u8]) -> bool {
    let is_reserved = |word: &[u8]| {
        RESERVED.iter().any(|start| word.starts_with(start.as_bytes()))
            && !KEYWORDS.iter().any(|keyword| word == keyword.as_bytes())
    };
    !identifiers(text).any(is_reserved)
        && ["##", "%:%:"].iter().all(|paste| memmem::find(text, paste.as_bytes()).is_none())
}

/// The names that a module declares and does not define, sorted, each as IR spells it.
fn undefined(module: &str) -> Vec<&str> {
    fn name(line: &str) -> Option<&str> {
        let rest = &line[line.find('@')? + 1..];
        let end = match rest.strip_prefix('"') {
            Some(quoted) => quoted.find('"')? + 2,
            None => rest.find(['(', ' '])?,
        };
        Some(&rest[..end])
    }
    let is_declaration =
        |line: &&str| line.starts_with("declare ") || (line.starts_with('@') && line.contains(" = extern"));
    let mut names: Vec<_> = module.lines().filter(is_declaration).filter_map(name).collect();
    names.retain(|name| !name.starts_with("llvm."));
    names.sort_unstable();
    names
}

/// The linker matches by name alone, and drops a declaration that nothing refers to.
fn module_that_uses(names: &[&str]) -> String {
    let declarations: String = names.iter().map(|name| format!("declare void @{name}()\n")).collect();
    let pointers: Vec<_> = names.iter().map(|name| format!("ptr @{name}")).collect();
    format!("{declarations}@wavekiln.uses = constant [{} x ptr] [{}]\n", names.len(), pointers.join(", "))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn any_way_of_asking_for_the_target_is_noticed() {
        assert!(names_no_target(b"__kernel void f(__global int *a) { a[get_global_id(0)] = N; }"));
        for text in ["#if __gfx942__", "#ifdef FP_FAST_FMAF", "#ifdef cl_khr_fp16", "#define G(a) _ ## a"] {
            assert!(!names_no_target(text.as_bytes()), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn declared_names_are_found(names in prop::collection::btree_set(r#"_Z[a-c0-9]{1,5}|"[a (@é]{1,4}""#, 0..6)) {
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            let others = "define void @k() {\n  call void @k()\n}\ndeclare float @llvm.fma.f32(float)\n";
            let module = module_that_uses(&names) + others;
            prop_assert_eq!(undefined(&module), names);
        }
    }
}
