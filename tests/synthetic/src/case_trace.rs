//! Writes a case's trace, with the words that the interposer would have recorded.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    path::Path,
    time::SystemTime,
};

use commtrace_format::{
    Action, Datatype, Definition, Field, Function, FunctionId, Layout, Members, Milestone, ModuleId, Outcome, Pattern,
    Property, Pulse, Reduction, Script, Site, Termination, TerminationCause, ThreadSample, ThreadState, peer,
};

use crate::{
    BYTE, FIRST_TICK, FUNCTIONS, Host, RankWriter, WINDOW, WORLD,
    case::{Case, Refusal, Step, parse_number, parse_ranks},
    sample,
};

const SECOND: u64 = 1_000_000_000;
const NO_PEER: u64 = peer::NULL as u64;
const SIGSEGV: u8 = 11;
/// Names and sizes. Their ids count from [`BYTE`].
const DATATYPES: [(&str, u64); 5] =
    [("MPI_UINT8_T", 1), ("MPI_INT", 4), ("MPI_FLOAT", 4), ("MPI_DOUBLE", 8), ("MPI_BYTE", 1)];

impl Case {
    /// Writes the job's trace to `dir`, or says which line cannot be written.
    pub fn write(&self, dir: &Path) -> Result<(), Refusal> {
        let size = self.steps.iter().flat_map(|step| &step.ranks).max().map_or(0, |last| last + 1);
        let last_ns = self.steps.iter().map(|step| step.end_ns.unwrap_or(step.begin_ns)).max().unwrap_or(0);
        let end_ns = self.cut_ns.unwrap_or(last_ns);
        if size == 0 || end_ns < last_ns {
            return Err((self.line, "a job needs calls, and cannot end before them".into()));
        }
        // A job is taken to be running if its last pulse is recent.
        let age_ns = if self.is_running { 0 } else { 3600 * SECOND };
        let now_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
        let epoch_ns = now_ns - age_ns - end_ns - FIRST_TICK as u64;
        for rank in 0..size {
            let steps = Vec::from_iter(self.steps.iter().filter(|step| step.ranks.contains(&rank)));
            // A rank that no line names has left no trace.
            if !steps.is_empty() {
                let writer = RankWriter::without_functions(dir, rank, size, Host::default(), epoch_ns);
                let (requests, defined) = Default::default();
                Rank { case: self, rank, size, writer, requests, defined }.write(&steps, end_ns)?;
            }
        }
        Ok(())
    }
}

/// The words of a line that have not been used yet. Any that remain are a mistake.
struct Unused(BTreeMap<String, String>);

impl Unused {
    fn flag(&mut self, key: &str) -> bool {
        self.0.get(key).is_some_and(String::is_empty) && self.0.remove(key).is_some()
    }

    fn required(&mut self, key: &str) -> Result<String, String> {
        self.0.remove(key).filter(|value| !value.is_empty()).ok_or_else(|| format!("`{key}=` is missing"))
    }

    fn number(&mut self, key: &str, default: Option<u64>) -> Result<u64, String> {
        match default.filter(|_| !self.0.contains_key(key)) {
            Some(default) => Ok(default),
            None => match self.required(key)?.as_str() {
                "any" => Ok(peer::ANY as u64),
                "null" => Ok(NO_PEER),
                text => parse_number(text),
            },
        }
    }

    fn refuse_rest(&self, step: &Step) -> Result<(), String> {
        self.0.keys().next().map_or(Ok(()), |key| Err(format!("`{key}` means nothing for {} here", step.name)))
    }
}

/// A call's values, from which its function's layout picks its arguments and results.
#[derive(Clone, Default)]
struct Values(Vec<(Field, u64)>);

impl Values {
    fn set<const N: usize>(&mut self, fields: [Field; N], values: [u64; N]) {
        self.0.extend(fields.into_iter().zip(values));
    }

    fn get(&self, field: Field) -> Option<u64> {
        self.0.iter().rfind(|it| it.0 == field).map(|it| it.1)
    }

    fn pick(&self, fields: &[Option<Field>]) -> Vec<u64> {
        fields.iter().map(|field| self.get(field.unwrap()).unwrap_or(0)).collect()
    }
}

