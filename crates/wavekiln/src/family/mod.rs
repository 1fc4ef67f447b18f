//! A family: a template and a space of parameters, which give a kernel for each valid point and target.
//!
//! `space` finds the points, this module names them and renders their sources, and `programs` and `code` build those.

pub mod code;
mod expression;
pub mod library;
pub mod programs;
mod search;
mod space;
mod templates;
pub mod units;

use std::{cell::RefCell, collections::BTreeSet};

use amdgpu::Target;
use anyhow::{Context, Result, bail};
use foldhash::HashMapExt;

use self::{search::Point, space::Space, templates::Templates};
use crate::{
    console,
    manifest::{
        Document,
        format::{self, Value},
    },
    names::{did_you_mean, is_identifier},
};
pub use space::Values;

/// A value's name is a word in expressions and templates, and a field in a header for C and C++.
const RESERVED: &str = "name and or not in is if else true false True False none None alignas alignof asm auto bool break \
    case catch char class concept const constexpr continue default delete do double enum explicit export extern float \
    for friend goto inline int long mutable namespace new operator private protected public register requires restrict \
    return short signed sizeof static struct switch template this throw try typedef typename union unsigned using \
    virtual void volatile while xor";
/// With its endings, a name must fit a file system's limit.
const MAX_NAME_LENGTH: usize = 200;

const NAME: &str = "name";
/// No value can have these names.
const SOURCE: &str = "the template";
const MAIN: &str = "the main";

pub struct Family {
    pub name: String,
    pub spec: format::Family,
    space: Space,
    templates: Templates,
    /// The derived values that are patterns, each with whether it depends on the target.
    patterns: Vec<(String, bool)>,
    group_by: Vec<String>,
}

#[derive(Clone)]
pub struct Variant {
    pub name: String,
    point: Point,
    /// Those for which it is valid.
    pub targets: Vec<Target>,
}

impl Family {
    /// `load` reads a file that the family names.
    pub fn new(
        name: &str,
        spec: format::Family,
        document: &Document,
        load: &dyn Fn(&str) -> Result<Document>,
    ) -> Result<Self> {
        let space = Space::new(&spec, document)?;
        let (mut templates, mut patterns) = (Templates::new(), Vec::new());
        let mut of_target = BTreeSet::from(["target", "wave_size"].map(String::from));
        of_target.extend(space.derived_from_target());
        let is_expression = |text: &toml::Spanned<String>| !format::is_pattern(text.get_ref());
        let expressions = spec.derived.iter().filter(|(_, text)| is_expression(text)).map(|(name, _)| name);
        let mut known: BTreeSet<_> =
            spec.parameters.keys().chain(expressions).map(ToString::to_string).collect();
        known.extend(of_target.clone());
        for (name, pattern) in spec.derived.iter().filter(|(_, text)| !is_expression(text)) {
            templates.add_pattern(name.get_ref(), pattern, document, &known)?;
            let uses_target = templates.variables(name.get_ref()).any(|used| of_target.contains(&used));
            of_target.extend(uses_target.then(|| name.to_string()));
            known.insert(name.to_string());
            patterns.push((name.to_string(), uses_target));
        }
        // A variant is one and the same on all targets.
        let everywhere = &known - &of_target;
        if let Some(pattern) = &spec.name {
            templates.add_pattern(NAME, pattern, document, &everywhere)?;
        }
        if let Some(unknown) = spec.group_by.iter().find(|name| !everywhere.contains(name.get_ref())) {
            let hint = did_you_mean(unknown.get_ref(), &everywhere);
            return Err(
                document.error(unknown, format!("`{unknown}` is no parameter or derived value{hint}"))
            );
        }
        known.insert(NAME.to_owned());
        for (key, path) in [(SOURCE, Some(&spec.template)), (MAIN, spec.main.as_ref())] {
            let Some(path) = path else { continue };
            let file = load(path.get_ref()).map_err(|error| document.error(path, format!("{error:#}")))?;
            templates.add_file(key, file, &known)?;
        }
        let group_by = spec.group_by.iter().chain(spec.parameters.keys()).map(ToString::to_string).collect();
        Ok(Self { name: name.to_owned(), spec, space, templates, patterns, group_by })
    }

    pub fn is_opencl(&self) -> bool {
        self.spec.template.get_ref().to_lowercase().trim_end_matches(".in").ends_with(".cl")
    }

    pub fn parameter_names(&self) -> impl Iterator<Item = &str> {
        self.space.parameters.iter().map(|parameter| parameter.name.as_str())
    }

