//! A queue pair's life: transitions, posts that are refused, and stopping it without loss.
//!
//! A request that the driver refuses or ignores has no CQE to come. The queue pair is then stopped,
//! so that the device lets go of everything, and the provider flushes what is left by itself.

use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard};

use rdma_sys::abi::ibverbs::{self as ibv, RecvWr, SendWr};
use rdma_sys::abi::{ModifyQp, QpAttrMask, QueryQpResp, event, qp_state};
use rdma_sys::ibverbs::status;
use rdma_sys::{Errno, ObjectKind, Owner, Sentinel};

use super::context::{Context, Handle};
use super::cq::Member;
use super::create::Blueprint;
use super::wr_id::{INDICES, Numbers};
use super::{convert, lock};
use crate::completion::Side;
use crate::driver::QueuePairSpec;

pub(super) struct QueuePair {
    /// Held across every verb, so that a post never meets a reset or a destroy.
    state: Mutex<State>,
    pub sends: Member,
    pub receives: Member,
    blueprint: Blueprint,
    queues: Arc<Mutex<Numbers>>,
    pub context: Arc<Context>,
}

struct State {
    handle: Handle<ibv::Qp>,
    number: u32,
    mode: Mode,
    /// The last state that it was moved to.
    stage: u8,
    /// The counter after the last send that was posted, or that failed to be.
    sends_end: u16,
    /// How many receives were, since the last reset.
    receives_posted: u32,
    /// What a query gave before it was stopped.
    last_query: Option<Box<QueryQpResp>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// Requests go to the driver.
    Running,
    /// No more do, but the device may still hold some.
    Stopping,
    /// The device has let go, and the provider flushes each request at once.
    Stopped,
}

impl QueuePair {
    /// It has no queue pair of the driver's until [`create`](Self::create).
    pub fn new(
        blueprint: Blueprint,
        spec: &QueuePairSpec<'_>,
        queues: &Arc<Mutex<Numbers>>,
    ) -> Result<Arc<Self>, Errno> {
        // Each has two members at most on one completion queue, so those cannot run out first.
        let queue = lock(queues).take_below(INDICES / 2).ok_or(Errno::ENOSPC)?;
        Ok(Arc::new(Self {
            state: Mutex::new(State {
                handle: Handle::Destroyed,
                number: 0,
                mode: Mode::Running,
                stage: qp_state::RESET,
                sends_end: 0,
                receives_posted: 0,
                last_query: None,
            }),
            sends: Member::join(spec.send_cq, queue, Side::Send)?,
            receives: Member::join(spec.recv_cq, queue, Side::Receive)?,
            queues: queues.clone(),
            context: blueprint.domain.context.clone(),
            blueprint,
        }))
    }

    #[inline]
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn id(&self) -> u64 {
        self.blueprint.request.qp_context
    }

    pub fn number(&self) -> u32 {
        self.state().number
    }

    /// Returns its number, and the sizes that the driver gave it.
    pub fn create(&self) -> Result<(u32, ibv::QpCap), Errno> {
        let mut state = self.state();
        let given = self.create_in(&mut state)?;
        Ok((state.number, given))
    }

    fn create_in(&self, state: &mut State) -> Result<ibv::QpCap, Errno> {
        let (raw, given) = self.blueprint.create()?;
        // SAFETY: the queue pair is new.
        state.number = unsafe { (*raw.as_ptr()).qp_num };
        state.handle = Handle::Live(raw);
        if self.blueprint.has_shared_receives() {
            self.receives.add_sharer(state.number);
        }
        Ok(given)
    }

    /// # Safety
    /// `first` starts a list of sends, up to counter `end`, whose memory stays valid for the
    /// device until they complete.
    #[inline]
    pub unsafe fn post_sends(&self, first: *mut SendWr, end: u16) -> Result<(), Errno> {
        let (mut state, mut refused) = (self.state(), null_mut());
        state.sends_end = end;
        let post = self.context.data_path.ibv_post_send;
        // SAFETY: the queue pair is live while the lock is held, and the list is valid.
        self.post(&mut state, |raw| unsafe {
            post(raw, first, &raw mut refused)
        })
    }

