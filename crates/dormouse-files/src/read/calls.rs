//! `call`, with endpoints and authentication.

use std::sync::Arc;

use super::Reader;
use super::expressions::enclosed;
use crate::json::Inspect;
use crate::model::{
    Action, Authentication, Credentials, Endpoint, HttpCall, OpenApiCall, Reply, ReplyForm, Scheme, Template,
};
use crate::yaml::Node;

const UNSUPPORTED_CALLS: [&str; 4] = ["asyncapi", "grpc", "mcp", "a2a"];
const SCHEMES: [&str; 5] = ["basic", "bearer", "digest", "oauth2", "oidc"];
const METHODS: [&str; 9] = ["get", "post", "put", "patch", "delete", "head", "options", "trace", "query"];
const FORMS: [(&str, ReplyForm); 3] =
    [("content", ReplyForm::Content), ("raw", ReplyForm::Raw), ("response", ReplyForm::Response)];

pub(super) fn is_reserved(name: &str) -> bool {
    UNSUPPORTED_CALLS.contains(&name) || ["http", "openapi"].contains(&name)
}

/// A part of a URI template.
pub(crate) enum Piece<'a> {
    Text(&'a str),
    Variable(&'a str),
}

pub(crate) fn pieces(template: &str) -> Result<Vec<Piece<'_>>, String> {
    let mut parts = template.split('{');
    let mut pieces = Vec::from_iter(parts.next().map(Piece::Text));
    for part in parts {
        let (name, rest) = part.split_once('}').ok_or("the URI has a `{` that is not closed")?;
        if name.is_empty() || name.starts_with(['+', '#', '.', '/', ';', '?', '&']) {
            return Err(format!(
                "`{{{name}}}` is not supported in a URI; write {{name}}, or make the URI an expression"
            ));
        }
        pieces.extend([Piece::Variable(name), Piece::Text(rest)]);
    }
    Ok(pieces)
}

impl Reader {
    pub(super) fn call(&mut self, task: &Node, node: &Node) -> Option<Action> {
        let name = self.text(node)?;
        let refusal = match name {
            "http" => return self.required(task, "with").and_then(|with| self.http(with)),
            "openapi" => return self.required(task, "with").and_then(|with| self.openapi(with)),
            _ if UNSUPPORTED_CALLS.contains(&name) => format!("`call: {name}` is not supported"),
            _ if name.contains(['@', ':']) && !self.components.functions.contains_key(name) => {
                "functions from catalogs are not supported; define it under `use.functions`".into()
            }
            _ if is_reserved(&name.to_lowercase()) && !self.components.functions.contains_key(name) => {
                format!("there is no function `{name}`; did you mean `{}`?", name.to_lowercase())
            }
            _ => {
                let arguments = task.get("with").map(|with| self.map_template(Some(with)));
                self.component(node, "functions", |components| &components.functions)?;
                return Some(Action::Function { name: name.into(), arguments });
            }
        };
        self.error(node, refusal);
        None
    }

    fn http(&mut self, node: &Node) -> Option<Action> {
        self.map(node, "an HTTP call", &["method", "endpoint", "headers", "body", "query", "output", "redirect"])?;
        let method = self.required(node, "method").map(|method| self.method(method));
        let endpoint = self.required(node, "endpoint").and_then(|endpoint| self.endpoint(endpoint, false));
        let headers = self.with_secrets(|reader| reader.map_template(node.get("headers")));
        for header in
            node.get("headers").iter().filter(|headers| headers.is_map()).flat_map(|headers| &*headers.children)
        {
            if reqwest::header::HeaderName::try_from(&*header.key).is_err() {
                self.findings.error(header.key_at, format!("`{}` is not a valid name for a header", header.key));
            }
        }
        let (query, body) = (self.map_template(node.get("query")), self.optional_template(node.get("body")));
        let reply = self.reply(node);
        Some(Action::Http(Arc::new(HttpCall { method: method?, endpoint: endpoint?, headers, query, body, reply })))
    }

    fn method(&mut self, node: &Node) -> Template {
        if let Some(method) = node.value.str().filter(|text| enclosed(text).is_none()) {
            if reqwest::Method::try_from(method).is_err() {
                self.error(node, format!("`{method}` is not an HTTP method"));
            } else if !METHODS.contains(&&*method.to_lowercase()) {
                let advice = crate::problem::suggestion(method, METHODS);
                self.findings.warning(node.at, format!("`{method}` is not a usual HTTP method{advice}"));
            }
        }
        self.text_template(node)
    }

