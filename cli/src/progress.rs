//! Shows that long work is getting on: a bar on a terminal, and elsewhere a plain line now and then.

use std::io::IsTerminal;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tidemark_core::definition::Table;
use tidemark_jobs::Meter;
use tokio::time::{Instant, timeout};

use crate::output::{Output, count, printable};

const FRAME: Duration = Duration::from_millis(200);
const BETWEEN_LINES: Duration = Duration::from_secs(10);
const WITH_AN_END: &str = "{msg} {wide_bar} {human_pos} of about {human_len} rows, {elapsed}";
const WITHOUT_AN_END: &str = "{msg} {spinner} {human_pos} rows, {elapsed}";

pub struct Progress<'a> {
    label: String,
    meter: &'a Meter,
    /// With none, nothing is shown.
    output: Option<Output>,
    /// How many tables there are, and how many of them are done.
    tables: usize,
    done: usize,
    bar: ProgressBar,
    last_frame: Instant,
    last_line: Instant,
}

impl<'a> Progress<'a> {
    pub fn new(tables: &[&Table], meter: &'a Meter, output: Output) -> Self {
        meter.rows_read.store(0, Ordering::Relaxed);
        meter.rows_expected.store(0, Ordering::Relaxed);
        let label = tables.first().map(|table| printable(&table.name)).unwrap_or_default();
        let mut progress = Self::hidden(meter);
        progress.label = label;
        progress.output = Some(output);
        progress.tables = tables.len();
        progress
    }

    pub fn hidden(meter: &'a Meter) -> Self {
        Self {
            label: String::new(),
            meter,
            output: None,
            tables: 0,
            done: 0,
            bar: ProgressBar::no_length(),
            last_frame: Instant::now(),
            last_line: Instant::now(),
        }
    }

    pub fn finish_table(&mut self) {
        self.done += 1;
    }

    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            if self.last_frame.elapsed() >= FRAME {
                self.show();
            }
            if let Ok(outcome) = timeout(FRAME, &mut work).await {
                return outcome;
            }
        }
    }

    fn show(&mut self) {
        self.last_frame = Instant::now();
        let Some(output) = self.output else { return };
        let read = self.meter.rows_read.load(Ordering::Relaxed);
        let expected = self.meter.rows_expected.load(Ordering::Relaxed);
        let label =
            if self.tables > 1 { format!("{} of {} tables", self.done, self.tables) } else { self.label.clone() };
        if std::io::stderr().is_terminal() {
            let template = if expected > 0 && self.tables == 1 { WITH_AN_END } else { WITHOUT_AN_END };
            ProgressStyle::with_template(template).into_iter().for_each(|style| self.bar.set_style(style));
            self.bar.set_message(label);
            self.bar.set_length(expected.max(read));
            self.bar.set_position(read);
        } else if self.last_line.elapsed() >= BETWEEN_LINES {
            output.note(format!("{label}: {} read so far", count(read, "row")));
            self.last_line = Instant::now();
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
