//! The handshake's bytes, with no I/O. It is public for fuzzers only, and not part of the API.
//!
//! ```text
//! client                     server
//!    | -- Request ------------> |   the server moves to RTS
//!    | <------------- Accept -- |   the client moves to RTS, and may send
//!    | -- Ready --------------> |   the server may send
//! ```
//!
//! Either end may answer with `Reject` instead. A frame is `TRDM`, the version, its kind, the
//! body's length as two big-endian bytes, then the body. Every version keeps the first five bytes,
//! so that any two releases can tell each other which they speak. After the handshake, an empty
//! frame of kind 5 before the stream's end says that the connection was closed on purpose.

use super::MAX_DATA;
pub use crate::connect::Terms;
use crate::connect::{Introduction, within};
use crate::types::error::{Error, Result};

const MAGIC: &[u8; 4] = b"TRDM";
const VERSION: u8 = 2;
const HEADER_BYTES: usize = 8;
const MAX_ENDPOINT: usize = 512;

const REQUEST: u8 = 1;
const ACCEPT: u8 = 2;
const READY: u8 = 3;
const REJECT: u8 = 4;

/// One step of the exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The client asks for a connection.
    Request(Greeting),
    /// The server is ready to receive.
    Accept(Greeting),
    /// The client is ready to receive.
    Ready,
    /// There will be no connection, for this reason.
    Reject(String),
}

/// How an end introduces itself. On the wire it is the endpoint after two big-endian bytes of
/// length, the terms after one byte of length, which is 0 if there are none, then the data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Greeting {
    /// How to reach its queue pair.
    pub endpoint: Vec<u8>,
    /// The connection's own.
    pub terms: Option<Terms>,
    /// The user's own.
    pub data: Vec<u8>,
}

/// What some bytes came to.
#[derive(Debug, PartialEq, Eq)]
pub enum Decoded {
    /// They start with this frame.
    Frame(Frame),
    /// They may be the start of a frame, which is at least this much longer.
    Needs(usize),
}

impl Frame {
    /// Fails if the data or the reason is too long.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let (kind, body) = match self {
            Self::Request(greeting) => (REQUEST, greeting.encode()?),
            Self::Accept(greeting) => (ACCEPT, greeting.encode()?),
            Self::Ready => (READY, Vec::new()),
            Self::Reject(reason) => (REJECT, within(MAX_DATA, reason.as_bytes())?.to_vec()),
        };
        let length = (body.len() as u16).to_be_bytes();
        Ok([&MAGIC[..], &[VERSION, kind], &length, &body].concat())
    }

    /// Fails as soon as `bytes` cannot be the start of a frame.
    pub fn decode(bytes: &[u8]) -> Result<Decoded> {
        if !bytes.iter().zip(MAGIC).all(|(byte, magic)| byte == magic) {
            return Err(malformed(format!(
                "the peer began with \"{}\", so it is not a typed-rdma program (check the port)",
                bytes[..bytes.len().min(HEADER_BYTES)].escape_ascii()
            )));
        }
        if let Some(&peer) = bytes.get(MAGIC.len()).filter(|&&peer| peer != VERSION) {
            let local = VERSION;
            return Err(Error::ProtocolVersion { local, peer });
        }
        let Some((&[.., kind, high, low], rest)) = bytes.split_first_chunk::<HEADER_BYTES>() else {
            return Ok(Decoded::Needs(HEADER_BYTES - bytes.len()));
        };
        let length = usize::from(u16::from_be_bytes([high, low]));
        let longest = match kind {
            REQUEST | ACCEPT => 2 + MAX_ENDPOINT + 1 + Terms::BYTES + MAX_DATA,
            READY => 0,
            REJECT => MAX_DATA,
            _ => return Err(malformed(format!("there is no frame of kind {kind}"))),
        };
        if length > longest {
            return Err(malformed(format!(
                "a frame of kind {kind} has at most {longest} bytes, and this one claims {length}"
            )));
        }
        let Some(body) = rest.get(..length) else {
            return Ok(Decoded::Needs(length - rest.len()));
        };
        Ok(Decoded::Frame(match kind {
            REQUEST => Self::Request(Greeting::decode(body)?),
            ACCEPT => Self::Accept(Greeting::decode(body)?),
            READY => Self::Ready,
            _ => Self::Reject(String::from_utf8_lossy(body).into_owned()),
        }))
    }
}

impl Greeting {
    pub(super) fn new(endpoint: Vec<u8>, own: &Introduction) -> Self {
        Self {
            endpoint,
            terms: own.terms,
            data: own.data.clone(),
        }
    }

    pub(super) fn into_parts(self) -> (Vec<u8>, Introduction) {
        let Self { terms, data, .. } = self;
        (self.endpoint, Introduction { data, terms })
    }

    fn encode(&self) -> Result<Vec<u8>> {
        if self.endpoint.len() > MAX_ENDPOINT {
            return Err(Error::invalid(
                "encode a greeting",
                "its endpoint is too long",
            ));
        }
        let length = (self.endpoint.len() as u16).to_be_bytes();
        let terms = self.terms.as_ref().map_or(&[][..], |terms| &terms.0);
        let data = within(MAX_DATA, &self.data)?;
        Ok([
            &length,
            &self.endpoint[..],
            &[terms.len() as u8],
            terms,
            data,
        ]
        .concat())
    }

    fn decode(body: &[u8]) -> Result<Self> {
        let (endpoint, rest) = body
            .split_first_chunk()
            .and_then(|(&length, rest)| rest.split_at_checked(u16::from_be_bytes(length).into()))
            .ok_or_else(|| malformed("a frame ends within its endpoint"))?;
        if endpoint.len() > MAX_ENDPOINT {
            return Err(malformed(format!(
                "an endpoint has at most {MAX_ENDPOINT} bytes"
            )));
        }
        let (terms, data) = rest
            .split_first()
            .and_then(|(&length, rest)| rest.split_at_checked(length.into()))
            .ok_or_else(|| malformed("a frame ends within its terms"))?;
        let terms = match terms.try_into() {
            Ok(terms) => Some(Terms(terms)),
            Err(_) if terms.is_empty() => None,
            Err(_) => return Err(malformed(format!("terms have {} bytes", Terms::BYTES))),
        };
        Ok(Self {
            endpoint: endpoint.to_vec(),
            terms,
            data: within(MAX_DATA, data)?.to_vec(),
        })
    }
}

pub(in crate::connect) fn malformed(reason: impl Into<String>) -> Error {
    Error::malformed("the handshake", reason)
}
