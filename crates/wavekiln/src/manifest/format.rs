//! What a `wavekiln.toml` may hold. The JSON Schema and its descriptions come from these types.

use std::{fmt, num::NonZeroUsize};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

type Text = Spanned<String>;
type Table<T> = IndexMap<Text, T>;
/// How the schema sees a [`Table`].
type Plain<T> = std::collections::BTreeMap<String, T>;

/// A wavekiln manifest. Paths start at its folder.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "wavekiln.toml")]
pub struct Manifest {
    /// GPU targets, unless `--arch` gives others.
    #[schemars(with = "Vec<String>")]
    pub arch: Vec<Text>,
    /// Compiler and linker flags for every family and library.
    pub flags: Vec<String>,
    /// Kernel families, by name.
    #[schemars(with = "Plain<Family>")]
    pub family: Table<Family>,
    /// Libraries of plain HIP sources, by name.
    #[schemars(with = "Plain<Library>")]
    pub library: Table<Library>,
    /// Sharded CK instantiations, by the name of their instances.
    #[schemars(with = "Plain<Shard>")]
    pub shard: Table<Shard>,
    /// Tensile device libraries, by name.
    #[schemars(with = "Plain<Tensile>")]
    pub tensile: Table<Tensile>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Family {
    /// A HIP source, or an OpenCL source that ends in `.cl`, with Jinja's `{{ }}` for values.
    #[schemars(with = "String")]
    pub template: Text,
    /// What follows the template in a program. It defines `int main(int argc, char** argv)`.
    #[schemars(with = "Option<String>")]
    pub main: Option<Text>,
    /// Host sources that are compiled once and go into every program.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub sources: Vec<Text>,
    /// What to build. The default is code objects.
    #[schemars(with = "Option<Vec<Output>>")]
    pub outputs: Option<Spanned<Vec<Output>>>,
    /// Make the library a `.so`.
    #[serde(default)]
    pub shared: bool,
    /// The pattern of a variant's name. The default joins the family's name and the parameters.
    #[schemars(with = "Option<String>")]
    pub name: Option<Text>,
    /// Each is a value, a list or a range.
    #[serde(default)]
    #[schemars(with = "Plain<Domain>")]
    pub parameters: Table<Spanned<Domain>>,
    /// Each is an expression of earlier values, or a text with `{{ }}` or `{% %}`.
    #[serde(default)]
    #[schemars(with = "Plain<String>")]
    pub derived: Table<Text>,
    /// Expressions that every variant must satisfy. They may use `target` and `wave_size`.
    #[serde(default)]
    #[schemars(with = "Vec<Constraint>")]
    pub constraints: Vec<Spanned<Constraint>>,
    #[serde(default)]
    pub limits: Limits,
    /// More compiler and linker flags.
    #[serde(default)]
    pub flags: Vec<String>,
    /// Use Composable Kernel's headers and flags.
    #[serde(default)]
    pub ck: bool,
    /// The most variants in one batch. By default the jobs and the memory decide.
    pub batch: Option<NonZeroUsize>,
    /// The values on which the variants of a batch should agree, ahead of the parameters in their order.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub group_by: Vec<Text>,
    /// Put all that follows the `#include` lines into a namespace of the variant's own.
    #[serde(default = "yes")]
    pub namespace: bool,
    /// The CSV file of problem sizes for `wavekiln tune`.
    pub problems: Option<String>,
    /// Always build as `--tuned` does.
    #[serde(default)]
    pub tuned: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Output {
    /// `TARGET/VARIANT.hsaco`
    CodeObjects,
    /// `libFAMILY.a` and `FAMILY.h`
    Library,
    /// The same, with each target's code in `FAMILY_TARGET.hipfb`
    LazyLibrary,
    /// `bin/VARIANT`
    Programs,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write a value, a list, or a range such as `{ min = 1, max = 8, step = 1 }`")]
pub enum Domain {
    One(Value),
    List(Vec<Value>),
    Range(Range),
}

/// From `min` to at most `max`.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Range {
    pub min: i64,
    pub max: i64,
    /// What is added each time. The default is 1.
    pub step: Option<i64>,
    /// What each value is multiplied by, in place of a step.
    pub factor: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Value {
    Boolean(bool),
    Number(i64),
    Fraction(f64),
    Text(String),
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "write an expression in quotes, or `{ rule = \"...\", reason = \"...\" }`"
)]
pub enum Constraint {
    Plain(String),
    /// With the reason that `--explain` gives.
    Explained {
        rule: String,
        reason: String,
    },
}

/// A built variant that needs more than this is left out.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// Spilled registers, vector and scalar together.
    pub spills: Option<u32>,
    pub vgprs: Option<u32>,
    pub sgprs: Option<u32>,
    /// Bytes of static local data share.
    pub lds: Option<u32>,
    /// Bytes of private memory for each work-item.
    pub scratch: Option<u32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Library {
    /// Paths or glob patterns.
    #[schemars(with = "Vec<String>")]
    pub sources: Vec<Text>,
    /// Names of `shard` tables, whose sources it holds too.
    #[schemars(with = "Vec<String>")]
    pub shards: Vec<Text>,
    /// Make it a `.so`.
    pub shared: bool,
    /// More compiler and linker flags.
    pub flags: Vec<String>,
    /// Use Composable Kernel's headers and flags.
    pub ck: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Shard {
    /// The family's template, with CMake's `@NAME@` for values.
    pub template: String,
    /// It fixes the order of the instances at run time.
    pub shards: i64,
    /// Values for the template.
    #[serde(default)]
    pub defines: std::collections::BTreeMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tensile {
    /// The folder of logic files.
    pub logic: String,
    /// TensileCreateLibrary's options. The default is merged files, separate architectures and lazy loading.
    pub options: Option<Vec<String>>,
}

fn yes() -> bool {
    true
}

/// Whether a derived value is a text to render, and not an expression.
pub fn is_pattern(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

impl Family {
    pub fn makes(&self, output: Output) -> bool {
        self.outputs
            .as_ref()
            .map_or(output == Output::CodeObjects, |outputs| outputs.get_ref().contains(&output))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean(truth) => truth.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Fraction(number) => write!(f, "{number:?}"),
            Self::Text(text) => text.fmt(f),
        }
    }
}
