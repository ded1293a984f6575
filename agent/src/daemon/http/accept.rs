//! Chooses the response's format and compression from the `Accept` headers.

use crate::daemon::encode::Format;

/// The format of the highest quality, the earliest among equals; text when none is named.
pub fn choose<'a>(headers: impl Iterator<Item = &'a str>) -> Format {
    let offers = headers.flat_map(|it| it.split(',')).filter_map(offer);
    let better =
        |best: (Format, f32), next: (Format, f32)| if next.1 > best.1 { next } else { best };
    offers.fold((Format::Text, 0.0), better).0
}

pub fn takes_gzip<'a>(headers: impl Iterator<Item = &'a str>) -> bool {
    headers.flat_map(|it| it.split(',')).any(|coding| {
        let coding = coding.to_ascii_lowercase().replace(' ', "");
        let (name, quality) = coding.split_once(";q=").unwrap_or((&coding, "1"));
        name == "gzip" && quality.parse().is_ok_and(|it: f32| it > 0.0)
    })
}

fn offer(range: &str) -> Option<(Format, f32)> {
    let range = range.to_ascii_lowercase();
    let parameter = |name: &str| {
        let mut pairs = range.split(';').filter_map(|pair| pair.split_once('='));
        let (_, value) = pairs.find(|(key, _)| key.trim() == name)?;
        Some(value.trim().trim_matches('"'))
    };
    let format = match (range.split(';').next()?.trim(), parameter("version")) {
        ("application/openmetrics-text", None | Some("1.0.0")) => Format::OpenMetrics,
        ("text/plain", None | Some("0.0.4")) | ("text/*" | "*/*", _) => Format::Text,
        _ => return None,
    };
    Some((format, parameter("q").map_or(Ok(1.0), str::parse).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_supported_offer_wins() {
        let open = "application/openmetrics-text";
        for header in [
            open.to_owned(),
            format!("{open};version=1.0.0,{open};version=0.0.1;q=0.75,text/plain;q=0.5,*/*;q=0.1"),
            format!("application/vnd.google.protobuf;q=0.6,{open};version=1.0.0;q=0.5,*/*;q=0.2"),
            "text/plain;q=0.2, Application/OpenMetrics-Text; Version=\"1.0.0\"; Q=0.3".to_owned(),
        ] {
            assert_eq!(
                choose([&*header].into_iter()),
                Format::OpenMetrics,
                "{header}"
            );
        }
        for header in [
            String::new(),
            "application/json;;=,".to_owned(),
            format!("{open};q=0"),
            format!("{open};q=nan"),
            format!("{open};version=2.0.0"),
            format!("{open};q=0.4,text/plain;version=0.0.4;q=0.5"),
            format!("text/plain,{open}"),
        ] {
            assert_eq!(choose([&*header].into_iter()), Format::Text, "{header}");
        }
    }
}
