//! Shows a call's recorded arguments and results as the arguments of its Perfetto slice.

use commtrace_format::{
    CollectiveKind, Datatype, Field, GroupId, IN_PLACE, Pattern, Property, Reduction, UNWOUND, peer,
};
use rustc_hash::FxHashMap;

use super::{Sequence, Table, Value};
use crate::{
    job::{Job, Member},
    ops::{CallView, Chosen, Protocols, Rules, is_predefined},
};

/// A list longer than this shows its length and its first items.
const MAX_ITEMS: usize = 8;

/// Interned ids by what they stand for, which spares each call the look-up of its strings.
pub(crate) struct Arguments<'a> {
    job: &'a Job,
    member: &'a Member,
    protocols: Protocols<'a>,
    /// By field and, within a list, position plus one. 0 until it is interned.
    keys: Vec<[u32; MAX_ITEMS + 1]>,
    groups: FxHashMap<u64, u64>,
    datatypes: FxHashMap<u64, u64>,
    modes: FxHashMap<u64, u64>,
    /// The keys and values that describe a choice of protocol.
    choices: FxHashMap<usize, [(u64, u64); 2]>,
    peer_key: Option<u64>,
}

impl<'a> Arguments<'a> {
    pub(crate) fn new(job: &'a Job, member: &'a Member) -> Self {
        let [groups, datatypes, modes] = Default::default();
        let (protocols, choices) = (Protocols::new(&member.trace), FxHashMap::default());
        Self { job, member, protocols, keys: Vec::new(), groups, datatypes, modes, choices, peer_key: None }
    }

    /// What the words of a call on an endpoint only imply.
    fn annotate_way(&mut self, out: &mut Sequence, CallView { call, layout, .. }: &CallView) {
        let endpoint = layout.args.get(call.args, Field::Endpoint) | layout.results.get(call.results, Field::Endpoint);
        if let Some(peer) = self.job.peer_rank(self.member, GroupId(endpoint as u32), 0) {
            let key = *self.peer_key.get_or_insert_with(|| out.intern(Table::Key, "peer"));
            out.annotate(key, Value::Int(peer.0.into()));
        }
        let Some(Chosen { index, .. }) = self.protocols.of(layout, call) else { return };
        let choice = &self.protocols.choices[index].1;
        let texts = *self.choices.entry(index).or_insert_with(|| {
            [("protocol", choice.protocol.into()), ("transport", choice.transport.as_str())]
                .map(|(key, text)| (out.intern(Table::Key, key), out.intern(Table::Text, text)))
        });
        texts.into_iter().for_each(|(key, text)| out.annotate(key, Value::Text(text)));
        if choice.is_multi_fragment {
            out.annotate_number("multi_fragment", 1);
        }
    }

    #[inline]
    pub(crate) fn annotate(&mut self, out: &mut Sequence, view: &CallView) {
        if view.layout.layer.addresses_workers() {
            self.annotate_way(out, view);
        }
        let CallView { call, layout, .. } = view;
        if layout.is(Property::Enqueues) && layout.args.has(Field::Stream) {
            let group = self.member.trace.groups.get(&layout.group(call));
            group.inspect(|it| out.annotate_number("comm_rank", it.rank.into()));
            out.annotate_text("timing", "enqueue");
        }
        if let sequence @ 1.. = layout.results.get(call.results, Field::Sequence)
            && Rules::of(layout.layer).has_process_groups
        {
            out.annotate_number("sequence", sequence);
        }
        let results = if view.has_failed() { &call.results[..call.results.len().min(1)] } else { call.results };
        let list = layout.request_list(call.args);
        for (shape, words, is_result) in [(&layout.args, call.args, false), (&layout.results, results, true)] {
            for (field, &word) in shape.fixed.iter().zip(words) {
                match field {
                    Some(Field::List) => list.into_iter().for_each(|list| out.annotate_number("length", list.length)),
                    Some(Field::Request) if is_result && word == 0 && !Rules::of(layout.layer).has_requests => {}
                    Some(Field::Bytes) if !is_result && layout.results.get(results, Field::Bytes) != 0 => {}
                    Some(field @ (Field::Tag | Field::RecvTag | Field::ActualTag))
                        if layout.layer.addresses_workers() && layout.pattern != Pattern::Active =>
                    {
                        self.annotate_field(out, *field, None, Value::Pointer(word));
                    }
                    _ => self.add(out, *field, None, word),
                }
            }
            let items = shape.items(words);
            let length = items.len();
            if length > 1 {
                out.annotate_number(if is_result { "completed" } else { "length" }, length as u64);
            }
            for (position, item) in (0..).zip(items.take(MAX_ITEMS)) {
                let is_receive = view.receives >> position & 1 == 1;
                // An item of a collective would otherwise hide the call's own total of the same name.
                let position =
                    (length > 1 || shape.repeated.iter().flatten().any(|&field| shape.has(field))).then_some(position);
                for (field, &word) in shape.repeated.iter().zip(item) {
                    let is_status = matches!(field, Some(Field::ActualSource | Field::ActualTag | Field::ActualBytes));
                    let field =
                        if list.is_some() && *field == Some(Field::Index) { Some(Field::Request) } else { *field };
                    if is_receive || !is_status {
                        self.add(out, field, position, word);
                    }
                }
            }
        }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, out: &mut Sequence, field: Option<Field>, position: Option<u8>, word: u64) {
        if let Some((field, value)) = field.and_then(|field| Some((field, self.value(out, field, word)?))) {
            self.annotate_field(out, field, position, value);
        }
    }

