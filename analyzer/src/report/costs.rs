//! The calls, bytes, time and waiting of each call path, each call site and each function.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use commtrace_format::{Action, Layer, SiteTotal};

use super::{
    Profile,
    rows::{Cost, FunctionRow, PathRow, SiteRow},
};
use crate::{job::Job, waits::Place};

struct Site {
    cost: Cost,
    layer: Layer,
}

pub(crate) struct Costs {
    /// Of the program's own calls.
    sites: BTreeMap<Place, Site>,
    /// Of the calls that a runtime made, by function, layer and whether it starts or ends a runtime.
    inner: BTreeMap<(String, Layer, bool), Cost>,
}

impl Costs {
    pub(crate) fn of(job: &Job, profiles: &[Profile]) -> Self {
        let (mut sites, mut inner) = (BTreeMap::new(), BTreeMap::<_, Cost>::new());
        for profile @ Profile { member, .. } in profiles {
            for (&SiteTotal { site, total, busy, errors, .. }, layout) in profile.sites_in_layouts() {
                let time_ns = member.clock.duration(busy);
                let cost = Cost { calls: total.count, bytes: total.bytes, time_ns, waiting_ns: 0, errors };
                let (function, layer) = (layout.name.clone(), layout.layer);
                let is_lifecycle = layout.action == Action::Lifecycle;
                if layout.is_inner {
                    inner.entry((function, layer, is_lifecycle)).or_default().add(cost);
                } else {
                    let place = Place::of(job, member, site, Some(layout));
                    sites.entry(place).or_insert(Site { cost: Cost::default(), layer }).cost.add(cost);
                }
            }
        }
        Self { sites, inner }
    }

    fn at(&mut self, place: &Place) -> Option<&mut Cost> {
        self.sites.get_mut(place).filter(|_| !place.is_lifecycle).map(|site| &mut site.cost)
    }

    /// For what only the study of waits knows.
    pub(crate) fn add(&mut self, place: &Place, cost: Cost) {
        if let Some(site) = self.at(place) {
            site.add(cost);
        }
    }

    /// A loop of polls waits at the site that ends it, but spends some of that time at its other sites. Each of `loops`
    /// is such another site, and the one that ended the loop.
    pub(crate) fn share_waits(&mut self, loops: &BTreeSet<[Arc<Place>; 2]>) {
        for [other, last] in loops {
            let excess_ns = self.at(last).map_or(0, |site| site.waiting_ns.saturating_sub(site.time_ns));
            let Some(other) = self.at(other) else { continue };
            let moved_ns = excess_ns.min(other.time_ns.saturating_sub(other.waiting_ns));
            other.waiting_ns += moved_ns;
            if let Some(last) = self.at(last) {
                last.waiting_ns -= moved_ns;
            }
        }
        // Other loops may have filled those sites.
        for [_, last] in loops {
            if let Some(last) = self.at(last) {
                last.waiting_ns = last.waiting_ns.min(last.time_ns);
            }
        }
    }

    /// The costliest come first.
    pub(crate) fn into_rows(self) -> (Vec<FunctionRow>, Vec<SiteRow>, Vec<PathRow>) {
        let mut functions: BTreeMap<_, _> =
            self.inner.into_iter().map(|(function, inner)| (function, [Cost::default(), inner])).collect();
        let (mut sites, mut paths) = (BTreeMap::new(), Vec::new());
        for (Place { source, function, path, is_lifecycle }, Site { cost, layer }) in self.sites {
            let ([own, _], site) =
                (functions.entry((function.clone(), layer, is_lifecycle)).or_default(), source.to_string());
            own.add(cost);
            let new =
                || SiteRow { site: site.clone(), function: function.clone(), cost: Cost::default(), is_lifecycle };
            sites.entry((source, function.clone())).or_insert_with(new).cost.add(cost);
            paths.push(PathRow { site, function, path, caller: None, cost, cost_ns: 0, is_lifecycle });
        }
        let mut sites = Vec::from_iter(sites.into_values());
        let mut functions: Vec<_> = (functions.into_iter())
            .map(|((name, layer, is_lifecycle), [own, inner])| FunctionRow {
                name,
                layer: layer.name(),
                cost: own.plus(inner),
                inner_calls: inner.calls,
                only_enqueues: layer.enqueues() && !is_lifecycle,
                own,
                is_lifecycle,
            })
            .collect();
        functions.sort_by_key(|row| Reverse(row.cost.time_ns));
        sites.sort_by_key(|row| Reverse(row.cost.time_ns));
        paths.sort_by_key(|row| Reverse(row.cost.time_ns));
        (functions, sites, paths)
    }
}
