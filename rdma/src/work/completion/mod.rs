//! What a completion queue yields.

mod datagram;

pub use crate::types::cause::{Cause, Failure};
pub(crate) use datagram::PREFIX_BYTES;
pub use datagram::{DatagramInfo, DatagramSender, PacketType};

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
#[derive(Debug)]
pub struct Completion {
    pub(crate) token: u64,
    pub(crate) queue_pair: QueuePairId,
    pub(crate) buffers: Buffers,
    pub(crate) kind: Kind,
    pub(crate) length: u32,
    pub(crate) immediate: Option<u32>,
    pub(crate) failure: Option<Failure>,
    pub(crate) datagram: Option<DatagramInfo>,
}

/// What a request was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// On a connection, into at most one buffer. Being 0, it costs a slot no instruction.
    Receive,
    Send,
    Write,
    Read,
    CompareSwap,
    FetchAdd,

    /// Any other receive.
    ReceiveInFull,
    /// A receive that a WRITE with immediate consumed.
    WriteArrived,
    /// Posted by `flush`; the user never sees its completion. No other kind has this bit.
    Flush = 0x80,
}

impl Kind {
    #[inline(always)]
    pub(crate) fn of_single_receive(is_datagram: bool) -> Self {
        if is_datagram {
            Self::ReceiveInFull
        } else {
            Self::Receive
        }
    }
}

/// What a successful request did.
#[doc(alias = "ibv_wc_opcode")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// A SEND was acknowledged (RC) or has left (UC, UD).
    Sent,
    /// A WRITE was acknowledged (RC) or has left (UC).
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

    /// What the request did.
    ///
    /// # Errors
    /// It failed, was flushed or was cancelled. Its buffers come back all the same; those that the
    /// device was to fill have length 0.
    #[inline]
    pub fn outcome(&self) -> Result<Outcome, Failure> {
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        let (length, immediate) = (self.length as usize, self.immediate);
        Ok(match self.kind {
            Kind::Send | Kind::Flush => Outcome::Sent,
            Kind::Write => Outcome::Written,
            Kind::Read => Outcome::Read,
            Kind::CompareSwap => Outcome::CompareSwapped,
            Kind::FetchAdd => Outcome::FetchAdded,
            Kind::Receive | Kind::ReceiveInFull => Outcome::Received { length, immediate },
            Kind::WriteArrived => Outcome::WriteArrived {
                length,
                immediate: immediate.unwrap_or(0),
            },
        })
    }

    /// Whether the request was a receive, failed or not.
    #[inline]
    pub fn is_receive(&self) -> bool {
        matches!(
            self.kind,
            Kind::Receive | Kind::ReceiveInFull | Kind::WriteArrived
        )
    }

    /// Where a received datagram came from.
    #[inline]
    pub fn datagram(&self) -> Option<DatagramInfo> {
        self.datagram
    }

    /// What the peer's memory held before a successful atomic whose result went to a [`Buffer`].
    pub fn previous_value(&self) -> Option<u64> {
        let is_atomic = matches!(self.kind, Kind::CompareSwap | Kind::FetchAdd);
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

    /// Takes the request's first buffer, and drops any others.
    #[inline]
    pub fn into_buffer(self) -> Option<Buffer> {
        self.buffers.into_first()
    }

    #[cold]
    pub(crate) fn fail(&mut self, failure: Failure) {
        self.failure = Some(failure);
        if !matches!(self.kind, Kind::Send | Kind::Write) {
            self.buffers.fill(0);
        }
    }
}
