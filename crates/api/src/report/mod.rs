//! What the daemon reports. The JSON of these types is what `--json` prints.

mod applied;
mod explanation;
mod fleet;
mod listing;
mod overview;
mod stats;
mod status;
mod top;

pub use applied::{Detached, LoadedConfig};
pub use explanation::{ExplainedRule, Explanation, Tokens};
pub use fleet::{FleetHost, FleetReport, HostReport, LinkStatus};
pub use listing::{BanRow, PolicyReport};
pub use overview::{ActiveRow, Grouping, Overview, Rates, Selection};
pub use stats::{Count, Part, Stats, Verdicts};
pub use status::{
    DaemonStatus, FloodRow, InterfaceState, InterfaceStatus, Status, TableStatus, XdpMode,
};
pub use top::{Ranking, Top, TopRow};
