//! Choosing logic files, and taking each apart into pieces that later steps load separately.

use std::path::{Path, PathBuf};

use crate::own_key;
use anyhow::{Context, Result, bail, ensure};
use engine::{Blob, Cost, Digest, Outputs, Task};
use rmpv::Value;
use serde::{Deserialize, Serialize};

use crate::adapter::Description;
use crate::value::{self, field, field_mut, take, text_field};
use crate::yaml;

/// What a logic file for all processors gives as its architecture, and has in its name.
pub(crate) const FALLBACK: &str = "fallback";
const FALLBACK_CODE_NAME: &str = "hip";

/// About ten times rocBLAS's largest.
const MAX_FILE_SIZE: u64 = 256 << 20;

/// Fields that say where a solution stands and how fast it is. The kernel writer never sees them.
const LABELS: [&str; 5] = ["SolutionIndex", "SolutionNameMin", "KernelNameMin", "Ideals", "LinearModel"];

/// Places in the list form.
const ARCHITECTURE: usize = 2;
const PROBLEM_TYPE: usize = 4;
const SOLUTIONS: usize = 5;
const TABLE: usize = 7;
const REQUIRED_FIELDS: usize = 9;

/// The files whose names hold one of `code_names` or mark them as fallbacks, in order of path.
pub(crate) fn choose(
    task: &Task,
    folder: &Path,
    code_names: &[&str],
    tensile: &Description,
    lazy: bool,
) -> Result<Vec<PathBuf>> {
    ensure!(
        folder.is_dir(),
        "the logic folder `{}` does not exist; give the folder of logic files first",
        folder.display()
    );
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let path = entry?.into_path();
        if path.is_dir() {
            task.engine().note_input(&path)?;
        }
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let is_logic =
            tensile.extensions.iter().any(|known| path.extension().is_some_and(|found| found == &**known));
        let wanted = code_names.iter().chain([&FALLBACK_CODE_NAME]).any(|name| stem.contains(name));
        let lazy_only =
            tensile.lazy_only_folder.as_ref().is_some_and(|part| path.to_string_lossy().contains(part));
        if is_logic && wanted && (lazy || !lazy_only) && !path.is_dir() {
            files.push(path);
        }
    }
    Ok(files)
}

pub(crate) struct Logic {
    pub path: PathBuf,
    /// A processor, or [`FALLBACK`].
    pub architecture: String,
    pub solutions: Vec<Entry>,
    /// The document without its solutions and its table, as the adapter takes it.
    pub header: Blob,
    /// The solutions, one after another.
    pub bodies: Blob,
    /// The rows of sizes, one after another.
    pub table: Blob,
    kernel_header: Value,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    start: u64,
    length: usize,
    /// Of all that the kernel writer is given.
    pub content: Digest,
}

#[derive(Serialize, Deserialize)]
struct Index {
    architecture: String,
    solutions: Vec<Entry>,
    kernel_header: Value,
}

impl Logic {
    pub fn load(task: &Task, path: &Path) -> Result<Self> {
        Self::try_load(task, path).with_context(|| format!("cannot read the logic file `{}`", path.display()))
    }

    fn try_load(task: &Task, path: &Path) -> Result<Self> {
        let size = fs_err::metadata(path)?.len();
        ensure!(size <= MAX_FILE_SIZE, "it is larger than {} MiB; split it", MAX_FILE_SIZE >> 20);
        let digest = task.digest(&task.engine().roots().rooted(path)?)?;
        let key = own_key(task, "tensile logic")?.private().with("the file", digest);
        let label = format!("parse {}", path.display());
        let pieces = task.memo(Some(&label), &key, |task| {
            task.compute(&label, Cost { seconds: size as f64 / 2e7, memory: size * 10 }, || {
                let bytes = fs_err::read(path)?;
                ensure!(Digest::of(&bytes) == digest, "it changed during the build; run the build again");
                split(yaml::read(&bytes)?)
            })?
        })?;
        let Index { architecture, solutions, kernel_header } =
            rmp_serde::from_slice(&pieces.file("index")?.bytes()?)?;
        let [header, bodies, table] = ["header", "bodies", "table"].map(|name| pieces.file(name).cloned());
        let path = path.to_owned();
        Ok(Self {
            path,
            architecture,
            solutions,
            header: header?,
            bodies: bodies?,
            table: table?,
            kernel_header,
        })
    }

    /// The header and the solution from which the adapter writes a kernel.
    pub fn kernel_input(&self, position: usize) -> Result<[Value; 2]> {
        let Entry { start, length, .. } = self.solutions[position];
        let mut bytes = vec![0; length];
        self.bodies.read_at(start, &mut bytes)?;
        Ok([self.kernel_header.clone(), without_labels(value::decode(&mut &bytes[..])?)])
    }

    /// Names a solution in a message.
    pub fn place_of(&self, position: usize) -> String {
        format!("solution {position} of `{}`", self.path.display())
    }
}

