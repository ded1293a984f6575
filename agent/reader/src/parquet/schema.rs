//! Gives the chosen columns their Arrow types. The other columns' types are never converted, so one
//! that Arrow lacks does no harm.

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Fields, Schema, SchemaRef};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parquet::arrow::{
    ARROW_SCHEMA_META_KEY, FieldLevels, ProjectionMask, parquet_to_arrow_field_levels,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::{SchemaDescPtr, SchemaDescriptor, Type, TypePtr};

use super::pages;
use crate::ipc::schema::Unsupported;
use crate::ipc::{self, Problem, fields};

/// The chosen columns, in the order named.
pub struct Projection {
    pub schema: SchemaRef,
    /// Their Parquet schema.
    pub stored: SchemaDescPtr,
    /// The index in the file of each leaf of `stored`.
    pub leaves: Vec<usize>,
    /// What the decoder needs to know of both schemas.
    pub levels: FieldLevels,
}

impl Projection {
    pub fn new(file: &FileMetaData, names: Option<&[&str]>) -> Result<Self, Problem> {
        let all = file.schema().get_fields();
        let chosen = fields::choose(&Vec::from_iter(all.iter().map(|it| it.name())), names)?;
        let roots = Vec::from_iter(chosen.iter().map(|&it| all[it].clone()));
        let (mut hints, mut metadata) = (None, Schema::empty().metadata);
        if let Some((recorded, unsupported)) = recorded_schema(file) {
            Unsupported::check(&unsupported, &recorded, &chosen)?;
            let fields = chosen
                .iter()
                .map(|&it| decodable(recorded.fields().get(it)?).into());
            hints = fields.collect::<Option<Vec<_>>>().map(Fields::from);
            metadata = recorded.metadata;
        }
        for pair in file.key_value_metadata().into_iter().flatten() {
            if let Some(value) = pair
                .value
                .clone()
                .filter(|_| pair.key != ARROW_SCHEMA_META_KEY)
            {
                metadata.insert(pair.key.clone(), value);
            }
        }
        // A program that rewrites a file may keep a recorded schema that no longer fits it.
        let converted = convert(&roots, hints.as_ref()).or_else(|_| convert(&roots, None));
        let (stored, levels, fields) = converted.map_err(|error| blame(&roots, error))?;
        Ok(Self {
            schema: Arc::new(Schema::new_with_metadata(fields, metadata)),
            leaves: leaves(file.schema_descr(), &chosen),
            stored,
            levels,
        })
    }
}

/// The schema that a writer based on Arrow recorded, if it can be read and has the file's columns.
fn recorded_schema(file: &FileMetaData) -> Option<(Schema, Vec<Unsupported>)> {
    let mut pairs = file.key_value_metadata()?.iter();
    let text = &pairs.rfind(|it| it.key == ARROW_SCHEMA_META_KEY)?.value;
    let bytes = BASE64_STANDARD.decode(text.as_ref()?).ok()?;
    let message = match bytes.strip_prefix(ipc::footer::CONTINUATION) {
        Some(rest) => rest.get(4..)?,
        None => &bytes,
    };
    let (schema, unsupported) = ipc::schema::read(message, ipc::footer::message_schema).ok()?;
    let stored = file.schema().get_fields().iter().map(|it| it.name());
    (schema.fields().iter().map(|it| it.name()).eq(stored)).then_some((schema, unsupported))
}

/// Replaces the dictionary types that the decoder may fail on. It makes dictionaries of few types,
/// and a row group can have more distinct values than the keys of the writer's batches could count.
fn decodable(field: &FieldRef) -> FieldRef {
    use DataType::*;
    let data_type = match field.data_type() {
        Dictionary(key, values) => match **values {
            Utf8 | LargeUtf8 | Binary | LargeBinary if key.primitive_width() < Some(4) => {
                Dictionary(Box::new(Int32), values.clone())
            }
            Utf8 | LargeUtf8 | Binary | LargeBinary => return field.clone(),
            _ => (**values).clone(),
        },
        other => fields::with_children(other, decodable),
    };
    Arc::new((**field).clone().with_data_type(data_type))
}

fn convert(
    roots: &[TypePtr],
    hints: Option<&Fields>,
) -> Result<(SchemaDescPtr, FieldLevels, Fields), ParquetError> {
    let root = Type::group_type_builder("schema").with_fields(roots.to_vec());
    let stored = Arc::new(SchemaDescriptor::new(Arc::new(root.build()?)));
    let levels = parquet_to_arrow_field_levels(&stored, ProjectionMask::all(), hints)?;
    let fields = pages::fields(&stored, &levels)?;
    Ok((stored, levels, fields))
}

/// Names the first of `roots` that cannot be converted.
fn blame(roots: &[TypePtr], error: ParquetError) -> Problem {
    let mut each = roots.chunks(1);
    match each.find_map(|root| Some((root[0].name(), convert(root, None).err()?))) {
        Some((name, error)) => Problem::UnsupportedColumn {
            name: name.into(),
            cause: format!(
                "has a type that is not supported ({}); choose the other columns",
                ipc::error::one_line(error)
            ),
        },
        None => Problem::unsupported(error),
    }
}

/// The indices of the leaves under the `chosen` top-level columns.
fn leaves(stored: &SchemaDescriptor, chosen: &[usize]) -> Vec<usize> {
    let all = 0..stored.num_columns();
    let roots = Vec::from_iter(all.map(|leaf| stored.get_column_root_idx(leaf)));
    let first = |root| roots.partition_point(|&it| it < root);
    Vec::from_iter(chosen.iter().flat_map(|&it| first(it)..first(it + 1)))
}
