//! Creating completion queues, their channels, queue pairs and shared receive queues.

use super::Command;
use super::query::COMPLETION_VECTORS;
use crate::engine::{Channel, CompletionQueue, EventQueue, Handle, QueuePair, SharedQueue};
use crate::frontend::{Caps, CqInit, QpInit, SrqInit, Transport};
use crate::system;
use rdma_sys::Errno;
use rdma_sys::abi::{self, qp_type, srq_attr_mask};
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::MetadataExt;

impl Command<'_, '_> {
    pub(super) fn create_comp_channel(
        &mut self,
        _: abi::CreateCompChannel,
    ) -> Result<abi::CreateCompChannelResp, Errno> {
        let channels = &mut self.file()?.channels;
        // No command destroys a channel: its user just closes it.
        channels.retain(|_, channel| channel.users > 0 || !channel.events.is_abandoned());
        let (events, user_end) = EventQueue::new()?;
        let user_end = File::from(user_end);
        channels.insert(user_end.metadata()?.ino(), Channel { events, users: 0 });
        Ok(abi::CreateCompChannelResp {
            fd: user_end.into_raw_fd().cast_unsigned(),
        })
    }

    pub(super) fn create_cq(&mut self, request: abi::CreateCq) -> Result<abi::CreateCqResp, Errno> {
        let abi::CreateCq {
            user_handle,
            cqe,
            comp_vector,
            comp_channel,
            ..
        } = request;
        let request = abi::ExCreateCq {
            user_handle,
            cqe,
            comp_vector,
            comp_channel,
            ..Default::default()
        };
        self.ex_create_cq(request).map(|response| response.base)
    }

    pub(super) fn ex_create_cq(
        &mut self,
        request: abi::ExCreateCq,
    ) -> Result<abi::ExCreateCqResp, Errno> {
        if request.comp_mask != 0
            || request.reserved != 0
            || request.comp_vector >= COMPLETION_VECTORS
        {
            return Err(Errno::EINVAL);
        }
        let mut channel = None;
        if request.comp_channel >= 0 {
            let reader = system::duplicate(request.comp_channel)?;
            let inode = reader.metadata()?.ino();
            self.file()?.channels.get(&inode).ok_or(Errno::EBADF)?;
            channel = Some((inode, reader));
        }
        let (entries, flags) = (request.cqe, request.flags);
        let (number, cqe) = self.numbered(
            |numbers| &mut numbers.cqs,
            |number, context, call| {
                context.create_cq(
                    &CqInit {
                        number,
                        entries,
                        flags,
                    },
                    call,
                )
            },
        )?;
        let (file, inode) = (self.file()?, channel.as_ref().map(|(inode, _)| *inode));
        file.cqs
            .insert(number, CompletionQueue::new(request.user_handle, inode));
        if let Some((inode, reader)) = channel
            && let Some(channel) = file.channels.get_mut(&inode)
        {
            channel.users += 1;
            channel.events.reader = Some(reader.into());
        }
        let cq_handle = self.install(Handle::Cq(number))?;
        Ok(abi::ExCreateCqResp {
            base: abi::CreateCqResp { cq_handle, cqe },
            comp_mask: 0,
            response_length: self.response_length::<abi::ExCreateCqResp>(),
        })
    }

    pub(super) fn create_qp(&mut self, request: abi::CreateQp) -> Result<abi::CreateQpResp, Errno> {
        let request = abi::ExCreateQp {
            user_handle: request.user_handle,
            pd_handle: request.pd_handle,
            send_cq_handle: request.send_cq_handle,
            recv_cq_handle: request.recv_cq_handle,
            srq_handle: request.srq_handle,
            max_send_wr: request.max_send_wr,
            max_recv_wr: request.max_recv_wr,
            max_send_sge: request.max_send_sge,
            max_recv_sge: request.max_recv_sge,
            max_inline_data: request.max_inline_data,
            sq_sig_all: request.sq_sig_all,
            qp_type: request.qp_type,
            is_srq: request.is_srq,
            ..Default::default()
        };
        self.ex_create_qp(request).map(|response| response.base)
    }

