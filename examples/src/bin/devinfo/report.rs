//! All that is known of one device, as text or as JSON.

use rdma::{GidEntry, GidType, PciAddress, Port, PortCounters, Result};
use serde_json::{Value, json};
use std::net::Ipv6Addr;

use crate::fields::{self, Fields};
use crate::problems;

const TAB_WIDTH: usize = 8;

pub struct Report {
    name: String,
    fields: Fields,
    ports: Vec<PortReport>,
    pub problems: Vec<String>,
}

struct PortReport {
    number: u8,
    fields: Fields,
    gids: Vec<GidEntry>,
    counters: PortCounters,
}

impl Report {
    pub fn new(name: &str, only_port: Option<u8>, near: Option<PciAddress>) -> Result<Self> {
        let port = Port::open(name)?;
        let device = port.device();
        let named = name.trim().ends_with(&format!(":{}", port.number()));
        let ports = match only_port.or(named.then_some(port.number())) {
            Some(number) => vec![device.port(number)?],
            None => device.ports().collect(),
        };
        let problems = ports
            .iter()
            .filter_map(problems::of_port)
            .chain(problems::locked_memory(device));
        Ok(Self {
            name: device.name().into(),
            fields: fields::of_device(device, near)?,
            problems: problems
                .map(|problem| format!("{}: {problem}", device.name()))
                .collect(),
            ports: ports.iter().map(PortReport::new).collect::<Result<_>>()?,
        })
    }

    pub fn to_text(&self, verbose: bool) -> String {
        let mut text = format!("hca_id:\t{}\n", self.name) + &lines(&self.fields, 1, verbose);
        for port in &self.ports {
            text += &format!("\t\tport:\t{}\n", port.number);
            text += &lines(&port.fields, 3, verbose);
            for entry in port.gids.iter().filter(|_| verbose) {
                text += &line(3, &format!("GID[{:3}]", entry.index()), &gid_text(entry));
            }
            for (name, value) in port.counters.iter().filter(|_| verbose) {
                text += &line(3, &format!("counter[{name}]"), &value.to_string());
            }
        }
        text
    }

    pub fn to_json(&self) -> Value {
        let mut device = object(&self.fields);
        device["hca_id"] = json!(self.name);
        device["ports"] = self.ports.iter().map(PortReport::to_json).collect();
        device
    }
}

impl PortReport {
    fn new(port: &Port) -> Result<Self> {
        let fields = fields::of_port(&port.attributes()?);
        Ok(Self {
            number: port.number(),
            fields,
            gids: port.gids()?,
            counters: port.counters()?,
        })
    }

    fn to_json(&self) -> Value {
        let gid = |entry: &GidEntry| {
            json!({
                "index": entry.index(),
                "gid": entry.gid().to_string(),
                "type": gid_type(entry),
                "interface": entry.interface(),
                "link_mtu": entry.link_mtu().map(|mtu| mtu.bytes()),
            })
        };
        let mut port = object(&self.fields);
        port["port"] = json!(self.number);
        port["gids"] = self.gids.iter().map(gid).collect();
        port["counters"] = self.counters.iter().collect();
        port
    }
}

fn object(fields: &Fields) -> Value {
    let all = fields.brief.iter().chain(&fields.verbose);
    all.map(|field| (field.name, field.json.clone())).collect()
}

fn lines(fields: &Fields, indent: usize, verbose: bool) -> String {
    let shown = fields
        .brief
        .iter()
        .chain(fields.verbose.iter().filter(|_| verbose));
    shown
        .map(|field| line(indent, field.name, &field.text))
        .collect()
}

/// A device's values start at the fifth tab stop, and a port's at the sixth.
fn line(indent: usize, name: &str, value: &str) -> String {
    let stop: usize = if indent == 1 { 5 } else { 6 };
    let gap = stop
        .saturating_sub(indent + (name.len() + 1) / TAB_WIDTH)
        .max(1);
    format!(
        "{}{name}:{}{value}\n",
        "\t".repeat(indent),
        "\t".repeat(gap)
    )
}

fn gid_type(entry: &GidEntry) -> &'static str {
    match entry.gid_type() {
        GidType::RoceV1 => "RoCE v1",
        GidType::RoceV2 => "RoCE v2",
        _ => "InfiniBand",
    }
}

/// Only a RoCE v2 GID is an IP address, and is abbreviated as one.
fn gid_text(entry: &GidEntry) -> String {
    let groups = Ipv6Addr::from(entry.gid().to_bytes()).segments();
    let in_full = groups.map(|group| format!("{group:04x}")).join(":");
    match entry.gid_type() {
        GidType::RoceV2 => format!("{}, {}", entry.gid(), gid_type(entry)),
        GidType::RoceV1 => format!("{in_full}, {}", gid_type(entry)),
        _ => in_full,
    }
}
