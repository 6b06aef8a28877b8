//! Progress, timings and dumps around each stage of a command, all on stderr.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::panic::resume_unwind;
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish};

use super::args::Dump;
use crate::formats::Micros;

pub struct Stages<'a> {
    /// Drawn only on a terminal.
    spinner: ProgressBar,
    timings: bool,
    dumps: &'a [Dump],
}

impl<'a> Stages<'a> {
    pub fn new(timings: bool, dumps: &'a [Dump]) -> Self {
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        if !spinner.is_hidden() {
            spinner.enable_steady_tick(Duration::from_millis(120));
        }
        Self {
            spinner,
            timings,
            dumps,
        }
    }

    pub fn run<T>(&self, stage: &'static str, work: impl FnOnce() -> T) -> T {
        self.spinner.set_message(stage);
        let start = Instant::now();
        let result = work();
        if self.timings {
            self.say(format_args!(
                "{stage:<8} {:>10}",
                Micros(start.elapsed().as_secs_f64() * 1e6)
            ));
        }
        result
    }

    pub fn dump<T: Display>(&self, stage: Dump, made: impl FnOnce() -> T) {
        if self.dumps.contains(&stage) {
            self.say(format_args!(
                "// after {}\n{}",
                format!("{stage:?}").to_lowercase(),
                made()
            ));
        }
    }

    /// Clears the spinner, before anything is printed over it.
    pub fn finish(&self) {
        self.spinner.finish_and_clear();
    }

    fn say(&self, text: impl Display) {
        self.spinner
            .suspend(|| writeln!(BufWriter::new(io::stderr()), "{text}").ok());
    }
}

/// Runs `second` on a thread of its own meanwhile.
pub fn side_by_side<A, B: Send>(
    first: impl FnOnce() -> A,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    thread::scope(|scope| {
        let second = scope.spawn(second);
        let first = first();
        (
            first,
            second.join().unwrap_or_else(|panic| resume_unwind(panic)),
        )
    })
}
