//! Doorbell pages: the static ones that come with a context, and those that are objects.

use std::sync::{Arc, Weak};

use rdma_providers::mlx5::layout::{Control, uar};
use rdma_sys::abi::mlx5::{
    self, lib_cap, mmap_command, qp_flag, uar_attribute, uar_method, uar_type,
};
use zerocopy::{FromZeros, IntoBytes};

use super::{Device, require};
use crate::frontend::{Call, DevicePage, Errno, NumberMap, Register, page_size};

pub(super) const MAX_OBJECTS: u16 = 1024;
/// A BlueFlame register, which has two halves.
const REGISTER_BYTES: usize = 512;
const MAX_STATIC_REGISTERS: u32 = 512;
/// The registers that a context with static pages can add, by mapping more.
const EXTRA_REGISTERS: u32 = 1024;
/// Pages are numbered in one series: static ones, extra ones, and from here on objects.
const FIRST_OBJECT: u32 = 1024;
/// The mmap commands from this one up name objects.
const OBJECT_COMMAND: u64 = 9;
/// The register index of a queue pair whose page the user chose.
const NO_REGISTER: u32 = 1 << 31;

struct Page {
    memory: DevicePage,
    _share: Option<Arc<()>>,
    send: Vec<Register>,
    arm: Vec<Register>,
}

/// Where a queue pair's doorbell is.
#[derive(Clone, Copy)]
pub(super) struct Doorbell {
    /// The device's number for the UAR.
    uar: u32,
    /// The static register, if the driver chose one.
    register: Option<u32>,
}

impl Doorbell {
    /// The response's index, which also counts the registers that nobody may use.
    pub fn index(self) -> u32 {
        let usable = uar::USABLE_REGISTERS as u32;
        let index = |register| register / usable * uar::REGISTERS as u32 + register % usable;
        self.register.map_or(NO_REGISTER, index)
    }
}

pub(super) struct Uars {
    device: Device,
    per_page: u32,
    /// How many queue pairs use each static register. Empty in a dynamic context.
    users: Vec<u32>,
    /// The static registers from this one up are given to one queue pair each.
    first_exclusive: usize,
    /// The first version of the context request gets register 0 only.
    spreads: bool,
    pages: NumberMap<Page>,
    /// All of a device's contexts draw on this. Each dynamic page holds a strong reference.
    supply: Weak<()>,
}

impl Uars {
    pub fn new(
        device: Device,
        request: &mlx5::AllocUcontextReqV2,
        spreads: bool,
        supply: Weak<()>,
    ) -> Result<Self, Errno> {
        let usable = uar::USABLE_REGISTERS as u32;
        let asked = request
            .total_num_bfregs
            .checked_next_multiple_of(usable)
            .unwrap_or(0);
        let exclusive = request.num_low_latency_bfregs;
        require(exclusive <= asked.wrapping_sub(1), Errno::EINVAL)?;
        let per_page = match request.lib_caps & lib_cap::UAR_4K {
            0 => 1,
            _ => (page_size() / uar::BYTES) as u32,
        };
        let mut total = 0;
        if !device.has_dynamic_uars || request.lib_caps & lib_cap::DYN_UAR == 0 {
            require(asked > 0, Errno::EINVAL)?;
            require(asked <= MAX_STATIC_REGISTERS, Errno::ENOMEM)?;
            total = asked.next_multiple_of(per_page * usable);
        }
        Ok(Self {
            device,
            per_page,
            users: vec![0; total as usize],
            first_exclusive: total.saturating_sub(exclusive) as usize,
            spreads,
            supply,
            pages: NumberMap::default(),
        })
    }

    /// The fields of the context response that concern doorbells.
    pub fn describe(&self) -> mlx5::AllocUcontextResp {
        mlx5::AllocUcontextResp {
            bf_reg_size: u32::from(self.device.combines_writes) * REGISTER_BYTES as u32,
            tot_bfregs: self.users.len() as u32,
            num_uars_per_page: self.per_page,
            num_dyn_bfregs: u32::from(self.is_static()) * EXTRA_REGISTERS,
            ..Default::default()
        }
    }

