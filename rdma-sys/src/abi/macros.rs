//! Declares ABI structs and constants, and records them for the comparison with the C headers.

/// Declares structs as `Name = "c_name", SIZE bytes { OFFSET => field: Type, .. }`.
///
/// `field as "path"` names a member that C reaches through a union or an inner struct.
macro_rules! layouts {
    ($(
        $(#[$doc:meta])*
        $name:ident = $c_name:literal, $size:literal bytes {
            $($offset:literal => $field:ident $(as $c_field:literal)?: $type:ty,)*
        }
    )*) => {
        $(
            #[doc = concat!("C's `", $c_name, "`.\n")]
            $(#[$doc])*
            #[repr(C)]
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            #[derive(
                zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout
            )]
            pub struct $name {
                $(pub $field: $type,)*
            }

            impl Default for $name {
                #[inline(always)]
                fn default() -> Self {
                    zerocopy::FromZeros::new_zeroed()
                }
            }

            static_assertions::const_assert_eq!(size_of::<$name>(), $size);
            $(static_assertions::const_assert_eq!(std::mem::offset_of!($name, $field), $offset);)*
        )*
    };
}

/// Declares modules of constants as `module: Type = "C_PREFIX_" { NAME = VALUE, .. }`.
macro_rules! constants {
    ($(
        $(#[$doc:meta])*
        $module:ident: $type:ty = $prefix:literal {
            $($name:ident $(as $c_name:literal)? = $value:expr),* $(,)?
        }
    )*) => {
        $(
            #[doc = concat!("`", $prefix, "*`.\n")]
            $(#[$doc])*
            pub mod $module {
                $(pub const $name: $type = $value;)*
            }
        )*
    };
}
