//! `run`.

use std::sync::Arc;

use jaq_json::Val;

use super::Reader;
use super::expressions::embeds_expression;
use crate::json::{self, Inspect};
use crate::model::{Action, Returns, Shell, Subflow, Template};
use crate::yaml::Node;

const PROCESSES: [&str; 4] = ["shell", "workflow", "container", "script"];
const RETURNS: [(&str, Returns); 5] = [
    ("stdout", Returns::Stdout),
    ("stderr", Returns::Stderr),
    ("code", Returns::Code),
    ("all", Returns::All),
    ("none", Returns::None),
];

/// Whether a command is one program with plain words, after which arguments can only be more of its arguments.
fn is_plain(command: &str) -> bool {
    let program = command.split(' ').next().unwrap_or_default();
    let is_plain = |c: char| c.is_alphanumeric() || " _-./:,+%=@".contains(c);
    command.chars().all(is_plain) && !program.contains('=') && program != "eval"
}

impl Reader {
    pub(super) fn run(&mut self, node: &Node) -> Option<Action> {
        self.map(node, "`run`", &[&PROCESSES[..], &["await", "return"]].concat())?;
        let is_awaited = self.flag(node.get("await")).unwrap_or(true);
        let returns = self.choice(node.get("return"), &RETURNS).unwrap_or_default();
        let process = self.one_of(node, &PROCESSES)?;
        match &*process.key {
            "shell" => self.shell(process, is_awaited, returns),
            "workflow" => {
                if let Some(node) = node.get("return").filter(|_| !matches!(returns, Returns::Stdout | Returns::None)) {
                    self.error(node, "that is not supported for a workflow, which has only its output");
                }
                self.subflow(process, is_awaited, returns)
            }
            other => {
                self.findings.error(process.key_at, format!("running a {other} is not supported; use `shell`"));
                None
            }
        }
    }

    fn shell(&mut self, node: &Node, is_awaited: bool, returns: Returns) -> Option<Action> {
        self.map(node, "`shell`", &["command", "arguments", "environment", "stdin"])?;
        self.has_shell_tasks = true;
        let arguments = node.get("arguments").map(|arguments| self.read_arguments(arguments));
        let (environment, stdin) = self.with_secrets(|reader| {
            (
                reader.map_template(node.get("environment")),
                node.get("stdin").map(|stdin| reader.expression_or_text(stdin)),
            )
        });
        let written = self.required(node, "command")?;
        // YAML takes the programs `true` and `false` for booleans.
        let mut command =
            if let Val::Bool(flag) = written.value { flag.to_string() } else { self.text(written)?.to_owned() };
        if embeds_expression(&command) {
            let refusal = "an expression in a shell `command` is refused, since data must not become code; pass the \
                value in `arguments` (as \"$1\"), `environment` or `stdin`";
            self.error(written, refusal);
        } else if command.trim().is_empty() || command.contains('\0') {
            self.error(written, "a `command` can be neither empty nor hold a NUL");
        } else if arguments.is_some() && is_plain(command.trim()) {
            command = format!("{} \"$@\"", command.trim());
        } else if arguments.is_some() && !command.contains('$') {
            self.findings
                .warning(written.at, "the command does not use its `arguments`; they are \"$1\", \"$2\" and \"$@\"");
        }
        let arguments = arguments.unwrap_or_default();
        Some(Action::Shell(Arc::new(Shell { command, arguments, environment, stdin, is_awaited, returns })))
    }

    fn read_arguments(&mut self, node: &Node) -> Template {
        // Up to DSL 1.0.2 they are a map.
        let is_map = node.is_map() && self.dsl_patch <= 2;
        if !is_map && node.value.str().and_then(super::expressions::enclosed).is_none() {
            self.items(node);
        }
        for entry in node.children.iter().filter(|entry| is_map && embeds_expression(&entry.key)) {
            let message = "an expression in the name of an argument is not supported; write `arguments` as a list";
            self.findings.error(entry.key_at, message);
        }
        if !is_map {
            return self.template(node);
        }
        // An entry that is written with no value is a flag.
        let read_entry = |entry: &Node| match entry.value {
            Val::Null => Template::Literal(json::text(&*entry.key)),
            _ => Template::Assignment(entry.key.to_string(), Box::new(self.template(entry))),
        };
        Template::List(node.children.iter().map(read_entry).collect())
    }

    fn subflow(&mut self, node: &Node, is_awaited: bool, returns: Returns) -> Option<Action> {
        self.map(node, "`workflow`", &["namespace", "name", "version", "input"])?;
        let [namespace, name] =
            ["namespace", "name"].map(|key| self.required(node, key).and_then(|node| self.label(node)));
        let version = node.get("version").filter(|version| version.value.str() != Some("latest"));
        let version = version.and_then(|version| self.version(version));
        let input: Option<Template> = self.optional_template(node.get("input"));
        Some(Action::Workflow(Arc::new(Subflow {
            namespace: namespace?,
            name: name?,
            version,
            input,
            is_awaited,
            returns,
        })))
    }
}