fn split(mut document: Value) -> Result<Outputs> {
    let Parts { architecture, problem_type, slot, solutions, table } = Parts::take_from(&mut document)?;
    let minimal = value::map([
        ("MinimumRequiredVersion", "4.0.0".into()),
        ("ScheduleName", "".into()),
        ("ArchitectureName", architecture.as_str().into()),
        ("ProblemType", problem_type),
    ]);
    let kernel_header = value::map([("document", minimal), ("slot", "Solutions".into())]);
    let header_bytes = value::encode(&kernel_header);

    let mut rows = Vec::new();
    for (place, row) in table.iter().enumerate() {
        let count = solutions.len();
        let Some(Row { solution, .. }) = Row::of(row) else {
            bail!("row {place} of its table is not of the form `[[size, ...], [solution, speed]]`");
        };
        ensure!(
            solution < count,
            "row {place} of its table names solution {solution}, but it has only {count}"
        );
        value::append(row, &mut rows);
    }
    let (mut bodies, mut entries) = (Vec::new(), Vec::new());
    for (position, solution) in solutions.into_iter().enumerate() {
        ensure!(solution.is_map(), "solution {position} is not a map of parameters");
        // Tensile finds such a kernel by its name, which depends on every other solution in the build.
        ensure!(
            field(&solution, "ReplacementKernel")
                .is_none_or(|flag| flag.as_bool() != Some(true) && flag.as_u64() != Some(1)),
            "solution {position} sets `ReplacementKernel`, which is not supported; use `CustomKernelName`"
        );
        let start = bodies.len();
        value::append(&solution, &mut bodies);
        let mut content = header_bytes.clone();
        value::append(&without_labels(solution), &mut content);
        entries.push(Entry {
            start: start as u64,
            length: bodies.len() - start,
            content: Digest::of(content),
        });
    }
    let index = rmp_serde::to_vec(&Index { architecture, solutions: entries, kernel_header })?;
    let header = value::encode(&value::map([("document", document), ("slot", slot)]));
    let pieces = [("index", index), ("header", header), ("bodies", bodies), ("table", rows)];
    Ok(Outputs::from_files(pieces.map(|(name, bytes)| (name, Blob::new(bytes)))))
}

fn without_labels(mut solution: Value) -> Value {
    if let Value::Map(fields) = &mut solution {
        fields.retain(|(key, _)| !key.as_str().is_some_and(|key| LABELS.contains(&key)));
    }
    solution
}

/// A row of a table: a problem's sizes, and the solution that was fastest for them.
pub(crate) struct Row<'a> {
    pub sizes: &'a [Value],
    pub solution: usize,
    pub speed: Option<&'a Value>,
}

impl<'a> Row<'a> {
    pub fn of(row: &'a Value) -> Option<Self> {
        let [sizes, choice, ..] = row.as_array()?.as_slice() else { return None };
        let (sizes, choice) = (sizes.as_array()?, choice.as_array()?);
        let solution = choice.first()?.as_u64()?.try_into().ok()?;
        sizes.iter().all(Value::is_i64).then_some(Self { sizes, solution, speed: choice.get(1) })
    }
}

struct Parts {
    architecture: String,
    problem_type: Value,
    /// The index or the key of the solutions.
    slot: Value,
    solutions: Vec<Value>,
    table: Vec<Value>,
}

impl Parts {
    /// Leaves one row in the table, whose sizes are their own places. Tensile's catalog then shows which sizes it uses.
    fn take_from(document: &mut Value) -> Result<Self> {
        let (architecture, problem_type, slot, solutions, table) = match document {
            Value::Array(fields) if fields.len() >= REQUIRED_FIELDS => {
                let architecture = &fields[ARCHITECTURE];
                let architecture = architecture.as_str().or_else(|| text_field(architecture, "Architecture"));
                let (architecture, solutions) =
                    (architecture.map(str::to_owned), take(&mut fields[SOLUTIONS]));
                (
                    architecture,
                    fields[PROBLEM_TYPE].clone(),
                    SOLUTIONS.into(),
                    solutions,
                    fields.get_mut(TABLE),
                )
            }
            Value::Map(_) => (
                text_field(document, "ArchitectureName").map(str::to_owned),
                field(document, "ProblemType").cloned().unwrap_or(Value::Nil),
                "Solutions".into(),
                field_mut(document, "Solutions").map_or(Value::Nil, take),
                field_mut(document, "Library").and_then(|library| field_mut(library, "table")),
            ),
            _ => bail!(
                "it is neither a list of {REQUIRED_FIELDS} or more fields nor a map; move it out of the logic folder"
            ),
        };
        let architecture = architecture.context("it names no architecture")?;
        ensure!(problem_type.is_map(), "it has no problem type");
        let Value::Array(solutions) = solutions else { bail!("it has no list of solutions") };
        let sample = Value::Array(vec![(0..32).collect(), Value::Array(vec![0.into(), 0.into()])]);
        let table = match table {
            Some(Value::Array(rows)) => {
                std::mem::replace(rows, solutions.first().map(|_| sample).into_iter().collect())
            }
            Some(_) => bail!("its table of sizes is not a list"),
            None => Vec::new(),
        };
        Ok(Self { architecture, problem_type, slot, solutions, table })
    }
}
