//! The filters that `list`, `count` and the steering commands share, as options.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command};
use dormouse::{Client, Filter};
use dormouse_forms::input::{self, Criterion};

use super::OneOf;
use crate::error::Result;
use crate::output;

pub(crate) struct Filters(input::Filters);

impl Filters {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The filter as of now, on the store's clock.
    pub(crate) fn resolve(&self, client: &Client) -> Filter {
        self.0.resolve(client.store().clock().now())
    }

    /// For when nothing matched: warns if the store has never heard of the workflow.
    pub(crate) async fn warn_of_a_typo(&self, client: &Client) -> Result {
        self.0.typo(client).await?.inspect(|typo| output::warning(typo));
        Ok(())
    }
}

fn option(Criterion { name, placeholder, help, repeats }: Criterion) -> Arg {
    let option = Arg::new(name).long(name.replace('_', "-")).value_name(placeholder).help(help).help_heading("Filters");
    let option = option.action(if repeats { ArgAction::Append } else { ArgAction::Set });
    let checked = move |typed: &str| input::Filters::default().set(name, typed).map(|()| typed.to_owned());
    match name {
        "status" => {
            let words = input::Filters::statuses().map(|(word, _)| (word, word.to_owned()));
            option.short('s').value_delimiter(',').value_parser(OneOf::new("a status", words))
        }
        "workflow" => option.short('w').value_parser(checked),
        _ => option.value_parser(checked),
    }
}

impl clap::Args for Filters {
    fn augment_args(command: Command) -> Command {
        command.args(input::Filters::CRITERIA.map(option))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Filters {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut filters = Self(input::Filters::default());
        filters.update_from_arg_matches(matches).map(|()| filters)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for Criterion { name, .. } in input::Filters::CRITERIA {
            for typed in matches.get_many::<String>(name).into_iter().flatten() {
                self.0.set(name, typed).map_err(|cause| clap::Error::raw(ErrorKind::InvalidValue, cause))?;
            }
        }
        Ok(())
    }
}