    fn openapi(&mut self, node: &Node) -> Option<Action> {
        let keys = ["document", "operationId", "parameters", "authentication", "output", "redirect"];
        self.map(node, "an OpenAPI call", &keys)?;
        let document = self.required(node, "document").and_then(|document| self.resource(document));
        let operation = self.required(node, "operationId").map(|operation| self.text_template(operation));
        let parameters = self.map_template(node.get("parameters"));
        let authentication = node.get("authentication").and_then(|node| self.authentication(node));
        let reply = self.reply(node);
        let call = OpenApiCall { document: document?, operation: operation?, parameters, authentication, reply };
        Some(Action::OpenApi(Arc::new(call)))
    }

    fn reply(&mut self, node: &Node) -> Reply {
        let form = self.choice(node.get("output"), &FORMS).unwrap_or_default();
        Reply { form, redirects: self.flag(node.get("redirect")).unwrap_or(false) }
    }

    pub(super) fn resource(&mut self, node: &Node) -> Option<Endpoint> {
        self.map(node, &format!("`{}`", node.key), &["endpoint", "name"])?;
        self.required(node, "endpoint").and_then(|endpoint| self.endpoint(endpoint, true))
    }

    fn endpoint(&mut self, node: &Node, may_be_file: bool) -> Option<Endpoint> {
        if !node.is_map() {
            return Some(Endpoint { uri: self.uri(node, may_be_file)?, authentication: None });
        }
        self.map(node, "an endpoint", &["uri", "authentication"]);
        let authentication = node.get("authentication").and_then(|node| self.authentication(node));
        Some(Endpoint { uri: self.required(node, "uri").and_then(|uri| self.uri(uri, may_be_file))?, authentication })
    }

    fn uri(&mut self, node: &Node, may_be_file: bool) -> Option<Template> {
        let text = self.text(node)?;
        if enclosed(text).is_some() {
            return Some(self.template(node));
        }
        let checked = pieces(text).and_then(|pieces| {
            for piece in pieces.iter().filter(|_| !text.contains("${")) {
                if let Piece::Variable(name) = piece && name.contains(['.', '$', '[', ' ']) {
                    let cause = format!("`{{{name}}}` is empty unless the input has a field of just that name");
                    self.findings.warning(node.at, format!("{cause}; for anything else, make the URI an expression"));
                }
            }
            let is_web = ["http://", "https://"].iter().any(|scheme| text.to_lowercase().starts_with(scheme));
            let is_file = may_be_file && (text.starts_with("file:") || !text.contains("://"));
            match (is_web, is_file, pieces.len()) {
                _ if text.contains("${") => Err(r#"an expression must be the whole URI; write ${ "https://host/\(.id)" }, or use {id}"#.into()),
                (true, _, 1) => url::Url::parse(text).map(drop).map_err(|cause| format!("this is not a valid URI: {cause}")),
                (true, ..) | (_, true, 1) => Ok(()),
                (_, true, _) => Err("a variable in a file's path is not supported".into()),
                _ => Err("a URI that does not begin with http:// or https:// is not supported; to take it all from data, write ${ .url }".into()),
            }
        });
        checked.map_err(|cause| self.error(node, cause)).ok().map(|()| Template::Literal(node.value.clone()))
    }

    fn authentication(&mut self, node: &Node) -> Option<Arc<Authentication>> {
        let name = match node.get("use") {
            Some(name) => self.map(node, "an authentication that has `use`", &["use"]).map(|()| name),
            None => node.value.str().map(|_| node),
        };
        match name {
            Some(name) => self.component(name, "authentications", |components| &components.authentications)?,
            None => self.authentication_policy(node),
        }
    }

    pub(super) fn authentication_policy(&mut self, node: &Node) -> Option<Arc<Authentication>> {
        self.map(node, "an authentication", &SCHEMES)?;
        let chosen = self.one_of(node, &SCHEMES)?;
        let (scheme, keys): (_, &[&str]) = match &*chosen.key {
            "basic" => (Scheme::Basic, &["username", "password"]),
            "bearer" => (Scheme::Bearer, &["token"]),
            other => {
                let refusal = format!("`{other}` authentication is not supported; `basic` and `bearer` are");
                self.findings.error(chosen.key_at, refusal);
                return None;
            }
        };
        let credentials = if let Some(secret) = chosen.get("use") {
            self.map(chosen, "credentials that have `use`", &["use"]);
            let name = self.text(secret)?;
            self.check_secret(secret, name);
            Credentials::Secret(name.into())
        } else {
            self.map(chosen, &format!("`{}`", chosen.key), &[keys, &["use"]].concat())?;
            for key in keys {
                self.required(chosen, key);
            }
            Credentials::Inline(self.with_secrets(|reader| reader.template(chosen)))
        };
        Some(Arc::new(Authentication { scheme, credentials }))
    }
}
