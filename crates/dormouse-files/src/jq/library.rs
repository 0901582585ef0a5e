//! jq's standard library, less whatever reads the environment, stops the process or escapes the meter.

use std::collections::HashSet;
use std::sync::LazyLock;

use jaq_core::data::{HasLut, JustLut};
use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern, Term};
use jaq_core::load::{Arena, File, Loader};
use jaq_core::native::{Fun, bome, run, unary, v};
use jaq_core::path::Part;
use jaq_core::{Compiler, Ctx, DataT, Filter, Lut, Vars};
use jaq_json::{Num, Val};

use super::value::{Metered, Outcome, describe, error, len};
use super::{deletion, meter};
use crate::json::{self, Inspect};

/// Functions that an expression must not have, and why.
pub(super) const WITHHELD: [(&[&str], &str); 4] = [
    (&["env", "$ENV", "localtime", "strflocaltime"], "expressions cannot read the environment; declare a secret"),
    (&["halt", "halt_error"], "expressions cannot stop the process; use `error`, or a `raise` task"),
    (&["input", "inputs", "debug", "stderr", "debug_empty", "stderr_empty"], "expressions have no streams"),
    (&["jn", "yn"], "its running time has no bound"),
];
/// jaq's definitions that are functions here. It makes the first two by dividing by zero.
const REPLACED: [&str; 4] = ["nan", "infinite", "delpaths", "tonumber"];
/// jaq's own, which are kept under another name so that the meter can come before them.
const RENAMED: [(&str, &str); 3] = [("matches", "_matches"), ("split_matches", "_split_matches"), ("split_", "_split")];
/// jaq's other definitions build on these, so they come first.
const METERED_REGEX: &str = "
    def matches($re; $flags): _search($re) | _matches($re; $flags // \"\");
    def split_matches($re; $flags): _search($re) | _split_matches($re; $flags // \"\");
    def split_($re; $flags): _search($re) | _split($re; $flags // \"\");";

pub(super) struct Jq;

#[derive(Clone)]
pub(super) struct Evaluation<'a> {
    pub(super) lut: &'a Lut<Jq>,
    /// In seconds.
    pub(super) now: f64,
}

impl DataT for Jq {
    type V<'a> = Metered;
    type Data<'a> = Evaluation<'a>;
}

impl<'a> HasLut<'a, Jq> for Evaluation<'a> {
    /// jaq calls this for each term that it runs.
    fn lut(&self) -> &'a Lut<Jq> {
        meter::step();
        self.lut
    }
}

fn is_withheld(name: &str) -> bool {
    WITHHELD.iter().any(|(names, _)| names.contains(&name))
}

/// Each definition with the names that it uses. A later one hides an earlier one, and uses only earlier ones.
static DEFINITIONS: LazyLock<Vec<(Def, HashSet<&str>)>> = LazyLock::new(|| {
    let parse = |text| jaq_core::load::parse(text, |parser| parser.defs()).expect("the library is valid jq");
    let jaqs = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    let jaqs = jaqs.filter(|def| !is_withheld(def.name) && !REPLACED.contains(&def.name));
    let with_names = |def: Def| {
        let mut used = HashSet::new();
        names(&def.body, &mut used);
        (def, used)
    };
    parse(METERED_REGEX).into_iter().chain(jaqs).chain(parse(include_str!("builtins.jq"))).map(with_names).collect()
});

/// The definitions and functions that `used` leads to, which grows to name them all. Compiling the whole library for
/// each expression would take far longer than running it.
pub(super) fn select<'s>(used: &mut HashSet<&'s str>) -> (Vec<Def<&'s str>>, Vec<Fun<Jq>>) {
    let mut definitions = Vec::new();
    if used.iter().all(|name| name.starts_with('$')) {
        return (definitions, Vec::new());
    }
    for (definition, uses) in DEFINITIONS.iter().rev() {
        if used.contains(definition.name) {
            used.extend(uses);
            definitions.push(definition.clone());
        }
    }
    definitions.reverse();
    (definitions, functions().filter(|(name, ..)| used.contains(name)).collect())
}