struct Rank<'a> {
    case: &'a Case,
    rank: u32,
    size: u32,
    writer: RankWriter,
    /// By name: the values of the call that gave the request or the message.
    requests: BTreeMap<String, Values>,
    defined: BTreeSet<FunctionId>,
}

fn function_named(name: &str) -> Result<&'static Function, String> {
    FUNCTIONS.iter().find(|it| it.name == name).ok_or_else(|| format!("`{name}` is not in functions.rs"))
}

impl Rank<'_> {
    fn write(mut self, steps: &[&Step], end_ns: u64) -> Result<(), Refusal> {
        for (id, (name, size)) in (BYTE..).zip(DATATYPES).skip(1) {
            let datatype = Datatype { id, name: name.into(), size, extent: size as i64, ..Datatype::default() };
            self.writer.define(Definition::Datatype(datatype));
        }
        for (id, (_, members)) in (WORLD + 1..).zip(&self.case.communicators) {
            if members.contains(&self.rank) {
                self.writer.split(id, self.rank, members);
            }
        }
        self.lifecycle("MPI_Init", 0);
        for (index, step) in steps.iter().enumerate() {
            let (refuse, mut words) = (|why| (step.line, why), Unused(step.words.clone()));
            let is_call = step.name.starts_with("MPI_");
            if step.begin_ns < self.writer.time {
                return Err(refuse(format!("rank {} is still in its previous call", self.rank)));
            }
            if (!is_call || step.end_ns.is_none()) && index + 1 < steps.len() {
                return Err(refuse(format!("rank {} does more after this", self.rank)));
            }
            if self.case.cut_ns.is_none() && (step.end_ns.is_none() || ["sleeps", "freezes"].contains(&&*step.name)) {
                return Err(refuse("the case needs `job killed at` or `job running at`".into()));
            }
            self.writer.time = step.begin_ns;
            if !is_call {
                return self.end(step, &mut words, end_ns).and_then(|()| words.refuse_rest(step)).map_err(refuse);
            }
            self.call(step, &mut words).and_then(|()| words.refuse_rest(step)).map_err(refuse)?;
        }
        if self.case.cut_ns.is_some() {
            self.pulse(end_ns, None);
            self.writer.kill();
        } else {
            self.lifecycle("MPI_Finalize", end_ns);
            self.writer.finish();
        }
        Ok(())
    }

    fn end(mut self, step: &Step, words: &mut Unused, end_ns: u64) -> Result<(), String> {
        let (now_ns, at) = (step.begin_ns, self.writer.host.ticks(step.begin_ns));
        match step.name.as_str() {
            "sleeps" => self.pulse(end_ns, Some(now_ns)),
            "freezes" => self.pulse(now_ns, None),
            "crashes" => {
                self.pulse(now_ns, None);
                self.writer
                    .define(Definition::Termination(Termination { cause: TerminationCause::Signal(SIGSEGV), at }));
            }
            "exits" => {
                let status = words.number("status", Some(0))? as u8;
                self.writer.seal();
                let now = sample(self.writer.epoch_ns, at);
                if status != 0 {
                    self.writer
                        .define(Definition::Termination(Termination { cause: TerminationCause::Exit(status), at }));
                    self.writer.define(Definition::Milestone(Milestone::Failed, now));
                }
                self.writer.define(Definition::Milestone(Milestone::Exited, now));
                self.writer.encoder.sink().file.flush().unwrap();
                return Ok(());
            }
            "finishes" => {
                self.lifecycle("MPI_Finalize", now_ns);
                self.writer.finish();
                return Ok(());
            }
            name => return Err(format!("`{name}` is neither an MPI function nor a way to end")),
        }
        self.writer.kill();
        Ok(())
    }

    /// The last sign of life of a rank that had a core of its own until it fell asleep.
    fn pulse(&mut self, now_ns: u64, asleep_from_ns: Option<u64>) {
        let (host, busy_ns) = (self.writer.host, asleep_from_ns.unwrap_or(now_ns));
        let times = [now_ns / SECOND + 1, 32, 16, 8, 4, 2, 1, 0].map(|age| now_ns.saturating_sub(age * SECOND));
        let at = |time: u64| ThreadSample { ticks: host.ticks(time), cpu_ns: time.min(busy_ns), ..Default::default() };
        self.writer.define(Definition::Pulse(Pulse {
            stack_at: Default::default(),
            stack: Vec::new(),
            at: sample(self.writer.epoch_ns, host.ticks(now_ns)),
            period_ns: SECOND / 2,
            state: asleep_from_ns.map_or(ThreadState::Running, |_| ThreadState::Sleeping),
            asleep_ns: now_ns - busy_ns,
            last_busy: host.ticks(busy_ns.saturating_sub(SECOND)),
            samples: BTreeSet::from(times).into_iter().map(at).collect(),
            ..Pulse::default()
        }));
    }

    fn lifecycle(&mut self, name: &str, end_ns: u64) {
        let id = self.define_function(function_named(name).unwrap());
        self.record(id, 0, &[], &[], Some(end_ns));
    }

    fn define_function(&mut self, function: &Function) -> FunctionId {
        if self.defined.insert(function.id) {
            self.writer.define(Definition::Function(function.clone()));
        }
        function.id
    }

    /// A script's sites are lines already, so they need no binary to be looked up in.
    fn define_site(&mut self, Step { site, .. }: &Step) -> u64 {
        let first_in_file = self.case.steps.iter().position(|step| step.site.0 == site.0).unwrap();
        let module = ModuleId(first_in_file as u32 + 1);
        let address = u64::from(module.0) << 32 | site.1;
        self.writer.define(Definition::Script(Script { id: module, file: site.0.clone(), function: "main".into() }));
        self.writer.encoder.sink().lines.insert(address, Site { module, offset: site.1 });
        address
    }

    fn record(&mut self, function: FunctionId, address: u64, args: &[u64], results: &[u64], end_ns: Option<u64>) {
        let RankWriter { encoder, host, time, .. } = &mut self.writer;
        let call = encoder.enter(function, address, args, || host.ticks(*time));
        if let Some(end_ns) = end_ns {
            *time = end_ns;
            encoder.exit(call, results, host.ticks(end_ns));
        }
    }

    fn call(&mut self, step: &Step, words: &mut Unused) -> Result<(), String> {
        let function = function_named(&step.name)?;
        let layout = Layout::from(function);
        let mut values = Values::default();
        values.set([Field::Origin, Field::Found], [function.id.0.into(), 1]);
        let items = self.describe(step, &layout, words, &mut values)?;
        let fails = words.flag("fails");
        let is_truncated = |it: &Values| it.get(Field::Outcome) == Some(Outcome::Truncated as u64);
        let truncates =
            layout.results.has(Field::Outcome) && is_truncated(&values) || items[1].iter().any(is_truncated);
        values.set([Field::Error], [(fails || truncates).into()]);
        let (mut args, mut results) = (values.pick(&layout.args.fixed), values.pick(&layout.results.fixed));
        args.extend(items[0].iter().flat_map(|item| item.pick(&layout.args.repeated)));
        results.extend(items[1].iter().flat_map(|item| item.pick(&layout.results.repeated)));
        results.truncate(if fails { 1 } else { usize::MAX });

        let id = if words.flag("undefined") { FunctionId(1000) } else { self.define_function(function) };
        let (address, is_lost, is_paused) = (self.define_site(step), words.flag("lost"), words.flag("paused"));
        if is_lost {
            self.writer.seal();
            self.writer.encoder.sink().loses_chunks = true;
        }
        is_paused.then(|| self.writer.set_paused(true));
        self.record(id, address, &args, &results, step.end_ns);
        is_paused.then(|| self.writer.set_paused(false));
        if is_lost {
            self.writer.seal();
            self.writer.encoder.sink().loses_chunks = false;
        }
        Ok(())
    }

    /// Fills in the values of a call's fixed words, and gives the items that repeat in its arguments and its results.
    fn describe(
        &mut self,
        step: &Step,
        layout: &Layout,
        words: &mut Unused,
        values: &mut Values,
    ) -> Result<[Vec<Values>; 2], String> {
        use Field::*;
        let (mut position, mut size) = (self.rank, self.size);
        values.set([Comm, Window, DisplacementUnit], [WORLD.into(), WINDOW.into(), 1]);
        if layout.args.has(Comm)
            && layout.name != "MPI_Win_create"
            && let Some(name) = words.0.remove("comm")
        {
            let is_it = |(_, it): &(u32, &(String, Vec<u32>))| it.0 == name && it.1.contains(&self.rank);
            let found = (WORLD + 1..).zip(&self.case.communicators).find(is_it);
            let (id, (_, members)) = found.ok_or_else(|| format!("rank {} is in no `comm {name}`", self.rank))?;
            (position, size) = (self.writer.positions[&id], members.len() as u32);
            values.set([Comm], [id.into()]);
        }
        for (field, key, default) in [
            (Dest, "dest", None),
            (Source, "source", None),
            (Root, "root", None),
            (Target, "target", None),
            (Tag, "tag", Some(0)),
            (Displacement, "displacement", Some(0)),
            (Size, "size", Some(1024)),
        ] {
            if layout.args.has(field) {
                values.set([field], [words.number(key, default)?]);
            }
        }
        if layout.args.has(RecvTag) {
            values.set([RecvTag], [values.get(Tag).map_or_else(|| words.number("tag", Some(0)), Ok)?]);
        }
        if layout.args.has(Exclusive) {
            values.set([Exclusive], [words.flag("exclusive").into()]);
        }
        if layout.args.has(Reduction) {
            let name = words.0.remove("op").unwrap_or("sum".into());
            let op: self::Reduction = name.parse().map_err(|_| format!("`{name}` is no reduction"))?;
            values.set([Reduction], [op as u64]);
        }
        let blocks = describe_data(step, layout, words, values, position, size)?;
        if layout.args.has(Source) {
            describe_arrival(self.case, words, values)?;
        }
        if layout.results.has(Window) {
            self.writer.define_comm(WINDOW, WINDOW.into(), self.rank, Members::world(self.size), self.size);
            values.set([Buffer], [(step.line as u64) << 40]);
        }
        if layout.args.has(Message) {
            let probe = self.request(&words.required("message")?)?;
            values.0.extend(probe.0.iter().filter(|it| it.0 == Message || layout.results.has(it.0)));
        }
        for (field, key, gives) in
            [(Request, "request", layout.results.has(Request)), (Message, "message", layout.action == Action::Claim)]
        {
            if gives {
                values.set([field], [step.line as u64]);
                self.requests.insert(words.required(key)?, values.clone());
            }
        }
        if matches!(layout.pattern, Pattern::OpenExposure | Pattern::OpenAccess) {
            let group = parse_ranks(&words.required("group")?)?;
            return Ok([Vec::new(), group.into_iter().map(|rank| Values(vec![(Target, rank.into())])).collect()]);
        }
        if matches!(layout.action, Action::Start | Action::Complete | Action::Release) {
            return self.describe_requests(step, layout, words, values);
        }
        Ok([blocks, Vec::new()])
    }

    fn request(&self, name: &str) -> Result<Values, String> {
        self.requests.get(name).cloned().ok_or_else(|| format!("no call of rank {} has given `{name}`", self.rank))
    }

    fn describe_requests(
        &self,
        step: &Step,
        layout: &Layout,
        words: &mut Unused,
        values: &mut Values,
    ) -> Result<[Vec<Values>; 2], String> {
        use Field::*;
        let names = words.required("request")?;
        let done = (layout.is(Property::AnyOf) && step.end_ns.is_some()).then(|| words.required("done")).transpose()?;
        let [mut listed, mut completed] = [Vec::new(), Vec::new()];
        for (index, name) in (0..).zip(names.split(',')) {
            let (given, mut item) = (self.request(name)?, Values::default());
            item.set([Dest, Source, ActualSource, ActualTag], [NO_PEER, NO_PEER, peer::ANY as u64, peer::ANY as u64]);
            item.0.extend(&given.0);
            item.set([Index], [index]);
            // A start has one tag and one buffer, whichever way its message goes.
            if given.get(Source).is_some() {
                item.set([Tag, Buffer], [RecvTag, RecvBuffer].map(|field| given.get(field).unwrap_or(0)));
            } else if given.get(Dest).is_none() {
                item.set([Buffer, Bytes], [0, given.get(Bytes).max(given.get(RecvBytes)).unwrap_or(0)]);
            }
            if layout.action == Action::Complete && done.as_ref().is_none_or(|done| done == name) {
                completed.push(item.clone());
            }
            values.set([Request], [given.get(Request).unwrap_or(0)]);
            listed.push(item);
        }
        if done.is_some() && completed.is_empty() {
            return Err("`done=` is not among the requests".into());
        }
        Ok([listed, completed])
    }
}

