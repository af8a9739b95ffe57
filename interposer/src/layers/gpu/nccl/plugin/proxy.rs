//! What NCCL's proxy thread and its network plugin do for a launch.

use std::ffi::c_int;

use commtrace_format::{Action, Layer, peer};

use super::{
    Event,
    abi::{self, Handle, kind, network, proxy},
    token::Token,
};
use crate::{
    layers::{CallbackScope, gpu::operations::rank_word},
    link::{Spec, Symbol, symbol, table::read},
    sys::clock,
};

macro_rules! marks {
    ($($symbol:ident $name:literal $action:ident $args:literal $results:literal;)*) => {
        $(static $symbol: Symbol = symbol!($name, Spec::new(Layer::Nccl, Action::$action, $args, $results));)*
    };
}

marks! {
    OPERATION "ProxyOp" EventBegin "channel dest source steps size pid" "event parent";
    STEP "ProxyStep" EventBegin "" "event parent step";
    CONTROL "ProxyCtrl" EventBegin "" "event";
    NETWORK "NetPlugin" EventBegin "transport bytes" "event parent";
    UPDATE "event update" EventUpdate "state bytes" "event";
    END "event end" EventEnd "" "event";
}

#[cold]
pub fn begin(event: &Event) -> Option<Handle> {
    let mut scope = CallbackScope::begin()?;
    let (id, now) = (scope.layers().nccl.new_event(), [clock::now(); 2]);
    let parent = |token: Token| token.value_in(event.parent).unwrap_or(0);
    let number = |offset| u64::from(event.field::<u32>(offset));
    match event.kind {
        kind::PROXY_OPERATION => {
            let (peer, none) = (rank_word(number(proxy::PEER) as usize), peer::NULL as u64);
            let [dest, source] = if number(proxy::IS_SEND) != 0 { [peer, none] } else { [none, peer] };
            let (channel, pid) = (event.field::<u8>(proxy::CHANNEL).into(), number(proxy::PID));
            // With PXN a proxy works for other processes too, and the parent is then theirs.
            let launch = if pid == std::process::id().into() { parent(Token::Launch) } else { 0 };
            let args = [channel, dest, source, number(proxy::STEPS), number(proxy::CHUNK_SIZE), pid];
            scope.record(&OPERATION, &args, &[id, launch], now);
        }
        kind::PROXY_STEP => scope.record(&STEP, &[], &[id, parent(Token::Event), number(proxy::STEP)], now),
        kind::PROXY_CONTROL => scope.record(&CONTROL, &[], &[id], now),
        _ => {
            let data: usize = event.field(network::DATA);
            let known = network::TRANSPORTS.into_iter().find(|&(id, ..)| event.field::<u64>(network::ID) == id.into());
            // Safety: the id says how the data is laid out.
            let known = known.filter(|_| data != 0 && unsafe { read::<u8>(data) } == 1);
            // Safety: as above.
            let args =
                known.map(|(_, name, at)| [scope.layers().nccl.names.own_text(name), unsafe { read(data + at) }]);
            scope.record(&NETWORK, args.as_ref().map_or(&[], |args| args), &[id, parent(Token::Event)], now);
        }
    }
    Some(Token::Event.with(id))
}

#[cold]
pub fn update(event: u64, state: c_int, argument: impl FnOnce() -> u64) -> Option<()> {
    let ((name, has_bytes), mut scope) = (abi::state(state)?, CallbackScope::begin()?);
    let args = [scope.layers().nccl.names.own_text(name), if has_bytes { argument() } else { 0 }];
    scope.record(&UPDATE, &args, &[event], [clock::now(); 2]);
    Some(())
}

#[cold]
pub fn end(event: u64) -> Option<()> {
    CallbackScope::begin()?.record(&END, &[], &[event], [clock::now(); 2]);
    Some(())
}
