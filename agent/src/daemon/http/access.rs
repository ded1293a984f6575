//! TLS and the bearer token, each optional.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use hyper::header::{AUTHORIZATION, HeaderMap};
use rustls::ServerConfig;
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use subtle::ConstantTimeEq;

use super::secrets::{Reloaded, Secret};

/// This is well within the limit on a request's headers.
const LONGEST_TOKEN: usize = 4096;

pub struct Access {
    tls: Option<Reloaded<ServerConfig, 2>>,
    token: Option<Reloaded<Vec<u8>, 1>>,
}

impl Access {
    pub fn new(
        certificate_and_key: Option<(PathBuf, PathBuf)>,
        token: Option<PathBuf>,
    ) -> Result<Self> {
        let pair = |(chain, key)| [Secret("--tls-cert", chain), Secret("--tls-key", key)];
        let tls = certificate_and_key.map(|it| Reloaded::new(pair(it), parse_tls));
        let token = token.map(|it| Reloaded::new([Secret("--token-file", it)], parse_token));
        Ok(Self {
            tls: tls.transpose()?,
            token: token.transpose()?,
        })
    }

    pub fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.tls.as_ref().map(Reloaded::current)
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub fn is_open(&self) -> bool {
        self.tls.is_none() && self.token.is_none()
    }

    pub fn admits(&self, headers: &HeaderMap) -> bool {
        let offered = headers
            .get(AUTHORIZATION)
            .and_then(|it| it.to_str().ok()?.split_once(' '));
        let offered = offered.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        self.token.as_ref().is_none_or(|token| {
            offered.is_some_and(|(_, it)| it.trim().as_bytes().ct_eq(&token.current()).into())
        })
    }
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
