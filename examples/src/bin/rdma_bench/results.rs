//! The figures of one case.

use serde::Serialize;
use std::time::Duration;

#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Figures {
    Bandwidth {
        peak_bytes_per_second: f64,
        average_bytes_per_second: f64,
        messages_per_second: f64,
    },
    Latency {
        min_us: f64,
        max_us: f64,
        median_us: f64,
        mean_us: f64,
        stdev_us: f64,
        p99_us: f64,
        p99_9_us: f64,
    },
}

impl Figures {
    /// From rates in messages a second.
    pub fn bandwidth(size: usize, average: f64, peak: f64) -> Self {
        Self::Bandwidth {
            peak_bytes_per_second: peak * size as f64,
            average_bytes_per_second: average * size as f64,
            messages_per_second: average,
        }
    }

    /// From at least one sample. None is discarded, and percentiles are by nearest rank.
    pub fn latency(mut samples: Vec<Duration>) -> Self {
        samples.sort_unstable();
        let micros = |time: &Duration| time.as_nanos() as f64 / 1000.0;
        let count = samples.len();
        let permille = |rank: usize| micros(&samples[(count * rank).div_ceil(1000).max(1) - 1]);
        let mean = samples.iter().map(micros).sum::<f64>() / count as f64;
        let squares: f64 = samples
            .iter()
            .map(|time| (micros(time) - mean).powi(2))
            .sum();
        Self::Latency {
            min_us: permille(0),
            max_us: permille(1000),
            median_us: permille(500),
            mean_us: mean,
            stdev_us: (squares / count as f64).sqrt(),
            p99_us: permille(990),
            p99_9_us: permille(999),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let samples = (1..=2000).rev().map(Duration::from_micros).collect();
        let expected = Figures::Latency {
            min_us: 1.0,
            max_us: 2000.0,
            median_us: 1000.0,
            mean_us: 1000.5,
            stdev_us: ((2000.0_f64.powi(2) - 1.0) / 12.0).sqrt(),
            p99_us: 1980.0,
            p99_9_us: 1998.0,
        };
        assert_eq!(Figures::latency(samples), expected);
    }
}
