//! The rules and their rates. If not all fit, the busiest are shown.

use std::cmp::Reverse;

use ratatui::{
    Frame,
    layout::{Constraint, Rect},
    style::Stylize,
    text::Line,
    widgets::{Cell, Row, Table},
};
use ratelimit_api::report::{Count, Overview, Verdicts};
use ratelimit_dataplane::kernel::Reason;

use super::{DROPPED, PASSED, WOULD_DROP, escaped, headings, number, panel};
use crate::{render::text, tui::history::is_current};

/// The borders and the headings.
const FRAME: u16 = 3;

struct RuleRow<'a> {
    name: &'a str,
    effect: &'a str,
    established_drops: u64,
    /// Dropped, would drop and passed, in packets a second.
    rates: [f64; 3],
}

pub fn height(overview: &Overview, at_most: u16) -> u16 {
    (rules(overview).len() as u16 + FRAME).min(at_most)
}

pub fn draw(frame: &mut Frame, area: Rect, overview: &Overview) {
    let (mut rules, room) = (rules(overview), area.height.saturating_sub(FRAME).into());
    let mut title = " Rules ".to_owned();
    if rules.len() > room {
        title = format!(" Rules: the busiest {room} of {} ", rules.len());
        let weight = |&RuleRow { rates: [dropped, would_drop, passed], .. }: &RuleRow| {
            ((dropped + would_drop) as u64, passed as u64)
        };
        rules.sort_by_key(|rule| Reverse(weight(rule)));
    }
    let longest = rules.iter().take(room).map(|rule| escaped(rule.name).width()).max();
    let name_width = (longest.unwrap_or(0) as u16).max(4).min(area.width / 4);
    let rows = rules.into_iter().map(|RuleRow { name, effect, established_drops, rates }| {
        let rates = rates.map(|rate| is_current(&overview.stats).then_some(rate));
        let numbers = rates.into_iter().zip([DROPPED, WOULD_DROP, PASSED]);
        let mut effect = Line::from(escaped(effect));
        if established_drops > 0 {
            let count = text::short(established_drops as f64);
            effect.push_span(format!(" · {count}+ established drops").fg(DROPPED));
        }
        let words = [Cell::from(escaped(name)), Cell::from(effect)];
        Row::new(words.into_iter().chain(numbers.map(|(rate, colour)| number(rate, colour))))
    });
    let widths = [Constraint::Length(name_width), Constraint::Fill(1)];
    let table = Table::new(rows, widths.into_iter().chain([7, 7, 7].map(Constraint::Length)))
        .header(headings(["RULE", "LIMIT", " DROP/s", " WOULD/s", " PASS/s"]));
    frame.render_widget(table.block(panel(title.bold())), area);
}

/// In the order in which they are tried. Denied and banned sources come first.
fn rules(Overview { stats, rules, .. }: &Overview) -> Vec<RuleRow<'_>> {
    let rate = |count: Count| count.packets_per_second;
    let Verdicts { reasons, would_drop_reasons, .. } = &stats.all;
    let before = [Reason::Denied, Reason::Banned].into_iter().filter_map(|reason| {
        let counts = [reasons, would_drop_reasons].map(|it| it.get(reason.name()).copied());
        let [dropped, would_drop] = counts.map(|count| count.map_or(0.0, rate));
        let rule = RuleRow {
            name: "-",
            effect: reason.name(),
            established_drops: 0,
            rates: [dropped, would_drop, 0.0],
        };
        counts.iter().any(Option::is_some).then_some(rule)
    });
    let named = stats.rules.iter().map(|part| {
        let Verdicts { dropped, would_drop, passed, .. } = part.verdicts;
        let effect = rules.get(&part.name).map_or("", String::as_str);
        let established_drops = part.established_drops.unwrap_or(0);
        RuleRow {
            name: &part.name,
            effect,
            established_drops,
            rates: [dropped, would_drop, passed].map(rate),
        }
    });
    before.chain(named).collect()
}
