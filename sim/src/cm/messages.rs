//! The messages between two managers, and a connection's states, as in `cm.c`.
//!
//! They meet the fabric's faults as packets do. A request, a reply and a request to disconnect are
//! sent again until they are answered; the others are sent once.

use super::{Cm, Due, Id, Path, Phase, require};
use crate::engine::{Port, Time};
use crate::wire::MASK_24;
use rdma_sys::Errno;
use rdma_sys::abi::cm::ConnParam;
use rdma_sys::abi::{QpAttr, qp_state};
use rdma_sys::cm::{REJECT_DATA, REPLY_DATA, REQUEST_DATA, event_code, reject_reason};
use std::net::SocketAddr;
use zerocopy::FromZeros;

/// `CMA_CM_RESPONSE_TIMEOUT`: 4.096 microseconds times 2 to the 20th.
const RESPONSE_TIMEOUT: Time = Time::from_nanos(4096 << 20);
/// `CMA_MAX_CM_RETRIES`.
const RETRIES: u8 = 15;

#[derive(Clone, Copy)]
pub(super) struct Connection {
    state: State,
    /// The PSN that it expects first.
    psn: u32,
    /// Known once the peer has been heard.
    remote: Option<Remote>,
}

#[derive(Clone, Copy)]
struct Remote {
    node: usize,
    id: u32,
    queue_pair: u32,
    psn: u32,
}

/// The kernel's `ib_cm_state`. Its idle and time-wait states are both `Over`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    RequestSent,
    RequestReceived,
    ReplySent,
    ReplyReceived,
    Established,
    DisconnectSent,
    DisconnectReceived,
    Over,
}

#[derive(Clone)]
pub(super) struct Message {
    node: usize,
    from: u32,
    /// `None` until the server has been heard.
    to: Option<u32>,
    source: SocketAddr,
    destination: SocketAddr,
    path: Path,
    traffic_class: u8,
    psn: u32,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Request(ConnParam),
    Reply(ConnParam),
    Ready,
    Reject(i32, ConnParam),
    Disconnect,
    Disconnected,
}

/// As the peer's event gives it: its data padded to `room`, and its depths crossed over.
fn as_received(sent: ConnParam, room: usize) -> Result<ConnParam, Errno> {
    let length = usize::from(sent.private_data_len);
    require(length <= room)?;
    let mut param = ConnParam {
        private_data_len: room as u8,
        responder_resources: sent.initiator_depth,
        initiator_depth: sent.responder_resources,
        ..sent
    };
    param.private_data[length..].fill(0);
    Ok(param)
}

fn rejection(reason: i32, data: &[u8]) -> Kind {
    let mut param = ConnParam::new_zeroed();
    param.private_data[..data.len()].copy_from_slice(data);
    param.private_data_len = REJECT_DATA as u8;
    Kind::Reject(reason, param)
}

