//! The values of one `set` command, and the rule or source that they are for.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    model::{Action, Limit, Limits, Rule, SharedLimit},
    value::{Rate, RuleName, Source},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum Target {
    /// An override, in one rule or in all.
    Source {
        source: Source,
        rule: Option<RuleName>,
    },
    Rule {
        rule: RuleName,
    },
}

impl Target {
    pub fn rule(&self) -> Option<&RuleName> {
        match self {
            Self::Source { rule, .. } => rule.as_ref(),
            Self::Rule { rule } => Some(rule),
        }
    }

    pub fn source(&self) -> Option<Source> {
        match self {
            Self::Source { source, .. } => Some(*source),
            Self::Rule { .. } => None,
        }
    }

    pub fn is_in(&self, rule: &Rule) -> bool {
        rule.action == Action::Limit && self.rule().is_none_or(|name| **name == rule.name)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Source { source, rule: Some(rule) } => write!(f, "{source} in rule {rule}"),
            Self::Source { source, rule: None } => write!(f, "{source} in every rule"),
            Self::Rule { rule } => write!(f, "rule {rule}"),
        }
    }
}

/// Only the values that were given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setting {
    pub limit: Limit,
    pub total: Option<Rate>,
}

/// Builds a `Setting` field by field. In `$value`, each of `$settings` stands for its own value of
/// that field.
macro_rules! each_value {
    (|$($settings:ident),+| $value:expr) => {
        Setting {
            limit: Limit {
                rate: { $(let $settings = $settings.limit.rate;)+ $value },
                burst: { $(let $settings = $settings.limit.burst;)+ $value },
                bandwidth: { $(let $settings = $settings.limit.bandwidth;)+ $value },
                bandwidth_burst: { $(let $settings = $settings.limit.bandwidth_burst;)+ $value },
                algorithm: { $(let $settings = $settings.limit.algorithm;)+ $value },
            },
            total: { $(let $settings = $settings.total;)+ $value },
        }
    };
}

impl Setting {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn applied_to(&self, limits: &Limits) -> Limits {
        let burst = limits.total.and_then(|total| total.burst);
        Limits {
            source: self.limit.over(&limits.source),
            total: self.total.map(|rate| SharedLimit { rate, burst }).or(limits.total),
        }
    }

    pub(crate) fn over(&self, earlier: &Self) -> Self {
        Self { limit: self.limit.over(&earlier.limit), total: self.total.or(earlier.total) }
    }

    /// Without the values that `other` gives too.
    pub(crate) fn without(&self, other: &Self) -> Self {
        let given = self;
        each_value!(|given, other| given.filter(|_| other.is_none()))
    }

    /// Without the values that differ between `before` and `after`.
    pub(crate) fn unchanged_between(&self, before: &Self, after: &Self) -> Self {
        let given = self;
        each_value!(|given, before, after| given.filter(|_| before == after))
    }
}

impl From<Limits> for Setting {
    fn from(limits: Limits) -> Self {
        Self { limit: limits.source, total: limits.total.map(|total| total.rate) }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Limit { rate, burst, bandwidth, bandwidth_burst, algorithm } = self.limit;
        let values = [
            rate.map(|value| format!("rate {value}")),
            burst.map(|value| format!("burst {value}")),
            bandwidth.map(|value| format!("bandwidth {value}")),
            bandwidth_burst.map(|value| format!("bandwidth_burst {value}")),
            algorithm.map(|value| value.to_string()),
            self.total.map(|value| format!("total {value}")),
        ];
        f.pad(&values.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
