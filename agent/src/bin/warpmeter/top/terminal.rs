//! Takes the terminal over, and gives it back however the program ends.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, Once};
use std::time::Duration;

use ratatui_termion::TermionBackend;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use warpmeter::os::lock::lock;
use warpmeter::os::signals;

use super::keys::{self, Key};
use super::line::Line;
use super::style::Theme;

/// The alternate screen, no cursor and no wrapping; and the reverse.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[2J";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";
/// How long Escape waits to see whether it starts a sequence.
const ESCAPE_TIMEOUT: Duration = Duration::from_millis(30);

/// The terminal's own modes, while it has ours.
static SAVED: Mutex<Option<Termios>> = Mutex::new(None);

type Screen = ratatui_core::terminal::Terminal<TermionBackend<BufWriter<File>>>;

pub struct Terminal {
    input: File,
    /// Dropping it would panic on a terminal that has hung up.
    screen: ManuallyDrop<Screen>,
    theme: Theme,
}

/// Where keys come from, if stdout is a terminal that can show a screen.
pub fn keyboard() -> Option<File> {
    (io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")).then_some(())?;
    let input = if io::stdin().is_terminal() { duplicate(io::stdin()) } else { File::open("/dev/tty") };
    input.ok()
}

fn duplicate(file: impl AsFd) -> io::Result<File> {
    file.as_fd().try_clone_to_owned().map(File::from)
}

fn give_back() {
    if let Some(modes) = lock(&SAVED).take() {
        let _ = io::stdout().write_all(LEAVE).and_then(|()| io::stdout().flush());
        let _ = tcsetattr(io::stdout(), OptionalActions::Now, &modes);
    }
}

impl Terminal {
    pub fn take(input: File) -> io::Result<Self> {
        // A panic's message would be lost with the alternate screen.
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                if std::thread::current().name() == Some("main") {
                    give_back();
                }
                report(panic);
            }));
        });
        // A frame goes out in one write.
        let screen = Screen::new(TermionBackend::new(BufWriter::with_capacity(1 << 16, duplicate(io::stdout())?)))?;
        let mut terminal = Self { input, screen: ManuallyDrop::new(screen), theme: Theme::of_environment() };
        terminal.resume().map(|()| terminal)
    }

    /// Sets our modes, and has the next frame drawn whole.
    pub fn resume(&mut self) -> io::Result<()> {
        let mut modes = tcgetattr(io::stdout())?;
        lock(&SAVED).get_or_insert_with(|| modes.clone());
        modes.make_raw();
        tcsetattr(io::stdout(), OptionalActions::Now, &modes)?;
        io::stdout().write_all(ENTER).and_then(|()| io::stdout().flush())?;
        // This forgets what was on the screen.
        self.screen.swap_buffers();
        Ok(())
    }

    /// Stops as SIGTSTP would, and returns when it may go on.
    pub fn suspend(&mut self) -> io::Result<()> {
        give_back();
        signals::stop();
        self.resume()
    }

    pub fn input(&self) -> BorrowedFd<'_> {
        self.input.as_fd()
    }

    /// The keys that have been typed, or `None` once the terminal is gone.
    pub fn keys(&mut self) -> Option<Vec<Key>> {
        let (mut bytes, mut patience, mut chunk) = (Vec::new(), Duration::ZERO, [0; 1024]);
        while bytes.len() < 4 * chunk.len() && is_readable(self.input(), patience) {
            let count = self.input.read(&mut chunk).ok().filter(|count| *count > 0)?;
            bytes.extend(&chunk[..count]);
            patience = if keys::is_unfinished(&bytes) { ESCAPE_TIMEOUT } else { Duration::ZERO };
        }
        Some(keys::parse(&bytes))
    }

    /// `compose` gets the width and the height.
    pub fn draw(&mut self, compose: impl FnOnce(usize, usize) -> Vec<Line>) -> io::Result<()> {
        let theme = self.theme;
        let drawn = self.screen.draw(|frame| {
            let (width, height) = (usize::from(frame.area().width), usize::from(frame.area().height));
            for (row, line) in frame.buffer_mut().content.chunks_mut(width.max(1)).zip(compose(width, height)) {
                for (cell, (c, colour)) in row.iter_mut().zip(line.cells()) {
                    (cell.fg, cell.modifier) = theme.style(*colour);
                    if let Some(symbol) = theme.symbol(*c).filter(|symbol| *symbol != ' ') {
                        cell.set_char(symbol);
                    }
                }
            }
        });
        drawn.map(drop)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        give_back();
    }
}

fn is_readable(file: BorrowedFd<'_>, patience: Duration) -> bool {
    let timeout = Timespec::try_from(patience).unwrap_or_default();
    poll(&mut [PollFd::from_borrowed_fd(file, PollFlags::IN)], Some(&timeout)).is_ok_and(|ready| ready > 0)
}
