//! Sums up one lane's chunks into a [`Digest`].
//!
//! It reads chunks back with the ordinary decoder, and only those that are about to be given up, so a job that keeps
//! its whole trace pays nothing for it.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Call, CallReader, ChannelSum, ChunkHeader, Completion, Digest, Direction, Effect, Envelope, FunctionId,
    FunctionTable, GroupId, OpenRequest, Outcome, RegionMark, RequestTable, Site, SiteTotal, Status, Tally, Ticks,
    Total, size_class,
};

/// The most requests or regions that may cross a digest's edge. It keeps a digest small when a program leaks them.
const MAX_CROSSING: usize = 4096;

#[derive(Default)]
pub struct Ledger {
    reader: CallReader,
    /// Spans the chunks absorbed so far.
    header: Option<ChunkHeader>,
    sums: Sums,
}

#[derive(Default)]
struct Sums {
    inexact: bool,
    paused_calls: u64,
    lost_calls: u64,
    sites: FxHashMap<(FunctionId, Site), SiteTotal>,
    channels: FxHashMap<(Option<GroupId>, Direction, i64), (Tally, Total)>,
    sizes: Vec<Total>,
    collectives: FxHashMap<GroupId, u64>,
    completions: Vec<(u64, Status)>,
    open: RequestTable<(u64, OpenRequest)>,
    /// Requests whose cancelling has no known outcome yet.
    cancelling: FxHashSet<u64>,
    open_count: usize,
    posted: u64,
    regions: Vec<RegionMark>,
    freed_groups: Vec<GroupId>,
}

impl Ledger {
    pub fn absorb_chunk(&mut self, header: &ChunkHeader, records: Vec<u8>, functions: &FunctionTable) {
        self.extend(header);
        if header.paused {
            self.sums.paused_calls = self.sums.paused_calls.saturating_add(header.calls);
        }
        self.reader.load(header.start, records);
        loop {
            match self.reader.advance() {
                Ok(true) => self.sums.add_call(&self.reader.call(), header.paused, functions),
                Ok(false) => break,
                Err(_) => return self.sums.inexact = true,
            }
        }
    }

    /// Takes in the digest of a pause, when that is dropped in its turn.
    pub fn absorb_digest(&mut self, header: &ChunkHeader, digest: Digest) {
        self.extend(header);
        let sums = &mut self.sums;
        sums.inexact |= !digest.exact;
        sums.paused_calls = sums.paused_calls.saturating_add(digest.paused_calls);
        for (handle, status) in digest.completions {
            sums.complete(handle, status);
        }
        for channel in digest.channels {
            sums.add_to_channel((channel.group, channel.direction, channel.peer), channel.tally, channel.total);
        }
        for (group, count) in digest.collectives {
            *sums.collectives.entry(group).or_default() += count;
        }
        digest.open.into_iter().for_each(|request| sums.hold(request));
        digest.regions.into_iter().for_each(|mark| sums.add_region_mark(mark));
    }

    fn extend(&mut self, next: &ChunkHeader) {
        let span = self.header.get_or_insert(ChunkHeader { next_sequence: next.sequence, calls: 0, ..*next });
        let expected_calls = span.calls_before.saturating_add(span.calls);
        if span.next_sequence != next.sequence {
            self.sums.inexact = true;
            self.sums.lost_calls += next.calls_before.saturating_sub(expected_calls);
            while self.reader.abandon() {}
        }
        span.calls = next.calls_before.saturating_add(next.calls).saturating_sub(span.calls_before);
        span.paused &= next.paused;
        (span.next_sequence, span.end, span.sample) = (next.next_sequence, next.end, next.sample);
    }

    /// Groups whose end has been absorbed since the last call.
    pub fn take_freed_groups(&mut self) -> Vec<GroupId> {
        std::mem::take(&mut self.sums.freed_groups)
    }

    /// Keeps only the totals of groups that no later record can mention, so that a program that makes and frees groups
    /// for ever has a digest of bounded size. `world_rank` is `None` for a group that lives on.
    pub fn fold_groups(
        &mut self,
        is_freed: impl Fn(GroupId) -> bool,
        world_rank: impl Fn(GroupId, i64) -> Option<u32>,
    ) {
        self.sums.collectives.retain(|&group, _| !is_freed(group));
        let freed: Vec<_> = self.sums.channels.extract_if(|(group, ..), _| group.is_some_and(&is_freed)).collect();
        for ((group, direction, peer), (tally, total)) in freed {
            let peer = group.and_then(|group| world_rank(group, peer)).map_or(crate::peer::ANY, i64::from);
            self.sums.add_to_channel((None, direction, peer), tally, total);
        }
    }

    /// The digest of everything absorbed so far, if anything was.
    pub fn digest(&self) -> Option<(ChunkHeader, Digest)> {
        let sums = &self.sums;
        let mut open: Vec<_> = sums.open.iter().copied().collect();
        open.sort_unstable_by_key(|&(order, _)| order);
        let channels = sums.channels.iter().map(|(&(group, direction, peer), &(tally, total))| ChannelSum {
            group,
            direction,
            peer,
            tally,
            total,
        });
        let digest = Digest {
            // What a call that spans the edge went on to do is on neither side of it.
            exact: !sums.inexact && sums.cancelling.is_empty() && !self.reader.has_open_calls(),
            paused_calls: sums.paused_calls,
            lost_calls: sums.lost_calls,
            sites: sums.sites.values().copied().collect(),
            channels: channels.collect(),
            sizes: sums.sizes.clone(),
            collectives: sums.collectives.iter().map(|(&group, &count)| (group, count)).collect(),
            completions: sums.completions.clone(),
            open: open.into_iter().map(|(_, request)| request).collect(),
            regions: sums.regions.clone(),
        };
        Some((self.header?, digest))
    }

