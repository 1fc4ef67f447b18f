use std::{collections::BTreeMap, path::Path, sync::Arc};

use crate::{Blob, Error, Result};

/// One command, in the shape that the Remote Execution API gives it.
///
/// It runs in a private folder that holds its inputs and a link to each of the [`crate::Roots`], so its arguments
/// are the same wherever the trees are.
#[derive(Clone, Default)]
pub struct Action {
    /// What sort of work this is, such as `link`. Actions of one kind share what is learnt about memory.
    pub kind: &'static str,
    /// What it works on. With `kind` it names the action in messages and in the history.
    pub subject: String,
    pub args: Vec<String>,
    /// The whole environment.
    pub env: BTreeMap<String, String>,
    /// Files placed in the private folder.
    pub inputs: BTreeMap<String, Blob>,
    /// Files read in place that are known beforehand, the program among them, in rooted form.
    pub reads: Vec<String>,
    /// Files in the private folder. A name that ends in `/` stands for every file in that folder.
    pub outputs: Vec<String>,
    /// How the names end of outputs that are compressed with zstd where they are made.
    pub packed: Option<&'static str>,
    /// How the names end of outputs that only other actions read. A remote executor keeps those.
    pub intermediate: Option<&'static str>,
    /// Used until the history has a measurement.
    pub estimate: Cost,
    /// It makes and frees small objects all the time, as LLVM's passes do. It then gets mimalloc, which saves a
    /// tenth of its time and takes a tenth more memory.
    pub allocates_much: bool,
    /// One of `inputs`: a shared library for the loader to put in front of the program's own.
    pub preload: Option<&'static str>,
    /// Given the private folder after a successful run, tells what else the command looked at.
    pub discover: Option<Arc<Discover>>,
    pub placement: Placement,
}

/// Where an action can run. Another machine must be sent all that the command will read.
#[derive(Clone, Copy, Default)]
pub enum Placement {
    /// It reads only its `inputs` and `reads`. With [`Action::discover`], this means [`Self::Here`].
    #[default]
    Anywhere,
    /// The function makes it a quick command that looks at the same files.
    AfterScan(fn(&mut Action)),
    Here,
}

pub type Discover = dyn Fn(&Path) -> Result<Discovered> + Send + Sync;

impl Action {
    pub fn label(&self) -> String {
        format!("{} {}", self.kind, self.subject)
    }
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Cost {
    pub seconds: f64,
    pub memory: u64,
}

impl Cost {
    pub const fn new(seconds: f64, megabytes: u64) -> Self {
        Self { seconds, memory: megabytes << 20 }
    }
}

/// What a command turned out to depend on. Paths are as the command saw them.
#[derive(Debug, Default)]
pub struct Discovered {
    pub read: Vec<String>,
    /// Places where it looked for a file. Only whether one is there counts.
    pub probed: Vec<String>,
    /// Folders whose list of names it used.
    pub listed: Vec<String>,
    /// It depends on something that no key can hold, such as the time of day, and must not be cached.
    pub volatile: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Outputs {
    pub files: BTreeMap<String, Blob>,
    /// What the commands printed, with paths in rooted form.
    pub log: String,
    /// The result came from the cache.
    pub cached: bool,
}

impl Outputs {
    pub fn from_files<N: Into<String>>(files: impl IntoIterator<Item = (N, Blob)>) -> Self {
        Self { files: files.into_iter().map(|(name, blob)| (name.into(), blob)).collect(), ..Self::default() }
    }

    pub fn file(&self, name: &str) -> Result<&Blob> {
        let missing = || Error::MissingOutput { label: "a step".to_owned(), output: name.to_owned() };
        self.files.get(name).ok_or_else(missing)
    }
}
