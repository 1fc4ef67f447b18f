//! The kernels of a sweep: which tiles and traits are valid, in which order, and what they are called.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result, bail, ensure};

use super::config::Config;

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

/// Of tiles whose sizes are all powers of two, before the other rules.
const MAX_TILES: usize = 1_000_000;
const MAX_KERNELS: usize = 100_000;

/// An enum that is read in any letter case and written in lower case.
macro_rules! keyword {
    ($name:ident, $what:literal, $($variant:ident = $text:literal),+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub enum $name { $($variant),+ }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $text),+ })
            }
        }

        impl FromStr for $name {
            type Err = anyhow::Error;

            fn from_str(text: &str) -> Result<Self> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($text => Ok(Self::$variant),)+
                    _ => bail!("`{text}` is not {}; use one of {}", $what, [$($text),+].join(", ")),
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = anyhow::Error;

            fn try_from(text: String) -> Result<Self> {
                text.parse()
            }
        }
    };
}

keyword!(Datatype, "a pooling datatype", Fp8 = "fp8", Fp16 = "fp16", Bf16 = "bf16", Fp32 = "fp32");
keyword!(Op, "a pooling operation", Max = "max", Min = "min", Avg = "avg");
keyword!(Dimension, "a pooling dimension", Two = "2d", Three = "3d");

impl Datatype {
    fn bytes(self) -> i64 {
        match self {
            Self::Fp8 => 1,
            Self::Fp16 | Self::Bf16 => 2,
            Self::Fp32 => 4,
        }
    }
}

/// In the order of [`TILE_KEYS`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile(pub [i64; 8]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Traits {
    pub op: Op,
    pub output_index: bool,
    pub propagate_nan: bool,
    pub dimension: Dimension,
}

#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub datatype: Datatype,
    pub tile: Tile,
    pub traits: Traits,
}

const NOT_A_POWER: &str = "every size must be a power of two, up to 2^30";

fn is_valid_size(size: i64) -> bool {
    (1..=1 << 30).contains(&size) && size.count_ones() == 1
}

impl Tile {
    /// The rule that it breaks. CK's host pass always assumes waves of 64, so that size counts whatever the targets.
    pub fn check(self, datatype: Datatype, wave_sizes: &[u32]) -> Result<(), String> {
        if !self.0.into_iter().all(is_valid_size) {
            return Err(NOT_A_POWER.to_owned());
        }
        let [block_m, block_n, warp_m, warp_n, warp_tile_m, warp_tile_n, thread_tile_m, thread_tile_n] =
            self.0.map(i128::from);
        if warp_tile_m % thread_tile_m != 0 || warp_tile_n % thread_tile_n != 0 {
            return Err("the warp tile must be a multiple of the thread tile".to_owned());
        }
        let (threads_m, threads_n) = (warp_tile_m / thread_tile_m, warp_tile_n / thread_tile_n);
        for wave in [64].iter().chain(wave_sizes).map(|&size| i128::from(size)) {
            let threads = threads_m * threads_n;
            if threads % wave != 0 {
                return Err(format!(
                    "the warp tile's {threads} threads must be a multiple of the wave size, {wave}"
                ));
            }
            let (scale_m, scale_n) =
                if threads_m > threads_n { (threads / wave, 1) } else { (1, threads / wave) };
            if (block_m * scale_m) % (warp_m * warp_tile_m) != 0
                || (block_n * scale_n) % (warp_n * warp_tile_n) != 0
            {
                return Err(format!(
                    "the block must be a multiple of what its warps cover, with waves of {wave}"
                ));
            }
            if wave * warp_m * warp_n > 1024 {
                return Err(format!("a block may have at most 1024 threads, with waves of {wave}"));
            }
        }
        let bytes = thread_tile_m * i128::from(datatype.bytes());
        if 16 % bytes != 0 {
            return Err(format!("a thread's vector of {bytes} bytes must divide 16"));
        }
        Ok(())
    }
}

impl Traits {
    pub fn check(self) -> Result<(), String> {
        if self.output_index && self.op != Op::Max {
            Err("`output_index` goes only with `max`".to_owned())
        } else {
            Ok(())
        }
    }
}

