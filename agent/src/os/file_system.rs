//! Whether other hosts can have a folder's files open.

use std::fs;
use std::path::Path;

/// The magic numbers of ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs.
const LOCAL_TYPES: [u32; 7] = [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0x0102_1994, 0x794c_7630];
/// Where an NFS server's tools, and the kernel, list its exports.
const EXPORT_TABLES: [&str; 2] = ["/var/lib/nfs/etab", "/proc/fs/nfs/exports"];

/// True unless the folder is on a local file system of a host that exports nothing over NFS.
pub fn may_be_shared(folder: &Path) -> bool {
    let is_local = rustix::fs::statfs(folder).is_ok_and(|found| LOCAL_TYPES.contains(&(found.f_type as u32)));
    let has_exports = |table| fs::read_to_string(table).is_ok_and(|text| text.lines().any(|it| it.starts_with('/')));
    !is_local || EXPORT_TABLES.into_iter().any(has_exports)
}
