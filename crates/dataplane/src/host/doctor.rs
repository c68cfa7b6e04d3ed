//! Whether an interface can run the filter, and what keeps it from native mode.

use aya::programs::loaded_programs;
use netlink_packet_route::link::LinkLayerType;
use ratelimit_api::{paths::Instance, report::XdpMode};

use super::{Finding, Interface, ethtool, ethtool::Channels, prerequisites};
use crate::kernel::Framing;

/// Drivers with native XDP, as `ethtool -i` names them.
#[rustfmt::skip]
const NATIVE_DRIVERS: &[&str] = &[
    "bnxt_en", "bonding", "cpsw", "ena", "fec", "fsl_dpa", "fsl_dpaa2_eth", "fsl_enetc", "gve",
    "hv_netvsc", "i40e", "ice", "idpf", "igb", "igc", "ionic", "ixgbe", "ixgbevf", "mana",
    "mlx4_en", "mlx5_core", "mtk_soc_eth", "mvneta", "mvpp2", "nfp", "nicvf", "qede", "rvu_nicpf",
    "sfc", "st_gmac", "tun", "veth", "vif", "virtio_net", "vmxnet3",
];

/// Those that got it after the oldest kernel that the filter runs on.
const NATIVE_SINCE: &[(&str, (u32, u32))] =
    &[("fec", (6, 2)), ("gve", (6, 4)), ("vmxnet3", (6, 6)), ("ionic", (6, 9)), ("idpf", (6, 18))];

/// Those that take their XDP transmit queues from the same pool as the ordinary ones.
const DRIVERS_THAT_NEED_SPARE_CHANNELS: &[&str] = &["ena", "gve"];

/// Whose the program on an interface is.
pub enum Holder {
    ThisInstance,
    Other(Instance),
    Unknown,
}

pub fn examine(interface: &Interface, holder: Holder) -> Vec<Finding> {
    let general = [state(interface), link_type(interface), xdp_program(interface, holder)];
    general.into_iter().chain(native_mode(interface)).collect()
}

/// What precedes the IP header on this interface; `None` if the filter cannot read its frames.
pub fn framing(interface: &Interface) -> Option<Framing> {
    match interface.link_type {
        LinkLayerType::Ether | LinkLayerType::Loopback => Some(Framing::Ethernet),
        LinkLayerType::None | LinkLayerType::Ppp | LinkLayerType::Rawip => Some(Framing::Raw),
        _ => None,
    }
}

pub fn link_type(interface: &Interface) -> Finding {
    const CHECK: &str = "link type";
    let Interface { name, link_type, .. } = interface;
    match framing(interface) {
        Some(Framing::Ethernet) => Finding::ok(CHECK, "Ethernet"),
        Some(Framing::Raw) => Finding::ok(CHECK, "IP without a link header"),
        None => Finding::problem(
            CHECK,
            format!("the filter cannot read the frames of {name}, whose link type is {link_type}"),
            "protect the Ethernet, tun, WireGuard or PPP interface that carries its traffic",
        ),
    }
}

pub fn xdp_program(interface: &Interface, holder: Holder) -> Finding {
    const CHECK: &str = "XDP program";
    let name = &interface.name;
    let Some((id, mode)) = interface.program.zip(interface.mode) else {
        return Finding::ok(CHECK, "none attached");
    };
    match holder {
        Holder::ThisInstance => return Finding::ok(CHECK, format!("this filter, in {mode} mode")),
        Holder::Other(instance) => {
            return Finding::problem(
                CHECK,
                format!("{name} already has another XDP program, of the instance {instance}"),
                format!("run `sudo ratelimit --instance {instance} detach {name}`"),
            );
        }
        Holder::Unknown => {}
    }
    // Only CAP_SYS_ADMIN may look a program up, and others may vanish while they are listed.
    let known = loaded_programs().flatten().find(|program| program.id() == id);
    let called = known.and_then(|it| it.name_as_str().map(|name| format!("{name:?}, ")));
    let keyword = if mode == XdpMode::Native { "xdpdrv" } else { "xdpgeneric" };
    Finding::problem(
        CHECK,
        format!("{name} already has another XDP program ({}id {id})", called.unwrap_or_default()),
        format!(
            "stop the tool that attached it, or run `sudo ip link set dev {name} {keyword} off`"
        ),
    )
}

