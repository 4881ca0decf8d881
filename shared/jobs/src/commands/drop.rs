//! Removes a table from the lake. The state goes last and is marked first, so a drop that was cut short can be repeated, and
//! no run goes on with what it left.

use std::sync::Arc;

use serde::Serialize;
use tidemark_core::definition::{Connection, Definition, ExternalCatalog, Relation, Table};
use tidemark_core::inventory::Inventory;
use tidemark_core::names::lake_name;
use tidemark_core::ports::{Connector, Zone};
use tidemark_core::run::{Action, Run};
use tidemark_core::state::{CuratedState, SyncState, TableState};
use tidemark_core::{Error, ErrorKind, Result, TableId, layout};
use tidemark_lake::curated::Curated;
use tidemark_lake::delete_all;
use tidemark_runtime::lease::{Claim, is_held};
use tidemark_runtime::records::{CURATED, STATE};
use tidemark_runtime::{Context, inventory};

use super::plan::orphans;
use super::remote::RemoteRequest;
use crate::curate::position::is_ours;
use crate::run::adoption::is_adopted;
use crate::run::curated::CuratedTables;
use crate::run::log::{published_by, usual_log_name};

/// What there is of a table.
#[derive(Debug, Serialize)]
pub struct Remains {
    pub name: String,
    pub records: usize,
    pub objects: usize,
    /// The folders that hold those.
    pub folders: Vec<String>,
    /// As `zone.name`.
    pub catalog_entries: Vec<String>,
    /// The source's tables that were read from its log.
    pub published: Vec<String>,
    pub warnings: Vec<String>,
}

pub struct Dropper<'a> {
    pub context: &'a Context,
    pub definition: &'a Definition,
    /// With none, a stack's extractor reaches the source.
    pub connector: Option<&'a dyn Connector>,
    pub id: TableId,
}

/// A defined table by any of its names, or one that only the lake has.
pub async fn find(context: &Context, definition: &Definition, name: &str) -> Result<TableId> {
    let unknown = match definition.select_one(name) {
        Ok(table) if table.connection.source != name => return Ok(table.id.clone()),
        Ok(table) => {
            return Err(Error::invalid(format!("`{name}` is a source"))
                .remedy(format!("Name a table, such as {}.", table.name)));
        }
        Err(error) => error,
    };
    if let Ok(id) = name.parse::<TableId>()
        && !id.table().starts_with("_tm_")
        && context.state.get(&id, STATE).await?.is_some()
    {
        return Ok(id);
    }
    let mut named = orphans(context, definition).await?;
    named.retain(|id| id.to_string() == name || id.table() == name);
    named.pop().filter(|_| named.is_empty()).ok_or(unknown)
}