    /// In the order of the parameters, the last fastest. Without targets, constraints on the target are not applied.
    pub fn variants(&self, targets: &[Target], explain: bool) -> Result<Vec<Variant>> {
        let mut variants = Vec::new();
        let searches = match self.space.rules_use_target() && !targets.is_empty() {
            true => Vec::from_iter(targets.chunks(1).map(|own| (own.first(), own))),
            false => vec![(None, targets)],
        };
        for &(target, own) in &searches {
            let subject = target.map_or(self.name.clone(), |target| format!("{} for {target}", self.name));
            let tell = |setting: &str, reason: &str| {
                console::print(&format!("explain: {subject}: {setting}: removed, because {reason}"));
            };
            let points = self.space.points(target, explain.then_some(&tell));
            let points = points.with_context(|| format!("the family `{}`", self.name))?;
            variants.extend(points.into_iter().map(|point| Variant {
                name: String::new(),
                point,
                targets: own.to_vec(),
            }));
        }
        if searches.len() > 1 {
            variants.sort_by(|a, b| a.point.cmp(&b.point));
            variants.dedup_by(|later, first| {
                let is_same = later.point == first.point;
                first.targets.extend(later.targets.iter().filter(|_| is_same).cloned());
                is_same
            });
        }
        if variants.is_empty() {
            bail!("the family `{}` has no valid variant: {}", self.name, self.why_empty(searches[0].0));
        }
        for variant in &mut variants {
            variant.name = self.name_of(&variant.point)?;
        }
        let mut owners = foldhash::HashMap::with_capacity(variants.len());
        for variant in &variants {
            if let Some(other) = owners.insert(&variant.name, &variant.point) {
                let [a, b] = [other, &variant.point].map(|point| self.space.describe(0..point.len(), point));
                return Err(self.naming_error(&format!("{a} and {b} are both called `{}`", variant.name)));
            }
        }
        Ok(variants)
    }

    fn why_empty(&self, target: Option<&Target>) -> String {
        let first = RefCell::new(None);
        let note = |setting: &str, reason: &str| {
            first
                .borrow_mut()
                .get_or_insert_with(|| format!("{setting}, for one, is removed because {reason}"));
        };
        let _ = self.space.points(target, Some(&note));
        first.into_inner().unwrap_or_default() + "\nhint: `--explain` gives the rule for each"
    }

    fn name_of(&self, point: &Point) -> Result<String> {
        let name = if self.spec.name.is_some() {
            self.templates.render(NAME, &self.unnamed_values(point, None)?)?
        } else {
            let mut name = String::with_capacity(self.name.len() + 4 * point.len());
            name += &self.name;
            name.extend(
                self.space.parameters.iter().zip(point).map(|(parameter, &place)| parameter.in_name(place)),
            );
            name
        };
        if (self.spec.name.is_some() && !is_identifier(&name)) || name.len() > MAX_NAME_LENGTH {
            return Err(
                self.naming_error(&format!("`{name}` is not a C name of up to {MAX_NAME_LENGTH} letters"))
            );
        }
        Ok(name)
    }

    fn naming_error(&self, problem: &str) -> anyhow::Error {
        match self.templates.has(NAME) {
            true => self.templates.error(NAME, 0, &format!("{problem}; change the pattern")),
            false => anyhow::anyhow!("in the family `{}`, {problem}; give it a `name` pattern", self.name),
        }
    }

    fn unnamed_values(&self, point: &Point, target: Option<&Target>) -> Result<Values> {
        let mut values = self.space.values(point, target)?;
        for (name, _) in self.patterns.iter().filter(|(_, uses_target)| target.is_some() || !uses_target) {
            values.insert(name.clone(), Value::Text(self.templates.render(name, &values)?));
        }
        Ok(values)
    }

    /// What a template sees. Without a target, the values that depend on one are left out.
    pub fn values(&self, variant: &Variant, target: Option<&Target>) -> Result<Values> {
        let mut values = self.unnamed_values(&variant.point, target)?;
        values.insert(NAME.to_owned(), Value::Text(variant.name.clone()));
        Ok(values)
    }

    /// Its parameters, as `block=64` and ` unroll=2`.
    pub fn settings(&self, variant: &Variant) -> impl Iterator<Item = &str> {
        self.space.settings(0..variant.point.len(), &variant.point)
    }

    pub fn render_template(&self, values: &Values) -> Result<String> {
        self.templates.render(SOURCE, values)
    }
}
