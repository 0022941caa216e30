//! Whether Debezium is running. This is the one part of the mode that knows PostgreSQL's slots.

use crate::admin::ConnectorState;
use crate::relay::database::Database;
use crate::{Error, Part};

const WATCHING: &str = "watching";

#[derive(Debug, thiserror::Error)]
enum Hindrance {
    #[error(transparent)]
    NotOwner(Error),
    #[error("{0}")]
    Connector(ConnectorState),
}

/// Reports why, if it is not.
pub(super) async fn is_connected(database: &Database) -> bool {
    let store = &database.store;
    let look = |_| async {
        let Some(owner) = store.debezium().await? else {
            return Ok(Err(Hindrance::NotOwner(Error::NotHandedOver)));
        };
        let state = ConnectorState::of(&owner, &store.slots().await?);
        if state == ConnectorState::SlotLost {
            store.note_lost_slot(&owner.slot).await?;
        }
        Ok(match state {
            ConnectorState::Connected => Ok(()),
            state => Err(Hindrance::Connector(state)),
        })
    };
    let (state, _) = database.persist(WATCHING, look).await;
    database.troubles.note(Part::Connector, WATCHING, &state);
    state.is_ok()
}
