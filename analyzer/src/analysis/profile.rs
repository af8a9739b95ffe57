//! One rank's totals: by call site, by peer and by region.

use commtrace_format::{
    Action, Call, Digest, Direction, FunctionId, LaneId, Site, SiteTotal, Ticks, Total, size_class,
};
use rustc_hash::FxHashMap;

use super::report::RegionRow;
use crate::{
    model::{CallView, Finished, Job, Member, Observer, Origin, Rank, Region, Span},
    trace::Gap,
};

pub struct Profile<'a> {
    job: &'a Job,
    pub member: &'a Member,
    /// By the number of their origin.
    kept_sites: Vec<Option<SiteTotal>>,
    dropped_sites: Vec<SiteTotal>,
    /// By direction and peer; `None` is a peer that cannot be named.
    pub peers: FxHashMap<(Direction, Option<Rank>), Total>,
    pub sent_by_size: Vec<Total>,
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
}

impl<'a> Profile<'a> {
    pub fn new(job: &'a Job, member: &'a Member) -> Self {
        Self {
            job,
            member,
            kept_sites: Vec::new(),
            dropped_sites: Vec::new(),
            peers: FxHashMap::default(),
            sent_by_size: vec![Total::default(); size_class(u64::MAX) + 1],
            regions: FxHashMap::default(),
            nested: Ticks(0),
            open_calls: Vec::new(),
            lost_calls: 0,
            dropped_calls: 0,
            paused_calls: 0,
            undecoded_calls: 0,
            assumed_sizes: 0,
            has_loss: false,
        }
    }

    #[inline(always)]
    fn site(&mut self, &Origin { number, function, site }: &Origin) -> &mut SiteTotal {
        if self.kept_sites.len() <= number {
            self.kept_sites.resize(number + 1, None);
        }
        self.kept_sites[number].get_or_insert_with(|| SiteTotal { function, site, ..SiteTotal::default() })
    }

    /// A site may come more than once.
    pub fn sites(&self) -> impl Iterator<Item = &SiteTotal> {
        self.kept_sites.iter().flatten().chain(&self.dropped_sites)
    }

    /// The time in calls whose action is `chosen`.
    pub fn busy(&self, chosen: impl Fn(Action) -> bool) -> Ticks {
        let functions = &self.member.trace.functions;
        let sites =
            self.sites().filter(|site| functions.get(site.function).is_some_and(|layout| chosen(layout.action)));
        sites.fold(Ticks(0), |sum, site| sum.plus(site.busy))
    }

    fn add_digest(&mut self, calls: u64, digest: &Digest) {
        self.has_loss |= digest.lost_calls > 0;
        self.lost_calls = self.lost_calls.saturating_add(digest.lost_calls);
        self.paused_calls = self.paused_calls.saturating_add(digest.paused_calls);
        let dropped = calls.saturating_sub(digest.lost_calls).saturating_sub(digest.paused_calls);
        self.dropped_calls = self.dropped_calls.saturating_add(dropped);
        self.dropped_sites.extend(&digest.sites);
        for channel in digest.channels.iter().filter(|channel| channel.total.count > 0) {
            let peer = match channel.group {
                Some(group) => self.job.peer_rank(self.member, group, channel.peer),
                None => {
                    u32::try_from(channel.peer).ok().and_then(|peer| peer.checked_add(self.member.first_rank)).map(Rank)
                }
            };
            self.peers
                .entry((channel.direction, peer.filter(|peer| peer.0 < self.job.size)))
                .or_default()
                .add(channel.total);
        }
        self.sent_by_size.iter_mut().zip(&digest.sizes).for_each(|(sum, &total)| sum.add(total));
    }
}

impl Observer for Profile<'_> {
    #[inline(always)]
    fn call(&mut self, view: &CallView) {
        let CallView { call, layout, .. } = view;
        let errors = (layout.error(call) != 0).into();
        self.site(view.origin).add(Total { count: call.count, bytes: 0 }, call.busy, errors);
        if layout.is_undecoded(call) {
            self.undecoded_calls = self.undecoded_calls.saturating_add(call.count);
        }
        if call.depth > 0 && layout.action.is_communication() {
            self.nested = self.nested.plus(call.busy);
        }
        if view.is_last {
            self.open_calls.push((call.function, call.site));
        }
    }

    fn assumed_size(&mut self) {
        self.assumed_sizes += 1;
    }

    fn unknown_call(&mut self, call: &Call) {
        (self.lost_calls, self.has_loss) = (self.lost_calls.saturating_add(call.count), true);
    }

    #[inline(always)]
    fn finished(&mut self, operations: &Finished) {
        if operations.bytes > 0 {
            self.site(operations.origin).total.add(Total { count: 0, bytes: operations.bytes });
        }
        if let Some(sent) = operations.sent {
            self.peers.entry((Direction::Send, sent.peer)).or_default().add(Total::one(sent.bytes));
            self.sent_by_size[size_class(sent.bytes)].add(Total::one(sent.bytes));
        }
        if let Some(received) = operations.received {
            self.peers.entry((Direction::Receive, received.peer)).or_default().add(Total::one(received.bytes));
        }
    }

    fn region(&mut self, region: &Region) {
        let Region { name, span, calls, communication_ns, .. } = *region;
        let row =
            RegionRow { name: String::new(), count: 1, time_ns: span.end.since(span.begin), calls, communication_ns };
        match self.regions.get_mut(name) {
            Some(sum) => sum.add(&row),
            None => drop(self.regions.insert(name.into(), row)),
        }
    }

    fn gap(&mut self, _: LaneId, _: Span, gap: &Gap) {
        match &gap.digest {
            Some(digest) => self.add_digest(gap.calls, digest),
            None => {
                self.has_loss |= gap.calls > 0;
                self.lost_calls = self.lost_calls.saturating_add(gap.calls);
            }
        }
    }
}
