//! The system calls that the standard library and rustix, as it is built here, don't offer.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_ulong};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use rustix::process::Pid;

fn checked(result: impl Into<i64>) -> io::Result<i64> {
    Some(result.into()).filter(|result| *result >= 0).ok_or_else(io::Error::last_os_error)
}

/// Forks into new namespaces, and gives `None` in the child. The process must have no other thread.
pub fn fork_apart() -> io::Result<Option<Pid>> {
    let spaces = libc::CLONE_NEWUSER | libc::CLONE_NEWPID | libc::CLONE_NEWNET | libc::CLONE_NEWIPC;
    let flags = c_ulong::from((spaces | libc::SIGCHLD).unsigned_abs());
    // SAFETY: without a stack or shared memory this is a fork, and no other thread can hold a lock in the copy.
    let pid = checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0_usize, 0_usize, 0_usize, 0_usize) })?;
    Ok(Pid::from_raw(pid as i32))
}

/// It is a step of its own because gVisor would give mounts that come with the fork to the old user namespace.
pub fn unshare_mounts() -> io::Result<()> {
    // SAFETY: it takes no pointer, and leaves the descriptors as they are.
    checked(unsafe { libc::unshare(libc::CLONE_NEWNS) }).map(drop)
}

pub fn mount(source: &Path, target: &Path, kind: &CStr, flags: c_ulong, options: &CStr) -> io::Result<()> {
    let [source, target] = [source, target].map(|path| CString::new(path.as_os_str().as_bytes()));
    let (source, target) = (source?, target?);
    // SAFETY: all four strings end with a null, and outlive the call.
    checked(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), kind.as_ptr(), flags, options.as_ptr().cast()) })
        .map(drop)
}

pub fn drop_capabilities() -> io::Result<()> {
    let (version_3_of_this_thread, none) = ([0x2008_0522_u32, 0], [0_u32; 6]);
    // SAFETY: the arrays have the sizes of that version's header and data.
    checked(unsafe { libc::syscall(libc::SYS_capset, &version_3_of_this_thread, &none) })?;
    // SAFETY: it takes no pointer.
    checked(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize) }).map(drop)
}

/// Makes these standard input, output and error.
pub fn set_streams(streams: [BorrowedFd; 3]) -> io::Result<()> {
    // SAFETY: the three numbers stay open, so whatever refers to them stays valid.
    streams
        .iter()
        .zip(0..)
        .try_for_each(|(fd, number)| checked(unsafe { libc::dup2(fd.as_raw_fd(), number) }).map(drop))
}

/// Closes all other descriptors. The caller must never again use or drop one that it opened before.
pub fn keep_only_streams_and(kept: RawFd) -> io::Result<()> {
    let listed = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<c_int> = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| *fd > 2 && *fd != kept) {
        // SAFETY: see above. The listing's own descriptor is closed already, which is harmless.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// Linux starts a new network with its loopback down. gVisor starts it up, and refuses this.
pub fn raise_loopback() {
    let Ok(socket) = UnixDatagram::unbound() else { return };
    // SAFETY: zeros are a valid request, and the call reads no more than one.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request);
    }
}
