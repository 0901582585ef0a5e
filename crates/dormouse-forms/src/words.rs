//! Times, durations and numbers, for people to read.

use dormouse::Timestamp;
pub use dormouse::store::print_duration as duration;

const UNITS: [(&str, u128); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// Such as `3m ago`.
pub fn ago(time: Timestamp, now: Timestamp) -> String {
    let millis = now.since(time).as_millis();
    let largest = UNITS.into_iter().find(|(_, size)| (1000..=millis).contains(size));
    largest.map_or_else(|| "just now".into(), |(unit, size)| format!("{}{unit} ago", millis / size))
}

/// "1 instance", or "2 instances".
pub fn instances(count: u64) -> String {
    format!("{count} instance{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use dormouse::{hours, millis, secs};

    use super::*;

    #[test]
    fn an_age_is_told_in_its_largest_unit() {
        let now = Timestamp::default();
        for (age, told) in
            [(millis(999), "just now"), (secs(59), "59s ago"), (secs(60), "1m ago"), (hours(49), "2d ago")]
        {
            assert_eq!(ago(now - age, now), told);
        }
        assert_eq!(ago(now + secs(5), now), "just now");
    }
}
