//! The viewer's server. `docs/view.md` says whom it answers, and the page itself is in `viewer/`.

mod access;
mod api;
mod cache;
mod catalogue;
pub mod page;

use std::{io::ErrorKind, net::TcpListener, path::PathBuf, sync::Arc};

use access::Access;
use anyhow::{Context, Result, bail};
use axum::{Router, middleware};
use catalogue::Catalogue;
use tokio::signal::unix::{SignalKind, signal};

pub const DEFAULT_HOST: &str = "127.0.0.1";
const DEFAULT_PORT: u16 = 8080;

pub struct Server {
    listener: TcpListener,
    access: Arc<Access>,
    catalogue: Catalogue,
}

impl Server {
    /// With no `port` it takes the default, or any if that is taken, as it often is on a login node.
    pub fn bind(paths: Vec<PathBuf>, host: &str, port: Option<u16>) -> Result<Self> {
        let (catalogue, host) = (Catalogue::new(paths)?, host.trim().trim_matches(['[', ']']));
        let listener = match (TcpListener::bind((host, port.unwrap_or(DEFAULT_PORT))), port) {
            (Err(error), None) if error.kind() == ErrorKind::AddrInUse => TcpListener::bind((host, 0)),
            (Err(error), Some(port)) if error.kind() == ErrorKind::AddrInUse => {
                bail!("port {port} of {host} is in use; choose another with --port, or 0 for any")
            }
            (bound, _) => bound,
        };
        let listener = listener.with_context(|| format!("cannot listen on {host}"))?;
        Ok(Self { access: Arc::new(Access::new(host, listener.local_addr()?)?), listener, catalogue })
    }

    pub fn url(&self) -> String {
        self.access.url()
    }

    /// How to reach it from another machine, and how to end it.
    pub fn advice(&self) -> String {
        self.access.tunnel().map_or(String::new(), |tunnel| format!("from another machine, first run `{tunnel}`; "))
            + "Ctrl-C ends the viewer"
    }

    /// Until it is interrupted or terminated. `ready` is called once those no longer kill the process.
    pub fn serve(self, ready: impl FnOnce(&Self)) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let served = runtime.block_on(async {
            let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
            let mut hangup = signal(SignalKind::hangup())?;
            ready(&self);
            let data = api::routes(self.catalogue)
                .layer(middleware::from_fn_with_state(self.access.clone(), access::require_token));
            let routes = Router::new().merge(page::routes()).nest("/api", data);
            let routes = routes.layer(middleware::from_fn_with_state(self.access, access::guard));
            self.listener.set_nonblocking(true)?;
            tokio::select! {
                served = axum::serve(tokio::net::TcpListener::from_std(self.listener)?, routes) => served,
                _ = interrupt.recv() => Ok(()),
                _ = terminate.recv() => Ok(()),
                _ = hangup.recv() => Ok(()),
            }
        });
        // A trace that is still being read is not waited for.
        runtime.shutdown_background();
        Ok(served?)
    }
}