/// What a receive or a probe finds, which unless the line says otherwise is what it asks for.
fn describe_arrival(case: &Case, words: &mut Unused, values: &mut Values) -> Result<(), String> {
    use Field::*;
    // In a job that was cut short, a wildcard may never have been matched.
    let asked = |field| values.get(field).filter(|&it| it != peer::ANY as u64 || case.cut_ns.is_some());
    let source = words.number("actual_source", asked(Source))?;
    let tag = words.number("actual_tag", asked(RecvTag))?;
    let bytes = words.number("actual_bytes", values.get(RecvBytes).or(Some(8)))?;
    let outcome = if words.flag("truncated") { self::Outcome::Truncated } else { self::Outcome::Done };
    values.set([ActualSource, ActualTag, ActualBytes, Outcome], [source, tag, bytes, outcome as u64]);
    Ok(())
}

/// Sets the words of the data that a call gives and gets. Returns the blocks of a v form.
fn describe_data(
    step: &Step,
    layout: &Layout,
    words: &mut Unused,
    values: &mut Values,
    position: u32,
    size: u32,
) -> Result<Vec<Values>, String> {
    use Field::*;
    if !layout.args.has(Bytes) && !layout.args.has(RecvBytes) {
        return Ok(Vec::new());
    }
    let name =
        words.0.remove("type").unwrap_or(if layout.args.has(Reduction) { "MPI_UINT8_T" } else { "MPI_BYTE" }.into());
    let found = (BYTE..).zip(DATATYPES).find(|it| it.1.0 == name);
    let (datatype, (_, unit)) = found.ok_or_else(|| format!("`{name}` is not a known type"))?;
    let bytes = words.number("bytes", Some(8))?;
    if bytes % unit != 0 {
        return Err(format!("{bytes} bytes are no whole number of {name}"));
    }
    values.set([TargetCount, TargetDatatype], [bytes / unit, datatype]);

    // How many blocks each side has: none, one, or one for each member.
    let (all, at_root) = (u64::from(size), u64::from(values.get(Root) == Some(position.into())));
    let lower = layout.name.to_lowercase();
    let has_many = ["scatter", "gather"].map(|word| lower.contains(word) || lower.contains("alltoall"));
    let counts = match layout.pattern {
        Pattern::OneToAll if has_many[0] => [all * at_root, 1],
        Pattern::AllToOne => [1, if has_many[1] { all * at_root } else { at_root }],
        _ => has_many.map(|has_many| if has_many { all } else { 1 }),
    };
    let v_forms = [Property::GathersBlocks, Property::ScattersBlocks, Property::ExchangesBlocks];
    let is_varied = v_forms.into_iter().any(|property| layout.is(property));
    let sides = [
        ([Buffer, Count, Datatype, Bytes], Displacement, "blocks"),
        ([RecvBuffer, RecvCount, RecvDatatype, RecvBytes], RecvDisplacement, "recv_blocks"),
    ];
    let mut items = Vec::new();
    for (side, (fields, displacement, blocks_key)) in sides.into_iter().enumerate() {
        if !layout.args.has(fields[0]) {
            continue;
        }
        // Unless a line says where its buffers are, they overlap no others.
        let key = if side == 1 && layout.args.has(Buffer) { "recv_buffer" } else { "buffer" };
        let buffer = words.number(key, Some((step.line as u64) << 40 | (side as u64) << 39))?;
        if counts[side] == 0 {
            values.set(fields, [0, 0, self::Datatype::UNUSED, 0]);
        } else if is_varied && has_many[side] {
            let (blocks, mut total) = (words.required(blocks_key)?, 0);
            if blocks.split(',').count() != size as usize {
                return Err(format!("`{blocks_key}=` needs a size for each of {size} members"));
            }
            for (target, block) in (0..).zip(blocks.split(',')) {
                let block = parse_number(block)?;
                let item = Values(vec![(Target, target), (fields[3], block), (displacement, total)]);
                items.extend((block > 0).then_some(item));
                total += block;
            }
            values.set(fields, [buffer, total / unit, datatype, total]);
        } else {
            values.set(fields, [buffer, bytes / unit, datatype, bytes * counts[side]]);
        }
    }
    Ok(items)
}
