//! Handles, what depends on what, and destroying objects.

use super::Command;
use crate::engine::{Handle, Nic, Source};
use rdma_sys::{Errno, abi};
use smallvec::{SmallVec, smallvec};

/// How many of a destroyed object's events its user has read.
#[derive(Default)]
struct Reported {
    completion: u32,
    asynchronous: u32,
}

impl Nic {
    /// The objects that cannot be destroyed while this one lives.
    fn parents(&self, id: u32, object: Handle) -> SmallVec<[Handle; 4]> {
        let file = &self.files[&id];
        match object {
            Handle::Pd(_) | Handle::Cq(_) => SmallVec::new(),
            Handle::Mr(key) => smallvec![Handle::Pd(file.regions[&key].pd)],
            Handle::Srq(number) => smallvec![Handle::Pd(file.srqs[&number].pd)],
            Handle::Ah { pd, .. } => smallvec![Handle::Pd(pd)],
            Handle::Qp(number) => {
                let init = &self.qps[&number].init;
                let always = [
                    Handle::Pd(init.pd),
                    Handle::Cq(init.send_cq),
                    Handle::Cq(init.recv_cq),
                ];
                always
                    .into_iter()
                    .chain(init.srq.map(Handle::Srq))
                    .collect()
            }
        }
    }

    fn destroy(&mut self, id: u32, handle: u32) -> Result<Reported, Errno> {
        let file = self.files.get(&id).ok_or(Errno::EINVAL)?;
        let object = *file.handles.get(&handle).ok_or(Errno::ENOENT)?;
        if file.users.contains_key(&object) {
            return Err(Errno::EBUSY);
        }
        let parents = self.parents(id, object);
        let qp = if let Handle::Qp(number) = object {
            self.remove_qp(number)
        } else {
            None
        };
        let file = self.files.get_mut(&id).ok_or(Errno::EINVAL)?;
        file.handles.remove(&handle);
        file.handle_numbers.free(handle);
        for parent in parents {
            if let Some(users @ 2..) = file.users.remove(&parent) {
                file.users.insert(parent, users - 1);
            }
        }
        let (numbers, mut reported) = (&mut self.numbers, Reported::default());
        match object {
            Handle::Pd(number) => numbers.pds.free(number),
            Handle::Ah { number, .. } => {
                file.context.destroy_ah(number);
                numbers.ahs.free(number);
            }
            Handle::Mr(key) => {
                file.regions.remove(&key);
                numbers.regions.free(key >> u8::BITS);
            }
            Handle::Qp(number) => {
                file.context.destroy_qp(number);
                numbers.qps.free(number);
                let raised = qp.map_or(0, |qp| qp.async_events);
                reported.asynchronous = raised - file.events.discard(Source::Qp(number));
            }
            Handle::Srq(number) => {
                file.context.destroy_srq(number);
                numbers.srqs.free(number);
                let raised = file.srqs.remove(&number).map_or(0, |srq| srq.async_events);
                reported.asynchronous = raised - file.events.discard(Source::Srq(number));
            }
            Handle::Cq(number) => {
                file.context.destroy_cq(number);
                numbers.cqs.free(number);
                let cq = file.cqs.remove(&number).unwrap_or_default();
                reported.asynchronous = cq.async_events - file.events.discard(Source::Cq(number));
                if let Some(channel) = cq.channel.and_then(|inode| file.channels.get_mut(&inode)) {
                    let unread = channel.events.discard(Source::Cq(number));
                    reported.completion = cq.completion_events.wrapping_sub(unread);
                    channel.users -= 1;
                    channel.events.reader.take_if(|_| channel.users == 0);
                    file.watched.retain(|other| *other != number);
                }
            }
        }
        Ok(reported)
    }

    /// Destroys all of a file's objects, dependants first.
    pub fn destroy_objects(&mut self, id: u32) {
        let Some(file) = self.files.get(&id) else {
            return;
        };
        let mut left: Vec<_> = file.handles.keys().copied().collect();
        while !left.is_empty() {
            left.retain(|handle| matches!(self.destroy(id, *handle), Err(Errno::EBUSY)));
        }
    }
}

impl Command<'_, '_> {
    /// Gives a new object its handle.
    pub(super) fn install(&mut self, object: Handle) -> Result<u32, Errno> {
        let parents = self.nic.parents(self.id, object);
        let file = self.file()?;
        for parent in parents {
            *file.users.entry(parent).or_default() += 1;
        }
        let handle = file.handle_numbers.take()?;
        file.handles.insert(handle, object);
        Ok(handle)
    }

    /// The number of the object that a handle names, if it is of the kind that `kind` makes.
    pub(super) fn number(&mut self, handle: u32, kind: fn(u32) -> Handle) -> Result<u32, Errno> {
        use Handle::{Cq, Mr, Pd, Qp, Srq};
        match self.file()?.handles.get(&handle) {
            Some(&object @ (Pd(number) | Mr(number) | Cq(number) | Qp(number) | Srq(number)))
                if object == kind(number) =>
            {
                Ok(number)
            }
            _ => Err(Errno::EINVAL),
        }
    }

    fn destroy(&mut self, handle: u32, kind: fn(u32) -> Handle) -> Result<Reported, Errno> {
        let found = self.file()?.handles.get(&handle).ok_or(Errno::ENOENT)?;
        if std::mem::discriminant(found) != std::mem::discriminant(&kind(0)) {
            return Err(Errno::EINVAL);
        }
        self.nic.destroy(self.id, handle)
    }

    pub(super) fn dealloc_pd(&mut self, request: abi::DeallocPd) -> Result<(), Errno> {
        self.destroy(request.pd_handle, Handle::Pd).map(drop)
    }

    pub(super) fn dereg_mr(&mut self, request: abi::DeregMr) -> Result<(), Errno> {
        self.destroy(request.mr_handle, Handle::Mr).map(drop)
    }

    pub(super) fn destroy_ah(&mut self, request: abi::DestroyAh) -> Result<(), Errno> {
        self.destroy(request.ah_handle, |number| Handle::Ah { number, pd: 0 })
            .map(drop)
    }

    pub(super) fn destroy_cq(
        &mut self,
        request: abi::DestroyCq,
    ) -> Result<abi::DestroyCqResp, Errno> {
        self.destroy(request.cq_handle, Handle::Cq)
            .map(|reported| abi::DestroyCqResp {
                comp_events_reported: reported.completion,
                async_events_reported: reported.asynchronous,
            })
    }

    pub(super) fn destroy_qp(
        &mut self,
        request: abi::DestroyQp,
    ) -> Result<abi::DestroyQpResp, Errno> {
        let events_reported = self.destroy(request.qp_handle, Handle::Qp)?.asynchronous;
        Ok(abi::DestroyQpResp { events_reported })
    }

    pub(super) fn destroy_srq(
        &mut self,
        request: abi::DestroySrq,
    ) -> Result<abi::DestroySrqResp, Errno> {
        let events_reported = self.destroy(request.srq_handle, Handle::Srq)?.asynchronous;
        Ok(abi::DestroySrqResp { events_reported })
    }
}
