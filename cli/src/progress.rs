//! Shows that long work is getting on: a bar on a terminal, and elsewhere a plain line now and then.

use std::io::IsTerminal;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tidemark_jobs::Meter;
use tokio::time::{Instant, timeout};

use crate::output::{Output, count, printable};

const FRAME: Duration = Duration::from_millis(200);
const BETWEEN_LINES: Duration = Duration::from_secs(10);
const WITH_AN_END: &str = "{msg} {wide_bar} {human_pos} of about {human_len} rows, {elapsed}";
const WITHOUT: &str = "{msg} {spinner} {human_pos} rows, {elapsed}";

pub async fn watch<T>(label: &str, meter: &Meter, output: Output, work: impl Future<Output = T>) -> T {
    let label = printable(label);
    let is_terminal = std::io::stderr().is_terminal();
    [&meter.rows_read, &meter.rows_expected].iter().for_each(|figure| figure.store(0, Ordering::Relaxed));
    let mut work = pin!(work);
    let mut last_line = Instant::now();
    let bar = ProgressBar::no_length().with_message(label.clone());
    loop {
        if let Ok(outcome) = timeout(FRAME, &mut work).await {
            bar.finish_and_clear();
            return outcome;
        }
        let [read, expected] = [&meter.rows_read, &meter.rows_expected].map(|figure| figure.load(Ordering::Relaxed));
        if is_terminal {
            let template = if expected > 0 { WITH_AN_END } else { WITHOUT };
            ProgressStyle::with_template(template).into_iter().for_each(|style| bar.set_style(style));
            bar.set_length(expected.max(read));
            bar.set_position(read);
        } else if last_line.elapsed() >= BETWEEN_LINES {
            output.note(format!("{label}: {} read so far", count(read, "row")));
            last_line = Instant::now();
        }
    }
}
