//! Device names, such as `sim:mlx5,link=ib`, and the devices that they describe.

use crate::Error;
use crate::engine::{Nic, Port, Reach, Roce};
use crate::families::FAMILIES;
use crate::frontend::{FrontEnd, Link, Options};
use crate::memory::{Account, Bus};
use crate::wire::srd::MAX_MESSAGE_BYTES;
use rdma_sys::abi::mtu;
use std::net::{IpAddr, Ipv4Addr};

/// What RoCE adds to a payload, as the kernel counts it when it derives a port's MTU. Our
/// packets for EFA add no more.
const ROCE_OVERHEAD: u32 = 96;

/// What follows `sim:`.
fn after_prefix(name: &str) -> Option<&str> {
    let (prefix, rest) = name.split_once(':').unwrap_or((name, ""));
    prefix.trim().eq_ignore_ascii_case("sim").then_some(rest)
}

/// The names of the devices that test suites cover.
pub fn variants() -> Vec<&'static str> {
    FAMILIES
        .iter()
        .flat_map(|family| family.variants)
        .copied()
        .collect()
}

/// A number of bytes. Every unit is a power of 1,024, as for `ulimit`.
fn size(text: &str) -> Option<u64> {
    parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .ok()
}

/// The address that the device with this LID has unless it is given one.
pub(crate) fn address_of_lid(lid: u16) -> IpAddr {
    let [high, low] = lid.to_be_bytes();
    Ipv4Addr::new(127, 88, high, low).into()
}

/// A device that has been asked for, and has no place on a network yet.
pub(crate) struct Blueprint {
    /// In lower case, without spaces.
    pub name: String,
    /// The same for all orders of the options.
    pub identity: Vec<String>,
    pub link: Link,
    pub address: Option<IpAddr>,
    /// The most bytes that a packet carries, before that is rounded down to an MTU.
    payload: u32,
    roce: Roce,
    requires_grh: bool,
    prefix: u8,
    memlock: Option<usize>,
    front: Box<dyn FrontEnd>,
}

impl Blueprint {
    pub fn parse(name: &str) -> Result<Self, Error> {
        let rest = after_prefix(name).unwrap_or_default();
        let (family, options) = rest.split_once(',').unwrap_or((rest, ""));
        let family = FAMILIES
            .iter()
            .find(|known| family.trim().eq_ignore_ascii_case(known.name));
        let family = family.ok_or_else(|| {
            let known: Vec<_> = FAMILIES
                .iter()
                .map(|known| format!("sim:{}", known.name))
                .collect();
            Error::UnknownFamily {
                name: name.to_owned(),
                known: known.join(", "),
            }
        })?;
        let mut options = Options::parse(options);
        let mut identity = [vec![format!("sim:{}", family.name)], options.spelled()].concat();
        let name = identity.join(",");
        identity.sort();

        let links = [
            ("ethernet", Link::Ethernet),
            ("eth", Link::Ethernet),
            ("roce", Link::Ethernet),
            ("ib", Link::InfiniBand),
            ("infiniband", Link::InfiniBand),
        ];
        let link = match family.link {
            Some(link) => link,
            None => options.choice("link", &links)?.unwrap_or(Link::Ethernet),
        };
        let overhead = match link {
            Link::InfiniBand => 0,
            Link::Ethernet | Link::Efa => ROCE_OVERHEAD,
        };
        let expected = format!("the link's MTU in bytes, at least {}", 256 + overhead);
        let payload = options.with("mtu", &expected, |text| {
            let payload = u32::try_from(size(text)?).ok()?.checked_sub(overhead)?;
            (payload >= 256).then_some(payload.min(MAX_MESSAGE_BYTES))
        })?;
        let expected = match link {
            Link::Ethernet | Link::Efa => "one host's IPv4 or IPv6 address",
            Link::InfiniBand => "an IP address whose last 16 bits, the LID, are from 1 to 49151",
        };
        let address = options.with("address", expected, |text| {
            let address = text.parse::<IpAddr>().ok()?.to_canonical();
            let has_lid = Port::UNICAST_LIDS.contains(&Port::lid_at(address));
            (Port::is_unicast(address) && (link != Link::InfiniBand || has_lid)).then_some(address)
        })?;
        let versions = [("both", Roce::Both), ("v1", Roce::V1), ("v2", Roce::V2)];
        let (mut roce, mut requires_grh, mut prefix) = (None, None, None);
        if link != Link::Efa {
            roce = options.choice("roce", &versions)?;
            requires_grh = options.choice("grh", &[("optional", false), ("required", true)])?;
            prefix = options.with("prefix", "a prefix length from 0 to 128", |text| {
                text.parse().ok().filter(|bits| *bits <= 128)
            })?;
        }
        let misplaced = match link {
            Link::Ethernet | Link::Efa => requires_grh.map(|_| ("ethernet", "ib with grh")),
            Link::InfiniBand => (roce.is_some() || prefix.is_some())
                .then_some(("ib", "ethernet with roce or prefix")),
        };
        if let Some((value, expected)) = misplaced {
            return Err(Options::refuse("link", value, expected));
        }
        let memlock = options.with(
            "memlock",
            "a size such as 65536, 8M or 1GiB, or unlimited",
            |text| match text {
                "unlimited" => Some(usize::MAX),
                bytes => size(bytes)?.try_into().ok(),
            },
        )?;
        let front = (family.build)(&mut options, link)?;
        options.finish()?;
        Ok(Self {
            name,
            identity,
            link,
            address,
            payload: payload.unwrap_or(MAX_MESSAGE_BYTES),
            roce: roce.unwrap_or(Roce::Both),
            requires_grh: requires_grh.unwrap_or(false),
            prefix: prefix.unwrap_or(0),
            memlock,
            front,
        })
    }

    pub fn build(self, home: IpAddr, reach: Reach, random: &mut fastrand::Rng) -> Nic {
        let account = match (self.memlock, reach) {
            (Some(limit), _) => Account::with_limit(limit),
            (None, Reach::Fabric) => Account::with_limit(usize::MAX),
            (None, _) => Account::Process,
        };
        let port = Port {
            link: self.link,
            reach,
            up: true,
            mtu: (mtu::MTU_256..=mtu::MTU_4096)
                .rfind(|code| 128 << code <= self.payload)
                .unwrap_or(mtu::MTU_256),
            max_datagram: self.payload,
            home,
            roce: self.roce,
            requires_grh: self.requires_grh,
            prefix: self.prefix,
            gid_slots: self.front.model().limits.gid_table_length as usize,
            addresses: vec![Some(home)],
        };
        Nic::new(self.front, port, Bus::new(account), random)
    }
}
