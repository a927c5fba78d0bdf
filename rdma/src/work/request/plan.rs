//! A request as the send queue sees it, whatever its type was.

use rdma_providers::work::{Operation, SrdAction};

use super::local::{Extent, Local};
use crate::types::util::Sealed;
use crate::work::completion::Kind;

/// What every kind of request can set.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub(crate) token: u64,
    /// Unset leaves it to the queue.
    pub(crate) signaled: Option<bool>,
    pub(crate) solicited: bool,
    pub(crate) fenced: bool,
}

/// What an operation needs of its local memory.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    /// It is read, and must not be longer than `room`.
    Source { room: usize },
    /// Its first `length` bytes are written.
    Sink { length: usize },
}

impl Need {
    /// How many bytes the device writes.
    #[inline(always)]
    pub fn filled(self) -> usize {
        match self {
            Self::Source { .. } => 0,
            Self::Sink { length } => length,
        }
    }

    #[inline(always)]
    pub fn extent(self) -> Extent {
        match self {
            Self::Source { .. } => Extent::Length,
            Self::Sink { .. } => Extent::Capacity,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub(crate) operation: Operation<'a>,
    pub(crate) kind: Kind,
    pub(crate) need: Need,
    pub(crate) options: Options,
    /// The destination's protection domain, on UD and SRD.
    pub(crate) domain: u64,
    /// An atomic's target's length.
    pub(crate) remote_length: usize,
}

impl<'a> Plan<'a> {
    #[inline(always)]
    pub(crate) fn new(operation: Operation<'a>, kind: Kind, need: Need, options: Options) -> Self {
        Self {
            operation,
            kind,
            need,
            options,
            domain: 0,
            remote_length: 0,
        }
    }

    #[inline(always)]
    pub(crate) fn is_datagram(&self) -> bool {
        matches!(
            self.operation,
            Operation::Datagram { .. } | Operation::Srd { .. }
        )
    }

    #[inline(always)]
    pub(crate) fn srd_action(&self) -> Option<SrdAction> {
        match self.operation {
            Operation::Srd { action, .. } => Some(action),
            _ => None,
        }
    }

    #[inline(always)]
    pub(crate) fn is_sink(&self) -> bool {
        matches!(self.need, Need::Sink { .. })
    }

    /// For a connection's request, which borrows no destination, and so can be kept.
    #[inline(always)]
    pub(crate) fn signaled_and_unaddressed(self) -> Plan<'static> {
        use Operation::*;
        let operation = match self.operation {
            Send { immediate } => Send { immediate },
            Write { to, immediate } => Write { to, immediate },
            Read { from } => Read { from },
            CompareSwap { at, expected, new } => CompareSwap { at, expected, new },
            FetchAdd { at, addend } => FetchAdd { at, addend },
            _ => unreachable!("a connected transport has no other requests"),
        };
        let options = Options {
            signaled: Some(true),
            ..self.options
        };
        Plan {
            remote_length: self.remote_length,
            ..Plan::new(operation, self.kind, self.need, options)
        }
    }
}

/// Takes a request apart.
pub(crate) trait Split: Sealed {
    type Local: Local;
    /// A datagram's length, if its type fixes it; else 0.
    const DATAGRAM_LENGTH: usize = 0;

    /// Whether it uses up one of a connected peer's receives.
    #[inline(always)]
    fn takes_receive(&self) -> bool {
        false
    }

    fn plan<'a>(&self) -> Plan<'a>
    where
        Self: 'a;

    fn local(&self) -> &Self::Local;

    fn into_local(self) -> Self::Local;

    #[inline(always)]
    fn split<'a>(self) -> (Plan<'a>, Self::Local)
    where
        Self: Sized + 'a,
    {
        (self.plan(), self.into_local())
    }
}

/// Implements [`Split`]'s two ways to a request's memory, which is in `$field`.
macro_rules! local_in {
    ($field:ident) => {
        #[inline(always)]
        fn local(&self) -> &Self::Local {
            &self.$field
        }

        #[inline(always)]
        fn into_local(self) -> Self::Local {
            self.$field
        }
    };
}
pub(crate) use local_in;
