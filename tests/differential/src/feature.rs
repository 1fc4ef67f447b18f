//! Adds one feature from `text/` to a set in the making. `text/mergeable.txt` describes the notation.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::text::Entry;

pub struct Draft {
    pub rng: Rng,
    pub header: String,
    pub other_files: BTreeMap<String, String>,
    pub sources: Vec<Source>,
    /// The source that holds the hazard.
    pub culprit: usize,
    /// The source that a careless merge would change.
    pub victim: usize,
}

#[derive(Default)]
pub struct Source {
    pub letter: char,
    /// Text above the common header's `#include`.
    pub before: String,
    /// Text right below it.
    pub lead: String,
    pub body: String,
    /// Expressions for the source's last kernel to store.
    pub kernel_terms: Vec<String>,
    /// Expressions for the host program to print.
    pub host_terms: Vec<String>,
    /// What later features may build on, which is how features meet.
    constants: Vec<String>,
    types: Vec<String>,
}

impl Source {
    pub fn new(letter: char) -> Self {
        Self { letter, ..Self::default() }
    }

    fn add_line(&mut self, line: &str) {
        match line.split_once(' ') {
            Some(("@before", text)) => self.before += &format!("{text}\n"),
            Some(("@lead", text)) => self.lead += &format!("{text}\n"),
            Some(("@kernel", term)) => self.kernel_terms.push(term.into()),
            Some(("@host", term)) => self.host_terms.push(term.into()),
            Some(("@both", term)) => self.use_on_both_sides(term),
            Some(("@constant", term)) => {
                self.use_on_both_sides(term);
                self.constants.push(term.into());
            }
            Some(("@type", name)) => {
                self.use_on_both_sides(&format!("sizeof({name})"));
                self.types.push(name.into());
            }
            _ => self.body += &format!("{line}\n"),
        }
    }

    fn use_on_both_sides(&mut self, term: &str) {
        self.kernel_terms.push(term.into());
        self.host_terms.push(term.into());
    }
}

impl Draft {
    pub fn add(&mut self, feature: &Entry) {
        let names_clash = self.rng.bool();
        for section in &feature.sections {
            if section.title == "header" {
                self.header += &(choose(section.body, &mut self.rng) + "\n");
            } else if section.title.ends_with(".h") {
                self.other_files.insert(section.title.into(), choose(section.body, &mut self.rng) + "\n");
            }
            for index in 0..self.sources.len() {
                if self.receives(index, section.title) {
                    let text = self.fill_in(section.body, index, names_clash);
                    text.lines().for_each(|line| self.sources[index].add_line(line));
                }
            }
        }
    }

    fn receives(&mut self, source: usize, title: &str) -> bool {
        match title {
            "every" => true,
            "some" => self.rng.u8(..4) != 0,
            "culprit" => source == self.culprit,
            "victim" => source == self.victim,
            "others" => source != self.culprit,
            _ => false,
        }
    }

    fn fill_in(&mut self, text: &str, index: usize, names_clash: bool) -> String {
        let (rng, source) = (&mut self.rng, &self.sources[index]);
        let number = rng.u8(2..10).to_string();
        let constant = rng.choice(&source.constants).unwrap_or(&number);
        let scalar = rng.choice(["int", "float", "short", "double"]).unwrap_or("int");
        let scalar = rng.choice(&source.types).map_or(scalar, String::as_str);
        let suffix = if names_clash { String::new() } else { format!("_{}", source.letter) };
        choose(text, rng)
            .replace("$S", &source.letter.to_string())
            .replace("$U", &suffix)
            .replace("$K", &(index + 2).to_string())
            .replace("$E", constant)
            .replace("$T", scalar)
    }
}

/// Settles each `${one|other}` and `$N`.
fn choose(text: &str, rng: &mut Rng) -> String {
    let text = text.replace("$N", "${2|3|4|5|6|7|8|9}");
    let mut parts = text.split("${");
    let mut chosen = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let (choices, rest) = part.split_once('}').unwrap_or((part, ""));
        chosen += rng.choice(Vec::from_iter(choices.split('|'))).unwrap_or_default();
        chosen += rest;
    }
    chosen
}
