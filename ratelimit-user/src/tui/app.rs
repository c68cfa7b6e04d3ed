//! What is on the screen, and what each key does to it.

use std::time::{Duration, Instant};

use anyhow::Result;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratelimit_api::report::{Grouping, Overview, Ranking, Selection, Stats, TopRow};
use ratelimit_policy::{model::Access, value::Span};

use super::{
    dialog::{Dialog, SourceCommand},
    history::History,
};

const PAGE: isize = 10;

pub struct App {
    pub overview: Overview,
    /// Why `overview` is out of date.
    pub error: Option<String>,
    pub history: History,
    pub dialog: Option<Dialog>,
    /// The position of the selected source. `None` is the top row. After the user has moved it, the
    /// cursor follows its source.
    pub cursor: Option<usize>,
    selection: Selection,
}

#[derive(Debug, PartialEq)]
pub enum Reaction {
    Select(Selection),
    Perform(SourceCommand),
    Suspend,
    Quit,
}

impl App {
    pub fn new(overview: Overview) -> Self {
        let (selection, history) = (overview.selection, History::default());
        Self { overview, error: None, history, dialog: None, cursor: None, selection }
    }

    pub fn update(&mut self, next: Result<Overview>) {
        self.history.record(next.as_ref().ok().map(|it| &it.stats), Instant::now());
        self.error = next.as_ref().err().map(|cause| format!("{cause:#}"));
        let Ok(next) = next else { return };
        let followed = self.cursor.and(self.selected()).and_then(|selected| {
            let mut rows = next.sources.iter().map(|row| &row.totals);
            rows.position(|row| (row.source, &row.rule) == (selected.source, &selected.rule))
        });
        (self.cursor, self.overview) = (followed, next);
    }

    /// Takes counters that arrived between two overviews.
    pub fn count(&mut self, stats: Result<Stats>) {
        match stats {
            Ok(stats) => {
                self.history.record(Some(&stats), Instant::now());
                self.overview.stats = stats;
            }
            Err(cause) => self.error = Some(format!("{cause:#}")),
        }
    }

    pub fn answer(&mut self, command: SourceCommand, result: Result<String>) {
        // The result of an allow or deny is shown even if the user has closed the dialog.
        if self.dialog == Some(Dialog::Waiting(command))
            || matches!(command, SourceCommand::Add(..))
        {
            let failed = result.is_err();
            let text = result.unwrap_or_else(|cause| format!("{cause:#}"));
            self.dialog = Some(Dialog::Answer { command, failed, text, scroll: 0 });
        }
    }

