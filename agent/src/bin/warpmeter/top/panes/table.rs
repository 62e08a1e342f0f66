//! A table whose columns are dropped, the least needed first, as the screen narrows.

use crate::top::line::{Colour, Line};

/// `Id` is an enum of one table's columns.
#[derive(Clone, Copy)]
pub struct Column<Id> {
    pub id: Id,
    pub title: &'static str,
    pub width: usize,
    /// The lowest stays longest.
    pub rank: u8,
    pub is_text: bool,
}

impl<Id> Column<Id> {
    pub const fn number(id: Id, title: &'static str, width: usize, rank: u8) -> Self {
        Self { id, title, width, rank, is_text: false }
    }

    pub const fn text(id: Id, title: &'static str, width: usize, rank: u8) -> Self {
        Self { id, title, width, rank, is_text: true }
    }
}

pub fn set_rank<Id: PartialEq>(columns: &mut [Column<Id>], id: Id, rank: u8) {
    if let Some(column) = columns.iter_mut().find(|column| column.id == id) {
        column.rank = rank;
    }
}

/// The columns that fit. One of no width is never shown.
pub struct Table<Id>(Vec<Column<Id>>);

impl<Id: Copy + PartialEq> Table<Id> {
    /// The width that is left over is shared among the `elastic` columns.
    pub fn fit(columns: &[Column<Id>], width: usize, elastic: &[Id]) -> Self {
        let mut kept: Vec<_> = columns.iter().copied().filter(|column| column.width > 0).collect();
        let needed = |kept: &[Column<Id>]| kept.iter().map(|column| column.width + 1).sum::<usize>();
        while needed(&kept) > width + 1 {
            kept.remove((0..kept.len()).max_by_key(|index| kept[*index].rank).unwrap_or(0));
        }
        let spare = width + 1 - needed(&kept);
        let stretched: Vec<_> = kept.iter_mut().filter(|column| elastic.contains(&column.id)).collect();
        let each = spare / stretched.len().max(1);
        stretched.into_iter().for_each(|column| column.width += each);
        Self(kept)
    }

    pub fn shows(&self, id: Id) -> bool {
        self.0.iter().any(|column| column.id == id)
    }

    /// `cell` gets a column and its width.
    pub fn row(&self, cell: impl Fn(Id, usize) -> Line) -> Line {
        self.0.iter().fold(Line::default(), |line, &Column { id, width, is_text, .. }| {
            let (cell, gap) = (cell(id, width), usize::from(line.width() > 0));
            line.gap(gap).append(&if is_text { cell.left(width) } else { cell.right(width) })
        })
    }

    /// `sorted` is the column that the rows are sorted by, and whether they ascend.
    pub fn heading(&self, sorted: Option<(Id, bool)>) -> Line {
        self.row(|id, _| {
            let title = self.0.iter().find(|column| column.id == id).map_or("", |column| column.title);
            match sorted.filter(|(sorted, _)| *sorted == id) {
                Some((_, ascends)) => {
                    Line::of(if ascends { "▲" } else { "▼" }, Colour::Focus).text(title, Colour::Focus)
                }
                None => Line::of(title, Colour::Bold),
            }
        })
    }
}
