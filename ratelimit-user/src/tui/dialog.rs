//! What can be done to a source, and the boxes that ask and tell about it.

use ratelimit_policy::{
    model::Access,
    value::{Source, Span},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Explain(Source),
    Add(Access, Source, Option<Span>),
}

#[derive(Debug, PartialEq)]
pub enum Dialog {
    /// Holds on to the source that it names, however the list changes behind it.
    Confirm(Access, Source),
    Waiting(Action),
    Answer {
        action: Action,
        failed: bool,
        text: String,
        scroll: u16,
    },
}

impl Action {
    pub fn title(self) -> String {
        match self {
            Self::Explain(source) => format!("explain {source}"),
            Self::Add(access, source, _) => format!("{access} {source}"),
        }
    }
}
