//! How a process's region is held between readings.

use std::os::fd::OwnedFd;

use warpmeter_proto::Reader;

#[derive(Debug)]
pub enum RegionHandle {
    Mapped(Reader),
    /// Mapped for each reading. Its pages, which are the process's, then do not add up in our resident memory.
    Unmapped(OwnedFd),
}

impl RegionHandle {
    pub fn is_mapped(&self) -> bool {
        matches!(self, Self::Mapped(_))
    }

    /// Does nothing if the region can no longer be mapped, as when its process has overwritten the header.
    pub fn read(&self, read: impl FnOnce(&Reader)) {
        match self {
            Self::Mapped(reader) => read(reader),
            Self::Unmapped(file) => {
                if let Ok(reader) = Reader::open(file) {
                    read(&reader);
                }
            }
        }
    }
}
