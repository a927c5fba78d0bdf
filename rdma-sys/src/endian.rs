//! Integers with a fixed byte order, aligned like the native ones.

use std::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

macro_rules! ordered {
    ($($name:ident($int:ty): $order:literal, $store:ident, $load:ident;)*) => {$(
        #[doc = concat!("A ", $order, "-endian `", stringify!($int), "`.")]
        #[repr(transparent)]
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
        pub struct $name($int);

        impl $name {
            #[inline(always)]
            pub const fn new(value: $int) -> Self {
                Self(value.$store())
            }

            #[inline(always)]
            pub const fn get(self) -> $int {
                <$int>::$load(self.0)
            }

            /// From the bits as they lie in memory.
            #[inline(always)]
            pub const fn from_raw(raw: $int) -> Self {
                Self(raw)
            }

            /// The bits as they lie in memory.
            #[inline(always)]
            pub const fn raw(self) -> $int {
                self.0
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(formatter, "{:#x}", self.get())
            }
        }
    )*};
}

ordered! {
    Be16(u16): "big", to_be, from_be;
    Be32(u32): "big", to_be, from_be;
    Be64(u64): "big", to_be, from_be;
    Le16(u16): "little", to_le, from_le;
    Le32(u32): "little", to_le, from_le;
    Le64(u64): "little", to_le, from_le;
}
