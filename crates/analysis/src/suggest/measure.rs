//! Two passes over the traffic: one for each source's rate, and one for the burst that it needs
//! at the rate which follows from those.

use std::cmp::Reverse;

use anyhow::Result;
use foldhash::HashMap;
use ipnet::IpNet;
use ratelimit_common::time::SECOND;
use ratelimit_policy::{clock::Moment, model::Prefixes};

use super::{
    limits::{self, Activity},
    peak::Peak,
    report::{Advice, Outlier, Spread},
    services::Services,
};
use crate::{
    heaviest::{Heaviest, Weighed},
    recording::{Received, Recording, Summary},
};

const MOST_SOURCES: usize = 200_000;

/// With the position of its service.
type Key = (u8, IpNet);

#[derive(Default)]
struct Sender {
    /// Without replies, which spend tokens but are never dropped.
    packets: u64,
    peak: Peak,
    /// When a bottomless bucket at the service's rate is full again, in packets times nanoseconds.
    full_at: u128,
    /// The smallest burst that loses nothing at that rate.
    burst: u64,
}

impl Weighed for Sender {
    type Weight = (u32, u64);

    fn weight(&self) -> Self::Weight {
        (self.peak.per_second, self.packets)
    }
}

/// All sources of one service.
#[derive(Clone, Default)]
struct Crowd {
    newcomers: Peak,
    ordinary: Peak,
    /// No ordinary source has a higher peak.
    ordinary_peak: u32,
    rate: u64,
}

pub struct Measurement<'a> {
    services: &'a Services,
    senders: HashMap<Key, Sender>,
    crowds: Vec<Crowd>,
    pub too_many_sources: bool,
    pub summary: Summary,
}

fn key(services: &Services, received: &Received) -> Option<Key> {
    let headers = &received.packet.headers;
    Some((services.position(headers.transport)? as u8, Prefixes::SOURCE.network(headers.source)))
}

impl<'a> Measurement<'a> {
    pub fn of(recording: &Recording, services: &'a Services) -> Result<Self> {
        let mut measurement = Self::of_rates(recording, services)?;
        for (position, service) in services.busy.iter().enumerate() {
            let activities = (measurement.senders_to(position))
                .map(|(_, it)| Activity { packets: it.packets, peak: it.peak.per_second });
            let peak = limits::ordinary_peak(activities.collect(), service.least_peak());
            let crowd = &mut measurement.crowds[position];
            (crowd.ordinary_peak, crowd.rate) = (peak, limits::rate(peak));
        }
        measurement.add_bursts(recording)?;
        Ok(measurement)
    }

    fn of_rates(recording: &Recording, services: &'a Services) -> Result<Self> {
        let mut senders = Heaviest::<Key, Sender>::new(MOST_SOURCES);
        let mut crowds = vec![Crowd::default(); services.busy.len()];
        let summary = recording.play("Measuring rates", |received| {
            let Some(key) = key(services, received) else { return Ok(()) };
            let sender = senders.entry(key);
            if sender.peak.per_second == 0 {
                crowds[usize::from(key.0)].newcomers.add(received.at);
            }
            sender.packets += u64::from(!received.reply);
            sender.peak.add(received.at);
            Ok(())
        })?;
        let too_many_sources = senders.has_forgotten();
        Ok(Self { services, senders: senders.into_entries(), crowds, too_many_sources, summary })
    }

    fn add_bursts(&mut self, recording: &Recording) -> Result<()> {
        recording.play("Measuring bursts", |received| {
            let Some(key) = key(self.services, received) else { return Ok(()) };
            let (crowd, sender) =
                (&mut self.crowds[usize::from(key.0)], self.senders.get_mut(&key));
            // Those that were forgotten are the lightest.
            if sender.as_ref().is_none_or(|sender| !crowd.has_outlier(sender)) {
                crowd.ordinary.add(received.at);
            }
            if let Some(sender) = sender {
                sender.spend(received.at, crowd.rate, received.reply);
            }
            Ok(())
        })?;
        Ok(())
    }

    fn senders_to(&self, position: usize) -> impl Iterator<Item = (IpNet, &Sender)> {
        (self.senders.iter())
            .filter(move |((of, _), sender)| usize::from(*of) == position && sender.packets > 0)
            .map(|((_, source), sender)| (*source, sender))
    }

    /// For traffic in which one source in `sampling` was seen.
    pub fn advice(&self, position: usize, sampling: u64) -> Advice {
        let (service, crowd) = (self.services.busy[position], &self.crowds[position]);
        let all: Vec<_> = self.senders_to(position).collect();
        let (mut heavy, ordinary): (Vec<&(IpNet, &Sender)>, Vec<_>) =
            all.iter().partition(|(_, sender)| crowd.has_outlier(sender));
        let needed = ordinary.iter().map(|(_, sender)| sender.burst).max().unwrap_or(0);
        let burst = limits::burst(crowd.rate, needed);
        let together = u64::from(crowd.ordinary.per_second) * sampling;
        let total = limits::total(together, burst, heavy.len() as u64);
        // One short spike can fit the burst.
        heavy.retain(|(_, sender)| sender.burst > burst);
        heavy.sort_unstable_by_key(|(source, sender)| (Reverse(sender.weight()), *source));
        let outliers = heavy.iter().map(|(source, sender)| Outlier {
            source: (*source).into(),
            packets: sender.packets,
            peak: sender.peak.per_second,
        });
        let newcomers = u64::from(crowd.newcomers.per_second) * sampling;
        Advice {
            service,
            rule: service.name(),
            sources: all.len(),
            one_packet_sources: all.iter().filter(|(_, sender)| sender.packets == 1).count(),
            peaks: Spread::of(all.iter().map(|(_, sender)| sender.peak.per_second.into())),
            bursts: Spread::of(all.iter().map(|(_, sender)| sender.burst)),
            ordinary_together: together,
            newcomers,
            rate: crowd.rate,
            burst,
            total,
            new_sources: limits::new_sources(newcomers),
            outliers: outliers.collect(),
        }
    }
}

impl Crowd {
    fn has_outlier(&self, sender: &Sender) -> bool {
        sender.packets > 0 && sender.peak.per_second > self.ordinary_peak
    }
}

impl Sender {
    fn spend(&mut self, at: Moment, rate: u64, reply: bool) {
        let (now, token) = (u128::from(at.0) * u128::from(rate), u128::from(SECOND));
        self.full_at = self.full_at.max(now) + token;
        if !reply {
            self.burst = self.burst.max((self.full_at - now).div_ceil(token) as u64);
        }
    }
}
