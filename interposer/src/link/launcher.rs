//! Starts a launcher again with an amended command, before its `main`, where its own would lose a preloaded library.
//!
//! This is done in the launcher's process because it may be hidden in a script, and only there are its options and its
//! environment known.

use std::{
    ffi::{CStr, CString, OsStr, OsString, c_char},
    fs::File,
    io::Read,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
};

use commtrace_settings::forward::{Invocation, Role};

use crate::sys::{guard::guarded, objects::own_path};

/// Returns if there is nothing to amend, or if the program cannot be started again.
///
/// # Safety
/// `arguments` is the program's `argv`.
pub unsafe fn restart_if_amended(arguments: *const *const c_char) {
    // Safety: the caller vouches for it.
    let Some(Some((file, lists))) = guarded(|| unsafe { amended(arguments) }) else { return };
    let [words, variables] =
        lists.each_ref().map(|list| Vec::from_iter(list.iter().map(|it| it.as_ptr()).chain([std::ptr::null()])));
    // Safety: both lists hold C strings, and end in a null pointer.
    unsafe { libc::execve(file.as_ptr(), words.as_ptr(), variables.as_ptr()) };
}

/// The file to start, with its words and its environment.
///
/// # Safety
/// As above.
unsafe fn amended(arguments: *const *const c_char) -> Option<(&'static CStr, [Vec<CString>; 2])> {
    // Safety: the calls have no preconditions.
    let (file, loader) = unsafe { (libc::getauxval(libc::AT_EXECFN), libc::getauxval(libc::AT_BASE)) };
    // With no address for it, the loader itself was started, and has taken its own options out of the words.
    (file != 0 && loader != 0 && !arguments.is_null()).then_some(())?;
    // Safety: the kernel keeps the name on the first stack.
    let file = unsafe { CStr::from_ptr(file as *const c_char) };
    let path = Path::new(OsStr::from_bytes(file.to_bytes()));
    let role = Role::of(path)?;

    // Safety: the list holds C strings, and ends in a null pointer.
    let words = (0..).map(|at| unsafe { *arguments.add(at) }).take_while(|word| !word.is_null());
    // Safety: as above.
    let words = words.map(|word| OsString::from_vec(unsafe { CStr::from_ptr(word) }.to_bytes().into()));
    let mut magic = [0; 2];
    let is_script = File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"#!";
    // The kernel has put a script's interpreter in front.
    let words: Vec<_> = words.skip_while(|word| is_script && word != path).collect();
    let library = OsString::from_vec(own_path()?.into_bytes());

    let Invocation { words, variables } = role.amend(Invocation::here(words), path, library.as_ref())?;
    let variables = variables.into_iter().map(|(name, value)| [name, value].join(OsStr::new("=")));
    let [words, variables] = [words, variables.collect()]
        .map(|list| list.into_iter().map(|text| CString::new(text.into_vec()).ok()).collect::<Option<_>>());
    Some((file, [words?, variables?]))
}
