//! Turns a file's nodes into a [`Definition`], and finds every mistake on the way.
//!
//! After a mistake each function goes on with a stand-in, so that the rest is checked too. A definition with any error
//! is thrown away.

mod calls;
mod errors;
mod events;
mod expressions;
mod processes;
mod tasks;
mod values;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use calls::{Piece, pieces};
pub(crate) use values::{parse_span, parse_stored_duration};

use crate::jq::Expression;
use crate::json::Inspect;
use crate::model::{Authentication, Definition, Raise, RetryPolicy, Semantics, Span};
use crate::problem::{Findings, suggestion};
use crate::yaml::Node;

const TOP_KEYS: [&str; 8] = ["document", "input", "use", "do", "timeout", "output", "schedule", "evaluate"];
const DOCUMENT_KEYS: [&str; 8] = ["dsl", "namespace", "name", "version", "title", "summary", "tags", "metadata"];
const USE_KEYS: [&str; 8] =
    ["authentications", "errors", "functions", "retries", "secrets", "timeouts", "catalogs", "extensions"];

#[derive(Default)]
struct Reader {
    findings: Findings,
    semantics: Semantics,
    /// The patch number of the `document.dsl` that the file declares.
    dsl_patch: u64,
    components: Components,
    /// The variables of the loops and catches around the place that is being read.
    locals: Vec<Arc<str>>,
    allows_secrets: bool,
    /// Whether an expression of the task that is being read may read the time.
    uses_clock: bool,
    uses_start_time: bool,
    has_shell_tasks: bool,
    /// By source, since files repeat themselves and aliases repeat them more.
    compiled: HashMap<String, Arc<Expression>>,
}

/// What `use` defines.
#[derive(Default)]
struct Components {
    secrets: Vec<String>,
    functions: HashMap<String, ()>,
    authentications: HashMap<String, Option<Arc<Authentication>>>,
    errors: HashMap<String, Arc<Raise>>,
    retries: HashMap<String, Arc<RetryPolicy>>,
    timeouts: HashMap<String, Option<Span>>,
    use_clock: bool,
}

/// Call it [on a deep stack](crate::jq::on_deep_stack).
pub(crate) fn definition(root: &Node, findings: &mut Findings, semantics: Semantics) -> Option<Definition> {
    let mut reader = Reader { findings: std::mem::take(findings), semantics, ..Reader::default() };
    let definition = reader.workflow(root);
    *findings = reader.findings;
    definition.filter(|_| !findings.has_errors())
}

impl Reader {
    fn workflow(&mut self, root: &Node) -> Option<Definition> {
        self.map(root, "a workflow file", &TOP_KEYS)?;
        let document = self.required(root, "document").and_then(|node| self.document(node));
        root.get("evaluate").and_then(|node| self.evaluate(node));
        let functions = root.get("use").and_then(|node| self.components(node, root)).unwrap_or_default();
        let tasks = self.required(root, "do").map(|node| self.tasks(node, "/do", false));
        self.uses_clock = self.components.use_clock;
        let (input, output) = (self.shaping(root.get("input"), "from"), self.shaping(root.get("output"), "as"));
        let timeout = root.get("timeout").and_then(|node| self.timeout(node));
        let triggers = root.get("schedule").and_then(|node| self.schedule(node)).unwrap_or_default();
        let (namespace, name, version) = document?;
        Some(Definition {
            semantics: self.semantics,
            namespace,
            name,
            version,
            source: root.value.clone(),
            input,
            output,
            timeout,
            tasks: tasks?,
            functions,
            secrets: std::mem::take(&mut self.components.secrets),
            triggers,
            has_shell_tasks: self.has_shell_tasks,
            uses_clock: self.uses_clock || self.uses_start_time,
        })
    }

