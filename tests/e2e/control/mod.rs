//! Choosing what is recorded: from inside the program, and through settings.

mod max_size;
mod pause;
mod regions;
mod settings;
