//! Which of the reader's alternatives is meant for each of the writer's.
//!
//! A wrong guess can only add findings, because every pair is then compared in full.

use std::collections::{BTreeMap, BTreeSet};

use super::object::Object;
use super::shape::{Budget, Kind, Shape, TooComplex};

/// A shape, and what is asked of it more than once.
pub(super) struct Alternative<'a> {
    pub shape: Shape<'a>,
    pub object: Option<Object<'a>>,
    /// Its name, if it is a variant of an enum that has tags.
    pub variant: Option<String>,
}

impl<'a> Alternative<'a> {
    pub fn all(shapes: Vec<Shape<'a>>, budget: &Budget) -> Result<Vec<Self>, TooComplex> {
        let one = |shape: Shape<'a>| {
            let (object, variant) = match shape.value {
                Some(value) => (None, Some(value.to_string())),
                None if shape.kind == Kind::Object => {
                    let object = Object::of(&shape, budget)?;
                    let variant = object.variant();
                    (Some(object), variant)
                }
                None => (None, None),
            };
            Ok(Self {
                shape,
                object,
                variant,
            })
        };
        shapes.into_iter().map(one).collect()
    }

    pub fn fields(&self) -> impl Iterator<Item = &'a str> {
        self.object
            .iter()
            .flat_map(|object| object.fields.keys().copied())
    }

    /// Alternatives can be partners if this is the same.
    fn group(&self) -> (bool, Option<&str>) {
        (self.object.is_some(), self.variant.as_deref())
    }

    /// Lower is more alike.
    fn distance(&self, other: &Self) -> impl Ord + use<> {
        let own: BTreeSet<_> = self.fields().collect();
        let shared = other.fields().filter(|name| own.contains(name)).count();
        let unshared = own.len() + other.fields().count() - 2 * shared;
        let innermost = |of: &Self| of.shape.parts.last().map(|part| part.keywords);
        (
            self.shape.kind != other.shape.kind,
            self.shape.format() != other.shape.format(),
            innermost(self) != innermost(other),
            unshared,
        )
    }
}

/// For each written alternative, the index of the one that reads it.
pub(super) fn pair<'a>(
    written: &[Alternative<'a>],
    read: &[Alternative<'a>],
    budget: &Budget,
) -> Result<Vec<Option<usize>>, TooComplex> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, reader) in read.iter().enumerate() {
        groups.entry(reader.group()).or_default().push(index);
    }
    // A struct can look like a variant, before or after a change.
    let only_struct = only_struct(written).and(only_struct(read));

    let mut candidates = Vec::new();
    for (index, writer) in written.iter().enumerate() {
        let group = match (&writer.object, only_struct) {
            (Some(_), Some(only)) => groups.get(&read[only].group()),
            (Some(_), None) => groups.get(&writer.group()),
            (None, _) => groups.get(&writer.group()).or(groups.get(&(false, None))),
        };
        for &other in group.into_iter().flatten() {
            let reader = &read[other];
            budget.spend(1 + writer.fields().count() + reader.fields().count())?;
            if reader.shape.kind.includes(writer.shape.kind) {
                candidates.push((writer.distance(reader), index, other));
            }
        }
    }
    candidates.sort();

    let mut partners = vec![None; written.len()];
    let mut taken = BTreeSet::new();
    for (_, index, other) in candidates {
        // A new untagged variant may well decode as an old one, and mean something else.
        if partners[index].is_none() && (written[index].object.is_none() || taken.insert(other)) {
            partners[index] = Some(other);
        }
    }
    Ok(partners)
}

fn only_struct(alternatives: &[Alternative<'_>]) -> Option<usize> {
    let mut named_or_objects = (alternatives.iter().enumerate())
        .filter(|(_, one)| one.object.is_some() || one.variant.is_some());
    match (named_or_objects.next(), named_or_objects.next()) {
        (Some((index, only)), None) if only.object.is_some() => Some(index),
        _ => None,
    }
}

/// The fields that every object among the alternatives has.
pub(super) fn common_fields<'a>(alternatives: &[Alternative<'a>]) -> BTreeSet<&'a str> {
    let objects = alternatives.iter().filter(|one| one.object.is_some());
    let fields = objects.map(|one| one.fields().collect::<BTreeSet<_>>());
    fields
        .reduce(|common, own| &common & &own)
        .unwrap_or_default()
}
