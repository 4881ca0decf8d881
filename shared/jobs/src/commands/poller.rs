use std::time::Duration;

use tidemark_core::Result;
use tidemark_core::ports::{Job, Task};
use tidemark_runtime::Context;
use tokio::time::{Instant, sleep};

use super::remote::{GIVE_UP_AFTER, no_answer};

const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// A task that has shown no effect for this long is sent again.
pub const RESEND_AFTER: Duration = Duration::from_secs(60);

/// Queues a job on a stack, and again while nothing comes of it.
pub struct Poller<'a> {
    context: &'a Context,
    message: (Job, Task),
    started: Instant,
    sent: Option<Instant>,
}

impl<'a> Poller<'a> {
    pub fn new(context: &'a Context, message: (Job, Task), is_on_its_way: bool) -> Self {
        Self { context, message, started: Instant::now(), sent: is_on_its_way.then(Instant::now) }
    }

    pub fn has_waited(&self, span: Duration) -> bool {
        self.started.elapsed() > span
    }

    pub async fn wait(&mut self, may_send: bool) -> Result<()> {
        if self.has_waited(GIVE_UP_AFTER) {
            return Err(no_answer());
        }
        if may_send && self.sent.is_none_or(|sent| sent.elapsed() > RESEND_AFTER) {
            let (job, task) = self.message.clone();
            self.context.queue.send(job, &Task { run_id: Some(self.context.run_id.clone()), ..task }).await?;
            self.sent = Some(Instant::now());
        }
        sleep(POLL_INTERVAL).await;
        Ok(())
    }
}
