//! `warpmeter unpack`: the files that a package, a shared file system or a volume needs.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Command, ValueEnum};
use clap_complete::Shell;
use warpmeter::preload::library;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// libwarpmeter.so, and an ld.so.preload that names it
    Library,
    /// A man page for each command
    Manual,
    /// For bash, fish and zsh
    Completions,
}

#[derive(Debug, Args)]
pub struct Options {
    part: Part,
    /// The folder to write to. It is made if need be
    folder: PathBuf,
    /// Where programs will find that folder, if it is mounted or installed elsewhere
    #[arg(long, value_name = "DIR")]
    seen_as: Option<PathBuf>,
}

pub fn run(Options { part, folder, seen_as }: &Options, mut command: Command) -> Result<()> {
    let mut write = || {
        fs::create_dir_all(folder)?;
        match part {
            Part::Library => library::unpack(folder, seen_as.as_ref().unwrap_or(folder))?,
            Part::Manual => clap_mangen::generate_to(command.clone(), folder)?,
            Part::Completions => {
                for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
                    clap_complete::generate_to(shell, &mut command, "warpmeter", folder)?;
                }
            }
        }
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot unpack into {}", folder.display()))
}
