//! What one queue pair must know of another.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use rdma_providers::driver::Transport as Kind;
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::caps::DEFAULT_Q_KEY;
use crate::device::address::{Gid, PortAddress, RemotePort, RoceVersions};
use crate::types::encoding::{Envelope, serde_by_encoding, write_text};
use crate::types::error::{Error, Result, check_number, check_range};
use crate::types::mtu::{Mtu, Negotiated, PathMtu};
use crate::types::transport::{Addressed, Reliable, Transport, name_of};

pub(super) const MAX_PSN: u32 = (1 << 24) - 1;

/// What a peer needs in order to reach a queue pair: its port, its number, its first PSN, and the
/// MTU, read depth and kinds of packet that it offers. Exchange endpoints by any means, as bytes or as text.
///
/// ```
/// use rdma::mtu::PathMtu;
/// use rdma::transport::Rc;
/// use rdma::{Endpoint, PortAddress};
///
/// // A peer that is written in C.
/// let port = PortAddress::new(0, Some("10.0.0.7".parse()?));
/// let peer = Endpoint::<Rc>::from_parts(port, 0x11, 0x5a5a5a, PathMtu::Mtu1024)?;
/// assert_eq!(peer.to_string().parse::<Endpoint<Rc>>()?, peer);
/// # Ok::<(), rdma::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Endpoint<T: Transport, M: Mtu = Negotiated> {
    pub(crate) description: Description,
    marker: PhantomData<(T, M)>,
}

/// An [`Endpoint`] without its types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Description {
    pub port: RemotePort,
    pub number: u32,
    pub psn: u32,
    pub mtu: PathMtu,
    /// It will use this MTU, whatever its peer offers.
    pub mtu_is_fixed: bool,
    pub read_depth: u8,
    pub q_key: u32,
    /// It may not be this library's, so nothing can be assumed of what it allows.
    pub is_foreign: bool,
}

const ENVELOPE: Envelope = Envelope {
    what: "an endpoint",
    tag: *b"ep",
    version: 2,
};
/// It lacks the last field.
const VERSION_1: Envelope = Envelope {
    version: 1,
    ..ENVELOPE
};
pub(super) const ENCODED_BYTES: usize = 3 + size_of::<Body>();
/// A transport's code is its place here.
const TRANSPORTS: [Kind; 4] = [Kind::Rc, Kind::Uc, Kind::Ud, Kind::Srd];

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Body {
    fields: Fields,
    flags: u8,
}

/// The low bits are [`RoceVersions`].
mod flag {
    pub const NEEDS_GRH: u8 = 1 << 2;
    pub const FOREIGN: u8 = 1 << 3;
    pub const ALL: u8 = (1 << 4) - 1;
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Fields {
    transport: u8,
    mtu: u8,
    mtu_is_fixed: u8,
    read_depth: u8,
    number: U32,
    psn: U32,
    q_key: U32,
    lid: U16,
    gid: [u8; 16],
}

impl Description {
    fn check(&self, transport: Kind) -> Result<()> {
        // EFA, which has no LIDs, counts its queue pairs from 0.
        let may_be_efa = matches!(transport, Kind::Ud | Kind::Srd) && self.port.address.lid() == 0;
        check_number(self.number.max(may_be_efa.into()))?;
        check_range("a PSN", self.psn, 0, MAX_PSN)
    }

    pub(super) fn encode(&self, transport: Kind) -> Vec<u8> {
        let RemotePort {
            address,
            needs_grh,
            versions,
        } = self.port;
        let earlier = TRANSPORTS.iter().take_while(|kind| **kind != transport);
        let fields = Fields {
            transport: earlier.count() as u8,
            mtu: self.mtu.code(),
            mtu_is_fixed: self.mtu_is_fixed.into(),
            read_depth: self.read_depth,
            number: self.number.into(),
            psn: self.psn.into(),
            q_key: self.q_key.into(),
            lid: address.lid().into(),
            gid: address.gid().map_or([0; 16], Gid::to_bytes),
        };
        let flags = versions.bits()
            | (u8::from(needs_grh) * flag::NEEDS_GRH)
            | (u8::from(self.is_foreign) * flag::FOREIGN);
        ENVELOPE.seal(Body { fields, flags }.as_bytes())
    }

