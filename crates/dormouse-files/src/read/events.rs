//! `listen`, `emit` and `schedule`.

use std::sync::Arc;

use super::Reader;
use super::expressions::enclosed;
use crate::json::Inspect;
use crate::model::{Action, Correlation, Each, EventFilter, Listen, Matcher, Semantics, Strategy, Trigger, Until};
use crate::yaml::Node;

const STRATEGIES: [&str; 3] = ["one", "any", "all"];
/// The attributes that an event still has when it arrives.
const DELIVERED: [&str; 4] = ["type", "source", "subject", "data"];
const READS: [(&str, bool); 3] = [("data", false), ("raw", false), ("envelope", true)];
const LONGEST_TYPE: usize = 256;
const PATTERN_BYTES: usize = 1 << 20;

/// A dot alone makes no pattern, since nearly every type has some.
fn is_pattern(text: &str) -> bool {
    enclosed(text).is_none() && text.contains(['*', '+', '?', '^', '$', '|', '[', '(', '\\'])
}

impl Reader {
    pub(super) fn emit(&mut self, node: &Node) -> Option<Action> {
        self.map(node, "`emit`", &["event"])?;
        let event = self.required(node, "event")?;
        self.map(event, "`event`", &["with"])?;
        let with = self.required(event, "with")?;
        for attribute in self.entries(with).iter().filter(|attribute| !DELIVERED.contains(&&*attribute.key)) {
            let warning = format!(
                "`{}` is in this task's output, but listeners get only: {}",
                attribute.key,
                DELIVERED.join(", ")
            );
            self.findings.warning(attribute.key_at, warning);
        }
        with.is_map().then_some(())?;
        self.required(with, "type").and_then(|name| self.event_type(name));
        Some(Action::Emit(self.template(with)))
    }

