//! A definition and the lake that it is run against: a folder, or a stack.

use std::path::Path;
use std::sync::Arc;

use tidemark_aws::{Account, DeadLetters, S3Inboxes, Stack};
use tidemark_core::definition::{Definition, Table};
use tidemark_core::ports::Services;
use tidemark_core::{Error, Result};
use tidemark_expressions::DataFusion;
use tidemark_jobs::Context;
use tidemark_jobs::commands::drive::{Driver, Venue};
use tidemark_local::Folders;
use tidemark_sources::Databases;

pub struct Session {
    pub definition: Definition,
    pub context: Context,
    pub databases: Databases,
    pub venue: Venue,
    /// Whether this process connects to the sources itself.
    pub reaches_sources: bool,
    pub dead_letters: Option<DeadLetters>,
}

impl Session {
    pub async fn open(config: &Path, stack: Option<&str>, here: bool) -> Result<Self> {
        let mut dead_letters = None;
        let (definition, context, venue) = match stack {
            Some(name) => {
                let (_, context, letters) = connect_to_stack(name).await?;
                dead_letters = Some(letters);
                (context.required_definition().await?, context, Venue::Stack)
            }
            None => {
                let definition = read_definition(config)?;
                let inboxes = Arc::new(Folders { elsewhere: Some(Arc::new(S3Inboxes::default())) });
                let context = Context {
                    inboxes,
                    services: Services { logins: Some(Arc::new(Account::default())), ..Services::default() },
                    ..Context::new(tidemark_local::ports(&definition.lake)?)
                };
                (definition, context, Venue::Here)
            }
        };
        let context = Context { expressions: Some(Arc::new(DataFusion)), ..context };
        Ok(Self {
            definition,
            context,
            databases: databases(),
            venue,
            reaches_sources: here || stack.is_none(),
            dead_letters,
        })
    }

    pub fn driver<'a>(&'a self, table: &'a Table) -> Driver<'a> {
        Driver {
            context: &self.context,
            connector: &self.databases,
            definition: &self.definition,
            venue: self.venue,
            reaches_sources: self.reaches_sources,
            table,
        }
    }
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
