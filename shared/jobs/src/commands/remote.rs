//! An operator's requests that need the source. On a stack the extractor carries them out, since only it may reach that.
//!
//! A request lies in the lake and the task only names it, so an event by itself cannot send the function anywhere.

use std::path::Path;
use std::time::Duration;

use futures::FutureExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidemark_core::comparison::ComparisonPlan;
use tidemark_core::definition::Definition;
use tidemark_core::ports::{Connector, Job, Task, TaskKind, is_id, unique_id};
use tidemark_core::{Error, Result, TableId, layout, stored};
use tidemark_lake::discard;
use tidemark_runtime::{Budget, Context, inventory};
use tokio::time::{Instant, sleep};

use super::discover::{discover, preview_definition};
use super::plan::plan;
use super::{check, survey};
use crate::run::log::{open_log, unpublish};
use crate::sync::query::Extractor;

const POLL_INTERVAL: Duration = Duration::from_millis(300);
/// Longer than any invocation, with its wait in the queue.
pub const GIVE_UP_AFTER: Duration = Duration::from_secs(20 * 60);
const REMEDY: &str = "Run the command again.";

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "errand", rename_all = "snake_case")]
pub enum RemoteRequest {
    Check {
        table: String,
    },
    Verify {
        table: String,
        repair: bool,
        /// Whether the command goes on with a comparison that one invocation has not finished, as earlier releases do not.
        #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
        resumes: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        plan: Option<Box<ComparisonPlan>>,
    },
    DropLog {
        source: String,
    },
    CountTables {
        source: String,
    },
    Survey {
        url: String,
        secret: Option<String>,
    },
    Discover {
        sources: Vec<String>,
        stores: bool,
    },
    Plan {
        /// One that has not been applied, as [`Definition::resolved_text`] gives it.
        definition: Option<String>,
        tables: Vec<String>,
    },
    Unpublish {
        source: String,
        table: TableId,
        relations: Vec<String>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    result: Value,
    error: Option<String>,
}

pub fn no_answer() -> Error {
    Error::transient("the stack did not answer").remedy("See its logs, and `tidemark dead-letters list`.")
}

impl RemoteRequest {
    /// In this process if it reaches the sources `here`, and else through the stack.
    pub async fn carry_out<T: DeserializeOwned>(
        &self,
        context: &Context,
        here: Option<(&dyn Connector, &Definition)>,
    ) -> Result<T> {
        let budget =
            Budget::new(context, None).with_lease_until(context.command_lease().map(|it| context.clock.now() + it));
        let result = match here {
            Some((connector, definition)) => self.perform(context, connector, definition, &budget).await?,
            None => self.send(context).await?,
        };
        serde_json::from_value(result).map_err(|_| {
            Error::stopped("the stack's answer is unreadable").remedy("Use the release that was deployed.")
        })
    }

    async fn perform(
        &self,
        context: &Context,
        connector: &dyn Connector,
        definition: &Definition,
        budget: &Budget,
    ) -> Result<Value> {
        Ok(match self {
            Self::Check { table } => match definition.select_one(table) {
                Ok(table) => json!(check::check(context, connector, table).await?),
                // It may be one that no run has found yet.
                Err(_) => {
                    let (previewed, _) = preview_definition(context, connector, definition).await?;
                    json!(check::check(context, connector, previewed.select_one(table)?).await?)
                }
            },
            Self::Discover { sources, stores } => {
                json!(discover(context, connector, definition, sources, *stores).await?)
            }
            Self::Plan { tables, .. } => json!(plan(context, connector, definition, tables).boxed().await?),
            Self::Unpublish { source, table, relations } => {
                json!(unpublish(context, connector, definition, source, table, relations).await?)
            }
            Self::Verify { table, repair, resumes, plan } => {
                let extractor = Extractor { context, connector, definition, table: definition.select_one(table)? };
                let verification = extractor.verify(*repair, plan.as_deref().cloned(), budget).await?;
                if verification.is_unfinished && !resumes {
                    return Err(Error::stopped("there was no time to compare it").remedy("Add --here."));
                }
                json!(verification)
            }
            Self::CountTables { source } => json!(connector.list_tables(definition.connection(source)?).await?.len()),
            Self::DropLog { source } => {
                json!(open_log(context, connector, definition.connection(source)?).await?.remove().await?)
            }
            Self::Survey { url, secret } => json!(survey::survey(connector, url, secret.as_deref()).await?),
        })
    }

    async fn send(&self, context: &Context) -> Result<Value> {
        let id = unique_id();
        let give_up_at = Instant::now() + GIVE_UP_AFTER;
        let [request, answer] = ["request", "answer"].map(|part| layout::remote_request(&id, part));
        context.objects.put(&request, stored::encode(self)?.into()).await?;
        context
            .queue
            .send(Job::Extract, &Task::of_kind(&TableId::own("errands", "any"), TaskKind::RemoteRequest(id)))
            .await?;
        while Instant::now() < give_up_at {
            if let Some(bytes) = context.objects.get(&answer).await? {
                let Answer { result, error } = stored::decode(&bytes, &answer, REMEDY)?;
                discard(&context.objects, [request, answer]).await;
                return error.map_or(Ok(result), |error| Err(Error::stopped(error)));
            }
            sleep(POLL_INTERVAL).await;
        }
        discard(&context.objects, [request]).await;
        Err(no_answer())
    }
}

/// A request that has been answered is gone, so a task that comes twice finds nothing.
pub async fn handle(context: &Context, connector: &dyn Connector, id: &str, budget: &Budget) -> Result<()> {
    if !is_id(id) {
        return Err(Error::invalid("the task names no request"));
    }
    let request = layout::remote_request(id, "request");
    let Some(bytes) = context.objects.get(&request).await? else { return Ok(()) };
    let work = async {
        match stored::decode(&bytes, &request, REMEDY)? {
            RemoteRequest::Survey { url, secret } => {
                Ok(json!(survey::survey(connector, &url, secret.as_deref()).await?))
            }
            RemoteRequest::Plan { definition: Some(text), tables } => {
                let proposed = Definition::parse(&text, Path::new(layout::DEFINITION), None)?;
                let proposed = inventory::with_stored(context.objects.as_ref(), proposed).await?;
                Ok(json!(plan(context, connector, &proposed, &tables).boxed().await?))
            }
            remote_request => {
                remote_request.perform(context, connector, &context.required_definition().await?, budget).await
            }
        }
    };
    let too_slow = || Error::stopped("it takes longer than one invocation").remedy("Add --here.");
    let answer = match budget.until_percent(97, work).await.and_then(|result| result.ok_or_else(too_slow)) {
        Ok(result) => Answer { result, error: None },
        Err(error) => Answer { result: Value::Null, error: Some(error.for_operator()) },
    };
    context.objects.put(&layout::remote_request(id, "answer"), stored::encode(&answer)?.into()).await
}
