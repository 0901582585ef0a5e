//! Building a request from data, which stays data wherever it is put.

use base64::prelude::{BASE64_STANDARD, Engine};
use jaq_json::Val;
use percent_encoding::percent_decode_str;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Url};

use super::Call;
use super::body::{encode_body, get_charset, get_media_type};
use super::url_encoding::{LONGEST_VALUE, encode, format_pairs};
use crate::fault::{Fault, Result, Standard};
use crate::json::{self, Inspect};
use crate::model::{Authentication, Credentials, Scheme, Semantics, Template};
use crate::read::{Piece, pieces};

pub(super) struct Request {
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) body: Option<Vec<u8>>,
    /// A retry in an instance of 0.1.0 must send what its first attempt did.
    semantics: Semantics,
}

fn invalid(cause: impl std::fmt::Display) -> Fault {
    Standard::Expression.fault(cause)
}

/// A URL without its password, and for messages without its query, which may hold a token.
pub(super) fn shown(url: &Url, with_query: bool) -> String {
    let end = if with_query { url::Position::AfterQuery } else { url::Position::AfterPath };
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..end])
}

pub(super) fn parse_method(method: &str) -> Result<Method> {
    Method::try_from(&*method.to_uppercase()).map_err(|_| invalid(format_args!("{method:?} is not an HTTP method")))
}

/// Without a value, an unsafe request could reach more than it was meant to, as `DELETE /users/` does.
fn requires_values(method: &Method, semantics: Semantics) -> bool {
    !method.is_safe() && semantics != Semantics::V1
}

fn build_missing_value_fault(parameter: &str, value_description: &str, method: &Method) -> Fault {
    invalid(format_args!("{parameter} is {value_description}, so the {method} request was not sent; give it a value"))
}

/// Fills a URI template. `value` gives each variable.
pub(super) fn expand<'a>(
    template: &str,
    method: &Method,
    semantics: Semantics,
    value: impl Fn(&str) -> Option<&'a Val>,
) -> Result<String> {
    let mut uri = String::new();
    for piece in pieces(template).map_err(invalid)? {
        match piece {
            Piece::Text(text) => uri += text,
            Piece::Variable(name) => match value(name).unwrap_or(&Val::Null) {
                nested @ (Val::Arr(_) | Val::Obj(_)) => {
                    return Err(invalid(format_args!("`{{{name}}}` is {}, which cannot go in a URI", nested.kind())));
                }
                Val::Null if requires_values(method, semantics) => {
                    return Err(build_missing_value_fault(&format!("`{{{name}}}`"), "missing or null", method));
                }
                empty if empty.str() == Some("") && requires_values(method, semantics) && !uri.contains('?') => {
                    return Err(build_missing_value_fault(&format!("`{{{name}}}`"), "empty", method));
                }
                // Encoded or not, these would climb out of the path.
                dots if matches!(dots.str(), Some("." | "..")) && !uri.contains('?') => {
                    return Err(invalid(format_args!("`{{{name}}}` is {dots}, which cannot go in a URI's path")));
                }
                scalar => uri += &encode(scalar.plain(LONGEST_VALUE)?),
            },
        }
    }
    Ok(uri)
}

pub(super) fn parse_url(uri: &str) -> Result<Url> {
    let url = Url::parse(uri).map_err(|cause| invalid(format_args!("the endpoint is not a valid URI: {cause}")))?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        other => Err(invalid(format_args!("the endpoint's scheme `{other}` is not supported; use http or https"))),
    }
}

impl Request {
    pub(super) fn new(mut url: Url, method: Method, semantics: Semantics) -> Result<Self> {
        let [name, password] = [Some(url.username()), url.password()]
            .map(|part| percent_decode_str(part.unwrap_or_default()).decode_utf8_lossy().into_owned());
        // Neither can fail for a URL with a host.
        let _ = (url.set_username(""), url.set_password(None));
        let mut request = Self { method, url, headers: HeaderMap::new(), body: None, semantics };
        if !name.is_empty() {
            request.set_header(
                "authorization",
                &json::text(format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}")))),
            )?;
        }
        Ok(request)
    }

