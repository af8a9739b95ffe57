//! Who is answered. Other users share a login node, and any web page can make a browser call a local port.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    extract::{Query, Request, State},
    http::{HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use subtle::ConstantTimeEq;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub struct Access {
    token: String,
    /// As the user named it.
    host: String,
    address: SocketAddr,
    machine: String,
}

#[derive(serde::Deserialize)]
struct Credentials {
    token: String,
}

impl Access {
    pub fn new(host: &str, address: SocketAddr) -> anyhow::Result<Self> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| anyhow::anyhow!("cannot make a token: {error}"))?;
        let machine = nix::unistd::gethostname()?.to_string_lossy().into();
        Ok(Self { token: hex::encode(secret), host: host.into(), address, machine })
    }

    pub fn url(&self) -> String {
        let host = match self.address.ip() {
            ip if ip.is_unspecified() => self.machine.clone(),
            _ if self.host.contains(':') => format!("[{}]", self.host),
            _ => self.host.clone(),
        };
        format!("http://{host}:{}/?token={}", self.address.port(), self.token)
    }

    pub fn tunnel(&self) -> Option<String> {
        self.address
            .ip()
            .is_loopback()
            .then(|| format!("ssh -L {}:{} {}", self.address.port(), self.address, self.machine))
    }

    /// The port is not compared, since a tunnel may change it. Only a name can be rebound to this machine by someone else.
    fn is_ours(&self, authority: &Authority) -> bool {
        let (name, is_public) = (authority.host().trim_matches(['[', ']']), !self.address.ip().is_loopback());
        let is = |own: &str| name.eq_ignore_ascii_case(own);
        let is_address = name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || is_public);
        !authority.as_str().contains('@')
            && (is_address || is("localhost") || is(&self.host) || is_public && is(&self.machine))
    }
}

pub async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let mut response = match host.is_some_and(|host| access.is_ours(&host)) {
        true => next.run(request).await,
        false => (
            StatusCode::FORBIDDEN,
            "This server does not answer under that host name; use the address that it printed.",
        )
            .into_response(),
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub async fn require_token(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let given = Query::<Credentials>::try_from_uri(request.uri());
    if given.is_ok_and(|given| given.token.as_bytes().ct_eq(access.token.as_bytes()).into()) {
        return next.run(request).await;
    }
    let why =
        "The token is missing or is that of an earlier start. Open the whole address that `commtrace view` printed.";
    (StatusCode::UNAUTHORIZED, why).into_response()
}
