//! The dynamic loader: its symbols, and the objects that it has mapped.

mod backtrace;
mod elf;
mod musl;
mod objects;
mod symbols;

pub use backtrace::callers;
pub use musl::is_musl;
pub use objects::Object;
#[allow(unused_imports)]
pub use objects::{imports, load_count};
pub use symbols::{Dlsym, next_dlsym, next_symbol, symbol_from, symbol_in};
