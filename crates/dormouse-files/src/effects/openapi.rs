//! `call: openapi`, for OpenAPI 3 and Swagger 2.

use jaq_json::Val;
use reqwest::Url;

use super::body::{FORM, is_json};
use super::http::entries;
use super::request::{Request, expand, parse_method, parse_url};
use super::url_encoding::encode;
use super::{Call, Effect, Setback};
use crate::fault::{Fault, Result, Standard};
use crate::json::{self, Inspect};
use crate::model::{OpenApiCall, Semantics};
use crate::problem::suggestion;

const METHODS: [&str; 8] = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];
/// How many references may lead on to another.
const REFERENCES: usize = 16;

struct Operation<'a> {
    document: &'a Val,
    id: &'a str,
    method: &'a str,
    path: &'a str,
    /// What the operations of its path share.
    shared: &'a Val,
    own: &'a Val,
}

fn misconfigured(cause: impl std::fmt::Display) -> Fault {
    Standard::Configuration.fault(cause)
}

fn text<'a>(map: &'a Val, key: &str) -> Option<&'a str> {
    map.field(key)?.str()
}

fn list<'a>(map: &'a Val, key: &str) -> &'a [Val] {
    map.field(key).map(Inspect::items).unwrap_or_default()
}

fn resolve<'a>(document: &'a Val, mut value: &'a Val) -> Result<&'a Val> {
    for _ in 0..REFERENCES {
        let Some(reference) = text(value, "$ref") else { return Ok(value) };
        let step = |part: &'a Val, key: &str| part.field(&json::unescape(key));
        let found = reference.strip_prefix("#/").and_then(|pointer| pointer.split('/').try_fold(document, step));
        value = found.ok_or_else(|| {
            misconfigured(format_args!("`{reference}` is not in the document, and others are not supported"))
        })?;
    }
    Err(misconfigured("the document's references go round in a circle"))
}

impl Effect for OpenApiCall {
    async fn perform(&self, call: &mut Call) -> Result<Val, Setback> {
        let (id, arguments) = (call.evaluate(&self.operation)?, call.evaluate(&self.parameters)?);
        let (document, url) = call.document(&self.document).await?;
        let operation = Operation::find(&document, id.str().unwrap_or_default())?;
        let mut request =
            operation.request(url.as_ref(), &arguments, call.get_semantics(), call.runtime().limits.payload_bytes)?;
        call.authenticate(&mut request, self.authentication.as_deref())?;
        call.exchange(request, self.reply).await
    }
}

impl<'a> Operation<'a> {
    fn find(document: &'a Val, wanted: &str) -> Result<Self> {
        let mut known = Vec::new();
        for (path, item) in document.field("paths").into_iter().flat_map(Inspect::fields) {
            let shared = resolve(document, item).unwrap_or(item);
            for (method, own) in shared.fields().filter(|(method, _)| METHODS.contains(method)) {
                match text(own, "operationId") {
                    Some(id) if id == wanted => return Ok(Self { document, id, method, path, shared, own }),
                    other => known.extend(other),
                }
            }
        }
        Err(misconfigured(format_args!(
            "the OpenAPI document has no operation `{wanted}`{}",
            suggestion(wanted, known)
        )))
    }

    /// The URL that the operation's path is added to. `origin` is where the document came from.
    fn server(&self, origin: Option<&Url>) -> Result<String> {
        let document = self.document;
        let listed = [self.own, self.shared, document].into_iter().find_map(|level| list(level, "servers").first());
        let server = match (listed, text(document, "host"), text(document, "basePath").unwrap_or("/")) {
            (Some(server), ..) => {
                let fill = |url: String, (name, variable): (&str, &Val)| {
                    let default = variable.field("default").and_then(|default| default.plain(1024).ok());
                    url.replace(&format!("{{{name}}}"), &default.unwrap_or_default())
                };
                server
                    .field("variables")
                    .into_iter()
                    .flat_map(Inspect::fields)
                    .fold(text(server, "url").unwrap_or("/").into(), fill)
            }
            (None, Some(host), base) => {
                let schemes = Vec::from_iter(list(document, "schemes").iter().filter_map(Inspect::str));
                let offered = ["https", "http"].into_iter().find(|scheme| schemes.contains(scheme));
                format!("{}://{host}{base}", offered.or(origin.map(Url::scheme)).unwrap_or("https"))
            }
            (None, None, base) => base.into(),
        };
        let url = Url::options().base_url(origin).parse(&server);
        let url =
            url.map_err(|cause| misconfigured(format_args!("the document's server `{server}` is not a URL: {cause}")))?;
        Ok(url.as_str().trim_end_matches('/').into())
    }

