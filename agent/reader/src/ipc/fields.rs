//! What a schema's types mean for the layout of a batch.

use std::collections::HashMap;

use arrow_ipc::FieldNode;
use arrow_schema::{DataType, Field, FieldRef, Fields};

use super::Problem;

/// The indices of the fields called `names`, in that order and each once.
pub fn choose(fields: &Fields, names: Option<&[&str]>) -> Result<Vec<usize>, Problem> {
    let Some(names) = names else {
        return Ok((0..fields.len()).collect());
    };
    let mut chosen = Vec::new();
    for (position, &name) in names.iter().enumerate() {
        if names[..position].contains(&name) {
            continue;
        }
        let before = chosen.len();
        chosen.extend((0..fields.len()).filter(|&index| fields[index].name() == name));
        if chosen.len() == before {
            return Err(Problem::UnknownColumn {
                name: name.into(),
                known: fields.iter().map(|field| field.name().clone()).collect(),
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

fn array_count(data_type: &DataType) -> usize {
    1 + children(data_type)
        .into_iter()
        .map(|it| array_count(it.data_type()))
        .sum::<usize>()
}

/// Makes nullable the columns that have nulls among a batch's `nodes`. pyarrow writes such files.
pub fn allow_nulls(fields: &mut Fields, nodes: &[FieldNode]) {
    let mut at = 0;
    for index in 0..fields.len() {
        let field = &fields[index];
        let has_nulls = nodes[at].null_count() > 0 && !field.data_type().is_null();
        at += array_count(field.data_type());
        if has_nulls && !field.is_nullable() {
            let mut all = fields.to_vec();
            std::sync::Arc::make_mut(&mut all[index]).set_nullable(true);
            *fields = all.into();
        }
    }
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
