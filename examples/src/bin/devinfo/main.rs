//! Describes RDMA devices as `ibv_devinfo` does, and says what would stop RDMA from working.
#![forbid(unsafe_code)]

mod fields;
mod problems;
mod report;

use anyhow::{Result, ensure};
use clap::Parser;
use rdma::{Device, PciAddress};
use rdma_examples::output::note;
use rdma_examples::output::{self, say};
use rdma_examples::parse;
use report::Report;
use serde_json::{Value, json};
use std::process::ExitCode;

/// Describes RDMA devices, and says what would stop them from working.
///
/// It fails if there is no device, or one cannot be opened. Other problems are only reported.
#[derive(Parser)]
#[command(name = "devinfo", version)]
struct Args {
    /// The RDMA device, as mlx5_0 or mlx5_0:PORT, or sim:mlx5, sim:mlx4 or sim:hns [default: all of the machine's]
    #[arg(short = 'd', long, value_name = "DEVICE")]
    ib_dev: Option<String>,
    /// The device's port [default: all]
    #[arg(short, long, value_name = "PORT", value_parser = parse::number::<u8, 1, 255>)]
    ib_port: Option<u8>,
    /// Print only the devices' names
    #[arg(short, long)]
    list: bool,
    /// Print each card's distance from this PCI device, such as a GPU
    #[arg(long, value_name = "PCI_ADDRESS")]
    near: Option<PciAddress>,
    /// Print the limits, the GIDs and the counters too
    #[arg(short, long)]
    verbose: bool,
    /// Print everything as JSON: {"devices": [...], "problems": [...]}
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    let args = Args::parse();
    output::exit_code(if args.list {
        list(&args)
    } else {
        describe(&args)
    })
}

fn listed_names() -> Result<Vec<String>> {
    Ok(Device::list()?
        .iter()
        .map(|device| device.name().into())
        .collect())
}

fn list(args: &Args) -> Result<()> {
    let names = listed_names()?;
    if args.json {
        return Ok(say(json!(names))?);
    }
    let plural = if names.len() == 1 { "" } else { "s" };
    let lines: String = names.iter().map(|name| format!("\t{name}\n")).collect();
    Ok(say(format!("{} HCA{plural} found:\n{lines}", names.len()))?)
}

fn describe(args: &Args) -> Result<()> {
    let names = match &args.ib_dev {
        Some(name) => vec![name.clone()],
        None => listed_names()?,
    };
    let (mut reports, mut failures) = (Vec::new(), Vec::new());
    if names.is_empty() {
        failures.push(problems::no_device());
    }
    for name in names {
        match Report::new(&name, args.ib_port, args.near) {
            Ok(report) => reports.push(report),
            Err(error) => failures.push(error.to_string()),
        }
    }
    let warnings = reports.iter().flat_map(|report| &report.problems);

    if args.json {
        let devices: Vec<Value> = reports.iter().map(Report::to_json).collect();
        let problems: Vec<_> = failures.iter().chain(warnings).collect();
        say(format!(
            "{:#}",
            json!({ "devices": devices, "problems": problems })
        ))?;
    } else {
        for report in &reports {
            say(report.to_text(args.verbose))?;
        }
        warnings.for_each(|warning| note(format_args!("warning: {warning}")));
    }
    ensure!(failures.is_empty(), failures.join("\nerror: "));
    Ok(())
}
