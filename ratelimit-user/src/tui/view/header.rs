//! Whether the host is protected, how full the table is, and whether a flood is on.

use itertools::Itertools;
use ratatui::{
    Frame,
    layout::Rect,
    style::{Color, Stylize},
    text::{Line, Span, Text},
};
use ratelimit_api::report::{Status, TableStatus};

use super::{ACCENT, DROPPED, PASSED, WOULD_DROP, escaped};
use crate::{
    render::{summary, text},
    tui::app::App,
};

pub fn draw(frame: &mut Frame, area: Rect, App { overview, error, .. }: &App) {
    let (status, name) = (&overview.status, " ratelimit ".fg(ACCENT).bold());
    let lines = match error {
        None => [
            Line::from_iter([name, escaped(&summary(status)).fg(colour(status)), warnings(status)]),
            Line::from_iter([flood(status)].into_iter().chain(status.table.map(table))),
        ],
        Some(cause) => [
            Line::from_iter([name, "Out of date; trying again every second.".fg(DROPPED).bold()]),
            Line::from_iter([" ".into(), escaped(cause)]),
        ],
    };
    frame.render_widget(Text::from_iter(lines), area);
}

fn colour(status: &Status) -> Color {
    match &status.daemon {
        _ if status.unprotected().next().is_some() => DROPPED,
        Some(daemon) if daemon.restricts && !daemon.dry_run => PASSED,
        _ => WOULD_DROP,
    }
}

fn warnings(status: &Status) -> Span<'static> {
    if status.warnings.is_empty() { "" } else { " `status` has warnings." }.fg(WOULD_DROP)
}

fn flood(Status { floods, .. }: &Status) -> Span<'static> {
    let Some(seconds) = floods.iter().map(|flood| flood.seconds).max() else {
        return " No flood ".into();
    };
    let rules = floods.iter().map(|flood| &flood.rule).exactly_one();
    let rules = rules.map_or_else(|_| format!("{} rules", floods.len()), Clone::clone);
    escaped(&format!(" FLOOD in {rules}, {} ", text::seconds(seconds)))
        .fg(DROPPED)
        .bold()
        .reversed()
}

fn table(TableStatus { sources, max_sources, probation, bans }: TableStatus) -> Span<'static> {
    let percent = sources * 100 / max_sources.max(1);
    let [room, probation, bans] = [max_sources, probation, bans].map(|it| text::short(it as f64));
    format!(" table {percent}% of {room} · {probation} on probation · {bans} banned").into()
}
