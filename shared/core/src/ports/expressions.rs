use arrow_array::ArrayRef;
use arrow_schema::SchemaRef;

use crate::Result;
use crate::schema::ColumnType;

pub trait Expressions: Send + Sync {
    /// With a `wanted` type the result is cast to it, and a value that does not fit is an error.
    fn compile(&self, sql: &str, input: &SchemaRef, wanted: Option<&ColumnType>) -> Result<Box<dyn Expression>>;

    /// The names in an expression that could be columns.
    fn names_in(&self, sql: &str) -> Vec<String>;
}

pub trait Expression: Send + Sync {
    fn column_type(&self) -> &ColumnType;

    /// `columns` are those of the input, in its order.
    fn evaluate(&self, columns: &[ArrayRef]) -> Result<ArrayRef>;
}
