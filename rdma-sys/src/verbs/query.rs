//! Asking about the device and its ports.

use zerocopy::IntoBytes;

use crate::abi::{self, attribute, command, method, object};
use crate::{Errno, Request, Verbs};

/// As many entries as one attribute can carry.
const MAX_TABLE_ENTRIES: usize = u16::MAX as usize / size_of::<abi::GidEntry>();

pub(super) fn gid_table_request<'a>(
    entries: &'a mut [abi::GidEntry],
    count: &'a mut usize,
) -> Request<'a> {
    let entry_size = size_of::<abi::GidEntry>() as u64;
    Request::new(object::DEVICE, method::QUERY_GID_TABLE)
        .constant(attribute::QUERY_GID_TABLE_ENTRY_SIZE, entry_size)
        .output(
            attribute::QUERY_GID_TABLE_RESP_ENTRIES,
            entries.as_mut_bytes(),
        )
        .output(
            attribute::QUERY_GID_TABLE_RESP_NUM_ENTRIES,
            count.as_mut_bytes(),
        )
}

impl Verbs {
    /// Whether the kernel has the extended form of a command. If it has, it finds an empty request
    /// too short, and does nothing.
    pub fn has_extended(&self, command: u32) -> bool {
        let answer = self
            .transport
            .write::<()>(command | command::FLAG_EXTENDED, &());
        answer != Err(Errno::EOPNOTSUPP)
    }

    pub fn query_device(&self) -> Result<abi::ExQueryDeviceResp, Errno> {
        self.query_device_with(&mut [])
    }

    pub fn query_device_with(
        &self,
        driver_response: &mut [u8],
    ) -> Result<abi::ExQueryDeviceResp, Errno> {
        let command = command::QUERY_DEVICE | command::FLAG_EXTENDED;
        self.transport
            .write_for(command, &abi::ExQueryDevice::default(), driver_response)
    }

    /// Ports count from 1.
    pub fn query_port(&self, port: u8) -> Result<abi::QueryPortRespEx, Errno> {
        let mut response = abi::QueryPortRespEx::default();
        let request = Request::new(object::DEVICE, method::QUERY_PORT)
            .constant(attribute::QUERY_PORT_PORT_NUM, port.into())
            .output(attribute::QUERY_PORT_RESP, response.as_mut_bytes());
        // SAFETY: a query hands nothing to the device.
        unsafe { self.execute(request) }?;
        Ok(response)
    }

    /// The GIDs of every port. Empty slots are left out, so use each entry's own index.
    pub fn query_gid_table(&self) -> Result<Vec<abi::GidEntry>, Errno> {
        const USUAL_TABLE_ENTRIES: usize = 64;
        // Too little room is `EINVAL`, with no word of how much is needed.
        match self.query_gids(USUAL_TABLE_ENTRIES) {
            Err(Errno::EINVAL) => self.query_gids(MAX_TABLE_ENTRIES),
            result => result,
        }
    }

    fn query_gids(&self, room: usize) -> Result<Vec<abi::GidEntry>, Errno> {
        let mut entries = vec![abi::GidEntry::default(); room];
        let mut count = 0_usize;
        let request = gid_table_request(&mut entries, &mut count);
        // SAFETY: a query hands nothing to the device.
        unsafe { self.execute(request) }?;
        entries.truncate(count);
        Ok(entries)
    }

    pub fn query_p_key(&self, port: u8, index: u16) -> Result<u16, Errno> {
        self.transport.kernel.p_key(port, index)
    }
}
