//! Log lines, at a bounded rate.

use aya_log_ebpf::info;
use ratelimit_common::{address::Family, meter::Bucket};

use crate::{
    case::Case,
    maps::{self, NAMES},
};

#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn log_limited(case: *const Case) -> u32 {
    // SAFETY: the verifier lets only null or a whole `Case` in.
    let case = unsafe { case.as_ref() };
    case.and_then(write_line).is_some().into()
}

#[inline(always)]
fn write_line(case: &Case) -> Option<()> {
    let state = maps::state()?;
    let budget = Bucket(&maps::bank(case.generation)?.log_budget);
    if budget.take(&state.log_budget, 1, case.clock.now).is_err() {
        state.lines_left_out.add(1);
        return None;
    }
    let name = &NAMES.get(case.key.rule().slot().0.into())?.name;
    // SAFETY: the daemon writes only UTF-8 and NULs, and the bytes are merely copied here.
    let name = unsafe { core::str::from_utf8_unchecked(name) };
    let (address, prefix) = (case.key.address(), case.key.prefix());
    if case.key.family() == Family::IPV4 {
        let address = (address.high >> 32) as u32;
        info!((), "{:i}/{} is over its limit in rule {}", address, prefix, name);
    } else {
        let address: [u8; 16] = bytemuck::cast([address.high.to_be(), address.low.to_be()]);
        info!((), "{:i}/{} is over its limit in rule {}", address, prefix, name);
    }
    Some(())
}