    /// # Safety
    /// `first` starts a list of `count` receives, whose memory stays valid for the device until
    /// they complete.
    #[inline]
    pub unsafe fn post_receives(&self, first: *mut RecvWr, count: u32) {
        let (mut state, mut refused) = (self.state(), null_mut());
        state.receives_posted = state.receives_posted.wrapping_add(count);
        let post = self.context.data_path.ibv_post_recv;
        // SAFETY: the queue pair is live while the lock is held, and the list is valid. If it
        // cannot be stopped, a reset or the device's removal recovers the receives.
        let _ = self.post(&mut state, |raw| unsafe {
            post(raw, first, &raw mut refused)
        });
    }

    #[inline(always)]
    fn post(&self, state: &mut State, verb: impl FnOnce(*mut ibv::Qp) -> i32) -> Result<(), Errno> {
        let is_posted = match state.handle {
            Handle::Live(raw) if state.mode == Mode::Running => verb(raw.as_ptr()) == 0,
            _ => false,
        };
        if is_posted && !self.context.quirks.fails_silently {
            return Ok(());
        }
        self.check_post(state, is_posted)
    }

    #[cold]
    fn check_post(&self, state: &mut State, is_posted: bool) -> Result<(), Errno> {
        if state.mode == Mode::Running {
            let has_failed = self.has_failed(state);
            match (is_posted, has_failed) {
                (true, false) => return Ok(()),
                (false, false) => self.context.events.raise(self.id(), event::QP_FATAL),
                (_, true) => {}
            }
        }
        self.flush(state)
    }

    fn has_failed(&self, state: &State) -> bool {
        let queried = self.query_in(state, QpAttrMask::STATE);
        queried.is_ok_and(|queried| queried.qp_state > qp_state::RTS)
    }

    /// Fails it for want of memory. The next doorbell flushes every request.
    pub fn fail(&self) {
        let mut state = self.state();
        if state.mode == Mode::Running {
            state.mode = Mode::Stopping;
            self.context.events.raise(self.id(), event::QP_FATAL);
        }
    }

    /// Stops it, and completes every request that has had no completion as flushed.
    fn flush(&self, state: &mut State) -> Result<(), Errno> {
        if state.mode != Mode::Stopped {
            if state.mode == Mode::Running {
                state.last_query = self.query_in(state, QpAttrMask::all()).ok().map(Box::new);
            }
            state.mode = Mode::Stopping;
            let Context {
                quirks,
                events,
                opened,
                ..
            } = &*self.context;
            if self.blueprint.has_shared_receives() && !quirks.is_software {
                // The receive that it is filling would be stranded.
                self.enter_error(state)?;
                events.await_last_receive(opened, self.id());
            }
            // A destroy discards the events that have not been read.
            events.seen(opened, self.id());
            self.stop(state, quirks.resets_in_place)?;
        }
        // SAFETY: it is stopped, which saved the driver's completions, and it posts nothing since.
        unsafe {
            self.sends.flush_sends(state.sends_end);
            self.receives.flush_receives(state.receives_posted);
        }
        Ok(())
    }

    /// Makes the device let go of every request, by a reset or else a destroy. Every completion
    /// that it wrote is kept, but for the flushes that this causes.
    fn stop(&self, state: &mut State, in_place: bool) -> Result<(), Errno> {
        state.mode = Mode::Stopping;
        let members = [&self.sends, &self.receives];
        members.iter().for_each(|member| member.set_stopping(true));
        // Else a message could be acknowledged after the last look, and its CQE be purged. If this
        // is refused, so is what follows.
        let _ = self.enter_error(state);
        let stopped = match in_place {
            true => self.move_to(state, qp_state::RESET),
            false => {
                (state.handle).destroy_queue(&self.context, self.context.library().ibv_destroy_qp)
            }
        };
        members.iter().for_each(|member| member.set_stopping(false));
        stopped?;
        if !in_place {
            self.receives.remove_sharer(state.number);
        }
        self.context.events.forget(self.id());
        (state.mode, state.stage) = (Mode::Stopped, qp_state::RESET);
        Ok(())
    }

    fn enter_error(&self, state: &mut State) -> Result<(), Errno> {
        let moved = match state.stage {
            qp_state::RESET | qp_state::ERR => Ok(()),
            _ => self.move_to(state, qp_state::ERR),
        };
        self.sends.save();
        self.receives.save();
        moved
    }

    fn move_to(&self, state: &mut State, qp_state: u8) -> Result<(), Errno> {
        let command = ModifyQp {
            qp_state,
            attr_mask: QpAttrMask::STATE.bits(),
            ..Default::default()
        };
        self.send_command(state, &command)
    }

