//! Records a call of a kernel, which posts a collective, a send or a receive.

use std::sync::atomic::Ordering;

use commtrace_format::{CollectiveKind, Datatype, Layer, Reduction, peer};

use super::{
    ThreadState, backward,
    groups::{self, ProcessGroup},
    kernels::Kernel,
    operators::{Kind, UNEVEN_ALL_GATHER, UNEVEN_REDUCE_SCATTER},
    requests::{self, Posting, Received},
    rtti::FIRST_FIELD,
    tensors::Amount,
    works,
};
use crate::{
    layers::Recording,
    link::{Symbol, intercept::Intercepted, table::read},
    sys::clock,
};

/// The values of `ReduceOp::RedOpType`.
const REDUCTIONS: [Reduction; 8] = {
    use Reduction::*;
    [Sum, Avg, Prod, Min, Max, Band, Bor, Bxor]
};

/// What a call's arguments say.
struct Description {
    group: Option<&'static ProcessGroup>,
    /// Where it is not the operator's own.
    symbol: Option<&'static Symbol>,
    args: [u64; 9],
    length: usize,
    is_on_device: bool,
    received: Option<Received>,
}

/// The word for a rank or a tag, of which none may be negative.
fn number_word(word: usize) -> u64 {
    i32::try_from(word).map_or(peer::INVALID as u64, |number| number as u64)
}

#[inline(always)]
fn describe(kernel: &Kernel, call: &Intercepted, state: &mut ThreadState) -> Description {
    let Kernel { operator, signature, .. } = kernel;
    // Safety: the signature says that the word is the address of an `intrusive_ptr`, which is the address of its object.
    let object = |word| unsafe { read::<usize>(call.word(word)) };
    let group = *state.groups.get(object(signature.group), || groups::in_use(object(signature.group)).map(Some));
    let (comm, integer) =
        (group.map_or(0, |it| it.id.0.into()), |index: usize| number_word(call.word(signature.integers[index])));
    let first = state.tensors.amount(call, signature.tensors[0]);
    let second = signature.tensors.get(1).map(|&parameter| state.tensors.amount(call, parameter));
    // The part that is the same on all members.
    let block = match operator.kind {
        Kind::Collective(CollectiveKind::ReduceScatter | CollectiveKind::Scatter) => first,
        _ => second.unwrap_or(first),
    };
    let (Amount { datatype, count, bytes, .. }, shape) = (block, state.tensors.shape(&block).unwrap_or(0));
    let mut it = Description {
        group,
        symbol: None,
        args: [0; 9],
        length: 7,
        is_on_device: block.is_on_device(),
        received: None,
    };
    let Kind::Collective(mut kind) = operator.kind else {
        let [peer, tag] = if operator.kind == Kind::ReceiveFromAny {
            [peer::ANY as u64, integer(0)]
        } else {
            [integer(0), integer(1)]
        };
        it.args = [comm, datatype, count, shape, bytes, peer, tag, 0, 0];
        return Description {
            received: (operator.kind != Kind::Send).then_some(Received { source: peer, tag, bytes }),
            ..it
        };
    };

    use CollectiveKind::*;
    let has_root = matches!(kind, Bcast | Reduce | Gather | Scatter);
    let root = if has_root { integer(0) } else { peer::NULL as u64 };
    let is_root = group.is_some_and(|it| root == it.rank.into());
    let [given, gotten] = second.map_or_else(|| kind.amounts(bytes, 1, is_root), |second| [second.bytes, first.bytes]);
    // A coalesced call's tensors differ too, but alike on all members.
    match (kind, second.filter(|_| shape != 0)) {
        (Allgather, Some(_)) if first.is_uneven => (kind, it.symbol) = (Allgatherv, Some(&UNEVEN_ALL_GATHER)),
        (ReduceScatter, Some(it_has)) if it_has.is_uneven => {
            (kind, it.symbol) = (ReduceScatterv, Some(&UNEVEN_REDUCE_SCATTER))
        }
        _ => {}
    }
    // Safety: a `ReduceOp` has its kind in its first field, as the functors have their functions.
    let reduction = signature.reduction.map(|word| unsafe { read::<u8>(object(word) + FIRST_FIELD) });
    let reduction = reduction.map(|value| REDUCTIONS.get(usize::from(value)).copied().unwrap_or(Reduction::User));
    (it.args, it.length) = match kind {
        Barrier => ([comm, kind as u64, Datatype::UNUSED, 0, 0, 0, 0, 0, 0], 3),
        _ => {
            let args =
                [comm, kind as u64, datatype, count, shape, given, gotten, root, reduction.map_or(0, |it| it as u64)];
            (args, if reduction.is_some() { 9 } else { 7 + usize::from(has_root) })
        }
    };
    it
}

pub fn record(kernel: &'static Kernel, call: &Intercepted) -> usize {
    requests::note_abandoned();
    let Some(mut recording) = Recording::begin_in(Layer::Torch, call.entry(&kernel.operator.symbol)) else {
        return call.forward();
    };
    let Description { group, symbol, args, length, is_on_device, received } =
        describe(kernel, call, &mut recording.layers().torch);
    symbol.inspect(|symbol| recording.rename(symbol));
    recording.layers().gpu.enqueued_on = None;

    let (site, posting) = (backward::site(&mut recording), Posting::begin(received));
    let open = recording.enter_at(site, &args[..length]);
    let (returned, exit) = recording.forward_at(site, open, || call.forward());

    let layers = recording.layers();
    let beneath = layers.gpu.enqueued_on.take();
    if let Some((id, group)) = beneath.zip(group) {
        layers.torch.named.get(id.0 as usize, || {
            group.label(id);
            Some(true)
        });
    }
    // Safety: the signature says that the result starts with an `intrusive_ptr` to a `Work`, which the call has just made.
    let work = kernel.signature.has_work.then(|| unsafe { read::<usize>(call.result_address()) }).filter(|&it| it != 0);
    // Safety: the result keeps it alive.
    let class = work.and_then(|work| unsafe { works::Class::of(work) });
    let is_enqueued = beneath.is_some() || is_on_device && !class.is_some_and(|it| it.runs_on_host);
    let request = work.zip(class).filter(|_| !is_enqueued).map_or(0, |(work, class)| {
        // Safety: as above.
        unsafe { class.follow(work) };
        posting.keep(work, backward::reducer())
    });
    let results = match (kernel.operator.kind, received) {
        (Kind::Collective(_), _) => {
            let sequence = group.map_or(0, |it| it.collectives.fetch_add(1, Ordering::Relaxed) + 1);
            [0, request, sequence, is_enqueued.into(), 0, 0]
        }
        (_, Some(Received { source, tag, bytes })) if request == 0 && !is_enqueued => [0, 0, 0, source, tag, bytes],
        _ => [0, request, is_enqueued.into(), 0, 0, 0],
    };
    let length = results.iter().rposition(|&word| word != 0).map_or(1, |last| last + 1);
    exit.inspect(|exit| exit.with_results(&results[..length], clock::now()));
    returned
}
