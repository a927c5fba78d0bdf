//! Choosing a provider at run time, by an enum, so that the data path has no virtual call.

use std::sync::Arc;

use rdma_sys::{DeviceInfo, DriverKind, Kernel};

use crate::{Error, Uverbs};

/// Creates a context on a device, with the provider for its family.
pub fn open(kernel: Arc<dyn Kernel>, info: DeviceInfo) -> Result<Uverbs, Error> {
    let open = match info.driver {
        DriverKind::Mlx5 => crate::mlx5::open,
        DriverKind::Mlx4 => crate::mlx4::open,
        DriverKind::Hns => crate::hns::open,
        DriverKind::Rxe => crate::rxe::open,
        DriverKind::Other(name) => {
            return Err(Error::Unsupported(format!(
                "there is no provider for {name}"
            )));
        }
    };
    let family = open(kernel.clone(), info)?;
    Ok(Uverbs { family, kernel })
}

macro_rules! any_ring {
    ($(#[$doc:meta])* $name:ident, $ring:ident) => {
        $(#[$doc])*
        #[repr(u8)]
        pub enum $name {
            // With a gap in the tags a match is a comparison or two, and not a jump table.
            Mlx5(crate::mlx5::$ring) = 2,
            Mlx4(crate::mlx4::$ring) = 0,
            Hns(crate::hns::$ring) = 1,
            Rxe(crate::rxe::$ring) = 0x7f,
        }
    };
}

any_ring!(
    /// Any family's [`SendRing`](crate::work::SendRing).
    AnySendRing, SendQueue
);
any_ring!(
    /// Any family's [`RecvRing`](crate::work::RecvRing).
    AnyRecvRing, RecvQueue
);
any_ring!(
    /// Any family's [`SharedRing`](crate::work::SharedRing).
    AnySharedRing, SharedQueue
);
any_ring!(
    /// Any family's [`CompletionRing`](crate::completion::CompletionRing).
    AnyCompletionRing, CompletionQueue
);

/// Evaluates `$body` with `$ring` bound to the provider's own type, once for each family.
#[macro_export]
macro_rules! with_ring {
    ($any:ident, $value:expr, |$ring:ident| $body:expr) => {
        match $value {
            $crate::dispatch::$any::Mlx5($ring) => $body,
            $crate::dispatch::$any::Mlx4($ring) => $body,
            $crate::dispatch::$any::Hns($ring) => $body,
            $crate::dispatch::$any::Rxe($ring) => $body,
        }
    };
}

/// As [`with_ring`], but does nothing for rxe.
///
/// It is for code that is inlined into users' loops. rxe's doorbell is a system call, so it gains
/// nothing there.
#[macro_export]
macro_rules! with_card_ring {
    ($any:ident, $value:expr, |$ring:ident| $body:expr) => {
        match $value {
            $crate::dispatch::$any::Mlx5($ring) => $body,
            $crate::dispatch::$any::Mlx4($ring) => $body,
            $crate::dispatch::$any::Hns($ring) => $body,
            $crate::dispatch::$any::Rxe(_) => {}
        }
    };
}
