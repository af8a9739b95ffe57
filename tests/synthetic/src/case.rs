//! Parses the cases that `tests/cases/README.md` describes.

use std::collections::BTreeMap;

/// A line's number, and what is wrong with it.
pub(crate) type Refusal = (usize, String);

/// How long a call takes if only its beginning is given.
const SHORT_CALL_NS: u64 = 1000;

/// A made-up job, and what the analyzer should say of it.
#[derive(Default)]
pub struct Case {
    pub name: String,
    pub line: usize,
    /// Each line's number, and its text after `expect`.
    pub expectations: Vec<(usize, String)>,
    pub(crate) steps: Vec<Step>,
    /// Names and members.
    pub(crate) communicators: Vec<(String, Vec<u32>)>,
    /// When the job was last seen, unless it finished.
    pub(crate) cut_ns: Option<u64>,
    pub(crate) is_running: bool,
}

/// A call, or something else that ranks do.
pub(crate) struct Step {
    pub line: usize,
    pub ranks: Vec<u32>,
    pub begin_ns: u64,
    /// `None` if the call never returns.
    pub end_ns: Option<u64>,
    pub name: String,
    /// A word without `=` has an empty value.
    pub words: BTreeMap<String, String>,
    /// A file and a line.
    pub site: (String, u64),
}

impl Case {
    /// The cases in a file. One with a wrong line gives that line's number and the reason, and hides no other case.
    pub fn parse_all(file: &str, text: &str) -> Vec<(Self, Option<Refusal>)> {
        let mut cases: Vec<(Self, Option<Refusal>)> = Vec::new();
        for (line, text) in (1..).zip(text.lines()) {
            let words = Vec::from_iter(text.split('#').next().unwrap_or_default().split_whitespace());
            let start = |name: &[&str]| Self { name: name.join(" "), line, ..Self::default() };
            match (&words[..], cases.last_mut()) {
                ([], _) => {}
                (["case", name @ ..], _) if !name.is_empty() => cases.push((start(name), None)),
                (_, None) => cases.push((start(&[]), Some((line, "a file starts with `case NAME`".into())))),
                (_, Some((_, Some(_)))) => {}
                (_, Some((case, refusal))) => *refusal = case.add(file, line, &words).err().map(|why| (line, why)),
            }
        }
        for (case, refusal) in cases.iter_mut().filter(|(case, _)| case.expectations.is_empty()) {
            refusal.get_or_insert((case.line, "the case expects nothing".into()));
        }
        cases
    }

    fn add(&mut self, file: &str, line: usize, words: &[&str]) -> Result<(), String> {
        match *words {
            ["expect", ref rest @ ..] if !rest.is_empty() => self.expectations.push((line, rest.join(" "))),
            ["comm", name, "=", members] => self.communicators.push((name.into(), parse_ranks(members)?)),
            ["job", state @ ("killed" | "running"), "at", time] if self.cut_ns.is_none() => {
                (self.cut_ns, self.is_running) = (Some(parse_time(time)?), state == "running");
            }
            ["rank" | "ranks", ranks, times, name, ref rest @ ..] => {
                let (begin, end) = times.split_once("..").map_or((times, None), |(begin, end)| (begin, Some(end)));
                let begin_ns = parse_time(begin)?;
                let end_ns = match end {
                    None => Some(begin_ns + SHORT_CALL_NS),
                    Some("never") => None,
                    Some(end) => Some(parse_time(end)?),
                };
                if end_ns.is_some_and(|end_ns| end_ns < begin_ns) {
                    return Err("the call ends before it begins".into());
                }
                let (rest, site) = match rest {
                    [rest @ .., "@", site] => {
                        let (file, line) = site.split_once(':').ok_or("a site is FILE:LINE")?;
                        (rest, (file.into(), parse_number(line)?))
                    }
                    _ => (rest, (file.into(), line as u64)),
                };
                let pairs = rest.iter().map(|word| word.split_once('=').unwrap_or((word, "")));
                let words = BTreeMap::from_iter(pairs.map(|(key, value)| (key.into(), value.into())));
                if words.len() < rest.len() {
                    return Err("a word is given twice".into());
                }
                let (ranks, name) = (parse_ranks(ranks)?, name.into());
                self.steps.push(Step { line, ranks, begin_ns, end_ns, name, words, site });
            }
            _ => return Err("this line is not understood".into()),
        }
        Ok(())
    }
}

pub(crate) fn parse_number(text: &str) -> Result<u64, String> {
    text.parse().map_err(|_| format!("`{text}` is not a number"))
}

/// `0,2-4`.
pub(crate) fn parse_ranks(text: &str) -> Result<Vec<u32>, String> {
    let mut ranks = Vec::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let range = parse_number(first)? as u32..=parse_number(last)? as u32;
        if range.is_empty() {
            return Err(format!("`{text}` runs backwards"));
        }
        ranks.extend(range);
    }
    Ok(ranks)
}

fn parse_time(text: &str) -> Result<u64, String> {
    let in_unit = |(unit, ns): (&str, f64)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * ns);
    let ns = [("us", 1e3), ("ms", 1e6), ("s", 1e9)].into_iter().find_map(in_unit).filter(|&ns| ns >= 0.0);
    ns.map(|ns| ns.round() as u64).ok_or_else(|| format!("`{text}` is not a time such as 20us, 1.5ms or 3s"))
}
