//! Functions at the ends of call paths, numbered across the job so that ranks can be compared.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use commtrace_format::{Action, Layout, Site};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    job::{CallPath, Job, Member, Source},
    ops::Origin,
    saved,
};

/// Numbers depend on which thread came first, so no result may depend on their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct PlaceId(pub u32);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Place {
    pub source: Source,
    pub function: String,
    pub path: CallPath,
    /// It starts or ends a runtime.
    pub is_lifecycle: bool,
}

impl Place {
    pub(crate) fn of(job: &Job, member: &Member, site: Site, layout: Option<&Layout>) -> Self {
        let function = layout.map_or("a kernel", |it| &it.name).into();
        let is_lifecycle = layout.is_some_and(|it| it.action == Action::Lifecycle);
        Self { source: job.line(member, site), function, path: job.path(member, site), is_lifecycle }
    }
}

#[derive(Default)]
struct Table {
    ids: FxHashMap<Arc<Place>, PlaceId>,
    places: Vec<Arc<Place>>,
}

#[derive(Default)]
pub(crate) struct Places(Mutex<Table>);

impl Places {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `origin` is `None` for work on a device whose call is not in the trace.
    pub(crate) fn id(&self, job: &Job, member: &Member, origin: Option<&Origin>) -> PlaceId {
        self.number(Arc::new(match origin {
            Some(origin) => Place::of(job, member, origin.site, member.trace.functions.get(origin.function)),
            None => {
                let (source, function) = (Source::Address("an unknown site".into()), "a kernel".into());
                Place { source, function, path: CallPath::default(), is_lifecycle: false }
            }
        }))
    }

    fn number(&self, place: Arc<Place>) -> PlaceId {
        let Table { ids, places } = &mut *self.table();
        *ids.entry(place).or_insert_with_key(|place| {
            places.push(place.clone());
            PlaceId(places.len() as u32 - 1)
        })
    }

    /// A table that [restores](Self::restore) them gives them the same numbers.
    pub(crate) fn save(&self, out: &mut Vec<u8>) {
        saved::save(&self.table().places, out);
    }

    pub(crate) fn restore(&self, input: &mut &[u8]) -> Option<()> {
        saved::restore::<Vec<_>>(input)?.into_iter().for_each(|place| _ = self.number(place));
        Some(())
    }

    pub(crate) fn find(&self, function: &str, path: &CallPath) -> Option<PlaceId> {
        self.table()
            .places
            .iter()
            .position(|it| it.function == function && it.path == *path)
            .map(|it| PlaceId(it as u32))
    }

    /// Its site and its function.
    pub(crate) fn names(&self, id: PlaceId) -> (String, String) {
        let place = self.get(id);
        (place.source.to_string(), place.function.clone())
    }

    /// By their numbers.
    pub(crate) fn all_names(&self) -> Vec<(String, String)> {
        let count = self.table().places.len() as u32;
        (0..count).map(|id| self.names(PlaceId(id))).collect()
    }

    pub(crate) fn get(&self, id: PlaceId) -> Arc<Place> {
        self.table().places[id.0 as usize].clone()
    }
}

/// Each worker numbers places in its own way. The first learns the others' numbers as they go along.
pub(crate) struct Dictionary<'a> {
    places: &'a Places,
    told: usize,
    by_worker: FxHashMap<usize, Vec<PlaceId>>,
}

impl<'a> Dictionary<'a> {
    pub(crate) fn new(places: &'a Places) -> Self {
        Self { places, told: 0, by_worker: FxHashMap::default() }
    }

    /// The places that have been numbered since it was last asked.
    pub(crate) fn news(&mut self) -> Vec<Arc<Place>> {
        let places = &self.places.table().places;
        places[std::mem::replace(&mut self.told, places.len())..].into()
    }

    pub(crate) fn translate<'i>(
        &mut self,
        worker: usize,
        news: Vec<Arc<Place>>,
        ids: impl Iterator<Item = &'i mut PlaceId>,
    ) {
        if worker > 0 {
            let own = self.by_worker.entry(worker).or_default();
            own.extend(news.into_iter().map(|place| self.places.number(place)));
            ids.for_each(|id| *id = own[id.0 as usize]);
        }
    }
}
