//! The filters that listings, counts and bulk commands share.

use std::collections::BTreeSet;

use dormouse::store::Name;
use dormouse::{Client, ClientError, Filter, Status, Timestamp};

use super::Moment;

/// Enough for a range on every attribute of an instance. A database refuses a query with thousands.
const ATTRIBUTE_TESTS: usize = 128;

/// One filter that can be typed.
#[derive(Debug, Clone, Copy)]
pub struct Criterion {
    /// Its name in a URL. The command's option has `-` for `_`.
    pub name: &'static str,
    /// What stands for its value in help.
    pub placeholder: &'static str,
    /// Which instances it selects.
    pub help: &'static str,
    /// Whether it may be given more than once.
    pub repeats: bool,
}

const fn once(name: &'static str, placeholder: &'static str, help: &'static str) -> Criterion {
    Criterion { name, placeholder, help, repeats: false }
}

const fn many(name: &'static str, placeholder: &'static str, help: &'static str) -> Criterion {
    Criterion { name, placeholder, help, repeats: true }
}

/// Filters as they were typed. Their times may be relative to now.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Filters {
    timeless: Filter,
    created: [Option<Moment>; 2],
    updated: [Option<Moment>; 2],
}

impl Filters {
    /// Every filter.
    pub const CRITERIA: [Criterion; 14] = [
        many("status", "STATUS,…", "In any of these statuses, of which `completed` means all four ends"),
        once("workflow", "NAME", "Of this workflow"),
        once("version", "N", "Of this version of its workflow"),
        once("site", "NAME", "In this group of applications"),
        once("application", "NAME", "Run by this application"),
        once("machine", "NAME", "Held by this machine, now or last"),
        once("parent", "ID", "Started by this instance"),
        once("step", "NAME", "At this step, sleep, signal or child"),
        once("error", "TEXT", "With this plain text in its latest error"),
        many(
            "attr",
            "TEST",
            "With an attribute that passes a test such as 'total>=100', by = != < <= > or >=; may be repeated",
        ),
        once(
            "created_after",
            "WHEN",
            "Created at or after a date (2027-01-31, in UTC), a timestamp, or a duration ago (2h)",
        ),
        once("created_before", "WHEN", "Created before then"),
        once("updated_after", "WHEN", "Last changed at or after then"),
        once("updated_before", "WHEN", "Last changed before then"),
    ];

    /// The words that `status` takes, and the statuses that each stands for.
    pub fn statuses() -> impl Iterator<Item = (&'static str, &'static [Status])> {
        let each = Status::ALL.as_slice().chunks(1).map(|one| (one[0].as_str(), one));
        each.chain([("completed", Status::COMPLETED.as_slice())])
    }

    /// Reads the value of the filter with this name.
    pub fn set(&mut self, name: &str, typed: &str) -> Result<(), String> {
        // It is most often a variable that was never set, and leaving the filter out would select more.
        if typed.is_empty() {
            return Err("a value is required".into());
        }
        let filter = &mut self.timeless;
        match name {
            "status" => {
                for word in typed.split(',') {
                    let chosen = Name::choose(word, "a status", Self::statuses()).map_err(|error| error.to_string())?;
                    let statuses = filter.statuses.get_or_insert_default();
                    statuses.extend(Vec::from_iter(chosen.iter().filter(|status| !statuses.contains(status))));
                }
            }
            "workflow" => filter.workflow = Some(typed.into()),
            "version" => filter.version = Some(typed.trim().parse().map_err(|_| "write a whole number, such as 2")?),
            "site" => filter.site = Some(typed.into()),
            "application" => filter.application = Some(typed.into()),
            "machine" => filter.machine = Some(typed.into()),
            "parent" => filter.parent = Some(typed.into()),
            "step" => filter.step = Some(typed.into()),
            "error" => filter.error = Some(typed.into()),
            "attr" if filter.attributes.len() == ATTRIBUTE_TESTS => {
                return Err(format!("there can be at most {ATTRIBUTE_TESTS} tests of attributes"));
            }
            "attr" => filter.attributes.push(typed.parse().map_err(|error| format!("{error}"))?),
            "created_after" => self.created[0] = Some(typed.parse()?),
            "created_before" => self.created[1] = Some(typed.parse()?),
            "updated_after" => self.updated[0] = Some(typed.parse()?),
            "updated_before" => self.updated[1] = Some(typed.parse()?),
            _ => return Err("there is no such filter".into()),
        }
        Ok(())
    }

    /// Whether none was given.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The filter as of `now`, which should come from the store's clock.
    pub fn resolve(&self, now: Timestamp) -> Filter {
        let time = |moment: Option<Moment>| moment.map(|moment| moment.resolve(now));
        let mut filter = self.timeless.clone();
        [filter.created_after, filter.created_before] = self.created.map(time);
        [filter.updated_after, filter.updated_before] = self.updated.map(time);
        filter
    }

    /// For when nothing matched: a warning, if the store has never heard of the workflow.
    pub async fn typo(&self, client: &Client) -> Result<Option<String>, ClientError> {
        let Some(workflow) = &self.timeless.workflow else { return Ok(None) };
        let catalogue = client.store().query().catalogue().await?;
        let known = BTreeSet::from_iter(catalogue.iter().map(|offer| offer.workflow.name.as_str()));
        Ok((!known.is_empty() && !known.contains(workflow.as_str())).then(|| {
            let (suggestion, known) = (Name::suggest(workflow, known.clone()), Vec::from_iter(known).join(", "));
            format!("no host has offered workflow `{workflow}`; {suggestion}the store knows: {known}")
        }))
    }
}
