//! The list of problem sizes: a CSV file with a column for each of the programs' flags.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::{IndexMap, IndexSet};

use crate::{names::is_identifier, text_file};

const MAX_MEGABYTES: u64 = 4;

/// Sizes by column, in the file's order.
pub type Problem = IndexMap<String, i64>;

pub fn load(path: &Path) -> Result<Vec<Problem>> {
    parse(&text_file::read(path, MAX_MEGABYTES)?)
        .with_context(|| format!("`{}` is not a list of problems", path.display()))
}

/// A spreadsheet's errors, such as `#N/A` and `#REF!`, are not.
fn is_comment(line: &str) -> bool {
    let first = line.split([',', ';', '\t']).next().unwrap_or_default();
    first.starts_with('#') && (first.contains(' ') || !(first == "#N/A" || first.ends_with(['!', '?'])))
}

fn parse(text: &str) -> Result<Vec<Problem>> {
    // Names and whole numbers have none of these, so each can only be a separator.
    let lines = text.lines().map(|line| if is_comment(line) { "," } else { line });
    let text = lines.map(|line| line.replace([';', '\t'], ",") + "\n").collect::<String>();
    let mut reader = csv::ReaderBuilder::new();
    reader.has_headers(false).flexible(true).trim(csv::Trim::All);
    let mut rows = Vec::new();
    for record in reader.from_reader(text.as_bytes()).into_records() {
        let record = record?;
        let mut cells = Vec::from_iter(record.iter().map(|cell| cell.trim_matches('"').to_owned()));
        // A spreadsheet pads rows, and Excel may start with its separator.
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
        if !cells.is_empty() && cells != ["sep="] {
            rows.push((record.position().map_or(0, csv::Position::line), cells));
        }
    }
    let ((_, columns), rows) =
        rows.split_first().context("it is empty; write a header such as `m,n,k`, and rows")?;
    let columns = Vec::from_iter(columns.iter().map(|column| column.to_lowercase()));
    for (place, column) in columns.iter().enumerate() {
        ensure!(
            is_identifier(column),
            "its first line must name the columns, as `m,n,k` does, and has `{column}`"
        );
        ensure!(!columns[..place].contains(column), "it has two columns `{column}`; remove one");
    }
    ensure!(!rows.is_empty(), "it has only a header; add a row for each problem");
    let sizes = |(line, cells): &(u64, Vec<String>)| {
        ensure!(
            cells.len() == columns.len(),
            "line {line} has {} values for {} columns",
            cells.len(),
            columns.len()
        );
        let size = |cell: &String| {
            // A data frame with a gap anywhere writes its whole numbers so.
            cell.strip_suffix(".0")
                .unwrap_or(cell)
                .parse()
                .map_err(|_| anyhow!("line {line} has `{cell}`; write a whole number in digits"))
        };
        cells.iter().map(size).collect::<Result<Vec<i64>>>()
    };
    let distinct = rows.iter().map(sizes).collect::<Result<IndexSet<_>>>()?;
    Ok(distinct.into_iter().map(|sizes| columns.iter().cloned().zip(sizes).collect()).collect())
}

pub fn describe(problem: &Problem) -> String {
    Vec::from_iter(problem.iter().map(|(column, size)| format!("{column}={size}"))).join(" ")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_could_be_misread_is_refused() {
        for (text, said) in [
            ("n\n1,024", "2 values for 1"),
            ("m,n\n\"1,024\",2", "whole number"),
            ("n\n1.024", "line 2"),
            ("# sizes\nm,n\n#1,2\n#N/A,2\n3,4", "line 4 has `#N/A`"),
            ("8\n9", "name the columns"),
            ("n,N\n1,2", "two columns"),
        ] {
            assert!(parse(text).unwrap_err().to_string().contains(said), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn every_way_of_saving_gives_the_same_problems(m: i64, n: i64, separator in "[,;\t]", quote in "\"?", pad in "(,,)?", point in "(\\.0)?") {
            let text = format!("# sizes\nM{separator} {quote}n{quote}{pad}\n\n{quote}{m}{quote}{separator}{n}{point} {pad}\n{pad}");
            prop_assert_eq!(describe(&parse(&text).unwrap()[0]), format!("m={m} n={n}"));
        }
    }
}
