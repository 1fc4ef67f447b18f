//! A family as a library with a C header.
//!
//! Each variant's code for a target is a compressed bundle of its own, so a program loads only what it launches. The
//! bundles lie one after another, in the library's `.hip_fatbin` or, in the lazy form, in a file for each target.

use std::collections::{BTreeMap, HashMap, HashSet};

use amdgpu::Target;
use anyhow::{Result, bail};
use batch::Flags;
use engine::{Blob, Cost, Digest, Key, Mode, Outputs};
use serde_json::json;
use toolchain::Toolchain;

use super::{Variant, code::Code, units::Build};
use crate::{library::Library, manifest::format::Value, tune::Winners};

const HEADER: &str = include_str!("../../assets/family/header.h.in");
const TABLES: &str = include_str!("../../assets/family/tables.cpp.in");
const RUNTIME: &str = include_str!("../../assets/family/runtime.hpp");
const ALIGNMENT: usize = 16;

/// Where one variant's code for one target lies.
#[derive(Default, serde::Serialize)]
struct Entry {
    kernel: String,
    offset: usize,
    size: usize,
    checksum: u64,
}

impl Build<'_> {
    /// `code` is not empty.
    pub fn library(
        &self,
        toolchain: &Toolchain,
        code: &[Code],
        lazy: bool,
        winners: Option<&Winners>,
    ) -> Result<()> {
        let (name, engine) = (&self.family.name, &self.session.engine);
        let built = HashSet::<&str>::from_iter(code.iter().map(|code| code.variant.as_str()));
        let variants =
            Vec::from_iter(self.variants.iter().filter(|variant| built.contains(variant.name.as_str())));
        let places: HashMap<_, _> =
            variants.iter().enumerate().map(|(place, it)| (it.name.as_str(), place)).collect();
        // A GPU takes the first that runs on it.
        let mut targets = self.targets.to_vec();
        targets.sort_by_key(Target::is_generic);

        let (mut embedded, mut tables) = (Vec::new(), Vec::new());
        for target in &targets {
            let (mut own, file) = (Vec::new(), format!("{name}_{}.hipfb", target.file_name()));
            let store = if lazy { &mut own } else { &mut embedded };
            let mut entries = Vec::from_iter(variants.iter().map(|_| Entry::default()));
            let code = Vec::from_iter(code.iter().filter(|code| code.target == *target));
            for (code, bundle) in
                code.iter().zip(engine.task().map(&code, |code| self.bundle(toolchain, code)))
            {
                let bundle = bundle?.bytes()?;
                let (kernel, offset, size) = (c_string(kernel_of(code)?), store.len(), bundle.len());
                entries[places[code.variant.as_str()]] =
                    Entry { kernel, offset, size, checksum: checksum(&bundle) };
                store.extend(bundle);
                store.resize(store.len().next_multiple_of(ALIGNMENT), 0);
            }
            if !own.is_empty() {
                engine.publish(&Blob::new(own), &self.folder.join(&file), Mode::Plain)?;
            }
            let choices = winners.into_iter().flat_map(|winners| winners.on(target));
            let choices =
                choices.filter_map(|(problem, variant)| Some(json!([problem, places.get(variant)?])));
            let choices = Vec::from_iter(choices);
            let gpus = target.processors().join(" ");
            tables.push(
                json!({ "id": target, "gpus": gpus, "file": file, "entries": entries, "choices": choices }),
            );
        }

        let (fields, rows) = self.fields(&variants)?;
        let context = json!({
            "family": name,
            "lazy": lazy,
            "fields": fields,
            "parameters": fields[..self.family.parameter_names().count()],
            "variants": rows,
            "targets": tables,
            "sizes": winners.map(|winners| &winners.columns),
        });
        let mut environment = minijinja::Environment::new();
        environment.set_trim_blocks(true);
        environment.set_keep_trailing_newline(true);
        let header = Blob::new(environment.render_str(HEADER, &context)?);
        let object =
            self.compile_tables(toolchain, header.clone(), &environment.render_str(TABLES, &context)?)?;
        let object = if lazy {
            object
        } else {
            Blob::new(amdgpu::edit::embed_fat_binary(&object.bytes()?, &embedded)?)
        };

        let path =
            self.folder.join(format!("lib{name}.{}", if self.family.spec.shared { "so" } else { "a" }));
        Library::at(&path)?.link(self.session, toolchain, vec![(format!("{name}.o"), object)], &[])?;
        engine.publish(&header, &self.folder.join(format!("{name}.h")), Mode::Plain)?;
        Ok(())
    }

    fn bundle(&self, toolchain: &Toolchain, code: &Code) -> Result<Blob> {
        let (task, format) = (self.session.engine.task(), toolchain.compressed_format());
        let key = Key::new("bundle").private().with("wavekiln", toolchain::own_code(&task)?);
        let key =
            key.with("the code", code.blob.digest()).with("the form", format!("{} {format:?}", code.target));
        let outputs = task.memo(None, &key, |task| {
            let write =
                || anyhow::Ok(amdgpu::bundle::write(&[(code.target.clone(), &code.blob.bytes()?)], format)?);
            let bundle = task.compute(&format!("bundle {}", code.variant), Cost::new(0.001, 10), write)??;
            anyhow::Ok(Outputs::from_files([("bundle", Blob::new(bundle))]))
        })?;
        Ok(outputs.file("bundle")?.clone())
    }

    /// The struct's fields with their C types, and each variant's name and initialisers.
    fn fields(&self, variants: &[&Variant]) -> Result<(Vec<serde_json::Value>, Vec<Vec<String>>)> {
        let (mut fields, mut rows) = (Vec::new(), Vec::new());
        for variant in variants {
            let mut values = self.family.values(variant, None)?;
            values.shift_remove("name");
            let in_c = values.values().map(|value| match value {
                Value::Number(i64::MIN) => ("int64_t", "INT64_MIN".to_owned()),
                Value::Number(_) => ("int64_t", value.to_string()),
                Value::Boolean(_) => ("bool", value.to_string()),
                Value::Fraction(_) | Value::Text(_) => ("const char*", c_string(&value.to_string())),
            });
            let (types, row): (Vec<_>, Vec<_>) = in_c.unzip();
            if rows.is_empty() {
                fields.extend(
                    values.keys().zip(types).map(|(name, kind)| json!({ "name": name, "type": kind })),
                );
            }
            rows.push([vec![c_string(&variant.name)], row].concat());
        }
        Ok((fields, rows))
    }

    fn compile_tables(&self, toolchain: &Toolchain, header: Blob, text: &str) -> Result<Blob> {
        let name = &self.family.name;
        let flags = Flags {
            args: "--offload-host-only -std=c++17 -O2 -fPIC -fno-exceptions"
                .split(' ')
                .map(String::from)
                .collect(),
            targets: self.targets[..1].to_vec(),
            generated_headers: BTreeMap::from([
                (format!("{name}.h"), header),
                ("wavekiln-runtime.hpp".into(), Blob::new(RUNTIME)),
            ]),
            product: Digest::of(name).hex(),
            device_only: false,
        };
        self.session.compile_own(toolchain, &format!("{name}.cpp"), text, flags)
    }
}

/// A header can bring kernels of its own.
fn kernel_of(code: &Code) -> Result<&str> {
    let matching =
        |is_own: &dyn Fn(&str) -> bool| Vec::from_iter(code.kernels.iter().filter(|kernel| is_own(kernel)));
    let rules =
        [matching(&|_| true), matching(&|it| it == code.variant), matching(&|it| it.contains(&code.variant))];
    match rules.iter().find(|kernels| kernels.len() == 1) {
        Some(kernels) => Ok(kernels[0]),
        None => bail!(
            "`{}` has {} kernels, and a library launches one\nhint: define one as `extern \"C\" __global__ void {{{{ name }}}}(...)`",
            code.variant,
            code.kernels.len()
        ),
    }
}

/// FNV-1a, which the runtime computes too.
fn checksum(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

fn c_string(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\?".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}
