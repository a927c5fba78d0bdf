//! Socket addresses, to and from the kernel's form.

use std::net::{SocketAddr, SocketAddrV6};

use crate::abi::cm::SocketAddress;

const IPV4: u16 = libc::AF_INET as u16;
const IPV6: u16 = libc::AF_INET6 as u16;

impl From<SocketAddr> for SocketAddress {
    fn from(address: SocketAddr) -> Self {
        let sin6_port = address.port().to_be_bytes();
        match address {
            SocketAddr::V4(address) => Self {
                sin6_family: IPV4,
                sin6_port,
                sin6_flowinfo: address.ip().octets(),
                ..Default::default()
            },
            SocketAddr::V6(address) => Self {
                sin6_family: IPV6,
                sin6_port,
                // The standard library keeps this field as it lies in memory.
                sin6_flowinfo: address.flowinfo().to_ne_bytes(),
                sin6_addr: address.ip().octets(),
                sin6_scope_id: address.scope_id(),
            },
        }
    }
}

impl From<SocketAddress> for SocketAddr {
    fn from(address: SocketAddress) -> Self {
        let port = u16::from_be_bytes(address.sin6_port);
        if address.sin6_family == IPV4 {
            return (address.sin6_flowinfo, port).into();
        }
        let flow = u32::from_ne_bytes(address.sin6_flowinfo);
        SocketAddrV6::new(address.sin6_addr.into(), port, flow, address.sin6_scope_id).into()
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    #[test]
    fn an_ipv4_address_is_laid_out_as_a_sockaddr_in() {
        let address = SocketAddress::from(SocketAddr::from(([192, 0, 2, 1], 0x1c06)));
        assert_eq!(address.as_bytes()[..8], [2, 0, 0x1c, 0x06, 192, 0, 2, 1]);
    }

    #[test]
    fn addresses_of_both_versions_survive_the_round_trip() {
        for text in ["192.0.2.1:7174", "[2001:db8::1]:1", "[fe80::1%7]:65535"] {
            let address: SocketAddr = text.parse().unwrap();
            assert_eq!(SocketAddr::from(SocketAddress::from(address)), address);
        }
    }
}
