//! Getting the library into a program: the file, and the variables that name it.

pub mod library;
mod old_builds;
pub mod variables;
