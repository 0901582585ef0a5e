//! The OpenAPI description, which the handlers' attributes and types generate.

use std::sync::Arc;

use axum::http::Method;
use axum::{Extension, Json};
use dormouse::store::Name;
use utoipa::openapi::path::{Operation, Parameter, ParameterIn, PathItem};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Info, OpenApi, Ref, RefOr, ResponseBuilder, Schema, SecurityRequirement, Server};
use utoipa::{PartialSchema, ToSchema};

use crate::web::problem::{self, Problem, Result};
use crate::web::request::{Base, Query};

/// This description.
#[utoipa::path(get, path = "/openapi.json", tag = "system", operation_id = "describe_api",
    responses((status = 200, description = "An OpenAPI 3.1 document", body = Object)))]
pub(super) async fn describe(Extension(description): Extension<Arc<OpenApi>>, Base(base): Base) -> Json<OpenApi> {
    let mut description = OpenApi::clone(&description);
    description.servers = Some(vec![Server::new(if base.is_empty() { "/".into() } else { base })]);
    Json(description)
}

/// Adds what all operations have in common.
pub(super) fn complete(mut description: OpenApi) -> OpenApi {
    description.info = Info::new("Dormouse", env!("CARGO_PKG_VERSION"));
    description.info.description = Some("Start, find, explain and steer durable workflows.".into());
    description.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    let components = description.components.get_or_insert_default();
    components.add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    components.schemas.insert(Problem::name().into(), Problem::schema());

    let content = Content::new(Some(Ref::from_schema_name(Problem::name())));
    for PathItem { get, put, post, patch, delete, .. } in description.paths.paths.values_mut() {
        for operation in [get, put, post, patch, delete].into_iter().flatten() {
            for (status, meaning) in [("4XX", "It was refused, and nothing changed"), ("5XX", "It failed")] {
                let response =
                    ResponseBuilder::new().description(meaning).content(problem::MEDIA_TYPE, content.clone());
                operation.responses.responses.insert(status.into(), response.build().into());
            }
        }
    }
    description
}

/// To overlook a mistyped filter would widen a bulk command.
pub(super) fn check_query(description: &OpenApi, route: &str, method: &Method, query: &Query) -> Result<()> {
    let Some(operation) = description.paths.paths.get(route).and_then(|item| operation(item, method)) else {
        return Ok(());
    };
    let declared = || {
        operation.parameters.iter().flatten().filter_map(|known| match known {
            RefOr::T(known) if known.parameter_in == ParameterIn::Query => Some(known),
            _ => None,
        })
    };
    for (name, _) in &query.0 {
        let cause = match declared().find(|known| known.name == *name) {
            Some(known) if repeats(known) || query.all(name).count() == 1 => continue,
            Some(_) => "it is given twice, and takes one value".to_owned(),
            // It stands in for a name that cannot be written in a path.
            None if name == "id" && route.contains('{') => continue,
            None if declared().next().is_none() => "this request takes no parameters".to_owned(),
            None => {
                let names = Vec::from_iter(declared().map(|known| known.name.as_str()));
                let suggestion = Name::suggest(name, names.iter().copied());
                format!("there is no such parameter; {suggestion}use one of: {}", names.join(", "))
            }
        };
        return Err(Problem::invalid(name, cause));
    }
    Ok(())
}

fn operation<'a>(item: &'a PathItem, method: &Method) -> Option<&'a Operation> {
    match *method {
        Method::GET | Method::HEAD => item.get.as_ref(),
        Method::POST => item.post.as_ref(),
        Method::PUT => item.put.as_ref(),
        Method::PATCH => item.patch.as_ref(),
        Method::DELETE => item.delete.as_ref(),
        _ => None,
    }
}

fn repeats(parameter: &Parameter) -> bool {
    matches!(parameter.schema, Some(RefOr::T(Schema::Array(_))))
}
