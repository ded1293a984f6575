//! A schema in Arrow's own encoding, also where it has a type that arrow does not know.

use arrow_ipc::{Int, Type};
use arrow_schema::Schema;

use super::{Problem, fields};

/// A column that cannot be decoded, but can be skipped.
pub struct Unsupported {
    pub column: usize,
    pub cause: String,
}

impl Unsupported {
    /// Fails if one of `all` is among the `chosen` columns of `schema`.
    pub fn check(all: &[Self], schema: &Schema, chosen: &[usize]) -> Result<(), Problem> {
        match all.iter().find(|it| chosen.contains(&it.column)) {
            None => Ok(()),
            Some(it) => Err(Problem::UnsupportedColumn {
                name: schema.field(it.column).name().clone(),
                cause: it.cause.clone(),
            }),
        }
    }
}

/// Reads the schema that `find` locates in the flatbuffer `bytes`.
pub fn read(
    bytes: &[u8],
    find: fn(&[u8]) -> Result<arrow_ipc::Schema<'_>, Problem>,
) -> Result<(Schema, Vec<Unsupported>), Problem> {
    let (narrowed, unsupported) = narrowed(find(bytes)?, bytes)?;
    Ok((convert(find(&narrowed)?)?, unsupported))
}

/// Turns integers of a width that arrow lacks, such as Polars' Int128, into 64-bit ones, in a copy
/// of `bytes`. Their arrays are laid out alike, so the columns beside them can be found.
fn narrowed(
    schema: arrow_ipc::Schema,
    bytes: &[u8],
) -> Result<(Vec<u8>, Vec<Unsupported>), Problem> {
    let (mut copy, mut unsupported) = (bytes.to_vec(), Vec::new());
    for (column, field) in schema.fields().into_iter().flatten().enumerate() {
        let mut unvisited = vec![field];
        while let Some(part) = unvisited.pop() {
            unvisited.extend(part.children().into_iter().flatten());
            if part.type_type() > Type(Type::ENUM_MAX) {
                return Err(Problem::UnsupportedColumn {
                    name: field.name().unwrap_or_default().into(),
                    cause: "has a type from a later Arrow format, which hides the columns beside it too".into(),
                });
            } else if let Some(int) = part.type_as_int().filter(|it| it.bitWidth() > 64) {
                let at = int._tab.loc() + usize::from(int._tab.vtable().get(Int::VT_BITWIDTH));
                copy[at..at + 4].copy_from_slice(&64_i32.to_le_bytes());
                let cause = format!(
                    "holds {}-bit integers, which Arrow does not define; choose the other columns",
                    int.bitWidth()
                );
                unsupported.push(Unsupported { column, cause });
            }
        }
    }
    Ok((copy, unsupported))
}

fn convert(schema: arrow_ipc::Schema) -> Result<Schema, Problem> {
    let schema = arrow_ipc::convert::try_fb_to_schema(schema);
    // The flatbuffer is sound, so this may be a type that a later format allows.
    let schema = schema.map_err(Problem::unsupported)?;
    schema
        .fields()
        .iter()
        .try_for_each(|it| fields::check(it))?;
    Ok(schema)
}
