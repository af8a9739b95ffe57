//! Reads the tables in which a UCX endpoint lists its protocols.
//!
//! UCX has two ways of choosing, and prints each in its own layout. What a table does not say is unknown.

use commtrace_format::{Mode, Transport};
use itertools::Itertools;

use super::{Choice, Protocol};

/// The headers of a plain and a synchronous message of one fragment.
const HEADER_BYTES: u64 = 8;
const SYNCHRONOUS_HEADER_BYTES: u64 = 24;

/// They cover every size once, in order.
pub(crate) fn choices(text: &str, mode: Mode, transports: &[Transport]) -> Vec<Choice> {
    let found = match text.contains('|') {
        _ if mode.has(Mode::UNKNOWN | Mode::DEVICE_MEMORY) => None,
        true => from_table(text, mode),
        false => from_thresholds(text, mode, transports),
    };
    let is_whole = |choices: &Vec<Choice>| {
        let next = |start, it: &Choice| (start == Some(it.from) && it.from <= it.to).then(|| it.to.checked_add(1));
        choices.iter().try_fold(Some(0), next) == Some(None)
    };
    let found = found.filter(is_whole).unwrap_or_else(|| vec![Choice::unknown(0, u64::MAX)]);
    found.into_iter().flat_map(|choice| split_at_fragments(choice, mode, transports)).flatten().collect()
}

/// Only the newest tables tell where a message no longer fits one packet.
fn split_at_fragments(choice: Choice, mode: Mode, transports: &[Transport]) -> [Option<Choice>; 2] {
    let limits = transports.iter().find(|transport| transport.name == choice.transport);
    let packet = match (choice.protocol, choice.is_multi_fragment, limits) {
        (Protocol::EagerBcopy, false, Some(limits)) => limits.max_copied,
        (Protocol::EagerZcopy, false, Some(limits)) => limits.max_zero_copy,
        _ => return [Some(choice), None],
    };
    let fits = packet.saturating_sub(if mode.has(Mode::SYNCHRONOUS) { SYNCHRONOUS_HEADER_BYTES } else { HEADER_BYTES });
    let from = choice.from.max(fits.saturating_add(1));
    let several = (fits < choice.to).then(|| Choice { from, is_multi_fragment: true, ..choice.clone() });
    [(choice.from <= fits).then(|| Choice { to: choice.to.min(fits), ..choice }), several]
}

fn cells(line: &str) -> Vec<&str> {
    let inside = line.split_once('|').and_then(|(_, rest)| rest.rsplit_once('|'));
    inside.map(|(inside, _)| inside.split('|').map(str::trim).collect()).unwrap_or_default()
}