impl Dropper<'_> {
    /// One that will be loaded again.
    fn defined(&self) -> Option<&Table> {
        self.definition.table(&self.id).filter(|table| !table.is_gone())
    }

    fn connection(&self) -> Option<&Connection> {
        self.definition.connections.iter().find(|connection| lake_name(&connection.source) == self.id.source())
    }

    /// Damaged state is no reason to keep a table.
    async fn state(&self) -> Result<(TableState, Option<String>)> {
        let records = self.context.records(&self.id);
        let found = self.context.state.get(&self.id, STATE).await?;
        if let Some(found) = &found {
            tidemark_core::stored::refuse_newer(found.body.as_bytes(), "the table's state")?;
        }
        let state = found.as_ref().and_then(|found| records.decode(found).ok()).unwrap_or_default();
        Ok((state, found.map(|found| found.version)))
    }

    async fn published(&self, state: &TableState) -> Vec<String> {
        let last = self.context.records(&self.id).batch(state.sequence).await.ok();
        let states = [Some(&state.sync_state), last.as_ref().map(|batch| &batch.sync_state)];
        states.into_iter().flatten().find_map(published_by).unwrap_or_else(|| {
            // A first load joins the publication before it commits anything.
            let defined = self
                .defined()
                .filter(|table| table.strategy.reads_log() && matches!(table.relation, Relation::Named(_)));
            Vec::from_iter(defined.map(|table| table.relation.text().to_owned()))
        })
    }

    pub async fn remains(&self) -> Result<Remains> {
        let Self { context, id, .. } = self;
        let mut remains = Remains {
            name: self.definition.table(id).map_or_else(|| id.to_string(), |table| table.name.clone()),
            records: context.state.last(id, "", usize::MAX).await?.len(),
            objects: 0,
            folders: Vec::new(),
            catalog_entries: Vec::new(),
            published: self.published(&self.state().await?.0).await,
            warnings: Vec::new(),
        };
        for folder in layout::folders(id) {
            let objects = context.objects.list(&folder).await?.len();
            remains.objects += objects;
            remains.folders.extend((objects > 0).then(|| context.objects.url(&folder)));
        }
        for zone in self.own_zones().await? {
            remains.catalog_entries.push(format!("{}.{}", zone.name(), id.catalog_name()));
        }
        if let Some(catalog) = self.own_external_table().await?.and(self.definition.catalog.as_ref()) {
            remains.catalog_entries.push(format!("{} in {}", id.catalog_name(), catalog.place()));
            let may_stay = "its files in that catalog stay, unless the catalog purges the tables that it drops";
            remains.warnings.extend(catalog.table_bucket().is_none().then(|| may_stay.to_owned()));
        }
        let seen = self.seen().await?;
        let defined_place = self.definition.catalog.as_ref().map(|catalog| catalog.place());
        let places = seen.former_tables.into_iter().filter_map(|former| former.catalog).chain(seen.catalog);
        let left = places.filter(|place| Some(place) != defined_place.as_ref());
        remains.warnings.extend(left.map(|place| format!("its table in {place} stays. Drop it there")));
        remains
            .warnings
            .extend(self.defined().map(|_| "it is still defined, so the next run loads it again".to_owned()));
        let others_read_log =
            self.definition.captured(id.source()).iter().any(|table| table.id != *id || !table.is_gone());
        match self.connection().filter(|_| !remains.published.is_empty()) {
            Some(connection) if !connection.has_slot() => remains.published.clear(),
            Some(connection) if !others_read_log => remains.warnings.push(format!(
                "no other table reads the log, and its slot fills the server's disk until `tidemark log drop {}`",
                connection.source
            )),
            Some(_) => {}
            None if remains.published.is_empty() => {}
            None => {
                remains.published.clear();
                let name = usual_log_name(context, id.source());
                remains.warnings.push(format!(
                    "its source is no longer defined. If that is PostgreSQL, run there: SELECT pg_drop_replication_slot('{name}'); DROP PUBLICATION {name}"
                ));
            }
        }
        Ok(remains)
    }

    async fn seen(&self) -> Result<CuratedState> {
        let found = self.context.state.get(&self.id, CURATED).await?;
        Ok(found.and_then(|found| self.context.records(&self.id).decode(&found).ok()).unwrap_or_default())
    }

    /// `a_b.c` and `a.b_c` have one name in the catalog, so the entries may be those of a table that is defined.
    fn has_own_name(&self) -> bool {
        let name = self.id.catalog_name();
        self.definition.tables.iter().all(|table| table.id == self.id || table.id.catalog_name() != name)
    }

    /// The table in the definition's `catalog`, if this lake has made it.
    async fn own_external_table(&self) -> Result<Option<Curated>> {
        let may_have =
            |catalog: &&Arc<ExternalCatalog>| self.has_own_name() && catalog.takes_name(&self.id.catalog_name());
        let Some(catalog) = self.definition.catalog.as_ref().filter(may_have) else { return Ok(None) };
        let curated = self.context.curated_in(Some(catalog), &self.id);
        if is_adopted(self.context).await? || curated.metadata_location().await?.is_none() {
            return Ok(None);
        }
        let is_own = match curated.load().await {
            Ok(Some(version)) => is_ours(self.context, &self.id, &self.seen().await?, &version).await?,
            // It was made for a first commit that never came.
            Ok(None) => true,
            // It has none of Tidemark's records.
            Err(error) if error.kind() == ErrorKind::Stopped => false,
            Err(error) => return Err(error),
        };
        Ok(is_own.then_some(curated))
    }

    async fn own_zones(&self) -> Result<Vec<Zone>> {
        let name = self.id.catalog_name();
        let mut zones = Vec::new();
        if self.has_own_name() {
            for zone in [Zone::Curated, Zone::Raw, Zone::Source] {
                zones.extend(self.context.catalog.get(zone, &name).await?.map(|_| zone));
            }
        }
        Ok(zones)
    }

    pub async fn drop(&self, remains: &Remains) -> Result<()> {
        let Self { context, id, definition, .. } = self;
        let (state, version) = self.state().await?;
        if is_held(context, state.lease.as_ref()).await? {
            return Err(Error::busy(format!("run {} is working on the table", state.epoch))
                .remedy("Give the command again when it has ended."));
        }
        if let Some(connection) = self.connection().filter(|_| !remains.published.is_empty()) {
            let request = RemoteRequest::Unpublish {
                source: connection.source.clone(),
                table: id.clone(),
                relations: remains.published.clone(),
            };
            request.carry_out::<()>(context, self.connector.map(|connector| (connector, *definition))).await?;
        }
        let run = Run::begin(state.epoch + 1, Action::Reset, context.clock.now(), &state.sync_state.bookmark);
        let mut marked = SyncState::default();
        marked.requests.drop = true;
        Claim::over(context.records(id), state, version).commit(marked, None, &run).await?;

        if let Some(curated) = self.own_external_table().await? {
            curated.remove().await?;
        }
        for zone in self.own_zones().await? {
            context.catalog.remove(zone, &id.catalog_name()).await?;
        }
        for folder in layout::folders(id) {
            delete_all(&context.objects, &context.objects.list(&folder).await?).await?;
            context.objects.remove_empty_folder(&folder).await?;
        }
        // A table that is loaded again must not bring back the keys that were erased from it.
        if self.defined().is_none() {
            context.objects.delete(&layout::erased(id)).await?;
            inventory::update(context.objects.as_ref(), id.source(), |known| self.without_table(known)).await?;
        }
        let mut records = context.state.last(id, "", usize::MAX).await?;
        records.sort_by_key(|record| record.key == STATE);
        for record in records {
            context.state.delete(id, &record.key).await?;
        }
        Ok(())
    }

    fn without_table(&self, known: &Inventory) -> Inventory {
        let mut next = known.clone();
        next.tables.retain(|table| table.name.as_deref() != Some(self.id.table()));
        next
    }
}
