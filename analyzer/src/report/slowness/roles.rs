//! Groups ranks by the functions from which they communicate. Ranks of different roles are not compared with each other.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::rows::Role;
use crate::{
    job::{CallPath, Job},
    report::{Profile, RankRow},
    units::sum,
};

/// A job with more kinds of ranks has no roles to speak of.
const MAX_ROLES: usize = 16;
/// Fewer calls say nothing of a rank.
const MIN_CALLS: u64 = 10;
/// Two ranks have one role if this share of their calls comes through the same functions.
const MIN_OVERLAP: f64 = 0.2;

/// The share of a rank's calls that comes through each list of functions, by the list's number.
type Shares = BTreeMap<usize, f64>;

/// Numbers lists of functions, each from the outermost.
#[derive(Default)]
struct Lists {
    /// By the address of a path, which the job keeps.
    by_path: FxHashMap<usize, usize>,
    numbers: FxHashMap<Vec<String>, usize>,
    all: Vec<Vec<String>>,
}

impl Lists {
    fn number(&mut self, path: &CallPath) -> usize {
        *self.by_path.entry(path.as_ptr().addr()).or_insert_with(|| {
            let names = path.iter().rev().map(|it| it.function.clone()).filter(|it| !it.is_empty()).dedup().collect();
            *self.numbers.entry(names).or_insert_with_key(|names| {
                self.all.push(names.clone());
                self.all.len() - 1
            })
        })
    }

    /// The outermost function of the role's most common list through which the other roles make few calls.
    fn name(&self, own: &Shares, others: &[&Shares]) -> Option<String> {
        let (&most, _) = own.iter().max_by(|one, other| one.1.total_cmp(other.1))?;
        let is_theirs = |name: &String, shares: &Shares| {
            shares.iter().filter(|(list, _)| self.all[**list].contains(name)).map(|it| it.1).sum::<f64>() >= MIN_OVERLAP
        };
        self.all[most].iter().find(|name| !others.iter().any(|shares| is_theirs(name, shares))).cloned()
    }
}

/// `None` for a rank with too few calls.
fn shares(job: &Job, profile: &Profile, lists: &mut Lists) -> Option<Shares> {
    let sites = || profile.sites_in_layouts().filter(|(_, layout)| layout.is_own() && layout.action.is_communication());
    // A loop of polls would outweigh all else.
    let counted = || sites().filter(|(_, layout)| !layout.results.has(commtrace_format::Field::Found));
    let calls = Some(sum(counted().map(|(site, _)| site.total.count))).filter(|&calls| calls >= MIN_CALLS)?;
    let mut shares = Shares::new();
    for (site, _) in counted() {
        *shares.entry(lists.number(&job.path(profile.member, site.site))).or_default() +=
            site.total.count as f64 / calls as f64;
    }
    Some(shares)
}

fn overlap(one: &Shares, other: &Shares) -> f64 {
    one.iter().filter_map(|(list, share)| Some(share.min(*other.get(list)?))).sum()
}

/// None if all ranks have one role. `rows` are in the order of `profiles`.
pub(crate) fn roles(job: &Job, profiles: &[Profile], rows: &[RankRow]) -> Vec<Role> {
    let (mut lists, mut kinds) = (Lists::default(), Vec::<(Shares, Vec<&RankRow>)>::new());
    for (profile, row) in profiles.iter().zip(rows) {
        let Some(own) = shares(job, profile, &mut lists) else { continue };
        // A rank that is like several kinds, as one in the middle of a pipeline is, joins them.
        let mut alike = Vec::from_iter(kinds.extract_if(.., |(shares, _)| overlap(shares, &own) >= MIN_OVERLAP));
        let mut kind = if alike.len() == 1 { alike.remove(0) } else { (own, Vec::new()) };
        kind.1.extend(alike.into_iter().flat_map(|(_, rows)| rows).chain([row]));
        kinds.push(kind);
        if kinds.len() > MAX_ROLES {
            return Vec::new();
        }
    }
    let role = |(index, (shares, rows)): (usize, &(Shares, Vec<&RankRow>))| {
        let others = Vec::from_iter(kinds.iter().enumerate().filter(|it| it.0 != index).map(|(_, it)| &it.0));
        let mean = |part: fn(&RankRow) -> u64| sum(rows.iter().map(|row| part(row))) / rows.len() as u64;
        Role {
            ranks: rows.iter().map(|row| row.rank).sorted().collect(),
            function: lists.name(shares, &others),
            computing_ns: mean(|row| row.split.computing_ns),
            transfer_ns: mean(|row| row.split.transfer_ns),
            waiting_ns: mean(|row| row.split.waiting_ns),
        }
    };
    kinds.iter().enumerate().filter(|_| kinds.len() > 1).map(role).sorted_by_key(|role| role.ranks[0]).collect()
}