    fn is_static(&self) -> bool {
        !self.users.is_empty()
    }

    fn pages_for(&self, registers: u32) -> u32 {
        registers / uar::USABLE_REGISTERS as u32 / self.per_page
    }

    fn page(&mut self, number: u32) -> Result<DevicePage, Errno> {
        if let Some(page) = self.pages.get(&number) {
            return Ok(page.memory.clone());
        }
        let memory = DevicePage::new(page_size())?;
        let starts = (0..self.per_page as usize).map(|index| index * uar::BYTES);
        let halves = (0..uar::USABLE_REGISTERS * REGISTER_BYTES).step_by(REGISTER_BYTES / 2);
        let send = starts
            .clone()
            .flat_map(|start| halves.clone().map(move |half| start + half));
        let page = Page {
            send: send
                .map(|offset| memory.register(offset + uar::SEND_REGISTERS))
                .collect(),
            arm: starts
                .map(|start| memory.register(start + uar::ARM_REGISTER))
                .collect(),
            memory: memory.clone(),
            _share: self.supply.upgrade().filter(|_| number >= FIRST_OBJECT),
        };
        self.pages.insert(number, page);
        Ok(memory)
    }

    pub fn map(&mut self, offset: u64, length: usize) -> Result<DevicePage, Errno> {
        let [low, command, high, ..] = (offset / page_size() as u64).to_le_bytes();
        let (command, extended) = (
            u64::from(command),
            u32::from(u16::from_le_bytes([low, high])),
        );
        let needs_combining = matches!(command, mmap_command::WC_PAGE | mmap_command::ALLOC_WC);
        require(
            self.device.combines_writes || !needs_combining,
            Errno::EPERM,
        )?;
        require(length.div_ceil(page_size()) == 1, Errno::EINVAL)?;
        let static_pages = self.pages_for(self.users.len() as u32);
        let (number, is_valid) = match command {
            mmap_command::REGULAR_PAGE | mmap_command::WC_PAGE | mmap_command::NC_PAGE => {
                (low.into(), u32::from(low) < static_pages)
            }
            mmap_command::ALLOC_WC => {
                let number = static_pages + extended;
                let exists = self.is_static() && extended < self.pages_for(EXTRA_REGISTERS);
                (number, exists && !self.pages.contains_key(&number))
            }
            OBJECT_COMMAND => {
                let number = FIRST_OBJECT + extended;
                (number, self.pages.contains_key(&number))
            }
            _ => (0, false),
        };
        require(is_valid, Errno::EINVAL)?;
        self.page(number)
    }

    pub fn method(&mut self, method: u16, call: &mut Call<'_>) -> Result<(), Errno> {
        require(self.device.has_dynamic_uars, Errno::EPROTONOSUPPORT)?;
        match method {
            uar_method::ALLOC => self.allocate(call),
            uar_method::DESTROY => {
                let handle = call.attributes.value(uar_attribute::DESTROY_HANDLE);
                let number = u32::try_from(handle.ok_or(Errno::EINVAL)?).ok();
                let number = number.filter(|number| *number >= FIRST_OBJECT);
                let page = number.and_then(|number| self.pages.remove(&number));
                page.map(drop).ok_or(Errno::ENOENT)
            }
            _ => Err(Errno::EPROTONOSUPPORT),
        }
    }

