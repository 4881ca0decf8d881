//! Arrow builders for the lake's types, which every decoder appends to directly.

use std::sync::Arc;

use arrow_array::builder::{
    ArrayBuilder, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Float32Builder, Float64Builder,
    Int32Builder, Int64Builder, StringBuilder, TimestampMicrosecondBuilder,
};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BinaryArray, ListArray, StringArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{DataType, FieldRef};
use tidemark_core::Result;
use tidemark_core::definition::OutOfRange;
use tidemark_core::ports::{Chunk, Description, Read};

use crate::values::{ChunkBuilder, ValueError};

pub const MALFORMED: ValueError = ValueError::Refused("a value that could not be decoded");

pub enum Builder {
    Boolean(BooleanBuilder),
    Int(Int32Builder),
    Long(Int64Builder),
    Float(Float32Builder),
    Double(Float64Builder),
    /// No value's magnitude reaches `limit`.
    Decimal {
        values: Decimal128Builder,
        limit: u128,
        scale: i32,
    },
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    Text(StringBuilder),
    Binary(BinaryBuilder),
    List(Box<ListBuilder>),
}

impl Builder {
    /// It takes no memory until it has a value, since a log is read for hundreds of tables that may have none.
    pub fn new(target: &DataType) -> Self {
        Self::with_capacity(target, 0, 0)
    }

    /// With room for a few more values than these, so that it need not grow by copying.
    fn for_as_many_as(values: &ArrayRef) -> Self {
        let text = values.as_string_opt::<i32>().map(StringArray::value_data);
        let bytes = text.or(values.as_binary_opt::<i32>().map(BinaryArray::value_data)).map_or(0, <[u8]>::len);
        Self::with_capacity(values.data_type(), values.len() * 9 / 8, bytes * 9 / 8)
    }

    fn with_capacity(target: &DataType, rows: usize, bytes: usize) -> Self {
        match target {
            DataType::Boolean => Self::Boolean(BooleanBuilder::with_capacity(rows)),
            DataType::Int32 => Self::Int(Int32Builder::with_capacity(rows)),
            DataType::Int64 => Self::Long(Int64Builder::with_capacity(rows)),
            DataType::Float32 => Self::Float(Float32Builder::with_capacity(rows)),
            DataType::Float64 => Self::Double(Float64Builder::with_capacity(rows)),
            DataType::Decimal128(precision, scale) => Self::Decimal {
                values: Decimal128Builder::with_capacity(rows).with_data_type(target.clone()),
                limit: 10_u128.pow(u32::from(*precision)),
                scale: i32::from(*scale),
            },
            DataType::Date32 => Self::Date(Date32Builder::with_capacity(rows)),
            DataType::Timestamp(_, zone) => {
                Self::Timestamp(TimestampMicrosecondBuilder::with_capacity(rows).with_timezone_opt(zone.clone()))
            }
            DataType::Utf8 => Self::Text(StringBuilder::with_capacity(rows, bytes)),
            DataType::List(field) => Self::List(Box::new(ListBuilder {
                elements: Self::new(field.data_type()),
                field: field.clone(),
                lengths: Vec::new(),
                nulls: NullBufferBuilder::new(0),
            })),
            _ => Self::Binary(BinaryBuilder::with_capacity(rows, bytes)),
        }
    }

    /// Always appends one value: NULL, if `decode` refuses the given one. For a list, `decode` must end the row.
    #[inline]
    pub fn append<T>(
        &mut self,
        value: Option<T>,
        decode: impl FnOnce(&mut Self, T) -> Result<(), ValueError>,
    ) -> Result<(), ValueError> {
        let Some(value) = value else {
            self.append_null();
            return Ok(());
        };
        decode(self, value).inspect_err(|_| {
            if !matches!(self, Self::List(_)) {
                self.append_null();
            }
        })
    }

