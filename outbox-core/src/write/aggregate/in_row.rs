//! Storing an aggregate in one row with a version, and in the child rows that it owns.

use sea_orm::sea_query::{FromValueTuple, IntoValueTuple};
use sea_orm::{ConnectionTrait, EntityTrait, ModelTrait, QuerySelect};

use super::children::Children;
use super::row::{self, KeyFrom};
use super::{Aggregate, IdOf, ModelOf, Storage, Tracked};
use crate::error::BoxError;
use crate::event::Encoded;
use crate::write::insert::Subject;
use crate::write::link::Link;
use crate::write::ticket::Ticket;
use crate::{AggregateId, Error};

/// How often a load starts again because a save came between its statements. It then locks the row.
const REREADS: usize = 3;

/// What an aggregate's tables hold.
pub struct InRow<A: Aggregate> {
    model: ModelOf<A>,
    version: i64,
    /// The aggregate with its child rows as they are stored, if it can have any.
    owner: Option<A>,
}

impl<A: Aggregate> InRow<A> {
    fn of(state: &A, model: ModelOf<A>) -> Result<Self, Error> {
        Ok(Self {
            version: row::version_of::<A>(&model)?,
            model,
            owner: A::children().any().then(|| state.clone()),
        })
    }

    fn track<C>(link: &Link<'_, C>, state: A, model: ModelOf<A>) -> Result<Tracked<A>, Error> {
        let ticket = Ticket::new(
            link.journal,
            A::NAME,
            row::id_of(model.get_primary_key_value())?,
        );
        Ok(Tracked {
            stored: Self::of(&state, model)?,
            state,
            ticket,
        })
    }

    pub(crate) async fn insert<C: ConnectionTrait>(
        link: &Link<'_, C>,
        mut state: A,
        key: KeyFrom,
    ) -> Result<Tracked<A>, Error> {
        let model = state.to_model();
        let version = row::version_value::<A>(&model, 1)?;
        let write = async {
            let stored = row::insert::<A>(link.connection, model, version, key).await?;
            A::children()
                .save(link.connection, &stored, None, &mut state)
                .await?;
            Ok(stored)
        };
        let stored = link.journal.guard(write).await?;
        link.or_poison(refresh(&mut state, &stored).and_then(|()| Self::track(link, state, stored)))
    }
}

impl<A: Aggregate> Storage<A> for InRow<A> {
    const NAME: &'static str = A::NAME;
    const IS_EVENT_SOURCED: bool = false;

    fn version(&self) -> i64 {
        self.version
    }

    fn copy_id(id: IdOf<A>) -> (IdOf<A>, IdOf<A>) {
        let key = id.into_value_tuple();
        (
            FromValueTuple::from_value_tuple(key.clone()),
            FromValueTuple::from_value_tuple(key),
        )
    }

    fn id_of_new(aggregate: &A, _: &[Encoded]) -> Result<AggregateId, Error> {
        let model = aggregate.to_model();
        if row::awaits_id::<A::Entity>(&model) {
            let reason = "use `create_with` for an id that the database generates, so that the event carries the real one";
            return Err(Error::invalid(format!("{} with id 0", A::NAME), reason));
        }
        row::id_of(model.get_primary_key_value())
    }

    fn after_command(_: &A, draft: A, _: &[Encoded]) -> Result<A, Error> {
        Ok(draft)
    }

    async fn create<C: ConnectionTrait>(
        link: &Link<'_, C>,
        aggregate: A,
        _: &AggregateId,
        _: &[Encoded],
    ) -> Result<Tracked<A>, Error> {
        Self::insert(link, aggregate, KeyFrom::Caller).await
    }

