//! The schema and the partition spec that a commit writes with.

use std::sync::Arc;

use iceberg::spec::{
    NestedField, NestedFieldRef, PartitionSpecRef, Schema, SchemaRef, TableMetadata, TableMetadataBuilder,
};
use tidemark_core::definition::PartitionTerm;
use tidemark_core::{Error, Result};

use super::checkpoint::Aliases;
use super::{Version, partition};
use crate::catalog::STAGING_BRANCH;
use crate::error::explain;

pub struct WriteSchema {
    pub schema: SchemaRef,
    /// The same fields by their inner names.
    pub inner: Schema,
    pub spec: PartitionSpecRef,
}

pub fn renamed(fields: &[NestedFieldRef], name: impl Fn(&NestedField) -> Option<String>) -> Result<Schema> {
    let rename = |field: &NestedFieldRef| match name(field) {
        Some(name) => Arc::new(NestedField { name, ..NestedField::clone(field) }),
        None => field.clone(),
    };
    Schema::builder().with_fields(fields.iter().map(rename)).build().map_err(explain)
}

fn inner(schema: &Schema, aliases: &Aliases) -> Result<Schema> {
    renamed(schema.as_struct().fields(), |field| aliases.get(&field.id.to_string()).cloned())
}

impl WriteSchema {
    /// Adds the schema and the spec to the table, if they are new, and makes neither current.
    /// `spec` is the one to keep, or else the terms of a new one.
    pub fn add_to(
        mut metadata: TableMetadata,
        outer: Schema,
        inner: Schema,
        spec: Result<PartitionSpecRef, &[PartitionTerm]>,
    ) -> Result<(TableMetadata, Self)> {
        let lost = || Error::stopped("a new schema or partition spec was not kept");
        let find_schema = |metadata: &TableMetadata| {
            let mut known = [metadata.current_schema()].into_iter().chain(metadata.schemas_iter());
            known.find(|known| known.as_struct() == outer.as_struct()).cloned()
        };
        if find_schema(&metadata).is_none() {
            metadata = built(metadata.into_builder(None).add_schema(outer.clone()))?;
        }
        let schema = find_schema(&metadata).ok_or_else(lost)?;
        let wanted = match spec {
            Ok(spec) => return Ok((metadata, Self { schema, inner, spec })),
            Err(terms) => partition::spec(terms, &schema)?,
        };
        let find_spec = |metadata: &TableMetadata| {
            metadata.partition_specs_iter().find(|it| it.is_compatible_with(&wanted)).cloned()
        };
        if find_spec(&metadata).is_none() {
            // A spec is checked against the current schema, and its fields get ids that the table has not used.
            let current = metadata.current_schema_id();
            let mut unbound = iceberg::spec::UnboundPartitionSpec::builder();
            for field in wanted.fields() {
                unbound =
                    unbound.add_partition_field(field.source_id, &field.name, field.transform).map_err(explain)?;
            }
            let builder = metadata.into_builder(None).set_current_schema(schema.schema_id());
            metadata =
                built(builder.and_then(|it| it.add_partition_spec(unbound.build())?.set_current_schema(current)))?;
        }
        let spec = find_spec(&metadata).ok_or_else(lost)?;
        Ok((metadata, Self { schema, inner, spec }))
    }

    /// Makes both current, and ends the staging branch.
    pub fn publish(&self, builder: TableMetadataBuilder) -> Result<TableMetadataBuilder> {
        let builder = builder.remove_ref(STAGING_BRANCH).set_current_schema(self.schema.schema_id());
        builder.and_then(|builder| builder.set_default_partition_spec(self.spec.spec_id())).map_err(explain)
    }

    /// For rows that are to be written again, by their inner names.
    pub fn whole_schema(&self) -> Result<arrow_schema::SchemaRef> {
        let schema = crate::schema::arrow(&self.inner, None);
        match self.inner.as_struct().fields().iter().find(|field| schema.index_of(&field.name).is_err()) {
            Some(field) => {
                Err(Error::stopped(format!("rows cannot be rewritten with the type of column `{}`", field.name))
                    .remedy("Another engine has added it. Drop it there."))
            }
            None => Ok(schema),
        }
    }

    /// Whether no column has changed its type but by widening.
    pub fn takes_rows_of(&self, before: &Self) -> bool {
        let fields = self.inner.as_struct().fields();
        fields.iter().all(|field| before.inner.field_by_name(&field.name).is_none_or(|old| old.id == field.id))
    }

    pub fn aliases(&self) -> Aliases {
        let pairs = self.inner.as_struct().fields().iter().zip(self.schema.as_struct().fields());
        pairs
            .filter(|(inner, outer)| inner.name != outer.name)
            .map(|(it, _)| (it.id.to_string(), it.name.clone()))
            .collect()
    }
}

pub fn built(builder: iceberg::Result<TableMetadataBuilder>) -> Result<TableMetadata> {
    Ok(builder.and_then(TableMetadataBuilder::build).map_err(explain)?.metadata)
}

impl Version {
    /// That of the table as readers see it.
    pub(super) fn published_schema(&self) -> Result<WriteSchema> {
        let schema = self.table.metadata.current_schema().clone();
        let spec = self.table.metadata.default_partition_spec().clone();
        Ok(WriteSchema { inner: inner(&schema, &self.checkpoint.aliases)?, schema, spec })
    }

    /// A staged snapshot has a layout of its own, since readers go on using the table's.
    pub(super) fn head_schema(&self) -> Result<WriteSchema> {
        let Some(head) = self.head().filter(|_| self.checkpoint.staged) else { return self.published_schema() };
        let schema = head.schema(&self.table.metadata).map_err(explain)?;
        let spec = self.table.metadata.partition_spec_by_id(self.checkpoint.spec_id);
        let spec = spec.unwrap_or(self.table.metadata.default_partition_spec()).clone();
        Ok(WriteSchema { inner: inner(&schema, &self.checkpoint.aliases)?, schema, spec })
    }
}
