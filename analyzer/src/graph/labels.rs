//! Labels each of a rank's graph nodes with its kind of task, its function and its source line.

use std::sync::Arc;

use commtrace_format::{CollectiveKind, Field, FunctionId, Reduction};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Label, task};
use crate::{
    job::{Job, Member, Source},
    ops::{self, CallView, Origin, Rules},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    /// It is named after its call.
    Call,
    /// The end of a collective.
    Leave,
    Transfer,
    Reduce,
    Record,
    Wait,
    Join,
}

/// What the nodes of one operation have in common.
#[derive(Clone, Copy)]
pub(crate) struct Subject {
    pub origin: Origin,
    /// The function that prepared it, if this call only starts it.
    pub prepared_by: Option<FunctionId>,
    pub kind: Option<CollectiveKind>,
    pub reduction: Option<u64>,
}

impl Subject {
    pub(crate) fn of(CallView { origin, call, layout, .. }: &CallView) -> Self {
        let word = |field| layout.args.has(field).then(|| layout.args.get(call.args, field));
        let kind = word(Field::Collective).and_then(CollectiveKind::from_repr);
        let kind = kind.filter(|_| Rules::of(layout.layer).has_generic_collective);
        let position = || layout.args.fixed.iter().take(call.args.len()).position(|&it| it == Some(Field::Reduction));
        let reduction = word(Field::Reduction).filter(|_| position().is_some());
        let reduction = reduction.or(layout.properties.reduction.map(|it| it as u64));
        Self { origin: **origin, prepared_by: None, kind, reduction }
    }
}

type Key = (usize, Option<FunctionId>, Option<CollectiveKind>, Option<u64>, Role);

pub(crate) struct Labels<'a> {
    job: &'a Job,
    member: &'a Member,
    by_key: FxHashMap<Key, Arc<Label>>,
    by_outer: FxHashMap<(usize, usize), Arc<Label>>,
    /// A compiler makes several calls of one line, and equal labels must be one, or they would not fold.
    distinct: FxHashSet<Arc<Label>>,
    pub gap: Arc<Label>,
}

impl<'a> Labels<'a> {
    pub(crate) fn new(job: &'a Job, member: &'a Member) -> Self {
        let gap = Arc::new(Label { task: task::GAP.into(), is_own: true, ..Label::default() });
        let (by_key, by_outer, distinct) = Default::default();
        Self { job, member, by_key, by_outer, distinct, gap }
    }

    #[inline]
    pub(crate) fn get(&mut self, subject: &Subject, role: Role) -> Arc<Label> {
        let Subject { origin, prepared_by, kind, reduction } = *subject;
        let key = (origin.number, prepared_by, kind, reduction, role);
        self.by_key.get(&key).cloned().unwrap_or_else(|| {
            let label = self.intern(self.describe(subject, role));
            self.by_key.insert(key, label.clone());
            label
        })
    }

    /// For a call that a library made inside the program's call `outer`.
    pub(crate) fn within(&mut self, label: &Arc<Label>, outer: Origin) -> Arc<Label> {
        let key = (Arc::as_ptr(label).addr(), outer.number);
        self.by_outer.get(&key).cloned().unwrap_or_else(|| {
            let within = self.member.trace.functions.get(outer.function).map(|layout| layout.name.clone());
            let [site, file, callers] = self.place_of(outer);
            let label = self.intern(Label { within, site, file, callers, ..Label::clone(label) });
            self.by_outer.insert(key, label.clone());
            label
        })
    }

    fn intern(&mut self, label: Label) -> Arc<Label> {
        let label = self.distinct.get(&label).cloned().unwrap_or_else(|| Arc::new(label));
        self.distinct.insert(label.clone());
        label
    }

    /// Its site, its file and its callers.
    fn place_of(&self, origin: Origin) -> [Option<String>; 3] {
        let source = (origin.site != Default::default()).then(|| self.job.source(self.member, origin.site));
        let site = source.as_ref().map(Source::to_string);
        let callers = self.job.callers(self.member, origin.site);
        [site, if let Some(Source::Line { file, .. }) = source { Some(file) } else { None }, callers]
    }

    #[cold]
    fn describe(&self, subject: &Subject, role: Role) -> Label {
        let layout = |function| self.member.trace.functions.get(function);
        let name_of = |function| layout(function).map(|layout| layout.name.clone());
        let own = layout(subject.origin.function);
        let name = match subject.kind {
            Some(kind) => format!("{kind:?}"),
            None => name_of(subject.prepared_by.unwrap_or(subject.origin.function)).unwrap_or_default(),
        };
        let name = short_name(if subject.prepared_by.is_some() { ops::started_name(&name) } else { &name });
        let task = match role {
            Role::Call => name.into(),
            Role::Leave => format!("{name}_end"),
            Role::Transfer => task::TRANSFER.into(),
            Role::Reduce => task::REDUCE.into(),
            Role::Record => task::RECORD.into(),
            Role::Wait => task::WAIT.into(),
            Role::Join => task::JOIN.into(),
        };
        let [site, file, callers] = self.place_of(subject.origin);
        Label {
            task,
            is_own: true,
            call: name_of(subject.origin.function),
            layer: own.map(|layout| layout.layer.name().into()),
            site,
            file,
            callers,
            within: None,
            function: own.map(|layout| (layout.layer, layout.action, layout.properties)),
            reduction: subject.reduction.and_then(Reduction::from_repr).map(|it| <&str>::from(it).into()),
        }
    }
}

/// A node's box is small, so the library's prefix goes, unless the rest would pass for a type of task.
fn short_name(name: &str) -> &str {
    let short = ops::short_name(name);
    let short = if task::ALL.iter().any(|task| task.eq_ignore_ascii_case(short)) { name } else { short };
    if short.is_empty() { "unknown" } else { short }
}
