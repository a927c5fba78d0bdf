//! The packet engine: one device's queue pairs, and what they do with work and with packets.
//!
//! [`Nic`] holds a device's state and decides whose turn it is. A [`Turn`] is one queue pair with
//! all that it may touch; its methods are spread over one file for each role:
//!
//! | File | Role |
//! |---|---|
//! | `requester` | turns send WQEs into packets |
//! | `completer` | takes acknowledgements and responses, retries, and completes sends |
//! | `responder` | checks arriving requests and carries them out |
//! | `replies` | answers them, and again if they are repeated |
//! | `receiver` | fills and completes receive WQEs |
//! | `srd` | does all of that on EFA, whose packets are not RoCE's |
//! | `turn` | writes completions, raises events and flushes |

mod completer;
mod counters;
mod events;
mod file;
mod nic;
mod numbers;
mod port;
mod queue_pair;
mod receiver;
mod regions;
mod replies;
mod requester;
mod responder;
mod schedule;
mod srd;
mod turn;

pub(crate) use events::{Channel, EventQueue, Source};
pub(crate) use file::{CompletionQueue, Handle, OpenFile, SharedQueue};
pub(crate) use nic::{Nic, Numbering};
pub(crate) use numbers::Numbers;
pub(crate) use port::{Port, Reach, Roce};
pub(crate) use queue_pair::QueuePair;
pub(crate) use regions::Region;
use turn::Turn;

/// A moment on a network's own clock.
pub(crate) type Time = std::time::Duration;

/// How many packets carry a message. An empty one takes a packet too.
fn packets_for(length: u32, mtu: u32) -> u32 {
    length.div_ceil(mtu).max(1)
}
