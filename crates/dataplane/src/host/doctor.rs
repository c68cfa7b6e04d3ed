//! Whether an interface can run the filter, and what keeps it from native mode.

use aya::programs::loaded_programs;
use netlink_packet_route::link::LinkLayerType;
use ratelimit_api::{paths::Instance, report::XdpMode};

use super::{Finding, Interface, Interfaces, Severity, drivers};
use crate::kernel::Framing;

/// Who attached the XDP program that an interface has.
pub enum Holder {
    ThisInstance,
    Other(Instance),
    Unknown,
}

pub fn examine(interface: &Interface, all: &Interfaces, holder: Holder) -> Vec<Finding> {
    let general = [state(interface), link_type(interface), xdp_program(interface, all, holder)];
    let native = drivers::native_mode(interface);
    let may_be_generic = interface.mode == Some(XdpMode::Generic)
        || native.iter().any(|finding| finding.severity != Severity::Ok);
    let generic = may_be_generic.then(|| {
        Finding::ok("generic mode", "works, but turns GRO off here, so bulk TCP takes more CPU")
    });
    general.into_iter().chain(native).chain(generic).collect()
}

/// What precedes the IP header on this interface; `None` if the filter cannot read its frames.
pub fn framing(interface: &Interface) -> Option<Framing> {
    match interface.link_type {
        LinkLayerType::Ether | LinkLayerType::Loopback => Some(Framing::Ethernet),
        LinkLayerType::None
        | LinkLayerType::Ppp
        | LinkLayerType::Rawip
        | LinkLayerType::Tunnel
        | LinkLayerType::Tunnel6
        | LinkLayerType::Sit
        | LinkLayerType::Ip6gre => Some(Framing::Raw),
        // A GRE device with many peers shows XDP the outer packet, and so hides the clients.
        LinkLayerType::Ipgre if interface.has_one_peer => Some(Framing::Raw),
        _ => None,
    }
}

pub fn link_type(interface: &Interface) -> Finding {
    const CHECK: &str = "link type";
    let Interface { name, link_type, .. } = interface;
    match framing(interface) {
        Some(Framing::Ethernet) => Finding::ok(CHECK, "Ethernet"),
        Some(Framing::Raw) => Finding::ok(CHECK, "IP without a link header"),
        None if *link_type == LinkLayerType::Ipgre => Finding::problem(
            CHECK,
            format!("the filter cannot tell the clients apart on {name}, a GRE tunnel"),
            "give it a single remote address, and no encapsulation in UDP",
        ),
        None => Finding::problem(
            CHECK,
            format!("the filter cannot read the frames of {name}, whose link type is {link_type}"),
            "protect the Ethernet or tunnel interface that carries its traffic",
        ),
    }
}

pub fn xdp_program(interface: &Interface, all: &Interfaces, holder: Holder) -> Finding {
    const CHECK: &str = "XDP program";
    let name = &interface.name;
    let Some((id, mode)) = interface.program.zip(interface.mode) else {
        let Some(upper) = all.above(interface).find(|upper| upper.program.is_some()) else {
            return Finding::ok(CHECK, "none attached");
        };
        let upper = &upper.name;
        return Finding::problem(
            CHECK,
            format!("{upper} above {name} has an XDP program, so the kernel allows none on {name}"),
            format!("take it off first; if it is this filter, run `sudo ratelimit detach {upper}`"),
        );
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
