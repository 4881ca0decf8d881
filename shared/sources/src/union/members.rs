//! Finds a union's members, and looks at each by itself, so that one which fails can be left out.

use std::sync::Arc;

use futures::TryStreamExt;
use tidemark_core::definition::{Relation, Table, Union};
use tidemark_core::inventory::ListedTable;
use tidemark_core::ports::{Connector, Description, Member, Read, Sequence};
use tidemark_core::query::Predicate;
use tidemark_core::schema::TableSchema;
use tidemark_core::{Error, Result};

use crate::engines::Engines;

/// So that the state, with a bookmark for each, fits in a DynamoDB item.
const MOST_MEMBERS: usize = 1_000;

/// Each in the order of their names.
pub struct Members {
    pub all: Vec<Member>,
    /// At least one.
    pub readable: Vec<Readable>,
}

pub struct Readable {
    pub listed: ListedTable,
    pub description: Arc<Description>,
}

/// The union's entry, as it holds for one member.
pub fn table_of(union: &Table, member: &ListedTable) -> Table {
    let mut table = union.clone();
    table.relation = Relation::Named(member.relation.clone());
    table
}

pub async fn list(engines: &Engines, table: &Table, union: &Union) -> Result<Vec<ListedTable>> {
    let listed = engines.list_tables(&table.connection).await?;
    let mut members: Vec<ListedTable> = listed.iter().filter(|it| union.has(it)).cloned().collect();
    members.sort_by_key(ListedTable::full_name);
    match members.len() {
        0 => Err(union.pattern.matches_nothing("union", &listed)),
        1..=MOST_MEMBERS => Ok(members),
        count => Err(Error::stopped(format!("`union` matches {count} tables, and the limit is {MOST_MEMBERS}"))
            .remedy("Split it into several entries.")),
    }
}

impl Members {
    /// Fails if none can be read.
    pub async fn find(engines: &Engines, table: &Table, union: &Union) -> Result<Self> {
        let mut members = Self { all: Vec::new(), readable: Vec::new() };
        let listed = list(engines, table, union).await?;
        let tables: Vec<Table> = listed.iter().map(|member| table_of(table, member)).collect();
        engines.expect(&Vec::from_iter(&tables));
        for (listed, own) in listed.into_iter().zip(&tables) {
            let name = listed.full_name();
            members.all.push(match examine(engines, own).await {
                Ok((description, sequence)) => {
                    let digest = Ok(description.facts.digest());
                    members.readable.push(Readable { listed, description });
                    Member { name, digest, sequence }
                }
                // It was dropped just now.
                Err(error) if error.is_missing_table() => continue,
                Err(error) => Member { name, digest: Err(error), sequence: None },
            });
        }
        match members.all.first() {
            _ if !members.readable.is_empty() => Ok(members),
            Some(Member { name, digest: Err(error), .. }) => Err(error.clone().at(name)),
            _ => Err(Error::transient("the union's members were dropped as the run began")),
        }
    }
}

/// Reading no rows tries the grants and the filter.
async fn examine(engines: &Engines, member: &Table) -> Result<(Arc<Description>, Option<Sequence>)> {
    let source = engines.open(member).await?;
    let description = source.description();
    let schema = TableSchema::default().follow(&description.columns, true)?.arrow();
    let read = Read {
        limit: None,
        columns: (0..description.columns.len()).collect(),
        schema,
        rows: Predicate::FALSE,
        order: None,
        flag: None,
    };
    source.read(&read).await?.try_next().await?;
    Ok((description, source.sequence().await?))
}
