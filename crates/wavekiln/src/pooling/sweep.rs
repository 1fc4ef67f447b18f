//! The pooling sweep as a family: the bundled description, with a config's values for its parameters.

use std::path::Path;

use anyhow::{Result, ensure};
use engine::{Mode, write_if_changed};
use toml::Spanned;

use super::{
    assets,
    config::{Config, TILE_KEYS},
    keywords::Datatype,
};
use crate::{
    family::{Family, Values, Variant},
    manifest::{
        Document,
        format::{self, Domain, Value},
    },
};

pub fn family(datatypes: &[Datatype], config: &Config) -> Result<Family> {
    fn texts(values: &[impl ToString]) -> Vec<Value> {
        values.iter().map(|value| Value::Text(value.to_string())).collect()
    }
    let booleans = |values: &[bool]| values.iter().copied().map(Value::Boolean).collect();
    let sizes = config.sizes.iter().map(|sizes| sizes.iter().copied().map(Value::Number).collect());
    let traits = [
        ("reduce_op", texts(&config.ops)),
        ("output_index", booleans(&config.output_index)),
        ("propagate_nan", booleans(&config.propagate_nan)),
        ("pooling_dim", texts(&config.dimensions)),
    ];
    let parameters =
        [("datatype", texts(datatypes))].into_iter().chain(TILE_KEYS.into_iter().zip(sizes)).chain(traits);

    let document = Document::new(assets::FAMILY.0, assets::FAMILY.1);
    let mut spec: format::Family = document.parse_toml()?;
    spec.parameters.extend(parameters.map(|(name, values)| {
        (Spanned::new(0..0, name.to_owned()), Spanned::new(0..0, Domain::List(values)))
    }));
    let load = |name: &str| {
        let (name, text) = if name == assets::MAIN.0 { assets::MAIN } else { assets::INSTANCE };
        Ok(Document::new(name, text))
    };
    Family::new("pooling", spec, &document, &load)
}

/// In the recipe's order. As in the recipe, every datatype must have some.
pub fn variants(
    family: &Family,
    datatypes: &[Datatype],
    targets: &[amdgpu::Target],
    explain: bool,
) -> Result<Vec<Variant>> {
    let variants = family.variants(targets, explain)?;
    for datatype in datatypes {
        ensure!(
            of_datatype(&variants, *datatype).next().is_some(),
            "the config leaves no valid {datatype} kernel\nhint: `--explain` gives the rule for each"
        );
    }
    Ok(variants)
}

pub fn of_datatype(variants: &[Variant], datatype: Datatype) -> impl Iterator<Item = &Variant> {
    let prefix = format!("benchmark_pooling_{datatype}_");
    variants.iter().filter(move |variant| variant.name.starts_with(&prefix))
}

/// A `kernel|tile|trait` line for each.
pub fn list<'a>(family: &Family, variants: impl Iterator<Item = &'a Variant>) -> Result<String> {
    let line = |variant| {
        let values = family.values(variant, None)?;
        Ok(format!("{}|{}|{}\n", values["kernel"], values["tile"], values["traits"]))
    };
    variants.map(line).collect()
}

pub fn write_lists<'a>(
    family: &Family,
    variants: impl Iterator<Item = &'a Variant>,
    folder: &Path,
) -> Result<()> {
    let list = list(family, variants)?;
    write_if_changed(&folder.join("pool_kernel_count.txt"), list.lines().count().to_string(), Mode::Plain)?;
    write_if_changed(&folder.join("pool_kernel_list.txt"), list, Mode::Plain)?;
    Ok(())
}

pub fn write_header(family: &Family, values: &Values, folder: &Path) -> Result<()> {
    let path = folder.join(format!("pooling_single_{}.hpp", values["kernel"]));
    Ok(write_if_changed(&path, family.render_template(values)?, Mode::Plain).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_removes_its_tiles() {
        let verdict = |tile: &str, datatype| {
            let family = family(&[datatype], &Config::of_one(tile, "max_true_false_2d").unwrap()).unwrap();
            family.variants(&[], false).map(|variants| variants.len()).map_err(|error| error.to_string())
        };
        assert_eq!(verdict("64x2_1x1_128x1_1x1", Datatype::Fp32), Ok(1));
        assert_eq!(verdict("512x1_1x1_512x1_8x1", Datatype::Fp16), Ok(1));
        for (tile, rule) in [
            ("96x1_1x1_128x1_1x1", "power of two"),
            ("128x1_1x1_128x1_1x2", "multiple of the thread tile"),
            ("128x1_1x1_128x1_4x1", "multiple of the wave size"),
            ("64x1_1x1_128x1_2x1", "what its warps cover"),
            ("128x1_1x2_128x1_2x1", "what its warps cover"),
            ("4096x1_32x1_128x1_2x1", "1024 threads"),
            ("512x1_1x1_512x1_8x1", "must divide 16"),
        ] {
            assert!(verdict(tile, Datatype::Fp32).unwrap_err().contains(rule), "{tile}");
        }
    }
}
