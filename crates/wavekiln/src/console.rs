//! What the user sees of a running build: a bar with an estimate on a terminal, and plain lines elsewhere.

use std::{
    collections::HashSet,
    io::{IsTerminal, Write},
    sync::{Mutex, mpsc},
    time::Duration,
};

use engine::{Digest, Engine, Event};
use indicatif::{ProgressBar, ProgressStyle};

use crate::size;

/// Writes a line to stderr. A closed stderr is no reason to stop a build.
pub fn print(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", line.trim_end());
}

pub fn error_text(message: &str) -> String {
    let hint = "\nhint: make room, as `wavekiln cache prune` does, or set WAVEKILN_CACHE to a folder on another disk";
    format!("error: {message}{}", if message.contains(engine::DISK_IS_FULL) { hint } else { "" })
}

pub struct Console {
    /// Only on a terminal, while goals are being worked on.
    bar: Mutex<Option<ProgressBar>>,
    shown: Mutex<HashSet<Digest>>,
    /// Say nothing about progress, as a compiler does.
    quiet: bool,
}

/// Shorter actions get no line of their own.
const NOTABLE_SECONDS: f64 = 3.0;
const BAR_STEPS: u64 = 1000;

impl Console {
    pub fn new(quiet: bool) -> Self {
        Self { bar: Mutex::default(), shown: Mutex::default(), quiet }
    }

    pub fn line(&self, line: &str) {
        match self.bar() {
            Some(bar) => bar.suspend(|| print(line)),
            None => print(line),
        }
    }

    /// For warnings and errors, which every batch and pass would repeat for a shared header.
    pub fn line_once(&self, text: &str) {
        if !text.is_empty() && self.shown.lock().is_ok_and(|mut shown| shown.insert(Digest::of(text))) {
            self.line(text);
        }
    }

    pub fn on_event(&self, event: Event) {
        match event {
            Event::Explanation { label, reason } => self.line(&format!("explain: {label}: {reason}")),
            Event::Warning(warning) => self.line_once(&format!("warning: {warning}")),
            _ if self.quiet || self.bar().is_some() => {}
            Event::ActionRan { label, cost } if cost.seconds >= NOTABLE_SECONDS => {
                print(&format!("{label}: {}, {}", duration(cost.seconds), size::show(cost.memory)));
            }
            Event::ActionRan { .. } => {}
            Event::GoalBuilt { label, units_done, units } => {
                print(&format!("[{units_done}/{units}] built {label}"))
            }
        }
    }

    /// Shows the engine's progress while `work` runs.
    pub fn with_progress<R>(&self, engine: &Engine, work: impl FnOnce() -> R) -> R {
        if self.quiet
            || !std::io::stderr().is_terminal()
            || std::env::var("TERM").is_ok_and(|term| term == "dumb")
        {
            return work();
        }
        let style = ProgressStyle::with_template("{bar:24} {percent:>3}% {prefix}  {wide_msg}")
            .map(|style| style.progress_chars("=> "));
        let bar =
            ProgressBar::new(BAR_STEPS).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        self.set_bar(Some(bar.clone()));
        let (running, ended) = mpsc::channel::<()>();
        let result = std::thread::scope(|scope| {
            let bar = &bar;
            scope.spawn(move || {
                while ended.recv_timeout(Duration::from_millis(200)) == Err(mpsc::RecvTimeoutError::Timeout) {
                    let now = engine.progress();
                    bar.set_position(bar.position().max((now.fraction * BAR_STEPS as f64) as u64));
                    bar.set_prefix(format!(
                        "{}/{}, about {} left",
                        now.units_done,
                        now.units,
                        duration(now.seconds_left.ceil())
                    ));
                    bar.set_message(now.running.into_iter().next().unwrap_or_default());
                }
            });
            let _running = running;
            work()
        });
        self.set_bar(None);
        bar.finish_and_clear();
        result
    }

    fn bar(&self) -> Option<ProgressBar> {
        self.bar.lock().ok()?.clone()
    }

    fn set_bar(&self, new: Option<ProgressBar>) {
        if let Ok(mut bar) = self.bar.lock() {
            *bar = new;
        }
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        _ if seconds < 10.0 && seconds.fract() != 0.0 => format!("{seconds:.2} s"),
        whole @ ..120 => format!("{whole} s"),
        whole @ ..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}

/// `1 kernel`, `2 kernels`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