fn state(interface: &Interface) -> Finding {
    let name = &interface.name;
    if interface.up {
        return Finding::ok("state", "up");
    }
    Finding::warning(
        "state",
        format!("{name} is down"),
        format!("run `sudo ip link set {name} up`"),
    )
}

/// The usual reasons for which a driver refuses native mode; most say only `EINVAL`.
pub fn native_mode(interface: &Interface) -> Vec<Finding> {
    let driver = ethtool::driver(&interface.name).unwrap_or_else(|| "unknown".to_owned());
    let since = NATIVE_SINCE.iter().find(|(name, _)| *name == driver);
    match since.filter(|(_, version)| prerequisites::kernel_is_before(*version)) {
        Some((_, (major, minor))) => vec![Finding::warning(
            "driver",
            format!("{driver} has native XDP only since Linux {major}.{minor}"),
            "boot such a kernel, or use generic mode",
        )],
        None => demands_of(&driver, interface),
    }
}

/// Whether `interface` is set up as `driver` needs it for native mode.
pub fn demands_of(driver: &str, interface: &Interface) -> Vec<Finding> {
    let name = interface.name.as_str();
    if !NATIVE_DRIVERS.contains(&driver) {
        return vec![Finding::warning(
            "driver",
            format!("the driver of {name} ({driver}) is not known to have native XDP"),
            "if it is stacked on a network card, protect the card instead",
        )];
    }
    vec![
        Finding::ok("driver", format!("{driver} has native XDP")),
        mtu(name, driver, interface.mtu),
        channels(name, driver, ethtool::channels(name)),
        offloads(name, ethtool::large_receive_offload(name)),
    ]
}

fn mtu(name: &str, driver: &str, mtu: u32) -> Finding {
    // What fits one receive buffer. Beyond it the driver needs multi-buffer XDP.
    let largest = match driver {
        "veth" | "tun" => u32::MAX,
        "gve" => 2032,
        "ena" => 3498,
        _ => 3000,
    };
    if mtu <= largest {
        return Finding::ok("MTU", mtu.to_string());
    }
    Finding::warning(
        "MTU",
        format!("{driver} may refuse native mode at an MTU of {mtu}"),
        format!("run `sudo ip link set dev {name} mtu {largest}`"),
    )
}

fn channels(name: &str, driver: &str, channels: Option<Channels>) -> Finding {
    const CHECK: &str = "channels";
    let Some(Channels { kinds, used, max }) = channels else {
        return Finding::ok(CHECK, "fixed");
    };
    let half = max / 2;
    if used <= half || !DRIVERS_THAT_NEED_SPARE_CHANNELS.contains(&driver) {
        return Finding::ok(CHECK, format!("{used} of {max}"));
    }
    let counts: Vec<_> = kinds.iter().map(|kind| format!("{kind} {half}")).collect();
    let fix = match half {
        0 => "use generic mode, or a machine type with more queues".to_owned(),
        _ => format!("run `sudo ethtool -L {name} {}`", counts.join(" ")),
    };
    let detail =
        format!("{driver} needs half its channels for XDP, and {used} of {max} are in use");
    Finding::warning(CHECK, detail, fix)
}

fn offloads(name: &str, large_receive: Option<bool>) -> Finding {
    const CHECK: &str = "offloads";
    if large_receive != Some(true) {
        return Finding::ok(CHECK, "large receive offload is off");
    }
    Finding::warning(
        CHECK,
        "large receive offload merges packets, which native mode does not allow",
        format!("run `sudo ethtool -K {name} lro off rx-gro-hw off`"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cloud_defaults_get_the_commands_that_fix_them() {
        let all_in_use = |kinds| Some(Channels { kinds, used: 8, max: 8 });
        let fixes = [
            (mtu("ens5", "ena", 9001), "run `sudo ip link set dev ens5 mtu 3498`"),
            (
                channels("ens5", "ena", all_in_use(&["combined"])),
                "run `sudo ethtool -L ens5 combined 4`",
            ),
            (
                channels("ens4", "gve", all_in_use(&["rx", "tx"])),
                "run `sudo ethtool -L ens4 rx 4 tx 4`",
            ),
        ];
        for (finding, fix) in fixes {
            assert_eq!(finding.fix.as_deref(), Some(fix));
        }
        assert_eq!(mtu("eth0", "ixgbe", 1500).fix, None);
        assert_eq!(channels("eth0", "ixgbe", all_in_use(&["combined"])).fix, None);
    }
}