    /// The digest of one paused chunk.
    pub fn digest_of(header: &ChunkHeader, records: Vec<u8>, functions: &FunctionTable) -> Digest {
        let mut ledger = Self::default();
        ledger.absorb_chunk(header, records, functions);
        ledger.digest().map(|(_, digest)| digest).unwrap_or_default()
    }
}

impl Sums {
    fn add_call(&mut self, call: &Call, paused: bool, functions: &FunctionTable) {
        let Some(layout) = functions.get(call.function) else { return self.inexact = true };
        let mut bytes = 0u64;
        let request = |handle, receive| OpenRequest {
            handle,
            function: call.function,
            site: call.site,
            begin: call.begin,
            receive,
            assumed_bytes: None,
            paused,
        };
        layout.effects(call, |effect| match effect {
            Effect::Post(posting) => {
                bytes = bytes.saturating_add(posting.bytes);
                if let Some(send) = posting.send {
                    self.add_message(Direction::Send, send, (!paused).then_some(posting.bytes));
                }
                if let Some(group) = posting.collective {
                    *self.collectives.entry(group).or_default() += 1;
                }
                self.settle(
                    OpenRequest { assumed_bytes: posting.assumed_bytes, ..request(0, posting.receive) },
                    posting.completion,
                );
            }
            Effect::Complete { handle, status } => self.complete(handle, status),
            Effect::Adopt { handle, completion } => match (self.take(handle), completion) {
                (Some(claimed), _) => self.settle(request(0, claimed.receive), completion),
                // A claim knows its message already, so an earlier one can be completed without this call's status.
                (None, _) => {
                    self.add_completion(handle, Status::UNOBSERVED);
                    self.settle(request(0, None), completion);
                }
            },
            Effect::Cancel { handle } => self.cancelling.extend([handle]),
            Effect::FreeGroup(group) => self.freed_groups.push(group),
            Effect::Region { name, begins } => self.add_region_mark(RegionMark { name, begins, time: call.begin }),
        });
        if !paused && !layout.action.is_mark() {
            let errors = (layout.error(call) != 0).into();
            self.site(call.function, call.site).add(Total { count: call.count, bytes }, call.busy, errors);
        }
    }

    fn site(&mut self, function: FunctionId, site: Site) -> &mut SiteTotal {
        self.sites.entry((function, site)).or_insert(SiteTotal { function, site, ..SiteTotal::default() })
    }

    fn settle(&mut self, request: OpenRequest, completion: Completion) {
        match completion {
            Completion::Now(status) => self.finish(request, status),
            Completion::Later(handle) => self.hold(OpenRequest { handle, ..request }),
            Completion::Never => {}
        }
    }

    fn hold(&mut self, request: OpenRequest) {
        if self.open_count == MAX_CROSSING {
            self.inexact = true;
            self.open.drain().for_each(drop);
            self.open_count = 0;
        }
        self.open_count += 1;
        self.posted += 1;
        self.open.push(request.handle, (self.posted, request));
    }

    fn take(&mut self, handle: u64) -> Option<OpenRequest> {
        let (_, request) = self.open.pop(handle, |_| true)?;
        self.open_count -= 1;
        Some(request)
    }

    fn complete(&mut self, handle: u64, status: Status) {
        self.inexact |= self.cancelling.remove(&handle) && status.outcome == Outcome::Unobserved;
        match self.take(handle) {
            Some(request) => self.finish(request, status),
            None => self.add_completion(handle, status),
        }
    }

    fn add_completion(&mut self, handle: u64, status: Status) {
        if self.completions.len() < MAX_CROSSING {
            self.completions.push((handle, status));
        } else {
            // Waiting for a request that is inactive gives an empty status, and changes no channel.
            self.inexact |= status.source >= 0;
        }
    }

    fn finish(&mut self, request: OpenRequest, status: Status) {
        let status = status.or_assumed(request.receive, request.assumed_bytes);
        let Some(posted) = request.receive else { return self.inexact |= status.outcome == Outcome::Cancelled };
        let Some(message) = status.resolve(posted) else { return };
        self.inexact |= message.peer < 0 || message.tag < 0;
        self.add_message(Direction::Receive, message, (!request.paused).then_some(status.bytes));
        if !request.paused {
            self.site(request.function, request.site).add(Total { count: 0, bytes: status.bytes }, Ticks(0), 0);
        }
    }

    /// `bytes` is `None` for a message that belongs in no total.
    fn add_message(&mut self, direction: Direction, message: Envelope, bytes: Option<u64>) {
        let total = bytes.map_or(Total::default(), Total::one);
        self.add_to_channel((Some(message.group), direction, message.peer), Tally::of(message.tag), total);
        if let (Direction::Send, Some(bytes)) = (direction, bytes) {
            let class = size_class(bytes);
            self.sizes.resize(self.sizes.len().max(class + 1), Total::default());
            self.sizes[class].add(total);
        }
    }

    fn add_to_channel(&mut self, channel: (Option<GroupId>, Direction, i64), tally: Tally, total: Total) {
        let sums = self.channels.entry(channel).or_default();
        sums.0.add(tally);
        sums.1.add(total);
    }

    fn add_region_mark(&mut self, mark: RegionMark) {
        let begin = self.regions.iter().rposition(|open| !mark.begins && open.begins && open.name == mark.name);
        match begin {
            Some(begin) => self.regions.truncate(begin),
            None if self.regions.len() < MAX_CROSSING => self.regions.push(mark),
            None => {}
        }
    }
}
