//! The driver's share of a command.

use super::Errno;
use crate::memory::{Bus, Pinned};
use rdma_sys::abi::attribute::{UHW_IN, UHW_OUT};
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The attributes of an ioctl, by id.
pub(crate) trait Attributes {
    /// The bytes of an input attribute, whether they came inline or by pointer.
    fn input(&self, id: u16) -> Option<&[u8]>;

    /// The `data` field of an attribute: an object's handle, a descriptor or a constant.
    fn value(&self, id: u16) -> Option<u64>;

    /// Stores a new object's handle in an attribute. `EINVAL` if it is absent.
    fn set_value(&mut self, id: u16, value: u64) -> Result<(), Errno>;

    /// The room in an output attribute.
    fn output_length(&self, id: u16) -> Option<usize>;

    /// Fills an output attribute with as much as fits, then zeros. `EINVAL` if it is absent.
    fn output(&mut self, id: u16, bytes: &[u8]) -> Result<(), Errno>;
}

/// One command as the driver sees it: the kernel's `ib_udata`, and the services it may use.
pub(crate) struct Call<'a> {
    /// The ioctl's attributes, for the driver's own methods.
    pub attributes: &'a mut dyn Attributes,
    /// The port's active MTU, as a code from 1 to 5.
    pub active_mtu: u8,
    pub bus: &'a Arc<Bus>,
}

impl Call<'_> {
    /// The driver's request bytes; their length is `udata->inlen`.
    pub fn input(&self) -> &[u8] {
        self.attributes.input(UHW_IN).unwrap_or_default()
    }

    /// The driver's request, cut or extended with zeros to the size of `T`.
    pub fn request<T: FromBytes + IntoBytes>(&self) -> T {
        let mut request = T::new_zeroed();
        let input = self.input();
        let length = input.len().min(size_of::<T>());
        request.as_mut_bytes()[..length].copy_from_slice(&input[..length]);
        request
    }

    /// The room for the driver's response: `udata->outlen`.
    pub fn output_length(&self) -> usize {
        self.attributes.output_length(UHW_OUT).unwrap_or(0)
    }

    /// Writes as much of the driver's response as there is room for.
    pub fn respond<T: IntoBytes + Immutable + ?Sized>(&mut self, response: &T) {
        // A caller that left no room gets nothing, as from the kernel.
        let _ = self.attributes.output(UHW_OUT, response.as_bytes());
    }

    /// Pins a ring or a doorbell record, as `ib_umem_get` does: `EINVAL` if it is empty, `EFAULT`
    /// if it is not mapped, `ENOMEM` above the locked-memory limit.
    pub fn pin(&self, address: u64, length: usize) -> Result<Pinned, Errno> {
        self.bus.pin(address, length, true)
    }

    /// Pins a doorbell record. Records that share a page are charged for it once.
    pub fn pin_record(&self, address: u64, length: usize) -> Result<Pinned, Errno> {
        self.bus.pin_record(address, length)
    }
}
