//! A Parquet file that takes rows a few at a time.

use std::{fs::File, io, path::Path, sync::Arc};

use parquet::{
    basic::{Compression, Encoding, LogicalType, Repetition, Type as Physical},
    data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int64Type},
    errors::ParquetError,
    file::{
        properties::{EnabledStatistics, WriterProperties},
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::types::Type,
};

/// As DuckDB's own.
const ROWS_PER_GROUP: usize = 122_880;

/// It is shared, not copied.
pub(crate) type Text = ByteArray;

pub(crate) enum Column<R> {
    Integer(fn(&R) -> Option<i64>),
    Text(fn(&R) -> Option<&Text>),
    Flag(fn(&R) -> bool),
}

pub(crate) trait Row: Sized + Send + 'static {
    const TABLE: &str;
    const COLUMNS: &[(&str, Column<Self>)];
}

pub(crate) struct TableFile<R> {
    writer: SerializedFileWriter<File>,
    pub pending: Vec<R>,
}

fn cause(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(error) => error.downcast().map_or_else(io::Error::other, |error| *error),
        other => io::Error::other(other),
    }
}

fn write_column<T: DataType>(
    writer: &mut SerializedColumnWriter,
    cells: impl Iterator<Item = Option<T::T>>,
) -> Result<usize, ParquetError> {
    let mut is_present = Vec::new();
    let values: Vec<_> = cells.inspect(|cell| is_present.push(cell.is_some().into())).flatten().collect();
    writer.typed::<T>().write_batch(&values, Some(&is_present), None)
}

impl<R: Row> TableFile<R> {
    /// In its table's folder under `dir`.
    pub(crate) fn create(dir: &Path, name: &str) -> io::Result<Self> {
        let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
        let mut fields = Vec::new();
        for &(name, ref column) in R::COLUMNS {
            let field = match column {
                Column::Integer(_) => {
                    properties = properties.set_column_dictionary_enabled(name.into(), false);
                    properties = properties.set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
                    Type::primitive_type_builder(name, Physical::INT64)
                }
                Column::Text(_) => {
                    properties = properties.set_column_statistics_enabled(name.into(), EnabledStatistics::None);
                    Type::primitive_type_builder(name, Physical::BYTE_ARRAY)
                        .with_logical_type(Some(LogicalType::String))
                }
                Column::Flag(_) => Type::primitive_type_builder(name, Physical::BOOLEAN),
            };
            fields.push(Arc::new(field.with_repetition(Repetition::OPTIONAL).build().map_err(cause)?));
        }
        let schema = Type::group_type_builder(R::TABLE).with_fields(fields).build().map_err(cause)?;
        let file = File::create_new(dir.join(R::TABLE).join(name))?;
        let writer = SerializedFileWriter::new(file, schema.into(), properties.build().into()).map_err(cause)?;
        Ok(Self { writer, pending: Vec::new() })
    }

    pub(crate) fn write_if_full(&mut self) -> io::Result<()> {
        if self.pending.len() >= ROWS_PER_GROUP { self.write_group().map_err(cause) } else { Ok(()) }
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        let mut group = self.writer.next_row_group()?;
        for (_, column) in R::COLUMNS {
            let (Some(mut writer), rows) = (group.next_column()?, self.pending.iter()) else { break };
            match column {
                Column::Integer(get) => write_column::<Int64Type>(&mut writer, rows.map(get)),
                Column::Text(get) => write_column::<ByteArrayType>(&mut writer, rows.map(|row| get(row).cloned())),
                Column::Flag(get) => write_column::<BoolType>(&mut writer, rows.map(|row| Some(get(row)))),
            }?;
            writer.close()?;
        }
        self.pending.clear();
        group.close().map(drop)
    }

    /// Returns the number of its rows.
    pub(crate) fn finish(mut self) -> io::Result<u64> {
        if !self.pending.is_empty() {
            self.write_group().map_err(cause)?;
        }
        Ok(self.writer.close().map_err(cause)?.file_metadata().num_rows() as u64)
    }
}
