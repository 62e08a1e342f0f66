//! Reads memory of this process that may be unmapped, or be changed by another thread, without any risk of a fault.

use std::ffi::c_void;

use libc::iovec;

/// Linux's limit on the pieces of one call.
const MAX_PIECES: usize = 1024;

/// It belongs to the process that made it, and so is of no use in a forked child.
#[derive(Clone, Copy)]
pub struct Memory(libc::pid_t);

impl Memory {
    pub fn of_this_process() -> Self {
        Self(std::process::id() as libc::pid_t)
    }

    /// `None` unless all the bytes are readable, and process_vm_readv(2) is allowed.
    pub fn read(self, address: usize, bytes: usize) -> Option<Vec<u8>> {
        self.read_each(&[address], bytes)
    }

    pub fn word(self, address: usize) -> Option<usize> {
        Some(usize::from_ne_bytes(self.read(address, size_of::<usize>())?.try_into().ok()?))
    }

    /// So many `bytes` from each address, one piece after the other, in one system call.
    pub fn read_each(self, addresses: &[usize], bytes: usize) -> Option<Vec<u8>> {
        if addresses.len() > MAX_PIECES {
            return None;
        }
        let mut copy = vec![0_u8; addresses.len() * bytes];
        let to = iovec { iov_base: copy.as_mut_ptr().cast(), iov_len: copy.len() };
        let from = Vec::from_iter(addresses.iter().map(|it| iovec { iov_base: *it as *mut c_void, iov_len: bytes }));
        // SAFETY: the kernel writes only to `copy`, and checks the other addresses itself.
        let copied = unsafe {
            libc::syscall(
                libc::SYS_process_vm_readv,
                self.0,
                &raw const to,
                1_usize,
                from.as_ptr(),
                from.len(),
                0_usize,
            )
        };
        if usize::try_from(copied) == Ok(copy.len()) { Some(copy) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_mapped_gives_nothing() {
        let (memory, words) = (Memory::of_this_process(), [7_usize, 9]);
        let [first, second] = [&words[0], &words[1]].map(|word| std::ptr::from_ref(word).expose_provenance());
        assert_eq!(memory.word(second), Some(9));
        assert_eq!(memory.read_each(&[second, first], 1), Some(vec![9, 7]));
        assert_eq!([memory.read_each(&[first, 8], 1), memory.read(usize::MAX - 3, 8)], [None, None]);
    }
}
