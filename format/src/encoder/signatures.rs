//! Writes the call sites and signatures that a chunk's entries refer to.

use super::{ChunkSink, Encoder, SiteBase, Slot, write_thread};
use crate::{
    FunctionId, Site,
    buffer::CAPACITY,
    record::{RecordWriter, kind, worst_case_length},
    signatures::{Signature, Vacancy},
};

const MAX_SITES_SEARCHED: usize = 64;

impl<S: ChunkSink> Encoder<S> {
    /// Writes a new signature and returns its slot, or `None` if no buffer could hold it.
    #[inline(always)]
    pub(super) fn define(
        &mut self,
        vacancy: Option<Vacancy>,
        function: FunctionId,
        address: u64,
        args: &[u64],
    ) -> Option<u16> {
        let length = worst_case_length(args.len());
        let fits = self.has_space() && self.used + length <= CAPACITY;
        let vacancy = match vacancy {
            Some(vacancy) if fits && self.signatures.has_slot() && self.signatures.has_space(args.len()) => vacancy,
            _ => self.vacancy_in_next_chunk(function, address, args).filter(|_| length <= CAPACITY)?,
        };
        let start = self.used;
        let guess = usize::from(address as u8 ^ function.0 as u8);
        if self.sites.get(usize::from(self.site_guesses[guess])).is_none_or(|known| known.key != (address, function)) {
            self.site_guesses[guess] = self.site_number(function, address);
        }
        let site = self.site_guesses[guess];
        let base = &mut self.sites[site as usize];
        let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
        write_signature(&mut out, site, args, self.signatures.words(base.args));
        self.used = out.at;
        let slot;
        (slot, base.args) = self.signatures.insert(vacancy, function, address, site, args);
        if self.poll_run.end as usize == start {
            self.poll_run.end = self.used as u32;
        }
        Some(slot)
    }

    /// Gives the next entry, which must be of this slot and no poll, other arguments than the slot's. It takes no new slot, so it
    /// suits values that never come again. `None` if the chunk is full, or if `vary` says so.
    #[inline(always)]
    pub fn write_values<const N: usize>(
        &mut self,
        Slot(slot): Slot,
        vary: impl FnOnce(&[u64; N]) -> Option<[u64; N]>,
    ) -> Option<()> {
        const { assert!(super::CHUNK_LENGTH + 2 * worst_case_length(N) <= CAPACITY) };
        let &Signature { site, args, .. } = Some(self.signatures.get(slot)).filter(|_| self.has_space())?;
        let args = vary(self.signatures.words(args).try_into().ok()?).filter(|_| self.signatures.has_space(N))?;
        let base = self.sites.get_mut(usize::from(site))?;
        let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
        out.byte(kind::VALUES);
        out.varint(site.into());
        out.differences(&args, self.signatures.words(base.args));
        self.used = out.at;
        base.values = self.signatures.replace(base.values, &args);
        base.args = base.values;
        Some(())
    }

    #[cold]
    fn vacancy_in_next_chunk(&mut self, function: FunctionId, address: u64, args: &[u64]) -> Option<Vacancy> {
        self.seal();
        self.signatures.find(function, address, args).err()
    }

    #[inline(never)]
    fn site_number(&mut self, function: FunctionId, address: u64) -> u16 {
        self.site_numbers.get(&(address, function)).copied().unwrap_or_else(|| self.define_site(function, address))
    }

    #[cold]
    fn define_site(&mut self, function: FunctionId, address: u64) -> u16 {
        let site = self.sink.locate(function, address);
        let mut out = RecordWriter { bytes: self.buffer.records(), at: self.used };
        if self.sites.is_empty() {
            write_thread(&mut out, self.thread);
        }
        // Calls of one function mostly share a communicator and a datatype, whose ids are long.
        let similar = self.sites.iter().enumerate().rev().take(MAX_SITES_SEARCHED).find(|(_, it)| it.key.1 == function);
        match similar {
            Some((number, _)) => write_place(&mut out, kind::SIMILAR_SITE, number as u64, site),
            None => write_site(&mut out, function, site),
        }
        self.used = out.at;
        let (number, args) = (self.sites.len() as u16, similar.map(|(_, it)| it.args).unwrap_or_default());
        self.sites.push(SiteBase { key: (address, function), args, ..SiteBase::default() });
        self.site_numbers.insert((address, function), number);
        number
    }
}

pub(super) fn write_site(out: &mut RecordWriter, function: FunctionId, site: Site) {
    write_place(out, kind::SITE, function.0.into(), site);
}

fn write_place(out: &mut RecordWriter, kind: u8, first: u64, site: Site) {
    out.byte(kind);
    for number in [first, site.module.0.into(), site.offset] {
        out.varint(number);
    }
}

#[inline(always)]
pub(super) fn write_signature(out: &mut RecordWriter, site: u16, args: &[u64], base: &[u64]) {
    out.byte(kind::SIGNATURE);
    out.varint(site.into());
    out.differences(args, base);
}
