//! The sweep's JSON config. A key that it leaves out has its default values.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, de};

use super::{
    assets::DEFAULT_CONFIG,
    keywords::{Dimension, Op},
};
use crate::text_file;

pub const TILE_KEYS: [&str; 8] = [
    "block_m",
    "block_n",
    "warp_m",
    "warp_n",
    "warp_tile_m",
    "warp_tile_n",
    "thread_tile_m",
    "thread_tile_n",
];

/// A range longer than this is a mistake: at most 21 of its values are valid.
const MAX_RANGE: i64 = 1 << 20;
const MAX_MEGABYTES: u64 = 1;

#[derive(Debug, PartialEq)]
pub struct Config {
    /// In the order of [`TILE_KEYS`].
    pub sizes: Vec<Vec<i64>>,
    pub ops: Vec<Op>,
    pub output_index: Vec<bool>,
    pub propagate_nan: Vec<bool>,
    pub dimensions: Vec<Dimension>,
    pub path: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object with `tile_config` and `trait_config`")]
struct File {
    tile_config: Tiles,
    trait_config: Traits,
    #[serde(rename = "problem")]
    _problem: de::IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object of tile sizes")]
struct Tiles {
    block_m: Option<Object<Sizes>>,
    block_n: Option<Object<Sizes>>,
    warp_m: Option<Object<Sizes>>,
    warp_n: Option<Object<Sizes>>,
    warp_tile_m: Option<Object<Sizes>>,
    warp_tile_n: Option<Object<Sizes>>,
    thread_tile_m: Option<Object<Sizes>>,
    thread_tile_n: Option<Object<Sizes>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object of traits")]
struct Traits {
    reduce_op: Option<Object<Values<Op>>>,
    output_index: Option<Object<Values<bool>>>,
    propagate_nan: Option<Object<Values<bool>>>,
    pooling_dim: Option<Object<Values<Dimension>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Values<T> {
    values: Vec<T>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sizes {
    values: Option<Vec<i64>>,
    min: Option<i32>,
    max: Option<i32>,
    step: Option<i32>,
}

/// Serde would also read a struct from a list, and then complain about the wrong thing.
struct Object<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(std::marker::PhantomData<T>);
        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
            type Value = T;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str(r#"an object such as `{"values": [...]}`"#)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(de::value::MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_map(Visitor(std::marker::PhantomData)).map(Self)
    }
}

impl Config {
    /// A bare name is also looked for in `configs` folders, as the recipe does.
    pub fn load(path: Option<&Path>, ck: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Self::parse(DEFAULT_CONFIG) };
        let folders = [PathBuf::new(), "configs".into()]
            .into_iter()
            .chain(ck.map(|ck| ck.join("tile_engine/ops/pooling/configs")));
        let mut tried: Vec<_> = folders.map(|folder| folder.join(path)).collect();
        tried.dedup();
        let Some(path) = tried.iter().find(|path| path.exists()) else {
            let tried: Vec<_> = tried.iter().map(|path| format!("  {}", path.display())).collect();
            bail!("cannot find the config file; looked for:\n{}", tried.join("\n"));
        };
        let config = Self::parse(&text_file::read(path, MAX_MEGABYTES)?);
        let config = config.with_context(|| format!("`{}` is not a valid pooling config", path.display()))?;
        Ok(Self { path: Some(path.clone()), ..config })
    }

    /// From a tile and a trait as the list of kernels has them.
    pub fn of_one(tile: &str, traits: &str) -> Result<Self> {
        let sizes: Option<Vec<_>> =
            tile.split(['_', 'x']).map(|size| Some(vec![size.parse().ok()?])).collect();
        let sizes = sizes.filter(|sizes| sizes.len() == TILE_KEYS.len());
        let lower = traits.to_ascii_lowercase();
        let [op, index, nan, dimension] = lower.split('_').collect::<Vec<_>>()[..] else {
            bail!("`{traits}` is not a trait; write one as `max_true_false_2d`");
        };
        Ok(Self {
            sizes: sizes
                .with_context(|| format!("`{tile}` is not a tile; write one as `128x1_1x1_128x1_2x1`"))?,
            ops: vec![op.parse()?],
            output_index: vec![index.parse()?],
            propagate_nan: vec![nan.parse()?],
            dimensions: vec![dimension.parse()?],
            path: None,
        })
    }

