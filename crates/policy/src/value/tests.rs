use std::{fmt::Display, num::NonZeroU64, str::FromStr, time::Duration};

use proptest::prelude::*;
use ratelimit_testing::{assert_refused, parsed, seeded};

use super::*;

#[test]
fn rates_in_every_spelling() {
    for (text, count, millis, shown) in [
        ("1000", 1000, 1000, "1000/s"),
        ("1000pps", 1000, 1000, "1000/s"),
        (" 1_000 / sec ", 1000, 1000, "1000/s"),
        ("50k/s", 50_000, 1000, "50000/s"),
        ("1.5k/s", 1500, 1000, "1500/s"),
        ("2 Mpps", 2_000_000, 1000, "2000000/s"),
        ("100M/s", 100_000_000, 1000, "100000000/s"),
        ("30/min", 30, 60_000, "30/min"),
        ("30/m", 30, 60_000, "30/min"),
        ("1/Hour", 1, 3_600_000, "1/hour"),
        ("100/10s", 100, 10_000, "100/10s"),
        ("5/100ms", 5, 100, "5/100ms"),
        ("1/30d", 1, 2_592_000_000, "1/30day"),
        ("0.5/s", 1, 2000, "1/2s"),
        ("2.5/s", 3, 1200, "2.5/s"),
    ] {
        let rate: Rate = parsed(text);
        assert_eq!(
            (rate.count.get(), rate.period),
            (count, Duration::from_millis(millis)),
            "{text}"
        );
        assert_eq!(rate.to_string(), shown);
    }
    assert_eq!(parsed::<Rate>("0.3/s").to_string(), "0.3/s");
}

#[test]
fn bad_rates_name_their_cause() {
    for text in ["", "fast", "-1", "1,000", "10mbit", "5m", "1/0s", "1pps/s", "1/", "1e3", "1..2"] {
        assert_refused(text.parse::<Rate>(), &["not a rate", "1000/s"]);
    }
    assert_refused("0/s".parse::<Rate>(), &["zero", "deny"]);
    assert_refused("100000001".parse::<Rate>(), &["100M/s"]);
    assert_refused("1/31d".parse::<Rate>(), &["30 days"]);
    assert_refused("1/999us".parse::<Rate>(), &["1ms"]);
    assert_refused("1001G/day".parse::<Rate>(), &["10^12"]);
}

#[test]
fn bits_are_not_bytes() {
    for text in ["10mbit", "10Mbps", "10mbps", "10Mbit/s", "10 Mb/s", "1.25MB/s", "1250kBps"] {
        let bandwidth: Bandwidth = parsed(text);
        assert_eq!((bandwidth.0.get(), &*bandwidth.to_string()), (1_250_000, "10Mbit/s"), "{text}");
    }
    for (text, bytes) in [("2MiB/s", 2 << 20), ("8bit", 1), ("1Tbit/s", 125_000_000_000)] {
        assert_eq!(parsed::<Bandwidth>(text).0.get(), bytes);
    }
    for (text, bytes) in [("1500", 1500), ("64KB", 64_000), ("64KiB", 65_536), ("8Kb", 1000)] {
        assert_eq!(parsed::<ByteSize>(text).0.get(), bytes);
    }
    for text in ["10mb/s", "10mb", "10MBPS"] {
        assert_refused(text.parse::<Bandwidth>(), &["bits or bytes"]);
    }
    for text in ["1000", "10M", "10MB/min", "10é"] {
        assert_refused(text.parse::<Bandwidth>(), &["not a bandwidth"]);
    }
    for text in ["7bit", "1.001Tbit"] {
        assert_refused(text.parse::<Bandwidth>(), &["8bit/s to 1Tbit/s"]);
    }
    assert_refused("1Mbps".parse::<ByteSize>(), &["not a size"]);
}

#[test]
fn bursts_are_whole_and_bounded() {
    assert_eq!(parsed::<Burst>("1.5k").0.get(), 1500);
    assert_eq!(parsed::<Burst>("1000G").0.get(), 1_000_000_000_000);
    for text in ["0", "1.5", "1000000000001", "10/s"] {
        assert_refused(text.parse::<Burst>(), &["1 to 10^12"]);
    }
}

