//! Seeded values of any test type, with the ends of each range well represented.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, NaiveDate, Utc};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rust_decimal::Decimal;
use serde_json::{Value, json};
use uuid::Uuid;

pub trait Sample: Sized {
    fn sample(rng: &mut StdRng) -> Self;
}

pub fn any<T: Sample>(rng: &mut StdRng) -> T {
    T::sample(rng)
}

macro_rules! samples {
    ($($type:ty $([$($parameter:tt)*])? = |$rng:pat_param| $value:expr;)*) => {
        $(impl $(<$($parameter)*>)? Sample for $type {
            fn sample($rng: &mut StdRng) -> Self {
                $value
            }
        })*
    };
}

macro_rules! numbers {
    ($($type:ty)*) => {
        samples!($($type = |rng| [Self::MIN, Self::MAX, Self::default(), rng.random()][rng.random_range(0..4)];)*);
    };
}

numbers!(u8 i16 i32 u32 i64 u64 f32 f64);

/// Some are the names of fields and variants, so that a map's keys collide with them.
const WORDS: [&str; 9] = [
    "",
    "a",
    "note",
    "count",
    "Red",
    "12.5",
    "null",
    "é\"\n\u{0}",
    "two words",
];

samples! {
    () = |_| ();
    bool = |rng| rng.random();
    char = |rng| rng.random();
    String = |rng| WORDS.choose(rng).unwrap().to_string();
    Uuid = |rng| Uuid::from_u128(rng.random());
    Decimal = |rng| Decimal::new(any(rng), rng.random_range(0..20));
    DateTime<Utc> = |rng| DateTime::from_timestamp_nanos(any(rng));
    NaiveDate = |rng| any::<DateTime<Utc>>(rng).date_naive();
    Value = |rng| [json!(null), json!(1.5), json!("a"), json!([true]), json!({ "a": 1 })].choose(rng).unwrap().clone();
    Box<T> [T: Sample] = |rng| Box::new(any(rng));
    Option<T> [T: Sample] = |rng| rng.random_bool(0.5).then(|| any(rng));
    // Under one element on average, so that recursive types end.
    Vec<T> [T: Sample] = |rng| (0..[0, 0, 0, 1, 1, 2][rng.random_range(0..6)]).map(|_| any(rng)).collect();
    BTreeSet<T> [T: Sample + Ord] = |rng| any::<Vec<T>>(rng).into_iter().collect();
    BTreeMap<K, V> [K: Sample + Ord, V: Sample] = |rng| any::<Vec<(K, V)>>(rng).into_iter().collect();
    (A, B) [A: Sample, B: Sample] = |rng| (any(rng), any(rng));
    [T; 2] [T: Sample] = |rng| [any(rng), any(rng)];
}

/// Defines structs that derive what an event needs, and [`Sample`].
macro_rules! structs {
    ($($(#[$meta:meta])* $name:ident $(<$parameter:ident>)? { $($(#[$field_meta:meta])* $field:ident: $type:ty),* })*) => {$(
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$meta])*
        pub struct $name $(<$parameter>)? { $($(#[$field_meta])* pub $field: $type),* }

        impl $(<$parameter: Sample>)? Sample for $name $(<$parameter>)? {
            fn sample(_rng: &mut rand::rngs::StdRng) -> Self {
                Self { $($field: Sample::sample(_rng)),* }
            }
        }
    )*};
}

/// The same for enums.
macro_rules! enums {
    ($($(#[$meta:meta])* $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident $(($($inner:ty),*))? $({ $($field:ident: $type:ty),* })?),*
    })*) => {$(
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$meta])*
        pub enum $name { $($(#[$variant_meta])* $variant $(($($inner),*))? $({ $($field: $type),* })?),* }

        impl Sample for $name {
            fn sample(rng: &mut rand::rngs::StdRng) -> Self {
                let variants: &[fn(&mut rand::rngs::StdRng) -> Self] = &[$(|_rng| {
                    Self::$variant $(($(<$inner>::sample(_rng)),*))? $({ $($field: Sample::sample(_rng)),* })?
                }),*];
                variants[rand::Rng::random_range(rng, 0..variants.len())](rng)
            }
        }
    )*};
}

pub(super) use enums;
pub(super) use structs;
