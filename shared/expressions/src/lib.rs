//! SQL expressions, on DataFusion.

mod expansion;
mod functions;

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_cast::{CastOptions, can_cast_types, cast_with_options};
use arrow_schema::{DataType, SchemaRef};
use datafusion_common::{DFSchema, DataFusionError, SchemaError};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion_sql::parser::DFParserBuilder;
use datafusion_sql::planner::{PlannerContext, SqlToRel};
use datafusion_sql::sqlparser::ast::{Expr as SqlExpr, visit_expressions};
use functions::FUNCTIONS;
use tidemark_core::error::suggest;
use tidemark_core::ports::{Expression, Expressions};
use tidemark_core::schema::ColumnType;
use tidemark_core::{Error, Result};

pub struct DataFusion;

struct Compiled {
    physical: Arc<dyn PhysicalExpr>,
    input: SchemaRef,
    column_type: ColumnType,
}

impl Expressions for DataFusion {
    fn compile(&self, sql: &str, input: &SchemaRef, wanted: Option<&ColumnType>) -> Result<Box<dyn Expression>> {
        let (physical, found) = plan(sql, input).map_err(|error| explain(&error, input))?;
        let column_type = wanted.cloned().or_else(|| lake_type(&found));
        let column_type = column_type.filter(|it| can_cast_types(&found, &it.arrow(None))).ok_or_else(|| {
            Error::stopped(format!("it gives {found}, which the column cannot hold")).remedy("Use CAST.")
        })?;
        Ok(Box::new(Compiled { physical, input: input.clone(), column_type }))
    }

    fn names_in(&self, sql: &str) -> Vec<String> {
        let mut names = Vec::new();
        if let Ok(parsed) = DFParserBuilder::new(sql).build().and_then(|mut parser| parser.parse_into_expr()) {
            let _ = visit_expressions(&parsed.expr, |part| {
                if let SqlExpr::Identifier(name) = part {
                    names.push(name.value.to_lowercase());
                }
                ControlFlow::<()>::Continue(())
            });
        }
        names
    }
}

fn plan(sql: &str, input: &SchemaRef) -> Result<(Arc<dyn PhysicalExpr>, DataType), DataFusionError> {
    let schema = Arc::new(DFSchema::try_from(input.clone())?);
    let parsed = DFParserBuilder::new(sql).build()?.parse_into_expr()?;
    let logical = SqlToRel::new(&*FUNCTIONS).sql_to_expr(parsed.expr, &schema, &mut PlannerContext::new())?;
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
    let logical = expansion::flatten(simplifier.coerce(logical, &schema)?)?;
    expansion::check_size(&logical)?;
    let logical = simplifier.simplify(logical)?;
    let physical = create_physical_expr(&logical, &schema, &ExecutionProps::new())?;
    physical.data_type(input).map(|found| (physical, found))
}

fn explain(error: &DataFusionError, input: &SchemaRef) -> Error {
    if let DataFusionError::SchemaError(inner, _) = error.find_root()
        && let SchemaError::FieldNotFound { field, .. } = inner.as_ref()
    {
        let known = input.fields().iter().map(|field| field.name().as_str());
        return Error::stopped(format!("there is no column `{}`", field.name)).remedy(suggest(&field.name, known));
    }
    Error::stopped(error.find_root().message()).remedy("Write it in DataFusion's SQL, from the row's own values.")
}

fn lake_type(found: &DataType) -> Option<ColumnType> {
    use DataType::*;
    Some(match found {
        Boolean => ColumnType::Boolean,
        Int8 | Int16 | Int32 | UInt8 | UInt16 => ColumnType::Int,
        Int64 | UInt32 | UInt64 => ColumnType::Long,
        Float32 => ColumnType::Float,
        Float64 => ColumnType::Double,
        Decimal128(precision, scale) => ColumnType::decimal((*precision).into(), (*scale).into())?,
        Date32 => ColumnType::Date,
        Timestamp(_, None) => ColumnType::Timestamp,
        Timestamp(_, Some(_)) => ColumnType::Timestamptz,
        Utf8 | LargeUtf8 | Utf8View | Time32(_) | Time64(_) => ColumnType::String,
        Binary | LargeBinary | BinaryView => ColumnType::Binary,
        List(element) => ColumnType::List(Box::new(lake_type(element.data_type())?)),
        _ => return None,
    })
}

impl Expression for Compiled {
    fn column_type(&self) -> &ColumnType {
        &self.column_type
    }

    fn evaluate(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let evaluate = || -> Result<ArrayRef, DataFusionError> {
            let rows = RecordBatch::try_new(self.input.clone(), columns.to_vec())?;
            let values = self.physical.evaluate(&rows)?.into_array(rows.num_rows())?;
            let exact = CastOptions { safe: false, ..CastOptions::default() };
            Ok(cast_with_options(&values, &self.column_type.arrow(None), &exact)?)
        };
        evaluate().map_err(|error| {
            Error::stopped("it cannot be worked out for a row")
                .private_detail(error.find_root().message())
                .remedy("Allow for such rows with TRY_CAST, CASE or `where`.")
        })
    }
}
