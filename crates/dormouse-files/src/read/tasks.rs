//! Lists of tasks, what every task has, and the tasks that only steer.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Reader;
use crate::json::escape;
use crate::model::{Action, Flow, For, LoopNames, Task, Tasks, Template};
use crate::problem::suggestion;
use crate::yaml::Node;

const COMMON_KEYS: [&str; 7] = ["if", "input", "output", "export", "timeout", "then", "metadata"];
/// Each kind of task, with its other keys. `do` is last, since a `for` has one too.
const KINDS: [(&str, &[&str]); 12] = [
    ("call", &["with"]),
    ("emit", &[]),
    ("for", &["while", "do"]),
    ("fork", &[]),
    ("listen", &["foreach"]),
    ("raise", &[]),
    ("run", &[]),
    ("set", &[]),
    ("switch", &[]),
    ("try", &["catch"]),
    ("wait", &[]),
    ("do", &[]),
];
/// Leaves room, within the store's limit on names, for what is added to a task's.
const LONGEST_NAME: usize = 200;

/// The tasks that a `then` can lead to.
#[derive(Default)]
pub(super) struct Siblings<'n> {
    /// `None` for a name that several have.
    places: HashMap<&'n str, Option<usize>>,
    names: Vec<&'n str>,
    current: usize,
    cycle: Option<RangeInclusive<usize>>,
}

impl Reader {
    /// Tasks that run side by side cannot lead to each other.
    pub(super) fn tasks(&mut self, node: &Node, pointer: &str, are_concurrent: bool) -> Arc<Tasks> {
        let (named, mut siblings) = (self.named_items(node, "task"), Siblings::default());
        for (place, (_, task)) in named.iter().enumerate().filter(|_| !are_concurrent) {
            siblings.places.entry(&task.key).and_modify(|place| *place = None).or_insert(Some(place));
            siblings.names.push(&task.key);
        }
        let mut list = Vec::new();
        for (place, (index, task)) in named.iter().enumerate() {
            siblings.current = place;
            list.extend(self.task(task, format!("{pointer}/{index}/{}", escape(&task.key)), &mut siblings));
        }
        Arc::new(Tasks { list, cycle: siblings.cycle })
    }

