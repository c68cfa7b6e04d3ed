//! One line of text for each event.

use std::{env, fmt, io, time::SystemTime};

use nix::sys::stat::fstat;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

pub struct Line {
    /// journald adds the time itself, and takes the level from a prefix.
    journal: bool,
}

impl Line {
    pub fn for_stderr() -> Self {
        let stream = fstat(io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
        Self { journal: stream.is_ok_and(|it| env::var("JOURNAL_STREAM") == Ok(it)) }
    }
}

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        match (self.journal, *event.metadata().level()) {
            (true, Level::ERROR) => write!(writer, "<3>")?,
            (true, Level::WARN) => write!(writer, "<4>")?,
            (true, _) => write!(writer, "<6>")?,
            (false, level) => write!(
                writer,
                "{} {level:5} ",
                humantime::format_rfc3339_millis(SystemTime::now())
            )?,
        }
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
