//! Times, as people type them.

use std::str::FromStr;
use std::time::Duration;

use dormouse::store::AttributeValue;
use dormouse::{Timestamp, parse_duration};

/// A date, a timestamp, or a duration ago.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Moment {
    /// A fixed time.
    At(Timestamp),
    /// This long before now.
    Ago(Duration),
}

impl Moment {
    /// The time that it means at `now`.
    pub fn resolve(self, now: Timestamp) -> Timestamp {
        match self {
            Self::At(time) => time,
            Self::Ago(duration) => now - duration,
        }
    }
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let typed = typed.trim();
        if let Ok(AttributeValue::Time(time)) = typed.parse() {
            return Ok(Self::At(time));
        }
        // `2h`, `-2h` and `2h ago` mean the same.
        let length = typed.strip_suffix(" ago").or(typed.strip_prefix('-')).unwrap_or(typed);
        match parse_duration(length) {
            Ok(duration) => return Ok(Self::Ago(duration)),
            Err(error) if !length.contains(':') && length.to_ascii_lowercase().parse::<jiff::Span>().is_ok() => {
                return Err(error.to_string());
            }
            Err(_) => {}
        }
        let date = typed.split([' ', 'T']).next().unwrap_or_default();
        let numbers = Vec::from_iter(date.split(['/', '.', '-']).map(|part| part.parse::<u16>().ok()));
        let cause = match numbers[..] {
            [Some(1000..), Some(_), Some(_)] => match typed.parse::<jiff::civil::DateTime>() {
                Err(error) => format!("{error}; "),
                Ok(_) => String::new(),
            },
            [Some(..100), Some(..100), Some(_)] => {
                "a date that does not start with its year is ambiguous, since the day or the month may come first; "
                    .into()
            }
            _ => String::new(),
        };
        Err(format!(
            "{cause}write a date such as 2027-01-31, a time such as 2027-01-31T15:04:05+01:00, or how long ago, such as \
             90s, 5m, 2h 30m, 3d or PT5M"
        ))
    }
}

#[cfg(test)]
mod tests {
    use dormouse::hours;

    use super::*;

    #[test]
    fn a_moment_is_a_date_a_time_or_a_duration_ago() {
        let now: Timestamp = "2027-01-31T12:00:00Z".parse().unwrap();
        for (typed, ago) in [
            ("2027-01-31", 12),
            ("2027-01-31 09:00", 3),
            ("2027-01-31T09:00:00+01:00", 4),
            ("2027-01-31T09:00[Europe/Berlin]", 4),
            ("2h", 2),
            ("2 days ago", 48),
        ] {
            assert_eq!(typed.parse::<Moment>().unwrap().resolve(now), now - hours(ago), "{typed}");
        }
    }

    #[test]
    fn a_moment_that_is_unclear_is_refused_with_the_cause() {
        for (typed, cause) in [
            ("01/02/2027", "ambiguous"),
            ("1.2.27", "ambiguous"),
            ("01-02-2027 09:00", "ambiguous"),
            ("2027-02-30", "day"),
            ("2027-01-31T09:00[Europe/Nowhere]", "write a date"),
            ("2027", "write a date"),
            ("10:30:00", "write a date"),
            ("1 month ago", "write it in days"),
            ("3M", "minutes or months"),
            ("3M ago", "minutes or months"),
            ("-3M", "minutes or months"),
            ("yesterday", "write a date"),
        ] {
            assert!(typed.parse::<Moment>().is_err_and(|message| message.contains(cause)), "{typed}");
        }
    }
}
