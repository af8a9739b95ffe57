//! MPI-IO. Runtimes build it out of their own public calls, so every function that may communicate is wrapped, or its
//! collectives would look like the program's.

use std::ffi::c_int;

use commtrace_format::{Action::FileAccess, HandleKind};

use super::{
    context::{Context, Data, Real, plain},
    handles,
    parameters::*,
    spec,
};
use crate::link::Spec;

static OPEN: Spec = spec(FileAccess, "comm", "error file");
static DELETE: Spec = spec(FileAccess, "", "error");
static MANAGE: Spec = spec(FileAccess, "file", "error");
static ACCESS: Spec = spec(FileAccess, "file buffer count datatype bytes", "error");
static IACCESS: Spec = ACCESS.with(FileAccess, "error request");
static ACCESS_AT: Spec = spec(FileAccess, "file buffer count datatype bytes offset", "error");
static IACCESS_AT: Spec = ACCESS_AT.with(FileAccess, "error request");

wrappers! {
    [File_open(CollectiveOnFile)] OPEN (comm: Comm, name: Text, mode: Int, info: Other, file: FilePtr)
        => open(comm, file);
    [File_close(CollectiveOnFile)] MANAGE (file: FilePtr) => close(file);
    [File_delete] DELETE (name: Text, info: Other) => plain(None);
    [File_sync(CollectiveOnFile)] MANAGE (file: File) => manage(file);
    [
        File_set_size(CollectiveOnFile) File_preallocate(CollectiveOnFile) File_set_info(CollectiveOnFile)
        File_set_atomicity(CollectiveOnFile) File_get_size File_get_position_shared
    ] MANAGE (file: File, value: Other) => manage(file);
    [File_seek_shared(CollectiveOnFile)] MANAGE (file: File, offset: Long, whence: Int) => manage(file);
    [File_set_view(CollectiveOnFile)] MANAGE
        (file: File, start: Long, element: Type, layout: Type, representation: Text, info: Other)
        => manage(file);
    [File_read_all_end File_write_all_end File_read_at_all_end File_write_at_all_end File_read_ordered_end File_write_ordered_end]
        MANAGE (file: File, buf: Buf, status: Other) => manage(file);

    [
        File_read File_write File_read_all(CollectiveOnFile) File_write_all(CollectiveOnFile) File_read_shared
        File_write_shared File_read_ordered(CollectiveOnFile) File_write_ordered(CollectiveOnFile)
    ] +c ACCESS (file: File, buf: Buf, count: Count, ty: Type, status: Other) => access(file, Data(buf, count, ty), None, None);
    [
        File_iread File_iwrite File_iread_all(CollectiveOnFile) File_iwrite_all(CollectiveOnFile) File_iread_shared
        File_iwrite_shared
    ] +c IACCESS
        (file: File, buf: Buf, count: Count, ty: Type, request: RequestPtr) => access(file, Data(buf, count, ty), None, Some(request));
    [
        File_read_all_begin(CollectiveOnFile) File_write_all_begin(CollectiveOnFile)
        File_read_ordered_begin(CollectiveOnFile) File_write_ordered_begin(CollectiveOnFile)
    ] +c ACCESS
        (file: File, buf: Buf, count: Count, ty: Type) => access(file, Data(buf, count, ty), None, None);

    [File_read_at File_write_at File_read_at_all(CollectiveOnFile) File_write_at_all(CollectiveOnFile)] +c ACCESS_AT
        (file: File, offset: Long, buf: Buf, count: Count, ty: Type, status: Other)
        => access(file, Data(buf, count, ty), Some(offset), None);
    [File_iread_at File_iwrite_at File_iread_at_all(CollectiveOnFile) File_iwrite_at_all(CollectiveOnFile)] +c IACCESS_AT
        (file: File, offset: Long, buf: Buf, count: Count, ty: Type, request: RequestPtr)
        => access(file, Data(buf, count, ty), Some(offset), Some(request));
    [File_read_at_all_begin(CollectiveOnFile) File_write_at_all_begin(CollectiveOnFile)] +c ACCESS_AT
        (file: File, offset: Long, buf: Buf, count: Count, ty: Type)
        => access(file, Data(buf, count, ty), Some(offset), None);
}

fn open(mut cx: Context, real: &dyn Real, comm: Comm, file: FilePtr) -> c_int {
    let comm = cx.group_word(comm.0);
    let returned = cx.call_shared(&[comm], real, Statuses::NONE);
    let error = returned.error();
    // Safety: a call that succeeded stored a file there, and a file is a pointer in every ABI.
    let handle: usize = if error == 0 { unsafe { element(file.0, 0) } } else { 0 };
    handles::note_made(&mut cx, HandleKind::File, handle);
    returned.exit_shared(&[error, handle as u64])
}

fn close(mut cx: Context, real: &dyn Real, file: FilePtr) -> c_int {
    // Safety: the parameter points to a file.
    let handle: usize = unsafe { element(file.0, 0) };
    cx.check_handle(HandleKind::File, handle);
    let code = cx.record(&[handle as u64], real, None);
    (code == 0).then(|| handles::note_freed(&mut cx, handle));
    code
}

fn manage(mut cx: Context, real: &dyn Real, file: File) -> c_int {
    cx.record(&[file.0 as u64], real, None)
}

fn access(
    mut cx: Context,
    real: &dyn Real,
    file: File,
    data: Data,
    offset: Option<Long>,
    request: Option<RequestPtr>,
) -> c_int {
    let [buffer, count, datatype, bytes] = cx.data(data);
    let args = [file.0 as u64, buffer, count, datatype, bytes, offset.map_or(0, |offset| offset.0 as u64)];
    cx.record(&args[..5 + usize::from(offset.is_some())], real, request)
}
