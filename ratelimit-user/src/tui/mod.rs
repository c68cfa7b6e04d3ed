//! The full-screen `top`.
//!
//! Threads turn keys, signals and the daemon's answers into [`Event`]s. The [`App`] takes them in
//! turn and the `view` draws it, so neither ever waits for the daemon.

mod app;
mod dialog;
mod history;
mod polling;
mod screen;
mod view;
mod workers;

use anyhow::Result;
use ratelimit_api::{
    control::{Client, Request, SshGuard},
    paths::Instance,
    report::Selection,
};

use self::{
    app::{App, Reaction},
    screen::Screen,
    workers::{Event, Workers},
};

pub fn run(instance: &Instance, selection: Selection, guard: SshGuard) -> Result<()> {
    // Without a daemon there is nothing to show, and the error should stay on the screen.
    let mut app = App::new(Client::new(instance).ask(&Request::Overview(selection))?);
    let workers = Workers::start(instance, selection, guard)?;
    let mut screen = Screen::open()?;
    loop {
        screen.draw(|frame| view::draw(frame, &mut app))?;
        for event in workers.events() {
            let reaction = match event {
                Event::Key(key) => app.press(key),
                Event::Overview(overview) => {
                    app.update(*overview);
                    None
                }
                Event::Stats(stats) => {
                    app.count(*stats);
                    None
                }
                Event::Answer(command, text) => {
                    app.answer(command, text);
                    None
                }
                Event::Resized => None,
                Event::Suspend => Some(Reaction::Suspend),
                Event::End(result) => return result,
            };
            match reaction {
                None => {}
                Some(Reaction::Select(selection)) => workers.select(selection),
                Some(Reaction::Perform(command)) => workers.perform(command),
                Some(Reaction::Suspend) => screen.suspend()?,
                Some(Reaction::Quit) => return Ok(()),
            }
        }
    }
}
