//! Draws the screen. A small terminal loses the graphs and the rules before the sources.

mod dialog;
mod graphs;
mod header;
mod rules;
mod sources;

use ratatui::{
    Frame,
    layout::{Constraint, Layout},
    style::{Color, Style, Stylize},
    text::{Line, Span},
    widgets::{Block, BorderType, Cell, Row},
};
use ratelimit_policy::value::printable;

use super::app::App;
use crate::render::text;

const PASSED: Color = Color::Green;
const DROPPED: Color = Color::Red;
const WOULD_DROP: Color = Color::Yellow;
const ACCENT: Color = Color::Cyan;

const KEYS: [(&str, &str); 7] = [
    ("↑↓", "select"),
    ("s", "sort"),
    ("n", "networks"),
    ("e", "explain"),
    ("a", "allow"),
    ("d", "deny"),
    ("q", "quit"),
];

pub fn draw(frame: &mut Frame, app: &mut App) {
    let height = frame.area().height;
    let graphs_height = if height < 18 { 0 } else { (height / 4).min(12) };
    let rules_height = if height < 22 { 0 } else { rules::height(&app.overview, height * 3 / 10) };
    let [top, graphs, rules, sources, bottom] = frame.area().layout(&Layout::vertical([
        Constraint::Length(2),
        Constraint::Length(graphs_height),
        Constraint::Length(rules_height),
        Constraint::Fill(1),
        Constraint::Length(1),
    ]));
    header::draw(frame, top, app);
    graphs::draw(frame, graphs, app);
    rules::draw(frame, rules, &app.overview);
    sources::draw(frame, sources, app);
    frame.render_widget(keys(&KEYS), bottom);
    if app.error.is_some() {
        frame.buffer_mut().set_style(graphs.union(sources), Style::new().dim());
    }
    if let Some(dialog) = &mut app.dialog {
        dialog::draw(frame, dialog);
    }
}

fn panel<'a>(title: impl Into<Line<'a>>) -> Block<'a> {
    let block = Block::bordered().border_type(BorderType::Rounded);
    // Dim, since dark grey is black on a terminal with eight colours.
    let plain = Style::new().fg(Color::Reset).not_dim();
    block.border_style(Style::new().dim()).title_style(plain).title(title)
}

fn keys(keys: &[(&'static str, &str)]) -> Line<'static> {
    let spans = keys
        .iter()
        .map(|(key, what)| [format!(" {key}").fg(ACCENT).bold(), format!(" {what} ").into()]);
    spans.flatten().collect()
}

/// For text that a user chose, which may hold control characters.
fn escaped(text: &str) -> Span<'static> {
    printable(text).into()
}

/// A heading that starts with a space is aligned to the right, for a column of numbers.
fn headings(names: impl IntoIterator<Item = &'static str>) -> Row<'static> {
    let cell = |name: &'static str| match name.strip_prefix(' ') {
        Some(name) => Line::from(name).right_aligned(),
        None => Line::from(name),
    };
    Row::new(names.into_iter().map(cell)).fg(ACCENT)
}

/// `None` means that the value is not known yet.
fn number(amount: Option<f64>, colour: Color) -> Cell<'static> {
    let span = match amount {
        None => "…".dim(),
        Some(0.0) => "0".dim(),
        Some(amount) => text::short(amount).fg(colour),
    };
    span.into_right_aligned_line().into()
}

#[cfg(test)]
mod tests {
    use ratatui::{Terminal, backend::TestBackend};

    use super::*;
    use crate::tui::{
        app::tests::{overview, press},
        dialog::SourceCommand,
    };

    fn screen(app: &mut App, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| draw(frame, app)).unwrap();
        terminal.backend().buffer().content().iter().map(|cell| cell.symbol()).collect()
    }

    #[test]
    fn no_size_is_too_small() {
        for keys in ["", "d", "dy"] {
            let mut app = App::new(overview(&["192.0.2.1"]));
            press(&mut app, keys);
            for (width, height) in itertools::iproduct!([0, 1, 2, 5, 30], [0, 1, 3, 18, 22]) {
                screen(&mut app, width, height);
            }
            assert!(screen(&mut app, 40, 10).contains("192.0.2.1"));
        }
    }

    #[test]
    fn the_longest_source_fits_in_80_columns() {
        let source = "2001:db80:1111:2222:3333:4444:5555:6666";
        assert!(screen(&mut App::new(overview(&[source])), 80, 24).contains(source));
    }

    #[test]
    fn a_long_answer_scrolls_to_its_end_as_text() {
        let mut app = App::new(overview(&["192.0.2.1"]));
        press(&mut app, "e");
        let text = format!("{}the \x1b[2J end", "line\n".repeat(50));
        app.answer(SourceCommand::Explain("192.0.2.1".parse().unwrap()), Ok(text));
        assert!(!screen(&mut app, 80, 24).contains(" end"));
        press(&mut app, &"j".repeat(100));
        assert!(screen(&mut app, 80, 24).contains(r"the \u{1b}[2J end"));
    }
}
