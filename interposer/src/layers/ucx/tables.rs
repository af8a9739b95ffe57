//! Copies the tables in which an endpoint lists its protocols. The analyzer reads them.

use std::ffi::c_char;

use super::uct;
use crate::{link::ask::call, record::define_text};

/// Returns the id of the text. Endpoints that are alike share one.
pub fn define(endpoint: usize) -> Option<u64> {
    // Safety: the endpoint is open, and the stream is one.
    let printed = printed_by(|stream| unsafe { call!("ucp_ep_print_info", endpoint, stream) })?;
    let is_about_sends = |line: &&str| line.contains('|') || line.contains("lane[") || line.contains("tag_send");
    let is_rule = |line: &&str| line.contains("+--");
    let lines: Vec<_> = printed.lines().filter(|line| is_about_sends(line) || is_rule(line)).collect();
    uct::define_transports();
    Some(define_text(&lines.join("\n")))
}

/// What `print` writes to a C stream.
pub fn printed_by<T>(print: impl FnOnce(*mut libc::FILE) -> T) -> Option<String> {
    let (mut text, mut length) = (std::ptr::null_mut::<c_char>(), 0);
    // Safety: closing the stream leaves `length` bytes at `text`, which are ours to free.
    unsafe {
        let stream = libc::open_memstream(&raw mut text, &raw mut length);
        if stream.is_null() {
            return None;
        }
        print(stream);
        let is_whole = libc::fclose(stream) == 0 && !text.is_null();
        let printed = is_whole.then(|| String::from_utf8_lossy(std::slice::from_raw_parts(text.cast(), length)).into());
        libc::free(text.cast());
        printed
    }
}
