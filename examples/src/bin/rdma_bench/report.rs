//! Prints the figures in perftest's tables, or as JSON.

use anyhow::Result;
use rdma::{LocalAddress, mtu::PathMtu};
use rdma_examples::output::say;
use serde_json::{Value, json};

use crate::plan::{Case, Plan, Test};
use crate::results::Figures;

const RULE_WIDTH: usize = 87;
const LATENCY_COLUMNS: [&str; 7] = [
    "t_min[usec]",
    "t_max[usec]",
    "t_typical[usec]",
    "t_avg[usec]",
    "t_stdev[usec]",
    "99% percentile[usec]",
    "99.9% percentile[usec]",
];

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Give bandwidth in Gb/sec (10^9 bits) instead of MB/sec (2^20 bytes, as in perftest)
    #[arg(long = "report_gbits", alias = "report-gbits")]
    report_gbits: bool,
    /// Print one JSON object instead of the tables
    #[arg(long)]
    json: bool,
}

pub struct Report {
    format: Format,
    /// Each setting's label, its JSON key and its value.
    settings: Vec<(&'static str, &'static str, Value)>,
    rows: Vec<Value>,
    open_table: Option<Test>,
}

impl Report {
    pub fn new(format: Format, plan: &Plan, local: &LocalAddress, mtu: PathMtu) -> Self {
        let device = local.port().device().info();
        let settings = vec![
            ("Device", "device", json!(device.name())),
            ("Software NIC", "software_nic", json!(device.is_software())),
            ("Connection type", "connection", json!(plan.connection)),
            ("Number of qps", "queue_pairs", json!(plan.queue_pairs)),
            ("Bidirectional", "bidirectional", json!(plan.bidirectional)),
            ("rdma_cm QPs", "rdma_cm", json!(plan.rdma_cm)),
            ("Traffic class", "tclass", json!(plan.tclass)),
            ("TX depth", "tx_depth", json!(plan.tx_depth)),
            ("RX depth", "rx_depth", json!(plan.rx_depth)),
            ("Post list", "post_list", json!(plan.post_list)),
            ("CQ Moderation", "cq_mod", json!(plan.signal_interval())),
            ("Mtu", "mtu", json!(mtu.bytes())),
            ("GID index", "gid_index", json!(local.gid_entry().index())),
            ("Max inline data", "inline_size", json!(plan.inline_size)),
        ];
        Self {
            format,
            settings,
            rows: Vec::new(),
            open_table: None,
        }
    }

    pub fn add(&mut self, case: Case, iterations: u64, figures: Figures) -> Result<()> {
        if self.format.json {
            let mut row = json!(figures);
            row["test"] = json!(case.test);
            row["bytes"] = json!(case.size);
            row["iterations"] = json!(iterations);
            self.rows.push(row);
            return Ok(());
        }
        let mut cells = vec![
            ("#bytes    ".into(), case.size.to_string()),
            ("#iterations".into(), iterations.to_string()),
        ];
        cells.extend(self.cells(figures));
        let (mut heading, mut row) = (String::new(), String::new());
        for (title, text) in cells {
            heading += &format!(" {title}   ");
            row += &format!(" {text:width$}   ", width = title.len());
        }
        if self.open_table.is_none() {
            rule()?;
            for (label, _, value) in &self.settings {
                say(format!(
                    " {label:16}: {}",
                    value.as_str().unwrap_or(&value.to_string())
                ))?;
            }
        }
        if self.open_table.replace(case.test) != Some(case.test) {
            rule()?;
            say(format!(" {}\n{}", case.test, heading.trim_end()))?;
        }
        Ok(say(row.trim_end())?)
    }

    /// Each column's title and text.
    fn cells(&self, figures: Figures) -> Vec<(String, String)> {
        match figures {
            Figures::Bandwidth {
                peak_bytes_per_second,
                average_bytes_per_second,
                messages_per_second,
            } => {
                let (unit, bytes) = match self.format.report_gbits {
                    true => ("Gb/sec", 1e9 / 8.0),
                    false => ("MB/sec", f64::from(1 << 20)),
                };
                vec![
                    (
                        format!("BW peak[{unit}]"),
                        format!("{:.2}", peak_bytes_per_second / bytes),
                    ),
                    (
                        format!("BW average[{unit}]"),
                        format!("{:.2}", average_bytes_per_second / bytes),
                    ),
                    (
                        "MsgRate[Mpps]".into(),
                        format!("{:.6}", messages_per_second / 1e6),
                    ),
                ]
            }
            Figures::Latency {
                min_us,
                max_us,
                median_us,
                mean_us,
                stdev_us,
                p99_us,
                p99_9_us,
            } => {
                let times = [
                    min_us, max_us, median_us, mean_us, stdev_us, p99_us, p99_9_us,
                ];
                let cells = LATENCY_COLUMNS.into_iter().zip(times);
                cells
                    .map(|(title, time)| (title.into(), format!("{time:.2}")))
                    .collect()
            }
        }
    }

    /// The server has added no figures, and prints nothing.
    pub fn finish(self) -> Result<()> {
        if self.open_table.is_some() {
            rule()?;
        }
        if !self.rows.is_empty() {
            let mut all: Value = self
                .settings
                .into_iter()
                .map(|(_, key, value)| (key, value))
                .collect();
            all["results"] = self.rows.into();
            say(format!("{all:#}"))?;
        }
        Ok(())
    }
}

fn rule() -> Result<()> {
    Ok(say("-".repeat(RULE_WIDTH))?)
}
