//! One direction of the check: can this reader read all that this writer writes?

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::ptr;

use serde_json::Value;

use super::Document;
use super::finding::{Difference, Direction};
use super::limits::{self, Unmet};
use super::object::Object;
use super::pairing::{self, Alternative};
use super::shape::{AllOf, Budget, Kind, Role, Shape, TooComplex, View, describe};
use crate::contract::keywords::ANY_KEY;

/// Each difference that matters in this direction, and the path of the value that it is about.
pub(super) fn compare(
    old: &Document,
    new: &Document,
    direction: Direction,
) -> Vec<(String, Difference)> {
    let (writer, reader) = direction.writer_and_reader(old, new);
    let budget = &Budget::new();
    let view = |document, role| View {
        document,
        role,
        budget,
    };
    let mut walk = Walk {
        direction,
        writing: view(writer, Role::Writer),
        reading: view(reader, Role::Reader),
        pending: VecDeque::new(),
        seen: HashSet::new(),
        found: Vec::new(),
    };
    let mut outcome = walk.queue("$".into(), &[&writer.root], &[&reader.root]);
    while outcome.is_ok()
        && let Some((path, written, read)) = walk.pending.pop_front()
    {
        outcome = walk.value(&path, &written, &read);
    }
    if outcome.is_err() {
        walk.found.push(("$".into(), Difference::TooComplex));
    }
    walk.found
}

/// Goes breadth first and takes each pair of schemas once. So a recursive type ends, and a type
/// that is used twice is reported at its shortest path.
struct Walk<'a> {
    direction: Direction,
    writing: View<'a>,
    reading: View<'a>,
    pending: VecDeque<(String, AllOf<'a>, AllOf<'a>)>,
    seen: HashSet<[Vec<*const Value>; 2]>,
    found: Vec<(String, Difference)>,
}

type Step = Result<(), TooComplex>;

impl<'a> Walk<'a> {
    fn queue(&mut self, path: String, written: &[&'a Value], read: &[&'a Value]) -> Step {
        self.charge(&path)?;
        let [written, read] = [(self.writing, written), (self.reading, read)]
            .map(|(view, schemas)| Vec::from_iter(schemas.iter().map(|one| view.target(one))));
        let identity =
            [&written, &read].map(|side| side.iter().copied().map(ptr::from_ref).collect());
        if self.seen.insert(identity) {
            self.pending.push_back((path, written, read));
        }
        Ok(())
    }

    fn report(&mut self, path: &str, difference: Difference) -> Step {
        self.charge(path)?;
        self.found.push((path.to_owned(), difference));
        Ok(())
    }

    fn charge(&self, path: &str) -> Step {
        self.writing.budget.spend(1 + path.len() / 32)
    }

    fn value(&mut self, path: &str, written: &AllOf<'a>, read: &AllOf<'a>) -> Step {
        let budget = self.writing.budget;
        let writers = Alternative::all(self.writing.shapes(written)?, budget)?;
        let readers = Alternative::all(self.reading.shapes(read)?, budget)?;
        let common = &pairing::common_fields(&writers) | &pairing::common_fields(&readers);
        let reads_variants = readers.iter().any(|reader| reader.variant.is_some());
        let reads_objects = readers.iter().any(|reader| reader.object.is_some());
        let mut type_changed = false;

        for (writer, partner) in writers
            .iter()
            .zip(pairing::pair(&writers, &readers, budget)?)
        {
            match (partner.map(|index| &readers[index]), &writer.variant) {
                (Some(reader), _) if limits::format_fits(&writer.shape, &reader.shape) => {
                    self.alternative(path, writer, reader, &common)?;
                }
                (None, Some(name)) if reads_variants => self.unknown_variant(path, name.clone())?,
                (None, _) if writer.object.is_some() && reads_objects => {
                    let own: Vec<_> = writer
                        .fields()
                        .filter(|name| !common.contains(name))
                        .collect();
                    let name = writer.variant.clone();
                    self.unknown_variant(
                        path,
                        name.unwrap_or_else(|| format!("{{{}}}", own.join(", "))),
                    )?;
                }
                _ => type_changed = true,
            }
        }
        if type_changed {
            self.type_changed(path, written, read)?;
        }
        Ok(())
    }

    fn unknown_variant(&mut self, path: &str, name: String) -> Step {
        let difference = match self.direction {
            Direction::NewToOld => Difference::VariantAdded(name),
            Direction::OldToNew => Difference::VariantRemoved(name),
        };
        self.report(path, difference)
    }

    fn type_changed(&mut self, path: &str, written: &AllOf<'a>, read: &AllOf<'a>) -> Step {
        // Naming both types as they are written makes the two directions agree on one finding.
        let role = Role::Writer;
        let writers = describe(&self.writing.shapes(written)?);
        let mut readers = describe(
            &View {
                role,
                ..self.reading
            }
            .shapes(read)?,
        );
        if readers == writers {
            readers = describe(&self.reading.shapes(read)?);
        }
        let (old, new) = self.direction.old_and_new(writers, readers);
        self.report(path, Difference::TypeChanged { old, new })
    }

