//! What `doctor` says about the hook on an interface.

use anyhow::Result;
use ratelimit_api::paths::Instance;

use super::{
    Place,
    clsact::{self, Qdisc},
};
use crate::host::{Finding, Interface, Severity, prerequisites};

const CHECK: &str = "egress hook";

pub fn examine(interface: &Interface, instance: &Instance) -> Finding {
    if prerequisites::capabilities().severity != Severity::Ok {
        return Finding::ok(CHECK, "not tried, for lack of privileges");
    }
    try_examine(interface, &Place::of(instance)).unwrap_or_else(|cause| {
        Finding::warning(CHECK, format!("{cause:#}"), "run it as root, with `sudo`")
    })
}

fn try_examine(Interface { name, index, .. }: &Interface, place: &Place) -> Result<Finding> {
    let state = if place.hooked()?.contains(index) { "attached as" } else { "will be" };
    let Place::Clsact(filters) = place else {
        return Ok(Finding::ok(CHECK, format!("{state} a tcx link")));
    };
    if clsact::qdiscs()?.get(index) == Some(&Qdisc::Ingress) {
        return Ok(Finding::warning(
            CHECK,
            format!("the `ingress` qdisc of {name} leaves no place for it, so replies are limited"),
            format!("move its filters to a clsact qdisc: `sudo tc qdisc add dev {name} clsact`"),
        ));
    }
    Ok(match filters.preceded_by(*index)? {
        None => Finding::ok(CHECK, format!("{state} a clsact filter")),
        Some(priority) => Finding::warning(
            CHECK,
            format!("a filter of priority {priority} runs first, and may hide what {name} sends"),
            "give that filter a priority above 3",
        ),
    })
}
