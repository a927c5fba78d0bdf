//! The typed transitions.

use super::core::Core;
use super::{Endpoint, QueuePair, Retries};
use crate::device::address::LocalAddress;
use crate::types::error::{Refused, Result};
use crate::types::mtu::{Mtu, PathMtu, SameMtu};
use crate::types::state::{
    CanBecomeErrored, CanBecomeRtr, CanBecomeRts, CanInit, CanReceive, CanSend, Errored, Init,
    Receives, Reset, Rtr, Rts, State,
};
use crate::types::transport::{Addressed, Connected, Reliable, SameTransport, Srd, Transport, Ud};
use crate::work::completion::DatagramSender;
use crate::work::destination::Destination;

/// The queue pair in its next state, or an error that holds it in its old one.
type Moved<T, From, To, R> = Result<QueuePair<T, To, R>, Refused<QueuePair<T, From, R>>>;

const PAST_RESET: &str = "`CanReceive` holds";

impl<T: Transport, S: State, R: Receives> QueuePair<T, S, R> {
    pub(crate) fn step<To: State>(
        mut self,
        transition: impl FnOnce(&mut Core) -> Result<()>,
    ) -> Moved<T, S, To, R> {
        match transition(&mut self.core) {
            Ok(()) => Ok(QueuePair::of(self.core)),
            Err(error) => Err(Refused::new(error, self)),
        }
    }

    /// Binds it to a local address, and draws its first PSN at random.
    ///
    /// # Errors
    /// The address is another device's. Like every transition's, the error holds the queue pair.
    #[doc(alias = "ibv_modify_qp", alias = "IBV_QPS_INIT")]
    pub fn init<M: Mtu>(self, local: &LocalAddress<M>) -> Moved<T, S, Init<M>, R>
    where
        S: CanInit,
    {
        self.step(|core| core.init(&local.origin))
    }

    /// Replaces the first PSN that it will send. Do so before giving out its endpoint.
    ///
    /// # Errors
    /// It has more than 24 bits.
    #[doc(alias = "sq_psn")]
    pub fn set_psn(&mut self, psn: u32) -> Result<()>
    where
        S: CanBecomeRtr,
    {
        self.core.set_psn(psn)
    }

    /// What a peer needs to know of it.
    pub fn endpoint(&self) -> Endpoint<T, S::Mtu>
    where
        S: CanReceive,
    {
        Endpoint::of(self.core.description().expect(PAST_RESET))
    }

    /// Reads a peer's [encoded](Endpoint::to_bytes) endpoint as one that this can connect to.
    ///
    /// # Errors
    /// As for [`Endpoint::from_bytes`].
    pub fn decode_peer(&self, bytes: &[u8]) -> Result<Endpoint<T, S::Mtu>>
    where
        S: CanReceive,
    {
        Endpoint::from_bytes(bytes)
    }

    /// Its path MTU: its own offer, and once it is connected, what both ends agreed.
    pub fn mtu(&self) -> PathMtu
    where
        S: CanReceive,
    {
        self.core.link.as_ref().expect(PAST_RESET).mtu
    }

    /// The longest message that it can send: the port's maximum, or on UD the MTU. SRD's WRITEs
    /// and READs have [limits of their own](crate::DeviceAttributes::max_srd_write).
    pub fn max_message(&self) -> usize
    where
        S: CanReceive,
    {
        self.core.queues.sender.max_message()
    }

    /// Lets it send, on RC with the default [`Retries`]. On SRD too a sender waits for a slow receiver
    /// for as long as it takes, [if the device can](crate::DeviceAttributes::srd_waits_for_receives).
    ///
    /// # Errors
    /// It has failed since the last transition.
    #[doc(alias = "IBV_QPS_RTS")]
    pub fn ready_to_send(self) -> Moved<T, S, Rts<S::Mtu>, R>
    where
        S: CanBecomeRts,
    {
        self.step(|core| core.ready_to_send(Retries::default()))
    }

    /// Lets it send, with retry settings of your own.
    ///
    /// # Errors
    /// A setting is out of range, or it has failed since the last transition.
    pub fn ready_to_send_with(self, retries: Retries) -> Moved<T, S, Rts<S::Mtu>, R>
    where
        T: Reliable,
        S: CanBecomeRts,
    {
        self.step(|core| core.ready_to_send(retries))
    }

