//! What a retry or a discard is about.

use uuid::Uuid;

use super::failure::Failure;
use super::link::{EVENT_ID, Link, NUMBER};
use crate::ParkedId;

#[derive(Clone, Copy)]
pub(super) enum Target {
    Held(Uuid),
    Parked(ParkedId),
}

impl Target {
    pub fn named_in(link: &Link) -> Result<Option<Self>, Failure> {
        match (
            link.parsed("held", EVENT_ID)?,
            link.parsed("parked", NUMBER)?,
        ) {
            (Some(_), Some(_)) => Err(Failure::bad_link("It gives both `held` and `parked`.")),
            (held, parked) => Ok(held.map(Self::Held).or(parked.map(Self::Parked))),
        }
    }

    pub fn link(self) -> Link {
        match self {
            Self::Held(id) => Link::default().with("held", id),
            Self::Parked(id) => Link::default().with("parked", id),
        }
    }
}
