//! As much of UCP as a ping-pong needs, from a library that is loaded at run time.

use std::{
    ffi::{CStr, CString, c_char},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;

pub const FAST_COMPLETION: u32 = 1 << 17;
pub const MULTI_SEND: u32 = 1 << 19;
const IN_PROGRESS: i8 = 1;
/// A result at or above this is an error, and no request.
const FIRST_ERROR: usize = -100isize as usize;
const PATIENCE: Duration = Duration::from_secs(60);

/// Room for any of UCP's parameter structures. Each starts with its mask, and we set no more than the next word.
type Params = [usize; 64];

fn params(mask: usize, next_word: usize) -> Params {
    std::array::from_fn(|index| [mask, next_word].get(index).copied().unwrap_or(0))
}

/// Functions ignore arguments beyond their own.
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

pub struct Ucp {
    library: &'static Library,
    send: Function,
    receive: Function,
    progress: Function,
    status: Function,
    free: Function,
    workers: Vec<usize>,
}

/// A context of its own, with one worker.
#[derive(Clone, Copy)]
pub struct Worker(usize);

#[derive(Clone, Copy)]
pub struct Endpoint(usize);

macro_rules! call {
    ($function:expr $(, $argument:expr)*) => {{
        let given = [$($argument as usize),*];
        let [a, b, c, d, e, f] = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
        $function(a, b, c, d, e, f)
    }};
}

impl Ucp {
    pub fn load(path: &Path) -> Result<Self> {
        // Safety: the user has asked to run this library. It stays loaded, as UCX's threads and hooks need.
        let library = &*Box::leak(Box::new(
            unsafe { Library::new(path) }.with_context(|| format!("cannot load {}", path.display()))?,
        ));
        let find = |name| function(library, name);
        Ok(Self {
            library,
            send: find("ucp_tag_send_nbx")?,
            receive: find("ucp_tag_recv_nbx")?,
            progress: find("ucp_worker_progress")?,
            status: find("ucp_request_check_status")?,
            free: find("ucp_request_free")?,
            workers: Vec::new(),
        })
    }

    fn function(&self, name: &str) -> Result<Function> {
        function(self.library, name)
    }

    fn check(&self, what: &str, status: usize) -> Result<()> {
        if status as i8 == 0 {
            return Ok(());
        }
        // Safety: it gives a static string for any status.
        let reason =
            unsafe { CStr::from_ptr(call!(self.function("ucs_status_string")?, status as i8) as *const c_char) };
        bail!("UCX cannot {what}: {}", reason.to_string_lossy())
    }

    pub fn version(&self) -> Result<String> {
        // Safety: it gives a static string.
        let version = unsafe { CStr::from_ptr(call!(self.function("ucp_get_version_string")?, 0) as *const c_char) };
        Ok(version.to_string_lossy().into())
    }

    /// `settings` are named as their variables are.
    pub fn new_worker(&mut self, settings: &[(String, String)]) -> Result<Worker> {
        const FEATURES: usize = 1;
        const TAGS: usize = 1;
        let (mut config, mut context, mut worker, mut version) = (0usize, 0usize, 0usize, [0u32; 3]);
        let [major, minor, release] = version.each_mut().map(std::ptr::from_mut);
        // Safety: each call has the arguments that `ucp.h` asks for, and uses only handles that an earlier one gave.
        unsafe {
            call!(self.function("ucp_get_version")?, major, minor, release);
            self.check("read its settings", call!(self.function("ucp_config_read")?, 0, 0, &raw mut config))?;
            for (name, value) in settings {
                let (key, text) = (CString::new(name.trim_start_matches("UCX_"))?, CString::new(value.as_str())?);
                let status = call!(self.function("ucp_config_modify")?, config, key.as_ptr(), text.as_ptr());
                self.check(&format!("set {name}={value}"), status)?;
            }
            let (init, features) = (self.function("ucp_init_version")?, params(FEATURES, TAGS));
            self.check("start", call!(init, version[0], version[1], features.as_ptr(), config, &raw mut context))?;
            let (create, defaults) = (self.function("ucp_worker_create")?, params(0, 0));
            self.check("make a worker", call!(create, context, defaults.as_ptr(), &raw mut worker))?;
        }
        self.workers.push(worker);
        Ok(Worker(worker))
    }

    pub fn address(&self, worker: Worker) -> Result<Vec<u8>> {
        let (mut address, mut length) = (std::ptr::null::<u8>(), 0usize);
        // Safety: the worker is alive, and the call gives an address of that length.
        unsafe {
            let status = call!(self.function("ucp_worker_get_address")?, worker.0, &raw mut address, &raw mut length);
            self.check("give its address", status)?;
            Ok(std::slice::from_raw_parts(address, length).to_vec())
        }
    }

    /// `address` is another worker's.
    pub fn connect(&self, worker: Worker, address: &[u8]) -> Result<Endpoint> {
        const REMOTE_ADDRESS: usize = 1;
        let (mut endpoint, to) = (0usize, params(REMOTE_ADDRESS, address.as_ptr() as usize));
        // Safety: the worker is alive, and the parameters have the field that they name.
        let status = unsafe { call!(self.function("ucp_ep_create")?, worker.0, to.as_ptr(), &raw mut endpoint) };
        self.check("reach the other process", status).map(|()| Endpoint(endpoint))
    }

    /// What UCX prints about an endpoint's transports and protocols.
    pub fn describe(&self, endpoint: Endpoint) -> Result<String> {
        let (print, mut text) = (self.function("ucp_ep_print_info")?, vec![0u8; 1 << 16]);
        // Safety: the stream writes within the text, and is closed before that is read.
        unsafe {
            let stream = libc::fmemopen(text.as_mut_ptr().cast(), text.len() - 1, c"w".as_ptr());
            ensure!(!stream.is_null(), "out of memory");
            call!(print, endpoint.0, stream);
            libc::fclose(stream);
        }
        Ok(CStr::from_bytes_until_nul(&text)?.to_string_lossy().into())
    }

    /// Sends `out` and receives into `room`, both to their end. The receive is posted first.
    pub fn exchange(&self, worker: Worker, out: Option<(Endpoint, &[u8], u32)>, room: Option<&mut [u8]>) -> Result<()> {
        static NO_PARAMS: Params = [0; 64];
        // Safety: the handles are alive. The buffers outlive both requests, or else the process ends with the error.
        let requests = unsafe {
            let receive =
                room.map(|room| call!(self.receive, worker.0, room.as_mut_ptr(), room.len(), 0, 0, NO_PARAMS.as_ptr()));
            let send = out.map(|(endpoint, data, flags)| {
                let param: [usize; 12] = std::array::from_fn(|index| if index == 0 { flags as usize } else { 0 });
                call!(self.send, endpoint.0, data.as_ptr(), data.len(), 0, param.as_ptr())
            });
            [send, receive]
        };
        requests.into_iter().flatten().try_for_each(|request| self.finish(worker, request))
    }

    fn finish(&self, worker: Worker, request: usize) -> Result<()> {
        if request == 0 || request >= FIRST_ERROR {
            return self.check("transfer a message", request);
        }
        let mut waiting_since = None;
        // Safety: the request is ours until it is freed, and the workers are alive.
        unsafe {
            for spins in 1u32.. {
                if call!(self.status, request) as i8 != IN_PROGRESS {
                    break;
                }
                call!(self.progress, worker.0);
                // The other process may be waiting on an earlier worker, or for this core.
                if spins % 4096 == 0 {
                    self.workers.iter().for_each(|&worker| _ = call!(self.progress, worker));
                    std::thread::yield_now();
                    ensure!(
                        waiting_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE,
                        "the other process does not answer"
                    );
                }
            }
            let status = call!(self.status, request);
            call!(self.free, request);
            self.check("transfer a message", status)
        }
    }
}

fn function(library: &Library, name: &str) -> Result<Function> {
    // Safety: all that we look up are C functions of up to six integers or pointers.
    unsafe { library.get::<Function>(name) }
        .map(|symbol| *symbol)
        .with_context(|| format!("the library has no {name}; UCX 1.12 or later is needed"))
}
