//! Computes a plan's output from stored times alone. It has no hosts, commits or scopes: of the leaves that are active,
//! the one with the earliest time ends, and its consequences take no time.

use std::collections::BTreeMap;

use dormouse::{Client, Received, Status, Timestamp};
use futures::TryStreamExt;

use super::workflow::{FINISH, Node, Outcome, Output, Wait};
use crate::world::Verdict;

/// The simulation's clock counts whole milliseconds. Any order of equal times is allowed.
type Milliseconds = i64;

fn to_milliseconds(time: Timestamp) -> Milliseconds {
    time.as_micros() / 1000
}

#[derive(Debug, Default)]
pub(super) struct StoredTimes {
    messages: Vec<(Milliseconds, String, u32)>,
    /// By path, a leaf's recorded deadline or the time of its result.
    leaves: BTreeMap<String, (Milliseconds, Outcome)>,
}

impl StoredTimes {
    pub(super) async fn read(client: &Client, id: &str) -> Verdict<Self> {
        let mut times = Self::default();
        for entry in client.history(id).try_collect::<Vec<_>>().await? {
            let leaf = match (entry.kind, entry.event, entry.detail, entry.data) {
                (_, "received", _, Some(data)) if entry.name != FINISH => {
                    let message: Received<u32> = data.decode()?;
                    times.messages.push((to_milliseconds(message.at), message.name.to_string(), message.data));
                    continue;
                }
                ("sleep" | "listen", "begun", Some(detail), _) => {
                    (detail.trim_start_matches("until ").parse()?, Outcome::Deadline)
                }
                ("step", "succeeded", ..) => (entry.at, Outcome::Result),
                // The child's own row counts, since the parent may have dropped it without reading its result.
                ("child", "begun", Some(child_id), _) => match client.describe(child_id).await?.summary {
                    child if child.status == Status::Succeeded => (child.updated_at, Outcome::Result),
                    _ => continue,
                },
                _ => continue,
            };
            times.leaves.insert(entry.name.to_string(), (to_milliseconds(leaf.0), leaf.1));
        }
        Ok(times)
    }

    pub(super) fn allows_output(&self, plan: &Node, output: &Output) -> bool {
        self.search_orders(plan, &BTreeMap::new(), &[], output)
    }

    /// `ended` has the leaves that have ended, and `consumed` the indices of the messages that they took.
    fn search_orders(
        &self,
        plan: &Node,
        ended: &BTreeMap<String, Outcome>,
        consumed: &[usize],
        output: &Output,
    ) -> bool {
        let active = match evaluate_node(plan, "root".into(), ended) {
            State::Ended(expected) => return expected == *output,
            State::Active(active) => active,
        };
        let mut candidates = Vec::new();
        for (path, wait) in active {
            candidates.extend(self.leaves.get(&path).map(|(at, outcome)| (*at, path.clone(), outcome.clone(), None)));
            let Some(wait) = wait else { continue };
            for (index, (at, name, data)) in self.messages.iter().enumerate() {
                let is_accepted = wait.names.contains(name) && wait.parity.is_none_or(|parity| data % 2 == parity);
                if is_accepted && !consumed.contains(&index) {
                    candidates.push((*at, path.clone(), Outcome::Message(name.clone(), *data), Some(index)));
                }
            }
        }
        let earliest = candidates.iter().map(|(at, ..)| *at).min();
        candidates.into_iter().filter(|(at, ..)| Some(*at) == earliest).any(|(_, path, outcome, message)| {
            let mut ended = ended.clone();
            ended.insert(path, outcome);
            self.search_orders(plan, &ended, &[consumed, message.as_slice()].concat(), output)
        })
    }
}

enum State<'a> {
    Ended(Output),
    /// The leaves that can end next.
    Active(Vec<(String, Option<&'a Wait>)>),
}

fn evaluate_node<'a>(node: &'a Node, path: String, ended: &BTreeMap<String, Outcome>) -> State<'a> {
    let branches = match node {
        Node::Scope(inner) | Node::AfterNow(inner) => return evaluate_node(inner, path, ended),
        Node::Loop(count, inner) => vec![&**inner; *count],
        Node::Sequence(nodes) | Node::Race(nodes) | Node::Join(nodes) => nodes.iter().collect(),
        leaf => {
            let wait = if let Node::Wait(wait) = leaf { Some(wait) } else { None };
            return match ended.get(&path) {
                Some(outcome) => State::Ended(vec![(path, outcome.clone())]),
                None => State::Active(vec![(path, wait)]),
            };
        }
    };
    let (mut output, mut active) = (Output::new(), Vec::new());
    for (index, branch) in branches.into_iter().enumerate() {
        match (evaluate_node(branch, format!("{path}.{index}"), ended), node) {
            (winner @ State::Ended(_), Node::Race(_)) => return winner,
            (State::Ended(branch_output), _) => output.extend(branch_output),
            (State::Active(leaves), Node::Race(_) | Node::Join(_)) => active.extend(leaves),
            (current @ State::Active(_), _) => return current,
        }
    }
    if active.is_empty() { State::Ended(output) } else { State::Active(active) }
}
