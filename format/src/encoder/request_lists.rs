//! Writes changes to a location's lists of requests.

use super::{ChunkSink, Encoder};
use crate::{
    ListEdit, Ticks,
    record::RecordWriter,
    request_list::{MAX_EDIT, write_edit},
};

impl<S: ChunkSink> Encoder<S> {
    /// Changes one of the location's lists of requests, for the calls that follow.
    pub fn edit_request_list(
        &mut self,
        number: u8,
        mut edit: ListEdit,
        handles: impl Iterator<Item = u64>,
        now: Ticks,
    ) {
        self.start_clock(now);
        let mut handles = handles.peekable();
        while edit == ListEdit::Replace || handles.peek().is_some() {
            if !self.has_space() {
                self.seal();
            }
            let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
            write_edit(&mut out, number, edit, handles.by_ref().take(MAX_EDIT));
            let used = out.at;
            self.publish(used);
            edit = if edit == ListEdit::Remove { edit } else { ListEdit::Add };
        }
    }
}
