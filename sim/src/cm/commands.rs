//! Decoding commands, and the checks that `ucma.c` makes before it acts on one.

use super::{Cm, Phase, require};
use rdma_sys::Errno;
use rdma_sys::abi::cm::{self, Header, SocketAddress, command, option, port_space};
use rdma_sys::cm::{event_code, reject_reason};
use std::net::SocketAddr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The default of `net.rdma_ucm.max_backlog`.
const LONGEST_BACKLOG: u32 = 1024;

fn read<C: FromBytes>(command: &[u8]) -> Result<C, Errno> {
    let read = C::read_from_prefix(command);
    read.map(|(command, _)| command).map_err(|_| Errno::EFAULT)
}

/// The place for a response, checked before the command has any effect.
struct Response<'a>(&'a mut [u8]);

impl<'a> Response<'a> {
    fn of<R>(header: Header, pointee: &'a mut [u8]) -> Result<Self, Errno> {
        if usize::from(header.output) < size_of::<R>() {
            return Err(Errno::ENOSPC);
        }
        let place = pointee.get_mut(..size_of::<R>());
        place.map(Self).ok_or(Errno::EFAULT)
    }

    fn give(self, response: impl IntoBytes + Immutable) -> Result<(), Errno> {
        self.0.copy_from_slice(response.as_bytes());
        Ok(())
    }
}

fn socket_address(address: SocketAddress) -> Result<SocketAddr, Errno> {
    let family = i32::from(address.sin6_family);
    require(matches!(family, libc::AF_INET | libc::AF_INET6)).map(|()| address.into())
}

