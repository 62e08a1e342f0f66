//! What a terminal is sent for a cell, given its locale and NO_COLOR.

use ratatui_core::style::{Color, Modifier};

use super::line::{COVERED, Colour, EMPTY, FULL};

#[derive(Clone, Copy, Debug)]
pub struct Theme {
    colour: bool,
    unicode: bool,
}

impl Theme {
    pub fn of_environment() -> Self {
        let set = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(set).unwrap_or_default();
        Self { colour: set("NO_COLOR").is_none(), unicode: locale.to_lowercase().replace('-', "").contains("utf8") }
    }

    /// `None` for a cell that the one before covers.
    pub fn symbol(self, c: char) -> Option<char> {
        Some(match c {
            COVERED if self.unicode => return None,
            ' '..='~' => c,
            _ if self.unicode => c,
            FULL | '▇' | '█' => '#',
            EMPTY | '▁' | '▂' | '▃' => '.',
            '▄' | '▅' | '▆' => ':',
            '─' => '-',
            '━' => '=',
            '│' => '|',
            '╭' | '╮' | '╰' | '╯' => '+',
            '↑' | '▲' => '^',
            '↓' | '▼' => 'v',
            '←' => '<',
            '→' | '▶' => '>',
            '●' => '*',
            '…' => '~',
            '°' => ' ',
            _ => '?',
        })
    }

    /// Only the sixteen named colours, which follow the user's theme.
    pub fn style(self, colour: Colour) -> (Color, Modifier) {
        let (colour, modifier) = match colour {
            Colour::Plain => (Color::Reset, Modifier::empty()),
            Colour::Dim => (Color::Reset, Modifier::DIM),
            Colour::Bold => (Color::Reset, Modifier::BOLD),
            Colour::Good => (Color::Green, Modifier::empty()),
            Colour::Warn => (Color::Yellow, Modifier::empty()),
            Colour::Bad => (Color::Red, Modifier::BOLD),
            Colour::Gpu => (Color::Cyan, Modifier::empty()),
            Colour::Memory => (Color::Magenta, Modifier::empty()),
            Colour::Cache if !self.colour => (Color::Reset, Modifier::DIM),
            Colour::Cache => (Color::Blue, Modifier::empty()),
            Colour::Focus => (Color::Cyan, Modifier::BOLD),
            Colour::Selected => (Color::Cyan, Modifier::REVERSED),
            Colour::Notice => (Color::Yellow, Modifier::REVERSED),
            Colour::Alarm => (Color::Red, Modifier::REVERSED | Modifier::BOLD),
        };
        (if self.colour { colour } else { Color::Reset }, modifier)
    }
}
