//! What the structs of settings have in common.

/// Gives a struct that derives `TypedBuilder` its `Default`, and a `with_` method for each setting.
///
/// Each setter of a builder changes the builder's type, so it cannot be called under an `if`.
/// These methods can.
macro_rules! settings {
    ($name:ident { $($setter:ident => $field:ident: $type:ty),* $(,)? }) => {
        impl Default for $name {
            fn default() -> Self {
                Self::builder().build()
            }
        }

        impl $name {
            $(
                #[doc = concat!("The same settings, but for `", stringify!($field), "`.")]
                #[must_use]
                pub fn $setter(mut self, $field: $type) -> Self {
                    self.$field = $field;
                    self
                }
            )*
        }
    };
}
pub(crate) use settings;
