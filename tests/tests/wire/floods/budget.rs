//! The budget for new sources.

use std::time::Duration;

use ratelimit_tests::{Family, Flood, Sources, Testbed, WireOptions};

use super::storm::Storm;
use super::{BUDGET, RuleCounts, admission_bound, flooded_rules};

const SOURCES: [&str; 2] = ["203.0.113.7", "2001:db8::7"];

#[test]
fn below_the_budget_every_source_gets_exactly_its_limit() {
    let bed = Testbed::alone(WireOptions::default());
    let _daemon = bed.start("--rate 1/hour --burst 2");
    for source in SOURCES {
        let flood = Flood::of(3 * 20_000).sources(Sources::Random { seed: 0, times: 3 });
        let (_, delivered) = bed.flood(&bed.udp(source), flood);
        assert_eq!(delivered.by_source.len(), 20_000);
        assert!(delivered.by_source.values().all(|&packets| packets == 2));
    }
    assert!(flooded_rules(&bed).is_empty());
}

#[test]
fn an_address_twice_in_a_row_draws_on_a_second_budget_and_no_more() {
    const SMALL_BUDGET: f64 = 2000.0;
    for source in SOURCES {
        let bed = Testbed::alone(WireOptions::default());
        let _daemon =
            bed.start_with_config(&format!("new_sources = {SMALL_BUDGET}\ndefault.rate = 100"));
        let flood = Flood::lasting(Duration::from_secs(2));
        let twice = flood.sources(Sources::Random { seed: 0, times: 2 });
        let (sent, delivered) = bed.flood(&bed.udp(source), twice);
        let one_budget = SMALL_BUDGET * (sent.elapsed.as_secs_f64() + 1.0);
        let budgets = delivered.by_source.len() as f64 / one_budget;
        assert!(budgets > 1.0 && budgets <= 2.0, "{budgets} budgets got in");
        let refused = RuleCounts::read(&bed, "default").refused_as_new;
        assert_eq!(refused, sent.packets - delivered.packets);
    }
}

#[test]
fn changes_during_a_flood_take_effect_and_renew_no_budget() {
    let bed = Testbed::alone(WireOptions::default());
    let daemon = super::start(&bed, "default.rate = 100");
    let (client, everyone) = (bed.udp(SOURCES[0]), Flood::of(100).sources(Sources::Cycle(100)));
    bed.flood(&client, everyone);

    let (sent, ()) = Storm::at_full_speed(&Family::BOTH, 2).during(&bed, || {
        for burst in 1..=10 {
            bed.ok("reload");
            bed.ok(&format!("set --rate 1/hour --burst {burst}"));
            let (_, delivered) = bed.flood(&client, Flood { count: 2000, ..everyone });
            assert_eq!(delivered.packets, 100 * burst);
        }
        bed.ok("allow 192.0.2.1");
        bed.ok("set 192.0.2.2 --burst 30");
        assert_eq!(bed.flood(&bed.udp("192.0.2.1"), Flood::of(50)).1.packets, 50);
        assert_eq!(bed.flood(&bed.udp("192.0.2.2"), Flood::of(50)).1.packets, 30);
    });
    // The first budget's sources pass twice and the second's once.
    let counts = RuleCounts::read(&bed, "default");
    assert!(
        counts.passed <= admission_bound(sent.elapsed) * 3 / 2 + *BUDGET,
        "{counts:?} {sent:?}"
    );
    assert_eq!(daemon.log().matches("flood of new sources has started").count(), 1);
}