    fn parse(text: &str) -> Result<Self> {
        let File { tile_config: tiles, trait_config: traits, .. } =
            serde_json::from_str(text).map_err(|error| located(&error, text))?;
        let File { tile_config: default_tiles, trait_config: defaults, .. } =
            serde_json::from_str(DEFAULT_CONFIG)?;
        let sizes = tiles.in_order().into_iter().zip(default_tiles.in_order()).zip(TILE_KEYS).map(
            |((given, default), key)| {
                let values = given
                    .or(default)
                    .map(|sizes| sizes.0.expand())
                    .transpose()
                    .with_context(|| format!("`{key}`"))?;
                distinct(key, values.map(|values| Object(Values { values })))
            },
        );
        Ok(Self {
            sizes: sizes.collect::<Result<_>>()?,
            ops: distinct("reduce_op", traits.reduce_op.or(defaults.reduce_op))?,
            output_index: distinct("output_index", traits.output_index.or(defaults.output_index))?,
            propagate_nan: distinct("propagate_nan", traits.propagate_nan.or(defaults.propagate_nan))?,
            dimensions: distinct("pooling_dim", traits.pooling_dim.or(defaults.pooling_dim))?,
            path: None,
        })
    }
}

/// Serde's message with the line that it is about.
fn located(error: &serde_json::Error, text: &str) -> anyhow::Error {
    let line: String = text
        .lines()
        .nth(error.line().saturating_sub(1))
        .unwrap_or_default()
        .trim()
        .chars()
        .take(100)
        .collect();
    let hint = if error.is_data() {
        ""
    } else {
        "\nhint: the file must be one JSON object, without comments or trailing commas"
    };
    anyhow::anyhow!(
        "{}\n  {line}{hint}",
        error.to_string().replace("i64", "a whole number").replace("i32", "a whole number")
    )
}

impl Tiles {
    fn in_order(self) -> [Option<Object<Sizes>>; 8] {
        let Self { block_m, block_n, warp_m, warp_n, warp_tile_m, warp_tile_n, thread_tile_m, thread_tile_n } =
            self;
        [block_m, block_n, warp_m, warp_n, warp_tile_m, warp_tile_n, thread_tile_m, thread_tile_n]
    }
}

impl Sizes {
    fn expand(self) -> Result<Vec<i64>> {
        match self {
            Self { values: Some(values), min: None, max: None, step: None } => Ok(values),
            Self { values: None, min: Some(min), max: Some(max), step } => {
                let [min, max, step] = [min, max, step.unwrap_or(1)].map(i64::from);
                ensure!(step > 0 && min <= max, "a range needs `min` <= `max` and a positive `step`");
                ensure!(
                    (max - min) / step < MAX_RANGE,
                    "the range has over {MAX_RANGE} values; list the sizes that you want"
                );
                Ok((min..=max).step_by(step as usize).collect())
            }
            _ => bail!("give either `values`, or `min` and `max`"),
        }
    }
}

fn distinct<T: Copy + Eq + std::hash::Hash>(key: &str, given: Option<Object<Values<T>>>) -> Result<Vec<T>> {
    let mut values = given.map_or(Vec::new(), |given| given.0.values);
    ensure!(!values.is_empty(), "`{key}` has no values; give it one, or leave it out for the defaults");
    let mut seen = std::collections::HashSet::new();
    values.retain(|value| seen.insert(*value));
    Ok(values)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ranges_are_inclusive_and_missing_keys_have_their_defaults() {
        let text = "{\"problem\": {},\r\n\"tile_config\": {\"block_m\": {\"min\": 64, \"max\": 192, \"step\": 64}},
            \"trait_config\": {\"reduce_op\": {\"values\": [\"MAX\", \"max\"]}, \"pooling_dim\": {\"values\": [\"3D\"]}}}";
        let config = Config::parse(text).unwrap();
        assert_eq!(config.sizes[..2], [vec![64, 128, 192], vec![1, 2]]);
        assert_eq!((config.ops, config.dimensions), (vec![Op::Max], vec![Dimension::Three]));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_range_is_expanded_or_refused(min: i32, max: i32, step: i32) {
            let text = format!(r#"{{"tile_config": {{"block_m": {{"min": {min}, "max": {max}, "step": {step}}}}}}}"#);
            if let Ok(config) = Config::parse(&text) {
                prop_assert!(config.sizes[0].iter().all(|size| (min.into()..=max.into()).contains(size)));
            }
        }
    }
}
