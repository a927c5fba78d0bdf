//! What a send queue accepts.

use rdma_providers::work::{Operation, Segment};

use crate::datapath::ledger::Ledger;
use crate::work::completion::Kind;
use crate::work::request::PostErrorKind;
use crate::work::request::local::{List, Local, Scope};
use crate::work::request::plan::{Need, Plan};

#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub scope: Scope,
    /// The longest message: the port's maximum, or on UD the MTU.
    pub max_message: usize,
    /// No more than `inline_room` or `max_message`.
    pub max_inline: usize,
    inline_room: u32,
    atomics: bool,
    read_segments: u8,
}

/// A request that can take the short way.
#[derive(Clone, Copy)]
pub(super) struct Admitted<'a> {
    /// Never empty.
    pub inline: Option<&'a [u8]>,
    /// Unused with inline data.
    pub segment: Segment,
    /// How many bytes the device writes.
    pub filled: u32,
}

impl Rules {
    pub fn new(scope: Scope, inline_room: u32, atomics: bool, read_segments: u32) -> Self {
        Self {
            scope,
            max_message: 0,
            max_inline: inline_room as usize,
            inline_room,
            atomics,
            read_segments: read_segments as u8,
        }
    }

    pub fn set_max_message(&mut self, bytes: u32) {
        self.max_message = bytes as usize;
        self.max_inline = bytes.min(self.inline_room) as usize;
    }

    /// `in_loop` says that the limits are likely the same as for the last request.
    #[inline(always)]
    pub fn admit<'a, L: Local + 'a>(
        &self,
        plan: &Plan<'_>,
        local: &L,
        scatters: bool,
        in_loop: bool,
    ) -> Option<Admitted<'a>> {
        let is_within = |length: usize, room: usize, limit: usize| match in_loop {
            true => length.wrapping_sub(1) < room.min(limit),
            false => length <= room && length.wrapping_sub(1) < limit,
        };
        self.check_operation(plan).ok()?;
        if let (Some(bytes), Need::Source { room }) = (local.inline(), plan.need) {
            let admitted = Admitted {
                inline: Some(bytes),
                segment: Segment::default(),
                filled: 0,
            };
            return is_within(bytes.len(), room, self.max_inline).then_some(admitted);
        }
        let piece = local.single(&self.scope, plan.need.extent())?;
        let (length, room, filled) = match plan.need {
            Need::Source { room } => (piece.length, room, 0),
            // The ledger must be told where the ranges are.
            Need::Sink { .. } if L::IS_RANGES && scatters => return None,
            Need::Sink { length } => (length, piece.length, length as u32),
        };
        is_within(length, room, self.max_message).then_some(Admitted {
            inline: None,
            segment: piece.segment(length as u32),
            filled,
        })
    }

    #[inline(always)]
    fn check_operation(&self, plan: &Plan<'_>) -> Result<(), PostErrorKind> {
        const WORD: usize = size_of::<u64>();
        match plan.operation {
            Operation::Datagram { .. } if plan.domain != self.scope.domain => {
                Err(PostErrorKind::ForeignDestination)
            }
            Operation::CompareSwap { at, .. } | Operation::FetchAdd { at, .. } => {
                if !self.atomics {
                    Err(PostErrorKind::AtomicsUnsupported)
                } else if !at.address.is_multiple_of(WORD as u64) || plan.remote_length < WORD {
                    Err(PostErrorKind::BadAtomicTarget {
                        address: at.address,
                        length: plan.remote_length,
                    })
                } else {
                    Ok(())
                }
            }
            _ => Ok(()),
        }
    }

    /// Checks any request, whose memory is `inline` or else `list`.
    pub fn check(
        &self,
        plan: &Plan<'_>,
        inline: Option<&[u8]>,
        list: &List,
        ledger: &Ledger,
    ) -> Result<(), PostErrorKind> {
        self.check_operation(plan)?;
        let (local, limit) = (inline.map_or(list.length(), <[u8]>::len), self.max_message);
        let length = match (plan.need, plan.operation) {
            (Need::Source { room }, Operation::Datagram { .. }) if local > room.min(limit) => {
                return Err(PostErrorKind::DatagramTooLong {
                    length: local,
                    mtu: room.min(limit),
                });
            }
            (Need::Source { room }, _) if local > room => {
                return Err(PostErrorKind::RemoteTooShort {
                    length: local,
                    remote: room,
                });
            }
            (Need::Sink { length }, _) if local < length => {
                return Err(PostErrorKind::LocalTooShort {
                    length,
                    capacity: local,
                });
            }
            _ => local,
        };
        if length > limit {
            return Err(PostErrorKind::MessageTooLong { length, limit });
        }
        if inline.is_some() && length > self.max_inline {
            return Err(PostErrorKind::InlineTooLong {
                length,
                limit: self.max_inline,
            });
        }
        list.check_count(match plan.kind {
            Kind::CompareSwap | Kind::FetchAdd => 1,
            Kind::Read => self.read_segments.into(),
            _ => ledger.segments.into(),
        })?;
        ledger.check_room()
    }
}
