//! Reading and writing the attributes of an ioctl.
#![allow(unsafe_code)]

use crate::frontend::Attributes;
use rdma_sys::Errno;
use rdma_sys::abi::{Attribute, IoctlHeader, attribute_flag};
use zerocopy::FromBytes;

/// The attributes of a request that is being run.
pub(super) struct Ioctl<'a>(&'a mut [Attribute]);

impl<'a> Ioctl<'a> {
    /// Checks what every request has in common.
    ///
    /// # Safety
    /// As for [`Kernel::ioctl`](rdma_sys::Kernel::ioctl), for as long as this lives.
    pub unsafe fn new(
        header: &IoctlHeader,
        attributes: &'a mut [Attribute],
    ) -> Result<Self, Errno> {
        const KNOWN_FLAGS: u16 = attribute_flag::MANDATORY | attribute_flag::VALID_OUTPUT;
        let length = size_of::<IoctlHeader>() + size_of_val(attributes);
        if usize::from(header.length) != length || usize::from(header.num_attrs) != attributes.len()
        {
            return Err(Errno::EINVAL);
        }
        if header.reserved1 != 0 || header.reserved2 != 0 {
            return Err(Errno::EPROTONOSUPPORT);
        }
        for (index, attribute) in attributes.iter().enumerate() {
            let repeated = attributes[..index]
                .iter()
                .any(|other| other.attr_id == attribute.attr_id);
            if repeated || attribute.flags & !KNOWN_FLAGS != 0 {
                return Err(Errno::EINVAL);
            }
        }
        Ok(Self(attributes))
    }

    /// Refuses a mandatory attribute that the method does not have.
    pub fn expect_only(&self, known: &[u16]) -> Result<(), Errno> {
        let mut unknown = self
            .0
            .iter()
            .filter(|attribute| !known.contains(&attribute.attr_id));
        match unknown.any(|attribute| attribute.flags & attribute_flag::MANDATORY != 0) {
            true => Err(Errno::EPROTONOSUPPORT),
            false => Ok(()),
        }
    }

    /// An input that must be there, and be exactly a `T`.
    pub fn required<T: FromBytes>(&self, id: u16) -> Result<T, Errno> {
        (self
            .input(id)
            .and_then(|bytes| T::read_from_bytes(bytes).ok()))
        .ok_or(Errno::EINVAL)
    }

    /// Flags, which may come as four bytes or as eight. None are set if they are absent.
    pub fn flags(&self, id: u16) -> Result<u64, Errno> {
        match self.input(id).map(<[u8]>::len) {
            None => Ok(0),
            Some(4) => self.required::<u32>(id).map(u64::from),
            Some(_) => self.required(id),
        }
    }

    fn find(&self, id: u16) -> Option<&Attribute> {
        self.0.iter().find(|attribute| attribute.attr_id == id)
    }

    fn find_mut(&mut self, id: u16) -> Result<&mut Attribute, Errno> {
        (self.0.iter_mut().find(|attribute| attribute.attr_id == id)).ok_or(Errno::EINVAL)
    }
}

impl Attributes for Ioctl<'_> {
    fn input(&self, id: u16) -> Option<&[u8]> {
        // SAFETY: the request is being run, and its method takes this attribute as an input.
        self.find(id).map(|attribute| unsafe { attribute.input() })
    }

    fn value(&self, id: u16) -> Option<u64> {
        self.find(id).map(|attribute| attribute.data)
    }

    fn set_value(&mut self, id: u16, value: u64) -> Result<(), Errno> {
        self.find_mut(id).map(|attribute| attribute.data = value)
    }

    fn output_length(&self, id: u16) -> Option<usize> {
        self.find(id).map(|attribute| attribute.len.into())
    }

    fn output(&mut self, id: u16, bytes: &[u8]) -> Result<(), Errno> {
        let attribute = self.find_mut(id)?;
        let mut padded = vec![0; attribute.len.into()];
        let length = bytes.len().min(padded.len());
        padded[..length].copy_from_slice(&bytes[..length]);
        if !padded.is_empty() {
            // SAFETY: the request is being run, and its method takes this attribute as an output.
            unsafe { attribute.write_output(&padded) };
        }
        Ok(())
    }
}
