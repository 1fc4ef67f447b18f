use std::path::PathBuf;

use engine::{Blob, Result, Roots};

#[derive(Clone, Debug)]
pub enum Source {
    File(PathBuf),
    Generated { file_name: String, text: String },
}

impl Source {
    /// What the compiler calls it, and the file to give the compiler if it is generated.
    pub fn place(&self, roots: &Roots) -> Result<(String, Option<(String, Blob)>)> {
        Ok(match self {
            Self::File(path) => (roots.rooted(path)?, None),
            Self::Generated { file_name, text } => {
                (file_name.clone(), Some((file_name.clone(), Blob::new(text.as_str()))))
            }
        })
    }
}
