use bytemuck::Zeroable;
use ratelimit_common::{address::Address, state::Listeners, time::Tick};

#[test]
fn a_listener_holds_for_a_tick_once_it_was_seen_in_the_one_before() {
    let (listeners, address) = (Listeners::zeroed(), Address::ipv4(1));
    for (tick, steady) in [(u32::MAX, false), (u32::MAX, false), (0, true), (0, true), (2, false)] {
        listeners.note(address, 51_820, Tick(tick));
        assert_eq!(listeners.holds(address, 51_820, Tick(tick)), steady, "{tick}");
        assert!(!listeners.holds(address, 51_820, Tick(tick).plus(1)));
        assert!(!listeners.holds(Address::ipv4(2), 51_820, Tick(tick)));
        assert!((0..51_820).all(|port| !listeners.holds(address, port, Tick(tick))));
    }
}
