//! One rank's totals: by call site, by peer and by region.

use commtrace_format::{
    Action, Call, Digest, Direction, FunctionId, Layer, Layout, LocationId, PerLayer, Posting, Site, SiteTotal, Ticks,
    Total, size_class,
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    communicators::Operations, device_profile::DeviceProfile, process_groups::ProcessGroups, protocols::Usage,
    rows::RegionRow, slowness::Bursts,
};
use crate::{
    job::{Job, Member, Rank, Span},
    ops::{
        Access, CallState, CallView, Enqueue, Execution, Finished, Notes, Observer, Origin, Poster, Protocols, Region,
        Rules, Work,
    },
    saved::{Saved, saved_fields},
    trace::Gap,
};

pub(crate) struct Profile<'a> {
    job: &'a Job,
    pub member: &'a Member,
    tables: Protocols<'a>,
    pub totals: Totals,
}

/// The part of a profile that can go from one worker to another.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    /// By the number of their origin.
    kept_sites: Vec<Option<SiteTotal>>,
    dropped_sites: Vec<SiteTotal>,
    /// By direction and peer; `None` is a peer that cannot be named.
    pub peers: PerLayer<FxHashMap<(Direction, Option<Rank>), Total>>,
    pub sent_by_size: PerLayer<Vec<Total>>,
    /// A digest has no sizes of accesses, so dropped ones are missing.
    pub accessed_by_size: PerLayer<Vec<Total>>,
    pub protocols: Usage,
    pub device: DeviceProfile,
    pub process_groups: ProcessGroups,
    pub bursts: Bursts,
    pub operations: Operations,
    pub regions: FxHashMap<String, RegionRow>,
    /// Time in communication inside other calls, which is theirs already.
    pub nested: Ticks,
    pub open_calls: Vec<(FunctionId, Site)>,
    pub lost_calls: u64,
    pub dropped_calls: u64,
    pub paused_calls: u64,
    pub undecoded_calls: u64,
    pub assumed_sizes: u64,
    pub has_loss: bool,
    /// Some of its dropped requests could not be followed to their ends.
    pub has_inexact_totals: bool,
}

impl Saved for Profile<'_> {
    saved_fields! {
        values: totals;
        parts: tables;
        unsaved: job, member;
    }
}

impl<'a> Profile<'a> {
    pub(crate) fn new(job: &'a Job, member: &'a Member, totals: Totals) -> Self {
        Self { job, member, tables: Protocols::new(&member.trace), totals }
    }

    #[inline(always)]
    fn site(&mut self, &Origin { number, function, site }: &Origin) -> &mut SiteTotal {
        if self.totals.kept_sites.len() <= number {
            self.totals.kept_sites.resize(number + 1, None);
        }
        self.totals.kept_sites[number].get_or_insert_with(|| SiteTotal { function, site, ..SiteTotal::default() })
    }

    /// A site may come more than once.
    pub(crate) fn sites(&self) -> impl Iterator<Item = &SiteTotal> {
        self.totals.kept_sites.iter().flatten().chain(&self.totals.dropped_sites)
    }

    /// Each site with its function.
    pub(crate) fn sites_in_layouts(&self) -> impl Iterator<Item = (&SiteTotal, &'a Layout)> {
        self.sites().filter_map(|site| Some((site, self.member.trace.functions.get(site.function)?)))
    }

    /// The time in the program's own calls whose action is `chosen`.
    pub(crate) fn busy(&self, chosen: impl Fn(Action) -> bool) -> Ticks {
        let sites = self.sites_in_layouts().filter(|(_, layout)| layout.is_own() && chosen(layout.action));
        sites.fold(Ticks(0), |sum, (site, _)| sum.plus(site.busy))
    }

    /// The program's own calls, and those that libraries made for it.
    pub(crate) fn calls(&self, inner: bool) -> u64 {
        let is_inner = |site: &SiteTotal| self.member.trace.functions.get(site.function).is_some_and(|it| it.is_inner);
        self.sites().filter(|site| is_inner(site) == inner).fold(0, |sum, site| sum.saturating_add(site.total.count))
    }

    #[inline(always)]
    fn add_peer(&mut self, layer: Layer, direction: Direction, peer: Option<Rank>, total: Total) {
        self.totals.peers[layer].entry((direction, peer)).or_default().add(total);
    }

    #[inline(always)]
    fn add_size(&mut self, layer: Layer, class: usize, total: Total) {
        add_to_class(&mut self.totals.sent_by_size[layer], class, total);
    }

    fn add_digest(&mut self, calls: u64, digest: &Digest) {
        self.totals.has_loss |= digest.lost_calls > 0;
        self.totals.device.skip(self.member, digest);
        for channel in digest.channels.iter().filter(|channel| channel.total.count > 0 && self.member.holds(channel)) {
            let peer = self.job.peer_of_channel(self.member, channel);
            self.add_peer(channel.layer, channel.direction, peer, channel.total);
        }
        if !self.member.is_first() {
            return;
        }
        self.totals.lost_calls = self.totals.lost_calls.saturating_add(digest.lost_calls);
        self.totals.paused_calls = self.totals.paused_calls.saturating_add(digest.paused_calls);
        let dropped = calls.saturating_sub(digest.lost_calls).saturating_sub(digest.paused_calls);
        self.totals.dropped_calls = self.totals.dropped_calls.saturating_add(dropped);
        self.totals.dropped_sites.extend(&digest.sites);
        for &(layer, class, total) in &digest.sizes {
            self.add_size(layer, usize::from(class).min(size_class(u64::MAX)), total);
        }
    }
}

