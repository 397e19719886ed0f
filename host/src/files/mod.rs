//! Files on disk: what one is, what makes two the same, mapping each once, and replacing one safely.

mod atomic;
mod folder;
mod foreign;
mod identity;
mod mapped;
mod registry;
mod together;
mod unnamed;

pub use atomic::write_atomically;
pub(crate) use folder::{ModelFolder, folder_of};
pub(crate) use foreign::{refuse_failed_download, unreadable};
pub(crate) use identity::FileId;
pub(crate) use mapped::{Access, MappedFile, shared_bytes};
pub(crate) use registry::Registry;
pub(crate) use together::write_files;