    /// Stops it. Every outstanding request completes, as flushed unless it had finished.
    ///
    /// # Errors
    /// The device is gone.
    #[doc(alias = "IBV_QPS_ERR")]
    pub fn into_errored(self) -> Moved<T, S, Errored, R>
    where
        S: CanBecomeErrored,
    {
        self.step(Core::enter_error)
    }

    /// Returns it to its state after creation, from which it can connect again. It keeps its number
    /// and its attachments. Outstanding requests arrive as cancelled, and take up room until they
    /// are polled. Through libibverbs, only mlx4 and mlx5 keep the number.
    ///
    /// # Errors
    /// The device is gone, or the kernel refused. One with a shared receive queue has then already
    /// been stopped, as by [`into_errored`](Self::into_errored).
    #[doc(alias = "IBV_QPS_RESET")]
    pub fn reset(self) -> Moved<T, S, Reset, R> {
        self.step(Core::reset)
    }

    /// Lets a UC, UD or SRD queue pair send again after a failed send, where the device has stopped only
    /// its [send queue](crate::Stage::SendErrored). It does nothing to a healthy one.
    ///
    /// # Errors
    /// The flushed requests have yet to be polled, or the whole queue pair has failed and needs a
    /// [`reset`](Self::reset), as always on RC, hns and rxe.
    pub fn resume(&mut self) -> Result<()>
    where
        S: CanSend,
    {
        self.core.resume()
    }

    /// Resolves the route to a UD or SRD peer. On RoCE this may block for a second. UD datagrams above
    /// the peer's MTU are then refused too.
    ///
    /// On EFA this also makes the peer's device known to the protection domain, until that has no
    /// queue pair or destination left. Only a known device may WRITE or READ here.
    ///
    /// # Errors
    /// The peer cannot be reached.
    pub fn destination<P: SameTransport<T>, M: SameMtu<S::Mtu>>(
        &self,
        peer: &Endpoint<P, M>,
    ) -> Result<Destination<T::Peer>>
    where
        T: Addressed,
        S: CanReceive,
    {
        self.core.destination(&peer.description)
    }

    /// Resolves the route back to a datagram's sender, which must have this queue pair's Q_Key.
    /// Replies have the datagram's version of RoCE, and a global route header if it had one.
    /// Keep the result for further replies: on RoCE this may block for a second.
    ///
    /// # Errors
    /// The sender cannot be reached. Or it is not [known](Self::destination), and this generation of
    /// EFA does not give a stranger's address.
    #[doc(alias = "ibv_create_ah_from_wc")]
    pub fn reply_to(&self, sender: DatagramSender) -> Result<Destination<T::Peer>>
    where
        T: Addressed,
        S: CanReceive,
    {
        self.core.reply_to(sender)
    }
}

impl<T: Connected, S: State, R: Receives> QueuePair<T, S, R> {
    /// Connects it to `peer`, with the smaller of their MTUs and of their read depths. On RoCE this
    /// may block for a second, while the kernel looks for the peer's MAC address.
    ///
    /// # Errors
    /// The peer cannot be reached, or insists on an MTU that this end cannot use.
    #[doc(alias = "IBV_QPS_RTR")]
    pub fn ready_to_receive<P: SameTransport<T>, M: SameMtu<S::Mtu>>(
        self,
        peer: &Endpoint<P, M>,
    ) -> Moved<T, S, Rtr<S::Mtu>, R>
    where
        S: CanBecomeRtr,
    {
        self.step(|core| core.connect(&peer.description))
    }
}

impl<S: State, R: Receives> QueuePair<Ud, S, R> {
    /// Lets it receive datagrams, from anyone who knows its Q_Key.
    ///
    /// # Errors
    /// It has failed since the last transition.
    pub fn ready_to_receive(self) -> Moved<Ud, S, Rtr<S::Mtu>, R>
    where
        S: CanBecomeRtr,
    {
        self.step(Core::listen)
    }
}

impl<S: State, R: Receives> QueuePair<Srd, S, R> {
    /// Lets it receive messages, from anyone who knows its Q_Key.
    ///
    /// # Errors
    /// It has failed since the last transition.
    pub fn ready_to_receive(self) -> Moved<Srd, S, Rtr<S::Mtu>, R>
    where
        S: CanBecomeRtr,
    {
        self.step(Core::listen)
    }
}
