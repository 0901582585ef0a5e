//! Runtime expressions, in jq.

mod arithmetic;
mod conversions;
mod deletion;
mod library;
mod meter;
mod value;

use std::collections::HashSet;

use dormouse::Timestamp;
use dormouse::store::excerpt;
use jaq_core::compile::Undefined;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Filter, Vars};
use jaq_json::Val;
pub(crate) use meter::on_deep_stack;

use self::library::{Evaluation, Jq};
use self::value::Metered;
use crate::json::Inspect;
use crate::problem::suggestion;

/// The parser recurses, so this bounds its stack.
const LONGEST: usize = 16 << 10;
const QUOTED_BYTES: usize = 200;

pub(crate) struct Expression {
    pub(crate) source: String,
    /// The variables that it takes from outside, each with its `$`.
    pub(crate) variables: Vec<String>,
    pub(crate) uses_now: bool,
    filter: Filter<Jq>,
}

impl Expression {
    /// Call it [on a deep stack](on_deep_stack). `unknown` explains a variable that is not among `variables`.
    pub(crate) fn compile(source: &str, variables: &[&str], unknown: impl Fn(&str) -> String) -> Result<Self, String> {
        if source.len() > LONGEST {
            return Err(format!("the expression is longer than the limit of {} KiB", LONGEST >> 10));
        }
        let (arena, file, mut used) = (Arena::default(), || File { code: source, path: () }, HashSet::new());
        let parsed = load::parse(source, |parser| parser.term()).inspect(|term| library::names(term, &mut used));
        let variables: Vec<_> = variables.iter().copied().filter(|name| used.contains(name)).collect();
        let (definitions, functions) = library::select(&mut used);
        let modules = Loader::new(definitions).load(&arena, file()).map_err(|errors| syntax_error(source, &errors))?;
        if parsed.is_none() {
            return Err("modules are not supported in expressions".into());
        }
        let compiler = Compiler::default().with_funs(functions).with_global_vars(variables.iter().copied());
        let filter = compiler.compile(modules).map_err(|errors| {
            let explain = |(name, what): &(&str, Undefined)| undefined(name, what, &unknown);
            let mut causes: Vec<_> = errors.iter().flat_map(|(_, errors)| errors).take(8).map(explain).collect();
            causes.dedup();
            causes.join("; ")
        })?;
        let variables = variables.into_iter().map(String::from).collect();
        Ok(Self { source: source.into(), variables, uses_now: used.contains("now"), filter })
    }

    /// Its one result, or `null` if it has none. `variables` are the values of [`Expression::variables`].
    pub(crate) fn evaluate(&self, input: &Val, variables: &[Val], now: Timestamp) -> Result<Val, String> {
        let evaluate = || {
            let evaluation = Evaluation { lut: &self.filter.lut, now: now.as_micros() as f64 / 1e6 };
            let context = Ctx::<Jq>::new(evaluation, Vars::new(variables.iter().cloned().map(Metered::new)));
            let mut results = self.filter.id.run((context, Metered::new(input.clone()))).map(|result| {
                let thrown = |exception: jaq_core::Exn<_>| exception.get_err().ok().map(jaq_core::Error::into_val);
                result.map_err(thrown).map_err(|thrown: Option<Metered>| match thrown {
                    Some(error) => error.value.str().map_or_else(|| error.to_json(), String::from),
                    None => "it was broken off".into(),
                })
            });
            match (results.next().transpose()?, results.next().transpose()?) {
                (first, None) => Ok(first.map(|first| first.value).unwrap_or_default()),
                _ => Err("it gives more than one value; put it in [ ] to make a list of them".to_owned()),
            }
        };
        meter::run(evaluate).unwrap_or_else(|breach| Err(breach.to_string()))
    }

    /// Its source, short enough for a message.
    pub(crate) fn quoted(&self) -> String {
        format!("`{}`", excerpt(&Vec::from_iter(self.source.split_whitespace()).join(" "), QUOTED_BYTES))
    }
}

fn syntax_error(source: &str, errors: &load::Errors<&str, ()>) -> String {
    let (expected, found) = match errors.first().map(|(_, error)| error) {
        Some(load::Error::Lex(errors)) if !errors.is_empty() => (errors[0].0.as_str(), errors[0].1),
        Some(load::Error::Parse(errors)) if !errors.is_empty() => (errors[0].0.as_str(), errors[0].1),
        _ => return "modules are not supported in expressions".into(),
    };
    let place = if found.is_empty() { "at its end".into() } else { format!("at `{}`", excerpt(found, 30)) };
    let expected = if expected == "nothing" { "its end" } else { expected };
    format!("the expression `{}` is not valid jq: expected {expected} {place}", excerpt(source, QUOTED_BYTES))
}

fn undefined(name: &str, what: &Undefined, unknown: impl Fn(&str) -> String) -> String {
    if let Some((_, reason)) = library::WITHHELD.iter().find(|(names, _)| names.contains(&name)) {
        return format!("`{name}` is not supported: {reason}");
    }
    match what {
        Undefined::Var => unknown(name),
        Undefined::Filter(count) if library::public_names().any(|known| known == name) => {
            format!("jq's `{name}` does not take {count} arguments")
        }
        Undefined::Filter(_) => match suggestion(name, library::public_names()) {
            nearest if nearest.ends_with('?') => format!("jq has no function `{name}`{nearest}"),
            _ => format!("jq has no function `{name}`; a field is written `.{name}`, and text goes in double quotes"),
        },
        _ => format!("the {} `{name}` is not defined", what.as_str()),
    }
}
