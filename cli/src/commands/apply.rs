use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tidemark_aws::Stack;
use tidemark_core::definition::{Auth, BulkEngine, Connection, Definition, Engine, Table};
use tidemark_core::names::{lake_name, quote};
use tidemark_core::{Error, Result};
use tidemark_jobs::{Context, log_name};
use tidemark_runtime::{applied, inventory};
use tokio::time::timeout;

use super::plan;
use crate::deployable::{check_locations, read_deployable, secret_command};
use crate::output::{Output, moment, some_of};
use crate::session::{connect_to_stack, required_stack};

/// A stack that cannot plan, as before its secrets exist, must still take a definition.
const PLAN_PATIENCE: Duration = Duration::from_secs(90);

pub async fn history(stack_name: Option<&str>, output: Output) -> Result<bool> {
    let (_, context, _) = connect_to_stack(required_stack(stack_name)?).await?;
    let history = applied::history(context.objects.as_ref()).await?;
    output.grid(
        &["NUMBER", "APPLIED", "FILE"],
        history.iter().map(|it| vec![it.number.to_string(), moment(Some(it.applied_at)), it.url.clone()]),
    );
    output.object(&json!({"definitions": history}));
    Ok(true)
}

/// With `earlier`, it applies the definition that has that number.
pub async fn apply(
    config: &Path,
    stack_name: Option<&str>,
    earlier: Option<u64>,
    here: bool,
    output: Output,
) -> Result<bool> {
    // A fault in the file is reported before AWS is called.
    let from_file = earlier.is_none().then(|| read_deployable(config)).transpose()?;
    let stack_name = required_stack(stack_name)?;
    let (stack, context, _) = connect_to_stack(stack_name).await?;
    let definition = match from_file {
        Some(definition) => definition,
        None => applied::earlier(context.objects.as_ref(), earlier.unwrap_or_default()).await?,
    };
    check_locations(&definition, &stack.bucket)?;
    let too_slow = |_| Err(Error::transient("the stack took too long"));
    let planning =
        timeout(PLAN_PATIENCE, plan::of_proposal(&context, &definition, here, &[])).await.unwrap_or_else(too_slow);
    let unplanned =
        Vec::from_iter(planning.as_ref().err().map(|error| format!("there is no plan: {}", error.for_operator())));
    planning.iter().for_each(|planned| plan::print(planned, output));
    let planned = planning.unwrap_or_default();
    let definition = inventory::with_stored(context.objects.as_ref(), definition).await?;
    let abandoned = abandoned_slots(&context, &definition).await;
    let number = applied::apply(context.objects.as_ref(), &definition).await?;

    output.line(format!("Applied definition {number} to {stack_name}."));
    let with_secrets = definition.connections.iter().filter(|connection| connection.secret.is_some());
    let commands: Vec<String> = with_secrets.map(secret_command).collect();
    if !commands.is_empty() {
        output.line("Create each secret that does not exist yet, with the real password:");
        commands.iter().for_each(|command| output.line(format!("  {command}")));
    }
    let grants = redshift_grants(&definition, &stack);
    if !grants.is_empty() {
        output.line(
            "Redshift makes a user for each role at its first login. Then run there, for each schema that is read:",
        );
        grants.iter().for_each(|grant| output.line(format!("  {grant};")));
    }
    let warnings = [
        secret_warnings(&definition, &stack.secret_prefix),
        schedule_warnings(&definition),
        missing_features(&definition, &stack),
        abandoned,
        unplanned,
    ]
    .concat();
    output.problems(stack_name, &warnings, None);
    let tables: Vec<_> = definition.tables.iter().map(|table| json!({"name": table.name})).collect();
    output.object(&json!({
        "stack": stack_name, "number": number, "tables": tables, "plan": planned,
        "secret_commands": commands, "redshift_grants": grants, "warnings": warnings,
    }));
    Ok(true)
}

fn redshift_grants(definition: &Definition, stack: &Stack) -> Vec<String> {
    let uses_roles = |it: &Connection| matches!(it.engine, Engine::Redshift(_)) && it.auth == Auth::Iam;
    let grants = |role: &String| {
        let user = quote(&format!("IAMR:{role}"));
        [
            format!("GRANT USAGE ON SCHEMA public TO {user}"),
            format!("GRANT SELECT ON ALL TABLES IN SCHEMA public TO {user}"),
            format!("ALTER USER {user} SYSLOG ACCESS UNRESTRICTED"),
        ]
    };
    stack.source_roles.iter().filter(|_| definition.connections.iter().any(uses_roles)).flat_map(grants).collect()
}

