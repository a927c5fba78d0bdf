//! AWS's Elastic Fabric Adapter.

pub mod layout;