    async fn load<C: ConnectionTrait>(
        link: &Link<'_, C>,
        id: IdOf<A>,
        lock: bool,
    ) -> Result<Tracked<A>, Error> {
        let (key, db, children) = (id.into_value_tuple(), link.connection, A::children());
        let find = |lock: bool| {
            let query = A::Entity::find_by_id(IdOf::<A>::from_value_tuple(key.clone()));
            if lock { query.lock_exclusive() } else { query }
        };
        let version = |model: &ModelOf<A>| model.get(A::version_column());
        // With a lock, only a snapshot that is older than the row can disagree with it.
        let mut rereads = if lock { 1 } else { REREADS };
        // Once this transaction has saved such a row, its snapshot has that, and still the old children.
        let subject = children
            .any()
            .then(|| row::id_of(key.clone()))
            .transpose()?;
        let subject = subject.map(|id| Subject::of(A::NAME, &id, ""));
        if subject.is_some_and(|it| link.journal.lock().ahead_of_snapshot.contains(&it)) {
            rereads = 0;
        }
        loop {
            let is_last = rereads == 0;
            if is_last {
                link.journal.lock().ahead_of_snapshot.extend(subject);
            }
            let Some(model) = find(lock || is_last).one(db).await? else {
                return Err(Error::NotFound {
                    aggregate_type: A::NAME,
                    aggregate_id: row::id_of(key).map(|id| id.to_string()).unwrap_or_default(),
                });
            };
            let mut state = A::from_model(model.clone()).map_err(bad_row::<A>)?;
            children.load(db, &model, &mut state, is_last).await?;
            if !children.any()
                || is_last
                || find(false).one(db).await?.as_ref().map(version) == Some(version(&model))
            {
                return Self::track(link, state, model);
            }
            rereads -= 1;
        }
    }

    async fn save<C: ConnectionTrait>(
        link: &Link<'_, C>,
        tracked: &mut Tracked<A>,
    ) -> Result<(), Error> {
        let Tracked {
            state,
            stored,
            ticket,
        } = tracked;
        let changed = state.to_model();
        if changed.get_primary_key_value() != stored.model.get_primary_key_value() {
            return Err(ticket.refuse("a command changed its primary key"));
        }
        let next = row::version_value::<A>(&stored.model, i128::from(stored.version) + 1)?;
        let write = async {
            let updated = row::update::<A>(link.connection, &stored.model, &changed, next).await?;
            if let Some(model) = &updated {
                A::children()
                    .save(link.connection, model, stored.owner.as_ref(), state)
                    .await?;
            }
            Ok(updated)
        };
        let model = link.unless_stale(write).await?;
        let model = model.ok_or_else(|| ticket.conflict(stored.version))?;
        *stored = link.or_poison(refresh(state, &model).and_then(|()| Self::of(state, model)))?;
        Ok(())
    }

    async fn delete<C: ConnectionTrait>(
        link: &Link<'_, C>,
        tracked: &mut Tracked<A>,
    ) -> Result<(), Error> {
        let (stored, db) = (&mut tracked.stored, link.connection);
        let write = async {
            if let Some(owner) = &stored.owner {
                // Foreign keys want the children gone first, and a conflict must leave them.
                if !row::lock::<A>(db, &stored.model).await? {
                    return Ok(None);
                }
                A::children().delete(db, owner).await?;
            }
            row::delete::<A>(db, &stored.model).await
        };
        let deleted = link.unless_stale(write).await?;
        deleted.ok_or_else(|| tracked.ticket.conflict(stored.version))?;
        stored.version = stored.version.saturating_add(1);
        Ok(())
    }
}

/// Takes in the row. That can build the aggregate anew, so its child rows are set aside meanwhile.
fn refresh<A: Aggregate>(state: &mut A, model: &ModelOf<A>) -> Result<(), Error> {
    let owner = A::children().any().then(|| state.clone());
    state.refresh(model).map_err(bad_row::<A>)?;
    if let Some(mut owner) = owner {
        A::children().swap(state, &mut owner);
    }
    Ok(())
}

fn bad_row<A: Aggregate>(source: BoxError) -> Error {
    Error::BadRow {
        aggregate_type: A::NAME,
        source,
    }
}