/// A slot that nothing reads any more fills its server's disk.
async fn abandoned_slots(context: &Context, next: &Definition) -> Vec<String> {
    let Ok(Some(applied)) = context.applied_definition().await else { return Vec::new() };
    let reads_slot = |definition: &Definition, connection: &Connection| {
        definition
            .captured(&lake_name(&connection.source))
            .iter()
            .any(|table| table.connection.engine == connection.engine && table.connection.slot == connection.slot)
    };
    let is_abandoned = |it: &&Connection| {
        matches!(it.engine, Engine::Postgres(_)) && reads_slot(&applied, it) && !reads_slot(next, it)
    };
    let warning = |connection: &Connection| {
        let url = connection.public_url();
        let name = log_name(context, connection);
        format!(
            "no table reads the log of {url} any more, and its slot will fill the disk. Run `tidemark log drop {}`, or \
             there: SELECT pg_drop_replication_slot('{name}'); DROP PUBLICATION {name}",
            connection.source
        )
    };
    applied.connections.iter().filter(is_abandoned).map(warning).collect()
}

fn missing_features(definition: &Definition, stack: &Stack) -> Vec<String> {
    let warning = |Table { name, scaling, .. }: &Table| {
        if scaling.engine == BulkEngine::Glue && stack.spark_job.is_none() {
            Some(format!("{name} needs the stack to have SparkJob=true"))
        } else if scaling.athena_above.is_some() && definition.catalog.is_some() {
            Some(format!("`athena_above` of {name} has no effect with this `catalog`"))
        } else if scaling.athena_above.is_some() && stack.athena_workgroup.is_none() {
            Some(format!("`athena_above` of {name} has no effect until the stack has Athena=true"))
        } else {
            None
        }
    };
    let unfed = definition.connections.iter().filter_map(|connection| match &connection.engine {
        Engine::Stream(name) if !stack.may_have_stream(name) => Some(format!(
            "{} has `stream: {name}`, and neither the stack's KinesisStreamArn nor its KafkaClusterArn has that name",
            connection.source
        )),
        _ => None,
    });
    let bucket = definition.catalog.as_ref().and_then(|catalog| catalog.table_bucket());
    let forbidden = bucket.filter(|bucket| stack.table_bucket.as_ref() != Some(&bucket.arn));
    let forbidden = forbidden.map(|bucket| format!("`catalog` needs the stack to have TableBucket={}", bucket.arn));
    definition.tables.iter().filter_map(warning).chain(unfed).chain(forbidden).collect()
}

fn secret_warnings(definition: &Definition, allowed: &str) -> Vec<String> {
    let mut warnings = Vec::new();
    for Connection { source, secret, engine, auth, .. } in &definition.connections {
        if secret.is_none() && engine.url().is_some() && *auth != Auth::Iam {
            warnings.push(format!("{source} names no `secret`, so the functions will log in with no password"));
        }
    }
    let is_allowed = |secret: &str| secret.rsplit(":secret:").next().is_some_and(|name| name.starts_with(allowed));
    let of_sources = definition.connections.iter().filter_map(|connection| connection.secret.as_deref());
    for secret in of_sources.chain(definition.catalog.as_ref().and_then(|it| it.secret())).filter(|it| !is_allowed(it))
    {
        warnings.push(format!(
            "the functions may read only secrets whose names start with {allowed}, and not {secret}. \
             Deploy with another SecretPrefix"
        ));
    }
    warnings
}

fn schedule_warnings(definition: &Definition) -> Vec<String> {
    let mut warnings = Vec::new();
    let unscheduled: Vec<&str> = definition
        .tables
        .iter()
        .filter(|t| t.schedule.is_none() && t.after.is_empty() && !t.strategy.is_ingested())
        .map(|t| t.name.as_str())
        .collect();
    for included in definition.included.iter().filter(|included| included.schedule.is_none()) {
        warnings.push(format!(
            "{} has no `schedule`, so only `tidemark run` looks for its new tables",
            included.connection.source
        ));
    }
    if !unscheduled.is_empty() {
        warnings.push(format!("with no `schedule`, these load only when asked: {}", some_of(&unscheduled)));
    }
    warnings
}
