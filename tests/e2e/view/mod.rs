//! `commtrace view`, `run --open` and `report --html`.

mod pages;
mod server;

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::Path,
    process::{Child, Command, Stdio},
};

use crate::harness::{background::signal, commtrace};

/// A running viewer, which is ended when dropped.
pub struct Viewer {
    child: Child,
    url: String,
}

impl Viewer {
    /// Serves `paths`, as they are named from `dir`.
    fn of(dir: &Path, paths: &[&str]) -> Self {
        Self::start(commtrace().args(["view", "--port", "0"]).args(paths).current_dir(dir))
    }

    /// The command's first line is the address.
    pub fn start(command: &mut Command) -> Self {
        let (mut child, mut line) =
            (command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(), String::new());
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let viewer = Self { child, url: line.trim().into() };
        assert!(viewer.url.starts_with("http://127.0.0.1:"), "{command:?} printed {line:?}");
        viewer
    }

    fn address(&self) -> &str {
        self.url.split('/').nth(2).unwrap()
    }

    fn token(&self) -> &str {
        self.url.split_once("token=").unwrap().1
    }

    /// The status and the whole response. The target goes as it is, where a client would tidy it.
    fn get_as(&self, host: &str, target: &str) -> (u16, String) {
        let (mut stream, mut response) = (TcpStream::connect(self.address()).unwrap(), Vec::new());
        write!(stream, "GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_end(&mut response).unwrap();
        let response = String::from_utf8_lossy(&response);
        (response[9..12].parse().unwrap(), response.into())
    }

    pub fn get(&self, target: &str) -> (u16, String) {
        self.get_as(self.address(), target)
    }

    pub fn ask(&self, route: &str, query: &str) -> (u16, String) {
        self.get(&format!("/api/{route}?token={}&{query}", self.token()))
    }

    fn interrupt(mut self) -> Option<i32> {
        signal(self.child.id(), libc::SIGINT);
        self.child.wait().unwrap().code()
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
