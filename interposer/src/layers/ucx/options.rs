//! What a nonblocking call's parameters say about its data and its callback, in the legacy forms and the newer one.

use std::mem::MaybeUninit;

use commtrace_format::Mode;

use super::{
    abi::{Iov, MEMORY_TYPE_HOST, MEMORY_TYPES_OF_DEVICES, RequestParam, Threading, datatype, op},
    relay::{Kind, Relay},
};
use crate::link::table::{address_of, read};

/// The argument in which a call says how it wants its operation done.
#[derive(Clone, Copy)]
pub enum Form {
    /// The address of a `ucp_request_param_t`.
    Param(usize),
    Legacy {
        datatype: usize,
        callback: usize,
    },
}

impl Form {
    /// Raw words that decide all that is recorded of a call on contiguous data.
    #[inline(always)]
    fn key(self) -> [usize; 3] {
        match self {
            // Safety: the rows pass the call's own `param`.
            Self::Param(param) => unsafe { RequestParam::key_of(param) },
            Self::Legacy { datatype, callback } => [datatype, callback, 0],
        }
    }

    /// The argument as the program gave it.
    #[inline(always)]
    pub fn unchanged(self) -> [usize; 1] {
        let (Self::Param(given) | Self::Legacy { callback: given, .. }) = self;
        [given]
    }
}

/// A copy of the parameters of a call's request, whatever their form.
pub struct RequestOptions {
    pub param: RequestParam,
    form: Form,
}

impl RequestOptions {
    #[inline(always)]
    pub fn of(form: Form) -> Self {
        let param = match form {
            // Safety: the rows pass the call's own `param`.
            Form::Param(param) => unsafe { RequestParam::copy_of(param) },
            Form::Legacy { datatype, callback } => {
                let (datatype, callback) = (MaybeUninit::new(datatype as u64), MaybeUninit::new(callback));
                RequestParam { mask: op::DATATYPE | op::CALLBACK, datatype, callback, ..RequestParam::empty() }
            }
        };
        Self { param, form }
    }

    /// What UCX makes of an `_nbr` call, which is then passed to the `_nbx` function.
    pub fn nbr(datatype: usize, request: usize, flag: u32) -> Self {
        let (mask, request) = (op::DATATYPE | op::REQUEST | flag, MaybeUninit::new(request));
        let (user_data, datatype) = (MaybeUninit::new(0), MaybeUninit::new(datatype as u64));
        Self {
            param: RequestParam { mask, request, datatype, user_data, ..RequestParam::empty() },
            form: Form::Param(0),
        }
    }

    /// Whether a receive that is over at once returns no request, and so runs no callback.
    #[inline(always)]
    pub fn may_return_nothing(&self) -> bool {
        matches!(self.form, Form::Param(_)) && !self.param.has(op::NO_IMM_CMPL)
    }

    #[inline(always)]
    pub fn is_generic(&self) -> bool {
        self.param
            .get(op::DATATYPE, self.param.datatype)
            .is_some_and(|dt| dt & datatype::CLASS_MASK == datatype::GENERIC)
    }

    /// A send gets its callback only once it has been tried, unless it must not end without one.
    #[inline(always)]
    pub fn may_call_back_at_once(&self, kind: Kind) -> bool {
        kind != Kind::Sent || self.param.has(op::NO_IMM_CMPL)
    }

    /// The length of the data, which is 0 where the program packs it itself.
    #[inline(always)]
    pub fn measure(&self, buffer: usize, count: usize) -> (u64, Mode) {
        let param = &self.param;
        let datatype = param.get(op::DATATYPE, param.datatype).unwrap_or(datatype::BYTE);
        let flag = |bit, mode| if param.has(bit) { mode } else { 0 };
        let mut mode = flag(op::FAST_CMPL, Mode::FAST_COMPLETION) | flag(op::MULTI_SEND, Mode::MULTI_SEND);
        mode |= match param.get(op::MEMORY_TYPE, param.memory_type) {
            Some(MEMORY_TYPE_HOST) => Mode::HOST_MEMORY,
            Some(memory) if MEMORY_TYPES_OF_DEVICES.contains(&memory) => Mode::DEVICE_MEMORY,
            _ => 0,
        };
        let (bytes, kind) = match datatype & datatype::CLASS_MASK {
            datatype::CONTIG => ((datatype >> datatype::SHIFT).wrapping_mul(count as u64), 0),
            datatype::IOV => (iov_length(buffer, count), Mode::IOV | (count.min(255) as u64) << Mode::PIECES_SHIFT),
            datatype::GENERIC => (0, Mode::GENERIC),
            _ => (0, Mode::UNKNOWN),
        };
        (bytes, Mode(mode | kind | flag(!op::KNOWN, Mode::UNKNOWN)))
    }

    #[inline(always)]
    pub fn callback(&self) -> usize {
        self.param.get(op::CALLBACK, self.param.callback).unwrap_or(0)
    }

    /// `None` where it is not safe to stand in for the callback.
    #[inline(always)]
    pub fn relay(&self, kind: Kind, threading: Threading) -> Option<Relay> {
        // UCX marks a request complete before it reads the callback from it. Another thread that polls a request on its
        // own stack may have left that frame by then.
        let may_vanish =
            self.param.mask & (op::CALLBACK | op::REQUEST) == op::REQUEST && threading != Threading::Single;
        (!self.param.has(!op::KNOWN) && !may_vanish).then(|| Relay::to(self.callback(), kind))?
    }

    /// The argument to pass on.
    #[inline(always)]
    pub fn relayed(&mut self, relay: Option<Relay>) -> usize {
        let param = &mut self.param;
        if let Some(relay) = relay {
            (param.mask, param.callback) = (param.mask | op::CALLBACK, MaybeUninit::new(relay.address()));
        }
        match self.form {
            Form::Param(given) if relay.is_none() && param.has(!op::KNOWN) => given,
            Form::Param(_) => address_of(param),
            Form::Legacy { callback, .. } => relay.map_or(callback, Relay::address),
        }
    }

    /// The key under which the call may be remembered, since it says all about it.
    #[inline(always)]
    pub fn key(&self, operation: Operation) -> Option<[usize; 8]> {
        let datatype = self.param.get(op::DATATYPE, self.param.datatype).unwrap_or(datatype::BYTE);
        let is_given = !matches!(self.form, Form::Param(0));
        (is_given && datatype & datatype::CLASS_MASK == datatype::CONTIG).then(|| operation.key(self.form))
    }
}

#[inline(always)]
pub fn nb(datatype: usize, callback: usize) -> Form {
    Form::Legacy { datatype, callback }
}

#[inline(always)]
pub fn of_bytes(callback: usize) -> Form {
    nb(datatype::BYTE as usize, callback)
}

/// A call's arguments besides its [`Form`].
#[derive(Clone, Copy)]
pub struct Operation {
    /// An endpoint or a worker.
    pub handle: usize,
    pub buffer: usize,
    pub count: usize,
    /// Such as a tag and its mask.
    pub details: [usize; 2],
}

impl Operation {
    #[inline(always)]
    pub fn key(self, form: Form) -> [usize; 8] {
        let (Self { handle, buffer, count, details }, [datatype, callback, mask]) = (self, form.key());
        [handle, buffer, count, details[0], callback, mask, details[1], datatype]
    }
}

#[inline(never)]
fn iov_length(list: usize, count: usize) -> u64 {
    // Safety: with this datatype, the buffer is a list of `count` pieces.
    (0..count).fold(0, |sum, index| sum.wrapping_add(unsafe { read::<Iov>(list + index * size_of::<Iov>()) }.length))
}
