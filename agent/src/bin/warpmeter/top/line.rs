//! A line of the screen. All text enters through [`Line::text`], which makes it harmless.

use unicode_width::UnicodeWidthChar;
use warpmeter::format::names::is_control_code;

/// Stands in the second cell of a wide character.
pub const COVERED: char = '\0';
pub const FULL: char = '■';
pub const EMPTY: char = '·';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colour {
    Plain,
    Dim,
    Bold,
    Good,
    Warn,
    Bad,
    Gpu,
    Memory,
    Cache,
    /// The border of the pane that has the keys.
    Focus,
    Selected,
    Notice,
    Alarm,
}

impl Colour {
    /// This colour, until a value passes the marks for a warning and for a fault.
    pub fn until(self, value: Option<f64>, [warn, bad]: [f64; 2]) -> Self {
        match value {
            None => Self::Dim,
            Some(value) if value > bad => Self::Bad,
            Some(value) if value > warn => Self::Warn,
            Some(_) => self,
        }
    }
}

/// One entry for each cell.
#[derive(Clone, Debug, Default)]
pub struct Line(Vec<(char, Colour)>);

impl Line {
    pub fn of(text: &str, colour: Colour) -> Self {
        Self::default().text(text, colour)
    }

    pub fn cells(&self) -> &[(char, Colour)] {
        &self.0
    }

    pub fn width(&self) -> usize {
        self.0.len()
    }

    pub fn text(mut self, text: &str, colour: Colour) -> Self {
        self.0.reserve(text.len());
        for c in text.chars() {
            match c {
                ' '..='~' => self.0.push((c, colour)),
                _ if is_control_code(c) => self.0.extend(c.escape_default().map(|c| (c, colour))),
                // Terminals disagree on the width of joined characters, so what would join is left out.
                _ => self.0.extend([(c, colour), (COVERED, colour)].into_iter().take(c.width().unwrap_or(0))),
            }
        }
        self
    }

    pub fn repeat(mut self, c: char, count: usize, colour: Colour) -> Self {
        self.0.resize(self.width() + count, (c, colour));
        self
    }

    pub fn gap(self, cells: usize) -> Self {
        self.repeat(' ', cells, Colour::Plain)
    }

    pub fn append(mut self, other: &Self) -> Self {
        self.0.extend_from_slice(&other.0);
        self
    }

    /// At most `width` cells, with a mark where some were left out.
    pub fn cut(mut self, width: usize) -> Self {
        if self.width() > width {
            let splits_one = width > 0 && self.0[width - 1].0 == COVERED;
            self.0.truncate(width);
            self.0.iter_mut().rev().take(1 + usize::from(splits_one)).for_each(|cell| cell.0 = '…');
        }
        self
    }

    /// Likewise, but it keeps the end.
    pub fn tail(mut self, width: usize) -> Self {
        if self.width() > width {
            self.0.drain(..self.width() - width);
            let splits_one = self.0.get(1).is_some_and(|cell| cell.0 == COVERED);
            self.0.iter_mut().take(1 + usize::from(splits_one)).for_each(|cell| cell.0 = '…');
        }
        self
    }

    pub fn left(self, width: usize) -> Self {
        let spare = width.saturating_sub(self.width());
        self.cut(width).gap(spare)
    }

    pub fn right(self, width: usize) -> Self {
        Self::default().gap(width.saturating_sub(self.width())).append(&self.cut(width))
    }

    /// `width` cells, with `end` at the right. This line gives way to it.
    pub fn spread(self, end: &Self, width: usize) -> Self {
        self.left(width.saturating_sub(end.width() + 1)).gap(1).append(end).cut(width)
    }

    pub fn inked(mut self, colour: Colour) -> Self {
        self.0.iter_mut().for_each(|cell| cell.1 = colour);
        self
    }

    /// A bar of shares, end to end. If the first is unknown there is no track either, so it cannot be read as zero.
    pub fn bar(mut self, width: usize, parts: &[(Option<f64>, Colour)]) -> Self {
        let (start, mut sum) = (self.width(), 0.0);
        if parts.first().is_none_or(|(share, _)| share.is_none()) {
            return self.gap(width);
        }
        for (share, colour) in parts {
            sum += share.unwrap_or(0.0).max(0.0);
            self.0.resize(start + (sum.min(1.0) * width as f64).round() as usize, (FULL, *colour));
        }
        self.0.resize(start + width, (EMPTY, Colour::Dim));
        self
    }
}

/// Items side by side, on as many lines as they need. Later lines are indented.
pub fn flow(items: impl IntoIterator<Item = Line>, width: usize, indent: usize) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    for item in items {
        let start = match lines.pop_if(|line| line.width() + 2 + item.width() <= width) {
            Some(line) => line.gap(2),
            None => Line::default().gap(if lines.is_empty() { 0 } else { indent }),
        };
        lines.push(start.append(&item));
    }
    lines
}

/// Text that is broken at spaces.
pub fn paragraph(text: &str, colour: Colour, width: usize, indent: usize) -> Vec<Line> {
    let lines =
        warpmeter::format::numbers::wrap(&warpmeter::format::names::printable(text), width.saturating_sub(indent));
    lines.iter().map(|line| Line::default().gap(indent).text(line, colour)).collect()
}
