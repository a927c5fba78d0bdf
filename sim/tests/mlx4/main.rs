//! The mlx4 front end is as strict as the kernel driver and the device, and the provider suits it.
#![allow(unsafe_code)]

mod commands;
mod rig;
mod rings;
