//! The sockets that libraries own and do not hand out, found among the process's open files.
#![allow(unsafe_code, reason = "no safe interface reaches a socket that another library owns")]

use std::os::fd::{BorrowedFd, RawFd};

use socket2::SockRef;

/// Calls `visit` with each open socket and its local port.
pub fn each_socket(mut visit: impl FnMut(SockRef, u16)) {
    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    for number in open.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok()) {
        // SAFETY: the descriptor is only asked about or given an option, never closed. If its owner closes
        // it meanwhile, those calls fail.
        let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
        let socket = SockRef::from(&descriptor);
        if let Some(address) = socket.local_addr().ok().and_then(|address| address.as_socket()) {
            visit(socket, address.port());
        }
    }
}
