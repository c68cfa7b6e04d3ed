//! Random policies, changes and traffic: the program must judge every packet as a naive model does.
//!
//! Times are whole milliseconds and so is the cost of every token, which leaves no room for
//! rounding or for a cached verdict's late tick.

mod naive;
mod policies;
mod probes;

use std::{collections::BTreeMap, mem::discriminant};

use fastrand::Rng;
use ratelimit_dataplane::kernel::{Connection, Outcome};

use self::{naive::Model, policies::Draft, probes::Probe};
use super::rig::{ALIGNED, MILLISECOND, Rig, SECOND, assemble};

const POLICIES: u64 = 120;
const CHANGES: usize = 3;
const PROBES: usize = 24;
const RUNS: usize = 200;

fn pick<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}

#[test]
fn the_program_judges_like_the_model() {
    let (mut rig, mut seen) = (Rig::new(""), BTreeMap::<Outcome, u64>::new());
    for seed in 0..POLICIES {
        rig.now = rig.now.next_multiple_of(ALIGNED) + 10 * SECOND;
        let (mut random, mut model) = (Rng::with_seed(seed), Model::default());
        let probes: Vec<_> = (0..PROBES).map(|_| Probe::random(&mut random)).collect();
        let mut draft = Draft::random(&mut random);
        for _ in 0..CHANGES {
            let config = draft.change(&mut random);
            let (mut policy, lists) = assemble(&config);
            policies::add_timed(&mut policy, &mut random, rig.now);
            rig.apply(policy, Some(&lists));

            for _ in 0..RUNS {
                let probe = &probes[random.usize(..PROBES)];
                for _ in 0..pick(&mut random, &[1, 1, 3, 8]) {
                    rig.now += pick(&mut random, &[0, 0, 0, 0, 0, 1, 1, 2, 10, 50]) * MILLISECOND;
                    rig.connection =
                        if random.u8(..4) == 0 { Connection::OWN } else { Connection::NONE };
                    let expected = model.judge(&config, &rig, probe);
                    let outcome = rig.judge(&probe.frame);
                    // A cached drop keeps its reason, also when by now another would come first.
                    assert!(
                        discriminant(&outcome) == discriminant(&expected),
                        "seed {seed}: {outcome:?}, not {expected:?}, at {} for {probe:?}\n{draft}\n{:?}",
                        rig.now,
                        rig.policy,
                    );
                    *seen.entry(outcome).or_default() += 1;
                }
            }
        }
    }

    for (&outcome, &packets) in &seen {
        assert_eq!(rig.counted(|_, counted| counted == outcome).0, packets, "{outcome:?}");
    }
    let dropped =
        seen.iter().filter(|&(it, &count)| matches!(it, Outcome::Dropped(_)) && count > 200);
    assert_eq!(dropped.count(), 8, "the traffic misses a reason to drop: {seen:?}");
}
