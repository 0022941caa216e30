//! What a group does around each of its handlers: its own code, and the headers that it passes on.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::{Decoded, Handler, HandlerError, State, States};
use crate::event::context::{Context, check_header_name};
use crate::message::Key;
use crate::{Error, Metadata, UnitOfWork};

/// An `async fn` that runs around every handler of a group, inside the handler's transaction.
///
/// ```
/// use outbox_core::{HandlerError, Metadata, Next, UnitOfWork};
///
/// async fn needs_tenant(uow: &mut UnitOfWork, meta: &Metadata, next: Next<'_>) -> Result<(), HandlerError> {
///     if meta.header("tenant").is_none() {
///         return Err(HandlerError::permanent("it has no tenant"));
///     }
///     next.run(uow).await
/// }
/// # fn is_around(_: impl for<'a> outbox_core::Around<'a>) {}
/// # is_around(needs_tenant);
/// ```
///
/// Its result counts as the handler's. The events of a batch all have the same headers, and the
/// metadata is that of the first.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot run around a handler",
    note = "write `async fn around(uow: &mut UnitOfWork, meta: &Metadata, next: Next<'_>) -> Result<(), HandlerError>`"
)]
pub trait Around<'a>: Send + Sync + 'static {
    #[doc(hidden)]
    fn call(&self, uow: &'a mut UnitOfWork, meta: &'a Metadata, next: Next<'a>) -> Call<'a>;
}

type Call<'a> = BoxFuture<'a, Result<(), HandlerError>>;

impl<'a, F, Running> Around<'a> for F
where
    F: Fn(&'a mut UnitOfWork, &'a Metadata, Next<'a>) -> Running + Send + Sync + 'static,
    Running: Future<Output = Result<(), HandlerError>> + Send + 'a,
{
    fn call(&self, uow: &'a mut UnitOfWork, meta: &'a Metadata, next: Next<'a>) -> Call<'a> {
        Box::pin(self(uow, meta, next))
    }
}

type Layer = Arc<dyn for<'a> Around<'a>>;

/// The handler, inside whatever else runs [around](Around) it.
#[derive(derive_more::Debug)]
#[debug("Next({:?})", handler.name())]
#[must_use = "without `next.run(uow).await` the event counts as applied, and its handler never runs"]
pub struct Next<'a> {
    layers: &'a [Layer],
    handler: &'a Handler,
    events: Vec<Decoded>,
    meta: &'a Metadata,
    states: &'a States,
}

impl<'a> Next<'a> {
    /// Runs the handler.
    pub async fn run(self, uow: &mut UnitOfWork) -> Result<(), HandlerError> {
        match self.layers.split_first() {
            Some((layer, layers)) => layer.call(uow, self.meta, Next { layers, ..self }).await,
            None => self.handler.run(self.events, uow, self.states).await,
        }
    }

    /// The handler's name.
    pub fn handler(&self) -> &'a str {
        self.handler.name()
    }

    /// A clone of the `T` that the consumer was given.
    pub fn state<T: Clone + Send + Sync + 'static>(&self) -> Result<T, Error> {
        self.states.get().map(|State(value)| value)
    }
}

/// All that a group does around its handlers.
#[derive(Clone, Default, derive_more::Debug)]
pub struct Middleware {
    /// The outermost first.
    #[debug(skip)]
    layers: Vec<Layer>,
    inherited: Vec<String>,
}

impl Middleware {
    /// Adds code inside what is there.
    pub fn add(&mut self, around: impl for<'a> Around<'a>) {
        self.layers.push(Arc::new(around));
    }

    /// Passes these headers on to follow-up events.
    pub fn inherit(&mut self, names: impl IntoIterator<Item: Into<String>>) {
        self.inherited.extend(names.into_iter().map(Into::into));
    }

    /// Refuses a header that no event can have.
    pub fn check(&self) -> Result<(), Error> {
        self.inherited
            .iter()
            .try_for_each(|name| check_header_name(name))
    }

    /// Whether a batch can be cut by its events' headers at all.
    pub(crate) fn splits_batches(&self) -> bool {
        !self.layers.is_empty() || !self.inherited.is_empty()
    }

    /// Cuts a batch into parts that can share a call and its transaction, as indexes. Each key keeps its order.
    pub(crate) fn split<'a>(&self, events: impl Iterator<Item = &'a Metadata>) -> Vec<Vec<usize>> {
        // Code around a handler may go by any header.
        let matters = |(name, _): &(&str, &str)| {
            !self.layers.is_empty() || self.inherited.iter().any(|it| it == name)
        };
        let (mut parts, mut of_headers, mut of_key) = (Vec::new(), HashMap::new(), HashMap::new());
        for (index, meta) in events.enumerate() {
            let earliest = of_key.entry(Key::of(meta)).or_insert(0);
            let part = of_headers
                .entry(Vec::from_iter(meta.headers().filter(matters)))
                .or_insert(parts.len());
            if *part < *earliest {
                *part = parts.len();
            }
            *earliest = *part;
            parts.resize_with(parts.len().max(*part + 1), Vec::new);
            parts[*part].push(index);
        }
        parts
    }

    /// The events are one part of a [split](Self::split).
    pub(crate) async fn run(
        &self,
        handler: &Handler,
        events: Vec<Decoded>,
        uow: &mut UnitOfWork,
        states: &States,
    ) -> Result<(), HandlerError> {
        let Some(meta) = events.first().map(|first| first.1.clone()) else {
            return Ok(());
        };
        let mut context = match handler.settings().batch {
            Some(_) => Context::default(),
            None => meta.follow_up_context(),
        };
        let inherited = |name: &String| Some((name.clone(), meta.header(name)?.into()));
        context.headers = self.inherited.iter().filter_map(inherited).collect();
        uow.start_with(context);
        let (layers, meta) = (&self.layers[..], &*meta);
        Next {
            layers,
            handler,
            events,
            meta,
            states,
        }
        .run(uow)
        .await
    }
}
