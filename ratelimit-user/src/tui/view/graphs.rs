//! Each verdict over time. They differ by orders of magnitude, so each has its own scale.

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Color, Stylize},
    text::Line,
    widgets::{RenderDirection, Sparkline},
};
use ratelimit_api::report::{Count, Verdicts};

use super::{DROPPED, PASSED, WOULD_DROP, panel};
use crate::{
    render::text,
    tui::{app::App, history::is_current, polling::INTERVAL},
};

type Graph = (&'static str, Color, fn(&Verdicts) -> Count);

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let dry_run = app.overview.status.daemon.as_ref().is_some_and(|it| it.dry_run);
    let mut graphs: Vec<Graph> = vec![("Passed", PASSED, |it| it.passed)];
    if !dry_run {
        graphs.push(("Dropped", DROPPED, |it| it.dropped));
    }
    if dry_run || app.history.rates(|it| it.would_drop).flatten().any(|rate| rate > 0.0) {
        graphs.push(("Would drop", WOULD_DROP, |it| it.would_drop));
    }
    let areas = Layout::horizontal(vec![Constraint::Fill(1); graphs.len()]).split(area);
    for (graph, &area) in graphs.into_iter().zip(areas.iter()) {
        frame.render_widget(sparkline(graph, area.width, app), area);
    }
}

fn sparkline((name, colour, of): Graph, width: u16, app: &App) -> Sparkline<'static> {
    let (stats, samples) = (&app.overview.stats, width.saturating_sub(2));
    let mut title = Line::from(format!(" {name} ").fg(colour).bold());
    if is_current(stats) {
        let now = of(&stats.all);
        title.push_span(text::quantity(now.packets_per_second.round(), "pps "));
        let bandwidth = text::quantity((now.bytes_per_second * 8.0).round(), "bit/s ");
        if title.width() + bandwidth.len() + 2 <= samples.into() {
            title.push_span(format!("· {bandwidth}"));
        }
    }
    let rates = app.history.rates(of).take(samples.into());
    let rates: Vec<_> = rates.map(|rate| rate.unwrap_or(0.0).round() as u64).collect();
    let peak = text::quantity(rates.iter().copied().max().unwrap_or(0) as f64, "pps");
    let scale = format!(" peak {peak} in {}s ", (INTERVAL * samples.into()).as_secs());
    Sparkline::default()
        .block(panel(title).title_bottom(scale.dim().into_right_aligned_line()))
        .direction(RenderDirection::RightToLeft)
        .data(rates)
        .style(colour)
}
