//! Measures the traffic in two passes. The first finds each source's peak rate, which gives the
//! suggested rate. The second finds the burst that each source needs at that rate.

use std::cmp::Reverse;

use anyhow::Result;
use foldhash::HashMap;
use ipnet::IpNet;
use ratelimit_common::{flow::Connection, time::SECOND};
use ratelimit_policy::{clock::Moment, model::Prefixes};

use super::{
    limits::{self, SourceLoad},
    peak::Peak,
    report::{Advice, Outlier, Spread},
    services::Services,
};
use crate::{
    heaviest::{Heaviest, Weighted},
    recording::{Received, Recording, Summary},
};

const MAX_SOURCES: usize = 200_000;

/// The position of a service, and a source.
type SenderKey = (u8, IpNet);

#[derive(Default)]
struct Sender {
    /// Those that a limit would meet.
    packets: u64,
    /// Those on established connections, since the first of the others.
    established: u64,
    peak: Peak,
    /// The time at which a token bucket of unlimited size would be full again, multiplied by the
    /// service's rate.
    full_at: u128,
    /// The smallest burst that loses nothing at that rate.
    burst: u64,
}

impl Weighted for Sender {
    type Weight = (u32, u64);

    fn weight(&self) -> Self::Weight {
        (self.peak.per_second, self.packets)
    }
}

/// All sources of one service.
#[derive(Clone, Default)]
struct ServiceTotals {
    newcomers: Peak,
    ordinary: Peak,
    /// No ordinary source has a higher peak.
    ordinary_peak: u32,
    rate: u64,
}

pub struct Measurement<'a> {
    services: &'a Services,
    senders: HashMap<SenderKey, Sender>,
    totals: Vec<ServiceTotals>,
    pub too_many_sources: bool,
    pub summary: Summary,
}

fn key(services: &Services, received: &Received) -> Option<SenderKey> {
    let position = services.position(received)?;
    Some((position as u8, Prefixes::SOURCE.network(received.source)))
}

impl<'a> Measurement<'a> {
    pub fn of(recording: &Recording, services: &'a Services) -> Result<Self> {
        let mut measurement = Self::of_rates(recording, services)?;
        for (position, service) in services.busy.iter().enumerate() {
            let loads = (measurement.senders_to(position))
                .map(|(_, it)| SourceLoad { packets: it.packets, peak: it.peak.per_second });
            let clients = measurement.senders_to(position).filter(|(_, it)| it.is_tcp_client());
            let needed = clients.map(|(_, it)| it.peak.per_second).max().unwrap_or(0);
            let peak = limits::ordinary_peak(loads.collect(), service.min_peak()).max(needed);
            let totals = &mut measurement.totals[position];
            (totals.ordinary_peak, totals.rate) = (peak, limits::rate(peak));
        }
        measurement.add_bursts(recording)?;
        Ok(measurement)
    }

    fn of_rates(recording: &Recording, services: &'a Services) -> Result<Self> {
        let mut senders = Heaviest::<SenderKey, Sender>::new(MAX_SOURCES);
        let mut totals = vec![ServiceTotals::default(); services.busy.len()];
        let summary = recording.play("Measuring rates", |received| {
            let Some(key) = key(services, received) else { return Ok(()) };
            if received.connection == Connection::ESTABLISHED {
                if let Some(sender) = senders.get_mut(&key) {
                    sender.established += 1;
                }
                return Ok(());
            }
            let sender = senders.entry(key);
            if sender.peak.per_second == 0 {
                totals[usize::from(key.0)].newcomers.add(received.at);
            }
            sender.packets += 1;
            sender.peak.add(received.at);
            Ok(())
        })?;
        let too_many_sources = senders.has_evicted();
        Ok(Self { services, senders: senders.into_entries(), totals, too_many_sources, summary })
    }

    fn add_bursts(&mut self, recording: &Recording) -> Result<()> {
        recording.play("Measuring bursts", |received| {
            let Some(key) =
                key(self.services, received).filter(|_| received.connection == Connection::NONE)
            else {
                return Ok(());
            };
            let (totals, sender) =
                (&mut self.totals[usize::from(key.0)], self.senders.get_mut(&key));
            // A source that was evicted is among the lightest, so it is ordinary.
            if sender.as_ref().is_none_or(|sender| !totals.has_outlier(sender)) {
                totals.ordinary.add(received.at);
            }
            if let Some(sender) = sender {
                sender.spend(received.at, totals.rate);
            }
            Ok(())
        })?;
        Ok(())
    }

    fn senders_to(&self, position: usize) -> impl Iterator<Item = (IpNet, &Sender)> {
        (self.senders.iter())
            .filter(move |((of, _), _)| usize::from(*of) == position)
            .map(|((_, source), sender)| (*source, sender))
    }

    /// The totals are scaled up if only one source in `sampling` was captured.
    pub fn advice(&self, position: usize, sampling: u64) -> Advice {
        let (service, totals) = (self.services.busy[position], &self.totals[position]);
        let all: Vec<_> = self.senders_to(position).collect();
        let (mut heavy, ordinary): (Vec<&(IpNet, &Sender)>, Vec<_>) =
            all.iter().partition(|(_, sender)| totals.has_outlier(sender));
        let needed = ordinary.iter().map(|(_, sender)| sender.burst).max().unwrap_or(0);
        let burst = limits::burst(totals.rate, needed);
        let together = u64::from(totals.ordinary.per_second) * sampling;
        let total = limits::total(together, burst, heavy.len() as u64);
        // One short spike can fit the burst.
        heavy.retain(|(_, sender)| sender.burst > burst);
        heavy.sort_unstable_by_key(|(source, sender)| (Reverse(sender.weight()), *source));
        let outliers = heavy.iter().map(|(source, sender)| Outlier {
            source: (*source).into(),
            packets: sender.packets,
            peak: sender.peak.per_second,
        });
        let newcomers = u64::from(totals.newcomers.per_second) * sampling;
        Advice {
            service,
            rule: service.name(),
            sources: all.len(),
            one_packet_sources: all.iter().filter(|(_, sender)| sender.packets == 1).count(),
            peaks: Spread::of(all.iter().map(|(_, sender)| sender.peak.per_second.into())),
            bursts: Spread::of(all.iter().map(|(_, sender)| sender.burst)),
            ordinary_together: together,
            newcomers,
            rate: totals.rate,
            burst,
            total,
            new_sources: limits::new_sources(newcomers),
            outliers: outliers.collect(),
        }
    }
}

impl ServiceTotals {
    fn has_outlier(&self, sender: &Sender) -> bool {
        sender.peak.per_second > self.ordinary_peak
    }
}

impl Sender {
    /// Whether it uses the connections that it opens, as a flood of SYNs or stray packets does not.
    fn is_tcp_client(&self) -> bool {
        self.established >= self.packets
    }

    fn spend(&mut self, at: Moment, rate: u64) {
        let (now, token) = (u128::from(at.0) * u128::from(rate), u128::from(SECOND));
        self.full_at = self.full_at.max(now) + token;
        self.burst = self.burst.max((self.full_at - now).div_ceil(token) as u64);
    }
}