pub(super) fn public_names() -> impl Iterator<Item = &'static str> {
    let defined = DEFINITIONS.iter().map(|(definition, _)| definition.name);
    functions().map(|(name, ..)| name).chain(defined).filter(|name| !name.starts_with('_'))
}

fn functions() -> impl Iterator<Item = Fun<Jq>> {
    let own: [jaq_core::native::Filter<jaq_core::RunPtr<Jq>>; 13] = [
        ("now", v(0), |cv| bome(Ok(cv.0.data().now.into()))),
        ("nan", v(0), |_| bome(Ok(f64::NAN.into()))),
        ("infinite", v(0), |_| bome(Ok(f64::INFINITY.into()))),
        ("tojson", v(0), |cv| bome(Ok(Metered::new(json::text(cv.1.to_json()))))),
        ("fromjson", v(0), |cv| bome(from_json(&cv.1.value))),
        ("tonumber", v(0), |cv| bome(to_number(cv.1))),
        ("delpaths", v(1), |cv| unary(cv, deletion::delete)),
        ("length", v(0), |cv| bome(of_jaq(0, cv.1, Metered::new(Val::Null)))),
        ("has", v(1), |cv| unary(cv, |value, key| of_jaq(1, value, key))),
        ("contains", v(1), |cv| unary(cv, |value, part| of_jaq(2, value, part))),
        ("indices", v(1), |cv| unary(cv, |value, part| of_jaq(3, value, part))),
        ("bsearch", v(1), |cv| unary(cv, |value, item| of_jaq(4, value, item))),
        ("_search", v(1), |cv| {
            unary(cv, |text, pattern| {
                meter::steps(64 + (len(&text.value) + 64).saturating_mul(len(&pattern.value) + 8) / 32);
                Ok(text)
            })
        }),
    ];
    let rename = |(name, arguments, native): Fun<Jq>| -> Fun<Jq> {
        (RENAMED.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| *new), arguments, native)
    };
    let jaqs = jaq_core::funs().chain(jaq_std::funs()).filter(|(name, ..)| !is_withheld(name) && *name != "now");
    own.into_iter().map(run::<Jq>).chain(jaqs.map(rename))
}

fn from_json(text: &Val) -> Outcome {
    let text = text.str().ok_or_else(|| error(format_args!("cannot parse {} as JSON", text.kind())))?;
    meter::steps(text.len() / 8);
    meter::allocate(text.len() * 16);
    let value = json::parse(text).map_err(|cause| error(format_args!("the text is not JSON: {cause}")))?;
    Ok(Metered::wrapped(value, json::depth(text) as u16))
}

/// It keeps every digit, and takes a sign, spaces and leading zeros.
fn to_number(input: Metered) -> Outcome {
    if let Val::Num(_) = input.value {
        return Ok(input);
    }
    let text = input.value.str().unwrap_or_default().trim();
    meter::steps(len(&input.value) / 8);
    let float = text.parse::<f64>().ok().filter(|float| float.is_finite());
    let float = float.ok_or_else(|| error(format_args!("{} is not a number", describe(&input.value))))?;
    let exact = json::parse(text).ok().or_else(|| Num::from_str_radix(text, 10).map(Val::Num));
    Ok(Metered::new(exact.unwrap_or_else(|| json::number(float))))
}

