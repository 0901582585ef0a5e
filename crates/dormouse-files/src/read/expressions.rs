//! Finding and compiling expressions.

use std::sync::Arc;

use jaq_json::Val;

use super::Reader;
use crate::jq::Expression;
use crate::json::{self, Inspect};
use crate::model::Template;
use crate::problem::suggestion;
use crate::yaml::Node;

const STANDARD_VARIABLES: [&str; 6] = ["$context", "$input", "$output", "$task", "$workflow", "$runtime"];
/// The fields of `$task` and `$workflow` that do not tell the time.
const TIMELESS_FIELDS: [&str; 6] = [".name", ".reference", ".definition", ".input", ".output", ".id"];
const CUT_OFF: &str = "this `${` is not closed; if the expression holds ` #`, which begins a comment, put it in quotes";
const ONE_EXPRESSION: &str = r#"an expression must be the whole value, as in ${ "\(.a) and \(.b)" }"#;

/// The jq inside `${ }`, if the text is that and nothing else.
pub(super) fn enclosed(text: &str) -> Option<&str> {
    Some(text.trim().strip_prefix("${")?.strip_suffix('}')?.trim())
}

fn is_cut_off(text: &str) -> bool {
    text.trim_start().starts_with("${") && !text.contains('}')
}

/// Whether some text has what can only be an expression in it, as opposed to a shell's `${NAME}`.
pub(super) fn embeds_expression(text: &str) -> bool {
    text.split("${").skip(1).any(|rest| match rest.as_bytes() {
        [b'$', b'}', ..] => false,
        [b' ' | b'\t' | b'\n' | b'.' | b'"' | b'(' | b'[' | b'{' | b'$', ..] => rest.contains('}'),
        _ => false,
    })
}

/// What follows each use of a variable.
fn uses<'a>(source: &'a str, variable: &'a str) -> impl Iterator<Item = &'a str> {
    source.split(variable).skip(1)
}

impl Reader {
    /// Data, in which only `${ }` marks an expression.
    pub(super) fn template(&mut self, node: &Node) -> Template {
        if let Some(text) = node.value.str() {
            if let Some(source) = enclosed(text) {
                return self.compile(node, source);
            }
            if is_cut_off(text) {
                self.error(node, CUT_OFF);
            } else if embeds_expression(text) {
                self.findings.warning(node.at, format!("this stays text; {ONE_EXPRESSION}"));
            }
        }
        let parts: Vec<_> = node.children.iter().map(|child| self.template(child)).collect();
        if parts.iter().all(|part| matches!(part, Template::Literal(_))) {
            Template::Literal(node.value.clone())
        } else if node.is_map() {
            Template::Map(node.children.iter().map(|child| json::text(&*child.key)).zip(parts).collect())
        } else {
            Template::List(parts)
        }
    }

    pub(super) fn optional_template(&mut self, node: Option<&Node>) -> Option<Template> {
        node.map(|node| self.template(node))
    }

    /// A field that is an expression, with or without `${ }`.
    pub(super) fn expression(&mut self, node: &Node) -> Template {
        match (&node.value, node.value.str()) {
            (Val::Bool(_), _) => Template::Literal(node.value.clone()),
            (_, Some(text)) => self.compile(node, enclosed(text).unwrap_or(text.trim())),
            _ => self.mistyped(node, "an expression (in quotes, if it begins with { or [)").unwrap_or_default(),
        }
    }

    pub(super) fn expression_or_data(&mut self, node: &Node) -> Template {
        match node.value {
            Val::Obj(_) | Val::Arr(_) => self.template(node),
            _ => self.expression(node),
        }
    }

    /// A field that may be a bare expression or plain text. It is the first if it begins like one, and compiles.
    pub(super) fn expression_or_text(&mut self, node: &Node) -> Template {
        let is_bare = |text: &&str| {
            let variables = self.variables();
            let is_variable = variables.iter().any(|variable| text.starts_with(variable));
            is_variable || text.starts_with('.') && Expression::compile(text, &variables, |_| String::new()).is_ok()
        };
        if node.value.str().filter(is_bare).is_some() { self.expression(node) } else { self.template(node) }
    }

