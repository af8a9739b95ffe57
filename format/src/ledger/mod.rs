//! Sums up one location's chunks into a [`Digest`].
//!
//! It reads chunks back with the ordinary decoder, and only those that are about to be given up, so a job that keeps
//! its whole trace pays nothing for it.

mod repeats;

use repeats::Repeats;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Call, CallReader, ChannelSum, ChunkHeader, Completion, Digest, Direction, Effect, Envelope, FunctionId,
    FunctionTable, GroupId, Layer, Layers, Layout, OpenRequest, Outcome, Posting, RegionMark, RequestTable, Site,
    SiteTotal, SpanningCall, Status, Tally, Ticks, Total, size_class,
};

/// The most requests or regions that may cross a digest's edge. It keeps a digest small when a program leaks them.
const MAX_CROSSING: usize = 4096;

type Channel = (Layer, Option<GroupId>, Direction, i64);

#[derive(Default)]
pub struct Ledger {
    reader: CallReader,
    /// Spans the chunks absorbed so far.
    header: Option<ChunkHeader>,
    sums: Sums,
}

#[derive(Default)]
struct Sums {
    inexact: Layers,
    paused_calls: u64,
    lost_calls: u64,
    sites: FxHashMap<(FunctionId, Site), SiteTotal>,
    channels: FxHashMap<Channel, (Tally, Total)>,
    sizes: FxHashMap<(Layer, u8), Total>,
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
        let (Self { reader, sums, .. }, mut repeats) = (self, Repeats::default());
        loop {
            if sums.cancelling.is_empty() {
                reader.skim(usize::MAX, |call| repeats.count(sums, call));
            }
            match reader.advance() {
                Ok(true) => {
                    repeats.prepare_for(sums, &reader.call(), header.paused, functions);
                    sums.add_call(&reader.call(), header.paused, functions)
                }
                Ok(false) => break,
                Err(_) => break sums.inexact = Layers::ALL,
            }
        }
        repeats.add_to(sums);
    }

    /// Takes in the digest of a pause, when that is dropped in its turn.
    pub fn absorb_digest(&mut self, header: &ChunkHeader, digest: Digest) {
        self.extend(header);
        let sums = &mut self.sums;
        sums.inexact = sums.inexact.union(digest.inexact);
        sums.paused_calls = sums.paused_calls.saturating_add(digest.paused_calls);
        for (handle, status) in digest.completions {
            sums.complete(handle, status);
        }
        for channel in digest.channels {
            let ChannelSum { layer, group, direction, peer, tally, total } = channel;
            sums.add_to_channel((layer, group, direction, peer), tally, total);
        }
        for (group, count) in digest.collectives {
            *sums.collectives.entry(group).or_default() += count;
        }
        digest.open.into_iter().for_each(|request| sums.hold(request));
        digest.regions.into_iter().for_each(|mark| sums.add_region_mark(mark));
        self.reader.resume(&digest.spanning);
    }

    fn extend(&mut self, next: &ChunkHeader) {
        let span = self.header.get_or_insert(ChunkHeader { next_sequence: next.sequence, calls: 0, ..*next });
        let expected_calls = span.calls_before.saturating_add(span.calls);
        if span.next_sequence != next.sequence {
            self.sums.inexact = Layers::ALL;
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
    /// for ever has a digest of bounded size. `lasting_name` gives a peer's world rank or uid.
    pub fn fold_groups(
        &mut self,
        is_freed: impl Fn(GroupId) -> bool,
        lasting_name: impl Fn(GroupId, i64) -> Option<i64>,
    ) {
        self.sums.collectives.retain(|&group, _| !is_freed(group));
        let is_over = |&(_, group, ..): &Channel| group.is_some_and(&is_freed);
        let freed: Vec<_> = self.sums.channels.extract_if(|channel, _| is_over(channel)).collect();
        for ((layer, group, direction, peer), (tally, total)) in freed {
            // Streams belong to their connection, and must not weigh on the count of the UCX worker's other messages.
            let tally = if layer.addresses_workers() && peer == crate::port::STREAM { Tally::default() } else { tally };
            let peer = group.and_then(|group| lasting_name(group, peer)).unwrap_or(crate::peer::ANY);
            self.sums.add_to_channel((layer, None, direction, peer), tally, total);
        }
    }

    /// The digest of everything absorbed so far, if anything was.
    pub fn digest(&self) -> Option<(ChunkHeader, Digest)> {
        let sums = &self.sums;
        let mut open: Vec<_> = sums.open.iter().copied().collect();
        open.sort_unstable_by_key(|&(order, _)| order);
        let channels = sums.channels.iter().map(|(&(layer, group, direction, peer), &(tally, total))| ChannelSum {
            layer,
            group,
            direction,
            peer,
            tally,
            total,
        });
        let digest = Digest {
            inexact: sums.inexact.union(sums.cancelling.iter().map(|&handle| Layer::of_handle(handle)).collect()),
            paused_calls: sums.paused_calls,
            lost_calls: sums.lost_calls,
            sites: sums.sites.values().copied().collect(),
            channels: channels.collect(),
            sizes: sums.sizes.iter().map(|(&(layer, class), &total)| (layer, class, total)).collect(),
            collectives: sums.collectives.iter().map(|(&group, &count)| (group, count)).collect(),
            completions: sums.completions.clone(),
            open: open.into_iter().map(|(_, request)| request).collect(),
            regions: sums.regions.clone(),
            spanning: self.reader.spanning_calls(),
        };
        Some((self.header?, digest))
    }

    /// The digest of one paused chunk, which began inside the `spanning` calls.
    pub fn digest_of(
        header: &ChunkHeader,
        records: Vec<u8>,
        spanning: &[SpanningCall],
        functions: &FunctionTable,
    ) -> Digest {
        let mut ledger = Self::default();
        ledger.reader.resume(spanning);
        ledger.absorb_chunk(header, records, functions);
        ledger.digest().map(|(_, digest)| digest).unwrap_or_default()
    }
}

/// What all of a call's requests have in common.
fn request_of(call: &Call, layout: &Layout, paused: bool) -> OpenRequest {
    let (handle, &Call { function, site, begin, .. }) = (layout.layer.qualify(0), call);
    OpenRequest { handle, function, site, begin, receive: None, assumed_bytes: None, paused }
}

impl Sums {
    fn add_call(&mut self, call: &Call, paused: bool, functions: &FunctionTable) {
        let Some(layout) = functions.get(call.function) else { return self.inexact = Layers::ALL };
        let (mut bytes, request) = (0u64, request_of(call, layout, paused));
        layout.effects(call, |effect| {
            if let Effect::Post(posting) = &effect {
                bytes = bytes.saturating_add(posting.bytes);
            }
            self.add_effect(effect, layout.layer, &request, 1);
        });
        if !paused && !layout.action.is_mark() {
            let errors = (layout.error(call) != 0).into();
            self.site(call.function, call.site).add(Total { count: call.count, bytes }, call.busy, errors);
        }
    }

    /// Only an effect that leaves the open requests alone can be added several `times` at once.
    #[inline(always)]
    fn add_effect(&mut self, effect: Effect, layer: Layer, request: &OpenRequest, times: u64) {
        match effect {
            Effect::Post(Posting { send, receive, collective, bytes, assumed_bytes, completion }) => {
                if let Some(send) = send {
                    self.add_message(Direction::Send, send, (!request.paused).then_some(bytes), times);
                }
                if let Some(group) = collective {
                    *self.collectives.entry(group).or_default() += times;
                }
                self.settle(OpenRequest { receive, assumed_bytes, ..*request }, completion, times);
            }
            Effect::Complete { handle, status } => self.complete(handle, status),
            Effect::Adopt { handle, completion } => match self.take(handle) {
                Some(OpenRequest { receive, assumed_bytes, .. }) => {
                    self.settle(OpenRequest { receive, assumed_bytes, ..*request }, completion, 1)
                }
                // A claim knows its message already, so an earlier one can be completed without this call's status.
                None => {
                    self.add_completion(handle, Status::UNOBSERVED);
                    self.settle(*request, completion, 1);
                }
            },
            Effect::Cancel { handle } => self.cancelling.extend([handle]),
            Effect::Access { direction, group, peer, bytes } if !request.paused => {
                let total = Total::one(bytes).times(times);
                self.add_to_channel((layer, Some(group), direction, peer), Tally::default(), total);
            }
            Effect::Access { .. } => {}
            Effect::FreeGroup(group) => self.freed_groups.push(group),
            Effect::Region { name, begins } => self.add_region_mark(RegionMark { name, begins, time: request.begin }),
        }
    }

    #[inline(always)]
    fn holds(&self, handle: u64) -> bool {
        self.open_count > 0 && self.open.oldest(handle).is_some()
    }

    fn site(&mut self, function: FunctionId, site: Site) -> &mut SiteTotal {
        self.sites.entry((function, site)).or_insert(SiteTotal { function, site, ..SiteTotal::default() })
    }

    fn settle(&mut self, request: OpenRequest, completion: Completion, times: u64) {
        match completion {
            Completion::Now(status) => self.finish(request, status, times),
            Completion::Later(handle) => self.hold(OpenRequest { handle, ..request }),
            Completion::Never => {}
        }
    }

    fn hold(&mut self, request: OpenRequest) {
        // Only MPI shares a handle among requests.
        if Layer::of_handle(request.handle) != Layer::Mpi
            && let Some(stale) = self.take(request.handle)
        {
            self.finish(stale, Status::UNOBSERVED, 1);
        }
        if self.open_count == MAX_CROSSING {
            self.open.drain().for_each(|(_, lost)| self.inexact.insert_if(true, Layer::of_handle(lost.handle)));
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
        let is_in_doubt = self.cancelling.remove(&handle) && status.outcome == Outcome::Unobserved;
        self.inexact.insert_if(is_in_doubt, Layer::of_handle(handle));
        match self.take(handle) {
            Some(request) => self.finish(request, status, 1),
            None => self.add_completion(handle, status),
        }
    }

    fn add_completion(&mut self, handle: u64, status: Status) {
        if self.completions.len() < MAX_CROSSING {
            self.completions.push((handle, status));
        } else {
            // Waiting for a request that is inactive gives an empty status, and changes no channel.
            self.inexact.insert_if(status.source >= 0, Layer::of_handle(handle));
        }
    }

    fn finish(&mut self, request: OpenRequest, status: Status, times: u64) {
        let status = status.or_assumed(request.receive, request.assumed_bytes);
        let Some(posted) = request.receive else {
            return self.inexact.insert_if(status.outcome == Outcome::Cancelled, Layer::of_handle(request.handle));
        };
        let Some(message) = status.resolve(posted) else { return };
        self.inexact.insert_if(message.has_wildcard(), message.layer);
        self.add_message(Direction::Receive, message, (!request.paused).then_some(status.moved_bytes()), times);
        if !request.paused {
            self.site(request.function, request.site).add(
                Total { count: 0, bytes: status.moved_bytes() }.times(times),
                Ticks(0),
                0,
            );
        }
    }

    /// `bytes` is `None` for a message that belongs in no total.
    fn add_message(&mut self, direction: Direction, message: Envelope, bytes: Option<u64>, times: u64) {
        let total = bytes.map_or(Total::default(), Total::one).times(times);
        self.add_to_channel(
            (message.layer, Some(message.group), direction, message.peer),
            Tally::of(message.tag).times(times),
            total,
        );
        if let (Direction::Send, Some(bytes)) = (direction, bytes) {
            self.sizes.entry((message.layer, size_class(bytes) as u8)).or_default().add(total);
        }
    }

    fn add_to_channel(&mut self, channel: Channel, tally: Tally, total: Total) {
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
