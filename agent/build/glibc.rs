//! Lets glibc 2.17 and later load the library, whichever glibc it was linked against.

use object::elf::{self, DT_RELR, DT_VERNEEDNUM, DynamicTag, SHT_GNU_VERNEED, VER_NDX_GLOBAL};
use object::{LittleEndian, Pod};

use super::elf::{Dyn, Elf, LE, SectionHeader, Versym};

const OLDEST_SUPPORTED: [u32; 2] = [2, 17];
const DT_X86_64_PLT: DynamicTag = DynamicTag(0x7000_0000);

/// Names a file that the library needs, and heads the list of the versions that it needs of it.
type Verneed = elf::Verneed<LittleEndian>;
/// Names one of those versions.
type Vernaux = elf::Vernaux<LittleEndian>;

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
    let section = library.section(SHT_GNU_VERNEED);
    let is_new = |version: &Vernaux| is_too_new(library.text(section.names + version.vna_name.get(LE) as usize));
    let (mut kept, mut dropped) = (Vec::new(), Vec::new());
    for (at, file) in list(library, section.bytes.start, |file: &Verneed| file.vn_next.get(LE)) {
        let versions = list(library, at + file.vn_aux.get(LE) as usize, |version: &Vernaux| version.vna_next.get(LE));
        let (new, old): (Vec<_>, Vec<_>) = versions.into_iter().map(|(_, version)| version).partition(is_new);
        dropped.extend(new.iter().map(|version| version.vna_other.get(LE)));
        if !old.is_empty() {
            kept.push((file, old));
        }
    }

    for symbol in library.symbols() {
        let version = &mut library.get_mut::<Versym>(symbol.version).0;
        if dropped.contains(&version.get(LE).index()) {
            version.set(LE, VER_NDX_GLOBAL.into());
        }
    }

    write_needs(library, section.bytes.start, &kept);
    library.get_mut::<SectionHeader>(section.header).sh_info.set(LE, kept.len() as u32);
    for entry in library.dynamic_entries(DT_VERNEEDNUM) {
        library.get_mut::<Dyn>(entry).d_val.set(LE, kept.len() as u64);
    }
}

/// The records of a linked list, each with its offset. `next` gives the distance to the next one, or zero at the end.
fn list<T: Pod>(library: &Elf, first: usize, next: fn(&T) -> u32) -> Vec<(usize, T)> {
    let following = |at: &usize| match next(library.get(*at)) {
        0 => None,
        distance => Some(at + distance as usize),
    };
    std::iter::successors(Some(first), following).map(|at| (at, *library.get(at))).collect()
}

/// Writes the section again, with each file followed by its versions.
fn write_needs(library: &mut Elf, mut at: usize, files: &[(Verneed, Vec<Vernaux>)]) {
    for (index, (file, versions)) in files.iter().enumerate() {
        let bytes = size_of::<Verneed>() + size_of_val(&versions[..]);
        let record: &mut Verneed = library.get_mut(at);
        *record = *file;
        record.vn_cnt.set(LE, versions.len() as u16);
        record.vn_aux.set(LE, size_of::<Verneed>() as u32);
        record.vn_next.set(LE, if index + 1 < files.len() { bytes as u32 } else { 0 });
        at += size_of::<Verneed>();
        for (index, version) in versions.iter().enumerate() {
            let record: &mut Vernaux = library.get_mut(at);
            *record = *version;
            record.vna_next.set(LE, if index + 1 < versions.len() { size_of::<Vernaux>() as u32 } else { 0 });
            at += size_of::<Vernaux>();
        }
    }
}

/// A name without a number, such as `GLIBC_ABI_GNU2_TLS`, is newer than any that is supported.
fn is_too_new(version: &str) -> bool {
    let Some(number) = version.strip_prefix("GLIBC_") else { return false };
    let parts: Result<Vec<u32>, _> = number.split('.').map(str::parse).collect();
    !parts.is_ok_and(|parts| parts[..] <= OLDEST_SUPPORTED[..])
}
