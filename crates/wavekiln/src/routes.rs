//! Tells the user which way each source takes through the compiler.

use std::{collections::BTreeMap, io::Write, sync::Mutex};

use anyhow::Result;
use batch::{Cause, Route, Way};
use engine::Roots;

use crate::console::count;

/// With `--plan`, this ends a part of a build where it would have started to compile.
#[derive(Debug)]
pub struct Planned;

impl std::fmt::Display for Planned {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("`--plan` builds nothing")
    }
}

impl std::error::Error for Planned {}

/// Sources by name, each with its way.
#[derive(Default)]
pub struct Routes(Mutex<Vec<(String, Route)>>);

impl Routes {
    pub fn add(&self, routes: impl IntoIterator<Item = (String, Route)>) {
        if let Ok(mut all) = self.0.lock() {
            all.extend(routes);
        }
    }

    fn sorted(&self) -> Vec<(String, Route)> {
        let mut all = self.0.lock().map(|all| all.clone()).unwrap_or_default();
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all
    }

    /// For `--plan`: a line for each source, and then the totals by reason.
    pub fn print(&self, roots: &Roots) -> Result<()> {
        let (mut text, mut totals) = (String::new(), BTreeMap::<_, usize>::new());
        for (name, route) in self.sorted() {
            text += &roots.reveal(&format!("{name}: {route}\n"));
            *totals.entry((route.way, route.reason.map(|reason| reason.cause))).or_default() += 1;
        }
        text += "\n";
        for ((way, cause), number) in totals {
            let because = cause.map_or(String::new(), |cause| format!(", because {cause}"));
            text += &format!("{} {way}{because}\n", count(number, "source"));
        }
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }

    /// After a build in which something kept several sources from a faster way: the most common such reason.
    pub fn note(&self) -> Option<String> {
        let all = self.sorted();
        let mut slowed = BTreeMap::<(Way, Cause), Vec<&(String, Route)>>::new();
        for source in &all {
            let is_avoidable =
                |cause| !matches!(cause, Cause::BatchOfOne | Cause::NoCompany | Cause::HostCode);
            if let Some(reason) = source.1.reason.as_ref().filter(|reason| is_avoidable(reason.cause)) {
                slowed.entry((source.1.way, reason.cause)).or_default().push(source);
            }
        }
        let (name, route) = slowed.values().max_by_key(|sources| sources.len()).filter(|_| all.len() > 1)?[0];
        Some(format!(
            "{} of {} could not be merged, such as `{name}`, which was compiled {route}; `--plan` lists them",
            slowed.values().map(Vec::len).sum::<usize>(),
            count(all.len(), "source"),
        ))
    }
}
