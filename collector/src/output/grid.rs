//! Lines up cells of text in columns.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::text::{plain, tail};

/// A text column is never cut to less than this.
const MIN_TEXT_WIDTH: usize = 15;
/// Spare columns go before it is cut to less than this.
const WANTED_TEXT_WIDTH: usize = 22;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Align {
    /// For text, which is cut if the line would be too long.
    Left,
    /// For numbers, which are never cut.
    Right,
}

/// A table. Every cell is made safe for a terminal on its way in.
#[derive(Debug)]
pub struct Grid {
    aligns: Vec<Align>,
    lines: Vec<Vec<String>>,
}

impl Grid {
    pub fn new<S: AsRef<str>>(columns: impl IntoIterator<Item = (S, Align)>) -> Self {
        let (headings, aligns): (Vec<S>, _) = columns.into_iter().unzip();
        let mut grid = Self { aligns, lines: Vec::new() };
        grid.push(headings);
        grid
    }

    pub fn push<S: AsRef<str>>(&mut self, cells: impl IntoIterator<Item = S>) {
        self.lines.push(cells.into_iter().map(|cell| plain(cell.as_ref()).into_owned()).collect());
    }

    /// Removes the columns at these places, in this order, until lines fit `max_width`.
    pub fn shed(&mut self, spare: impl IntoIterator<Item = usize>, max_width: usize) {
        let mut places = Vec::from_iter(0..self.aligns.len());
        for place in spare {
            let wanted =
                self.widths(usize::MAX).into_iter().zip(&self.aligns).map(|(width, align)| {
                    1 + if *align == Align::Left { width.min(WANTED_TEXT_WIDTH) } else { width }
                });
            if wanted.sum::<usize>() - 1 <= max_width {
                return;
            }
            let Ok(index) = places.binary_search(&place) else { continue };
            places.remove(index);
            self.aligns.remove(index);
            self.lines.iter_mut().for_each(|cells| drop(cells.remove(index)));
        }
    }

    /// Writes the table, cutting text columns where lines would be longer than `max_width`.
    pub fn write(&self, out: &mut dyn Write, max_width: usize) -> io::Result<()> {
        let widths = self.widths(max_width);
        for cells in &self.lines {
            let mut line = String::new();
            for ((cell, &width), align) in cells.iter().zip(&widths).zip(&self.aligns) {
                let cell = tail(cell, width);
                let gap = " ".repeat(width.saturating_sub(cell.width()));
                line.extend(match align {
                    Align::Left => [&*cell, &gap, " "],
                    Align::Right => [&gap, &*cell, " "],
                });
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }

    fn widths(&self, max_width: usize) -> Vec<usize> {
        let mut widths = vec![0; self.aligns.len()];
        for cells in &self.lines {
            for (width, cell) in widths.iter_mut().zip(cells) {
                *width = cell.width().max(*width);
            }
        }
        let mut excess = (widths.iter().sum::<usize>() + widths.len())
            .saturating_sub(max_width.saturating_add(1));
        for (width, _) in widths.iter_mut().zip(&self.aligns).filter(|(_, a)| **a == Align::Left) {
            let cut = excess.min(width.saturating_sub(MIN_TEXT_WIDTH));
            *width -= cut;
            excess -= cut;
        }
        widths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_gives_way_and_numbers_do_not() {
        let mut grid = Grid::new([("CGROUP", Align::Left), ("N", Align::Right)]);
        grid.push(["/system.slice/database.service", "123456"]);
        grid.push(["/\n", "7"]);
        let mut out = Vec::new();
        grid.write(&mut out, 25).unwrap();
        let expected =
            "CGROUP                  N\n~/database.service 123456\n/\\n                     7\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
