//! Durations as people type them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

use crate::{Result, StoreError};

/// In nanoseconds.
const SECOND: u128 = 1_000_000_000;
const UNITS: [(&str, u128); 7] = [
    ("d", 86_400 * SECOND),
    ("h", 3600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("us", 1000),
    ("ns", 1),
];

/// Reads a duration such as `90s`, `5m`, `2h 30m`, `3d` or `PT5M`. A day is 24 hours.
///
/// It rejects text that has two common readings, such as `3M` (minutes or months) and `1,000s`.
///
/// ```
/// assert_eq!(dormouse_store::parse_duration("2h 30m")?.as_secs(), 9000);
/// assert!(dormouse_store::parse_duration("1 month").is_err());
/// # Ok::<(), dormouse_store::StoreError>(())
/// ```
pub fn parse_duration(text: &str) -> Result<Duration> {
    let refusal = |cause: &str| StoreError::Invalid(format!("`{text}` {cause}"));
    check_unambiguous(text)?;
    // `10:30:00` would pass for ten and a half hours, though it may be meant as a time of day.
    let span = text.trim().to_ascii_lowercase().parse::<Span>().ok().filter(|_| !text.contains(':'));
    let span = span.ok_or_else(|| {
        refusal("is not a duration; write a number and its unit, such as 90s, 5m, 2h 30m, 3d or PT5M")
    })?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours()).map_err(|_| {
        let is_iso_months = span.get_months() != 0 && is_iso_8601(text);
        let advice = if is_iso_months { ", or for minutes put T before them, as in PT5M" } else { "" };
        refusal(&format!("has no fixed length, since months and years vary; write it in days, such as 30d{advice}"))
    })?;
    signed.try_into().map_err(|_| refusal("is negative, which a duration cannot be"))
}

fn is_iso_8601(text: &str) -> bool {
    text.trim_start().trim_start_matches(['+', '-']).starts_with(['P', 'p'])
}

/// ISO 8601 defines both `M` and the comma, so only the other format can be ambiguous.
pub(super) fn check_unambiguous(text: &str) -> Result<()> {
    if is_iso_8601(text) {
        return Ok(());
    }
    let create_error = |cause: String| Err(StoreError::Invalid(format!("`{text}` is ambiguous: {cause}")));
    // Beside another unit, as in `1H30M`, it can only mean minutes.
    if text.chars().filter(|character| character.is_alphabetic()).eq(['M']) {
        let advice = "write m for minutes, as in 3m, or give months in days, as in 90d";
        return create_error(format!("M can mean minutes or months; {advice}"));
    }
    if text.split(',').skip(1).any(|rest| rest.bytes().take_while(u8::is_ascii_digit).count() == 3) {
        let advice = "leave it out, as in 1500s, or write a decimal point, as in 1.5s";
        return create_error(format!("the comma can separate thousands or decimals; {advice}"));
    }
    Ok(())
}

/// Prints a duration in a form that [`parse_duration`] reads.
///
/// ```
/// assert_eq!(dormouse_store::print_duration(std::time::Duration::from_secs(60 * 3600)), "2d 12h");
/// ```
pub fn print_duration(duration: Duration) -> String {
    let (mut rest, mut parts) = (duration.as_nanos(), Vec::new());
    for (unit, size) in UNITS {
        parts.extend((rest >= size).then(|| format!("{}{unit}", rest / size)));
        rest %= size;
    }
    if parts.is_empty() { "0s".into() } else { parts.join(" ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_printed_as_it_can_be_typed() {
        for typed in ["30d", "2d 12h", "1m 30s", "1s 500ms", "333ms 333us 333ns", "0s"] {
            assert_eq!(print_duration(parse_duration(typed).unwrap()), typed);
        }
    }

    #[test]
    fn an_ambiguous_duration_is_rejected_with_what_to_write() {
        for text in ["3M", " 3 M ", "1.5M", "+12M", "-3M"] {
            let message = parse_duration(text).unwrap_err().to_string();
            assert!(message.contains("is ambiguous") && message.contains("3m") && message.contains("90d"), "{message}");
        }
        for (text, expected) in [("P3M", "PT5M"), ("p1m", "PT5M"), ("3mo", "in days"), ("1,000s", "thousands")] {
            assert!(parse_duration(text).unwrap_err().to_string().contains(expected), "{text}");
        }
        let unambiguous = [
            ("3m", 180),
            ("PT3M", 180),
            ("3MIN", 180),
            ("1H30M", 5400),
            ("5M30S", 330),
            ("1,5h", 5400),
            ("1h, 100s", 3700),
        ];
        for (text, seconds) in unambiguous {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_secs(seconds), "{text}");
        }
    }

    #[test]
    fn durations_are_read_as_people_type_them() {
        for (typed, seconds) in [
            ("90s", 90),
            ("2H 30M", 9000),
            ("1.5h", 5400),
            ("3d", 259_200),
            ("2 weeks", 1_209_600),
            ("PT5M", 300),
            ("P1D", 86_400),
        ] {
            assert_eq!(parse_duration(typed).unwrap(), Duration::from_secs(seconds), "{typed}");
        }
        for (typed, cause) in
            [("90", "its unit"), ("10:30:00", "its unit"), ("-5m", "negative"), ("1 month", "vary"), ("P1Y", "vary")]
        {
            assert!(parse_duration(typed).unwrap_err().to_string().contains(cause), "{typed}");
        }
    }
}