    /// A map, or an expression that gives one.
    pub(super) fn map_template(&mut self, node: Option<&Node>) -> Template {
        match node {
            Some(node) if node.is_map() || node.value.str().and_then(enclosed).is_some() => self.template(node),
            Some(node) => self.mistyped(node, "a map, or an expression that gives one").unwrap_or_default(),
            None => Template::default(),
        }
    }

    /// Text, or an expression that gives it.
    pub(super) fn text_template(&mut self, node: &Node) -> Template {
        self.text(node).map(|_| self.template(node)).unwrap_or_default()
    }

    pub(super) fn with_secrets<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        self.allows_secrets = true;
        let result = read(self);
        self.allows_secrets = false;
        result
    }

    pub(super) fn with_locals<T>(&mut self, names: &[&Arc<str>], read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.locals.len();
        self.locals.extend(names.iter().map(|name| Arc::clone(name)));
        let result = read(self);
        self.locals.truncate(outer);
        result
    }

    /// The name that a loop or a catch gives a variable, with a `$` before it.
    pub(super) fn variable_name(&mut self, node: Option<&Node>, default: &str) -> Arc<str> {
        let Some((node, typed)) = node.and_then(|node| Some((node, self.text(node)?))) else { return default.into() };
        let name = format!("${}", typed.strip_prefix('$').unwrap_or(typed));
        let is_word = name[1..].starts_with(|c: char| !c.is_ascii_digit())
            && name[1..].chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_word {
            self.error(node, "a variable's name is letters, digits and `_`, and does not begin with a digit");
        } else if STANDARD_VARIABLES.contains(&&*name) || name == "$secrets" {
            self.error(node, format!("`{name}` is taken; choose another name"));
        }
        name.into()
    }

    fn variables(&self) -> Vec<&str> {
        let secrets = self.allows_secrets.then_some("$secrets");
        self.locals.iter().map(|name| &**name).chain(STANDARD_VARIABLES).chain(secrets).collect()
    }

    fn compile(&mut self, node: &Node, source: &str) -> Template {
        let variables = self.variables();
        let fits = |known: &&Arc<Expression>| known.variables.iter().all(|name| variables.contains(&name.as_str()));
        let unknown = |name: &str| match name {
            "$secrets" => "`$secrets` can be used only in authentication, `headers`, `environment` and `stdin`".into(),
            "$authorization" => "`$authorization` is not supported, since it would put credentials in the store".into(),
            _ => format!("there is no variable `{name}` here{}", suggestion(name, variables.iter().copied())),
        };
        let compiled = match self.compiled.get(source).filter(fits) {
            Some(known) => Ok(known.clone()),
            None => Expression::compile(source, &variables, unknown).map(Arc::new),
        };
        let explain = |cause| match source {
            _ if is_cut_off(source) => CUT_OFF.into(),
            _ if source.contains("${") => format!("{cause}; {ONE_EXPRESSION}"),
            _ => cause,
        };
        let Ok(expression) = compiled.map_err(|cause| self.error(node, explain(cause))) else {
            // Not a literal, which would draw a second complaint.
            return Template::List(Vec::new());
        };
        let tells_time =
            |variable| uses(source, variable).any(|rest| !TIMELESS_FIELDS.iter().any(|field| rest.starts_with(field)));
        self.uses_clock |= expression.uses_now || tells_time("$task");
        self.uses_start_time |= tells_time("$workflow");
        if expression.variables.iter().any(|name| name == "$secrets") {
            for rest in uses(source, "$secrets.") {
                let name = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default();
                (!name.is_empty()).then(|| self.check_secret(node, name));
            }
        }
        self.compiled.insert(source.into(), expression.clone());
        Template::Expression(expression)
    }

    pub(super) fn check_secret(&mut self, node: &Node, name: &str) {
        let declared = &self.components.secrets;
        if !declared.iter().any(|secret| secret == name) {
            let advice = suggestion(name, declared.iter().map(String::as_str));
            self.error(node, format!("the secret `{name}` is not declared under `use.secrets`{advice}"));
        }
    }
}
