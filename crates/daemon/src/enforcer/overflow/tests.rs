//! What is left out, against compiling the whole policy.

use std::{net::Ipv4Addr, path::Path};

use ratelimit_common::policy::{MAX_LIMITS, MAX_OVERRIDE_CHAIN};
use ratelimit_dataplane::compile;
use ratelimit_policy::{
    config::{Config, Flags},
    model::{HostFacts, Limit, Lists},
    store::Setting,
};
use ratelimit_testing::parsed;

use super::*;

const NOW: Moment = Moment(1);

fn config(text: &str) -> Config {
    Config::parse(text, Path::new("/test.toml"), &Flags::default()).unwrap()
}

fn source(source: &str, rule: Option<&str>) -> Target {
    Target::Source { source: parsed(source), rule: rule.map(parsed) }
}

fn host(number: usize) -> Target {
    source(&Ipv4Addr::from(10 << 24 | number as u32).to_string(), None)
}

fn rate(rate: usize) -> Limit {
    Limit { rate: Some(parsed(&rate.to_string())), ..Limit::default() }
}

fn permanent(limits: impl IntoIterator<Item = (Target, Limit)>) -> Changes {
    let limits = Vec::from_iter(limits);
    let settings = (limits.iter())
        .map(|(target, limit)| (target, Setting { limit: *limit, total: None }, Moment::NEVER));
    Changes::of(&settings.collect_vec(), [])
}

fn fits(all: Inputs, overflow: &Overflow) -> bool {
    let policy = Inputs { fleet: &overflow.fleet, local: &overflow.local, ..all }.policy(NOW);
    compile::check(&policy, &Lists::default()).is_ok()
}

fn left_out(config: &Config, local: &Changes) -> Vec<Target> {
    let all = Inputs { config, fleet: &Changes::default(), local, host: &HostFacts::default() };
    let overflow = Overflow::find(all, NOW).unwrap();
    assert!(fits(all, &overflow));
    overflow.left_out.into_keys().map(|(_, target)| target).collect()
}

#[test]
fn limits_that_need_no_room_stay_among_thousands_that_do_not_fit() {
    let config = config("default = { rate = 1, new_sources = 1 }");
    let limits = (0..20_000).map(|n| (host(n), rate(if n % 2 == 0 { 1 } else { 2 + n })));
    let expected = (1..20_000).step_by(2).skip(MAX_LIMITS - 1).map(host);
    assert_eq!(left_out(&config, &permanent(limits)), expected.collect_vec());
}

#[test]
fn room_that_a_later_limit_makes_is_used() {
    let config = config(
        "default = { rate = 1, new_sources = 1 }
        override = [{ source = '192.0.2.1', rate = '7/min' }]",
    );
    let limits = (2..=MAX_LIMITS + 1).map(|n| (host(n), rate(n)));
    let local = permanent(limits.chain([(source("192.0.2.1", None), rate(1))]));
    assert_eq!(left_out(&config, &local), [host(MAX_LIMITS + 1)]);
}

#[test]
fn only_the_overrides_that_would_make_a_chain_too_long_are_left_out() {
    let rules = (0..MAX_OVERRIDE_CHAIN / 2).map(|n| format!("r{n}")).collect_vec();
    let rule = |(n, name)| format!("[[rule]]\nname = '{name}'\nports = [{}]\nrate = 1\n", n + 1);
    let config = config(&rules.iter().enumerate().map(rule).join(""));
    let nested = itertools::iproduct!(["10.0.0.0/24", "10.0.0.0/8"], &rules)
        .map(|(network, rule)| source(network, Some(rule)));
    let [within, between, around, beside] =
        ["10.0.0.1", "10.0.0.0/16", "10.0.0.0/7", "10.1.0.0/16"].map(|it| source(it, None));
    let targets = nested.chain([&within, &between, &around, &beside].map(Target::clone));
    let local = permanent(targets.map(|target| (target, rate(2))));
    assert_eq!(
        left_out(&config, &local),
        [within, between, around].into_iter().sorted().collect_vec()
    );
}

#[test]
fn what_is_kept_compiles_and_nothing_that_is_left_out_would() {
    let filler = |n| format!("{{ source = '11.0.{}.{}', burst = {} }}", n >> 8, n & 255, 100 + n);
    let config = config(&format!(
        "default = {{ rate = 1 }}
        rule = [{{ name = 'a', ports = [1], rate = 2 }}, {{ name = 'b', ports = [2], rate = 2 }}]
        override = [{}]",
        (0..MAX_LIMITS / 2 - 2).map(filler).join(",")
    ));
    let (mut random, mut checked) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..8 {
        let [fleet, local] = [(); 2].map(|()| {
            let mut changes = Changes::default();
            for _ in 0..8 {
                let rule = random.choice([None, None, Some("a"), Some("b"), Some("gone")]).unwrap();
                let target = match rule {
                    Some(rule) if random.bool() => Target::Rule { rule: parsed(rule) },
                    _ => source(&format!("11.0.0.{}", random.u8(..3)), rule),
                };
                let burst = Some(parsed(&random.u8(1..5).to_string()));
                let limit = [rate(random.usize(1..5)), Limit { burst, ..Limit::default() }];
                let setting = Setting { limit: limit[random.usize(..2)], total: None };
                let until = if random.bool() { Moment::NEVER } else { Moment(random.u64(2..9)) };
                changes.put_setting(target, setting, until, Setting::default());
            }
            changes
        });
        let all =
            Inputs { config: &config, fleet: &fleet, local: &local, host: &Default::default() };
        let overflow = Overflow::find(all, NOW).unwrap();
        assert!(fits(all, &overflow));
        checked += overflow.left_out.len();
        for limit in overflow.left_out.keys() {
            // The limits of rules are chosen before those of sources.
            let is_chosen = |id: &LimitId| id.1.source().is_none() || limit.1.source().is_some();
            let [fleet, local] = only(all, NOW, is_chosen);
            let all = Inputs { fleet: &fleet, local: &local, ..all };
            assert!(!fits(all, &overflow.carry_over(all, Some(limit), NOW)), "{limit:?}");
        }
    }
    assert!(checked >= 10, "only {checked} limits were left out");
}