    /// Rejects a value that would leave a parameter out of an unsafe request.
    pub(super) fn check_query_value(&self, parameter: &str, value: &Val) -> Result<()> {
        let description = match value {
            _ if !requires_values(&self.method, self.semantics) => return Ok(()),
            Val::Null => "null",
            Val::Arr(items) if items.is_empty() => "an empty list",
            Val::Arr(items) if items.contains(&Val::Null) => "a list with a null",
            _ => return Ok(()),
        };
        Err(build_missing_value_fault(parameter, description, &self.method))
    }

    /// A safe request leaves out a parameter that is null.
    pub(super) fn add_query(&mut self, name: &str, value: &Val) -> Result<()> {
        self.check_query_value(&format!("the query parameter `{name}`"), value)?;
        if matches!(value, Val::Null) {
            return Ok(());
        }
        let existing = self.url.query().filter(|query| !query.is_empty()).map(String::from);
        let pairs = format_pairs(name, value, |text| Ok(text.into()))?;
        let query = Vec::from_iter(existing.into_iter().chain(pairs)).join("&");
        self.url.set_query(Some(&query).filter(|query| !query.is_empty()).map(String::as_str));
        Ok(())
    }

    pub(super) fn set_header(&mut self, name: &str, value: &Val) -> Result<()> {
        let key =
            HeaderName::try_from(name).map_err(|_| invalid(format_args!("{name:?} is not a name for a header")))?;
        // A token that was read from a file or a command often ends in a line break.
        let value = HeaderValue::from_bytes(value.plain(LONGEST_VALUE)?.trim().as_bytes());
        let value = value.map_err(|_| {
            invalid(format_args!("the header `{name}` cannot hold a line break or a control character"))
        })?;
        self.headers.try_insert(key, value).map(drop).map_err(|_| invalid("there are too many headers"))
    }

    /// JSON, unless the request has another `Content-Type`.
    pub(super) fn set_body(&mut self, body: &Val, limit: usize) -> Result<()> {
        if !self.headers.contains_key(header::CONTENT_TYPE) {
            self.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let charset = get_charset(&self.headers).filter(|_| self.semantics != Semantics::V1);
        self.body = Some(encode_body(body, &get_media_type(&self.headers), charset.as_deref(), limit)?);
        Ok(())
    }
}

impl Call {
    pub(super) fn url(&mut self, uri: &Template, method: &Method) -> Result<Url> {
        let value = self.evaluate(uri)?;
        let text =
            value.str().ok_or_else(|| invalid(format_args!("the endpoint must be text, but is {}", value.kind())))?;
        match uri {
            Template::Literal(_) => {
                parse_url(&expand(text, method, self.get_semantics(), |name| self.frame.input.field(name))?)
            }
            _ => parse_url(text),
        }
    }

    pub(super) fn authenticate(
        &mut self,
        request: &mut Request,
        authentication: Option<&Authentication>,
    ) -> Result<()> {
        let Some(Authentication { scheme, credentials }) = authentication else { return Ok(()) };
        let (given, secret_name) = match credentials {
            Credentials::Inline(template) => (self.evaluate(template)?, None),
            Credentials::Secret(name) => (self.secrets.get(name)?, Some(name.clone())),
        };
        let part = |key| match given.field(key) {
            Some(value @ (Val::TStr(_) | Val::Num(_))) => Ok(value.plain(LONGEST_VALUE)?),
            _ => Err(Standard::Configuration.fault(format_args!("the credentials have no `{key}`"))),
        };
        let (scheme, parameter) = match (scheme, given.str()) {
            (Scheme::Bearer, Some(token)) => ("Bearer", token.to_owned()),
            (Scheme::Bearer, None) => ("Bearer", part("token")?),
            (Scheme::Basic, Some(pair)) => {
                let advice = "a secret for `basic` is NAME:PASSWORD, or JSON with `username` and `password`";
                let (_, password) = pair.split_once(':').ok_or_else(|| Standard::Configuration.fault(advice))?;
                self.secrets.record_derived(secret_name.as_deref().unwrap_or_default(), password);
                ("Basic", BASE64_STANDARD.encode(pair.trim_end_matches(['\r', '\n'])))
            }
            (Scheme::Basic, None) => {
                let pair = format!("{}:{}", part("username")?, part("password")?);
                if let Some(name) = self.secrets.record_sent(&pair).or(secret_name) {
                    self.secrets.record_derived(&name, &pair);
                }
                ("Basic", BASE64_STANDARD.encode(pair))
            }
        };
        self.secrets.record_sent(&parameter);
        request.set_header("authorization", &json::text(format!("{scheme} {parameter}")))
    }
}
