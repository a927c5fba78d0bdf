//! What a completion queue yields.

mod datagram;

pub use crate::types::cause::{Cause, Failure};
pub(crate) use datagram::PREFIX_BYTES;
pub use datagram::{DatagramInfo, DatagramSender, PacketType};

use std::fmt;

use crate::memory::{Buffer, Buffers};
use crate::types::ids::QueuePairId;

/// The end of one request: its token, what became of it, and its buffers.
///
/// Every accepted request yields exactly one, and buffers come back no other way. Dropping it
/// drops them, which returns a pool's buffers to their pool.
///
/// ```
/// use rdma::{Completion, Failure, Outcome};
///
/// fn print(completion: Completion) -> Result<(), Failure> {
///     if let Outcome::Received { length, .. } = completion.outcome()? {
///         println!("request {} received {length} bytes", completion.token());
///         println!("{:?}", completion.into_buffer().as_deref());
///     }
///     Ok(())
/// }
/// ```
#[doc(alias = "ibv_wc")]
pub struct Completion {
    pub(crate) token: u64,
    pub(crate) queue_pair: QueuePairId,
    pub(crate) buffers: Buffers,
    pub(crate) generation: u32,
    pub(crate) kind: Kind,
    pub(crate) length: u32,
    /// Optimiser trick: an `Option` here would hold the tag of every `Option<Completion>` too, which
    /// would then have to be computed and tested even where the immediate is never read.
    pub(crate) has_immediate: u8,
    pub(crate) immediate: u32,
    pub(crate) detail: Detail,
}

/// What only some completions have.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Detail {
    #[default]
    None,
    Failed(Failure),
    Datagram(DatagramInfo),
}

/// What a request was. It is a number, so that it can share a word with other fields of a slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kind(pub(crate) u8);

impl Kind {
    /// On a connection, into one piece of memory. Zero, so that a slot needs no instruction to set it.
    pub(crate) const RECEIVE: Self = Self(0);
    /// Any other receive.
    pub(crate) const GENERAL_RECEIVE: Self = Self(1);
    /// A receive that a WRITE with immediate consumed.
    pub(crate) const WRITE_ARRIVED: Self = Self(2);
    pub(crate) const SEND: Self = Self(3);
    pub(crate) const WRITE: Self = Self(4);
    pub(crate) const READ: Self = Self(5);
    pub(crate) const COMPARE_SWAP: Self = Self(6);
    pub(crate) const FETCH_ADD: Self = Self(7);
    /// Posted by `flush`; the user never sees its completion. No other kind has this bit.
    pub(crate) const FLUSH: Self = Self(0x80);
}

/// What a successful request did.
#[doc(alias = "ibv_wc_opcode")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// A SEND was acknowledged (RC, SRD) or has left (UC, UD).
    Sent,
    /// A WRITE was acknowledged (RC, SRD) or has left (UC).
    Written,
    /// A READ's bytes have arrived.
    Read,
    /// A compare-and-swap was done; see [`Completion::previous_value`].
    CompareSwapped,
    /// A fetch-and-add was done; see [`Completion::previous_value`].
    FetchAdded,
    /// A message has arrived in the receive's memory.
    #[non_exhaustive]
    Received {
        /// Its length, which the buffers' lengths add up to.
        length: usize,
        /// The number that the sender put beside it.
        immediate: Option<u32>,
    },
    /// The peer wrote to exposed memory, and used up this receive to say so. The receive's own
    /// buffers were not touched, and come back with length 0.
    #[non_exhaustive]
    WriteArrived {
        /// How many bytes the peer says it wrote.
        length: usize,
        /// The number that it put beside them.
        immediate: u32,
    },
}

impl Completion {
    /// The number that the request was posted with.
    #[doc(alias = "wr_id")]
    #[inline]
    pub fn token(&self) -> u64 {
        self.token
    }

    /// The queue pair that the request ran on.
    #[inline]
    pub fn queue_pair(&self) -> QueuePairId {
        self.queue_pair
    }

