//! Lets glibc 2.17 and later load the library, whichever glibc it was linked against.

use super::elf::{D_VAL, Elf, Field, SH_INFO, SHT_GNU_VERNEED, VERSYM};

const OLDEST_SUPPORTED: [u32; 2] = [2, 17];

const DT_RELR: usize = 36;
const DT_X86_64_PLT: usize = 0x7000_0000;
const DT_VERNEEDNUM: usize = 0x6FFF_FFFF;
/// The version's index of a symbol that has none.
const VER_NDX_GLOBAL: usize = 1;

/// The size of an `Elf64_Verneed`, which names a file, and of an `Elf64_Vernaux`, which names one of its versions.
const RECORD_BYTES: usize = 16;
const VN_CNT: Field = (2, 2);
const VN_AUX: Field = (8, 4);
const VNA_OTHER: Field = (6, 2);
const VNA_NAME: Field = (8, 4);
/// In both: the distance to the next record of its list, or zero.
const NEXT: Field = (12, 4);

/// An old loader would pass over these entries and relocate the library wrongly. inject/build.rs turns them off.
pub fn refuse_new_features(library: &Elf) {
    for (tag, option) in [(DT_RELR, "-z pack-relative-relocs"), (DT_X86_64_PLT, "-z mark-plt")] {
        let is_absent = library.dynamic_entries(tag).is_empty();
        assert!(is_absent, "the library was linked with `{option}`, and would crash programs under an older glibc");
    }
}

/// Takes the version off each import that has a newer one. It then binds to whichever version glibc has, the oldest
/// first. Most such symbols got their new version only by moving from libpthread or libdl into libc.
pub fn drop_new_versions(library: &mut Elf) {
    let (before, section) = (Elf(library.0.clone()), library.section(SHT_GNU_VERNEED));
    let is_new = |version: &usize| is_too_new(before.text(section.names + before.read(*version, VNA_NAME)));
    let (mut kept, mut dropped) = (Vec::new(), Vec::new());
    for file in list(&before, section.bytes.start) {
        let (new, old): (Vec<_>, Vec<_>) =
            list(&before, file + before.read(file, VN_AUX)).into_iter().partition(is_new);
        dropped.extend(new.iter().map(|version| before.read(*version, VNA_OTHER)));
        if !old.is_empty() {
            kept.push((file, old));
        }
    }

    for symbol in library.symbols() {
        if dropped.contains(&library.read(symbol.version, VERSYM)) {
            library.write(symbol.version, VERSYM, VER_NDX_GLOBAL);
        }
    }

    // The section is written again, with each file followed by its versions.
    let mut end = section.bytes.start;
    let mut append = |library: &mut Elf, record: usize, next: usize| {
        library.0[end..][..RECORD_BYTES].copy_from_slice(&before.0[record..][..RECORD_BYTES]);
        library.write(end, NEXT, next * RECORD_BYTES);
        end += RECORD_BYTES;
        end - RECORD_BYTES
    };
    for (index, (file, versions)) in kept.iter().enumerate() {
        let file = append(library, *file, if index + 1 < kept.len() { 1 + versions.len() } else { 0 });
        library.write(file, VN_CNT, versions.len());
        library.write(file, VN_AUX, RECORD_BYTES);
        for (index, version) in versions.iter().enumerate() {
            append(library, *version, usize::from(index + 1 < versions.len()));
        }
    }
    library.write(section.header, SH_INFO, kept.len());
    for entry in library.dynamic_entries(DT_VERNEEDNUM) {
        library.write(entry, D_VAL, kept.len());
    }
}

/// The offsets of the records of a list.
fn list(library: &Elf, first: usize) -> Vec<usize> {
    let next = |record: &usize| match library.read(*record, NEXT) {
        0 => None,
        distance => Some(record + distance),
    };
    std::iter::successors(Some(first), next).collect()
}

/// A name without a number, such as `GLIBC_ABI_GNU2_TLS`, is newer than any that is supported.
fn is_too_new(version: &str) -> bool {
    let Some(number) = version.strip_prefix("GLIBC_") else { return false };
    let parts: Result<Vec<u32>, _> = number.split('.').map(str::parse).collect();
    !parts.is_ok_and(|parts| parts[..] <= OLDEST_SUPPORTED[..])
}
