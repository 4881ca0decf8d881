use serde_json::json;
use tidemark_core::Result;

use crate::arguments::DeadLetterCommand;
use crate::output::{Output, count, moment};
use crate::session::{connect_to_stack, required_stack};

pub async fn dead_letters(stack: Option<&str>, command: DeadLetterCommand, output: Output) -> Result<bool> {
    let (_, _, queues) = connect_to_stack(required_stack(stack)?).await?;
    match command {
        DeadLetterCommand::List { limit } => {
            let letters = queues.list(limit).await?;
            if letters.is_empty() {
                output.line("There are no dead letters.");
            } else {
                let rows = letters.iter().map(|it| vec![it.queue.to_owned(), moment(it.sent_at), it.about.join(", ")]);
                output.grid(&["QUEUE", "SENT", "ABOUT"], rows);
            }
            output.object(&json!({"dead_letters": letters}));
        }
        DeadLetterCommand::Redrive { limit } => {
            let (sent, dropped) = queues.redrive(limit).await?;
            output.line(format!("Sent {} again, and dropped {dropped}.", count(sent, "dead letter")));
            output.object(&json!({"sent": sent, "dropped": dropped}));
        }
    }
    Ok(true)
}