    /// Its own come last, and replace the shared ones.
    fn parameters(&self) -> Result<Vec<&'a Val>> {
        let mut parameters: Vec<&Val> = Vec::new();
        for parameter in list(self.shared, "parameters").iter().chain(list(self.own, "parameters")) {
            let parameter = resolve(self.document, parameter)?;
            parameters.retain(|other| ["name", "in"].iter().any(|key| text(other, key) != text(parameter, key)));
            parameters.push(parameter);
        }
        Ok(parameters)
    }

    fn request(&self, origin: Option<&Url>, arguments: &Val, semantics: Semantics, limit: usize) -> Result<Request> {
        let mut left: Vec<_> = entries("parameters", arguments)?.collect();
        let refusal = |cause: String| Standard::Validation.fault(format_args!("operation `{}` {cause}", self.id));
        let parameters = self.parameters()?;
        let is_required = |parameter: &Val| match text(parameter, "in") {
            Some("path") => true,
            Some("body") => false,
            _ => parameter.field("required") == Some(&Val::Bool(true)),
        };
        let mut required_names = parameters.iter().filter(|it| is_required(it)).filter_map(|it| text(it, "name"));
        if let Some(name) = required_names.find(|name| matches!(arguments.field(name), None | Some(Val::Null))) {
            return Err(refusal(format!("needs the parameter `{name}`")));
        }
        let method = parse_method(self.method)?;
        let path = expand(self.path, &method, semantics, |name| arguments.field(name))?;
        let mut request = Request::new(parse_url(&format!("{}{path}", self.server(origin)?))?, method, semantics)?;
        let (mut body, mut form, mut cookies) = (None, Vec::new(), Vec::new());
        for parameter in &parameters {
            let (name, place) =
                (text(parameter, "name").unwrap_or_default(), text(parameter, "in").unwrap_or_default());
            left.retain(|(given, _)| *given != name);
            let Some(value) = arguments.field(name) else { continue };
            if place == "query" {
                request.check_query_value(&format!("the query parameter `{name}`"), value)?;
            }
            match place {
                _ if matches!(value, Val::Null) => {}
                "query" if matches!(value, Val::Obj(_)) => value.fields().try_for_each(|(key, field)| {
                    let is_deep = text(parameter, "style") == Some("deepObject");
                    request.add_query(&if is_deep { format!("{name}[{key}]") } else { key.into() }, field)
                })?,
                "query" => request.add_query(name, &self.joined(parameter, value, limit)?)?,
                "header" => request.set_header(name, &self.joined(parameter, value, limit)?)?,
                "cookie" => cookies.push(format!("{name}={}", encode(value.plain(limit)?))),
                "formData" => form.push((name, self.joined(parameter, value, limit)?)),
                "body" => body = Some(value.clone()),
                _ => {}
            }
        }
        if !cookies.is_empty() {
            request.set_header("cookie", &json::text(cookies.join("; ")))?;
        }

        let described = self.own.field("requestBody").map(|body| resolve(self.document, body)).transpose()?;
        let takes_body =
            described.is_some() || parameters.iter().any(|parameter| text(parameter, "in") == Some("body"));
        match left[..] {
            [] => {}
            [("body", whole)] if takes_body && body.is_none() => body = Some(whole.clone()),
            _ if takes_body && body.is_none() => {
                body = Some(json::object(left.iter().map(|(key, value)| (*key, (*value).clone()))))
            }
            [(unknown, _), ..] => {
                let advice = suggestion(unknown, parameters.iter().filter_map(|parameter| text(parameter, "name")));
                return Err(refusal(format!("has no parameter `{unknown}`{advice}")));
            }
        }
        let kinds = described
            .and_then(|body| body.field("content"))
            .into_iter()
            .flat_map(Inspect::fields)
            .map(|(kind, _)| kind);
        let mut kind = kinds.filter(|kind| !kind.contains('*')).min_by_key(|kind| (!is_json(kind), *kind != FORM));
        if !form.is_empty() {
            (body, kind) = (Some(json::object(form)), Some(FORM));
        }
        if let Some(body) = body {
            kind.into_iter().try_for_each(|kind| request.set_header("content-type", &json::text(kind)))?;
            request.set_body(&body, limit)?;
        }
        Ok(request)
    }

    /// A list as one text, unless the parameter is to be repeated for each item.
    fn joined(&self, parameter: &Val, value: &Val, limit: usize) -> Result<Val> {
        let is_swagger = self.document.field("swagger").is_some();
        let is_exploded =
            parameter.field("explode") != Some(&Val::Bool(false)) && text(parameter, "in") != Some("header");
        let separator = match text(parameter, "collectionFormat").or(text(parameter, "style")) {
            _ if !matches!(value, Val::Arr(_)) => return Ok(value.clone()),
            Some("ssv" | "spaceDelimited") => " ",
            Some("pipes" | "pipeDelimited") => "|",
            Some("tsv") => "\t",
            Some("multi") => return Ok(value.clone()),
            _ if is_exploded && !is_swagger => return Ok(value.clone()),
            _ => ",",
        };
        let items = value.items().iter().map(|item| item.plain(limit)).collect::<Result<Vec<_>, _>>()?;
        Ok(json::text(items.join(separator)))
    }
}
