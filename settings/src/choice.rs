//! Settings whose value is one word, or a list of words, from a fixed set.

use commtrace_format::{Layer, Layers};
use strum::{IntoStaticStr, VariantArray};

use crate::trim;

const LAYERS: [Layer; 9] =
    [Layer::Mpi, Layer::Nccl, Layer::Rccl, Layer::Hccl, Layer::Shmem, Layer::Torch, Layer::Ucc, Layer::Ucx, Layer::Uct];

/// How the trace reaches its directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Storage {
    /// `Local` where buffers are safe to map and have space, else `Network`.
    Auto,
    /// Buffers are mapped in the trace directory itself.
    Local,
    /// Buffers are mapped on the node, and a thread copies them to the trace directory.
    Network,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum ClockChoice {
    /// The cycle counter where it is usable.
    Auto,
    Monotonic,
}

/// Whether threads are sampled between their calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Sampling {
    /// As `On`, but under a seccomp filter the kernel is not asked for samples, since that could end the process.
    Auto,
    On,
    Off,
}

/// How much is recorded of the work that NCCL and RCCL enqueue. Each level includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum GpuDetail {
    /// The profiler plugin stays off.
    Calls,
    /// `Kernels` where this version of the library is safe, cheap and right with it, and else the most that is.
    Auto,
    Kernels,
    Proxy,
}

/// Each level includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
pub enum DebugLevel {
    Version,
    Warn,
    Info,
    Trace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Subsystem {
    Init,
    Env,
    Link,
    File,
    Comm,
    Call,
}

/// Reads one of `T`'s words, in any case.
pub fn parse_choice<T: VariantArray + Copy + Into<&'static str>>(text: &str) -> Result<T, String> {
    parse_word(T::VARIANTS, text)
}

fn parse_word<T: Copy + Into<&'static str>>(choices: &[T], text: &str) -> Result<T, String> {
    let word = trim(text);
    let name = |choice: &T| -> &'static str { (*choice).into() };
    choices.iter().find(|choice| name(choice).eq_ignore_ascii_case(word)).copied().ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(name).collect();
        format!("'{word}' is not one of: {}", names.join(", "))
    })
}

fn parse_list<T: Copy + Into<&'static str>>(choices: &[T], text: &str) -> Result<Vec<T>, String> {
    let words: Vec<_> = text.split([',', ' ']).map(trim).filter(|word| !word.is_empty()).collect();
    if words.iter().any(|word| word.eq_ignore_ascii_case("all")) {
        return Ok(choices.to_vec());
    }
    if words.is_empty() {
        return Err("the list is empty".into());
    }
    words.into_iter().map(|word| parse_word(choices, word)).collect()
}

/// Reads `mpi,ucx`, `all` or `none`.
pub fn parse_layers(text: &str) -> Result<Layers, String> {
    if trim(text).eq_ignore_ascii_case("none") {
        return Ok(Layers::NONE);
    }
    parse_list(&LAYERS, text).map(Layers::from_iter)
}

/// All but `uct`, which relies on more of UCX than it promises.
pub fn default_layers() -> Layers {
    LAYERS.into_iter().filter(|&layer| layer != Layer::Uct).collect()
}

/// Reads `INIT,FILE`, `ALL`, or `^CALL` for all but the listed ones.
pub fn parse_subsystems(text: &str) -> Result<Vec<Subsystem>, String> {
    let Some(excluded) = trim(text).strip_prefix('^') else { return parse_list(Subsystem::VARIANTS, text) };
    let excluded = parse_list(Subsystem::VARIANTS, excluded)?;
    Ok(Subsystem::VARIANTS.iter().copied().filter(|subsystem| !excluded.contains(subsystem)).collect())
}

pub fn parse_switch(text: &str) -> Result<bool, String> {
    match trim(text).to_ascii_lowercase().as_str() {
        "1" | "on" | "yes" | "y" | "true" => Ok(true),
        "0" | "off" | "no" | "n" | "false" => Ok(false),
        word => Err(format!("'{word}' is neither on nor off")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_read_in_any_case_and_with_line_endings() {
        assert_eq!(parse_choice("\u{feff}Info\r\n"), Ok(DebugLevel::Info));
        assert_eq!(parse_layers("MPI, ucx,"), Ok([Layer::Mpi, Layer::Ucx].into_iter().collect()));
        assert_eq!(parse_switch("OFF\r"), Ok(false));
    }

    #[test]
    fn a_wrong_word_is_answered_with_the_right_ones() {
        assert_eq!(parse_choice::<Storage>("nfs"), Err("'nfs' is not one of: auto, local, network".into()));
    }

    #[test]
    fn a_caret_inverts_the_subsystem_list() {
        use Subsystem::*;
        assert_eq!(parse_subsystems("^call,env"), Ok(vec![Init, Link, File, Comm]));
        assert_eq!(parse_subsystems("ALL"), Ok(vec![Init, Env, Link, File, Comm, Call]));
    }
}
