//! NCCL describes a launch in constant strings. Each is read once, and known by its address after that.

use std::ffi::CStr;

use commtrace_format::{CollectiveKind, Direction};

use crate::{
    layers::gpu::{nccl::abi::DATATYPES, tickets::Kind},
    record::define_text,
    sys::HandleCache,
};

/// As NCCL's manual spells them.
const SPELLINGS: [&str; 10] =
    ["Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT", "LL", "LL128", "Simple"];

#[derive(Default)]
pub struct Names {
    kinds: HandleCache<Option<Kind>>,
    sizes: HandleCache<u64>,
    texts: HandleCache<u64>,
}

/// # Safety
/// `address` is null or that of a C string, here and in each method.
unsafe fn text_at<'a>(address: usize) -> Option<&'a str> {
    // Safety: the caller vouches for it.
    (address != 0).then(|| unsafe { CStr::from_ptr(std::ptr::with_exposed_provenance(address)) })?.to_str().ok()
}

impl Names {
    pub fn clear(&mut self) {
        self.kinds.clear();
        self.sizes.clear();
        self.texts.clear();
    }

    #[inline(always)]
    pub unsafe fn kind(&mut self, function: usize) -> Kind {
        // Safety: the caller vouches for it.
        let read = || match unsafe { text_at(function) }? {
            "Send" => Some(Kind::Message(Direction::Send)),
            "Recv" => Some(Kind::Message(Direction::Receive)),
            "AllGather" => Some(Kind::Collective(CollectiveKind::Allgather)),
            "AllReduce" => Some(Kind::Collective(CollectiveKind::Allreduce)),
            "Broadcast" => Some(Kind::Collective(CollectiveKind::Bcast)),
            "Reduce" => Some(Kind::Collective(CollectiveKind::Reduce)),
            "ReduceScatter" => Some(Kind::Collective(CollectiveKind::ReduceScatter)),
            _ => None,
        };
        self.kinds.get(function, || Some(read())).unwrap_or(Kind::Collective(CollectiveKind::Unknown))
    }

    #[inline(always)]
    pub unsafe fn size(&mut self, datatype: usize) -> u64 {
        // Safety: the caller vouches for it.
        let read = || match unsafe { text_at(datatype) }? {
            // The one type that NCCL has no name for is `ncclUint8`.
            "Unknown" => Some(1),
            name => DATATYPES.iter().find(|(known, _)| *known == name).map(|&(_, size)| size),
        };
        *self.sizes.get(datatype, || Some(read().unwrap_or(0)))
    }

    /// The id of the text, or 0.
    #[inline(always)]
    pub unsafe fn text(&mut self, name: usize) -> u64 {
        let read = || {
            // Safety: the caller vouches for it.
            let name = unsafe { text_at(name) }?;
            let plain = name.replace('_', "");
            Some(define_text(SPELLINGS.into_iter().find(|known| known.eq_ignore_ascii_case(&plain)).unwrap_or(name)))
        };
        *self.texts.get(name, || Some(read().unwrap_or(0)))
    }

    /// The id of a text of our own.
    pub fn own_text(&mut self, text: &'static str) -> u64 {
        *self.texts.get(text.as_ptr().addr() | text.len() << 56, || Some(define_text(text)))
    }
}