    fn allocate(&mut self, call: &mut Call<'_>) -> Result<(), Errno> {
        let attributes = &mut *call.attributes;
        let kind = attributes
            .value(uar_attribute::ALLOC_TYPE)
            .ok_or(Errno::EINVAL)?;
        let is_possible =
            kind == uar_type::NC || kind == uar_type::BF && self.device.combines_writes;
        require(is_possible, Errno::EOPNOTSUPP)?;
        let in_use = self.supply.strong_count().saturating_sub(1);
        require(in_use < self.device.uar_pages.into(), Errno::EAGAIN)?;
        let is_unused = |index: &u16| !self.pages.contains_key(&(FIRST_OBJECT + u32::from(*index)));
        let index = (0..self.device.uar_pages)
            .find(is_unused)
            .ok_or(Errno::EAGAIN)?;
        let number = FIRST_OBJECT + u32::from(index);
        let [low, high] = index.to_le_bytes();
        let pages = u32::from_le_bytes([low, OBJECT_COMMAND as u8, high, 0]);
        let offset = u64::from(pages) * page_size() as u64;
        attributes.output(uar_attribute::ALLOC_MMAP_OFFSET, offset.as_bytes())?;
        attributes.output(
            uar_attribute::ALLOC_MMAP_LENGTH,
            (page_size() as u32).as_bytes(),
        )?;
        attributes.output(
            uar_attribute::ALLOC_PAGE_ID,
            (number * self.per_page).as_bytes(),
        )?;
        attributes.set_value(uar_attribute::ALLOC_HANDLE, number.into())?;
        self.page(number).map(drop)
    }

    /// Checks the UAR that a create command names, or that it may leave the choice to the driver.
    pub fn check(&self, named: Option<u32>) -> Result<(), Errno> {
        let is_valid = named.map_or(self.is_static(), |uar| {
            let number = uar / self.per_page;
            number >= FIRST_OBJECT && self.pages.contains_key(&number)
        });
        require(is_valid, Errno::EINVAL)
    }

    /// The doorbell for a new queue pair.
    pub fn claim(&mut self, request: &mlx5::CreateQp) -> Result<Doorbell, Errno> {
        let usable = uar::USABLE_REGISTERS as u32;
        let named = |uar| Doorbell {
            uar,
            register: None,
        };
        match request.flags & (qp_flag::UAR_PAGE_INDEX | qp_flag::BFREG_INDEX) {
            qp_flag::UAR_PAGE_INDEX => {
                self.check(Some(request.bfreg_index))?;
                Ok(named(request.bfreg_index))
            }
            qp_flag::BFREG_INDEX if self.is_static() && request.bfreg_index < EXTRA_REGISTERS => {
                let uar = (self.users.len() as u32 + request.bfreg_index) / usable;
                require(
                    self.pages.contains_key(&(uar / self.per_page)),
                    Errno::EINVAL,
                )?;
                Ok(named(uar))
            }
            0 if self.is_static() => {
                let users = &mut self.users;
                let exclusive =
                    (self.first_exclusive..users.len()).find(|&index| users[index] == 0);
                let least_used = || (1..self.first_exclusive).min_by_key(|&index| users[index]);
                let register = exclusive
                    .or_else(least_used)
                    .filter(|_| self.spreads)
                    .unwrap_or(0);
                users[register] += 1;
                Ok(Doorbell {
                    uar: register as u32 / usable,
                    register: Some(register as u32),
                })
            }
            _ => Err(Errno::EINVAL),
        }
    }

    pub fn release(&mut self, doorbell: Doorbell) {
        if let Some(register) = doorbell.register {
            self.users[register as usize] -= 1;
        }
    }

    /// Whether any doorbell has ever been rung on this UAR. A shared register forgets whose it
    /// was, so this is all that can be asked of a driver before its doorbell record is believed.
    pub fn was_rung(&self, doorbell: Doorbell) -> bool {
        let first = (doorbell.uar % self.per_page) as usize * uar::BYTES + uar::SEND_REGISTERS;
        let mut registers = (0..uar::USABLE_REGISTERS).map(|index| first + index * REGISTER_BYTES);
        let page = self.pages.get(&(doorbell.uar / self.per_page));
        page.is_some_and(|page| registers.any(|offset| page.memory.load(offset) != [0; 8]))
    }

    pub fn doorbells(&mut self, rung: &mut Vec<u32>) -> bool {
        let mut changed = false;
        for page in self.pages.values_mut() {
            for bytes in page.send.iter_mut().filter_map(Register::changed) {
                let mut control = Control::new_zeroed();
                control.as_mut_bytes()[..bytes.len()].copy_from_slice(&bytes);
                rung.push(super::send::queue_pair(&control));
                changed = true;
            }
            changed |= page.arm.iter_mut().filter_map(Register::changed).count() > 0;
        }
        changed
    }
}
