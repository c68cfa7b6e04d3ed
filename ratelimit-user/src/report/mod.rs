//! What the commands show. Each report serialises as its JSON and displays as its text.

mod activity;
mod applied;
mod diagnosis;
mod explanation;
mod fleet;
mod listing;
mod overview;
mod stats;
mod status;
pub mod text;
mod top;

pub use activity::{ActiveRow, Activity, Grouping, Selection};
pub use applied::{Detached, LoadedConfig};
pub use diagnosis::Diagnosis;
pub use explanation::Explanation;
pub use fleet::{FleetHost, FleetReport, HostReport, LinkStatus};
pub use listing::{BanRow, InForce};
pub use overview::Overview;
pub use stats::{Count, Part, Stats, Verdicts};
pub use status::{DaemonStatus, FloodRow, InterfaceState, InterfaceStatus, Status, TableStatus};
pub use top::{Ranking, Top, TopRow};