    #[inline(always)]
    fn annotate_field(&mut self, out: &mut Sequence, field: Field, position: Option<u8>, value: Value) {
        if self.keys.len() <= field as usize {
            self.keys.resize(field as usize + 1, Default::default());
        }
        let key = &mut self.keys[field as usize][position.map_or(0, |position| usize::from(position) + 1)];
        if *key == 0 {
            *key = intern_key(out, field, position);
        }
        out.annotate((*key).into(), value);
    }

    /// `None` for a word that says nothing.
    #[inline(always)]
    fn value(&mut self, out: &mut self::Sequence, field: Field, word: u64) -> Option<Value> {
        use Field::*;
        let (job, member) = (self.job, self.member);
        let mut text = |text: &str| Value::Text(out.intern(Table::Text, text));
        Some(match field {
            Found | Text | Index | Sequence | DoneBefore => return None,
            Error | Outcome | Message | NoStatus | Mode | HeaderBytes | Captured | Enqueued | Channels | Parent
                if word == 0 =>
            {
                return None;
            }
            Error if word == UNWOUND => text("left by an exception or longjmp"),
            Outcome => text(&format!("{:?}", commtrace_format::Outcome::from_repr(word)?).to_lowercase()),
            Comm | NewComm | OldComm | Window => {
                let intern = || out.intern(Table::Text, &group_name(job, member, field, word));
                Value::Text(*self.groups.entry(word).or_insert_with(intern))
            }
            Datatype | RecvDatatype | TargetDatatype if word == self::Datatype::UNUSED => return None,
            Datatype | RecvDatatype | TargetDatatype => Value::Text(*self.datatypes.entry(word).or_insert_with(|| {
                out.intern(Table::Text, member.trace.datatypes.get(&word).map_or("unknown", |it| &it.name))
            })),
            Buffer | RecvBuffer if word == IN_PLACE => text("in place"),
            Buffer | RecvBuffer | Request | Message | File | Address | SignalAddress | TagMask | Stream => {
                Value::Pointer(word)
            }
            Dest | Source | Root | Target | ActualSource | Tag | RecvTag | ActualTag => match word as i64 {
                // Above a partitioned request's tag lies its number.
                0.. => Value::Int((word as u32).into()),
                peer::ANY => text("any"),
                peer::NULL => text("none"),
                peer::ROOT => text("root"),
                _ => text("invalid"),
            },
            Reduction => text(self::Reduction::from_repr(word)?.into()),
            Collective => text(CollectiveKind::from_repr(word)?.into()),
            Transport | Algorithm | Protocol | Shape => text(member.trace.texts.get(&word)?),
            Mode => {
                let intern = || out.intern(Table::Text, &commtrace_format::Mode(word).to_string());
                Value::Text(*self.modes.entry(word).or_insert_with(intern))
            }
            Origin => text(&member.trace.functions.get(commtrace_format::FunctionId(word as u16))?.name),
            _ => Value::Int(word as i64),
        })
    }
}

#[cold]
fn intern_key(out: &mut Sequence, field: Field, position: Option<u8>) -> u32 {
    let name: &str = field.into();
    out.intern(Table::Key, &position.map_or(name.into(), |position| format!("{name}_{position}"))) as u32
}

#[cold]
fn group_name(job: &Job, member: &Member, field: Field, word: u64) -> String {
    let id = GroupId(word as u32);
    if let Some(it) = member.group_index(id).and_then(|index| job.communicators.get(&index)) {
        return member.group_name(id).unwrap_or_else(|| format!("#{} from {}, size {}", it.number, it.origin, it.size));
    }
    match (member.trace.group_names.get(&id), member.trace.groups.get(&id)) {
        (Some(name), _) => name.clone(),
        (None, Some(group)) if is_predefined(&group.origin) => group.origin.clone(),
        (None, Some(group)) => format!("#{} from {}, size {}", id.0, group.origin, group.size),
        (None, None) if field == Field::NewComm && word == 0 => "none".into(),
        (None, None) => "unknown".into(),
    }
}
