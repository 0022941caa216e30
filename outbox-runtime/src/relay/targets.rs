//! Finding out whether the relays of a database, whose settings agree, reach the same broker.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::timeout;

use super::link::Current;
use super::tables::{LeaseTable, RelayId};
use crate::db::{Db, Micros};
use crate::{Error, text};

/// A relay that was killed or cut off has left a target that nobody reaches. So another broker is
/// proven only by a relay that renews its leases this often meanwhile.
const RENEWALS: u8 = 2;

/// What is known of a senior relay's target.
enum Finding {
    Reached,
    Unreached { expires_at: Micros, renewals: u8 },
}

pub(super) struct Targets {
    /// How long the broker may take to answer.
    deadline: Duration,
    own: Option<String>,
    /// Whether the database has `own`.
    is_stored: bool,
    findings: HashMap<String, Finding>,
}

impl Targets {
    pub fn new(deadline: Duration) -> Self {
        Self {
            deadline,
            own: None,
            is_stored: false,
            findings: HashMap::new(),
        }
    }

    /// Whether a senior relay may turn out to send elsewhere.
    pub fn is_in_doubt(&self) -> bool {
        let mut findings = self.findings.values();
        findings.any(|finding| !matches!(finding, Finding::Reached))
    }

    /// The relay's row has gone, and its target with it.
    pub fn forget_stored(&mut self) {
        self.is_stored = false;
    }

    /// Fails if one of these relays is known to send elsewhere.
    pub async fn compare(
        &mut self,
        db: &Db,
        link: &Current,
        seniors: &[RelayId],
    ) -> Result<(), Error> {
        let Some(session) = link.borrow().clone() else {
            self.is_stored &= self.own.take().is_none();
            self.findings.clear();
            return Ok(());
        };
        let publisher = session.publisher();
        if let Ok(own) = timeout(self.deadline, publisher.target()).await
            && own != self.own
        {
            (self.own, self.is_stored) = (own, false);
            self.findings.clear();
        }
        let mut targets = match seniors {
            [] => Vec::new(),
            _ => LeaseTable(db).targets().await?,
        };
        targets.retain(|target| seniors.contains(&target.relay));
        // Of relays with one target, the one that renewed last speaks for it.
        targets.sort_by_key(|target| (target.target.clone(), Micros::MAX - target.expires_at));
        targets.dedup_by(|later, first| later.target == first.target);
        (self.findings).retain(|known, _| targets.iter().any(|target| target.target == *known));
        for target in targets {
            let renewals = match self.findings.get(&target.target) {
                Some(Finding::Reached) => continue,
                Some(Finding::Unreached {
                    expires_at,
                    renewals,
                }) if *expires_at == target.expires_at => *renewals,
                Some(Finding::Unreached { renewals, .. }) => renewals.saturating_add(1),
                None => match timeout(self.deadline, publisher.reaches(&target.target)).await {
                    Ok(Some(false)) => 0,
                    Err(_) => continue,
                    // A broker that does not say is not asked again.
                    Ok(_) => {
                        self.findings.insert(target.target, Finding::Reached);
                        continue;
                    }
                },
            };
            let expires_at = target.expires_at;
            (self.findings).insert(
                target.target.clone(),
                Finding::Unreached {
                    expires_at,
                    renewals,
                },
            );
            if renewals >= RENEWALS {
                return Err(Error::OtherRelay {
                    theirs: text::reason(&format!(
                        "another broker under the same names ({})",
                        target.target
                    )),
                    ours: self.own.clone().unwrap_or("one that lacks it".into()),
                });
            }
        }
        Ok(())
    }

    /// The relay must have its row.
    pub async fn save(&mut self, db: &Db, relay: RelayId) -> Result<(), Error> {
        if !self.is_stored {
            LeaseTable(db)
                .set_target(relay, self.own.as_deref())
                .await?;
            self.is_stored = true;
        }
        Ok(())
    }
}
