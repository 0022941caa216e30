//! Values that a consumer lends to its handlers, found by type.

use std::any::{Any, TypeId, type_name};
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use crate::Error;

/// A handler's argument: a clone of the value of type `T` that the consumer was given.
#[derive(Clone, Copy, Debug)]
pub struct State<T>(pub T);

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// The type of a state that a handler needs.
#[derive(Clone, Copy, Debug)]
pub struct StateType {
    id: TypeId,
    pub(super) name: &'static str,
}

impl StateType {
    /// Names the type `T`.
    pub fn of<T: 'static>() -> Self {
        Self {
            id: TypeId::of::<T>(),
            name: type_name::<T>(),
        }
    }
}

/// The states of a consumer: at most one value of each type.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("States {{ .. }}")]
pub struct States(HashMap<TypeId, Arc<dyn Any + Send + Sync>>);

impl States {
    /// Adds a value, in place of an earlier one of its type.
    pub fn insert<T: Clone + Send + Sync + 'static>(&mut self, value: T) {
        self.0.insert(TypeId::of::<T>(), Arc::new(value));
    }

    /// A clone of the value of type `T`.
    pub fn get<T: Clone + Send + Sync + 'static>(&self) -> Result<State<T>, Error> {
        self.0
            .get(&TypeId::of::<T>())
            .and_then(|value| value.downcast_ref::<T>())
            .map(|value| State(value.clone()))
            .ok_or_else(|| {
                let what = format!("state of type {}", type_name::<T>());
                Error::invalid(what, "none was passed to `.state(..)`")
            })
    }

    pub(super) fn has(&self, wanted: &StateType) -> bool {
        self.0.contains_key(&wanted.id)
    }
}
