//! A loaded object's dynamic section, and the symbols that it lists.

use std::ffi::CStr;

use libc::Elf64_Sym;

use crate::sys::objects::Object;

const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const STT_FUNC: u8 = 2;

pub(super) fn words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    std::array::from_fn(|index| u64::from_ne_bytes(bytes.as_chunks().0[index]))
}

pub(super) struct Symbols<'a> {
    names: &'a [u8],
    entries: &'a [u8],
}

impl<'a> Symbols<'a> {
    pub fn get(&self, index: usize) -> Option<Elf64_Sym> {
        let entry = self.entries.get(index * size_of::<Elf64_Sym>()..)?.get(..size_of::<Elf64_Sym>())?;
        // Safety: the bytes are as long as the type, and any bits are a valid value of it.
        Some(unsafe { entry.as_ptr().cast::<Elf64_Sym>().read_unaligned() })
    }

    pub fn name(&self, symbol: &Elf64_Sym) -> Option<&'a CStr> {
        CStr::from_bytes_until_nul(self.names.get(symbol.st_name as usize..)?).ok()
    }
}

impl<'a> Object<'a> {
    pub(super) fn dynamic_value(&self, tag: u64) -> Option<usize> {
        let (dynamic, _) = self.segments(libc::PT_DYNAMIC).next()?;
        let entries = self.bytes_from(dynamic.start)?.get(..dynamic.len())?.chunks_exact(16).map(words::<2>);
        entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|entry| entry[1] as usize)
    }

    /// For the entries that glibc has turned into addresses in memory.
    pub(super) fn dynamic_table(&self, tag: u64) -> Option<&'a [u8]> {
        self.bytes_from(self.dynamic_value(tag)?)
    }

    pub(super) fn symbols(&self) -> Option<Symbols<'a>> {
        Some(Symbols { names: self.dynamic_table(DT_STRTAB)?, entries: self.dynamic_table(DT_SYMTAB)? })
    }

    /// The address of a function that the object exports, by its GNU hash table.
    pub fn function(&self, name: &CStr) -> Option<usize> {
        let (table, symbols) = (self.dynamic_table(DT_GNU_HASH)?.as_chunks().0, self.symbols()?);
        let word = |index: usize| table.get(index).map(|&bytes| u32::from_ne_bytes(bytes) as usize);
        let (bucket_count, first_symbol, buckets) = (word(0)?, word(1)?, 4 + 2 * word(2)?);
        let hash = name.to_bytes().iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        let mut index = word(buckets + (hash as usize).checked_rem(bucket_count)?)?;
        loop {
            let is_last = word(buckets + bucket_count + index.checked_sub(first_symbol)?)? & 1 == 1;
            let symbol = symbols.get(index)?;
            if symbol.st_info & 0xf == STT_FUNC && symbol.st_shndx != 0 && symbols.name(&symbol)? == name {
                return Some(self.bias() + symbol.st_value as usize);
            } else if is_last {
                return None;
            }
            index += 1;
        }
    }
}
