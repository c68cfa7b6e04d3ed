//! The metrics: their names, meanings and values.

use std::{fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, prometheus_text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};
use ratelimit_api::report::{InterfaceState, Status};
use ratelimit_dataplane::kernel::Counter;
use ratelimit_policy::model::ListedRule;

use super::series::{Series, Sum};

/// The same data that `stats` and `status` show.
#[derive(Debug)]
pub struct Snapshot {
    pub counters: Vec<Counter>,
    /// By rule, with `None` for denied and banned sources.
    pub established_drops: Vec<(Option<Arc<str>>, u64)>,
    pub status: Status,
    pub rules: Vec<ListedRule>,
}

impl Snapshot {
    pub(super) fn encode(self) -> Result<String, fmt::Error> {
        let (mut registry, mut text) = (Registry::with_prefix("ratelimit"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }

    fn encode_counters(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let all = Series::all(self);
        let mut family = |name, help, overlaps, value: fn(&Sum) -> u64| {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            all.iter().filter(|(series, _)| series.overlaps() == overlaps).try_for_each(
                |(series, sum)| {
                    ConstCounter::new(value(sum)).encode(family.encode_family(&series.labels())?)
                },
            )
        };
        family("packets", "Packets since the filter was attached.", false, |it| it.packets)?;
        family("bytes", "Bytes of those packets.", false, |it| it.bytes)?;
        let help = "Dropped packets that a dry rule would have dropped as well.";
        family("overlapping_packets", help, true, |it| it.packets)
    }

    fn encode_established_drops(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "A lower bound on the drops that hit established TCP connections.";
        let mut family =
            encoder.encode_descriptor("established_drops", help, None, MetricType::Counter)?;
        self.rules.iter().map(|rule| Some(&*rule.name)).chain([None]).try_for_each(|rule| {
            let found = self.established_drops.iter().find(|(of, _)| of.as_deref() == rule);
            let labels = [("rule", rule.unwrap_or(""))];
            ConstCounter::new(found.map_or(0, |it| it.1)).encode(family.encode_family(&labels)?)
        })
    }

    fn encode_gauges(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let Status { daemon, interfaces, table, floods, warnings, .. } = &self.status;
        let mut labelled = |name, help, label, values: Vec<(&str, bool)>| {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            values.into_iter().try_for_each(|(text, value)| {
                ConstGauge::new(i64::from(value)).encode(family.encode_family(&[(label, text)])?)
            })
        };
        let attached =
            interfaces.iter().map(|it| (&*it.name, it.state == InterfaceState::Attached));
        let help = "Whether the filter is at work on the interface.";
        labelled("attached", help, "interface", attached.collect())?;
        let flooded = |name: &str| floods.iter().any(|flood| flood.rule == name);
        let floods = self.rules.iter().map(|rule| (&*rule.name, flooded(&rule.name)));
        let help = "Whether the rule is over its budget of new sources.";
        labelled("flood", help, "rule", floods.collect())?;
        let (Some(daemon), Some(table)) = (daemon, table) else { return Ok(()) };
        labelled("build_info", "The daemon's version.", "version", vec![(&daemon.version, true)])?;

        let gauges = [
            ("sources", "Records in the table of sources.", table.sources),
            ("max_sources", "Room in that table.", table.max_sources),
            (
                "probation_sources",
                "Records of new sources that are not yet in the main table.",
                table.probation,
            ),
            ("bans", "Automatic bans in force.", table.bans),
            ("dry_run", "Whether drops are only counted.", daemon.dry_run.into()),
            ("restricting", "Whether the policy has anything that drops.", daemon.restricts.into()),
            ("warnings", "Warnings that the status command shows.", warnings.len() as u64),
            ("uptime_seconds", "How long the daemon has run.", daemon.uptime_seconds),
        ];
        gauges.into_iter().try_for_each(|(name, help, value)| {
            let family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            ConstGauge::new(value.cast_signed()).encode(family)
        })
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.encode_counters(&mut encoder)?;
        self.encode_established_drops(&mut encoder)?;
        self.encode_gauges(&mut encoder)
    }
}
