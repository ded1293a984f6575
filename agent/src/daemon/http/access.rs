//! Who may ask for what, and TLS.
//!
//! With a token, everybody needs it. Without one, only this host is served. The health checks are open
//! to all, and so are the metrics with `--public-metrics`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderValue};
use hyper::http::uri::Authority;
use rustls::ServerConfig;
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use subtle::ConstantTimeEq;

use super::secrets::{Reloaded, Secret};
use crate::daemon::Address;

/// This is well within the limit on a request's headers.
const LONGEST_TOKEN: usize = 4096;

pub struct Access {
    tls: Option<Reloaded<ServerConfig, 2>>,
    token: Option<Reloaded<Vec<u8>, 1>>,
    pub has_public_metrics: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Trusted,
    /// It lacks the token.
    Unknown,
    /// There is no token, and it is on another host.
    Remote,
    /// There is no token, and it asked this host by a strange name. A web page can make a browser do
    /// that, and then read the answer (DNS rebinding).
    Misdirected,
}

impl Access {
    pub fn new(
        certificate_and_key: Option<(PathBuf, PathBuf)>,
        token: Option<PathBuf>,
        has_public_metrics: bool,
    ) -> Result<Self> {
        let pair = |(chain, key)| [Secret("--tls-cert", chain), Secret("--tls-key", key)];
        let tls = certificate_and_key.map(|it| Reloaded::new(pair(it), parse_tls));
        let token = token.map(|it| Reloaded::new([Secret("--token-file", it)], parse_token));
        Ok(Self {
            tls: tls.transpose()?,
            token: token.transpose()?,
            has_public_metrics,
        })
    }

    pub fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.tls.as_ref().map(Reloaded::current)
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// What the operator should know about listening beyond loopback.
    pub fn warning(&self) -> Option<&'static str> {
        match (
            self.has_public_metrics,
            self.token.is_some(),
            self.tls.is_some(),
        ) {
            (true, ..) => Some(
                "anyone who can reach it can read the name and cgroup of every process, because of --public-metrics",
            ),
            (_, false, _) => {
                Some("other hosts are refused, since there is no token. Add --token-file")
            }
            (_, _, false) => {
                Some("the token crosses the network unencrypted. Add --tls-cert with --tls-key")
            }
            _ => None,
        }
    }

    pub fn standing(&self, peer: IpAddr, headers: &HeaderMap, own: &Address) -> Standing {
        match &self.token {
            Some(token) if offered(headers).is_some_and(|it| it.ct_eq(&token.current()).into()) => {
                Standing::Trusted
            }
            Some(_) => Standing::Unknown,
            None if !peer.to_canonical().is_loopback() => Standing::Remote,
            None if headers.get(HOST).is_none_or(|it| is_this_host(it, own)) => Standing::Trusted,
            None => Standing::Misdirected,
        }
    }
}

/// A bearer token, or the password of basic authentication, which is what a browser can send.
fn offered(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, text) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(text.trim().into()),
        "basic" => {
            let pair = BASE64_STANDARD.decode(text.trim()).ok()?;
            Some(
                pair.splitn(2, |byte| *byte == b':')
                    .nth(1)?
                    .trim_ascii()
                    .into(),
            )
        }
        _ => None,
    }
}

fn is_this_host(header: &HeaderValue, own: &Address) -> bool {
    Authority::try_from(header.as_bytes()).is_ok_and(|it| {
        let host = it.host();
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || host.eq_ignore_ascii_case("localhost")
            || own.has_host(host)
    })
}

fn parse_token([file]: &[Secret; 1], [bytes]: &[Vec<u8>; 1]) -> Result<Vec<u8>> {
    let token = bytes.trim_ascii();
    ensure!(
        (1..=LONGEST_TOKEN).contains(&token.len()) && token.iter().all(u8::is_ascii_graphic),
        "{file} must hold only the token: one word of ASCII, up to {LONGEST_TOKEN} characters, saved as UTF-8. \
         `openssl rand -hex 32` makes one"
    );
    Ok(token.to_vec())
}

fn parse_tls(
    [chain_file, key_file]: &[Secret; 2],
    [chain, key]: &[Vec<u8>; 2],
) -> Result<ServerConfig> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).with_context(|| {
        format!("{chain_file} holds no whole certificate in PEM form (BEGIN CERTIFICATE); `openssl x509 -inform der` converts DER")
    })?;
    let key = PrivateKeyDer::from_pem_slice(key).ok().with_context(|| {
        format!("{key_file} holds no private key in PEM form that has no passphrase; `openssl pkey` converts one")
    })?;
    // `ring` is deprecated because it lacks post-quantum key exchange, but the other provider needs
    // a large C build.
    #[expect(deprecated)]
    let provider = ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key);
    config.map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            anyhow!("{key_file} is not the key of the first certificate in {chain_file}; the host's own comes first")
        }
        error => anyhow!(
            "cannot use {chain_file} with {key_file} ({error}); expected X.509 v3, and RSA of 2048 bits or more, P-256, P-384 or Ed25519"
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn who_is_trusted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "s:cret\n").unwrap();
        let [open, locked] =
            [None, Some(file.path().into())].map(|it| Access::new(None, it, false).unwrap());
        let own = Address::parse("http://db-1.example:1").unwrap();
        let basic = |pair: &str| format!("Basic {}", BASE64_STANDARD.encode(pair));
        for (access, peer, header, standing) in [
            (
                &open,
                "127.0.0.1",
                (HOST, "localhost:1".into()),
                Standing::Trusted,
            ),
            (
                &open,
                "::ffff:127.0.0.1",
                (HOST, "[::1]:1".into()),
                Standing::Trusted,
            ),
            (
                &open,
                "::1",
                (HOST, "DB-1.example".into()),
                Standing::Trusted,
            ),
            (
                &open,
                "127.0.0.1",
                (HOST, "localhost.example".into()),
                Standing::Misdirected,
            ),
            (
                &open,
                "192.0.2.1",
                (HOST, "localhost".into()),
                Standing::Remote,
            ),
            (
                &locked,
                "127.0.0.1",
                (HOST, "localhost".into()),
                Standing::Unknown,
            ),
            (
                &locked,
                "192.0.2.1",
                (AUTHORIZATION, "bearer s:cret".into()),
                Standing::Trusted,
            ),
            (
                &locked,
                "192.0.2.1",
                (AUTHORIZATION, basic("me:s:cret")),
                Standing::Trusted,
            ),
            (
                &locked,
                "192.0.2.1",
                (AUTHORIZATION, basic(":s:cret ")),
                Standing::Trusted,
            ),
            (
                &locked,
                "192.0.2.1",
                (AUTHORIZATION, basic("s:cret")),
                Standing::Unknown,
            ),
            (
                &locked,
                "192.0.2.1",
                (AUTHORIZATION, basic("me:")),
                Standing::Unknown,
            ),
        ] {
            let headers =
                HeaderMap::from_iter([(header.0, HeaderValue::from_str(&header.1).unwrap())]);
            assert_eq!(
                access.standing(peer.parse().unwrap(), &headers, &own),
                standing,
                "{peer} {headers:?}"
            );
        }
    }
}
