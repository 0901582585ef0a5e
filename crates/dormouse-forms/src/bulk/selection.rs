//! Which instances a command is for.

use std::collections::HashSet;
use std::future::ready;

use dormouse::client::{Action, Effect, Listing};
use dormouse::store::{Precondition, Summary, Target};
use dormouse::{Client, ClientError, Field, Filter, InstanceId, Rate};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use utoipa::ToSchema;

/// Instances that are looked up at once.
const LOOK_UPS: usize = 16;

/// Exactly this step and this `last_error`. The filters cannot say that: `error` matches any part, and neither can ask
/// for none.
#[derive(Debug, Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StuckAt {
    step: Option<String>,
    error: Option<String>,
}

impl StuckAt {
    fn is(&self, step: Option<&str>, error: Option<&str>) -> bool {
        (self.step.as_deref(), self.error.as_deref()) == (step, error)
    }
}

/// Which instances a command is for.
#[derive(Debug)]
pub enum Selection {
    /// Those with these ids.
    Ids(Vec<InstanceId>),
    /// Those that match.
    Filter(Box<Filter>, Option<StuckAt>),
}

impl Selection {
    /// Each id once, since a second command for an instance would replace the first, or be refused.
    pub fn of(mut ids: Vec<InstanceId>) -> Self {
        let mut seen = HashSet::new();
        ids.retain(|id| seen.insert(id.clone()));
        Self::Ids(ids)
    }

    /// The id, if just one was named.
    pub fn only_id(&self) -> Option<&InstanceId> {
        match self {
            Self::Ids(ids) if ids.len() == 1 => ids.first(),
            _ => None,
        }
    }

    /// How many were named, or match now.
    pub async fn count(&self, client: &Client) -> Result<u64, ClientError> {
        match self {
            Self::Ids(ids) => Ok(ids.len() as u64),
            Self::Filter(filter, None) => client.count(filter).await,
            Self::Filter(filter, Some(wanted)) => {
                let groups = client.count_by(filter, &[Field::Step, Field::Error]).await?;
                let group = groups.iter().find(|it| wanted.is(it.values[0].as_deref(), it.values[1].as_deref()));
                Ok(group.map_or(0, |group| group.count))
            }
        }
    }

    /// An id that no instance has gives an error, and the rest follow it.
    pub fn summaries(&self, client: &Client) -> Listing<Summary> {
        match self {
            Self::Ids(ids) => {
                let client = client.clone();
                let look_up = move |id| {
                    let client = client.clone();
                    async move { Ok(client.describe(id).await?.summary) }
                };
                stream::iter(ids.clone()).map(look_up).buffered(LOOK_UPS).boxed()
            }
            Self::Filter(filter, group) => matches(client, Filter::clone(filter), group.clone()),
        }
    }

    /// An instance that a filter found is named by its uid, so that a new one with its id is left alone.
    pub fn targets(&self, client: &Client, rate: Option<Rate>) -> Listing<Target> {
        let targets = match self {
            Self::Ids(ids) => stream::iter(ids.clone()).map(|id| Ok(id.into())).boxed(),
            Self::Filter(..) => self.summaries(client).map_ok(|found| Target::from(&found)).boxed(),
        };
        match rate {
            Some(rate) => rate.pace(targets).boxed(),
            None => targets,
        }
    }

    /// Applies `action` to `targets`, which come from [`Selection::targets`], and calls `report` with each result.
    /// That is `Ok(None)` for an instance that no longer matched the filter when the action was to take effect.
    pub async fn apply_action(
        &self,
        client: &Client,
        action: &Action,
        targets: impl Stream<Item = Result<Target, ClientError>>,
        mut report: impl FnMut(Result<Option<Effect>, ClientError>),
    ) -> Result<(), ClientError> {
        let Self::Filter(filter, group) = self else {
            return client.steer_all(action, targets, |_, result| report(result.map(Some))).await;
        };
        let mut precondition = Precondition::from(&**filter);
        if let Some(StuckAt { step, error }) = group {
            precondition = precondition.require_step_and_error(step.as_deref(), error.as_deref());
        }
        client.steer_all_matching(action, precondition, targets, |_, result| report(result)).await
    }
}

fn matches(client: &Client, filter: Filter, group: Option<StuckAt>) -> Listing<Summary> {
    let is_in_group =
        move |it: &Summary| ready(group.as_ref().is_none_or(|group| group.is(it.step.as_deref(), it.error.as_deref())));
    client.list(filter).try_filter(is_in_group).boxed()
}
