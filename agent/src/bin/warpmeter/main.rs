//! The `warpmeter` command.

mod commands;
mod top;

use warpmeter::os::signals;
use warpmeter::runtime::logger;

#[used]
// SAFETY: the loader calls each entry of this section as a C function, and this one needs no runtime.
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = signals::note_inherited_sigpipe;

fn main() {
    logger::install();
    let status = commands::run();
    log::logger().flush();
    signals::exit(status)
}
