//! An invoice's lines, which are loaded and saved with it.

use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, DeriveEntityModel)]
#[sea_orm(table_name = "invoice_lines")]
pub struct Model {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub invoice_id: String,
    pub text: String,
    pub cents: i64,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {
    #[sea_orm(
        belongs_to = "super::Entity",
        from = "Column::InvoiceId",
        to = "super::Column::Id"
    )]
    Invoice,
}

impl Related<super::Entity> for Entity {
    fn to() -> RelationDef {
        Relation::Invoice.def()
    }
}

impl ActiveModelBehavior for ActiveModel {}

impl Model {
    /// The save gives it both of its ids.
    pub fn new(text: impl Into<String>, cents: i64) -> Self {
        Self {
            text: text.into(),
            cents,
            ..Self::default()
        }
    }
}
