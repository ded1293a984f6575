//! Formats numbers for people to read.

pub fn bytes(bytes: u64) -> String {
    let mut value = bytes as f64;
    for unit in ["B", "KiB", "MiB", "GiB"] {
        if value < 1024.0 {
            let decimals = usize::from(value < 10.0 && unit != "B");
            return format!("{value:.decimals$} {unit}");
        }
        value /= 1024.0;
    }
    format!("{value:.1} TiB")
}

/// Rounds a size up to the precision that [`bytes`] shows, so that an advised size is never too
/// small.
pub fn round_up(bytes: u64) -> u64 {
    let unit = 1024_u64.pow(bytes.max(1).ilog(1024).min(4));
    let step = unit as f64 / if bytes / unit < 10 { 10.0 } else { 1.0 };
    (((bytes as f64 / step).ceil() * step) as u64).max(bytes)
}

/// Formats a size the way a flag accepts it, such as "1.5G".
pub fn typed(size: u64) -> String {
    let words = bytes(size).replace(".0 ", " ").replace(' ', "");
    words.trim_end_matches(['i', 'B']).to_owned()
}

pub fn seconds(seconds: f64) -> String {
    match seconds {
        0.0 => "0 s".to_owned(),
        s if s.is_infinite() => "∞".to_owned(),
        s if s >= 100.0 => format!("{s:.0} s"),
        s if s >= 10.0 => format!("{s:.1} s"),
        s if s >= 1.0 => format!("{s:.2} s"),
        s if s >= 0.01 => format!("{:.0} ms", s * 1e3),
        s if s >= 0.001 => format!("{:.1} ms", s * 1e3),
        s => format!("{:.0} µs", s * 1e6),
    }
}

pub fn nanos(ns: u64) -> String {
    seconds(ns as f64 / 1e9)
}

/// A length of time on the clock: "4.00 s", "12 min 5 s", "3 h 20 min".
pub fn lasting(ns: u64) -> String {
    match (ns as f64 / 1e9).round() as u64 {
        ..120 => nanos(ns),
        s @ ..3600 => format!("{} min {} s", s / 60, s % 60),
        s => format!("{} h {} min", s / 3600, s % 3600 / 60),
    }
}

pub fn count(count: f64) -> String {
    match count {
        n if n >= 1e6 => format!("{:.1}M", n / 1e6),
        n if n >= 1e4 => format!("{:.0}k", n / 1e3),
        n if n >= 10.0 || n.fract() == 0.0 => format!("{n:.0}"),
        n => format!("{n:.1}"),
    }
}

/// `part / whole`, or zero if `whole` is zero.
pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 {
        0.0
    } else {
        part as f64 / whole as f64
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    match share(part, whole) * 100.0 {
        p if p > 0.0 && p < 0.5 => "<1%".to_owned(),
        p => format!("{p:.0}%"),
    }
}

/// "1 thread", "2 threads".
pub fn plural(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_take_the_unit_that_fits() {
        assert_eq!(
            [bytes(0), bytes(1536), bytes(256 << 20)],
            ["0 B", "1.5 KiB", "256 MiB"]
        );
        assert_eq!(
            [4096, 1430 << 20, (176 << 20) + 1].map(|it| typed(round_up(it))),
            ["4K", "1.4G", "177M"]
        );
        assert_eq!(
            [nanos(42_000), nanos(2_500_000), nanos(3_000_000_000)],
            ["42 µs", "2.5 ms", "3.00 s"]
        );
        assert_eq!(
            [count(2_350_000.0), count(0.25), count(7.0)],
            ["2.4M", "0.2", "7"]
        );
        assert_eq!(
            [percent(1, 1000), percent(1, 0), percent(1, 3)],
            ["<1%", "0%", "33%"]
        );
    }
}
