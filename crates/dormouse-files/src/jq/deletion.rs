//! `delpaths`, and so `del`. jaq deletes one path after another, which shifts the places that the later ones name, and
//! takes a pass over a list for each.

use std::collections::HashMap;
use std::ops::Range;

use jaq_core::Error;
use jaq_json::Val;
use jaq_std::ValT;

use super::meter;
use super::value::{Metered, Outcome, bytes, error};
use crate::json::Inspect;

type Path<'a> = &'a [Val];

pub(super) fn delete(whole: Metered, paths: Metered) -> Outcome {
    let is_list = |value: &Val| matches!(value, Val::Arr(_));
    if !is_list(&paths.value) || !paths.value.items().iter().all(is_list) {
        return Err(error("`delpaths` takes a list of paths, each of which is a list"));
    }
    meter::walk(&paths.value);
    let rest = without(&whole.value, &Vec::from_iter(paths.value.items().iter().map(Inspect::items)))?;
    Ok(Metered::wrapped(rest.unwrap_or_default(), whole.wraps()))
}

/// `None` if the value itself is to go.
fn without(value: &Val, paths: &[Path]) -> Result<Option<Val>, Error<Metered>> {
    if paths.iter().any(|path| path.is_empty()) {
        return Ok(None);
    }
    let mut onward = HashMap::<usize, Vec<Path>>::new();
    for path in paths {
        let (places, rest) = first_step(value, path)?;
        meter::steps(places.len());
        meter::allocate(places.len() * size_of::<Path>());
        places.for_each(|place| onward.entry(place).or_default().push(rest));
    }
    if onward.is_empty() {
        return Ok(Some(value.clone()));
    }
    meter::step();
    meter::allocate(bytes(value));
    let keep = |place, part: &Val| without(part, onward.get(&place).map_or(&[], Vec::as_slice)).transpose();
    let rest = match value {
        Val::Obj(fields) => {
            let fields = fields.iter().enumerate();
            let kept =
                fields.filter_map(|(place, (key, field))| Some(keep(place, field)?.map(|field| (key.clone(), field))));
            kept.collect::<Result<_, _>>().map(Val::obj)
        }
        _ => value.items().iter().enumerate().filter_map(|(place, item)| keep(place, item)).collect(),
    };
    rest.map(Some)
}

/// The places in `value` that a path leads to, and the path from there on.
fn first_step<'a>(value: &Val, mut path: Path<'a>) -> Result<(Range<usize>, Path<'a>), Error<Metered>> {
    let mut window = 0..value.items().len();
    while let [key, rest @ ..] = path {
        // Counted from the end if it is negative.
        let place = |index: f64| index.floor() + if index < 0.0 { window.end } else { window.start } as f64;
        let only = |place: Option<usize>| Ok((place.map_or(0..0, |place| place..place + 1), rest));
        match (value, key, key.as_f64().map(place)) {
            (Val::Null, ..) => return only(None),
            (Val::Obj(fields), Val::TStr(_), _) => return only(fields.get_index_of(key)),
            (Val::Arr(_), _, Some(place)) => {
                return only((place >= 0.0).then_some(place as usize).filter(|place| window.contains(place)));
            }
            // A slice, which the rest of the path is within.
            (Val::Arr(_), Val::Obj(_), _) => {
                let bound = |name| Some((place(key.field(name)?.as_f64()?) as usize).clamp(window.start, window.end));
                let start = bound("start").unwrap_or(window.start);
                (window, path) = (start..bound("end").unwrap_or(window.end).max(start), rest);
            }
            _ => return Err(error(format_args!("cannot delete from {} by {}", value.kind(), key.kind()))),
        }
    }
    Ok((window, path))
}
