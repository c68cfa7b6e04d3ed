//! The commands for the selected source, and their dialogs.

use ratelimit_policy::{
    model::Access,
    value::{Source, Span},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceCommand {
    Explain(Source),
    Add(Access, Source, Option<Span>),
}

#[derive(Debug, PartialEq)]
pub enum Dialog {
    /// Keeps its source, even if the list behind it changes.
    Confirm(Access, Source),
    Waiting(SourceCommand),
    Answer {
        command: SourceCommand,
        failed: bool,
        text: String,
        scroll: u16,
    },
}

impl SourceCommand {
    pub fn title(self) -> String {
        match self {
            Self::Explain(source) => format!("explain {source}"),
            Self::Add(access, source, _) => format!("{access} {source}"),
        }
    }
}
