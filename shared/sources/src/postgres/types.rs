//! How each PostgreSQL type travels, and what it becomes in the lake.

use tidemark_core::names::quote;
use tidemark_core::schema::ColumnType;
use tokio_postgres::types::{Kind, Type};

/// A binary format. Most follow from the type in the lake.
#[derive(Debug, Clone, PartialEq)]
pub enum Wire {
    Usual,
    Int2,
    Jsonb,
    Uuid,
    Array(Box<Wire>),
}

pub struct Transfer {
    /// The expression to select.
    pub select: String,
    pub wire: Wire,
    pub column_type: ColumnType,
    /// Whether the text in the log gives the same value as `select`.
    pub is_logged_alike: bool,
}

impl Transfer {
    /// `declared` is the definition's choice of type, and `dimensions` the number that an array was declared with.
    pub fn new(name: &str, of: &Type, modifier: i32, dimensions: i32, declared: Option<&ColumnType>) -> Self {
        let list = |wire, element| (Wire::Array(Box::new(wire)), ColumnType::List(Box::new(element)));
        let (suffix, (wire, column_type)) = match (declared, base(of).kind()) {
            (Some(decimal @ ColumnType::Decimal { .. }), _) => ("::text::numeric", (Wire::Usual, decimal.clone())),
            // `int2vector` and `oidvector` count as arrays, but are numbered from 0.
            (None, Kind::Array(element)) if dimensions <= 1 && base(of).name().starts_with('_') => {
                match native(base(element), modifier) {
                    Some((wire, element)) => ("", list(wire, element)),
                    None => ("::text[]", list(Wire::Usual, ColumnType::String)),
                }
            }
            _ => {
                match native(base(of), modifier).filter(|(_, native)| declared.is_none_or(|wanted| wanted == native)) {
                    Some(native) => ("", native),
                    // The text of money depends on the server's locale.
                    None if *base(of) == Type::MONEY => ("::numeric::text", (Wire::Usual, ColumnType::String)),
                    None => ("::text", (Wire::Usual, ColumnType::String)),
                }
            }
        };
        let scalar = if let Kind::Array(element) = base(of).kind() { base(element) } else { base(of) };
        let is_logged_alike = match suffix {
            "" => true,
            "::text::numeric" => [Type::NUMERIC, Type::INT2, Type::INT4, Type::INT8].contains(base(of)),
            // These have a cast to text that is not how they print, or arrays that are not cut by commas.
            _ => ![Type::MONEY, Type::INET, Type::XML, Type::BOOL, Type::BOX].contains(scalar),
        };
        Self { select: format!("{}{suffix}", quote(name)), wire, column_type, is_logged_alike }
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
        Type::BOOL => (Wire::Usual, ColumnType::Boolean),
        Type::INT2 => (Wire::Int2, ColumnType::Int),
        Type::INT4 => (Wire::Usual, ColumnType::Int),
        Type::INT8 => (Wire::Usual, ColumnType::Long),
        Type::FLOAT4 => (Wire::Usual, ColumnType::Float),
        Type::FLOAT8 => (Wire::Usual, ColumnType::Double),
        // The modifier packs precision and scale, plus 4. Without one, or past 38 digits, the value goes as text.
        Type::NUMERIC if modifier >= 4 => {
            (Wire::Usual, ColumnType::decimal((modifier - 4) >> 16, (modifier - 4) & 0xffff)?)
        }
        Type::DATE => (Wire::Usual, ColumnType::Date),
        Type::TIMESTAMP => (Wire::Usual, ColumnType::Timestamp),
        Type::TIMESTAMPTZ => (Wire::Usual, ColumnType::Timestamptz),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON => (Wire::Usual, ColumnType::String),
        Type::JSONB => (Wire::Jsonb, ColumnType::String),
        Type::UUID => (Wire::Uuid, ColumnType::String),
        Type::BYTEA => (Wire::Usual, ColumnType::Binary),
        _ => return None,
    })
}
