//! The parts of a WQE that have not changed between generations.

use rdma_sys::endian::{Be16, Be32, Be64};

/// WQEs are made of units of this many bytes, and count their own size in them.
pub const UNIT: usize = 16;
/// In the length that precedes inline data.
pub const INLINE_FLAG: u32 = 1 << 31;
/// Ends a receive's segments early.
pub const TERMINATOR_KEY: u32 = 0x100;

macro_rules! layouts {
    ($(
        $(#[$doc:meta])*
        $name:ident, $size:literal bytes {
            $($(#[$field_doc:meta])* $offset:literal => $field:ident: $type:ty,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Default, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        static_assertions::const_assert_eq!(size_of::<$name>(), $size);
        $(static_assertions::const_assert_eq!(std::mem::offset_of!($name, $field), $offset);)*
    )*};
}
pub(crate) use layouts;

layouts! {
    RemoteAddress, 16 bytes {
        0 => address: Be64,
        8 => key: Be32,
        12 => reserved: u32,
    }

    AtomicOperands, 16 bytes {
        0 => swap_or_add: Be64,
        8 => compare: Be64,
    }

    DataSegment, 16 bytes {
        /// Zero means 2 GiB.
        0 => length: Be32,
        4 => key: Be32,
        8 => address: Be64,
    }

    /// The start of a shared receive's WQE. The device follows these links.
    SharedLink, 16 bytes {
        0 => reserved0: [u8; 2],
        2 => next: Be16,
        4 => reserved1: [u8; 12],
    }
}

/// What a send WQE does. Its CQE repeats the value.
pub mod opcode {
    pub const NOP: u8 = 0x00;
    pub const WRITE: u8 = 0x08;
    pub const WRITE_IMMEDIATE: u8 = 0x09;
    pub const SEND: u8 = 0x0a;
    pub const SEND_IMMEDIATE: u8 = 0x0b;
    pub const READ: u8 = 0x10;
    pub const COMPARE_SWAP: u8 = 0x11;
    pub const FETCH_ADD: u8 = 0x12;
}
