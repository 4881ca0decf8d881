//! How each PostgreSQL type travels, and what it becomes in the lake.

use tidemark_core::schema::ColumnType;
use tokio_postgres::types::{Kind, Type};

use crate::sql::quote;

/// A binary format that the decoder knows.
#[derive(Debug, Clone, PartialEq)]
pub enum Wire {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Date,
    Timestamp,
    Text,
    Jsonb,
    Uuid,
    Bytea,
    Array(Box<Wire>),
}

pub struct Transfer {
    /// The expression to select.
    pub select: String,
    pub wire: Wire,
    pub column_type: ColumnType,
}

impl Transfer {
    /// `declared` is the definition's choice of type, and `dimensions` the number that an array was declared with.
    pub fn new(name: &str, of: &Type, modifier: i32, dimensions: i32, declared: Option<&ColumnType>) -> Self {
        let list = |wire, element| (Wire::Array(Box::new(wire)), ColumnType::List(Box::new(element)));
        let (suffix, (wire, column_type)) = match (declared, base(of).kind()) {
            (Some(decimal @ ColumnType::Decimal { .. }), _) => ("::text::numeric", (Wire::Numeric, decimal.clone())),
            // `int2vector` and `oidvector` count as arrays, but are numbered from 0.
            (None, Kind::Array(element)) if dimensions <= 1 && base(of).name().starts_with('_') => {
                match native(base(element), modifier) {
                    Some((wire, element)) => ("", list(wire, element)),
                    None => ("::text[]", list(Wire::Text, ColumnType::String)),
                }
            }
            _ => {
                match native(base(of), modifier).filter(|(_, native)| declared.is_none_or(|wanted| wanted == native)) {
                    Some(native) => ("", native),
                    // The text of money depends on the server's locale.
                    None if *base(of) == Type::MONEY => ("::numeric::text", (Wire::Text, ColumnType::String)),
                    None => ("::text", (Wire::Text, ColumnType::String)),
                }
            }
        };
        Self { select: format!("{}{suffix}", quote(name)), wire, column_type }
    }
}

pub fn base(of: &Type) -> &Type {
    match of.kind() {
        Kind::Domain(inner) => base(inner),
        _ => of,
    }
}

fn native(of: &Type, modifier: i32) -> Option<(Wire, ColumnType)> {
    Some(match *of {
        Type::BOOL => (Wire::Bool, ColumnType::Boolean),
        Type::INT2 => (Wire::Int2, ColumnType::Int),
        Type::INT4 => (Wire::Int4, ColumnType::Int),
        Type::INT8 => (Wire::Int8, ColumnType::Long),
        Type::FLOAT4 => (Wire::Float4, ColumnType::Float),
        Type::FLOAT8 => (Wire::Float8, ColumnType::Double),
        // The modifier packs precision and scale, plus 4. Without one, or past 38 digits, the value goes as text.
        Type::NUMERIC if modifier >= 4 => {
            (Wire::Numeric, ColumnType::decimal((modifier - 4) >> 16, (modifier - 4) & 0xffff)?)
        }
        Type::DATE => (Wire::Date, ColumnType::Date),
        Type::TIMESTAMP => (Wire::Timestamp, ColumnType::Timestamp),
        Type::TIMESTAMPTZ => (Wire::Timestamp, ColumnType::Timestamptz),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON => (Wire::Text, ColumnType::String),
        Type::JSONB => (Wire::Jsonb, ColumnType::String),
        Type::UUID => (Wire::Uuid, ColumnType::String),
        Type::BYTEA => (Wire::Bytea, ColumnType::Binary),
        _ => return None,
    })
}