    /// The queue pair's [generation](crate::QueuePair::generation) when the request ran.
    ///
    /// A reset does not discard completions. If this differs from the queue pair's present
    /// generation, the request belongs to an earlier connection, and a message is an earlier peer's.
    #[inline]
    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// What the request did.
    ///
    /// # Errors
    /// It failed, was flushed or was cancelled. Its buffers come back all the same; those that the
    /// device was to fill have length 0.
    #[inline]
    pub fn outcome(&self) -> Result<Outcome, Failure> {
        if let Detail::Failed(failure) = self.detail {
            return Err(failure);
        }
        let (length, immediate) = (self.length as usize, self.immediate());
        Ok(match self.kind {
            Kind::RECEIVE | Kind::GENERAL_RECEIVE => Outcome::Received { length, immediate },
            Kind::WRITE_ARRIVED => Outcome::WriteArrived {
                length,
                immediate: immediate.unwrap_or(0),
            },
            Kind::WRITE => Outcome::Written,
            Kind::READ => Outcome::Read,
            Kind::COMPARE_SWAP => Outcome::CompareSwapped,
            Kind::FETCH_ADD => Outcome::FetchAdded,
            _ => Outcome::Sent,
        })
    }

    /// Whether the request was a receive, failed or not.
    #[inline]
    pub fn is_receive(&self) -> bool {
        matches!(
            self.kind,
            Kind::RECEIVE | Kind::GENERAL_RECEIVE | Kind::WRITE_ARRIVED
        )
    }

    /// Where a receive on UD or SRD came from.
    #[inline]
    pub fn datagram(&self) -> Option<DatagramInfo> {
        match self.detail {
            Detail::Datagram(info) => Some(info),
            _ => None,
        }
    }

    /// What the peer's memory held before a successful atomic whose result went to a [`Buffer`].
    pub fn previous_value(&self) -> Option<u64> {
        let is_atomic = matches!(self.kind, Kind::COMPARE_SWAP | Kind::FETCH_ADD);
        let bytes = self
            .buffers
            .iter()
            .next()
            .filter(|_| is_atomic)?
            .first_chunk()?;
        Some(u64::from_ne_bytes(*bytes))
    }

    /// The request's buffers.
    #[inline]
    pub fn buffers(&self) -> &Buffers {
        &self.buffers
    }

    /// Takes the request's buffers.
    #[inline]
    pub fn into_buffers(self) -> Buffers {
        self.buffers
    }

    pub(crate) fn buffers_mut(&mut self) -> &mut Buffers {
        &mut self.buffers
    }

    /// Takes the request's first buffer, and drops any others.
    #[inline]
    pub fn into_buffer(self) -> Option<Buffer> {
        self.buffers.into_first()
    }

    #[inline(always)]
    pub(crate) fn immediate(&self) -> Option<u32> {
        (self.has_immediate != 0).then_some(self.immediate)
    }

    /// Makes it a receive's success. Its buffers already have their lengths.
    #[inline(always)]
    pub(crate) fn received(self, kind: Kind, length: u32, immediate: Option<u32>) -> Self {
        Self {
            kind,
            length,
            has_immediate: immediate.is_some().into(),
            immediate: immediate.unwrap_or(0),
            ..self
        }
    }

    /// Makes it a failure, which shows none of the bytes that the device was to write.
    #[cold]
    pub(crate) fn failed(mut self, failure: Failure) -> Self {
        self.detail = Detail::Failed(failure);
        if !matches!(self.kind, Kind::SEND | Kind::WRITE) {
            self.buffers.fill(0);
        }
        self
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion")
            .field("token", &self.token)
            .field("queue_pair", &self.queue_pair)
            .field("generation", &self.generation)
            .field("outcome", &self.outcome())
            .field("buffers", &self.buffers)
            .field("datagram", &self.datagram())
            .finish()
    }
}
