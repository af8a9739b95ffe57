//! What the viewer's pages show, as the JSON that `viewer/src/api.ts` declares.

mod about;
mod call_tree;
mod drawing;
mod findings;
mod path;
mod summary;

pub use about::About;
pub use drawing::{Drawing, Excerpt};
pub use findings::Finding;
pub use summary::Summary;
