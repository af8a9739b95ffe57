//! Functions at source lines, numbered across the job so that ranks can be compared.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use crate::{
    Job,
    model::{Member, Origin, Source},
};

/// Numbers depend on which thread came first, so no result may depend on their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PlaceId(pub u32);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub source: Source,
    pub function: String,
}

#[derive(Default)]
struct Table {
    ids: FxHashMap<Arc<Place>, PlaceId>,
    places: Vec<Arc<Place>>,
}

#[derive(Default)]
pub struct Places(Mutex<Table>);

impl Places {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `origin` is `None` for work on a device whose call is not in the trace.
    pub fn id(&self, job: &Job, member: &Member, origin: Option<&Origin>) -> PlaceId {
        let source = origin.map_or(Source::Address("an unknown site".into()), |it| job.line(member, it.site));
        let function = origin.and_then(|origin| member.trace.functions.get(origin.function));
        let place = Arc::new(Place { source, function: function.map_or("a kernel", |it| &it.name).into() });
        let Table { ids, places } = &mut *self.table();
        *ids.entry(place).or_insert_with_key(|place| {
            places.push(place.clone());
            PlaceId(places.len() as u32 - 1)
        })
    }

    /// Its site and its function.
    pub fn names(&self, id: PlaceId) -> (String, String) {
        let place = self.get(id);
        (place.source.to_string(), place.function.clone())
    }

    pub fn get(&self, id: PlaceId) -> Arc<Place> {
        self.table().places[id.0 as usize].clone()
    }
}
