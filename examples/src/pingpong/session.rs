//! An end that has met its peer over TCP.

use anyhow::{Context, Result};
use rdma::{Buffer, Endpoint, LocalAddress, PortAddress, transport::Transport};
use std::{iter, net::Ipv6Addr};

use super::Resources;
use super::exchange::{self, Address};
use crate::output::say;
use crate::tcp::{Channel, Role};

pub struct Session {
    /// The address from which the peer is reached.
    pub local: LocalAddress,
    pub(super) resources: Resources,
    pub(super) channel: Channel,
    /// The client speaks first, so the server has the peer's addresses from the start.
    peers: Vec<Address>,
}

impl Session {
    pub(super) fn new(resources: Resources, mut channel: Channel) -> Result<Self> {
        let peers = match channel.role {
            Role::Server => exchange::receive(&mut channel, resources.shape)?,
            Role::Client => Vec::new(),
        };
        let peer_ip = match peers.first() {
            Some(peer) if !peer.gid.is_unspecified() => Some(peer.gid.to_canonical()),
            _ => channel.peer_ip(),
        };
        let local = resources.local_address(peer_ip)?;
        Ok(Self {
            local,
            resources,
            channel,
            peers,
        })
    }

    /// The buffers to post as receives. The client keeps some back for its first messages.
    pub fn receive_buffers(&self) -> Vec<Buffer> {
        let pool = &self.resources.pool;
        iter::from_fn(|| pool.take())
            .take(pool.count() - self.first_messages())
            .collect()
    }

    pub(super) fn first_messages(&self) -> usize {
        let Resources {
            pool,
            shape,
            options,
            ..
        } = &self.resources;
        match self.channel.role {
            Role::Client => shape
                .queue_pairs
                .min(pool.count() / 2)
                .min(options.iters as usize),
            Role::Server => 0,
        }
    }

    /// Swaps endpoints with the peer, and calls `connect` with the peer's. The server connects
    /// before it answers, so it is ready by the time the client can send.
    pub fn exchange<T: Transport, Connected>(
        &mut self,
        ours: &[Endpoint<T>],
        connect: impl FnOnce(&[Endpoint<T>]) -> Result<Connected>,
    ) -> Result<Connected> {
        let shape = self.resources.shape;
        let ours = ours.iter().map(|endpoint| self.describe(endpoint));
        let ours = ours.collect::<Result<Vec<_>>>()?;
        self.print("local address: ", &ours)?;
        if self.channel.role == Role::Client {
            exchange::send(&mut self.channel, &ours, shape)?;
            self.peers = exchange::receive(&mut self.channel, shape)?;
        }
        self.print("remote address:", &self.peers)?;

        // The exchange has no room for an MTU, so the peer is taken to use ours.
        let endpoint = |peer: &Address| {
            let port = PortAddress::new(peer.lid, Some(peer.gid.into()));
            Endpoint::from_parts(port, peer.qpn, peer.psn, self.local.mtu())
        };
        let theirs = self
            .peers
            .iter()
            .map(endpoint)
            .collect::<Result<Vec<_>, _>>()?;
        let connected = connect(&theirs).context("cannot connect to the peer")?;

        match self.channel.role {
            Role::Client => exchange::send_done(&mut self.channel)?,
            Role::Server => {
                exchange::send(&mut self.channel, &ours, shape)?;
                exchange::receive_done(&mut self.channel)?;
            }
        }
        Ok(connected)
    }

    fn describe<T: Transport>(&self, endpoint: &Endpoint<T>) -> Result<Address> {
        // A C peer takes any GID as a request for global routing, which InfiniBand seldom needs.
        let is_global = self.resources.options.gid_idx.is_some()
            || self.local.port().attributes()?.needs_global_route();
        let gid = endpoint.address().gid().filter(|_| is_global);
        Ok(Address {
            lid: endpoint.address().lid(),
            qpn: endpoint.number(),
            psn: endpoint.psn(),
            gid: gid.map_or(Ipv6Addr::UNSPECIFIED, |gid| gid.to_bytes().into()),
        })
    }

    /// With both ends in one process, only the client prints.
    fn print(&self, label: &str, addresses: &[Address]) -> Result<()> {
        if self.channel.role == Role::Client || !self.resources.options.meeting.loopback {
            for address in addresses {
                say(format!("  {label} {address}"))?;
            }
        }
        Ok(())
    }
}
