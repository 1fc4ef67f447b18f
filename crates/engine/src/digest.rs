use std::{fmt, io, str::FromStr};

use sha2::{Digest as _, Sha256};

/// Names content as the Remote Execution API does: by its SHA-256 and its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest {
    pub hash: [u8; 32],
    pub size: u64,
}

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        Self { hash: Sha256::digest(bytes).into(), size: bytes.len() as u64 }
    }

    pub(crate) fn of_reader(reader: impl io::Read) -> io::Result<Self> {
        let mut hasher = Sha256::new();
        let size = io::copy(&mut io::BufReader::with_capacity(1 << 16, reader), &mut hasher)?;
        Ok(Self { hash: hasher.finalize().into(), size })
    }

    pub fn hex(&self) -> String {
        hex::encode(self.hash)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.hex(), self.size)
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const MALFORMED: &str = "malformed digest";
        let (digits, size) = text.split_once('/').ok_or(MALFORMED)?;
        let mut hash = [0; 32];
        hex::decode_to_slice(digits, &mut hash).or(Err(MALFORMED))?;
        Ok(Self { hash, size: size.parse().or(Err(MALFORMED))? })
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
