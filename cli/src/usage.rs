//! Wrong usage, told in one sentence.

use anyhow::anyhow;
use clap::error::{ContextKind, ContextValue, ErrorKind};

/// Shortens clap's complaint, keeping its suggestion. A request for help or the version is answered here, and exits.
pub fn one_sentence(error: clap::Error) -> anyhow::Error {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let rendered = error.to_string();
    let first_paragraph: Vec<_> = rendered.lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
    let complaint = first_paragraph.join(" ");
    let complaint = complaint.trim_start_matches("error: ");

    let kinds = [ContextKind::SuggestedArg, ContextKind::SuggestedSubcommand, ContextKind::SuggestedValue];
    let suggestion = kinds.into_iter().find_map(|kind| match error.get(kind)? {
        ContextValue::String(only) => Some(only),
        // The closest comes last.
        ContextValue::Strings(several) => several.last(),
        _ => None,
    });
    match suggestion {
        Some(suggestion) => anyhow!("{complaint}; did you mean '{suggestion}'?"),
        None => anyhow!("{complaint}; see --help"),
    }
}
