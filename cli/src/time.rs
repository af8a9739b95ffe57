//! Lengths of time as users type them: with units, or as for Slurm's `--time`.

use std::time::Duration;

pub fn parse_time(text: &str) -> Result<Duration, String> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let time = humantime::parse_duration(text).ok().or_else(|| as_slurm_does(text));
    time.ok_or_else(|| {
        format!("'{text}' is not a time with a unit, such as 2.5s, 300ms or 1m 30s, or one like 00:10:00")
    })
}

/// A local date with or without a time of day, or a length of time ago. It gives nanoseconds of Unix time.
pub fn parse_moment(text: &str) -> Result<u64, String> {
    let date =
        text.trim().parse::<jiff::civil::DateTime>().and_then(|it| jiff::tz::TimeZone::system().to_timestamp(it));
    let date = date.ok().map(|it| it.as_nanosecond().try_into().unwrap_or(0));
    let ago =
        || Some(commtrace_analyzer::unix_now().saturating_sub(parse_time(text).ok()?.as_nanos().try_into().ok()?));
    date.or_else(ago).ok_or_else(|| format!("'{text}' is neither a date such as 2026-03-01 nor a time ago such as 7d"))
}

/// `M:S`, `H:M:S`, `D-H`, `D-H:M` and `D-H:M:S`. A bare number is minutes to Slurm and seconds to `timeout`, so it is none.
fn as_slurm_does(text: &str) -> Option<Duration> {
    let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let fields = Vec::from_iter(days.into_iter().chain(clock.split(':')));
    let units = match (days, fields.len()) {
        (None, 2) => "ms",
        (None, 3) => "hms",
        (Some(_), 2..=4) => "dhms",
        _ => return None,
    };
    let with_unit = |(field, unit): (&str, char)| {
        // `sacct` prints fractions of a second.
        let is_plain = field.chars().all(|c| c.is_ascii_digit() || c == '.' && unit == 's');
        (is_plain && !field.is_empty()).then(|| format!("{field}{unit} "))
    };
    let text: String = fields.into_iter().zip(units.chars()).map(with_unit).collect::<Option<_>>()?;
    humantime::parse_duration(text.trim_end()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The forms are those of `--time` in `man sbatch`.
    #[test]
    fn slurms_forms_mean_what_they_do_to_slurm() {
        for (text, millis) in [
            ("00:10:00", 600_000),
            ("10:30", 630_000),
            ("90:00", 5_400_000),
            ("48:00:01\r", 172_801_000),
            ("1-00:00:00", 86_400_000),
            ("2-3", 183_600_000),
            ("0-1:30", 5_400_000),
            ("01:02.250", 62_250),
            ("1m 30s", 90_000),
        ] {
            assert_eq!(parse_time(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in "90 1:2:3:4 1-2:3:4:5 -1 1- :30 1::2 1:2-3 1-2-3 1:+2 1.5:00 1h:30 99999999999999999-0".split(' ') {
            assert!(parse_time(text).is_err_and(|error| error.contains("is not a time with a unit")), "{text}");
        }
    }
}
