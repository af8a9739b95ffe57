//! What each library's functions and their arguments mean.

mod dlsym;
mod gpu;
#[cfg(test)]
mod headers;
mod marks;
mod mpi;
mod shmem;
mod torch;
mod ucc;
mod ucx;

use crate::record::{self, LayerStates};

type CallbackScope = record::CallbackScope<ThreadStates>;
type FastPath = record::FastPath<ThreadStates>;
type Recording = record::Recording<ThreadStates>;

/// What each layer keeps for one thread.
#[derive(Default)]
pub struct ThreadStates {
    gpu: gpu::ThreadState,
    nccl: gpu::nccl::ThreadState,
    mpi: mpi::ThreadState,
    shmem: shmem::ThreadState,
    torch: torch::ThreadState,
    ucx: ucx::ThreadState,
}

// Safety: no other type implements it.
unsafe impl LayerStates for ThreadStates {
    fn forget_handles(&mut self) {
        self.gpu.forget_handles();
        self.nccl.forget_handles();
        self.mpi.forget_handles();
        self.shmem.forget_handles();
        self.torch.forget_handles();
        self.ucx.forget_handles();
    }

    fn note_pause(&mut self) {
        self.mpi.forget_request_lists();
    }
}
