//! An argument that is one of a few names.

use std::ffi::OsStr;

use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};
use dormouse::store::Name;

/// Takes a name in any case, suggests the nearest to a mistyped one, and offers them all to help and to completions.
#[derive(Clone)]
pub(crate) struct OneOf<T> {
    what: &'static str,
    choices: Vec<(&'static str, T)>,
}

impl<T> OneOf<T> {
    pub(crate) fn new(what: &'static str, choices: impl IntoIterator<Item = (&'static str, T)>) -> Self {
        Self { what, choices: choices.into_iter().collect() }
    }
}

impl<T: Clone + Send + Sync + 'static> TypedValueParser for OneOf<T> {
    type Value = T;

    fn parse_ref(&self, command: &clap::Command, arg: Option<&clap::Arg>, value: &OsStr) -> Result<T, clap::Error> {
        let Self { what, choices } = self.clone();
        let choose = move |typed: String| Name::choose(&typed, what, choices.clone());
        StringValueParser::new().try_map(choose).parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.choices.iter().map(|(name, _)| PossibleValue::new(name))))
    }
}
