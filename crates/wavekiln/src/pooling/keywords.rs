//! The words of a pooling config.

use std::{fmt, str::FromStr};

use anyhow::{Result, bail};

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
