//! Finding work for a host that runs only one instance and its descendants.

use super::Shared;
use super::sessions::Session;
use crate::backend::Key;
use crate::rules::{Instance, Lane};
use crate::{Filter, InstanceId, Result, Status, Timestamp};

impl Shared {
    /// The unheld members of `root`'s family that the session could load, with when each is due.
    pub(super) async fn waiting_in_family(
        &self,
        session: &Session,
        root: &InstanceId,
    ) -> Result<Vec<(Key, Lane, Timestamp)>> {
        let open = Status::ALL.into_iter().filter(|status| !status.is_completed());
        let children_of = |id: &InstanceId| Filter::default().parent(id).status(open.clone());
        // A detached child outlasts its parent, so the root's children are looked for even if it has ended.
        let mut searches = vec![Filter::default().ids([root]), children_of(root)];
        let (mut waiting, mut seen) = (Vec::new(), std::collections::HashSet::from([root.clone()]));
        while let Some(search) = searches.pop() {
            for selection in self.plan(&search).await? {
                for member in self.backend.select(&selection).await?.into_iter().map(Instance::from) {
                    searches.extend(seen.insert(member.id.clone()).then(|| children_of(&member.id)));
                    let place = member.lane().filter(|lane| session.can_load(lane)).zip(member.wake_at);
                    waiting.extend(place.map(|(lane, wake_at)| (member.key, lane, wake_at)));
                }
            }
        }
        Ok(waiting)
    }
}
