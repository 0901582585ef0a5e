//! The options that give a workflow its input and attributes, and a signal or event its data.

use std::path::PathBuf;

use dormouse::store::{self, AttributeValue, Limits, Name};
use dormouse_forms::input::attribute;

use super::{parse_json, read_json};
use crate::error::{Error, Result};
use crate::view::Json;

#[derive(clap::Args)]
pub(crate) struct Input {
    /// The input [default: null]
    #[arg(long, value_name = "JSON", value_parser = parse_json, allow_negative_numbers = true)]
    input: Option<Json>,

    /// Read the input from a JSON or YAML file, or with - from stdin
    #[arg(long, value_name = "PATH", conflicts_with = "input")]
    input_file: Option<PathBuf>,
}

impl Input {
    pub(crate) fn read(self, limits: &Limits) -> Result<Option<Json>> {
        Ok(self.input_file.map(|path| read_json(&path, limits)).transpose()?.or(self.input))
    }
}

#[derive(clap::Args)]
pub(crate) struct Data {
    /// Its data [default: null]
    #[arg(long, value_name = "JSON", value_parser = parse_json, allow_negative_numbers = true)]
    data: Option<Json>,

    /// Read the data from a JSON or YAML file, or with - from stdin
    #[arg(long, value_name = "PATH", conflicts_with = "data")]
    data_file: Option<PathBuf>,
}

impl Data {
    pub(crate) fn read(self, limits: &Limits) -> Result<Option<Json>> {
        Input { input: self.data, input_file: self.data_file }.read(limits)
    }
}

#[derive(clap::Args)]
pub(crate) struct Attributes {
    /// An attribute to find it by: a number, a boolean, a time, or text; may be repeated
    #[arg(long, value_name = "K=V", value_parser = attribute)]
    attr: Vec<(Name, AttributeValue)>,
}

impl Attributes {
    pub(crate) fn read(self) -> Result<store::Attributes> {
        let mut attributes = store::Attributes::new();
        for (name, value) in self.attr {
            if attributes.insert(name.clone(), value).is_some() {
                return Err(Error::Usage(format!("attribute `{name}` is given twice; it can have only one value")));
            }
        }
        Ok(attributes)
    }
}
