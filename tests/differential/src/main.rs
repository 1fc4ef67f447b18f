//! The command line.

use std::{ops::Range, process::ExitCode};

use differential::{Options, Report, Result, generate, run, run_cases};

const USAGE: &str = "\
Compare `wavekiln lib` with one plain compile for each source; exit 1 if they differ

Usage: differential --wavekiln PATH (--seeds FROM..TO | --cases) [OPTION...] [-- WAVEKILN_OPTION...]
       differential --show SEED

  --seeds FROM..TO   Generated sets, without TO; a single seed also works
  --feature START    Of those, only the sets with a feature whose name starts so
  --cases            The fixed sets
  --jobs N           Sets to compare at once [default: 1]
  --plain-cache DIR  Keep the plain side's results there
  --plain-only       Run only the plain side, which needs no `--wavekiln`
  --first            Stop at the first difference
  --keep DIR         Write the sets that differ there
  --verbose          Print every set's result and ways
  --show SEED        Print a set";

enum Task {
    Help,
    Show(u64),
    Seeds(Range<u64>),
    Cases,
}

struct Arguments {
    task: Task,
    options: Options,
    feature: String,
    plain_only: bool,
    verbose: bool,
}

fn main() -> ExitCode {
    parse().and_then(execute).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::from(2)
    })
}

fn execute(Arguments { task, mut options, feature, plain_only, verbose }: Arguments) -> Result<ExitCode> {
    if plain_only {
        options.wavekiln = None;
    }
    let print = |report: &Report| {
        if verbose || report.outcome.difference.is_some() || report.is_miswritten() {
            println!("{report}");
        }
    };
    let totals = match task {
        Task::Help => {
            println!("{USAGE}");
            return Ok(ExitCode::SUCCESS);
        }
        Task::Show(seed) => {
            print!("{}", generate(seed));
            return Ok(ExitCode::SUCCESS);
        }
        _ if options.wavekiln.is_none() && !plain_only => return Err("`--wavekiln` is missing".into()),
        Task::Seeds(seeds) => {
            let sets = seeds.map(|seed| (seed.to_string(), generate(seed)));
            run(
                sets.filter(|(_, set)| set.features.iter().any(|it| it.starts_with(&feature))),
                &options,
                print,
            )?
        }
        Task::Cases => run_cases(&options, print)?,
    };
    println!("{totals}");
    Ok(if totals.differences.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn parse() -> Result<Arguments> {
    let (mut task, mut options, mut plain_only, mut verbose) = (None, Options::default(), false, false);
    let mut feature = String::new();
    let mut words = std::env::args().skip(1);
    while let Some(word) = words.next() {
        let mut value = || words.next().ok_or(format!("`{word}` needs a value"));
        match word.as_str() {
            "--wavekiln" => options.wavekiln = Some(value()?.into()),
            "--seeds" => task = Some(Task::Seeds(seeds(&value()?)?)),
            "--feature" => feature = value()?,
            "--cases" => task = Some(Task::Cases),
            "--show" => task = Some(Task::Show(number(&value()?)?)),
            "--help" | "-h" => task = Some(Task::Help),
            "--jobs" => options.jobs = number(&value()?)? as usize,
            "--plain-cache" => options.plain_cache = Some(value()?.into()),
            "--plain-only" => plain_only = true,
            "--first" => options.stop_at_first = true,
            "--keep" => options.keep = Some(value()?.into()),
            "--verbose" => verbose = true,
            "--" => options.arguments.extend(&mut words),
            _ => return Err(format!("unknown option `{word}`; see `--help`").into()),
        }
    }
    let task = task.ok_or("give `--seeds`, `--cases` or `--show`; see `--help`")?;
    Ok(Arguments { task, options, feature, plain_only, verbose })
}

fn seeds(text: &str) -> Result<Range<u64>> {
    match text.split_once("..") {
        Some((from, to)) => Ok(number(from)?..number(to)?),
        None => number(text).map(|seed| seed..seed.saturating_add(1)),
    }
}

fn number(text: &str) -> Result<u64> {
    text.parse().map_err(|_| format!("`{text}` is not a number").into())
}
