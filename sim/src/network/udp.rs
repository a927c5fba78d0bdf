//! RoCEv2 through an ordinary UDP socket.
#![allow(unsafe_code)]

use crate::system::set_option;
use crate::wire::{Envelope, Frame, ICRC_BYTES, MAX_PACKET_BYTES, ROCE_PORT, icrc, icrc_matches};
use socket2::{SockAddr, SockAddrStorage};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::{array, io, mem, ptr};

/// The most datagrams that one system call receives.
const BATCH: usize = 32;
/// One byte more than any packet, so that a longer datagram cannot pass as one.
const SLOT_BYTES: usize = MAX_PACKET_BYTES + ICRC_BYTES + 1;
/// The system may grant less. RC fits the default; the rest helps UC and UD, which nothing paces.
const BUFFER_BYTES: i32 = 4 << 20;

/// One device's socket.
pub(crate) struct Socket {
    pub address: IpAddr,
    pub(super) socket: Arc<UdpSocket>,
    /// Packets from the device to itself, which need no system call.
    looped: Vec<Frame>,
    slots: Vec<u8>,
}

fn message(address: *mut libc::c_void, length: u32, parts: &mut [libc::iovec]) -> libc::mmsghdr {
    // SAFETY: all zeros is a valid `mmsghdr`.
    let mut message: libc::mmsghdr = unsafe { mem::zeroed() };
    message.msg_hdr.msg_name = address;
    message.msg_hdr.msg_namelen = length;
    message.msg_hdr.msg_iov = parts.as_mut_ptr();
    message.msg_hdr.msg_iovlen = parts.len() as _;
    message
}

fn part(bytes: &mut [u8]) -> libc::iovec {
    libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    }
}

impl Socket {
    pub fn bind(address: IpAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind((address, ROCE_PORT))?;
        // With fragmentation forbidden, an unconnected socket sends IPv4 identification 0. The
        // ICRC covers that field, so it has to be known.
        let (level, name, value) = match address {
            IpAddr::V4(_) => (
                libc::IPPROTO_IP,
                libc::IP_MTU_DISCOVER,
                libc::IP_PMTUDISC_DO,
            ),
            IpAddr::V6(_) => (
                libc::IPPROTO_IPV6,
                libc::IPV6_MTU_DISCOVER,
                libc::IPV6_PMTUDISC_DO,
            ),
        };
        set_option(socket.as_fd(), level, name, value)?;
        if address.is_ipv6() {
            // RoCE devices leave the UDP checksum out, which IPv6 otherwise forbids.
            set_option(socket.as_fd(), libc::IPPROTO_UDP, libc::UDP_NO_CHECK6_RX, 1)?;
        }
        for buffer in [libc::SO_RCVBUF, libc::SO_SNDBUF] {
            set_option(socket.as_fd(), libc::SOL_SOCKET, buffer, BUFFER_BYTES)?;
        }
        Ok(Self {
            address,
            socket: Arc::new(socket),
            looped: Vec::new(),
            slots: vec![0; BATCH * SLOT_BYTES],
        })
    }

    /// Sends the frames and empties the list. Any that the system refuses are lost.
    pub(super) fn send(&mut self, frames: &mut Vec<Frame>) {
        self.looped
            .extend(frames.extract_if(.., |frame| frame.envelope.destination == self.address));
        let mut extras: Vec<_> = (frames.iter())
            .map(|Frame { envelope, bytes }| {
                let destination = SockAddr::from(SocketAddr::new(envelope.destination, ROCE_PORT));
                (destination, icrc(envelope, ROCE_PORT, bytes))
            })
            .collect();
        let mut parts: Vec<_> = (frames.iter_mut().zip(&mut extras))
            .map(|(frame, (_, icrc))| [part(&mut frame.bytes), part(icrc)])
            .collect();
        let mut messages: Vec<_> = (parts.iter_mut().zip(&extras))
            .map(|(parts, (to, _))| message(to.as_ptr().cast_mut().cast(), to.len(), parts))
            .collect();
        let mut rest = &mut messages[..];
        while !rest.is_empty() {
            let (socket, count) = (self.socket.as_raw_fd(), rest.len() as u32);
            // SAFETY: each message points into `frames`, `extras` and `parts`, which are alive and
            // have not changed since.
            let sent = unsafe {
                libc::sendmmsg(socket, rest.as_mut_ptr(), count, libc::MSG_DONTWAIT as _)
            };
            rest = &mut rest[sent.max(1) as usize..];
        }
        frames.clear();
    }

    /// Passes on a batch of packets whose ICRC is right, and says whether there were any.
    pub(super) fn receive(&mut self, mut deliver: impl FnMut(&Envelope, &[u8])) -> bool {
        let looped = !self.looped.is_empty();
        for frame in self.looped.drain(..) {
            deliver(&frame.envelope, &frame.bytes);
        }
        let mut sources: [_; BATCH] = array::from_fn(|_| SockAddrStorage::zeroed());
        let slots = self.slots.as_chunks_mut::<SLOT_BYTES>().0;
        let mut parts: [_; BATCH] = array::from_fn(|index| [part(&mut slots[index])]);
        let mut messages: [_; BATCH] = array::from_fn(|index| {
            let room = sources[index].size_of();
            message((&raw mut sources[index]).cast(), room, &mut parts[index])
        });
        let (socket, first) = (self.socket.as_raw_fd(), messages.as_mut_ptr());
        // SAFETY: each message points to its own source and slot, with their sizes.
        let count = unsafe {
            libc::recvmmsg(
                socket,
                first,
                BATCH as u32,
                libc::MSG_DONTWAIT as _,
                ptr::null_mut(),
            )
        };
        let received = messages
            .iter()
            .zip(sources)
            .zip(slots)
            .take(count.max(0) as usize);
        for ((message, source), slot) in received {
            // SAFETY: the kernel has stored an address of that length.
            let source = unsafe { SockAddr::new(source, message.msg_hdr.msg_namelen) }.as_socket();
            let Some(source) = source else { continue };
            let envelope = Envelope::new(source.ip(), self.address);
            if let Some(packet) =
                icrc_matches(&envelope, source.port(), &slot[..message.msg_len as usize])
            {
                deliver(&envelope, packet);
            }
        }
        looped || count > 0
    }
}
