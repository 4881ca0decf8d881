use serde_json::json;
use tidemark_core::Result;
use tidemark_jobs::commands::checkup::Checkup;

use crate::arguments::Tables;
use crate::output::{Output, printable, word};
use crate::session::Session;

pub async fn check(session: &Session, tables: &Tables, output: Output) -> Result<bool> {
    let mut objects = Vec::new();
    let mut all_pass = true;
    for table in session.definition.select(&tables.names)? {
        let outcome = session.driver(table).check().await;
        let error = outcome.as_ref().err().map(|error| error.for_operator());
        let status = if error.is_none() { "ok" } else { "failed" };
        all_pass &= error.is_none();
        let Checkup { guarantee, cannot_see, advice, setup, .. } = outcome.unwrap_or_default();

        output.line(printable(&format!("{}  {status}  {}", table.name, word(table.strategy))));
        let labelled =
            [("guarantee", std::slice::from_ref(&guarantee)), ("cannot see", &cannot_see), ("advice", &advice)];
        for (label, sentences) in labelled.into_iter().filter(|_| error.is_none()) {
            sentences.iter().for_each(|sentence| output.line(printable(&format!("  {label:10}  {sentence}."))));
        }
        setup.iter().for_each(|statement| output.line(printable(&format!("  {:10}  {statement};", "will run"))));
        output.problems(&table.name, &[], error.as_ref());
        objects.push(json!({
            "name": table.name,
            "status": status,
            "strategy": table.strategy,
            "guarantee": error.is_none().then_some(guarantee),
            "cannot_see": cannot_see,
            "advice": advice,
            "setup": setup,
            "error": error,
        }));
    }
    output.tables(&objects);
    Ok(all_pass)
}