#[inline(always)]
fn add_to_class(sizes: &mut Vec<Total>, class: usize, total: Total) {
    if sizes.len() <= class {
        sizes.resize(class + 1, Total::default());
    }
    sizes[class].add(total);
}

impl Observer for Profile<'_> {
    #[inline(always)]
    fn call(&mut self, view: &CallView) {
        let CallView { call, layout, .. } = view;
        let errors = (layout.error(call) != 0).into();
        self.site(view.origin).add(Total { count: call.count, bytes: 0 }, call.busy, errors);
        if layout.is_undecoded(call) {
            self.totals.undecoded_calls = self.totals.undecoded_calls.saturating_add(call.count);
        }
        self.totals.protocols.add(&mut self.tables, layout, call);
        if Rules::of(layout.layer).has_process_groups {
            self.totals.process_groups.call(self.member, view, &mut self.totals.device);
        }
        if call.depth > 0 && layout.is_own() && layout.action.is_communication() {
            self.totals.nested = self.totals.nested.plus(call.busy);
        }
        if view.is_last && layout.is_own() && !self.member.trace.has_stopped_recording() {
            self.totals.open_calls.push((call.function, call.site));
        }
    }

    #[inline(always)]
    fn posted(&mut self, by: &Poster, _: u64, posting: &Posting, _: &mut Notes) {
        self.totals.bursts.posted(by, posting);
        self.totals.operations.posted(by, posting);
        if Rules::of(by.layout.layer).has_process_groups {
            self.totals.process_groups.posted(self.member, by, posting, &mut self.totals.device);
        }
    }

    fn noticed(&mut self, mark: &CallView) {
        if Rules::of(mark.layout.layer).has_process_groups {
            self.totals.process_groups.noticed(self.member, &mut self.totals.device);
        }
    }

    #[inline]
    fn access(&mut self, access: &Access) {
        let total = Total::one(access.bytes);
        self.add_peer(access.layer, access.direction, access.target, total);
        add_to_class(&mut self.totals.accessed_by_size[access.layer], size_class(access.bytes), total);
    }

    fn assumed_size(&mut self) {
        self.totals.assumed_sizes += 1;
    }

    fn unknown_call(&mut self, call: &Call) {
        (self.totals.lost_calls, self.totals.has_loss) = (self.totals.lost_calls.saturating_add(call.count), true);
    }

    #[inline(always)]
    fn finished(&mut self, operations: &Finished) {
        if Rules::of(operations.layer).has_process_groups {
            self.totals.process_groups.finished(operations, &mut self.totals.device);
        }
        if operations.bytes > 0 {
            self.site(operations.origin).total.add(Total { count: 0, bytes: operations.bytes });
        }
        if let Some(sent) = operations.sent {
            self.add_peer(operations.layer, Direction::Send, sent.peer, Total::one(sent.bytes));
            self.add_size(operations.layer, size_class(sent.bytes), Total::one(sent.bytes));
        }
        if let Some(received) = operations.received {
            self.totals.bursts.received();
            self.add_peer(operations.layer, Direction::Receive, received.peer, Total::one(received.bytes));
        }
    }

    fn enqueued(&mut self, work: &Work, call: &Enqueue) {
        self.totals.device.enqueued(work, call);
    }

    fn executed(&mut self, execution: &Execution) {
        self.totals.device.executed(self.member, execution);
    }

    fn region(&mut self, region: &Region) {
        let Region { name, span, calls, communication_ns, .. } = *region;
        let row = RegionRow { count: 1, time_ns: span.length(), calls, communication_ns, ..RegionRow::default() };
        match self.totals.regions.get_mut(name) {
            Some(sum) => sum.add(&row),
            None => drop(self.totals.regions.insert(name.into(), row)),
        }
    }

    fn end(&mut self, _: &CallState) {
        self.totals.protocols.choices = self.tables.choices.clone();
        self.totals.device.end();
    }

    fn gap(&mut self, _: LocationId, span: Span, gap: &Gap) {
        match &gap.digest {
            Some(digest) => {
                let has_dropped = gap.calls > digest.paused_calls.saturating_add(digest.lost_calls);
                self.totals.has_inexact_totals |= has_dropped && digest.lost_calls == 0 && !digest.inexact.is_empty();
                self.add_digest(gap.calls, digest);
            }
            None => {
                self.totals.has_loss |= gap.calls > 0 || span.end > span.begin;
                self.totals.lost_calls =
                    self.totals.lost_calls.saturating_add(if self.member.is_first() { gap.calls } else { 0 });
            }
        }
    }
}
