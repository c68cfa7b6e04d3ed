//! What `top` prints when it is not on a terminal.

use std::{fmt, iter};

use ratelimit_api::report::{Top, TopRow};

use super::{Render, text};

impl Render for Top {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.0.iter().map(|TopRow { source, rule, dropped, passed, reason }| {
            let [rule, reason] = [rule, reason].map(|cell| cell.as_deref().unwrap_or("-"));
            let [dropped, passed] = [*dropped, *passed].map(text::count);
            format!("{source}\t{rule}\t{dropped}\t{passed}\t{reason}")
        });
        let heading = "SOURCE\tRULE\tDROPPED\tPASSED\tREASON".to_owned();
        f.write_str(&text::table(iter::once(heading).chain(rows)))
    }
}
