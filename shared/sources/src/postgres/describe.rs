//! How a table's or a query's columns are read, and what they become in the lake.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidemark_core::definition::{Relation, Table};
use tidemark_core::names::quote;
use tidemark_core::ports::{CursorKind, Description};
use tidemark_core::query::Term;
use tidemark_core::schema::{ColumnType, SourceColumn};
use tidemark_core::{Error, Result};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::catalog::{CatalogVersion, Facts, SequenceRef, facts};
use super::errors::explain;
use super::query::text_column;
use super::types::{Transfer, base};
use crate::columns::{REPLICA, choose};
use crate::sql::{enclose, from_clause};

pub struct TableInfo {
    pub from: String,
    pub description: Arc<Description>,
    /// One for each column of the description.
    pub transfers: Vec<Transfer>,
    /// The id and the modifier of each column's declared type. A query has none.
    pub declared: Vec<Option<(u32, i32)>>,
    pub sequence: Option<SequenceRef>,
    pub lockable: bool,
    /// Whether the driver has had to look a column's type up.
    pub has_custom_types: bool,
    version: Option<CatalogVersion>,
}

impl TableInfo {
    /// False where that cannot be told cheaply.
    pub async fn is_current(&self, client: &Client) -> Result<bool> {
        match &self.version {
            Some(version) => version.is_current(client, &self.from).await,
            None => Ok(false),
        }
    }

    pub fn lock_statement(&self, option: &str) -> String {
        if self.lockable { format!("LOCK TABLE {} IN ACCESS SHARE MODE{option};", self.from) } else { String::new() }
    }
}

pub async fn describe(client: &Client, table: &Table) -> Result<TableInfo> {
    let facts = match &table.relation {
        Relation::Named(name) => facts(client, name).await?,
        Relation::Query(_) | Relation::Union(_) => Facts::default(),
    };
    describe_with(client, table, facts).await
}

pub async fn describe_with(client: &Client, table: &Table, facts: Facts) -> Result<TableInfo> {
    let from = from_clause(&table.relation, &facts.quoted_name);
    let attribute = |name: &str| facts.attributes.iter().find(|attribute| attribute.name == name);

    // A prepared statement is described without being run, and shows a domain as its base type.
    let preparing = async { client.prepare(&format!("SELECT * FROM {from}")).await.map_err(explain) };
    let (in_recovery, everything) = futures::try_join!(text_column(client, "SELECT pg_is_in_recovery()"), preparing)?;
    let names: Vec<&str> = everything.columns().iter().map(|column| column.name()).collect();
    let is_named = matches!(table.relation, Relation::Named(_));
    if is_named && !names.iter().copied().eq(facts.attributes.iter().map(|attribute| attribute.name.as_str())) {
        return Err(Error::transient("the table's columns changed as the run began").remedy("The next run goes on."));
    }
    let chosen = choose(table, &names, &facts.primary_key)?;
    let mut columns = Vec::new();
    let mut transfers = Vec::new();
    let mut declared = Vec::new();
    let mut lake_orders = BTreeMap::new();
    for column in chosen.columns.iter().map(|index| &everything.columns()[*index]) {
        let name = column.name();
        let known = attribute(column.name());
        let dimensions = known.map_or(0, |known| known.dimensions);
        let transfer = Transfer::new(name, column.type_(), column.type_modifier(), dimensions, table.types.get(name));
        columns.push(SourceColumn {
            name: name.to_owned(),
            column_type: transfer.column_type.clone(),
            source_type: known.map_or_else(|| column.type_().name().to_owned(), |known| known.type_name.clone()),
            nullable: known.is_none_or(|known| !known.not_null),
            origin: known.and_then(|known| known.origin),
        });
        let is_ordered_by_bytes = known.is_some_and(|known| known.is_ordered_by_bytes);
        let order = lake_order(name, column.type_(), &transfer.column_type, is_ordered_by_bytes);
        let is_usable =
            !table.types.contains_key(name) && (facts.is_utf8 || transfer.column_type != ColumnType::String);
        lake_orders.extend(order.filter(|_| is_usable).map(|term| (name.to_owned(), term)));
        transfers.push(transfer);
        declared.push(known.map(|known| known.declared));
    }

    let (leading_type, sequence) = match chosen.cursor.first() {
        Some(Term::Column(name)) => (
            everything.columns().iter().find(|column| column.name() == name).map(|column| column.type_().clone()),
            attribute(name).and_then(|attribute| attribute.sequence.clone()),
        ),
        Some(Term::Expression(sql)) => {
            let statement = client.prepare(&format!("SELECT {} FROM {from}", enclose(sql))).await.map_err(explain)?;
            (statement.columns().first().map(|column| column.type_().clone()), None)
        }
        _ => (None, None),
    };
    let is_enforced_part = |name: &String| chosen.key.contains(name) && attribute(name).is_some_and(|a| a.not_null);
    let ordering_columns = table.cursor.iter().chain(&chosen.key);
    let mut table_facts = facts.table.clone();
    table_facts.columns.retain(|name, _| columns.iter().any(|column| column.name == *name));
    let has_custom_types = everything
        .columns()
        .iter()
        .map(|column| column.type_())
        .chain(&leading_type)
        .any(|of| Type::from_oid(of.oid()).is_none());
    let description = Description {
        columns,
        facts: table_facts,
        lake_orders,
        key_is_enforced: facts.unique_keys.iter().any(|unique| unique.iter().all(is_enforced_part)),
        collations: ordering_columns
            .filter_map(|name| Some((name.clone(), attribute(name)?.collation.clone().unwrap_or_default())))
            .collect(),
        key: chosen.key,
        cursor: chosen.cursor,
        cursor_kind: match leading_type.as_ref().map(base) {
            Some(&Type::TIMESTAMPTZ) => CursorKind::Instant,
            Some(&Type::TIMESTAMP) => CursorKind::LocalTime,
            Some(&Type::DATE) => CursorKind::Date,
            _ => CursorKind::Other,
        },
        unseen_writers: (in_recovery != ["f"]).then_some(REPLICA),
        warnings: Vec::new(),
        has_several_snapshots: false,
        masks: Default::default(),
        members: Vec::new(),
        traits: facts.traits,
    };
    Ok(TableInfo {
        from,
        description: Arc::new(description),
        transfers,
        declared,
        sequence,
        lockable: facts.lockable,
        has_custom_types,
        version: facts.version.filter(|_| !has_custom_types),
    })
}

/// A uuid sorts as its text does.
fn lake_order(name: &str, of: &Type, in_lake: &ColumnType, is_ordered_by_bytes: bool) -> Option<Term> {
    let as_it_is = Some(Term::Column(name.to_owned()));
    match *base(of) {
        Type::INT2 | Type::INT4 | Type::INT8 | Type::UUID | Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            as_it_is
        }
        Type::NUMERIC if *in_lake != ColumnType::String => as_it_is,
        Type::TEXT | Type::VARCHAR if is_ordered_by_bytes => as_it_is,
        Type::TEXT | Type::VARCHAR => Some(Term::Expression(format!("{} COLLATE \"C\"", quote(name)))),
        _ => None,
    }
}