    fn append_null(&mut self) {
        match self {
            Self::Boolean(values) => values.append_null(),
            Self::Int(values) => values.append_null(),
            Self::Long(values) => values.append_null(),
            Self::Float(values) => values.append_null(),
            Self::Double(values) => values.append_null(),
            Self::Decimal { values, .. } => values.append_null(),
            Self::Date(values) => values.append_null(),
            Self::Timestamp(values) => values.append_null(),
            Self::Text(values) => values.append_null(),
            Self::Binary(values) => values.append_null(),
            Self::List(list) => list.end_row(None),
        }
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let values: &mut dyn ArrayBuilder = match self {
            Self::Boolean(values) => values,
            Self::Int(values) => values,
            Self::Long(values) => values,
            Self::Float(values) => values,
            Self::Double(values) => values,
            Self::Decimal { values, .. } => values,
            Self::Date(values) => values,
            Self::Timestamp(values) => values,
            Self::Text(values) => values,
            Self::Binary(values) => values,
            Self::List(list) => return list.finish(),
        };
        Ok(values.finish())
    }
}

pub struct ListBuilder {
    field: FieldRef,
    elements: Builder,
    lengths: Vec<usize>,
    nulls: NullBufferBuilder,
}

impl ListBuilder {
    /// Always ends one row. An element that is out of range is NULL in it.
    pub fn append<T>(
        &mut self,
        elements: Result<Vec<Option<T>>, ValueError>,
        decode: impl Fn(&mut Builder, T) -> Result<(), ValueError>,
    ) -> Result<(), ValueError> {
        self.end_row(elements.as_ref().ok().map(Vec::len));
        let mut outcome = Ok(());
        for element in elements? {
            let appended = self.elements.append(element, &decode);
            if let Err(error) = appended
                && (outcome.is_ok() || error != ValueError::OutOfRange)
            {
                outcome = Err(error);
            }
        }
        outcome
    }

    fn end_row(&mut self, length: Option<usize>) {
        self.lengths.push(length.unwrap_or(0));
        self.nulls.append(length.is_some());
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let offsets = OffsetBuffer::from_lengths(self.lengths.drain(..));
        Ok(Arc::new(ListArray::try_new(self.field.clone(), offsets, self.elements.finish()?, self.nulls.finish())?))
    }
}

/// The rows of the next chunk.
pub struct RowBuffer {
    builders: Vec<Builder>,
    pub chunk: ChunkBuilder,
}

impl RowBuffer {
    pub fn new(read: &Read, description: &Description, policy: OutOfRange) -> Self {
        let builders = read.schema.fields().iter().map(|field| Builder::new(field.data_type())).collect();
        Self { builders, chunk: ChunkBuilder::new(read, description, policy) }
    }

    pub fn width(&self) -> usize {
        self.builders.len()
    }

    #[inline]
    pub fn put<T>(
        &mut self,
        column: usize,
        value: Option<T>,
        decode: impl FnOnce(&mut Builder, T) -> Result<(), ValueError>,
    ) {
        if let Err(error) = self.builders[column].append(value, decode) {
            self.chunk.note(column, error);
        }
    }

    /// Returns whether the chunk must be taken now. `flag` is asked only if the read has one.
    #[inline]
    pub fn end_row(&mut self, bytes: usize, flag: impl FnOnce() -> bool) -> bool {
        if let Some(flags) = self.chunk.flags() {
            flags.append_value(flag());
        }
        self.chunk.end_row(bytes)
    }

    /// A chunk that more are likely to follow.
    pub fn take(&mut self) -> Result<Chunk> {
        let chunk = self.finish()?;
        self.builders = chunk.rows.columns().iter().map(Builder::for_as_many_as).collect();
        Ok(chunk)
    }

    fn finish(&mut self) -> Result<Chunk> {
        self.chunk.take(self.builders.iter_mut().map(Builder::finish).collect::<Result<_>>()?)
    }

    /// The last chunk, unless that would be empty.
    pub fn take_rest(&mut self) -> Result<Option<Chunk>> {
        (!self.chunk.is_empty()).then(|| self.finish()).transpose()
    }
}
