//! A musl program, which inherits LD_PRELOAD like any other, and is left alone.
//!
//! It can reach only our `dlsym`, as agent/build/musl.rs sees to, and that must find musl's. musl
//! has no `dlvsym` to ask, so the objects' own tables are searched.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

/// Tags of a dynamic section.
const END: usize = 0;
const NAMES: usize = 5;
const SYMBOLS: usize = 6;
const HASH: usize = 4;
const GNU_HASH: usize = 0x6FFF_FEF5;

/// Whether the process has this symbol.
macro_rules! has_symbol {
    ($name:literal) => {{
        let address: usize;
        // SAFETY: it reads a word that the loader has filled, with zero if there is no such symbol.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {}, qword ptr [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!(
                concat!(".weak ", $name),
                concat!("adrp {0}, :got:", $name),
                concat!("ldr {0}, [{0}, :got_lo12:", $name, "]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        address != 0
    }};
}

/// `__dls3` is a stage of musl's loader. Layers that imitate glibc on musl add a `dlvsym`.
pub fn is_musl() -> bool {
    has_symbol!("__dls3") || !has_symbol!("dlvsym")
}

/// musl's own `dlsym`: the one beside the function that starts a program.
pub fn dlsym() -> *mut c_void {
    unsafe extern "C" fn each(object: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and our pointer.
        unsafe {
            let Some(address) = definition(&*object, c"dlsym") else { return 0 };
            *found.cast() = address;
            definition(&*object, c"__libc_start_main").is_some().into()
        }
    }

    let mut found: *mut c_void = null_mut();
    // SAFETY: `found` outlives the call, and `each` knows its type.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut found).cast()) };
    found
}

/// # Safety
/// `object` is musl's description of a loaded object.
unsafe fn definition(object: &libc::dl_phdr_info, name: &CStr) -> Option<*mut c_void> {
    let base = object.dlpi_addr as usize;
    // SAFETY: these are the tables that the loader searches itself. musl leaves their addresses relative.
    unsafe {
        let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        let dynamic = base + headers.iter().find(|it| it.p_type == libc::PT_DYNAMIC)?.p_vaddr as usize;
        let entries = || (0..).map(|n| *(dynamic as *const [usize; 2]).add(n)).take_while(|[tag, _]| *tag != END);
        let table = |wanted| entries().find(|[tag, _]| *tag == wanted).map(|[_, offset]| base + offset);
        let (symbols, names) = (table(SYMBOLS)? as *const libc::Elf64_Sym, table(NAMES)?);
        let candidates = match table(GNU_HASH) {
            Some(hashes) => chain(hashes as *const u32, name),
            // The older table's second word is the number of symbols.
            None => 0..*(table(HASH)? as *const u32).add(1),
        };
        let is_it =
            |it: &libc::Elf64_Sym| it.st_shndx != 0 && CStr::from_ptr((names + it.st_name as usize) as _) == name;
        candidates.map(|n| *symbols.add(n as usize)).find(is_it).map(|it| (base + it.st_value as usize) as _)
    }
}

/// The numbers of the symbols that share a bucket with `name`.
///
/// # Safety
/// `table` is a GNU hash table.
unsafe fn chain(table: *const u32, name: &CStr) -> std::ops::Range<u32> {
    let hash = name.to_bytes().iter().fold(5381_u32, |hash, byte| hash.wrapping_mul(33).wrapping_add((*byte).into()));
    // SAFETY: four words lead a filter of 64-bit words, the buckets, and a word for each hashed
    // symbol, which is odd at the end of a chain.
    unsafe {
        let [buckets, first_hashed, filter, _] = *table.cast::<[u32; 4]>();
        let word = |n: u32| *table.add((4 + 2 * filter + n) as usize);
        let first = hash.checked_rem(buckets).map_or(0, word);
        let last = (first..).take_while(|_| first != 0).find(|n| word(buckets + n - first_hashed) % 2 == 1);
        first..last.map_or(first, |last| last + 1)
    }
}
