//! Kernel names. A name holds the parameters that vary over the whole build, so one edit can change every name.

use std::collections::BTreeMap;

use base64::Engine as _;
use engine::Digest;
use foldhash::{HashMap, HashSet};

use crate::adapter::Description;
use crate::derive::{Derived, Outline};

/// Longer names are cut, and end in a hash, where they name a file.
const MAX_FILE_STEM: usize = 64;

/// By file and position, each solution's kernel name.
pub(crate) fn names(files: &[Derived], tensile: &Description) -> Vec<Vec<String>> {
    let outlines = Vec::from_iter(files.iter().map(|file| &file.outline));
    let mut named = varying(&outlines);
    named.retain(|parameter| tensile.named_if_varying.iter().any(|allowed| allowed == parameter));
    named.extend(tensile.always_named.iter().map(String::as_str));
    outlines.iter().map(|outline| names_in(outline, &named)).collect()
}

/// The parameters of the first generated kernel in which some other differs from it.
fn varying<'a>(outlines: &[&'a Outline]) -> HashSet<&'a str> {
    let mut first: Option<BTreeMap<&str, &str>> = None;
    let mut agreeing: HashMap<&str, usize> = HashMap::default();
    let mut total = 0;
    for outline in outlines {
        let mut uses = vec![0; outline.settings.len()];
        for kernel in outline.kernels.iter().filter(|kernel| !kernel.custom) {
            total += 1;
            kernel.settings.iter().for_each(|&place| uses[place as usize] += 1);
            let settings = kernel.settings.iter().map(|&place| &outline.settings[place as usize]);
            first.get_or_insert_with(|| {
                settings.map(|setting| (&*setting.parameter, &*setting.value)).collect()
            });
        }
        for (setting, count) in outline.settings.iter().zip(uses) {
            if first.as_ref().and_then(|first| first.get(&*setting.parameter)) == Some(&&*setting.value) {
                *agreeing.entry(&setting.parameter).or_default() += count;
            }
        }
    }
    agreeing.into_iter().filter(|&(_, count)| count < total).map(|(parameter, _)| parameter).collect()
}

fn names_in(outline: &Outline, named: &HashSet<&str>) -> Vec<String> {
    let shown = outline
        .settings
        .iter()
        .map(|setting| named.contains(&*setting.parameter).then_some(&*setting.abbreviation));
    let shown = Vec::from_iter(shown);
    let names = outline.kernels.iter().map(|kernel| {
        let parts =
            kernel.settings.iter().filter(|_| !kernel.custom).filter_map(|&place| shown[place as usize]);
        kernel.prefix.clone() + &Vec::from_iter(parts).join("_")
    });
    names.collect()
}

/// The stem of a file that holds just the kernel called `name`.
pub(crate) fn file_stem(name: &str) -> String {
    match name.split_at_checked(MAX_FILE_STEM * 3 / 4) {
        Some((kept, rest)) if name.len() > MAX_FILE_STEM => {
            let hash = base64::engine::general_purpose::STANDARD.encode(Digest::of(rest).hash);
            format!("{kept}{}", hash.replace('+', "_").replace('/', "-"))
        }
        _ => name.to_owned(),
    }
}