    pub fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) -> Option<Reaction> {
        match (code, modifiers - KeyModifiers::SHIFT) {
            (KeyCode::Char('c'), KeyModifiers::CONTROL) => Some(Reaction::Quit),
            (KeyCode::Char('z'), KeyModifiers::CONTROL) => Some(Reaction::Suspend),
            (_, KeyModifiers::NONE) => match self.dialog.take() {
                Some(dialog) => self.press_in(dialog, code),
                None => self.press_in_list(code),
            },
            _ => None,
        }
    }

    /// Any key without a meaning closes the dialog.
    fn press_in(&mut self, dialog: Dialog, key: KeyCode) -> Option<Reaction> {
        match (dialog, key) {
            (Dialog::Confirm(access, source), KeyCode::Char(key @ ('y' | 'h'))) => {
                let duration = (key == 'h').then_some(Span(Duration::from_hours(1)));
                self.perform(SourceCommand::Add(access, source, duration))
            }
            (Dialog::Answer { command, failed, text, scroll }, key) => {
                let scroll = scroll.saturating_add_signed(step(key)? as i16);
                self.dialog = Some(Dialog::Answer { command, failed, text, scroll });
                None
            }
            _ => None,
        }
    }

    fn press_in_list(&mut self, key: KeyCode) -> Option<Reaction> {
        let Selection { by, grouping } = self.selection;
        let last = self.overview.sources.len().checked_sub(1);
        match key {
            KeyCode::Char('q') | KeyCode::Esc => return Some(Reaction::Quit),
            KeyCode::Char('s') | KeyCode::Tab => {
                let by = if by == Ranking::Dropped { Ranking::Passed } else { Ranking::Dropped };
                return self.select(Selection { by, grouping });
            }
            KeyCode::Char('n') => {
                let singly = grouping == Grouping::Source;
                let grouping = if singly { Grouping::Network } else { Grouping::Source };
                return self.select(Selection { by, grouping });
            }
            KeyCode::Char('e') | KeyCode::Enter => {
                return self.perform(SourceCommand::Explain(self.selected()?.source));
            }
            KeyCode::Char(key @ ('a' | 'd')) => {
                let access = if key == 'a' { Access::Allow } else { Access::Deny };
                self.dialog = Some(Dialog::Confirm(access, self.selected()?.source));
            }
            KeyCode::Home => self.cursor = None,
            KeyCode::End => self.cursor = last,
            key => {
                let moved = self.cursor.unwrap_or(0).saturating_add_signed(step(key)?);
                self.cursor = Some(moved.min(last?));
            }
        }
        None
    }

    fn selected(&self) -> Option<&TopRow> {
        Some(&self.overview.sources.get(self.cursor.unwrap_or(0))?.totals)
    }

    fn select(&mut self, selection: Selection) -> Option<Reaction> {
        (self.selection, self.cursor) = (selection, None);
        Some(Reaction::Select(selection))
    }

    fn perform(&mut self, command: SourceCommand) -> Option<Reaction> {
        self.dialog = Some(Dialog::Waiting(command));
        Some(Reaction::Perform(command))
    }
}

/// By how many lines a key moves.
fn step(key: KeyCode) -> Option<isize> {
    match key {
        KeyCode::Up | KeyCode::Char('k') => Some(-1),
        KeyCode::Down | KeyCode::Char('j') => Some(1),
        KeyCode::PageUp => Some(-PAGE),
        KeyCode::PageDown => Some(PAGE),
        _ => None,
    }
}

#[cfg(test)]
pub mod tests {
    use ratelimit_api::report::ActiveRow;

    use super::*;

    pub fn overview(sources: &[&str]) -> Overview {
        let row = |source: &&str| {
            let (source, rule) = (source.parse().unwrap(), Some("default".to_owned()));
            let totals = TopRow {
                source,
                rule,
                dropped: 1,
                passed: 1,
                reason: None,
                location: Default::default(),
            };
            ActiveRow { totals, rates: None, sources: 1 }
        };
        Overview { sources: sources.iter().map(row).collect(), ..Overview::default() }
    }

    pub fn press(app: &mut App, keys: &str) -> Vec<Reaction> {
        keys.chars().filter_map(|key| app.press(KeyCode::Char(key).into())).collect()
    }

    fn deny(source: &str) -> [Reaction; 1] {
        [Reaction::Perform(SourceCommand::Add(Access::Deny, source.parse().unwrap(), None))]
    }

    #[test]
    fn the_cursor_and_the_question_stay_with_their_source() {
        let mut app = App::new(overview(&["192.0.2.1", "192.0.2.2", "192.0.2.3"]));
        press(&mut app, "j");
        app.update(Ok(overview(&["192.0.2.3", "192.0.2.1", "192.0.2.2"])));
        assert_eq!(press(&mut app, "d"), []);
        app.update(Ok(overview(&["192.0.2.9"])));
        assert_eq!(press(&mut app, "y"), deny("192.0.2.2"));
    }

    #[test]
    fn only_a_confirmation_changes_anything() {
        let mut app = App::new(overview(&["192.0.2.1"]));
        assert_eq!(press(&mut app, "yddydnyaqy"), []);
        assert_eq!(press(&mut app, "jjjdy"), deny("192.0.2.1"));
        assert_eq!(press(&mut App::new(overview(&[])), "jkedyay"), []);
    }
}