    /// The entries of a list whose items each have one key, with their places.
    fn named_items<'n>(&mut self, node: &'n Node, what: &str) -> Vec<(usize, &'n Node)> {
        let mut named = Vec::new();
        for (index, item) in self.items(node).iter().enumerate() {
            let Some((first, others)) = item.children.split_first().filter(|_| item.is_map()) else {
                self.error(item, format!("a {what} is written as its name, a colon, and its keys indented below"));
                continue;
            };
            for other in others {
                let (key, name) = (&other.key, &first.key);
                let advice = format!("put `- ` before `{key}` if it is another {what}, or indent it under `{name}`");
                self.findings.error(other.key_at, format!("an item of this list holds one {what}; {advice}"));
            }
            // If its keys are not indented, that has been said.
            named.extend((first.is_map() || others.is_empty()).then_some((index, first)));
        }
        named
    }

    pub(super) fn function(&mut self, node: &Node) -> Option<Arc<Task>> {
        if super::calls::is_reserved(&node.key) {
            self.findings
                .error(node.key_at, format!("a function cannot be called `{}`; choose another name", node.key));
        }
        self.task(node, format!("/use/functions/{}", escape(&node.key)), &mut Siblings::default())
    }

    fn task(&mut self, node: &Node, pointer: String, siblings: &mut Siblings) -> Option<Arc<Task>> {
        let name = node.key.to_string();
        if name.is_empty() || name.len() > LONGEST_NAME || name.contains(char::is_control) {
            let rule = format!("a task's name is 1 to {LONGEST_NAME} bytes, with no control characters");
            self.findings.error(node.key_at, rule);
        }
        let kind = KINDS.iter().find(|(kind, _)| node.get(kind).is_some());
        let every_key = || KINDS.iter().flat_map(|(kind, keys)| [kind].into_iter().chain(*keys));
        let own_keys: Vec<_> = kind.map_or_else(|| every_key().collect(), |(_, keys)| keys.iter().collect());
        let kinds =
            KINDS.map(|(kind, _)| kind).into_iter().filter(|kind| !own_keys.contains(&kind) || own_keys.len() > 2);
        let kinds = Vec::from_iter(kinds);
        let mut known = Vec::from_iter(kinds.iter().chain(own_keys).chain(&COMMON_KEYS).copied());
        known.dedup();
        self.map(node, &format!("task `{name}`"), &known)?;
        self.one_of(node, &kinds);

        let outer_clock = std::mem::replace(&mut self.uses_clock, self.components.use_clock);
        let condition = node.get("if").map(|node| self.expression(node));
        let input = self.shaping(node.get("input"), "from");
        let [output, export] = ["output", "export"].map(|key| self.shaping(node.get(key), "as"));
        let timeout = node.get("timeout").and_then(|node| self.timeout(node));
        let then = node.get("then").and_then(|node| self.flow(node, siblings)).unwrap_or_default();
        let action = kind.and_then(|(kind, _)| self.action(node, node.get(kind)?, &pointer, siblings));
        let uses_clock = std::mem::replace(&mut self.uses_clock, outer_clock);
        let (source, action) = (node.value.clone(), action?);
        Some(Arc::new(Task {
            name,
            pointer,
            source,
            condition,
            input,
            output,
            export,
            timeout,
            then,
            uses_clock,
            action,
        }))
    }

    fn action(&mut self, task: &Node, node: &Node, pointer: &str, siblings: &mut Siblings) -> Option<Action> {
        match &*node.key {
            "call" => self.call(task, node),
            "emit" => self.emit(node),
            "for" => self.for_loop(task, node, pointer),
            "fork" => self.fork(node, pointer),
            "listen" => self.listen(task, node, pointer),
            "raise" => self.raise(node),
            "run" => self.run(node),
            "set" => Some(Action::Set(self.expression_or_data(node))),
            "switch" => self.switch(node, siblings),
            "try" => self.attempt(task, node, pointer, siblings),
            "wait" => self.span(node).map(Action::Wait),
            _ => Some(Action::Do(self.tasks(node, &format!("{pointer}/do"), false))),
        }
    }

    pub(super) fn flow(&mut self, node: &Node, siblings: &mut Siblings) -> Option<Flow> {
        const DIRECTIVES: [(&str, Flow); 3] = [("continue", Flow::Continue), ("exit", Flow::Exit), ("end", Flow::End)];
        let target = self.text(node)?;
        if let Some((_, flow)) = DIRECTIVES.iter().find(|(name, _)| *name == target) {
            return Some(*flow);
        }
        let cause = match siblings.places.get(target) {
            Some(Some(place)) => {
                if *place <= siblings.current {
                    let start = siblings.cycle.as_ref().map_or(*place, |cycle| *cycle.start().min(place));
                    siblings.cycle = Some(start..=siblings.current);
                }
                return Some(Flow::Task(*place));
            }
            Some(None) => "several tasks of this list are called; rename one".into(),
            None => {
                let known = DIRECTIVES.iter().map(|(name, _)| *name).chain(siblings.names.iter().copied().take(256));
                format!("is not a task of this same list{}", suggestion(target, known))
            }
        };
        self.error(node, format!("`then` leads to `{target}`, which {cause}"));
        None
    }

    fn switch(&mut self, node: &Node, siblings: &mut Siblings) -> Option<Action> {
        let (mut cases, mut default) = (Vec::new(), None);
        for (_, case) in self.named_items(node, "case") {
            if self.map(case, "a case", &["when", "then"]).is_none() {
                continue;
            }
            let then = self.required(case, "then").and_then(|then| self.flow(then, siblings)).unwrap_or_default();
            match case.get("when") {
                Some(when) => cases.push((Some(self.expression(when)), then)),
                None if default.replace((None, then)).is_some() => {
                    self.findings.error(case.key_at, "only one case can be the default; give this one a `when`");
                }
                None => {}
            }
        }
        if matches!(&node.value, jaq_json::Val::Arr(cases) if cases.is_empty()) {
            self.error(node, "a `switch` needs at least one case");
        }
        cases.extend(default);
        Some(Action::Switch(cases))
    }

    fn for_loop(&mut self, task: &Node, node: &Node, pointer: &str) -> Option<Action> {
        let is_sound = self.map(node, "`for`", &["in", "each", "at"]);
        let items: Option<Template> =
            is_sound.and_then(|()| self.required(node, "in")).map(|items| self.expression_or_data(items));
        let names = self.loop_names(node, "each");
        let (condition, tasks) = self.with_locals(&[&names.item, &names.index], |reader| {
            let condition = task.get("while").map(|node| reader.expression(node));
            (condition, reader.required(task, "do").map(|node| reader.tasks(node, &format!("{pointer}/do"), false)))
        });
        Some(Action::For(Arc::new(For { items: items?, names, condition, tasks: tasks? })))
    }

    pub(super) fn loop_names(&mut self, node: &Node, item_key: &str) -> LoopNames {
        let item = self.variable_name(node.get(item_key), "$item");
        // An item that is called `index` hides the default name of the index.
        let index = self.variable_name(node.get("at"), if &*item == "$index" { "" } else { "$index" });
        if item == index {
            self.error(node, format!("the item and its index are both called `{item}`; rename one"));
        }
        LoopNames { item, index }
    }

    fn fork(&mut self, node: &Node, pointer: &str) -> Option<Action> {
        self.map(node, "`fork`", &["branches", "compete"])?;
        let competes = self.flag(node.get("compete")).unwrap_or(false);
        let branches = self.required(node, "branches")?;
        if competes && branches.children.is_empty() {
            self.error(branches, "a competition needs at least one branch");
        }
        Some(Action::Fork { branches: self.tasks(branches, &format!("{pointer}/fork/branches"), true), competes })
    }
}
