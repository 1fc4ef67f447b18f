//! The compiler arguments, by how they start, that close a way.

use toolchain::job::Job;

use crate::{
    text::flatten::file_dependence_of,
    way::{Cause, Reason},
};

/// They hash the main file's name, write or read files of their own, or describe how the text was put together.
const AGAINST_FORKING: [&str; 27] = [
    "-fprofile-",
    "-fcs-profile-",
    "-fcoverage-mapping",
    "-coverage-",
    "-funique-internal-linkage-names",
    "-fsanitize-ignorelist",
    "-fsanitize-system-ignorelist",
    "-opt-record-file",
    "-ftime-",
    "-stats-file",
    "-stack-usage-file",
    "-split-dwarf-",
    "-debug-info-macro",
    "-gembed-source",
    "--compress-debug-sections",
    "-fembed-",
    "-plugin",
    "-load",
    "-imacros",
    "-include-pch",
    "-fmodule-file",
    "-fmodules",
    "-ivfsoverlay",
    "-remap-file",
    "-fopenmp",
    "-fms-extensions",
    "-H",
];

/// With them, a function's code depends on more than its own IR, or the IR describes the whole file.
const AGAINST_MERGING: [&str; 8] = [
    "-debug-info-kind=",
    "-fsanitize=",
    "-Rpass",
    "-fpass-plugin=",
    "-hipstdpar",
    "--hipstdpar",
    "-flto",
    "-mlink-builtin-bitcode-postopt",
];

pub fn against_forking(job: &Job) -> Option<Reason> {
    let flag = job.find(&AGAINST_FORKING).map(|flag| Reason::from(Cause::FlagAgainstForking).about(flag));
    flag.or_else(|| file_dependence_of(job))
}

pub fn against_merging(job: &Job) -> Option<Reason> {
    // The back end learns of this one only from a source, never from IR.
    let contraction = job.args.iter().map(String::as_str).find(|arg| *arg == "-ffp-contract=fast");
    job.find(&AGAINST_MERGING).or(contraction).map(|flag| Reason::from(Cause::FlagAgainstMerging).about(flag))
}