    pub(super) fn ex_create_qp(
        &mut self,
        request: abi::ExCreateQp,
    ) -> Result<abi::ExCreateQpResp, Errno> {
        if request.comp_mask != 0 || request.reserved != 0 {
            return Err(Errno::EINVAL);
        }
        let mut init = QpInit {
            number: 0,
            pd: self.number(request.pd_handle, Handle::Pd)?,
            transport: match request.qp_type {
                qp_type::RC => Transport::Rc,
                qp_type::UC => Transport::Uc,
                qp_type::UD => Transport::Ud,
                qp_type::DRIVER if self.nic.model.srd.is_some() => Transport::Srd,
                _ => return Err(Errno::EOPNOTSUPP),
            },
            send_cq: self.number(request.send_cq_handle, Handle::Cq)?,
            recv_cq: self.number(request.recv_cq_handle, Handle::Cq)?,
            srq: (request.is_srq != 0)
                .then(|| self.number(request.srq_handle, Handle::Srq))
                .transpose()?,
            caps: Caps {
                max_send_wr: request.max_send_wr,
                max_recv_wr: request.max_recv_wr,
                max_send_sge: request.max_send_sge,
                max_recv_sge: request.max_recv_sge,
                max_inline_data: request.max_inline_data,
            },
            signal_all: request.sq_sig_all != 0,
            flags: request.create_flags,
        };
        (init.number, init.caps) = self.numbered(
            |numbers| &mut numbers.qps,
            |number, context, call| context.create_qp(&QpInit { number, ..init }, call),
        )?;
        self.nic
            .add_qp(QueuePair::new(self.id, request.user_handle, init));
        let base = abi::CreateQpResp {
            qp_handle: self.install(Handle::Qp(init.number))?,
            qpn: init.number,
            max_send_wr: init.caps.max_send_wr,
            max_recv_wr: init.caps.max_recv_wr,
            max_send_sge: init.caps.max_send_sge,
            max_recv_sge: init.caps.max_recv_sge,
            max_inline_data: init.caps.max_inline_data,
            reserved: 0,
        };
        let response_length = self.response_length::<abi::ExCreateQpResp>();
        Ok(abi::ExCreateQpResp {
            base,
            comp_mask: 0,
            response_length,
        })
    }

    /// As on the real devices, the limit given here arms nothing.
    pub(super) fn create_srq(
        &mut self,
        request: abi::CreateSrq,
    ) -> Result<abi::CreateSrqResp, Errno> {
        let abi::CreateSrq {
            user_handle,
            max_wr,
            max_sge,
            ..
        } = request;
        if self.nic.model.limits.max_srq == 0 {
            return Err(Errno::EOPNOTSUPP);
        }
        let pd = self.number(request.pd_handle, Handle::Pd)?;
        let (number, (max_wr, max_sge)) = self.numbered(
            |numbers| &mut numbers.srqs,
            |number, context, call| {
                context.create_srq(
                    &SrqInit {
                        number,
                        max_wr,
                        max_sge,
                    },
                    call,
                )
            },
        )?;
        let srq = SharedQueue {
            user_handle,
            pd,
            max_wr,
            max_sge,
            limit: 0,
            async_events: 0,
        };
        self.file()?.srqs.insert(number, srq);
        let srq_handle = self.install(Handle::Srq(number))?;
        // Only XRC queues report their number here.
        Ok(abi::CreateSrqResp {
            srq_handle,
            max_wr,
            max_sge,
            srqn: 0,
        })
    }

    fn shared_queue(&mut self, handle: u32) -> Result<&mut SharedQueue, Errno> {
        let number = self.number(handle, Handle::Srq)?;
        self.file()?.srqs.get_mut(&number).ok_or(Errno::EINVAL)
    }

    pub(super) fn modify_srq(&mut self, request: abi::ModifySrq) -> Result<(), Errno> {
        let srq = self.shared_queue(request.srq_handle)?;
        let sets_limit = request.attr_mask & srq_attr_mask::LIMIT != 0;
        let resizes = request.attr_mask & srq_attr_mask::MAX_WR != 0;
        if resizes || sets_limit && request.srq_limit > srq.max_wr {
            return Err(Errno::EINVAL);
        }
        if sets_limit {
            srq.limit = request.srq_limit;
        }
        Ok(())
    }

    pub(super) fn query_srq(&mut self, request: abi::QuerySrq) -> Result<abi::QuerySrqResp, Errno> {
        let &mut SharedQueue {
            max_wr,
            max_sge,
            limit,
            ..
        } = self.shared_queue(request.srq_handle)?;
        Ok(abi::QuerySrqResp {
            max_wr,
            max_sge,
            srq_limit: limit,
            reserved: 0,
        })
    }
}
