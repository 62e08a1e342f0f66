//! Users, groups, waiting, memory and child processes, through libc.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{io, ptr};

use rustix::process::Pid;

/// The most supplementary groups that Linux gives a process.
const MAX_GROUPS: usize = 1 << 16;

/// The PID, user and group of the process that connected. The PID is 0 outside our PID namespace.
pub fn peer_credentials(stream: &UnixStream) -> io::Result<[u32; 3]> {
    let mut credentials = [0; 3];
    socket_option(stream, libc::SO_PEERCRED, &mut credentials)?;
    Ok(credentials)
}

/// The supplementary groups of the process that connected.
pub fn peer_groups(stream: &UnixStream) -> io::Result<Vec<u32>> {
    let mut groups = vec![0; MAX_GROUPS];
    let count = socket_option(stream, libc::SO_PEERGROUPS, &mut groups)?;
    groups.truncate(count);
    Ok(groups)
}

/// Returns how many words were filled.
fn socket_option(stream: &UnixStream, option: i32, words: &mut [u32]) -> io::Result<usize> {
    let mut bytes = size_of_val(words) as libc::socklen_t;
    // SAFETY: the kernel writes at most `bytes` bytes, and any bytes are valid words.
    let result = unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, option, words.as_mut_ptr().cast(), &mut bytes)
    };
    if result == 0 { Ok(bytes as usize / size_of::<u32>()) } else { Err(io::Error::last_os_error()) }
}

/// The number of the group with this name.
pub fn group_id(name: &str) -> Option<u32> {
    let name = CString::new(name).ok()?;
    let (gr_name, gr_passwd, gr_mem) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
    let mut group = libc::group { gr_name, gr_passwd, gr_gid: 0, gr_mem };
    let (mut members, mut found) = (vec![0; 1 << 22], ptr::null_mut());
    // SAFETY: every pointer is to a live local, and the buffer has the length given.
    unsafe { libc::getgrnam_r(name.as_ptr(), &mut group, members.as_mut_ptr(), members.len(), &mut found) };
    (!found.is_null()).then_some(group.gr_gid)
}

/// The name of the user with this number.
pub fn user_name(uid: u32) -> Option<String> {
    let (mut user, mut texts, mut found) = (MaybeUninit::uninit(), vec![0; 1 << 14], ptr::null_mut());
    // SAFETY: every pointer is to a live local, and the buffer has the length given. A user that is
    // found has a name, which is in that buffer.
    unsafe {
        libc::getpwuid_r(uid, user.as_mut_ptr(), texts.as_mut_ptr(), texts.len(), &mut found);
        found.as_ref().map(|user| CStr::from_ptr(user.pw_name).to_string_lossy().into_owned())
    }
}

/// Waits for an event on any of `files`. Unlike rustix's, this list borrows nothing, and so can be kept.
pub fn poll(files: &mut [libc::pollfd], timeout: Duration) -> io::Result<()> {
    let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: the pointers are to live memory of the length given. A closed descriptor only gives an event.
    let result = unsafe { libc::ppoll(files.as_mut_ptr(), files.len() as _, &timeout, ptr::null()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Unmaps the program's own code and constants. What is still used comes back from the page cache, and what only
/// the start needed, such as the parser of flags, no longer counts as ours.
pub fn release_start_up_pages() {
    unsafe extern "C" fn release(program: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> i32 {
        // SAFETY: the loader describes an object that it has mapped. Pages of a file that were never written
        // are the same when they come back, and only those that a segment has to itself are released.
        unsafe {
            let (program, page) = (&*program, libc::sysconf(libc::_SC_PAGESIZE) as u64);
            let segments = std::slice::from_raw_parts(program.dlpi_phdr, program.dlpi_phnum.into());
            for segment in segments.iter().filter(|s| s.p_type == libc::PT_LOAD && s.p_flags & libc::PF_W == 0) {
                let start = program.dlpi_addr + segment.p_vaddr;
                let (start, end) = (start.next_multiple_of(page), (start + segment.p_memsz) / page * page);
                libc::madvise(start as *mut _, end.saturating_sub(start) as usize, libc::MADV_DONTNEED);
            }
        }
        // The program comes first, and its libraries are left alone.
        1
    }
    // SAFETY: the callback takes no data.
    unsafe { libc::dl_iterate_phdr(Some(release), ptr::null_mut()) };
}

/// Has glibc keep giving large blocks back when they are freed. Left alone, it stops once it has seen a few.
pub fn keep_heap_small() {
    const USUAL_THRESHOLD: i32 = 128 << 10;
    // SAFETY: it only sets a number, under the allocator's lock.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, USUAL_THRESHOLD) };
}

/// Gives back the free pages between the heap's blocks.
pub fn release_free_pages() {
    // SAFETY: it touches no block that is in use.
    unsafe { libc::malloc_trim(0) };
}

/// Runs `work` in a forked child that keeps no file but `socket`, and takes no signal but that of
/// [`die_at_cpu_time`]. `work` may allocate, as glibc allows after a fork, and must take no other lock.
pub fn fork_with(socket: UnixStream, work: impl FnOnce(UnixStream)) -> io::Result<Pid> {
    // SAFETY: the child never returns, so nothing uses the descriptors that it closes. The signal
    // set is filled before it is read.
    unsafe {
        match libc::fork() {
            0 => {}
            pid => return Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error),
        }
        let mut signals = MaybeUninit::uninit();
        libc::sigfillset(signals.as_mut_ptr());
        libc::sigdelset(signals.as_mut_ptr(), libc::SIGPROF);
        libc::sigprocmask(libc::SIG_SETMASK, signals.as_ptr(), ptr::null_mut());
        libc::signal(libc::SIGPROF, libc::SIG_DFL);

        libc::dup2(socket.into_raw_fd(), 0);
        // Linux before 5.9 lacks the call.
        if libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) != 0 {
            (1..libc::sysconf(libc::_SC_OPEN_MAX).min(1 << 20)).for_each(|number| _ = libc::close(number as i32));
        }
        let _ = catch_unwind(AssertUnwindSafe(|| work(UnixStream::from_raw_fd(0))));
        libc::_exit(0)
    }
}

/// What this process has used.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live local.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Has the kernel end this process when its [`cpu_time`] reaches `limit`.
pub fn die_at_cpu_time(limit: Duration) {
    // A timer of zero would be none.
    let left = limit.saturating_sub(cpu_time()).max(Duration::from_micros(1));
    let timer = libc::itimerval {
        it_value: libc::timeval { tv_sec: left.as_secs() as _, tv_usec: left.subsec_micros().into() },
        it_interval: libc::timeval { tv_sec: 0, tv_usec: 0 },
    };
    // SAFETY: the pointer is to a live local.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, ptr::null_mut()) };
}

/// Runs `work` with every signal blocked. A thread that it starts keeps them blocked.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = work();
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    result
}