    fn document(&mut self, node: &Node) -> Option<(String, String, semver::Version)> {
        for entry in self.entries(node).iter().filter(|entry| !DOCUMENT_KEYS.contains(&&*entry.key)) {
            let advice = suggestion(&entry.key, DOCUMENT_KEYS);
            self.findings.warning(entry.key_at, format!("unknown key `{}` in `document`{advice}", entry.key));
        }
        node.is_map().then_some(())?;
        if let Some(dsl) = self.required(node, "dsl")
            && let Some(version) = self.version(dsl)
        {
            self.dsl_patch = version.patch;
            if (version.major, version.minor) != (1, 0) {
                self.error(dsl, format!("version {version} of the language is not supported; use 1.0.x"));
            }
        }
        let [namespace, name] =
            ["namespace", "name"].map(|key| self.required(node, key).and_then(|node| self.label(node)));
        let version = self.required(node, "version").and_then(|node| self.version(node));
        Some((namespace?, name?, version?))
    }

    fn evaluate(&mut self, node: &Node) -> Option<()> {
        self.map(node, "`evaluate`", &["language", "mode"])?;
        for (key, supported) in [("language", "jq"), ("mode", "strict")] {
            if let Some(setting) = node.get(key)
                && let Some(other) = self.text(setting).filter(|text| *text != supported)
            {
                self.error(setting, format!("the {key} `{other}` is not supported; only `{supported}` is"));
            }
        }
        Some(())
    }

    fn components(&mut self, node: &Node, root: &Node) -> Option<HashMap<String, Arc<crate::model::Task>>> {
        self.map(node, "`use`", &USE_KEYS)?;
        for unsupported in ["catalogs", "extensions"].into_iter().filter_map(|key| node.get(key)) {
            self.findings.error(unsupported.key_at, format!("`{}` are not supported", unsupported.key));
        }
        for secret in node.get("secrets").map(|secrets| self.items(secrets)).unwrap_or_default() {
            let name = self.text(secret);
            self.components.secrets.extend(name.map(String::from));
        }
        // A component sees the variables of the place that uses it, which may be anywhere.
        self.locals = ["$item", "$index", "$error"].map(Arc::from).into();
        declared_variables(root, &mut self.locals);
        self.components.authentications = self.each(node.get("authentications"), Self::authentication_policy);
        self.components.errors = self.each(node.get("errors"), Self::error_definition);
        self.components.retries = self.each(node.get("retries"), Self::retry_policy);
        self.components.timeouts = self.each(node.get("timeouts"), Self::timeout_definition);
        self.components.use_clock = self.uses_clock;
        let names =
            node.get("functions").iter().flat_map(|all| &*all.children).map(|f| (f.key.to_string(), ())).collect();
        self.components.functions = names;
        let functions = self.each(node.get("functions"), Self::function);
        self.locals.clear();
        Some(functions.into_iter().filter_map(|(name, task)| Some((name, task?))).collect())
    }

    fn each<T>(&mut self, map: Option<&Node>, read: impl Fn(&mut Self, &Node) -> T) -> HashMap<String, T> {
        let entries = map.map(|map| self.entries(map)).unwrap_or_default();
        entries.iter().map(|entry| (entry.key.to_string(), read(self, entry))).collect()
    }

    /// The component of `use.{section}` that a node names.
    fn component<T: Clone>(
        &mut self,
        node: &Node,
        section: &str,
        all: impl Fn(&Components) -> &HashMap<String, T>,
    ) -> Option<T> {
        let (name, all) = (self.text(node)?, all(&self.components));
        if let Some(found) = all.get(name) {
            return Some(found.clone());
        }
        let mut known = Vec::from_iter(all.keys().take(256).map(String::as_str));
        known.sort_unstable();
        let message = format!("`use.{section}` does not define `{name}`{}", suggestion(name, known));
        self.error(node, message);
        None
    }
}

fn declared_variables(node: &Node, found: &mut Vec<Arc<str>>) {
    for child in &*node.children {
        if matches!((&*node.key, &*child.key), ("for", "each" | "at") | ("foreach", "item" | "at") | ("catch", "as")) {
            let name = child.value.str().map(|name| Arc::from(format!("${}", name.trim_start_matches('$'))));
            found.extend(name.filter(|name| !found.contains(name)));
        }
        declared_variables(child, found);
    }
}
