//! What an operator can ask of a connection and of a reactor.

use crate::types::util::readable;

/// Which directions of a connection are open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConnectionState {
    /// Both.
    Open,
    /// This end has finished sending, and can still receive.
    SendClosed,
    /// The peer has finished sending, and can still receive.
    ReceiveClosed,
    /// Nothing more can be started, and what was started is being delivered.
    Closing,
    /// It has ended. Messages that arrived before that can still be read.
    Closed,
}

readable! {
    /// A connection's counts at one moment. They leave out the library's own control messages.
    #[derive(Default)]
    pub struct ConnectionCounters {
        /// How many requests of any kind have succeeded.
        requests_completed: u64,
        /// How many bytes have been posted in SENDs.
        bytes_sent: u64,
        /// How many messages have arrived, read or not.
        messages_received: u64,
        /// How many bytes they held.
        bytes_received: u64,
        /// How many messages wait to be read.
        unread: usize,
        /// How many requests have been started and have not finished.
        in_flight: usize,
        /// How many of those wait here for the peer to have room.
        held_back: usize,
        /// How many more messages the peer has room for, if it says.
        credits: Option<usize>,
        /// How many stalls there have been. In a stall, requests wait and none finishes for a
        /// tenth of a second, usually because the peer is not reading.
        stalls: u64,
        /// Whether it is in a stall now.
        is_stalled: bool,
    }
}

readable! {
    /// A reactor's counts at one moment.
    #[derive(Default)]
    pub struct ReactorCounters {
        /// How many connections it serves, with those that were dropped and are still closing.
        connections: usize,
        /// How many were dropped and are still closing.
        lingering: usize,
        /// How many it has admitted in all.
        admitted: u64,
        /// How many it has refused for want of buffers.
        refused: u64,
        /// How many have ended other than by a close.
        failed: u64,
        /// How many stalls its connections have had.
        stalls: u64,
        /// How many completions it has taken.
        completions: u64,
        /// How many of the pool's buffers no connection has reserved or is using.
        spare_buffers: usize,
    }
}
