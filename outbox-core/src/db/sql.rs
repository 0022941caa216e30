//! A statement whose values are kept apart from its text, until a database's syntax renders it.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use sea_orm::{DbBackend, Statement, Value};
use uuid::Uuid;

/// A statement, several, or a piece of one. Usually made by `sql!`.
#[derive(Clone, Debug, Default)]
pub struct Sql(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Raw(Cow<'static, str>),
    Text(String),
    Int(i64),
    Bytes(Arc<[u8]>),
    Name(String),
    /// Numbers or UUIDs, with commas between them.
    OneOf {
        list: String,
        are_text: bool,
    },
    Call(Function, Vec<Sql>),
}

/// What `@name(..)` can call. Each database spells them in its `syntax.rs`.
#[derive(Clone, Copy, Debug)]
pub enum Function {
    /// The database's clock.
    Now,
    /// The same, moved by a number of microseconds.
    NowPlus,
    /// A time as microseconds since 1970.
    Micros,
    /// A time that is written out, in UTC.
    Time,
    /// A number as a 64-bit integer.
    Int,
    /// A UUID or JSON column as text.
    Text,
    /// A name column as text that `LOWER` can change.
    Letters,
    /// Text for a UUID column.
    Uuid,
    /// Text for a JSON column, which keeps it exactly.
    Json,
    /// The bytes of a text or JSON column.
    Bytes,
    /// Their number.
    Size,
    /// A text or JSON column as text, cut to a number of characters. What is cut is of no use.
    Start,
    /// The number of bytes in the payload of the event with this alias.
    PayloadSize,
    /// The payload of the event with this alias as it was written, as text.
    Payload,
    /// The condition that a column has the same bytes as another text.
    Same,
    /// The condition that a correlation or causation id is about this text, as its index can tell.
    Resembles,
    /// About the correlation id in a stored envelope, as its index has it.
    Correlation,
    /// A number from 0 to 31 that depends only on the text in a column.
    Partition,
    /// Turns an INSERT of a key that is taken into an UPDATE. Assignments follow.
    OnConflict,
    /// In those assignments, the value that the INSERT had for a column.
    Inserted,
    /// Ends a query that locks its rows.
    ForUpdate,
    /// The same, and fails as contention if another transaction has one of them.
    ForUpdateNow,
    /// Ends a query that must see rows which are newer than its transaction's snapshot.
    Latest,
    /// Goes before an UPDATE that looks in its own table, with that query for one number.
    Remember,
    /// The same query, inside the UPDATE.
    Remembered,
    /// Goes before a statement that must use its indexes, whatever the statistics say. On PostgreSQL
    /// its commit is not awaited on disk, so it must never come before an acknowledgement.
    PreferIndexes,
    /// Goes after a table's name, to make the statement read it through this index.
    Index,
    /// The same for the primary key.
    ById,
    /// Begins a DELETE from this table that must find its rows by the primary key.
    DeleteById,
    /// For an alias, the sort key of `outbox_events_pending` that stands for `id`.
    ScanOrder,
    /// For an alias, the sort key of `outbox_events_pending_key` that stands for `id`.
    KeyOrder,
}

/// How one database writes values and functions.
pub(crate) trait Syntax: Sync {
    fn backend(&self) -> DbBackend;

    /// `$1` and `$2` stand for the arguments, and `$0` for all of them.
    fn spell(&self, function: Function) -> &'static str;

    /// A literal of any text without a NUL.
    fn text(&self, text: &str) -> String;

    fn bytes(&self, hex: &str) -> String {
        format!("X'{hex}'")
    }

    fn name(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn one_of(&self, list: &str, are_text: bool) -> String {
        match are_text {
            true => format!("IN ('{}')", list.replace(',', "', '")),
            false => format!("IN ({list})"),
        }
    }

    /// For the bound value with this number, from 1.
    fn placeholder(&self, _number: usize) -> String {
        "?".into()
    }
}

impl Sql {
    /// Text that is SQL already, and holds nothing from outside.
    pub fn raw(text: impl Into<Cow<'static, str>>) -> Self {
        Self(vec![Part::Raw(text.into())])
    }

    /// Appends SQL.
    #[must_use]
    pub fn then_raw(mut self, text: &'static str) -> Self {
        self.0
            .extend((!text.is_empty()).then(|| Part::Raw(text.into())));
        self
    }

    /// Appends a value.
    #[must_use]
    pub fn then(mut self, value: &(impl ToSql + ?Sized)) -> Self {
        self.0.extend(value.to_sql().0);
        self
    }

    /// Appends a function.
    #[must_use]
    pub fn then_call<const N: usize>(mut self, function: Function, arguments: [Self; N]) -> Self {
        self.0.push(Part::Call(function, arguments.into()));
        self
    }

    pub(super) fn one_of(list: String, are_text: bool) -> Self {
        Self(vec![Part::OneOf { list, are_text }])
    }

    /// Puts other SQL in the place of each binary value for which `replace` gives some.
    pub(super) fn replace_bytes(&mut self, mut replace: impl FnMut(&Arc<[u8]>) -> Option<String>) {
        for part in &mut self.0 {
            if let Part::Bytes(bytes) = part
                && let Some(text) = replace(bytes)
            {
                *part = Part::Raw(text.into());
            }
        }
    }

    /// With its values as escaped literals.
    pub(crate) fn literal(&self, syntax: &dyn Syntax) -> String {
        let mut text = String::new();
        self.write(syntax, &mut text, &mut None);
        text
    }

    /// With its values bound.
    pub(crate) fn bound(&self, syntax: &dyn Syntax) -> Statement {
        let (mut text, mut values) = (String::new(), Some(Vec::new()));
        self.write(syntax, &mut text, &mut values);
        Statement::from_sql_and_values(syntax.backend(), text, values.unwrap_or_default())
    }

    fn write(&self, syntax: &dyn Syntax, out: &mut String, bound: &mut Option<Vec<Value>>) {
        let bind = |values: &mut Vec<Value>, value| {
            values.push(value);
            syntax.placeholder(values.len())
        };
        for part in &self.0 {
            match (part, bound.as_mut()) {
                (Part::Raw(text), _) => *out += text,
                (Part::Name(name), _) => *out += &syntax.name(name),
                (Part::OneOf { list, are_text }, _) => *out += &syntax.one_of(list, *are_text),
                (Part::Text(text), Some(values)) => *out += &bind(values, text.as_str().into()),
                (Part::Text(text), None) => *out += &syntax.text(text),
                (Part::Bytes(bytes), Some(values)) => *out += &bind(values, bytes.to_vec().into()),
                (Part::Bytes(bytes), None) => *out += &syntax.bytes(&hex::encode(bytes)),
                (Part::Int(number), Some(values)) => *out += &bind(values, (*number).into()),
                // After a minus, another would begin a comment.
                (Part::Int(number @ ..0), None) => *out += &format!("({number})"),
                (Part::Int(number), None) => *out += &number.to_string(),
                (Part::Call(function, arguments), _) => {
                    let mut pieces = syntax.spell(*function).split('$');
                    *out += pieces.next().unwrap_or_default();
                    for (number, text) in pieces.filter_map(|piece| piece.split_at_checked(1)) {
                        match number.parse::<usize>().unwrap_or(0).checked_sub(1) {
                            Some(at) => arguments[at].write(syntax, out, bound),
                            None => list(arguments).write(syntax, out, bound),
                        }
                        *out += text;
                    }
                }
            }
        }
    }
}

/// What `{value}` can be.
pub trait ToSql {
    /// The value as a piece of a statement.
    fn to_sql(&self) -> Sql;
}

/// Constant SQL, such as a table's name or a list of columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Raw(pub &'static str);

/// A column's name from outside, which is quoted.
#[derive(Clone, Copy, Debug)]
pub struct Name<'a>(pub &'a str);

macro_rules! to_sql {
    ($($type:ty => |$value:ident| $sql:expr,)+) => {
        $(impl ToSql for $type {
            fn to_sql(&self) -> Sql {
                let $value = self;
                $sql
            }
        })+
    };
}

to_sql! {
    Sql => |sql| sql.clone(),
    Raw => |raw| Sql::raw(raw.0),
    Name<'_> => |name| Sql(vec![Part::Name(name.0.into())]),
    // Names are refused earlier if they hold a NUL. In a reason or a filter it must do no harm.
    str => |text| Sql(vec![Part::Text(text.replace('\0', "\u{fffd}"))]),
    String => |text| text.as_str().to_sql(),
    [u8] => |bytes| Sql(vec![Part::Bytes(bytes.into())]),
    Uuid => |id| Sql::default().then_call(Function::Uuid, [id.to_string().to_sql()]),
    i64 => |number| Sql(vec![Part::Int(*number)]),
    // Counts and limits are never bound.
    u32 => |number| Sql::raw(number.to_string()),
    u64 => |number| Sql::raw(number.to_string()),
    usize => |number| Sql::raw(number.to_string()),
    bool => |yes| Sql::raw(if *yes { "1" } else { "0" }),
    Duration => |time| i64::try_from(time.as_micros()).unwrap_or(i64::MAX).to_sql(),
}

impl<T: ToSql + ?Sized> ToSql for &T {
    fn to_sql(&self) -> Sql {
        T::to_sql(self)
    }
}

impl<T: ToSql> ToSql for Option<T> {
    fn to_sql(&self) -> Sql {
        self.as_ref().map_or(Sql::raw("NULL"), T::to_sql)
    }
}

/// Values or pieces, with SQL between them.
pub fn join(between: &'static str, items: impl IntoIterator<Item: ToSql>) -> Sql {
    let mut items = items.into_iter();
    let first = items.next().map(|item| item.to_sql()).unwrap_or_default();
    items.fold(first, |sql, item| sql.then_raw(between).then(&item))
}

/// The same with commas.
pub fn list(items: impl IntoIterator<Item: ToSql>) -> Sql {
    join(", ", items)
}

/// A list for `IN`. With no names, it holds one that no handler or route has.
pub fn names(names: impl IntoIterator<Item: ToSql>) -> Sql {
    Some(list(names))
        .filter(|list| !list.0.is_empty())
        .unwrap_or(Sql::raw("''"))
}

/// A condition that holds if all of those that are given do.
pub fn all(conditions: impl IntoIterator<Item = Option<Sql>>) -> Sql {
    let given = conditions.into_iter().flatten();
    join(" AND ", [Sql::raw("1 = 1")].into_iter().chain(given))
}
