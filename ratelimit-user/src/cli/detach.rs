use anyhow::Result;
use clap::Args;
use ratelimit_api::{
    control::{Request, Unreachable},
    report::Detached,
};
use ratelimit_daemon::InstanceLock;
use ratelimit_dataplane::{attach::Pins, host::Interfaces};

use super::Context;

/// Take the filter off, also when no daemon runs
///
/// A running daemon attaches again only on `reload`. What was set from the command line stays
/// stored; `unset --all` forgets it.
#[derive(Args)]
#[command(after_help = "Examples:
  sudo ratelimit detach
  sudo ratelimit detach eth1")]
pub struct Detach {
    /// The interfaces [default: all]
    #[arg(value_name = "IFACE")]
    interfaces: Vec<String>,
}

impl Detach {
    pub(super) fn run(self, Context { instance, client, output }: &Context) -> Result<()> {
        let error = match client.ask::<Detached>(&Request::Detach(self.interfaces.clone())) {
            Ok(detached) => return output.print(&detached),
            Err(error) => error.downcast::<Unreachable>()?,
        };
        // A hung daemon must not keep anybody locked out, so the links are removed without it. Its
        // maps are left alone.
        let daemon = matches!(error, Unreachable::Silent(_));
        let lock = (!daemon).then(|| InstanceLock::take(instance)).transpose()?;
        let pins = Pins::of(instance);
        let detached = pins.detach(&self.interfaces)?;
        if lock.is_some() {
            pins.remove_if_unused()?;
        } else {
            pins.unhook_if_unused()?;
        }
        let interfaces = Interfaces::read()?;
        let mut others = self.interfaces.iter().filter(|name| !detached.contains(name));
        let unknown = others.find_map(|name| interfaces.require(name).err());
        output.print(&Detached { detached, daemon })?;
        unknown.map_or(Ok(()), Err)
    }
}
