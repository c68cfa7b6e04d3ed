//! What drivers need for native XDP. Most refuse it with a bare `EINVAL`, so the likely reasons
//! are worked out here.

use super::{
    Finding, Interface,
    ethtool::{self, Channels},
    release::{Release, Version},
};

/// Drivers with native XDP, as `ethtool -i` names them.
#[rustfmt::skip]
const NATIVE: &[&str] = &[
    "bnxt_en", "bonding", "cpsw", "ena", "fec", "fsl_dpa", "fsl_dpaa2_eth", "fsl_enetc", "gve",
    "hv_netvsc", "i40e", "ice", "idpf", "igb", "igc", "ionic", "ixgbe", "ixgbevf", "mana",
    "mlx4_en", "mlx5_core", "mtk_soc_eth", "mvneta", "mvpp2", "nfp", "nicvf", "qede", "rvu_nicpf",
    "sfc", "st_gmac", "tun", "veth", "vif", "virtio_net", "vmxnet3",
];

/// Those that got it after the oldest kernel that the filter runs on.
const NATIVE_SINCE: &[(&str, Version)] = &[
    ("fec", Version(6, 2)),
    ("gve", Version(6, 4)),
    ("vmxnet3", Version(6, 6)),
    ("ionic", Version(6, 9)),
    ("idpf", Version(6, 18)),
];

/// gVNIC's newer queue format got native XDP later than its older one, GQI.
const GVE_DQO_SINCE: Version = Version(6, 15);

/// ixgbe has 64 transmit queues for XDP, and lets two CPUs share one.
const IXGBE_MOST_CPUS: usize = 128;

/// Those that take their XDP transmit queues from the same pool as the ordinary ones.
const NEED_SPARE_CHANNELS: &[&str] = &["ena", "gve"];

/// The findings on all that can keep `interface` from native mode.
pub fn native_mode(interface: &Interface) -> Vec<Finding> {
    let driver = ethtool::driver(&interface.name).unwrap_or_else(|| "unknown".to_owned());
    let release = Release::running();
    let since = NATIVE_SINCE.iter().find(|(name, _)| *name == driver);
    if let Some((_, version)) = since.filter(|(_, version)| release.is_before(*version)) {
        let detail = format!("{driver} has native XDP only since Linux {version}");
        return vec![Finding::warning("driver", detail, "boot such a kernel, or use generic mode")];
    }
    let special = match driver.as_str() {
        // gVNIC names its queue format only in the kernel's log, but only DQO can coalesce.
        "gve" => Some(queue_format(ethtool::can_coalesce(&interface.name), &release)),
        "ixgbe" => aya::util::nr_cpus().ok().map(ixgbe_cpus),
        _ => None,
    };
    demands_of(&driver, interface).into_iter().chain(special).collect()
}

fn queue_format(is_dqo: bool, release: &Release) -> Finding {
    const CHECK: &str = "queue format";
    if is_dqo && release.is_before(GVE_DQO_SINCE) {
        let detail = format!(
            "this gVNIC has the DQO queue format, which has native XDP only since Linux \
             {GVE_DQO_SINCE}"
        );
        return Finding::warning(CHECK, detail, "boot such a kernel, or use generic mode");
    }
    let (format, variant) = if is_dqo { ("DQO", "RDA") } else { ("GQI", "QPL") };
    Finding::ok(CHECK, format!("{format}; native mode needs {format} {variant}, see `dmesg`"))
}

fn ixgbe_cpus(possible: usize) -> Finding {
    const CHECK: &str = "CPUs";
    if possible <= IXGBE_MOST_CPUS {
        return Finding::ok(CHECK, format!("{possible} possible"));
    }
    Finding::warning(
        CHECK,
        format!(
            "ixgbe refuses native mode above {IXGBE_MOST_CPUS} possible CPUs, and this host has \
             {possible}"
        ),
        format!("boot with `nr_cpus={IXGBE_MOST_CPUS}` if no more are in use, or use generic mode"),
    )
}

/// Whether `interface` is set up as `driver` needs it for native mode.
pub fn demands_of(driver: &str, interface: &Interface) -> Vec<Finding> {
    let name = interface.name.as_str();
    if !NATIVE.contains(&driver) {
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
    if used <= half || !NEED_SPARE_CHANNELS.contains(&driver) {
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

    #[test]
    fn gvnics_newer_queue_format_needs_a_newer_kernel() {
        let warns = |is_dqo, name: &str| {
            queue_format(is_dqo, &Release { name: name.into(), ..Release::default() }).fix.is_some()
        };
        assert!(warns(true, "6.12.9") && !warns(true, "6.15.0") && !warns(false, "6.12.9"));
    }

    #[test]
    fn ixgbe_has_a_bound_on_possible_cpus() {
        assert_eq!(ixgbe_cpus(128).fix, None);
        assert!(ixgbe_cpus(129).sentence().contains("nr_cpus=128"));
    }
}