#[test]
fn sources_have_one_form() {
    for (text, shown) in [
        ("203.0.113.7/32", "203.0.113.7"),
        ("203.0.113.7/24", "203.0.113.0/24"),
        ("203.0.113.7/255.255.255.0", "203.0.113.0/24"),
        ("0.0.0.0/0", "0.0.0.0/0"),
        ("2001:DB8:0::1/48", "2001:db8::/48"),
        ("::ffff:203.0.113.7", "203.0.113.7"),
        ("::ffff:203.0.113.7/120", "203.0.113.0/24"),
        ("::ffff:0:0/96", "::ffff:0.0.0.0/96"),
    ] {
        assert_eq!(parsed::<Source>(text).to_string(), shown);
    }
    for (text, cause) in [
        ("010.0.0.1", "leading zero"),
        ("10.0.0.010/24", "leading zero"),
        ("10.0.0.0/08", "leading zero"),
        ("10.0.0.0/33", "prefix length"),
        ("10.0.0.0/+8", "prefix length"),
        ("10.0.0.110.0.0.2", "run together"),
        ("10.0.0.1:80", "port"),
        ("203.0.113.0/2", "write 192.0.0.0/2"),
        ("2001:db8::/4", "cut off"),
        ("example.org", "write it like"),
    ] {
        assert_refused(text.parse::<Source>(), &[cause]);
    }
}

#[test]
fn times_need_a_clear_unit() {
    assert_eq!(parsed::<Span>("1h 30m").0, Duration::from_mins(90));
    assert_eq!(parsed::<Span>("10years").0, 10 * Span::YEAR);
    for (text, cause) in
        [("90", "90s"), ("0s", "above zero"), ("11y", "10 years"), ("5M", "months")]
    {
        assert_refused(text.parse::<Span>(), &[cause]);
    }
    assert_refused("18446744073709551615s 1000ms".parse::<Span>(), &["10 years"]);
    assert_refused("1 30m".parse::<Span>(), &["not a time"]);
}

#[test]
fn names_are_short_plain_text() {
    assert_eq!(&*parsed::<Tag>("f2b \"é\""), "f2b \"é\"");
    assert!("x".repeat(64).parse::<RuleName>().is_ok());
    for text in ["", " ", "a\nb", "\x1b[2J", &"é".repeat(33)] {
        let message = text.parse::<RuleName>().unwrap_err().to_string();
        assert!(message.contains("1 to 64 bytes") && !message.contains(char::is_control));
    }
}

#[test]
fn a_wrong_word_lists_the_right_ones() {
    assert_eq!(parsed::<Algorithm>("Sliding_Window").to_string(), "sliding-window");
    assert_refused("gcra".parse::<Algorithm>(), &["token-bucket, leaky-bucket"]);
}

/// Whatever parses prints as text that parses to the same value.
fn survives_printing<T: FromStr + Display + PartialEq>(text: &str) -> bool {
    text.parse::<T>().map_or(true, |value| value.to_string().parse().ok() == Some(value))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_is_refused_or_survives_printing(
        texts in prop::collection::vec(prop_oneof![
            "[0-9]{1,8}(\\.[0-9]{1,10})?[kMG]?(pps|/[0-9]{0,4}(ns|us|ms|s|min|h|d))?",
            "[0-9]{1,40}(\\.[0-9]{1,4})? ?([kKmMGT]i?)?(b|B|bit|bps|s|ms|y|d)?(/s)?",
            "(::ffff:)?([0-9]{1,2}\\.){3}[0-9]{1,3}(/[0-9]{1,3})?",
            "[0-9:./a-fkMé -]{0,12}",
        ], 10)
    ) {
        for text in &texts {
            prop_assert!(survives_printing::<Rate>(text), "{text}");
            prop_assert!(survives_printing::<Burst>(text), "{text}");
            prop_assert!(survives_printing::<Bandwidth>(text), "{text}");
            prop_assert!(survives_printing::<ByteSize>(text), "{text}");
            prop_assert!(survives_printing::<Span>(text), "{text}");
            prop_assert!(survives_printing::<Source>(text), "{text}");
            prop_assert!(survives_printing::<Ports>(text), "{text}");
        }
    }

    #[test]
    fn a_fractional_rate_is_right_to_the_nanosecond(thousandths in 1..100_000_000u64) {
        let rate: Rate = parsed(&format!("{}.{:03}/s", thousandths / 1000, thousandths % 1000));
        prop_assert_eq!(rate.count, NonZeroU64::new(thousandths.div_ceil(1000)).unwrap());
        let exact = u128::from(rate.count.get()) * 1_000_000_000_000 / u128::from(thousandths);
        prop_assert_eq!(rate.period.as_nanos(), exact);
    }
}
