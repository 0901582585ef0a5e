//! Lays out tables to fit the terminal. In a pipe, no line is wrapped or cut to a width, and times are exact.

use comfy_table::{Attribute, Color, ColumnConstraint, ContentArrangement, Row, Width, presets};
use dormouse::store::{Clock, excerpt};
use dormouse::{Status, Timestamp};
use dormouse_forms::words;

use super::escape;

/// A payload may be megabytes long. `--json` has the whole of it.
const CELL_BYTES: usize = 2000;
const GAP: u16 = 2;
/// The width that a column keeps when the first needs room.
const READABLE: u16 = 10;

/// Where a table is shown.
pub(super) struct Screen {
    /// `None` unless it is a terminal.
    pub(super) width: Option<u16>,
    pub(super) has_colour: bool,
    pub(super) clock: Clock,
}

/// One value of a table.
pub(crate) enum Cell {
    Empty,
    Text(String),
    /// Text whose line breaks are kept.
    Lines(String),
    Status(Status),
    /// A time that a terminal shows as an age.
    Age(Timestamp),
    /// A time that a terminal shows with its age.
    Time(Timestamp),
}

impl Cell {
    pub(crate) fn text(text: impl ToString) -> Self {
        Self::optional(Some(text))
    }

    pub(crate) fn optional(text: Option<impl ToString>) -> Self {
        text.map(|text| text.to_string()).filter(|text| !text.is_empty()).map_or(Self::Empty, Self::Text)
    }

    pub(crate) fn list(items: impl IntoIterator<Item: ToString>) -> Self {
        Self::text(Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", "))
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    fn render(self, screen: &Screen) -> comfy_table::Cell {
        let ago = |time| words::ago(time, screen.clock.now());
        match self {
            Self::Empty => "-".into(),
            Self::Text(text) => escape::line(&excerpt(&text, CELL_BYTES)).into(),
            Self::Lines(text) => escape::lines(&excerpt(&text, CELL_BYTES)).into(),
            Self::Status(status) => comfy_table::Cell::new(status).fg(colour(status)),
            Self::Age(time) if screen.width.is_some() => ago(time).into(),
            Self::Time(time) if screen.width.is_some() => format!("{time:.3} ({})", ago(time)).into(),
            Self::Age(time) | Self::Time(time) => format!("{time:.3}").into(),
        }
    }
}

fn colour(status: Status) -> Color {
    match status {
        Status::Executing => Color::DarkCyan,
        Status::Idle => Color::Reset,
        Status::Suspended => Color::DarkYellow,
        Status::Succeeded => Color::DarkGreen,
        Status::Failed => Color::DarkRed,
        Status::Cancelled | Status::Terminated => Color::DarkMagenta,
    }
}

/// The columns of a listing. The first names the row, so it is the last to be squeezed.
pub(crate) struct Table {
    headings: Vec<&'static str>,
    wraps: bool,
}

impl Table {
    /// A table whose long values wrap.
    pub(crate) fn new(headings: impl IntoIterator<Item = &'static str>) -> Self {
        Self { headings: headings.into_iter().collect(), wraps: true }
    }

    /// Cuts long values short instead, so that each row is one line.
    pub(crate) fn one_line_rows(self) -> Self {
        Self { wraps: false, ..self }
    }

    /// All the rows. A terminal is spared the columns that have nothing in them.
    pub(super) fn whole(&self, mut rows: Vec<Vec<Cell>>, screen: &Screen) -> String {
        let mut headings = self.headings.clone();
        for column in (0..headings.len()).rev() {
            if screen.width.is_some() && rows.iter().all(|row| row[column].is_empty()) {
                headings.remove(column);
                rows.iter_mut().for_each(|row| drop(row.remove(column)));
            }
        }
        Self { headings, ..*self }.part(rows, true, screen)
    }

    /// Some of the rows.
    pub(super) fn part(&self, rows: Vec<Vec<Cell>>, is_first: bool, screen: &Screen) -> String {
        let mut table = comfy_table::Table::new();
        if is_first {
            table.set_header(self.row(self.headings.iter().map(|heading| bold(&heading.to_uppercase()))));
        }
        table.add_rows(rows.into_iter().map(|row| self.row(row.into_iter().map(|cell| cell.render(screen)))));
        if !self.wraps {
            // No cell holds this, so a value is cut where the room ends and not at its last space.
            table.set_delimiter('\0');
        }
        fit(table, screen)
    }

    fn row(&self, cells: impl Iterator<Item = comfy_table::Cell>) -> Row {
        let mut row = Row::from(cells);
        if !self.wraps {
            row.max_height(1);
        }
        row
    }
}

pub(super) fn record(fields: Vec<(&str, Cell)>, screen: &Screen) -> String {
    let mut table = comfy_table::Table::new();
    let filled = fields.into_iter().filter(|(_, value)| !value.is_empty());
    table.add_rows(filled.map(|(label, value)| [bold(label), value.render(screen)]));
    fit(table, screen)
}

fn bold(text: &str) -> comfy_table::Cell {
    comfy_table::Cell::new(text).add_attribute(Attribute::Bold)
}

fn fit(mut table: comfy_table::Table, screen: &Screen) -> String {
    table.load_style(presets::NOTHING).force_no_tty().style_text_only();
    if screen.has_colour {
        table.enforce_styling();
    }
    let widths = table.column_max_content_widths();
    for column in table.column_iter_mut() {
        column.set_padding((0, if column.index + 1 == widths.len() { 0 } else { GAP }));
    }
    if let (Some(width), [first, others @ ..]) = (screen.width, widths.as_slice()) {
        let least_for_others: u16 = others.iter().map(|width| *width.min(&READABLE) + GAP).sum();
        let room = width.saturating_sub(least_for_others).max(width / 2);
        table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
        table.set_constraints([ColumnConstraint::Absolute(Width::Fixed(first.saturating_add(GAP).min(room)))]);
    }
    table.trim_fmt()
}
