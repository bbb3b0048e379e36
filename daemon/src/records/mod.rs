//! What several kinds of stored records have in common.
pub mod expiry;
pub mod receipts;
pub mod revised;
