use bytemuck::Zeroable;
use ratelimit_common::{address::Address, state::Listeners, time::Tick};

#[test]
fn a_listener_holds_for_a_tick_once_it_was_seen_in_the_one_before() {
    let (listeners, address) = (Listeners::zeroed(), Address::ipv4(1));
    for (ticks, steady) in [(0, false), (0, false), (1, true), (1, true), (3, false)] {
        let tick = u64::from(u32::MAX) + ticks;
        listeners.add(address, 51_820, Tick(tick));
        assert_eq!(listeners.holds(address, 51_820, Tick(tick)), steady, "{tick}");
        assert!(!listeners.holds(address, 51_820, Tick(tick + 1)));
        assert!(!listeners.holds(Address::ipv4(2), 51_820, Tick(tick)));
        assert!((0..51_820).all(|port| !listeners.holds(address, port, Tick(tick))));
    }
}