/// The valid kernels in the recipe's order. `removed` is told what was left out, and by which rule.
pub fn enumerate(
    config: &Config,
    datatype: Datatype,
    wave_sizes: &[u32],
    mut removed: impl FnMut(&str, &str),
) -> Result<Vec<Kernel>> {
    let mut first_rule = None;
    let mut keep = |verdict: Result<(), String>, what: &dyn Fn() -> String| {
        if let Err(rule) = &verdict {
            removed(&what(), rule);
            first_rule.get_or_insert_with(|| format!("{}, for one, was removed because {rule}", what()));
        }
        verdict.is_ok()
    };
    let mut tiles = vec![Tile([0; 8])];
    for (place, (key, sizes)) in TILE_KEYS.iter().zip(&config.sizes).enumerate() {
        let verdict = |size| if is_valid_size(size) { Ok(()) } else { Err(NOT_A_POWER.to_owned()) };
        let sizes: Vec<_> = sizes
            .iter()
            .copied()
            .filter(|&size| keep(verdict(size), &|| format!("`{key}` {size}")))
            .collect();
        ensure!(
            tiles.len() * sizes.len() <= MAX_TILES,
            "the config has over {MAX_TILES} tiles; give fewer sizes"
        );
        let with = |mut tile: Tile, size| {
            tile.0[place] = size;
            tile
        };
        tiles = tiles.iter().flat_map(|&tile| sizes.iter().map(move |&size| with(tile, size))).collect();
    }
    tiles.retain(|tile| keep(tile.check(datatype, wave_sizes), &|| format!("{datatype} tile {tile}")));

    let mut all_traits = Vec::new();
    for &op in &config.ops {
        for &output_index in &config.output_index {
            for &propagate_nan in &config.propagate_nan {
                all_traits.extend(config.dimensions.iter().map(|&dimension| Traits {
                    op,
                    output_index,
                    propagate_nan,
                    dimension,
                }));
            }
        }
    }
    all_traits.retain(|traits| keep(traits.check(), &|| format!("trait {traits}")));

    ensure!(
        tiles.len() * all_traits.len() <= MAX_KERNELS,
        "the config has over {MAX_KERNELS} {datatype} kernels; give fewer values"
    );
    ensure!(
        !tiles.is_empty() && !all_traits.is_empty(),
        "the config leaves no valid {datatype} kernel: {}\nhint: `--explain` gives the rule for each",
        first_rule.unwrap_or_default()
    );
    Ok(tiles
        .iter()
        .flat_map(|&tile| all_traits.iter().map(move |&traits| Kernel { datatype, tile, traits }))
        .collect())
}

impl Kernel {
    pub fn name(&self) -> String {
        let Self { datatype, tile, traits: Traits { op, output_index, propagate_nan, dimension } } = self;
        let (index, nan) =
            (if *output_index { "idx" } else { "noidx" }, if *propagate_nan { "nan" } else { "nonan" });
        format!("pool_{datatype}_{dimension}_{op}_{index}_{nan}_{tile}")
    }

    pub fn program(&self) -> String {
        format!("benchmark_pooling_{}_{}_{}", self.datatype, self.traits, self.tile)
    }

    pub fn list_line(&self) -> String {
        format!("{}|{}|{}\n", self.name(), self.tile, self.traits)
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self.0.chunks(2).map(|pair| format!("{}x{}", pair[0], pair[1])).collect::<Vec<_>>().join("_"),
        )
    }
}

impl FromStr for Tile {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let sizes: Option<Vec<i64>> = text.split(['_', 'x']).map(|size| size.parse().ok()).collect();
        let tile = sizes.and_then(|sizes| Some(Self(sizes.try_into().ok()?)));
        tile.with_context(|| format!("`{text}` is not a tile; write one as `128x1_1x1_128x1_2x1`"))
    }
}

impl fmt::Display for Traits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{}_{}", self.op, self.output_index, self.propagate_nan, self.dimension)
    }
}

impl FromStr for Traits {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.to_ascii_lowercase();
        let [op, index, nan, dimension] = lower.split('_').collect::<Vec<_>>()[..] else {
            bail!("`{text}` is not a trait; write one as `max_true_false_2d`");
        };
        Ok(Self {
            op: op.parse()?,
            output_index: index.parse()?,
            propagate_nan: nan.parse()?,
            dimension: dimension.parse()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_removes_its_tiles() {
        let verdict = |tile: &str, datatype| tile.parse::<Tile>().unwrap().check(datatype, &[32]);
        assert_eq!(verdict("64x2_1x1_128x1_1x1", Datatype::Fp32), Ok(()));
        assert_eq!(verdict("512x1_1x1_512x1_8x1", Datatype::Fp16), Ok(()));
        for (tile, rule) in [
            ("96x1_1x1_128x1_1x1", "power of two"),
            ("128x1_1x1_128x1_1x2", "multiple of the thread tile"),
            ("128x1_1x1_128x1_4x1", "32 threads"),
            ("64x1_1x1_128x1_2x1", "what its warps cover"),
            ("128x1_1x2_128x1_2x1", "what its warps cover"),
            ("4096x1_32x1_128x1_2x1", "1024 threads"),
            ("512x1_1x1_512x1_8x1", "32 bytes"),
        ] {
            assert!(verdict(tile, Datatype::Fp32).unwrap_err().contains(rule), "{tile}");
        }
    }
}
