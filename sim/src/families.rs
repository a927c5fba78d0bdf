//! The device families that the software NIC can be.

use crate::frontend::Family;

/// One line a family.
#[rustfmt::skip]
pub(crate) const FAMILIES: &[Family] = &[
    crate::mlx5::FAMILY,

    crate::mlx4::FAMILY,

    crate::hns::FAMILY,

    crate::efa::FAMILY,
];
