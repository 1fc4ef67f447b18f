//! Reads the text files that users write by hand.

use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Without a byte-order mark, and with a line feed at each line's end.
pub fn read(path: &Path, max_megabytes: u64) -> Result<String> {
    let name = path.display();
    ensure!(path.is_file(), "there is no file `{name}`; check its path");
    ensure!(
        fs_err::metadata(path)?.len() <= max_megabytes << 20,
        "`{name}` is past the limit of {max_megabytes} MB"
    );
    let text = String::from_utf8(fs_err::read(path)?).ok().filter(|text| !text.contains('\0'));
    let text = text.with_context(|| format!("`{name}` is not UTF-8; save it in that encoding"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
