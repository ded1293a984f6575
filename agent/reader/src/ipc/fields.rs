//! What a schema's types mean for the layout of a batch.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;

use arrow_ipc::FieldNode;
use arrow_schema::{DataType, Field, FieldRef, Fields};

use super::Problem;

/// The indices of the columns in `all` that are called `names`, in that order and each once.
pub fn choose(all: &[&str], names: Option<&[&str]>) -> Result<Vec<usize>, Problem> {
    let Some(names) = names else {
        return Ok((0..all.len()).collect());
    };
    let mut chosen = Vec::new();
    for (position, &name) in names.iter().enumerate() {
        if names[..position].contains(&name) {
            continue;
        }
        let before = chosen.len();
        chosen.extend((0..all.len()).filter(|&index| all[index] == name));
        if chosen.len() == before {
            return Err(Problem::UnknownColumn {
                name: name.into(),
                known: all.iter().map(|&name| name.into()).collect(),
            });
        }
    }
    Ok(chosen)
}

/// The fields whose arrays follow this type's own in a batch. A dictionary's values are elsewhere.
pub fn children(data_type: &DataType) -> Vec<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => vec![item],
        FixedSizeList(item, _) | Map(item, _) => vec![item],
        Struct(fields) => fields.iter().collect(),
        Union(fields, _) => fields.iter().map(|(_, field)| field).collect(),
        RunEndEncoded(ends, values) => vec![ends, values],
        _ => Vec::new(),
    }
}

/// `data_type` with each of its [`children`] replaced, in order.
pub fn with_children(
    data_type: &DataType,
    mut replace: impl FnMut(&FieldRef) -> FieldRef,
) -> DataType {
    use DataType::*;
    match data_type {
        List(item) => List(replace(item)),
        LargeList(item) => LargeList(replace(item)),
        ListView(item) => ListView(replace(item)),
        LargeListView(item) => LargeListView(replace(item)),
        FixedSizeList(item, size) => FixedSizeList(replace(item), *size),
        Map(entries, is_sorted) => Map(replace(entries), *is_sorted),
        Struct(fields) => Struct(fields.iter().map(replace).collect()),
        Union(fields, mode) => Union(
            fields.iter().map(|(id, it)| (id, replace(it))).collect(),
            *mode,
        ),
        RunEndEncoded(ends, values) => RunEndEncoded(replace(ends), replace(values)),
        other => other.clone(),
    }
}

/// Makes nullable the fields, at any depth, that have nulls among a batch's `nodes`. pyarrow writes
/// such files.
pub fn allow_nulls(fields: &mut Fields, nodes: &[FieldNode]) {
    if nodes.iter().any(|it| it.null_count() > 0) {
        let nodes = &mut nodes.iter();
        *fields = fields.iter().map(|it| with_nulls(it, 0, nodes)).collect();
    }
}

/// `field` may have up to `excused` nulls without being nullable, as those of its parent.
fn with_nulls(field: &FieldRef, excused: i64, nodes: &mut slice::Iter<FieldNode>) -> FieldRef {
    use DataType::*;
    let nulls = nodes.next().map_or(0, FieldNode::null_count);
    let excuses = match field.data_type() {
        Struct(_) => nulls,
        FixedSizeList(_, size) => nulls.saturating_mul((*size).into()),
        Map(..) | Union(..) | RunEndEncoded(..) => i64::MAX,
        _ => 0,
    };
    let data_type = with_children(field.data_type(), |it| with_nulls(it, excuses, nodes));
    let nullable = field.is_nullable() || nulls > excused && !data_type.is_null();
    if (nullable, &data_type) == (field.is_nullable(), field.data_type()) {
        return field.clone();
    }
    Arc::new(
        (**field)
            .clone()
            .with_data_type(data_type)
            .with_nullable(nullable),
    )
}

fn value_type(field: &Field) -> &DataType {
    match field.data_type() {
        DataType::Dictionary(_, values) => values,
        other => other,
    }
}

/// Rejects the types that arrow parses but cannot build an array of.
pub fn check(field: &Field) -> Result<(), Problem> {
    let data_type = value_type(field);
    let valid = match data_type {
        DataType::FixedSizeList(_, size) => *size >= 0,
        DataType::RunEndEncoded(ends, _) => ends.data_type().is_run_ends_type(),
        DataType::Map(entries, _) => {
            matches!(entries.data_type(), DataType::Struct(pair) if pair.len() == 2)
        }
        _ => true,
    };
    if !valid {
        let name = field.name();
        return Err(Problem::corrupt(format_args!("{name:?} has a bad type")));
    }
    children(data_type).into_iter().try_for_each(|f| check(f))
}

/// Adds the value type of each dictionary that `field` uses, at any depth, by its id.
pub fn dictionaries(field: &Field, found: &mut HashMap<i64, DataType>) {
    #[expect(deprecated, reason = "arrow's decoder still finds dictionaries by it")]
    if let Some(id) = field.dict_id() {
        found.entry(id).or_insert_with(|| value_type(field).clone());
    }
    for child in children(value_type(field)) {
        dictionaries(child, found);
    }
}