impl Cm<'_> {
    pub(super) fn run(
        &mut self,
        file: u32,
        header: Header,
        input: &[u8],
        pointee: &mut [u8],
    ) -> Result<(), Errno> {
        let input = input.get(..header.input.into()).ok_or(Errno::EINVAL)?;
        match header.cmd {
            command::CREATE_ID => {
                let response = Response::of::<cm::CreateIdResp>(header, pointee)?;
                let cm::CreateId { uid, ps, .. } = read(input)?;
                require(ps == port_space::TCP)?;
                let id = self.all.add_id(file, uid);
                response.give(cm::CreateIdResp { id })
            }
            command::DESTROY_ID => {
                let response = Response::of::<cm::DestroyIdResp>(header, pointee)?;
                let cm::DestroyId { id, .. } = read(input)?;
                self.find(file, id)?;
                self.destroy(id);
                response.give(cm::DestroyIdResp::default())
            }
            command::MIGRATE_ID => {
                let response = Response::of::<cm::MigrateResp>(header, pointee)?;
                let cm::MigrateId { id, fd, .. } = read(input)?;
                self.migrate(self.usable(fd, id)?, fd, file);
                response.give(cm::MigrateResp::default())
            }
            command::GET_EVENT => {
                let response = Response::of::<cm::EventResp>(header, pointee)?;
                response.give(self.next_event(file)?)
            }
            command::SET_OPTION => self.set_option(file, read(input)?, pointee),
            command::BIND_IP => {
                let cm::BindIp { id, addr, .. } = read(input)?;
                let address = socket_address(addr)?;
                self.bind(self.usable(file, id)?, address)
            }
            command::LISTEN => {
                let cm::Listen { id, backlog } = read(input)?;
                let backlog = match backlog {
                    1..=LONGEST_BACKLOG => backlog,
                    _ => LONGEST_BACKLOG,
                };
                self.listen(self.usable(file, id)?, backlog)
            }
            command::RESOLVE_IP => {
                let request: cm::ResolveIp = read(input)?;
                let given = (request.src_addr.sin6_family != 0).then_some(request.src_addr);
                let source = given.map(socket_address).transpose()?;
                let peer = socket_address(request.dst_addr)?;
                let id = self.usable(file, request.id)?;
                self.resolve_address(id, source, peer, request.timeout_ms)
            }
            command::RESOLVE_ROUTE => {
                let cm::ResolveRoute { id, timeout_ms } = read(input)?;
                let id = self.on_device(file, id)?;
                require(timeout_ms != 0)?;
                self.resolve_route(id)
            }
            command::QUERY_ROUTE => {
                let response = Response::of::<cm::QueryRouteResp>(header, pointee)?;
                let cm::Query { id, .. } = read(input)?;
                response.give(self.describe_route(self.usable(file, id)?))
            }
            command::INIT_QP_ATTR => {
                let response = Response::of::<rdma_sys::abi::QpAttr>(header, pointee)?;
                let cm::InitQpAttr { id, qp_state, .. } = read(input)?;
                response.give(self.attributes(self.on_device(file, id)?, qp_state)?)
            }
            command::CONNECT => {
                let cm::Connect { id, conn_param, .. } = read(input)?;
                require(conn_param.valid != 0)?;
                self.connect(self.on_device(file, id)?, conn_param)
            }
            command::ACCEPT => {
                let request: cm::Accept = read(input)?;
                let id = self.on_device(file, request.id)?;
                let param = Some(request.conn_param).filter(|param| param.valid != 0);
                self.accept(id, param)?;
                if param.is_some() {
                    self.all.id(id).uid = request.uid;
                }
                Ok(())
            }
            command::REJECT => {
                let request: cm::Reject = read(input)?;
                let reason = i32::from(request.reason);
                require(matches!(reason, 0 | reject_reason::CONSUMER_DEFINED))?;
                let data = &request.private_data[..request.private_data_len.into()];
                let id = self.on_device(file, request.id)?;
                self.reject(id, reject_reason::CONSUMER_DEFINED, data)
            }
            command::DISCONNECT => {
                let cm::Disconnect { id } = read(input)?;
                self.disconnect(self.on_device(file, id)?)
            }
            _ => Err(Errno::ENOSYS),
        }
    }

    fn find(&self, file: u32, number: u32) -> Result<&super::Id, Errno> {
        let id = self.all.ids.get(&number).ok_or(Errno::ENOENT)?;
        require(id.file == file).map(|()| id)
    }

    fn usable(&self, file: u32, number: u32) -> Result<u32, Errno> {
        match self.find(file, number)?.is_closed {
            true => Err(Errno::ENXIO),
            false => Ok(number),
        }
    }

    fn on_device(&self, file: u32, number: u32) -> Result<u32, Errno> {
        self.usable(file, number)?;
        require(self.all.ids[&number].has_device).map(|()| number)
    }

    fn migrate(&mut self, number: u32, from: u32, to: u32) {
        let events = self.all.file(from).release(number);
        self.all.id(number).file = to;
        let file = self.all.file(to);
        file.ids.push(number);
        file.events.extend(events);
        if !file.events.is_empty() {
            file.readable.set();
        }
    }

    fn next_event(&mut self, file: u32) -> Result<cm::EventResp, Errno> {
        let file = self.all.file(file);
        let (owner, event) = file.events.pop_front().ok_or(Errno::EAGAIN)?;
        if file.events.is_empty() {
            file.readable.clear();
        }
        if event.event == event_code::CONNECT_REQUEST {
            self.all.id(owner).backlog += 1;
        }
        Ok(event)
    }

    fn set_option(&mut self, file: u32, request: cm::SetOption, value: &[u8]) -> Result<(), Errno> {
        let number = self.usable(file, request.id)?;
        let id = self.all.id(number);
        let value = value.get(..request.optlen as usize).ok_or(Errno::EFAULT)?;
        match (request.level, request.optname, value) {
            (option::ID, option::ID_TOS, &[traffic_class]) => id.traffic_class = traffic_class,
            (option::ID, option::ID_REUSEADDR, [_, _, _, _]) => {
                let reuse = value != [0; 4];
                require(reuse && id.phase != Phase::Listening || id.phase == Phase::Idle)?;
                id.reuses_address = reuse;
            }
            (option::ID, option::ID_TOS | option::ID_REUSEADDR, _) => return Err(Errno::EINVAL),
            _ => return Err(Errno::ENOSYS),
        }
        Ok(())
    }
}