/// The newer layout: a titled table for each kind of call, with a row for each range.
fn from_table(text: &str, mode: Mode) -> Option<Vec<Choice>> {
    let lines: Vec<_> = text.lines().map(cells).filter(|cells| !cells.is_empty()).collect();
    let call = if mode.has(Mode::SYNCHRONOUS) {
        "synchronous tagged message by ucp_tag_send_sync*"
    } else {
        "tagged message by ucp_tag_send*"
    };
    let flags = [(Mode::FAST_COMPLETION, "fast-completion"), (Mode::MULTI_SEND, "multi")];
    let flags: Vec<_> = flags.into_iter().filter(|&(bit, _)| mode.has(bit)).map(|(_, name)| name).collect();
    let flags = if flags.is_empty() { String::new() } else { format!("({})", flags.join("|")) };
    let data = match () {
        () if mode.pieces() > 1 => format!("iov[{}] ", mode.pieces()),
        () if mode.has(Mode::IOV) => "iov ".into(),
        () if mode.has(Mode::GENERIC) => "generic ".into(),
        () => String::new(),
    };
    let title = format!("{call}{flags} from {data}");
    // Two flags are joined by the same bar that parts cells.
    let titled = |ending: &str| -> Vec<usize> {
        let is_title = |cells: &[&str]| {
            (0..cells.len()).any(|first| cells[first..].join("|").starts_with(&format!("{title}{ending}")))
        };
        (0..lines.len()).filter(|&index| is_title(&lines[index])).collect()
    };
    // Unless the call says where its data is, UCX finds out for itself, and then only the host's tables are safe.
    let is_from_device = |index: &usize| {
        ["cuda", "rocm", "ze-"].iter().any(|name| lines[*index].join("|").contains(&format!("{data}{name}")))
    };
    if !mode.has(Mode::HOST_MEMORY) && titled("").iter().any(is_from_device) {
        return None;
    }
    let start = *titled("host memory").first()?;
    let rows = lines[start + 1..].iter().skip_while(|cells| cells[0] == "Range").take_while(|cells| cells.len() >= 3);
    let mut choices = Vec::new();
    for row in rows {
        let [.., range, description, transport] = row[..] else { return None };
        let (from, to) = range.split_once("..").unwrap_or((range, range));
        let protocol = match description {
            _ if description.contains("rendezvous") => Protocol::Rendezvous,
            _ if !description.contains("eager") => Protocol::Unknown,
            _ if description.contains("short") => Protocol::EagerShort,
            _ if description.contains("zero-copy") => Protocol::EagerZcopy,
            _ if description.contains("copy-in") => Protocol::EagerBcopy,
            _ => Protocol::Unknown,
        };
        let is_multi_fragment = protocol != Protocol::Rendezvous && description.contains("multi-frag");
        // The mark is on what the receiver decides. For scattered data it does not choose as the table expects.
        let is_a_guess = description.starts_with("(?)") && mode.has(Mode::IOV | Mode::GENERIC);
        let transport = if transport.is_empty() || is_a_guess { "unknown" } else { transport }.into();
        choices.push(Choice { from: size(from)?, to: size(to)?, protocol, is_multi_fragment, transport });
        if to == "inf" {
            break;
        }
    }
    Some(choices)
}

/// The `sysv/memory` of a line such as `lane[0]:  2:sysv/memory.0 md[2] ...`.
pub fn transport_in_line(line: &str) -> Option<&str> {
    let word = line.split_once("lane[")?.1.split_whitespace().find(|word| word.contains('/'))?;
    Some(word.split_once(':')?.1.rsplit_once('.')?.0)
}

