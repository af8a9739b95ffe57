//! The few calls of MPI that a team needs, through any of the three ABIs. MPI's own errors end the job, as is its default.

use std::ffi::{c_int, c_void};

use anyhow::{Context, Result, bail, ensure};
use commtrace_analyzer::Network;
use libloading::os::unix::Library;

use super::library::{self, VARIABLE};
use crate::{BAD_INPUT, launch::job::say};

/// Sent in one step, by each worker. MPI's counts are `int`s, and the buffers are copies.
const MAX_STEP_BYTES: usize = 16 << 20;

/// A handle is a pointer or an `int`, and either is passed in one register.
type Word = usize;
type Function = unsafe extern "C" fn(Word, Word, Word, Word, Word, Word, Word, Word, Word) -> c_int;

pub struct Mpi {
    /// It is never unloaded, since MPI leaves threads and hooks behind.
    library: &'static Library,
    world: Word,
    byte: Word,
    worker: usize,
    size: usize,
}

fn address_of(library: &Library, name: &str) -> Option<Word> {
    // Safety: only the address is taken.
    unsafe { library.get::<*mut c_void>(name.as_bytes()) }.ok().map(|symbol| symbol.into_raw() as Word)
}

/// # Safety
///
/// The arguments are those that MPI declares for the function, and its pointers are valid.
unsafe fn call(library: &Library, name: &str, given: &[Word]) -> Option<c_int> {
    let [a, b, c, d, e, f, g, h, i] = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    // Safety: on both architectures a function ignores the arguments beyond its own.
    Some(unsafe { library.get::<Function>(name.as_bytes()).ok()?(a, b, c, d, e, f, g, h, i) })
}

fn output<T>(place: &mut T) -> Word {
    std::ptr::from_mut(place) as Word
}

impl Mpi {
    pub fn start() -> Result<Self> {
        let (library, path) = library::load()?;
        let (library, path) = (&*Box::leak(Box::new(library)), path.display());
        let [mut abi, mut minor, mut provided, mut worker, mut size]: [c_int; 5] = [0; 5];
        // Safety: it writes two `int`s, and may be called before the start.
        unsafe { call(library, "MPI_Abi_get_version", &[output(&mut abi), output(&mut minor)]) };
        let open_mpi = address_of(library, "ompi_mpi_comm_world").zip(address_of(library, "ompi_mpi_byte"));
        let ((world, byte), funneled) = match open_mpi {
            _ if abi >= 1 => ((0x101, 0x247), 1024),
            Some(handles) => (handles, 1),
            None if address_of(library, "MPIR_Dup_fn").is_some() => ((0x4400_0000, 0x4c00_010d), 1),
            None => bail!("{path} is not Open MPI, of the MPICH family or of the standard ABI"),
        };
        // Safety: the command line may be null, and the others each write one `int`.
        unsafe {
            call(library, "MPI_Init_thread", &[0, 0, funneled, output(&mut provided)])
                .filter(|&error| error == 0)
                .with_context(|| format!("{path} did not start"))?;
            call(library, "MPI_Comm_rank", &[world, output(&mut worker)]);
            call(library, "MPI_Comm_size", &[world, output(&mut size)]);
        }
        let launched = library::launched_size().unwrap_or(1);
        ensure!(
            size > 1 || launched == 1,
            "{launched} workers were started, but {path} sees only this one; set {VARIABLE} to the launcher's own libmpi.so"
        );
        Ok(Self { library, world, byte, worker: worker as usize, size: size as usize })
    }

    pub fn finish(&self) {
        // Safety: the first takes a communicator, and the second nothing.
        unsafe {
            call(self.library, "MPI_Barrier", &[self.world]);
            call(self.library, "MPI_Finalize", &[]);
        }
    }

    pub fn abort(&self, why: &str) -> ! {
        say(format_args!("worker {} failed with {why}, so all are ended", self.worker));
        // Safety: it takes a communicator and an exit code.
        unsafe { call(self.library, "MPI_Abort", &[self.world, BAD_INPUT.into()]) };
        std::process::exit(BAD_INPUT.into())
    }

    /// The parts are those for each worker. `lengths` are of those that come, which are returned in one piece.
    fn step(&self, parts: &[&[u8]], lengths: &[usize]) -> Vec<u8> {
        let layout = |lengths: &mut dyn Iterator<Item = usize>| -> (Vec<c_int>, Vec<c_int>) {
            lengths
                .scan(0, |end, length| Some((length as c_int, std::mem::replace(end, *end + length as c_int))))
                .unzip()
        };
        let (mut sent, mut received) = (parts.concat(), vec![0u8; lengths.iter().sum()]);
        let (out, back) = (layout(&mut parts.iter().map(|part| part.len())), layout(&mut lengths.iter().copied()));
        let side = |buffer, (counts, offsets): &(Vec<c_int>, Vec<c_int>)| {
            [buffer, counts.as_ptr() as Word, offsets.as_ptr() as Word, self.byte]
        };
        // An empty vector's address is 1, which is Open MPI's `MPI_IN_PLACE`.
        sent.reserve(1);
        received.reserve(1);
        let arguments =
            [&side(sent.as_ptr() as Word, &out)[..], &side(received.as_mut_ptr() as Word, &back), &[self.world]];
        // Safety: each list has an item for each worker, and the counts and offsets lie within their buffers.
        if unsafe { call(self.library, "MPI_Alltoallv", &arguments.concat()) } != Some(0) {
            self.abort("an error in MPI_Alltoallv");
        }
        received
    }
}

impl Network for Mpi {
    fn place(&self) -> (usize, usize) {
        (self.worker, self.size)
    }

    fn all_to_all(&self, outgoing: &[&[u8]]) -> Vec<Vec<u8>> {
        // Each is told its own length, and our longest, from which all work out the same number of steps.
        let longest = outgoing.iter().map(|part| part.len()).max().unwrap_or(0);
        let heads: Vec<_> =
            outgoing.iter().map(|part| [part.len(), longest].map(usize::to_le_bytes).concat()).collect();
        let heads = self.step(&heads.iter().map(Vec::as_slice).collect::<Vec<_>>(), &vec![heads[0].len(); self.size]);
        let words: Vec<_> = heads.as_chunks().0.iter().copied().map(usize::from_le_bytes).collect();
        let (lengths, longest): (Vec<_>, Vec<_>) = words.as_chunks().0.iter().map(|&[own, most]| (own, most)).unzip();

        let mut incoming: Vec<_> = lengths.iter().map(|&length| Vec::with_capacity(length)).collect();
        let stride = MAX_STEP_BYTES.div_ceil(self.size);
        for done in (0..longest.into_iter().max().unwrap_or(0)).step_by(stride) {
            let next = |length: usize| done.min(length)..(done + stride).min(length);
            let parts: Vec<_> = outgoing.iter().map(|part| &part[next(part.len())]).collect();
            let lengths: Vec<_> = lengths.iter().map(|&length| next(length).len()).collect();
            let received = self.step(&parts, &lengths);
            let mut rest = &received[..];
            for (whole, length) in incoming.iter_mut().zip(lengths) {
                whole.extend_from_slice(rest.split_off(..length).unwrap_or_default());
            }
        }
        incoming
    }
}
