//! What the viewer's pages show, as the JSON that `viewer/src/api.ts` declares.

mod about;
mod call_tree;
mod drawing;
mod findings;
mod path;
mod summary;
mod time;

pub use about::{About, is_live};
pub use drawing::{Drawing, Excerpt, check_window};
pub use findings::Finding;
pub use summary::Summary;
pub use time::{Frame, Measure, TimeIndex, View};
