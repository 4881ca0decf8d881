use maud::{Markup, html};
use tidemark_core::run::{Outcome, Run};

use super::history::RUNS_SHOWN;
use crate::output::{moment, word};

const SLOT: usize = 10;
const HEIGHT: f64 = 60.0;
/// So that a run with nothing to show is still seen.
const LOWEST: f64 = 1.0;

/// A bar for each run, with the newest on the right. `spell` says a figure with its unit.
pub fn by_run(title: &str, runs: &[Run], figure: impl Fn(&Run) -> f64, spell: impl Fn(f64) -> String) -> Markup {
    let highest = runs.iter().map(&figure).fold(0.0, f64::max);
    let slots = runs.len().clamp(12, RUNS_SHOWN);
    html! {
        figure {
            figcaption { (title) span { "at most " (spell(highest)) } }
            svg.bars viewBox={"0 0 " (slots * SLOT) " " (HEIGHT)} preserveAspectRatio="none" role="img" aria-label=(title) {
                @for (place, run) in runs.iter().enumerate() {
                    @let is_failed = run.outcome == Outcome::Failed;
                    @let height = if is_failed { HEIGHT } else { (figure(run) / highest.max(f64::EPSILON) * HEIGHT).max(LOWEST) };
                    rect.failed[is_failed] x=((slots - runs.len() + place) * SLOT + 1) width=(SLOT - 2)
                        y=(format!("{:.1}", HEIGHT - height)) height=(format!("{height:.1}")) {
                        title { "Run " (run.number) ", " (moment(Some(run.started_at))) ", " (word(run.outcome)) ": " (spell(figure(run))) }
                    }
                }
            }
        }
    }
}
