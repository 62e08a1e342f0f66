//! The little that the library does in every process that it is preloaded into, before `main`.

use super::{fork, loader, thread};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    if loader::is_musl() || loader::missing_import().is_some() {
        return;
    }
    fork::register_handlers();
    thread::notice_end_of_main();
    loader::unbind_weak_references();
}
