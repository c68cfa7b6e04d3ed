//! The threads that wait for keys, signals and the daemon.

use std::{
    iter,
    sync::mpsc::{self, Receiver, Sender},
    thread,
};

use anyhow::{Context, Result};
use ratatui::crossterm::event::{self, KeyEvent};
use ratelimit_api::{
    control::{Client, Request, SshGuard},
    paths::Instance,
    report::{Explanation, Overview, Selection, Stats},
};
use ratelimit_policy::edit::{AccessOutcome, AccessRequest};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP},
    iterator::Signals,
};

use super::{dialog::SourceCommand, polling};
use crate::render::Render;

pub enum Event {
    Key(KeyEvent),
    Resized,
    Overview(Box<Result<Overview>>),
    Stats(Box<Result<Stats>>),
    Answer(SourceCommand, Result<String>),
    Suspend,
    End(Result<()>),
}

pub struct Workers {
    instance: Instance,
    guard: SshGuard,
    sender: Sender<Event>,
    events: Receiver<Event>,
    selections: Sender<Selection>,
}

impl Workers {
    pub fn start(instance: &Instance, selection: Selection, guard: SshGuard) -> Result<Self> {
        let ((sender, events), (selections, selected)) = (mpsc::channel(), mpsc::channel());
        let workers = Self { instance: instance.clone(), guard, sender, events, selections };
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
        workers.forward(iter::from_fn(move || match signals.forever().next()? {
            SIGTSTP => Some(Event::Suspend),
            _ => Some(Event::End(Ok(()))),
        }));
        workers.forward(input());
        let (overviews, stats) = polling::start(instance, selection, selected);
        workers.forward(overviews.map(|it| Event::Overview(Box::new(it))));
        workers.forward(stats.map(|it| Event::Stats(Box::new(it))));
        Ok(workers)
    }

    /// Waits for an event, and returns it with all others that are queued. One redraw then covers
    /// them all.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        self.events.recv().into_iter().chain(self.events.try_iter())
    }

    pub fn select(&self, selection: Selection) {
        self.selections.send(selection).ok();
    }

    pub fn perform(&self, command: SourceCommand) {
        let (instance, guard) = (self.instance.clone(), self.guard);
        self.forward(iter::once_with(move || {
            Event::Answer(command, ask(&instance, command, guard))
        }));
    }

    fn forward(&self, mut events: impl Iterator<Item = Event> + Send + 'static) {
        let sender = self.sender.clone();
        thread::spawn(move || events.try_for_each(|event| sender.send(event).ok()));
    }
}

fn input() -> impl Iterator<Item = Event> {
    iter::repeat_with(event::read).filter_map(|input| match input {
        Ok(event::Event::Key(key)) => Some(Event::Key(key)),
        Ok(event::Event::Resize(..)) => Some(Event::Resized),
        Ok(_) => None,
        Err(cause) => Some(Event::End(Err(cause).context("cannot read the terminal"))),
    })
}

fn ask(instance: &Instance, command: SourceCommand, guard: SshGuard) -> Result<String> {
    let client = Client::new(instance);
    match command {
        SourceCommand::Explain(source) => Ok(client
            .ask::<Explanation>(&Request::Explain(source.net().addr()))?
            .text()
            .to_string()),
        SourceCommand::Add(access, source, duration) => {
            let request = AccessRequest { access, sources: vec![source], tag: None, duration };
            let outcome: AccessOutcome = client.ask(&Request::Access(request, guard))?;
            let undo = instance.command(&format!("unset {source}"));
            Ok(format!("{outcome}\n\nTake it back with {undo}."))
        }
    }
}