impl Cm<'_> {
    fn state(&self, number: u32) -> Option<State> {
        Some(self.all.ids.get(&number)?.connection?.state)
    }

    fn enter(&mut self, number: u32, state: State) {
        let id = self.all.id(number);
        let (node, connection) = (id.node, id.connection.as_mut().expect("it has a state"));
        let was_live = std::mem::replace(&mut connection.state, state) != State::Over;
        if let Some(remote) = connection
            .remote
            .filter(|_| was_live && state == State::Over)
        {
            self.all.by_client.remove(&remote.id);
            self.all
                .by_queue_pair
                .remove(&(node, remote.node, remote.queue_pair));
        }
    }

    fn open_connection(&mut self, number: u32, state: State) {
        let psn = self.switch.random.u32(..=MASK_24);
        let id = self.all.id(number);
        id.phase = Phase::Connecting;
        id.connection = Some(Connection {
            state,
            psn,
            remote: None,
        });
    }

    fn meet(&mut self, number: u32, message: &Message, queue_pair: u32) {
        let id = self.all.id(number);
        let key = (id.node, message.node, queue_pair);
        id.connection.as_mut().expect("it has a state").remote = Some(Remote {
            node: message.node,
            id: message.from,
            queue_pair,
            psn: message.psn,
        });
        self.all.by_queue_pair.insert(key, number);
    }

    fn send(&mut self, number: u32, kind: Kind) {
        let id = &self.all.ids[&number];
        let (Some(connection), Some(path), false) = (id.connection, id.path, id.is_silent) else {
            return;
        };
        let message = Message {
            node: id.node,
            from: number,
            to: connection.remote.map(|remote| remote.id),
            source: id.local,
            destination: id.peer,
            path,
            traffic_class: id.traffic_class,
            psn: connection.psn,
            kind,
        };
        self.transmit(message, RETRIES);
    }

    /// Answers for a node at which no id takes the message.
    fn answer(&mut self, node: usize, message: Message, kind: Kind) {
        let answer = Message {
            node,
            from: 0,
            to: Some(message.from),
            source: message.destination,
            destination: message.source,
            kind,
            ..message
        };
        self.transmit(answer, 0);
    }

    fn transmit(&mut self, message: Message, retries_left: u8) {
        if self.port(message.node).up {
            for arrival in self.switch.arrivals(self.now) {
                self.all
                    .set_timer(arrival, Due::Arrival(Box::new(message.clone())));
            }
        }
        if matches!(
            message.kind,
            Kind::Request(_) | Kind::Reply(_) | Kind::Disconnect
        ) {
            let retry = Due::Retry(Box::new(message), retries_left);
            self.all.set_timer(self.now + RESPONSE_TIMEOUT, retry);
        }
    }

    pub(super) fn retry(&mut self, message: Message, left: u8) {
        let (number, timed_out) = (message.from, -Errno::ETIMEDOUT.0);
        match (&message.kind, self.state(number)) {
            (Kind::Request(_), Some(State::RequestSent))
            | (Kind::Reply(_), Some(State::ReplySent))
            | (Kind::Disconnect, Some(State::DisconnectSent)) => {}
            _ => return,
        }
        if left > 0 {
            return self.transmit(message, left - 1);
        }
        self.enter(number, State::Over);
        match message.kind {
            Kind::Disconnect => self.report_disconnection(number, timed_out),
            _ => self
                .all
                .raise(number, event_code::UNREACHABLE, timed_out, None),
        }
    }

    fn report_disconnection(&mut self, number: u32, status: i32) {
        if std::mem::replace(&mut self.all.id(number).phase, Phase::Disconnected)
            == Phase::Connecting
        {
            self.all
                .raise(number, event_code::DISCONNECTED, status, None);
        }
    }

    pub(super) fn connect(&mut self, number: u32, param: ConnParam) -> Result<(), Errno> {
        let id = &self.all.ids[&number];
        let path = id.path.filter(|_| id.phase == Phase::RouteResolved);
        self.address_vector(id, path.ok_or(Errno::EINVAL)?)?;
        let param = as_received(param, REQUEST_DATA)?;
        self.open_connection(number, State::RequestSent);
        self.send(number, Kind::Request(param));
        Ok(())
    }

    /// A server has a `param`. A client has none, and so confirms. A failure rejects the peer.
    pub(super) fn accept(&mut self, number: u32, param: Option<ConnParam>) -> Result<(), Errno> {
        require(self.all.id(number).phase == Phase::Connecting)?;
        let param = param.map(|param| as_received(param, REPLY_DATA));
        let (state, kind) = match (self.state(number), param) {
            (Some(State::RequestReceived), Some(Ok(param))) => {
                (State::ReplySent, Kind::Reply(param))
            }
            (Some(State::ReplyReceived), None) => (State::Established, Kind::Ready),
            _ => {
                let _ = self.reject(number, reject_reason::CONSUMER_DEFINED, &[]);
                return Err(Errno::EINVAL);
            }
        };
        self.enter(number, state);
        self.send(number, kind);
        Ok(())
    }

    pub(super) fn reject(&mut self, number: u32, reason: i32, data: &[u8]) -> Result<(), Errno> {
        use State::*;
        let state = self.state(number);
        require(matches!(
            state,
            Some(RequestSent | RequestReceived | ReplySent | ReplyReceived)
        ))?;
        require(data.len() <= REJECT_DATA)?;
        self.enter(number, Over);
        self.send(number, rejection(reason, data));
        Ok(())
    }

    pub(super) fn disconnect(&mut self, number: u32) -> Result<(), Errno> {
        let (state, kind) = match self.state(number).ok_or(Errno::EINVAL)? {
            State::Established => (State::DisconnectSent, Kind::Disconnect),
            State::DisconnectReceived => (State::Over, Kind::Disconnected),
            _ => return Ok(()),
        };
        self.enter(number, state);
        self.send(number, kind);
        Ok(())
    }

    /// Tells the peer, once, that the id is going.
    pub(super) fn withdraw(&mut self, number: u32) {
        let reason = match self.state(number) {
            None => return,
            Some(State::RequestSent) => reject_reason::TIMEOUT,
            Some(_) => reject_reason::CONSUMER_DEFINED,
        };
        // Each is refused, or does nothing, in the states that the other is for.
        let _ = self.reject(number, reason, &[]);
        let _ = self.disconnect(number);
        self.enter(number, State::Over);
    }

    pub(super) fn attributes(&self, number: u32, wanted: u32) -> Result<QpAttr, Errno> {
        use State::*;
        let id = &self.all.ids[&number];
        let mut attributes = QpAttr::new_zeroed();
        (attributes.qp_state, attributes.port_num) = (wanted, Port::NUMBER);
        let wanted = u8::try_from(wanted).map_err(|_| Errno::EINVAL)?;
        let (Some(connection), Some(path)) = (id.connection, id.path) else {
            return Ok(attributes);
        };
        require(!matches!(
            connection.state,
            DisconnectSent | DisconnectReceived | Over
        ))?;
        match (wanted, connection.remote) {
            (qp_state::INIT, _) => {}
            (qp_state::RTR, Some(remote)) => {
                attributes.ah_attr = self.address_vector(id, path)?;
                attributes.path_mtu = path.mtu.into();
                (attributes.dest_qp_num, attributes.rq_psn) = (remote.queue_pair, connection.psn);
            }
            (qp_state::RTS, Some(remote)) => attributes.sq_psn = remote.psn,
            _ => return Err(Errno::EINVAL),
        }
        Ok(attributes)
    }

    pub(super) fn deliver(&mut self, message: Message) {
        use State::*;
        let node = self.reachable(message.node, message.destination.ip());
        let Some(node) = node.filter(|&node| self.port(node).takes(message.path.has_grh)) else {
            return;
        };
        let number = message
            .to
            .or_else(|| self.all.by_client.get(&message.from).copied());
        let Some((number, state)) = number.and_then(|number| Some((number, self.state(number)?)))
        else {
            return match message.kind {
                Kind::Request(param) => self.take_request(node, message, param),
                Kind::Disconnect => self.answer(node, message, Kind::Disconnected),
                _ => {}
            };
        };
        if self.all.id(number).is_silent {
            return;
        }
        match (&message.kind, state) {
            (Kind::Reply(param), RequestSent) => {
                self.meet(number, &message, param.qp_num);
                self.enter(number, ReplyReceived);
                self.all
                    .raise(number, event_code::CONNECT_RESPONSE, 0, Some(param));
            }
            (Kind::Reply(_), Established) => self.send(number, Kind::Ready),
            (Kind::Ready, ReplySent) => {
                self.enter(number, Established);
                self.all.raise(number, event_code::ESTABLISHED, 0, None);
            }
            (Kind::Reject(..), DisconnectReceived | Over) => {}
            (Kind::Reject(reason, param), _) => {
                self.enter(number, Over);
                self.all
                    .raise(number, event_code::REJECTED, *reason, Some(param));
            }
            (Kind::Disconnect, ReplySent | Established | DisconnectSent) => {
                self.enter(number, DisconnectReceived);
                self.report_disconnection(number, 0);
            }
            (Kind::Disconnect, Over) => self.send(number, Kind::Disconnected),
            (Kind::Disconnected, DisconnectSent | DisconnectReceived) => {
                self.enter(number, Over);
                self.report_disconnection(number, 0);
            }
            _ => {}
        }
    }

    fn take_request(&mut self, node: usize, message: Message, param: ConnParam) {
        if let Some(&stale) = self
            .all
            .by_queue_pair
            .get(&(node, message.node, param.qp_num))
        {
            if self.state(stale) == Some(State::Established) {
                let _ = self.disconnect(stale);
            }
            return self.answer(
                node,
                message,
                rejection(reject_reason::STALE_CONNECTION, &[]),
            );
        }
        let Some(listener) = self.listener(node, message.destination) else {
            return self.answer(
                node,
                message,
                rejection(reject_reason::INVALID_SERVICE_ID, &[]),
            );
        };
        // With a full backlog nothing is said, so that the client asks again.
        let Id {
            file,
            backlog: backlog @ 1..,
            ..
        } = *self.all.id(listener)
        else {
            return;
        };
        self.all.id(listener).backlog = backlog - 1;
        let number = self.all.add_id(file, 0);
        let id = self.all.id(number);
        (id.local, id.peer, id.has_device) = (message.destination, message.source, true);
        (id.path, id.traffic_class) = (Some(message.path), message.traffic_class);
        self.open_connection(number, State::RequestReceived);
        self.meet(number, &message, param.qp_num);
        self.all.by_client.insert(message.from, number);
        self.all.raise_about(
            listener,
            number,
            event_code::CONNECT_REQUEST,
            0,
            Some(&param),
        );
    }
}