    fn send_command(&self, state: &mut State, command: &ModifyQp) -> Result<(), Errno> {
        let (raw, modify) = (state.handle.get()?, self.context.library().ibv_modify_qp);
        let (mut attributes, mask) = (convert::modify(command), command.attr_mask.cast_signed());
        // SAFETY: the queue pair is live while the lock is held, and so is the struct.
        status(|| unsafe { modify(raw, &raw mut attributes, mask) })?;
        if command.attr_mask & QpAttrMask::STATE.bits() != 0 {
            state.stage = command.qp_state;
        }
        Ok(())
    }

    pub fn modify(&self, command: &ModifyQp) -> Result<(), Errno> {
        let (state, quirks) = (&mut *self.state(), &self.context.quirks);
        let sets_state = command.attr_mask & QpAttrMask::STATE.bits() != 0;
        match sets_state.then_some(command.qp_state) {
            Some(qp_state::RESET) => self.reset(state),
            Some(qp_state::ERR) if state.mode != Mode::Running => self.flush(state),
            // The caller asks again after each post.
            Some(qp_state::ERR) if state.stage == qp_state::ERR && !quirks.flushes_late_posts => {
                self.flush(state)
            }
            Some(qp_state::ERR) => self.enter_error(state),
            _ if state.mode != Mode::Running => Err(Errno::EINVAL),
            Some(qp_state::INIT) => {
                if let Handle::Destroyed = state.handle {
                    self.create_in(state)?;
                }
                let mut command = *command;
                if quirks.is_iwarp {
                    command.attr_mask &= !QpAttrMask::PKEY_INDEX.bits();
                }
                self.send_command(state, &command)
            }
            // The kernel's connection manager makes these moves.
            Some(stage) if quirks.is_iwarp => {
                state.stage = stage;
                Ok(())
            }
            _ => self.send_command(state, command),
        }
    }

    fn reset(&self, state: &mut State) -> Result<(), Errno> {
        let is_unused = state.mode == Mode::Running && state.stage == qp_state::RESET;
        if !is_unused && state.mode != Mode::Stopped {
            self.stop(state, self.context.quirks.resets_in_place)?;
        }
        self.sends.restart();
        self.receives.restart();
        (state.mode, state.last_query) = (Mode::Running, None);
        (state.sends_end, state.receives_posted) = (0, 0);
        if let Handle::Destroyed = state.handle {
            // The reset has happened. The move to Init tries again, and reports a failure.
            let _ = self.create_in(state);
        }
        Ok(())
    }

    pub fn query(&self, mask: QpAttrMask) -> Result<QueryQpResp, Errno> {
        self.query_in(&self.state(), mask)
    }

    fn query_in(&self, state: &State, mask: QpAttrMask) -> Result<QueryQpResp, Errno> {
        let in_stage = |qp_state| QueryQpResp {
            qp_state,
            ..state.last_query.as_deref().copied().unwrap_or_default()
        };
        let raw = match state.handle {
            _ if state.mode != Mode::Running => return Ok(in_stage(qp_state::ERR)),
            Handle::Destroyed => return Ok(in_stage(qp_state::RESET)),
            _ => state.handle.get()?,
        };
        let (mut attributes, mut created) = Default::default();
        let (query, bits) = (
            self.context.library().ibv_query_qp,
            mask.bits().cast_signed(),
        );
        // SAFETY: the queue pair is live while the lock is held, and the structs are the call's.
        match status(|| unsafe { query(raw, &raw mut attributes, bits, &raw mut created) }) {
            // mana has no query. Its events say when it has failed.
            Err(Errno::EOPNOTSUPP | Errno::ENOSYS) if mask == QpAttrMask::STATE => {
                let seen = self.context.events.seen(&self.context.opened, self.id());
                Ok(in_stage(if seen.failure {
                    qp_state::ERR
                } else {
                    state.stage
                }))
            }
            queried => queried.map(|()| convert::queue_pair(&attributes)),
        }
    }
}

impl Owner for QueuePair {
    fn destroy(&self, _: ObjectKind, _: u32) -> Result<(), Errno> {
        self.stop(&mut self.state(), false)?;
        self.sends.leave();
        self.receives.leave();
        lock(&self.queues).give_back(self.sends.id.queue());
        Ok(())
    }

    fn sentinel(&self) -> &Sentinel {
        &self.context.sentinel
    }
}
