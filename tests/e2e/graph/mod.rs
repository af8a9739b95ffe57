//! The task graph. Beside these tests, every `Recording` is exported under each of its layers and checked.

mod callbacks;
mod datasets;
mod dependencies;
mod folding;
mod random;
