//! What all kinds of work have in common.

pub mod activity;
pub mod footprint;
pub mod writers;
