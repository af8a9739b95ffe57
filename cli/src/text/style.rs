//! How many rows a table shows, and how its names are shortened.

use commtrace_analyzer::{
    Frame,
    units::{short_name, short_site},
};

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Style {
    /// Show up to this many rows of functions, call sites, call paths, root causes, communicators and regions
    #[arg(long, value_name = "N")]
    rows: Option<usize>,
    /// Show names in full, and every frame of a call path
    #[arg(long)]
    pub full_names: bool,
}

/// Keeps the end, where a file has its line and a C++ function its own name.
pub fn shorten(text: &str, width: usize) -> String {
    match text.chars().count().checked_sub(width + 1) {
        Some(excess) => format!("…{}", String::from_iter(text.chars().skip(excess + 2))),
        None => text.into(),
    }
}

impl Style {
    pub fn rows_or(self, usual: usize) -> usize {
        self.rows.unwrap_or(usual)
    }

    /// Whether rows that matter little are wanted too.
    pub fn has_all_rows(self) -> bool {
        self.rows.is_some()
    }

    pub fn name(self, name: &str, width: usize) -> String {
        if self.full_names { name.into() } else { shorten(name, width) }
    }

    /// A site without a line gives up its binary and its offset before any of its function's name.
    pub fn site(self, site: &str, width: usize) -> String {
        if self.full_names {
            return site.into();
        }
        let short = short_site(site);
        let forms = [short.as_str(), short.rsplit_once(" (").map_or(&short, |it| it.0)];
        let fitting = forms.into_iter().find(|form| form.chars().count() <= width);
        fitting.map_or_else(|| shorten(short.rsplit_once("+0x").map_or(&short, |it| it.0), width), String::from)
    }

    pub fn frame(self, frame: &Frame, width: usize) -> String {
        match frame.to_string() {
            _ if frame.function.is_empty()
                || self.full_names && frame.site.starts_with(&frame.function) && frame.site.contains("+0x") =>
            {
                self.site(&frame.site, width)
            }
            _ if self.full_names => format!("{} ({})", frame.function, frame.site),
            whole if whole.chars().count() <= width => whole,
            _ => shorten(&short_name(&frame.function), width),
        }
    }
}
