//! Which files a compile depended on: those in its depfile, and the places where it looked for one in vain.
//!
//! A depfile omits failed look-ups, yet a new header earlier on the search path changes the result. They are derived
//! here from the search path, and from the `#include` and `__has_include` lines of the files that were read.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use engine::{Action, Discovered, Placement, parse_depfile};
use memchr::memmem;

use crate::job::Job;

pub const DEPFILE: &str = "wk-depfile";

/// In the order of the search. Within a group, the order of the arguments decides.
pub const SEARCH_OPTIONS: [&[&str]; 5] = [
    &["-iquote"],
    &["-I"],
    &["-isystem"],
    &["-c-isystem", "-cxx-isystem", "-internal-isystem", "-internal-externc-isystem"],
    &["-idirafter"],
];

/// Makes a compiler job write a depfile, in place of any that the user asked for.
pub fn with_depfile(job: Job) -> Job {
    let job = job.without_options(&["-dependency-file", "-MT"]).without(&["-MP", "-sys-header-deps"]);
    job.with(["-dependency-file", DEPFILE, "-MT", "x", "-sys-header-deps"])
}

/// Gives the action of a job [`with_depfile`] its discovery, and the depfile as an output. A file that the job
/// remaps to one of the action's inputs is read from there, and is no dependency.
pub fn discovering(job: &Job, mut action: Action) -> Action {
    let remapped = job.value("-remap-file").and_then(|value| value.rsplit_once(';'));
    let remapped = remapped.map(|(path, input)| (path.to_owned(), input.to_owned()));
    let folders = SEARCH_OPTIONS.iter().flat_map(|options| job.values(options));
    let folders: Vec<String> = folders.map(|folder| folder.trim_end_matches('/').to_owned()).collect();
    let has_fixed_date = job.has("-source-date-epoch");
    action.outputs.push(DEPFILE.to_owned());
    action.placement = Placement::AfterScan(|scan| {
        scan.args.retain(|arg| !arg.starts_with("-emit-") && !["-S", "-E", "-dD"].contains(&arg.as_str()));
        scan.args.insert(2, "-Eonly".to_owned());
    });
    action.discover = Some(Arc::new(move |sandbox: &Path| {
        let read = parse_depfile(&String::from_utf8_lossy(&fs_err::read(sandbox.join(DEPFILE))?));
        let input_for = |path: &str| remapped.as_ref().filter(|(from, _)| from == path).map(|(_, to)| to);
        let mut discovered = discover(read, &folders, has_fixed_date, |path| {
            std::fs::read(sandbox.join(input_for(path).map_or(path, String::as_str))).unwrap_or_default()
        });
        discovered.read.retain(|path| input_for(path).is_none());
        Ok(discovered)
    }));
    action
}

fn discover(
    read: Vec<String>,
    folders: &[String],
    has_fixed_date: bool,
    load: impl Fn(&str) -> Vec<u8>,
) -> Discovered {
    // Every name by which a file may have been asked for, with the number of folders that may have been tried first.
    let mut names = BTreeMap::new();
    for (tried, folder) in folders.iter().enumerate() {
        names.extend(
            read.iter().filter_map(|path| Some((path.strip_prefix(folder)?.strip_prefix('/')?, tried))),
        );
    }
    let (mut tested, mut probed, mut volatile) = (BTreeSet::new(), BTreeSet::new(), false);
    for path in &read {
        let text = load(path);
        let folder = path.rsplit_once('/').map_or(".", |(folder, _)| folder);
        for (is_test, operand) in inclusions(&text) {
            match operand {
                Operand::Quoted(name) if name.starts_with('/') => probed.extend([name.to_owned()]),
                Operand::Quoted(name) => probed.extend([format!("{folder}/{name}")]),
                Operand::Angled(_) => {}
                // Some macro gives the name, and it may be quoted.
                Operand::Computed if is_test => volatile |= !path.starts_with('/') && !is_toolchain(path),
                Operand::Computed => probed.extend(names.keys().map(|name| format!("{folder}/{name}"))),
            }
            if let (true, Operand::Quoted(name) | Operand::Angled(name)) = (is_test, operand) {
                tested.insert(name.to_owned());
            }
        }
        let mentions = |word: &str| memmem::find(&text, word.as_bytes()).is_some();
        volatile |= mentions(".incbin")
            || (!has_fixed_date && ["__DATE__", "__TIME__", "__TIMESTAMP__"].into_iter().any(mentions));
    }
    for (name, tried) in names.into_iter().chain(tested.iter().map(|name| (name.as_str(), folders.len()))) {
        probed.extend(folders[..tried].iter().map(|folder| format!("{folder}/{name}")));
    }
    Discovered { probed: probed.into_iter().collect(), read, volatile, ..Discovered::default() }
}

fn is_toolchain(path: &str) -> bool {
    ["llvm", "rocm"].iter().any(|root| path.starts_with(&engine::Roots::link_name(root)))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operand<'a> {
    Quoted(&'a str),
    Angled(&'a str),
    Computed,
}

/// The operands of `#include` and, marked true, of `__has_include`. Skipped branches count too, which is safe.
fn inclusions(text: &[u8]) -> impl Iterator<Item = (bool, Operand<'_>)> {
    memmem::find_iter(text, "include").filter_map(|at| {
        let (before, after) = (&text[..at], &text[at + "include".len()..]);
        let after = after.strip_prefix(b"_next").unwrap_or(after).trim_ascii_start();
        let is_test = before.ends_with(b"__has_");
        let operand = if is_test {
            after.strip_prefix(b"(")?.trim_ascii_start()
        } else {
            let line = &before[memchr::memrchr(b'\n', before).map_or(0, |end| end + 1)..];
            (line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii() == b"#")
                .then_some(after)?
        };
        let name =
            |close: u8| std::str::from_utf8(&operand[1..=memchr::memchr2(close, b'\n', &operand[1..])?]).ok();
        Some(match operand.first()? {
            b'"' => (is_test, Operand::Quoted(name(b'"')?)),
            b'<' => (is_test, Operand::Angled(name(b'>')?)),
            _ => (is_test, Operand::Computed),
        })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn failed_look_ups_are_derived() {
        let load = |path: &str| match path {
            "src/a.cpp" => {
                b"\xef\xbb\xbf # include \"x/b.h\"\r\n#if __has_include( <opt.h>)\n// include \"no.h\""
                    .to_vec()
            }
            _ => Vec::new(),
        };
        let found = discover(
            vec!["src/a.cpp".into(), "two/x/b.h".into()],
            &["one".into(), "two".into()],
            false,
            load,
        );
        assert_eq!(found.probed, ["one/opt.h", "one/x/b.h", "src/x/b.h", "two/opt.h"]);
        assert!(!found.volatile);
    }

    #[test]
    fn the_time_of_day_is_volatile_unless_fixed() {
        let volatile =
            |fixed| discover(vec!["a.cpp".into()], &[], fixed, |_| b"puts(__TIME__);".to_vec()).volatile;
        assert_eq!((volatile(false), volatile(true)), (true, false));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn scanning_never_panics(text in "(#|include|__has_|_next|[ (\"<>\na])*") {
            prop_assert!(inclusions(text.as_bytes()).count() <= text.matches("include").count());
        }
    }
}