/// Calls one of the functions that jaq has only for its own type of value.
fn of_jaq(which: usize, input: Metered, argument: Metered) -> Outcome {
    const CALLS: [&str; 5] = ["length", "has($x)", "contains($x)", "indices($x)", "bsearch($x)"];
    static FILTERS: LazyLock<[Filter<JustLut<Val>>; 5]> = LazyLock::new(|| {
        CALLS.map(|code| {
            let arena = Arena::default();
            let modules = Loader::new([]).load(&arena, File { code, path: () }).ok();
            let compiler = Compiler::default().with_funs(jaq_json::funs()).with_global_vars(["$x"]);
            modules.and_then(|modules| compiler.compile(modules).ok()).expect("jaq has this function")
        })
    });
    meter::walk(&argument.value);
    match (CALLS[which], &input.value) {
        ("contains($x)" | "indices($x)", Val::TStr(text)) => meter::steps(text.len() / 8),
        ("contains($x)" | "indices($x)", whole) => (0..len(&argument.value).clamp(1, 1 << 16)).for_each(|_| {
            meter::walk(whole);
        }),
        (_, Val::TStr(text)) => meter::steps(text.len() / 256),
        _ => {}
    }
    let (filter, kinds) = (&FILTERS[which], (input.value.kind(), argument.value.kind()));
    let context = Ctx::<JustLut<Val>>::new(&filter.lut, Vars::new([argument.value]));
    let refusal = || error(format_args!("cannot use `{}` on {}", CALLS[which].replace("$x", kinds.1), kinds.0));
    let result = filter.id.run((context, input.value)).next().and_then(Result::ok).ok_or_else(refusal)?;
    meter::allocate(super::value::bytes(&result));
    Ok(Metered::wrapped(result, 1))
}

/// Collects the functions and variables that a term names.
pub(super) fn names<'s>(term: &Term<&'s str>, found: &mut HashSet<&'s str>) {
    let mut inner: Vec<&Term<&str>> = Vec::new();
    match term {
        Term::Id | Term::Recurse | Term::Num(_) | Term::Break(_) => {}
        Term::Var(name) => drop(found.insert(name)),
        Term::Call(name, arguments) => {
            found.insert(name);
            inner.extend(arguments);
        }
        Term::Str(format, parts) => {
            found.extend(format);
            inner
                .extend(parts.iter().filter_map(|part| if let StrPart::Term(term) = part { Some(term) } else { None }));
        }
        Term::Arr(items) => inner.extend(items.as_deref()),
        Term::Obj(entries) => inner.extend(entries.iter().flat_map(|(key, value)| [key].into_iter().chain(value))),
        Term::Neg(term) | Term::Label(_, term) => inner.push(term),
        Term::BinOp(left, operator, right) => {
            inner.extend([&**left, right]);
            if let BinaryOp::Pipe(Some(pattern)) = operator {
                keys(pattern, &mut inner);
            }
        }
        Term::Fold(_, source, pattern, arguments) => {
            inner.extend(arguments.iter().chain([&**source]));
            keys(pattern, &mut inner);
        }
        Term::TryCatch(body, handler) => inner.extend([&**body].into_iter().chain(handler.as_deref())),
        Term::IfThenElse(branches, otherwise) => {
            inner.extend(branches.iter().flat_map(|(condition, then)| [condition, then]).chain(otherwise.as_deref()));
        }
        Term::Def(definitions, body) => inner.extend(definitions.iter().map(|def| &def.body).chain([&**body])),
        Term::Path(base, path) => {
            inner.push(base);
            for (part, _) in &path.0 {
                match part {
                    Part::Index(index) => inner.push(index),
                    Part::Range(from, to) => inner.extend(from.iter().chain(to)),
                }
            }
        }
    }
    inner.into_iter().for_each(|term| names(term, found));
}

fn keys<'t, 's>(pattern: &'t Pattern<&'s str>, terms: &mut Vec<&'t Term<&'s str>>) {
    match pattern {
        Pattern::Var(_) => {}
        Pattern::Arr(items) => items.iter().for_each(|item| keys(item, terms)),
        Pattern::Obj(entries) => entries.iter().for_each(|(key, value)| {
            terms.push(key);
            keys(value, terms);
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jq::Expression;

    #[test]
    fn each_definition_compiles_with_what_is_selected_for_it() {
        for (definition, _) in &*DEFINITIONS {
            let arguments = vec!["."; definition.args.len()].join("; ");
            let call = format!("{}({arguments})", definition.name).replace("()", "");
            assert_eq!(Expression::compile(&call, &[], str::to_owned).err(), None, "{call}");
        }
    }
}
