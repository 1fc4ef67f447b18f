//! Joins the catalogs of single logic files into one of the library's.

use std::io::Write;

use crate::own_key;
use anyhow::{Context, Result};
use engine::{Blob, Cost, Digest, Outputs, Task};
use rmpv::Value;

use super::{Format, tree};
use crate::derive::Derived;
use crate::logic::Row;
use crate::plan::{Catalog, Plan, Role};
use crate::value::{self, field, field_mut, list_mut};
use crate::yaml;

pub(crate) fn write(
    task: &Task,
    plan: &Plan,
    stem: &str,
    format: Format,
    version: Option<&str>,
) -> Result<Blob> {
    let catalog = &plan.catalogs[stem];
    let version = version.filter(|_| catalog.role != Role::Leaf);
    let mut key = own_key(task, "tensile catalog")?.with("--library-format", format.extension());
    key = key.with("the role", format!("{:?}", catalog.role)).with_all("--version", version);
    let mut size = 0;
    for &place in &catalog.files {
        let file = &plan.files[place];
        key = key.with("a tree", tree_of(file, catalog.role).digest());
        if catalog.role != Role::LazyMaster {
            key = key.with("a table", file.logic.table.digest()).with("the records", file.records.digest());
            key = key.with("the names", Digest::of(plan.names[place].join(" ")));
            key = key.with("the first index", plan.first_indices[place]);
            size += file.logic.table.digest().size;
        }
    }
    let label = format!("catalog {stem}");
    let outputs = task.memo(Some(&label), &key, |task| -> Result<_> {
        let blob = task.compute(&label, Cost { seconds: 0.01, memory: size * 20 }, || {
            task.write_blob(|output| write_document(plan, catalog, format, version, output))
        })??;
        Ok(Outputs::from_files([("catalog", blob)]))
    })?;
    Ok(outputs.file("catalog")?.clone())
}

fn tree_of(file: &Derived, role: Role) -> &Blob {
    if role == Role::Leaf { &file.leaf } else { &file.master }
}

/// Only one record is in memory at a time.
fn write_document(
    plan: &Plan,
    catalog: &Catalog,
    format: Format,
    version: Option<&str>,
    output: &mut dyn Write,
) -> Result<()> {
    let with_solutions = if catalog.role == Role::LazyMaster { &[] } else { &catalog.files[..] };
    let count: usize = with_solutions.iter().map(|&place| plan.names[place].len()).sum();
    let mut document = Document { format, output };
    document.start(2 + usize::from(version.is_some()), count)?;
    for &place in with_solutions {
        let records = plan.files[place].records.bytes()?;
        let mut rest = &records[..];
        for (name, index) in plan.names[place].iter().zip(plan.first_indices[place]..) {
            let mut record = value::decode(&mut rest)?;
            for (key, value) in [("name", name.as_str().into()), ("index", index.into())] {
                *field_mut(&mut record, key)
                    .with_context(|| format!("Tensile's records have no `{key}`"))? = value;
            }
            document.solution(&record)?;
        }
    }
    document.field("library", &merged_tree(plan, catalog)?)?;
    version.map_or(Ok(()), |version| document.field("version", &version.into()))?;
    document.end()
}

fn merged_tree(plan: &Plan, catalog: &Catalog) -> Result<Value> {
    let mut merged = None;
    for &place in &catalog.files {
        let file = &plan.files[place];
        let mut add = || {
            let mut tree = value::decode(&mut &tree_of(file, catalog.role).bytes()?[..])?;
            tree::for_each_leaf(&mut tree, &mut |leaf| match tree::kind(leaf) {
                "Matching" => fill_table(list_mut(leaf, "table")?, &file.logic.table),
                _ => Ok(()),
            })?;
            tree::for_each_index(&mut tree, &mut |index| {
                *index =
                    (index.as_u64().context("an index is not a number")? + plan.first_indices[place]).into();
                Ok(())
            })?;
            match &mut merged {
                None => merged = Some(tree),
                Some(merged) => tree::merge(merged, tree)?,
            }
            anyhow::Ok(())
        };
        add().with_context(|| {
            format!("cannot add `{}` to the catalog; correct or remove it", file.logic.path.display())
        })?;
    }
    merged.context("a catalog has no logic")
}

/// The table holds Tensile's entry for a sample row, which is the pattern for the real rows.
fn fill_table(table: &mut Vec<Value>, rows: &Blob) -> Result<()> {
    let Some(pattern) = table.pop() else { return Ok(()) };
    let columns = field(&pattern, "key").and_then(Value::as_array).context("Tensile's table has no keys")?;
    let entry = |row: &Value| {
        let row = Row::of(row)?;
        let key = columns.iter().map(|column| row.sizes.get(column.as_u64()? as usize).cloned());
        let mut entry = pattern.clone();
        *field_mut(&mut entry, "key")? = Value::Array(key.collect::<Option<_>>()?);
        *field_mut(&mut entry, "index")? = row.solution.into();
        if let Some(speed) = field_mut(&mut entry, "speed") {
            *speed = row.speed.filter(|speed| speed.is_number())?.clone();
        }
        Some(entry)
    };
    let rows = rows.bytes()?;
    let mut rest = &rows[..];
    while !rest.is_empty() {
        let place = table.len();
        table.push(
            entry(&value::decode(&mut rest)?)
                .with_context(|| format!("row {place} of its table lacks a size or a speed"))?,
        );
    }
    tree::sort_table(table);
    Ok(())
}

/// A map whose first field is the list of solutions.
struct Document<'a> {
    format: Format,
    output: &'a mut dyn Write,
}

impl Document<'_> {
    fn start(&mut self, fields: usize, solutions: usize) -> Result<()> {
        if self.format == Format::Yaml {
            return Ok(writeln!(self.output, "---\nsolutions:{}", if solutions == 0 { " []" } else { "" })?);
        }
        let mut start = Vec::new();
        rmp::encode::write_map_len(&mut start, fields as u32)?;
        rmp::encode::write_str(&mut start, "solutions")?;
        rmp::encode::write_array_len(&mut start, solutions as u32)?;
        Ok(self.output.write_all(&start)?)
    }

    fn solution(&mut self, record: &Value) -> Result<()> {
        self.value("- ", record)
    }

    fn field(&mut self, name: &str, value: &Value) -> Result<()> {
        if self.format == Format::MessagePack {
            self.value("", &name.into())?;
        }
        self.value(&format!("{name}: "), value)
    }

    fn value(&mut self, yaml_lead: &str, value: &Value) -> Result<()> {
        if self.format == Format::MessagePack {
            return Ok(self.output.write_all(&value::encode(value))?);
        }
        let mut text = yaml_lead.to_owned();
        yaml::flow(value, &mut text);
        Ok(writeln!(self.output, "{text}")?)
    }

    fn end(self) -> Result<()> {
        Ok(self.output.write_all(if self.format == Format::Yaml { b"...\n" } else { b"" })?)
    }
}
