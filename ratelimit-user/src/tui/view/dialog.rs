//! The box over the screen that asks or tells.

use ratatui::{
    Frame,
    layout::Constraint,
    style::Stylize,
    text::Text,
    widgets::{Clear, Padding, Paragraph, Wrap},
};
use ratelimit_policy::model::Access;

use super::{ACCENT, DROPPED, WOULD_DROP, escaped, keys, panel};
use crate::tui::dialog::{Dialog, SourceCommand};

const WIDTH: u16 = 76;
const CONFIRM: &[(&str, &str)] = &[("y", "yes"), ("h", "for an hour"), ("n", "no")];
const CLOSE: &[(&str, &str)] = &[("↑↓", "scroll"), ("Esc", "close")];

pub fn draw(frame: &mut Frame, dialog: &mut Dialog) {
    let (command, text, colour, choices) = match &*dialog {
        &Dialog::Confirm(access, source) => {
            let how = if access == Access::Allow { "Never" } else { "Always" };
            let question = format!("{how} drop the packets of {source}, on every port?");
            (SourceCommand::Add(access, source, None), question, WOULD_DROP, CONFIRM)
        }
        Dialog::Waiting(command) => (*command, "Asking the daemon…".into(), ACCENT, &CLOSE[1..]),
        Dialog::Answer { command, failed: false, text, .. } => {
            (*command, text.clone(), ACCENT, CLOSE)
        }
        Dialog::Answer { command, text, .. } => {
            (*command, format!("error: {text}"), DROPPED, CLOSE)
        }
    };
    let block = panel(format!(" {} ", command.title()).bold())
        .border_style(colour)
        .title_bottom(keys(choices))
        .padding(Padding::uniform(1));
    let column = frame.area().centered_horizontally(Constraint::Max(WIDTH));
    let room = block.inner(column);
    let paragraph = Paragraph::new(Text::from_iter(text.lines().map(escaped)));
    let paragraph = paragraph.wrap(Wrap { trim: false });
    let lines = u16::try_from(paragraph.line_count(room.width)).unwrap_or(u16::MAX);
    let mut hidden = 0;
    if let Dialog::Answer { scroll, .. } = dialog {
        *scroll = lines.saturating_sub(room.height).min(*scroll);
        hidden = *scroll;
    }
    let height = column.height - room.height.saturating_sub(lines);
    let area = column.centered_vertically(Constraint::Length(height));
    frame.render_widget(Clear, area);
    frame.render_widget(paragraph.scroll((hidden, 0)).block(block), area);
}
