//! What `top` prints when it is not on a terminal.

use std::{fmt, iter};

use ratelimit_api::report::{Top, TopRow};

use super::{Render, text};

impl Render for Top {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let located = self.0.iter().any(|row| row.location.is_known());
        let rows =
            self.0.iter().map(|TopRow { source, rule, dropped, passed, reason, location }| {
                let (country, network) =
                    (location.country.map(|it| it.to_string()), location.network());
                let [rule, reason, country, network] =
                    [rule, reason, &country, &network].map(|cell| cell.as_deref().unwrap_or("-"));
                let [dropped, passed] = [*dropped, *passed].map(text::count);
                let row = format!("{source}\t{rule}\t{dropped}\t{passed}\t{reason}");
                if located { format!("{row}\t{country}\t{network}") } else { row }
            });
        let more = if located { "\tCOUNTRY\tNETWORK" } else { "" };
        let heading = format!("SOURCE\tRULE\tDROPPED\tPASSED\tREASON{more}");
        f.write_str(&text::table(iter::once(heading).chain(rows)))
    }
}
