//! A launch of a kernel, whichever of the driver's calls makes it.

use super::{Function, LaunchAttributes, Size, Stream};

#[derive(Clone, Copy)]
pub struct Launch {
    pub function: Function,
    pub size: Size,
    pub stream: Stream,
    pub attributes: LaunchAttributes,
}

impl Launch {
    /// Beyond the hooks, a launch's stream is never null: see [`Stream::explicit`].
    #[inline]
    pub fn with_explicit_stream(self, per_thread: bool) -> Self {
        Self { stream: self.stream.explicit(per_thread), ..self }
    }
}
