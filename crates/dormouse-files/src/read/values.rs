//! The small parts of a file: maps, text, names, durations and schemas.

use std::sync::Arc;
use std::time::Duration;

use jaq_json::Val;
use jaq_std::ValT;

use super::Reader;
use crate::json::Inspect;
use crate::model::{Schema, Shaping, Span};
use crate::problem::suggestion;
use crate::schema;
use crate::yaml::Node;

const UNITS: [(&str, f64); 5] =
    [("days", 86_400.0), ("hours", 3600.0), ("minutes", 60.0), ("seconds", 1.0), ("milliseconds", 0.001)];

/// Reads a duration: ISO 8601, what people type, or a map of units.
pub(crate) fn parse_span(value: &Val) -> Result<Duration, String> {
    if let Some(text) = value.str() {
        return dormouse::parse_duration(text).map_err(|error| error.to_string());
    }
    if value.fields().next().is_none() {
        return Err(format!("{} is not a duration; write PT30S, or `seconds: 30`", value.kind()));
    }
    value.fields().try_fold(Duration::ZERO, |total, (unit, count)| {
        let unknown = || format!("unknown key `{unit}` in a duration{}", suggestion(unit, UNITS.map(|(name, _)| name)));
        let (_, seconds) = UNITS.iter().find(|(name, _)| *name == unit).ok_or_else(unknown)?;
        let part = count.as_f64().and_then(|count| Duration::try_from_secs_f64(count * seconds).ok());
        Ok(total.saturating_add(part.ok_or_else(|| format!("`{unit}` must be a number that is not negative"))?))
    })
}

/// Reads a duration that format 1 accepted although it is ambiguous: `M` as minutes, and a comma as a decimal point.
/// Stored definitions and recorded histories depend on that reading.
pub(crate) fn parse_stored_duration(value: &Val) -> Option<Duration> {
    dormouse::parse_duration(&value.str()?.to_ascii_lowercase().replace(", ", " ").replace(',', ".")).ok()
}

impl Reader {
    pub(super) fn error(&mut self, node: &Node, message: impl Into<String>) {
        self.findings.error(node.at, message);
    }

    pub(super) fn mistyped<T>(&mut self, node: &Node, expected: &str) -> Option<T> {
        let what = if node.key.is_empty() { "this".into() } else { format!("`{}`", node.key) };
        let found = if let Val::Null = node.value { "empty" } else { node.value.kind() };
        self.error(node, format!("{what} must be {expected}, but it is {found}"));
        None
    }

    /// Checks that a node is a map with no other keys than `known`.
    pub(super) fn map(&mut self, node: &Node, what: &str, known: &[&str]) -> Option<()> {
        if !node.is_map() {
            return self.mistyped(node, &format!("a map with keys such as `{}`", known[0]));
        }
        for entry in node.children.iter().filter(|entry| !known.contains(&&*entry.key)) {
            let advice = suggestion(&entry.key, known.iter().copied());
            self.findings.error(entry.key_at, format!("unknown key `{}` in {what}{advice}", entry.key));
        }
        Some(())
    }

