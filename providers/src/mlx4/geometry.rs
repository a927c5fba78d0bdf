//! How large each ring is, and where it lies.
//!
//! The kernel is never told a buffer's length. It works the sizes out again from the command and
//! pins that many bytes, so these rules must be its own.

use super::layout::{
    CHUNK, Control, DatagramSegment, MAX_WQE_BYTES, PREFETCH_BYTES, RemoteAddress, SharedLink, UNIT,
};
use crate::Error;
use crate::driver::{RecvSize, Transport};

/// A ring's shape. Both numbers are powers of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub slots: u32,
    pub stride: usize,
}

impl Shape {
    pub fn bytes(self) -> usize {
        self.slots as usize * self.stride
    }

    /// A completion queue. The kernel keeps one slot spare, for the entry that marks a resize.
    pub fn completions(entries: u32, stride: usize) -> Self {
        let slots = (entries + 1).next_power_of_two();
        Self { slots, stride }
    }

    /// A queue pair's own receive queue.
    pub fn receives(size: RecvSize) -> Self {
        Self {
            slots: size.depth.next_power_of_two(),
            stride: size.segments.next_power_of_two() as usize * UNIT,
        }
    }

    /// A shared receive queue. One WQE is always free, as the end of the list.
    pub fn shared_receives(size: RecvSize) -> Self {
        let bytes = size_of::<SharedLink>() + size.segments.max(1) as usize * UNIT;
        Self {
            slots: (size.depth + 1).next_power_of_two(),
            stride: bytes.next_power_of_two(),
        }
    }

    /// A send queue, with the shortest stride that holds any one request.
    pub(super) fn sends(
        transport: Transport,
        depth: u32,
        segments: u32,
        inline: u32,
    ) -> Result<Self, Error> {
        let longest = MAX_WQE_BYTES.next_power_of_two();
        let limit = |what, asked: u32, limit: u32| Error::Limit {
            what,
            asked: asked.into(),
            limit: limit.into(),
        };
        let mut stride = CHUNK;
        loop {
            let most_segments = (payload_room(transport, stride) / UNIT) as u32;
            let most_inline = inline_limit(transport, stride);
            if segments <= most_segments && inline <= most_inline {
                let slots = (depth + headroom(stride)).next_power_of_two();
                return Ok(Self { slots, stride });
            } else if stride < longest {
                stride *= 2;
            } else if inline > most_inline {
                return Err(limit("inline data", inline, most_inline));
            } else {
                return Err(limit("a segment count", segments, most_segments));
            }
        }
    }
}

/// How many send WQEs stay unused and stamped, because the device may fetch them early.
pub const fn headroom(stride: usize) -> u32 {
    (PREFETCH_BYTES / stride) as u32 + 1
}

/// Where the send and receive queues start in their buffer: the one with longer WQEs is first.
pub fn offsets(send: Shape, receive: Shape) -> (usize, usize) {
    if receive.stride > send.stride {
        (receive.bytes(), 0)
    } else {
        (0, send.bytes())
    }
}

/// What a SEND or WRITE leaves of a WQE. An atomic needs one chunk, which every stride has.
fn payload_room(transport: Transport, stride: usize) -> usize {
    let destination = match transport {
        Transport::Rc | Transport::Uc => size_of::<RemoteAddress>(),
        Transport::Ud | Transport::Srd => size_of::<DatagramSegment>(),
    };
    stride.min(MAX_WQE_BYTES) - size_of::<Control>() - destination
}

/// The most inline data in a WQE. Each chunk's share of it starts with a length.
pub(super) fn inline_limit(transport: Transport, stride: usize) -> u32 {
    let room = payload_room(transport, stride);
    let header = stride.min(MAX_WQE_BYTES) - room;
    let chunks = (stride - header).div_ceil(CHUNK);
    (room - chunks * size_of::<u32>()) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn send_queues_take_the_shortest_stride_and_leave_headroom() {
        for (transport, depth, segments, inline, slots, stride) in [
            (Transport::Rc, 31, 2, 28, 64, 64),
            (Transport::Rc, 32, 1, 0, 128, 64),
            (Transport::Rc, 15, 1, 29, 32, 128),
            (Transport::Uc, 16, 3, 0, 64, 128),
            (Transport::Ud, 1, 1, 60, 32, 128),
            (Transport::Ud, 1, 1, 61, 16, 256),
            (Transport::Rc, 1, 32, 0, 4, 1024),
        ] {
            let shape = Shape::sends(transport, depth, segments, inline).unwrap();
            assert_eq!(shape, Shape { slots, stride });
        }
    }

    #[test]
    fn inline_data_stops_where_the_size_field_would_overflow() {
        for (transport, most) in [(Transport::Rc, 912), (Transport::Ud, 884)] {
            assert!(Shape::sends(transport, 1, 1, most).is_ok());
            for asked in [most + 1, u32::MAX] {
                let refusal = Shape::sends(transport, 1, 1, asked).unwrap_err();
                assert!(matches!(refusal, Error::Limit { limit, .. } if limit == most.into()));
            }
        }
    }
}
