//! Where the server is, and whether the way there is safe enough for a token.

use std::time::Duration;

use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Uri};

use super::Options;
use crate::{Error, Result};

pub(super) fn endpoint(options: &Options) -> Result<Endpoint> {
    let malformed = || {
        // The text is left out, because it may hold a password.
        Error::Remote(
            "the server's URL must be `grpc://HOST:PORT` or `grpcs://HOST:PORT`, and no more".into(),
        )
    };
    let (scheme, authority) = options.url.trim_end_matches('/').split_once("://").ok_or_else(malformed)?;
    let is_secure = scheme.eq_ignore_ascii_case("grpcs");
    if !(is_secure || scheme.eq_ignore_ascii_case("grpc")) || authority.contains(['@', '/', '?']) {
        return Err(malformed());
    }
    let uri = format!("{}://{authority}", if is_secure { "https" } else { "http" });
    let uri: Uri = uri.parse().map_err(|_| malformed())?;
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_own = host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback());
    if !is_secure && (options.authority.is_some() || (options.token.is_some() && !is_own)) {
        let url = &options.url;
        return Err(Error::Remote(format!("`{url}` is not encrypted; with a token or a CA, use `grpcs://`")));
    }
    let endpoint = Endpoint::from(uri)
        .connect_timeout(Duration::from_secs(5))
        .tcp_keepalive(Some(Duration::from_secs(30)))
        .http2_adaptive_window(true);
    let tls = match &options.authority {
        _ if !is_secure => return Ok(endpoint),
        Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(fs_err::read(path)?)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    let unusable =
        |error| Error::Remote(format!("cannot set up TLS ({error}); name a PEM file with `--remote-ca`"));
    endpoint.tls_config(tls).map_err(unusable)
}