    pub(super) fn decode(bytes: &[u8], expected: Kind) -> Result<Self> {
        let Body { fields, flags } = match bytes.get(ENVELOPE.tag.len()) {
            // It does not say whether it came from `from_parts`.
            Some(&version) if version == VERSION_1.version => Body {
                fields: VERSION_1.open(bytes)?,
                flags: flag::FOREIGN,
            },
            _ => ENVELOPE.open(bytes)?,
        };
        let transport = TRANSPORTS.get(usize::from(fields.transport)).copied();
        if transport != Some(expected) {
            let (theirs, ours) = (transport.map_or("unknown", name_of), name_of(expected));
            return Err(ENVELOPE.malformed(format!(
                "the peer's transport is {theirs}, and this end's is {ours} (use the same at both)"
            )));
        }
        if flags & !flag::ALL != 0 {
            return Err(ENVELOPE.malformed(format!("its flags, {flags:#04x}, are not all defined")));
        }
        let mtu = PathMtu::from_code(fields.mtu).filter(|_| fields.mtu_is_fixed <= 1);
        let description = Self {
            port: RemotePort {
                address: PortAddress::new(fields.lid.get(), Some(Gid::from_bytes(fields.gid))),
                needs_grh: flags & flag::NEEDS_GRH != 0,
                versions: RoceVersions::from_bits_truncate(flags),
            },
            number: fields.number.get(),
            psn: fields.psn.get(),
            mtu: mtu.ok_or_else(|| ENVELOPE.malformed("its MTU is not one of the five"))?,
            mtu_is_fixed: fields.mtu_is_fixed == 1,
            read_depth: fields.read_depth,
            q_key: fields.q_key.get(),
            is_foreign: flags & flag::FOREIGN != 0,
        };
        description.check(expected).map(|()| description)
    }

    /// The MTU of a connection to this endpoint. Both ends come to the same answer.
    pub fn agree_on_mtu(&self, local: PathMtu, local_is_fixed: bool) -> Result<PathMtu> {
        let smaller = local.min(self.mtu);
        if local_is_fixed && smaller != local || self.mtu_is_fixed && smaller != self.mtu {
            return Err(Error::MtuMismatch {
                local,
                peer: self.mtu,
            });
        }
        Ok(smaller)
    }
}

impl<T: Transport, M: Mtu> Endpoint<T, M> {
    pub(super) fn of(description: Description) -> Self {
        Self {
            description,
            marker: PhantomData,
        }
    }

    fn checked(description: Description) -> Result<Self> {
        description.check(T::KIND)?;
        if let Some(fixed) = M::FIXED {
            description.agree_on_mtu(fixed, true)?;
        }
        Ok(Self::of(description))
    }

    /// Describes a peer that does not use this library. It does not negotiate, so `mtu` is the one
    /// that it uses. It is taken to serve one READ at a time, and to have the default Q_Key. The
    /// local address alone decides the version of RoCE, and whether packets within an InfiniBand
    /// subnet have a global route header: see [`address_at`](crate::Port::address_at).
    ///
    /// # Errors
    /// The number or the PSN has more than 24 bits, or `mtu` is not the one that `M` fixes.
    pub fn from_parts(address: PortAddress, number: u32, psn: u32, mtu: PathMtu) -> Result<Self> {
        Self::checked(Description {
            port: RemotePort::at(address),
            number,
            psn,
            mtu,
            mtu_is_fixed: true,
            read_depth: 1,
            q_key: DEFAULT_Q_KEY,
            is_foreign: true,
        })
    }

    /// Says how many READs and atomics the peer serves at once.
    #[must_use]
    pub fn with_read_depth(mut self, read_depth: u8) -> Self
    where
        T: Reliable,
    {
        self.description.read_depth = read_depth;
        self
    }

    /// Says which Q_Key the peer accepts.
    #[must_use]
    pub fn with_q_key(mut self, q_key: u32) -> Self
    where
        T: Addressed,
    {
        self.description.q_key = q_key;
        self
    }

    /// Its port.
    pub fn address(&self) -> PortAddress {
        self.description.port.address
    }

    /// Its queue-pair number.
    pub fn number(&self) -> u32 {
        self.description.number
    }

    /// The first packet sequence number that it sends.
    pub fn psn(&self) -> u32 {
        self.description.psn
    }

    /// The path MTU that it offers, or requires.
    pub fn mtu(&self) -> PathMtu {
        self.description.mtu
    }

    /// How many READs and atomics it serves at once.
    pub fn read_depth(&self) -> u8
    where
        T: Reliable,
    {
        self.description.read_depth
    }

    /// The Q_Key that datagrams to it must carry.
    pub fn q_key(&self) -> u32
    where
        T: Addressed,
    {
        self.description.q_key
    }

    /// A versioned encoding, which every later release reads. `to_string` gives it as text.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.description.encode(T::KIND)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    ///
    /// # Errors
    /// The bytes are not an endpoint, it is of another transport, or it cannot use the MTU that `M`
    /// fixes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::checked(Description::decode(bytes, T::KIND)?)
    }
}

impl<T: Transport, M: Mtu> fmt::Debug for Endpoint<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint")
            .field(&T::KIND)
            .field(&self.description)
            .finish()
    }
}

impl<T: Transport, M: Mtu> fmt::Display for Endpoint<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_text(&self.to_bytes(), f)
    }
}

impl<T: Transport, M: Mtu> FromStr for Endpoint<T, M> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_bytes(&ENVELOPE.bytes_of_text(text)?)
    }
}

serde_by_encoding!(Endpoint<T: Transport, M: Mtu>);