    fn event_type<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        let name = self.text(node)?;
        if enclosed(name).is_none() && (name.is_empty() || name.len() > LONGEST_TYPE || name.contains(char::is_control))
        {
            self.error(node, format!("an event's type is 1 to {LONGEST_TYPE} bytes, with no control characters"));
        }
        Some(name)
    }

    pub(super) fn listen(&mut self, task: &Node, node: &Node, pointer: &str) -> Option<Action> {
        let each = task.get("foreach").and_then(|each| self.each_event(each, pointer));
        self.map(node, "`listen`", &["to", "read"])?;
        let reads_envelope = self.choice(node.get("read"), &READS).unwrap_or(false);
        let to = self.required(node, "to")?;
        let strategy = self.strategy(to, true)?;
        let until = to.get("until").and_then(|until| match until.is_map() {
            _ if to.get("any").is_none() => {
                self.findings.error(until.key_at, "`until` goes only with `any`");
                None
            }
            true => self.strategy(until, false).map(Until::Events),
            false => Some(Until::Condition(self.expression(until))),
        });
        Some(Action::Listen(Arc::new(Listen { strategy, until, reads_envelope, each })))
    }

    fn each_event(&mut self, node: &Node, pointer: &str) -> Option<Each> {
        self.map(node, "`foreach`", &["do", "item", "at", "output", "export"])?;
        let names = self.loop_names(node, "item");
        let (tasks, [output, export]) = self.with_locals(&[&names.item, &names.index], |reader| {
            let tasks = node.get("do").map(|tasks| reader.tasks(tasks, &format!("{pointer}/foreach/do"), false));
            (tasks.unwrap_or_default(), ["output", "export"].map(|key| reader.shaping(node.get(key), "as")))
        });
        Some(Each { names, tasks, output, export })
    }

    fn strategy(&mut self, node: &Node, allows_until: bool) -> Option<Strategy> {
        let keys = ["one", "any", "all", "until"];
        self.map(node, &format!("`{}`", node.key), if allows_until { &keys } else { &STRATEGIES })?;
        let chosen = self.one_of(node, &STRATEGIES)?;
        let nodes = if &*chosen.key == "one" { std::slice::from_ref(chosen) } else { self.items(chosen) };
        let mut filters: Vec<_> = nodes.iter().filter_map(|filter| self.event_filter(filter)).collect();
        let needs_all = &*chosen.key != "any";
        if nodes.is_empty() && needs_all {
            self.error(chosen, "`all` needs at least one event");
        }
        filters.extend(nodes.is_empty().then(EventFilter::default));
        Some(Strategy { filters, needs_all })
    }

    fn event_filter(&mut self, node: &Node) -> Option<EventFilter> {
        self.map(node, "an event filter", &["with", "correlate"])?;
        let mut filter = EventFilter::default();
        for correlation in node.get("correlate").map(|all| self.entries(all)).unwrap_or_default() {
            filter.correlations.extend(self.correlation(correlation));
        }
        let with = self.required(node, "with")?;
        if with.is_map() && with.children.is_empty() {
            self.error(with, "`with` needs at least one attribute, such as `type`");
        }
        for attribute in self.entries(with) {
            let key = attribute.key.to_string();
            match (&*key, attribute.value.str()) {
                _ if !DELIVERED.contains(&&*key) => {
                    let advice = crate::problem::suggestion(&key, DELIVERED);
                    self.findings
                        .error(attribute.key_at, format!("a filter on the attribute `{key}` is not supported{advice}"));
                }
                (_, Some(text)) if key != "data" && is_pattern(text) => {
                    match regex::RegexBuilder::new(&format!("^(?:{text})$")).size_limit(PATTERN_BYTES).build() {
                        Ok(pattern) => filter.attributes.push((key, Matcher::Pattern(text.into(), pattern))),
                        Err(cause) => {
                            let cause = cause.to_string().lines().last().unwrap_or_default().replace("error: ", "");
                            self.error(attribute, format!("this is not a valid regular expression: {cause}"));
                        }
                    }
                }
                ("type", _) => filter.name = self.event_type(attribute).map(|_| self.template(attribute)),
                _ => filter.attributes.push((key, Matcher::Value(self.template(attribute)))),
            }
        }
        Some(filter)
    }

    fn correlation(&mut self, node: &Node) -> Option<Correlation> {
        self.map(node, "a correlation", &["from", "expect"])?;
        let expect = node.get("expect").map(|expect| self.expression_or_text(expect));
        let from = self.required(node, "from").map(|from| self.expression(from))?;
        Some(Correlation { name: node.key.to_string(), from, expect })
    }

    pub(super) fn schedule(&mut self, node: &Node) -> Option<Vec<Trigger>> {
        const TRIGGERS: [&str; 4] = ["cron", "every", "after", "on"];
        self.map(node, "`schedule`", &[&TRIGGERS[..], &["read"]].concat())?;
        if let Some(read) = node.get("read").filter(|_| node.get("on").is_none()) {
            self.findings.error(read.key_at, "`read` goes only with `on`");
        }
        // Before `schedule` had `read`, the specification's example took the input for whole events.
        let is_envelope_default = self.dsl_patch <= 3 && self.semantics != Semantics::V1;
        let reads_envelope = self.choice(node.get("read"), &READS).unwrap_or(is_envelope_default);
        if TRIGGERS.iter().all(|key| node.get(key).is_none()) {
            self.one_of(node, &TRIGGERS);
        }
        let mut triggers = Vec::new();
        for entry in &*node.children {
            let found = match &*entry.key {
                "cron" => Vec::from_iter(self.text(entry).map(|cron| Trigger::Cron(cron.into()))),
                "every" => Vec::from_iter(self.fixed_span(entry).map(Trigger::Every)),
                "after" => Vec::from_iter(self.fixed_span(entry).map(Trigger::After)),
                "on" => self.event_triggers(entry, reads_envelope).unwrap_or_default(),
                _ => continue,
            };
            for cause in found.iter().filter_map(|trigger| crate::schedules::check(trigger).err()) {
                self.error(entry, cause);
            }
            triggers.extend(found);
        }
        Some(triggers)
    }

    /// The store starts a workflow on each event of a name, and can neither filter nor gather them.
    fn event_triggers(&mut self, node: &Node, reads_envelope: bool) -> Option<Vec<Trigger>> {
        let Strategy { filters, needs_all } = self.strategy(node, true)?;
        let trigger = |filter: &EventFilter| match &filter.name {
            Some(crate::model::Template::Literal(name))
                if filter.attributes.is_empty() && filter.correlations.is_empty() =>
            {
                Some(Trigger::Event { name: name.str()?.into(), reads_envelope })
            }
            _ => None,
        };
        let triggers: Option<Vec<_>> = filters.iter().map(trigger).collect();
        let triggers = triggers.filter(|all| node.get("until").is_none() && !(needs_all && all.len() > 1));
        if triggers.is_none() {
            let advice = "start on `one` or `any` of some exact `type`s, and filter or gather in the first tasks";
            self.findings.error(node.key_at, format!("this kind of `on` is not supported; {advice}"));
        }
        triggers
    }
}
