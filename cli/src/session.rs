//! A definition and the lake that it is run against: a folder, a bucket or a stack.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tidemark_aws::{Account, DeadLetters, RestCatalogs, S3Inboxes, S3Lake, Stack};
use tidemark_core::definition::{Definition, Lake, Table};
use tidemark_core::ports::{Connector, Ports, Services, SystemClock};
use tidemark_core::{Error, Result};
use tidemark_expressions::DataFusion;
use tidemark_jobs::Context;
use tidemark_jobs::commands::discover::{Discovery, changed};
use tidemark_jobs::commands::drive::{Driver, Turns, Venue};
use tidemark_jobs::commands::remote::RemoteRequest;
use tidemark_local::{Folders, MemoryQueue};
use tidemark_runtime::inventory;
use tidemark_sources::Databases;

use crate::parallel::usual_jobs;

const JOBS_ON_A_STACK: usize = 16;

#[derive(Default)]
pub struct Found {
    /// The names of the tables that are new.
    pub new: HashSet<String>,
    /// By source.
    pub errors: BTreeMap<String, String>,
}

#[derive(Clone)]
pub struct Session {
    pub definition: Definition,
    pub context: Context,
    pub databases: Arc<Databases>,
    pub venue: Venue,
    /// Whether this process connects to the sources itself.
    reaches_sources: bool,
    pub dead_letters: Option<Arc<DeadLetters>>,
    bucket: Option<Arc<S3Lake>>,
    /// By source.
    turns: Arc<HashMap<String, Turns>>,
}

impl Session {
    pub async fn open(config: &Path, stack: Option<&str>, here: bool) -> Result<Self> {
        let mut dead_letters = None;
        let mut bucket = None;
        let (definition, context, venue) = match stack {
            Some(name) => {
                let (_, context, letters) = connect_to_stack(name).await?;
                dead_letters = Some(Arc::new(letters));
                (context.required_definition().await?, context, Venue::Stack)
            }
            None => {
                let definition = read_definition(config)?;
                let ports = match &definition.lake {
                    Lake::Folder(folder) => tidemark_local::ports(folder)?,
                    Lake::Bucket(place) => {
                        let lake = S3Lake::new(&tidemark_aws::load_config().await, place);
                        bucket_ports(bucket.insert(Arc::new(lake)))
                    }
                };
                let context = Context::new(with_aws_access(ports));
                (inventory::with_stored(context.objects.as_ref(), definition).await?, context, Venue::Here)
            }
        };
        let context = Context { expressions: Some(Arc::new(DataFusion)), ..context };
        Ok(Self {
            turns: Arc::new(definition.connections.iter().map(|it| (it.source.clone(), Turns::new(it))).collect()),
            definition,
            context,
            databases: Arc::new(databases()),
            venue,
            reaches_sources: here || stack.is_none(),
            dead_letters,
            bucket,
        })
    }

    /// Fails if the lake's store is not safe to write to.
    pub async fn prepare_to_write(&self) -> Result<()> {
        match &self.bucket {
            Some(bucket) => bucket.prepare_to_write().await,
            None => Ok(()),
        }
    }

    pub fn driver<'a>(&'a self, table: &'a Table) -> Driver<'a> {
        Driver {
            context: &self.context,
            connector: self.databases.as_ref(),
            definition: &self.definition,
            venue: self.venue,
            reaches_sources: self.reaches_sources,
            table,
            turns: &self.turns[&table.connection.source],
        }
    }

    /// How many tables to work on at once. On a stack the command only waits for them.
    pub fn jobs(&self, asked: Option<u16>) -> usize {
        asked.map_or_else(|| if self.venue == Venue::Stack { JOBS_ON_A_STACK } else { usual_jobs() }, usize::from)
    }

    /// None if only the stack's extractor reaches the sources.
    pub fn connector(&self) -> Option<&dyn Connector> {
        self.reaches_sources.then_some(self.databases.as_ref())
    }

    pub async fn ask<T: DeserializeOwned>(&self, request: RemoteRequest) -> Result<T> {
        request.carry_out(&self.context, self.connector().map(|connector| (connector, &self.definition))).await
    }

    /// Lists the sources with `include` that `names` may mean, and takes in what they have now.
    pub async fn discover(&mut self, names: &[String], stores: bool) -> Result<Found> {
        let selected = self.definition.select(names).ok();
        let is_whole = |source: &String| names.is_empty() || selected.is_none() || names.contains(source);
        let sources = self.definition.included.iter().map(|included| included.connection.source.clone());
        let is_meant = |source: &String| {
            is_whole(source) || selected.iter().flatten().any(|table| table.connection.source == *source)
        };
        let sources: Vec<String> = sources.filter(is_meant).collect();
        if sources.is_empty() {
            return Ok(Found::default());
        }
        let Discovery { inventories, mut errors } = self.ask(RemoteRequest::Discover { sources, stores }).await?;
        errors.retain(|source, _| is_whole(source));
        let next = self.definition.with_inventories(inventories)?;
        if let Some((source, error)) = errors.first_key_value().filter(|_| next.select(names).is_err()) {
            return Err(Error::stopped(error).at(source));
        }
        let new = changed(&self.definition, &next)
            .into_iter()
            .filter(|table| !table.is_gone())
            .map(|table| table.name.clone())
            .collect();
        self.definition = next;
        Ok(Found { new, errors })
    }
}

fn bucket_ports(lake: &S3Lake) -> Ports {
    Ports {
        objects: lake.objects.clone(),
        state: lake.state.clone(),
        catalog: lake.catalog.clone(),
        queue: Arc::new(MemoryQueue::default()),
        clock: Arc::new(SystemClock),
        inboxes: Arc::new(Folders::default()),
        services: Services::default(),
    }
}

/// Lets a run on this machine reach files in S3, secrets and REST catalogs.
fn with_aws_access(ports: Ports) -> Ports {
    let inboxes = Arc::new(Folders { elsewhere: Some(Arc::new(S3Inboxes::default())) });
    let services = Services {
        logins: Some(Arc::new(Account::default())),
        rest: Some(Arc::new(RestCatalogs::new(Account::default()))),
        ..Services::default()
    };
    Ports { inboxes, services, ..ports }
}

pub fn databases() -> Databases {
    Databases::new(Arc::new(Account::default()))
}

pub fn required_stack(name: Option<&str>) -> Result<&str> {
    name.ok_or_else(|| Error::invalid("no stack is named").remedy("Add --stack NAME."))
}

pub async fn connect_to_stack(name: &str) -> Result<(Stack, Context, DeadLetters)> {
    let config = tidemark_aws::load_config().await;
    let stack = Stack::describe(&config, name).await?;
    let context = Context::new(stack.ports(&config));
    let dead_letters = DeadLetters::new(&config, &stack);
    Ok((stack, context, dead_letters))
}

pub fn read_definition(path: &Path) -> Result<Definition> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        let remedy = match error.kind() {
            std::io::ErrorKind::InvalidData => "Save it as UTF-8.",
            _ => "Name the definition with -c, or write one with `tidemark init URL`.",
        };
        Error::invalid(format!("cannot read {}: {error}", path.display())).remedy(remedy)
    })?;
    Definition::parse(&text, path, Some(&|name| std::env::var(name).ok()))
}
