//! The dynamic loader: its symbols, and the objects that it has mapped.

mod backtrace;
mod elf;
mod linkage;
mod musl;
mod objects;
mod redirect;
mod slot;
mod symbols;
mod weak;

pub(super) use backtrace::find_object;
pub use backtrace::{CodeAddress, callers, return_addresses};
pub use linkage::missing_import;
pub use musl::is_musl;
pub use objects::{Object, ObjectId, certain_next_symbol, imports, is_defined, load_count, thread_local_bytes};
pub use redirect::{Exporter, Redirector, Rules};
pub use symbols::{Dlsym, global_symbol, next_dlsym, next_symbol, symbol_from, symbol_in};
pub(super) use weak::unbind_weak_references;
