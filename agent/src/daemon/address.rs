//! The address at which people reach the daemon, from which its links are made.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};

use hyper::Uri;

use crate::observe::host::pods::host_name;

/// A URL without a slash at its end.
#[derive(Clone, Debug)]
pub struct Address(String);

impl Address {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut text = text.trim().trim_end_matches('/').to_owned();
        // A manifest cannot put brackets around its pod's address only if that is IPv6.
        if let Some((scheme, rest)) = text.split_once("://")
            && let Some((host, port)) = rest.rsplit_once(':')
            && host.parse::<Ipv6Addr>().is_ok()
        {
            text = format!("{scheme}://[{host}]:{port}");
        }
        let is_usable = text.parse::<Uri>().is_ok_and(|it| {
            matches!(it.scheme_str(), Some("http" | "https"))
                && it.host().is_some_and(|it| !it.is_empty())
        });
        match is_usable && !text.contains(['?', '#', '@']) {
            true => Ok(Self(text)),
            false => Err(
                "expected an address such as https://db-1.example:19435, without a user or a query"
                    .to_owned(),
            ),
        }
    }

    pub fn of_listener(address: SocketAddr, is_tls: bool) -> Self {
        let scheme = if is_tls { "https" } else { "http" };
        if !address.ip().is_unspecified() {
            return Self(format!("{scheme}://{address}"));
        }
        Self(format!("{scheme}://{}:{}", host_name(), address.port()))
    }

    pub fn has_host(&self, host: &str) -> bool {
        let own = self.0.parse::<Uri>().ok();
        own.is_some_and(|own| own.host().is_some_and(|it| it.eq_ignore_ascii_case(host)))
    }

    pub fn join(&self, link: &str) -> String {
        format!("{}/{link}", self.0)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn spellings_of_an_address() {
        for (text, link) in [
            ("https://db-1.example/", "https://db-1.example/report"),
            (" http://proxy/nodes/a ", "http://proxy/nodes/a/report"),
            ("http://[fd00::1]:19435", "http://[fd00::1]:19435/report"),
            ("http://fd00::1:19435", "http://[fd00::1]:19435/report"),
        ] {
            assert_eq!(Address::parse(text).unwrap().join("report"), link);
        }
        for text in [
            "",
            "db-1:19435",
            "http://",
            "http://:1",
            "javascript://a",
            "http://a?b",
            "http://u:p@a",
        ] {
            assert!(Address::parse(text).is_err(), "{text}");
        }
    }
}
