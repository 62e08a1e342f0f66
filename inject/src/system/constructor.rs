//! The little that the library does in every process that it is preloaded into, before `main`.

use super::{fork, loader};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    if loader::is_musl() {
        return;
    }
    fork::register_handlers();
}
