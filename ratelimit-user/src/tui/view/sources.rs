//! The heaviest sources. On a narrow terminal columns are left out, so that no address is cut
//! short.

use ratatui::{
    Frame,
    layout::{Constraint, Rect},
    style::{Color, Style, Stylize},
    widgets::{Cell, Row, Table, TableState},
};
use ratelimit_api::report::{ActiveRow, Grouping, Overview, Ranking};

use super::{DROPPED, PASSED, escaped, headings, number, panel};
use crate::tui::app::App;

const MARK: &str = "> ";

struct Column {
    heading: &'static str,
    width: Constraint,
    /// The columns with the highest number are left out first.
    drop_order: u8,
    cell: fn(&ActiveRow) -> Cell<'static>,
}

pub fn draw(frame: &mut Frame, area: Rect, App { overview, cursor, .. }: &App) {
    let Overview { selection, sources, .. } = overview;
    let what = if selection.grouping == Grouping::Source { "sources" } else { "networks" };
    let by = if selection.by == Ranking::Dropped { "dropped" } else { "passed" };
    let block = panel(format!(" Heaviest {what} by {by} ").bold());
    if sources.is_empty() {
        frame.render_widget(" No source has been limited or counted yet.".dim(), block.inner(area));
        return frame.render_widget(block, area);
    }
    let columns = fitting(columns(overview), block.inner(area).width);
    let rows = sources.iter().map(|row| Row::new(columns.iter().map(|it| (it.cell)(row))));
    let table = Table::new(rows, columns.iter().map(|it| it.width))
        .header(headings(columns.iter().map(|it| it.heading)))
        .highlight_symbol(MARK)
        .row_highlight_style(Style::new().fg(Color::Reset).not_dim().reversed())
        .block(block);
    let mut state = TableState::new().with_selected(cursor.unwrap_or(0));
    frame.render_stateful_widget(table, area, &mut state);
}

fn columns(Overview { selection, sources, .. }: &Overview) -> Vec<Column> {
    use Constraint::{Length, Min};
    let longest =
        sources.iter().map(|row| row.totals.source.to_string().len()).fold(15, usize::max);
    let column = |heading, width, drop_order, cell| Column { heading, width, drop_order, cell };
    let mut columns = vec![
        column("SOURCE", Length(longest as u16), 0, |it| it.totals.source.to_string().into()),
        column("RULE", Min(8), 3, |it| word(&it.totals.rule)),
        column("REASON", Length(10), 4, |it| word(&it.totals.reason)),
        column(" DROPPED", Length(7), 6, |it| number(Some(it.totals.dropped as f64), Color::Reset)),
        column(" PASSED", Length(7), 7, |it| number(Some(it.totals.passed as f64), Color::Reset)),
        column(" DROP/s", Length(7), 1, |it| number(it.rates.map(|it| it.dropped.into()), DROPPED)),
        column(" PASS/s", Length(7), 2, |it| number(it.rates.map(|it| it.passed.into()), PASSED)),
    ];
    if sources.iter().any(|row| row.totals.location.country.is_some()) {
        let cell = |it: &ActiveRow| word(&it.totals.location.country.map(|it| it.to_string()));
        columns.push(column("CC", Length(2), 4, cell));
    }
    if sources.iter().any(|row| row.totals.location.asn.is_some()) {
        columns.push(column("AS", Min(12), 5, |it| word(&it.totals.location.network())));
    }
    if selection.grouping == Grouping::Network {
        columns[0].heading = "NETWORK";
        let count = |it: &ActiveRow| number(Some(it.sources as f64), Color::Reset);
        columns.insert(1, column(" SOURCES", Length(7), 3, count));
    }
    columns
}

fn fitting(mut columns: Vec<Column>, room: u16) -> Vec<Column> {
    let needed = |column: &Column| match column.width {
        Constraint::Length(width) | Constraint::Min(width) => width + 1,
        _ => 1,
    };
    for drop_order in (1..=7).rev() {
        if columns.iter().map(needed).sum::<u16>() + MARK.len() as u16 > room + 1 {
            columns.retain(|column| column.drop_order < drop_order);
        }
    }
    columns
}

fn word(text: &Option<String>) -> Cell<'static> {
    escaped(text.as_deref().unwrap_or("-")).into()
}