    pub(super) fn entries<'n>(&mut self, node: &'n Node) -> &'n [Node] {
        if node.is_map() { &node.children } else { self.mistyped(node, "a map").unwrap_or_default() }
    }

    pub(super) fn items<'n>(&mut self, node: &'n Node) -> &'n [Node] {
        match node.value {
            Val::Arr(_) => &node.children,
            _ => self.mistyped(node, "a list, with `- ` before each item").unwrap_or_default(),
        }
    }

    pub(super) fn required<'n>(&mut self, map: &'n Node, key: &str) -> Option<&'n Node> {
        let found = map.get(key);
        if found.is_none() {
            let what = if map.key.is_empty() { "this".into() } else { format!("`{}`", map.key) };
            self.findings.error(map.key_at, format!("{what} lacks the key `{key}`"));
        }
        found
    }

    /// The one of `keys` that a map must have.
    pub(super) fn one_of<'n>(&mut self, map: &'n Node, keys: &[&str]) -> Option<&'n Node> {
        let mut found = map.children.iter().filter(|entry| keys.contains(&&*entry.key));
        let Some(first) = found.next() else {
            self.findings.error(map.key_at, format!("`{}` needs one of: {}", map.key, keys.join(", ")));
            return None;
        };
        for other in found {
            self.findings.error(other.key_at, format!("`{}` cannot stand beside `{}`; keep one", other.key, first.key));
        }
        Some(first)
    }

    pub(super) fn text<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        node.value.str().or_else(|| self.mistyped(node, "text"))
    }

    pub(super) fn flag(&mut self, node: Option<&Node>) -> Option<bool> {
        if let Val::Bool(flag) = node?.value { Some(flag) } else { self.mistyped(node?, "`true` or `false`") }
    }

    pub(super) fn count(&mut self, node: &Node) -> Option<u64> {
        let count = node.value.as_isize().and_then(|count| count.try_into().ok());
        count.or_else(|| self.mistyped(node, "a whole number that is not negative"))
    }

    pub(super) fn choice<T: Copy>(&mut self, node: Option<&Node>, choices: &[(&str, T)]) -> Option<T> {
        let (node, typed) = (node?, self.text(node?)?);
        let found = choices.iter().find(|(name, _)| *name == typed).map(|(_, choice)| *choice);
        if found.is_none() {
            let advice = suggestion(typed, choices.iter().map(|(name, _)| *name));
            self.error(node, format!("`{}` cannot be `{typed}`{advice}", node.key));
        }
        found
    }

    /// A workflow's name or namespace.
    pub(super) fn label(&mut self, node: &Node) -> Option<String> {
        let label = self.text(node)?;
        let is_sound = (1..=63).contains(&label.len())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
            && label.trim_matches('-') == label;
        if !is_sound {
            self.error(
                node,
                format!("`{}` must be 1 to 63 letters, digits and inner hyphens, as in `my-flow`", node.key),
            );
        }
        Some(label.into())
    }

    pub(super) fn version(&mut self, node: &Node) -> Option<semver::Version> {
        let version = node.value.str().and_then(|text| text.parse().ok());
        if version.is_none() {
            self.error(node, format!("`{}` must be a version of three numbers, such as 1.0.0", node.key));
        }
        version
    }

    pub(super) fn span(&mut self, node: &Node) -> Option<Span> {
        match self.template(node) {
            crate::model::Template::Literal(_) => self.fixed_span(node).map(Span::Fixed),
            computed => {
                node.is_map().then(|| self.map(node, "a duration", &UNITS.map(|(name, _)| name)));
                Some(Span::Computed(computed))
            }
        }
    }

    pub(super) fn fixed_span(&mut self, node: &Node) -> Option<Duration> {
        let stored_duration =
            (self.semantics == crate::model::Semantics::V1).then(|| parse_stored_duration(&node.value)).flatten();
        stored_duration.or_else(|| parse_span(&node.value).map_err(|cause| self.error(node, cause)).ok())
    }

    pub(super) fn timeout(&mut self, node: &Node) -> Option<Span> {
        match node.value.str() {
            Some(text) if dormouse::parse_duration(text).is_ok() && !self.components.timeouts.contains_key(text) => {
                self.error(
                    node,
                    format!("a timeout is a map or a name from `use.timeouts`; write `after: {text}` under it"),
                );
                None
            }
            Some(_) => self.component(node, "timeouts", |components| &components.timeouts)?,
            None => self.timeout_definition(node),
        }
    }

    pub(super) fn timeout_definition(&mut self, node: &Node) -> Option<Span> {
        self.map(node, "a timeout", &["after"])?;
        self.required(node, "after").and_then(|after| self.span(after))
    }

    /// An `input`, `output` or `export`, whose expression is under `key`.
    pub(super) fn shaping(&mut self, node: Option<&Node>, key: &str) -> Shaping {
        let Some(node) = node.filter(|node| self.map(node, &format!("`{}`", node.key), &[key, "schema"]).is_some())
        else {
            return Shaping::default();
        };
        let schema = node.get("schema").and_then(|node| self.schema(node));
        Shaping { schema, template: node.get(key).map(|node| self.expression_or_data(node)) }
    }

    fn schema(&mut self, node: &Node) -> Option<Schema> {
        self.map(node, "a schema", &["document", "resource", "format"])?;
        if let Some(format) = node.get("format")
            && let Some(other) = self.text(format).filter(|text| text.split(':').next() != Some("json"))
        {
            self.error(format, format!("the schema format `{other}` is not supported; only `json` is"));
        }
        let source = self.one_of(node, &["document", "resource"])?;
        if &*source.key == "resource" {
            return self.resource(source).map(Arc::new).map(Schema::External);
        }
        let report = |(path, cause): (Vec<String>, String)| {
            let step = |node: &'_ Node, key: &String| {
                node.get(key).or_else(|| node.children.get(key.parse::<usize>().ok()?)).cloned()
            };
            let place = path.iter().fold(source.clone(), |node, key| step(&node, key).unwrap_or(node));
            self.error(&place, format!("this is not a valid JSON Schema: {cause}"));
        };
        schema::compile(&source.value).map_err(report).ok().map(Box::new).map(Schema::Inline)
    }
}