fn size(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[digits.len()..];
    if unit == "inf" {
        return Some(u64::MAX);
    }
    let power = ["", "K", "M", "G", "T"].iter().position(|&known| known == unit)?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

/// The older layout: one line for each kind of call, such as `0..<egr/short>..93..<egr/bcopy>..8256..<rndv>..(inf)`.
/// It is about contiguous data, and UCX departs from it in the ways that are applied here.
fn from_thresholds(text: &str, mode: Mode, transports: &[Transport]) -> Option<Vec<Choice>> {
    let line = |name: &str| {
        let ranges = text.lines().find_map(|line| line.split_once(&format!(" {name}: ")))?.1;
        let words: Vec<_> = ranges.trim().split("..").collect();
        let bound = |word: &str| if word == "(inf)" { Some(u64::MAX) } else { word.parse().ok() };
        let start_of =
            |protocol| words.iter().position(|&word| word == protocol).map(|at| bound(words[at.checked_sub(1)?]));
        let is_known = |word: &&str| {
            bound(word).is_some() || ["<egr/short>", "<egr/bcopy>", "<egr/zcopy>", "<rndv>"].contains(word)
        };
        words.iter().all(is_known).then_some(())?;
        let rendezvous = start_of("<rndv>").unwrap_or(Some(u64::MAX))?;
        let zero_copy = start_of("<egr/zcopy>").unwrap_or(Some(rendezvous))?;
        Some([start_of("<egr/bcopy>").unwrap_or(Some(zero_copy))?, zero_copy, rendezvous])
    };
    let is_fast = mode.has(Mode::FAST_COMPLETION);
    let name = match mode.has(Mode::SYNCHRONOUS) {
        _ if is_fast => "tag_send_nbr",
        true => "tag_send_sync",
        false => "tag_send",
    };
    let [mut copied, mut zero_copy, rendezvous] = line(name)?;
    let lanes = |role: &str| -> Vec<&str> {
        let has_role = |line: &&str| line.split_whitespace().any(|word| word.split('#').next() == Some(role));
        text.lines().filter(has_role).filter_map(transport_in_line).collect()
    };
    // A lane that matches tags in hardware has other limits.
    let eager = *lanes("am").first().filter(|_| lanes("tag_offload").is_empty())?;
    let limits = transports.iter().find(|transport| transport.name == eager)?;
    let direct = Some(lanes("rma_bw")).filter(|direct| !direct.is_empty() && !mode.has(Mode::IOV | Mode::GENERIC));

    // Such a send is never short, and the line hides where zero-copy starts if that is among the short sizes.
    let mut unsure = 0..0;
    if mode.has(Mode::SYNCHRONOUS | Mode::IOV | Mode::GENERIC) {
        if zero_copy == copied && !is_fast && !mode.has(Mode::GENERIC) {
            unsure = 0..copied;
        }
        copied = 0;
    }
    if mode.has(Mode::GENERIC) {
        zero_copy = rendezvous;
        // Packed data has a threshold of its own, which the line shows only if it is the lower one.
        if !is_fast && !lanes("rma_bw").is_empty() {
            unsure = rendezvous..u64::MAX;
        }
    } else if mode.has(Mode::IOV) && !is_fast && limits.max_zero_copy > 0 {
        // Its zero-copy threshold depends on the number of pieces.
        unsure = 0..rendezvous;
    }

    let bounds = [0, copied, zero_copy, rendezvous, unsure.start, unsure.end];
    let mut choices: Vec<Choice> = Vec::new();
    for from in bounds.into_iter().filter(|&bound| bound < u64::MAX).sorted() {
        let protocol = match from {
            _ if unsure.contains(&from) => Protocol::Unknown,
            _ if from < copied => Protocol::EagerShort,
            _ if from < zero_copy => Protocol::EagerBcopy,
            _ if from < rendezvous => Protocol::EagerZcopy,
            _ => Protocol::Rendezvous,
        };
        let transport = match (protocol, &direct) {
            (Protocol::Rendezvous, Some(direct)) => direct.join(" and "),
            _ => eager.into(),
        };
        match choices.last_mut() {
            Some(last) if last.protocol == protocol => continue,
            Some(last) => last.to = from - 1,
            None => {}
        }
        choices.push(Choice { from, to: u64::MAX, protocol, is_multi_fragment: false, transport });
    }
    Some(choices)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layout_that_is_not_known_gives_no_protocol() {
        let transports = [Transport { name: "tcp/lo".into(), max_copied: 8192, max_zero_copy: 65536 }];
        let protocols =
            |text: &str| choices(text, Mode(0), &transports).iter().map(|it| it.protocol).collect::<Vec<_>>();
        let line = "# lane[0]: 1:tcp/lo.0 md[1] -> md[1]/tcp am am_bw#0\n# tag_send: 0..<egr/short>..93..<rndv>..(inf)";
        let table = "| tagged message by ucp_tag_send* from host memory |\n| 0..92 | eager short | tcp/lo |\n\
                     | 93..inf | rendezvous | tcp/lo |";
        for known in [line, table] {
            assert_eq!(protocols(known), [Protocol::EagerShort, Protocol::Rendezvous]);
        }
        let changed = [
            line.replace("rndv", "warp"),
            line.replace("93", "93Q"),
            table.replace("93", "94"),
            table.replace("inf", "1M"),
        ];
        for text in changed.iter().map(String::as_str).chain(["", "| |", &table.replace("tagged", "labelled")]) {
            assert_eq!(protocols(text), [Protocol::Unknown], "{text}");
        }
        assert_eq!(protocols(&table.replace("eager short", "teleport")), [Protocol::Unknown, Protocol::Rendezvous]);
    }
}
