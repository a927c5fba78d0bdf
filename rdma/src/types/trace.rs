//! Events for the `tracing` crate, which cost nothing without the feature `tracing`.

/// `event!(warn, "what happened", peer = address, cause = error)`: a level of `tracing` in lower
/// case, a fixed message, then fields that are `Display`.
macro_rules! event {
    ($level:ident, $message:literal $(, $field:ident = $value:expr)* $(,)?) => {{
        #[cfg(feature = "tracing")]
        ::tracing::$level!($($field = %$value,)* $message);
        #[cfg(not(feature = "tracing"))]
        if false {
            $(let _: &dyn ::std::fmt::Display = &$value;)*
        }
    }};
}
pub(crate) use event;
