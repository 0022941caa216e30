//! Changes that serde minds, and that schemars does not describe.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::changes::change;
use super::types::{Base, Everything, Field, Flat};
use super::{FILE, catalog_of, check_schemas, folder_with, schema_of};

/// A number as text.
mod text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(number: &Option<u64>, to: S) -> Result<S::Ok, S::Error> {
        number.map(|number| number.to_string()).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
        let text = Option::<String>::deserialize(from)?;
        text.map(|text| text.parse().map_err(Error::custom))
            .transpose()
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Needy {
    id: u32,
    #[serde(with = "text")]
    #[schemars(with = "Option<String>")]
    cents: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Lenient {
    id: u32,
    #[serde(default, with = "text")]
    #[schemars(with = "Option<String>")]
    cents: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind")]
enum Tagged<T> {
    Plain,
    Holding { inner: T },
}

/// Its schema allows any text.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Opaque(#[schemars(with = "String")] Uuid);

#[test]
fn a_new_option_that_serde_cannot_do_without_is_breaking() {
    change::<Base, Needy>(&["$.cents FieldRequired stored"]);
    change::<Base, Lenient>(&[]);
    change::<Option<Vec<Base>>, Option<Vec<Needy>>>(&["$[*].cents FieldRequired stored"]);
    change::<BTreeMap<u8, Base>, BTreeMap<u8, Needy>>(&["$.*.cents FieldRequired stored"]);
    change::<Tagged<Base>, Tagged<Needy>>(&[
        r#"$[kind="Holding"].inner.cents FieldRequired stored"#,
    ]);
    change::<Flat<Field<Base>>, Flat<Field<Needy>>>(&["$.value.cents FieldRequired stored"]);
    change::<(Everything, Opaque, Base), (Everything, Opaque, Needy)>(&[
        "$[2].cents FieldRequired stored",
    ]);
}

#[test]
fn a_maps_key_is_judged_as_any_other_value() {
    type Keyed<K> = Field<HashMap<K, String>>;
    change::<Keyed<u32>, Keyed<u64>>(&["$.value TypeChanged consumers"]);
    change::<Keyed<i64>, Keyed<i16>>(&["$.value TypeChanged stored"]);
    change::<Keyed<Uuid>, Keyed<String>>(&["$.value TypeChanged consumers"]);
    change::<Keyed<String>, Keyed<Uuid>>(&["$.value TypeChanged stored"]);
    change::<Keyed<u32>, Field<BTreeMap<u32, String>>>(&[]);
}

#[test]
fn a_released_schema_that_says_nothing_of_keys_still_passes() {
    let without_keys = |mut schema: serde_json::Value| {
        schema.as_object_mut().unwrap().remove("x-keys").unwrap();
        schema
    };
    let numbered = schema_of::<BTreeMap<u32, bool>>();
    assert!(check_schemas(&without_keys(numbered.clone()), &numbered).is_compatible());

    let named = without_keys(schema_of::<BTreeMap<String, bool>>());
    catalog_of::<BTreeMap<String, bool>>().assert_matches(folder_with(FILE, named.to_string()));
}