    fn alternative(
        &mut self,
        path: &str,
        writer: &Alternative<'a>,
        reader: &Alternative<'a>,
        common: &BTreeSet<&str>,
    ) -> Step {
        for unmet in limits::unmet((self.writing, &writer.shape), (self.reading, &reader.shape))? {
            let difference = match unmet {
                Unmet::Bound(keyword) => Difference::BoundChanged(keyword.to_owned()),
                Unmet::Unknown(keyword) => Difference::Unjudged(keyword.to_owned()),
            };
            self.report(path, difference)?;
        }
        // Alternatives without tags can overlap, and `oneOf` refuses a value that matches two.
        let is_exclusive = |one: &Alternative<'_>| one.shape.all("oneOf").next().is_some();
        if writer.variant.is_none() && is_exclusive(reader) && !is_exclusive(writer) {
            self.report(path, Difference::Unjudged("oneOf".to_owned()))?;
        }
        match (&writer.object, &reader.object) {
            (Some(written), Some(read)) => {
                let tag = written.tag().map(|tag| format!("[{tag}]"));
                let path_of = |name: &str| {
                    let tag = tag.as_deref().filter(|_| !common.contains(name));
                    format!("{path}{}{}", tag.unwrap_or_default(), segment(name))
                };
                if self.direction == Direction::NewToOld {
                    let before =
                        Object::of(&reader.shape.seen_by(Role::Writer), self.writing.budget)?;
                    self.removed(path, &before, written, &path_of)?;
                    self.needed(written, read, &path_of, Some(&before))?;
                } else {
                    self.needed(written, read, &path_of, None)?;
                }
                self.fields(written, read, &path_of)?;
                self.entries(path, written, read)
            }
            _ if writer.shape.kind == Kind::Array => self.array(path, &writer.shape, &reader.shape),
            _ => Ok(()),
        }
    }

    /// Even a reader that can do without a field must not lose it in silence.
    fn removed(
        &mut self,
        path: &str,
        old: &Object<'a>,
        new: &Object<'a>,
        path_of: &dyn Fn(&str) -> String,
    ) -> Step {
        for name in old
            .fields
            .keys()
            .filter(|&name| !new.fields.contains_key(name))
        {
            self.report(&path_of(name), Difference::FieldRemoved)?;
        }
        if old.open_rest().is_some() && new.open_rest().is_none() {
            self.report(&format!("{path}.*"), Difference::FieldRemoved)?;
        }
        Ok(())
    }

    /// `before` is what the reader's own version wrote, if that is the old one.
    fn needed(
        &mut self,
        written: &Object<'a>,
        read: &Object<'a>,
        path_of: &dyn Fn(&str) -> String,
        before: Option<&Object<'a>>,
    ) -> Step {
        for name in read.required.difference(&written.required) {
            let difference = match before {
                None => Difference::FieldRequired,
                Some(old)
                    if old.fields.contains_key(name) && !written.fields.contains_key(name) =>
                {
                    Difference::FieldRemoved
                }
                Some(_) => Difference::FieldLeftOut,
            };
            self.report(&path_of(name), difference)?;
        }
        Ok(())
    }

    fn fields(
        &mut self,
        written: &Object<'a>,
        read: &Object<'a>,
        path_of: &dyn Fn(&str) -> String,
    ) -> Step {
        for (name, schemas) in &written.fields {
            match read.fields.get(name).or(read.open_rest()) {
                Some(reader) => self.queue(path_of(name), schemas, reader)?,
                None if read.is_closed() => {
                    self.report(&path_of(name), Difference::FieldRefused)?
                }
                None => {}
            }
        }
        // A map can hold any key, and so the name of a field that only the reader knows.
        if let Some(rest) = written.open_rest() {
            for (name, reader) in &read.fields {
                if !written.fields.contains_key(name) {
                    self.queue(path_of(name), rest, reader)?;
                }
            }
        }
        Ok(())
    }

    fn entries(&mut self, path: &str, written: &Object<'a>, read: &Object<'a>) -> Step {
        let any_key = format!("{path}.*");
        let has_patterns = !(written.patterns.is_empty() && read.patterns.is_empty());
        let same_keys = written.patterns.keys().eq(read.patterns.keys())
            && written.fields.keys().eq(read.fields.keys());
        if has_patterns && !same_keys {
            return self.report(path, Difference::Unjudged("patternProperties".to_owned()));
        }
        if let Some((writes, reads)) = written.keys.zip(read.keys)
            && reads != ANY_KEY
            && !limits::includes(reads, writes)
        {
            let [writes, reads] = [writes, reads].map(|keys| format!("a map with {keys} keys"));
            let (old, new) = self.direction.old_and_new(writes, reads);
            self.report(path, Difference::TypeChanged { old, new })?;
        }
        for (writer, reader) in written.patterns.values().zip(read.patterns.values()) {
            self.queue(any_key.clone(), writer, reader)?;
        }
        match (written.open_rest(), &read.rest) {
            (Some(_), _) if read.is_closed() => self.report(&any_key, Difference::FieldRefused),
            (Some(writer), Some(reader)) => self.queue(any_key, writer, reader),
            _ => Ok(()),
        }
    }

    fn array(&mut self, path: &str, writer: &Shape<'a>, reader: &Shape<'a>) -> Step {
        let parts = writer.parts.iter().chain(&reader.parts);
        let positions = parts
            .map(|part| part.list("prefixItems").len())
            .max()
            .unwrap_or(0);
        let longest = writer.all("maxItems").filter_map(Value::as_u64).min();
        // The last index stands for all that follow.
        for index in (0..=positions).take_while(|&index| longest.is_none_or(|n| (index as u64) < n))
        {
            let [written, read] = [writer, reader].map(|shape| shape.item(index));
            let path = if index < positions {
                format!("{path}[{index}]")
            } else {
                format!("{path}[*]")
            };
            self.queue(path, &written, &read)?;
        }
        Ok(())
    }
}

fn segment(name: &str) -> String {
    if !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || c == '_' || c == '-')
    {
        format!(".{name}")
    } else {
        format!("[{}]", Value::from(name))
    }
}
