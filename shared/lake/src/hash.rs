//! 128-bit hashes of rows and keys.
//!
//! Hashes are stored in row-hash indexes and tombstones, so this encoding is part of the stored format. Every value is tagged
//! and every length is prefixed, so that different rows never encode alike. Widening a column changes no hash.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use arrow_array::{Array, ArrowPrimitiveType, RecordBatch};
use arrow_schema::{DataType, TimeUnit};
use tidemark_core::{Error, Result};
use xxhash_rust::xxh3::xxh3_128;

pub type Hash = u128;

/// A map whose keys need no more hashing.
pub type ByHash<T> = HashMap<Hash, T, BuildHasherDefault<Folded>>;

/// Rounds and ranges each fix some bits of one half, so both halves count.
pub fn fold(hash: Hash) -> u64 {
    hash as u64 ^ (hash >> 64) as u64
}

/// Hashes a hash with [`fold`].
#[derive(Default)]
pub struct Folded(u64);

impl Hasher for Folded {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.write_u128(xxh3_128(bytes));
    }

    fn write_u128(&mut self, hash: Hash) {
        self.0 = fold(hash);
    }
}

/// A share of all hashes. Many rows are matched in several rounds, so that memory stays bounded.
#[derive(Clone, Copy)]
pub struct Round {
    number: u64,
    count: u64,
}

impl Round {
    pub const ROWS: u64 = 1_500_000;

    pub fn all(rows: u64, rows_in_each: u64) -> impl Iterator<Item = Self> {
        let count = rows.div_ceil(rows_in_each).max(1);
        (0..count).map(move |number| Self { number, count })
    }

    pub fn has(self, hash: Hash) -> bool {
        self.count == 1 || (hash >> 64) as u64 % self.count == self.number
    }
}

/// Of the columns' text, so that it is the same whatever their types.
pub fn hash_text(rows: &RecordBatch, names: &[String]) -> Result<Vec<Hash>> {
    let text = |name: &String| {
        let column = rows.column(rows.schema_ref().index_of(name)?);
        let is_bytes = *column.data_type() == DataType::Binary;
        Ok((name.clone(), if is_bytes { column.clone() } else { arrow_cast::cast(column, &DataType::Utf8)? }))
    };
    hash_columns(&RecordBatch::try_from_iter(names.iter().map(text).collect::<Result<Vec<_>>>()?)?, names)
}

type Encoder<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

pub fn hash_columns(rows: &RecordBatch, names: &[String]) -> Result<Vec<Hash>> {
    if let [name] = names
        && let Some(numbers) = rows.column_by_name(name).and_then(|column| column.as_primitive_opt::<Int64Type>())
        && numbers.null_count() == 0
    {
        // The usual key. Its length is known here, which makes the hash several times quicker.
        let hash = |number: &i64| {
            let mut encoded = [1; 9];
            encoded[1..].copy_from_slice(&number.to_le_bytes());
            xxh3_128(&encoded)
        };
        return Ok(numbers.values().iter().map(hash).collect());
    }
    let column = |name: &String| encoder(rows.column(rows.schema_ref().index_of(name)?));
    let encoders = names.iter().map(column).collect::<Result<Vec<_>>>()?;
    let mut encoded = Vec::new();
    let hash_row = |row| {
        encoded.clear();
        encoders.iter().for_each(|encode| encode(row, &mut encoded));
        xxh3_128(&encoded)
    };
    Ok((0..rows.num_rows()).map(hash_row).collect())
}

fn encoder(column: &dyn Array) -> Result<Encoder<'_>> {
    let value: Encoder = match column.data_type() {
        DataType::Boolean => {
            let values = column.as_boolean();
            Box::new(|row, out| out.push(values.value(row).into()))
        }
        DataType::Int32 => fixed::<Int32Type, _>(column, |value| i64::from(value).to_le_bytes()),
        DataType::Int64 => fixed::<Int64Type, _>(column, i64::to_le_bytes),
        DataType::Float32 => fixed::<Float32Type, _>(column, |value| float(value.into())),
        DataType::Float64 => fixed::<Float64Type, _>(column, float),
        DataType::Decimal128(..) => fixed::<Decimal128Type, _>(column, i128::to_le_bytes),
        DataType::Date32 => fixed::<Date32Type, _>(column, i32::to_le_bytes),
        DataType::Timestamp(TimeUnit::Microsecond, _) => fixed::<TimestampMicrosecondType, _>(column, i64::to_le_bytes),
        DataType::Utf8 => {
            let values = column.as_string::<i32>();
            Box::new(|row, out| sized(values.value(row).as_bytes(), out))
        }
        DataType::Binary => {
            let values = column.as_binary::<i32>();
            Box::new(|row, out| sized(values.value(row), out))
        }
        DataType::List(_) => {
            let offsets = column.as_list::<i32>().offsets();
            let element = encoder(column.as_list::<i32>().values())?;
            Box::new(move |row, out| {
                out.extend((offsets[row + 1] - offsets[row]).to_le_bytes());
                (offsets[row]..offsets[row + 1]).for_each(|index| element(index as usize, out));
            })
        }
        other => return Err(Error::stopped(format!("values of type {other} cannot be compared"))),
    };
    let nulls = column.nulls();
    Ok(Box::new(move |row, out| {
        let present = nulls.is_none_or(|nulls| nulls.is_valid(row));
        out.push(present.into());
        if present {
            value(row, out);
        }
    }))
}

fn fixed<'a, T: ArrowPrimitiveType, const N: usize>(
    column: &'a dyn Array,
    encode: impl Fn(T::Native) -> [u8; N] + 'a,
) -> Encoder<'a> {
    let values = column.as_primitive::<T>();
    Box::new(move |row, out| out.extend(encode(values.value(row))))
}

fn float(value: f64) -> [u8; 8] {
    if value.is_nan() { [0xff; 8] } else { value.to_le_bytes() }
}

fn sized(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend((bytes.len() as u32).to_le_bytes());
    out.extend(bytes);
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Arc;

    use arrow_array::{ArrayRef, Int32Array, Int64Array, StringArray};

    use super::*;

    fn hashes(a: ArrayRef, b: ArrayRef) -> Vec<Hash> {
        hash_columns(&RecordBatch::try_from_iter([("a", a), ("b", b)]).unwrap(), &["a".into(), "b".into()]).unwrap()
    }

    #[test]
    fn values_that_would_join_to_the_same_text_hash_apart() {
        let a = StringArray::from(vec![Some("p"), Some("pq"), Some("m"), None, Some(""), None, Some("")]);
        let b = StringArray::from(vec![Some("qr"), Some("r"), None, Some("m"), None, None, Some("")]);
        assert_eq!(hashes(Arc::new(a), Arc::new(b)).into_iter().collect::<HashSet<_>>().len(), 7);
    }

    #[test]
    fn the_encoding_is_fixed_and_survives_widening() {
        let text: ArrayRef = Arc::new(StringArray::from(vec!["é"]));
        let expected = [xxh3_128(b"\x01\xfe\xff\xff\xff\xff\xff\xff\xff\x01\x02\0\0\0\xc3\xa9")];
        assert_eq!(hashes(Arc::new(Int32Array::from(vec![-2])), text.clone()), expected);
        assert_eq!(hashes(Arc::new(Int64Array::from(vec![-2])), text), expected);
        let alone = |column: ArrayRef| {
            hash_columns(&RecordBatch::try_from_iter([("a", column)]).unwrap(), &["a".into()]).unwrap()
        };
        assert_eq!(alone(Arc::new(Int64Array::from(vec![-2]))), alone(Arc::new(Int32Array::from(vec![-2]))));
    }
}
