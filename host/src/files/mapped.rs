//! Read-only file mappings, one for each file however many models use it.
//!
//! A mapping shows the file as it is on disk, so the file must not be edited while it is mapped.
//! If another process truncates it, touching a page past the new end kills this process with
//! `SIGBUS` on Unix; if it writes in place, bytes that were already validated change. No program
//! that maps files can prevent either. Deleting the file or replacing it by rename, as tightfit
//! does, is harmless: the mapping keeps the old contents. [`Access::Copy`] is safe from both.

#![allow(unsafe_code)]

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use memmap2::{Mmap, MmapMut};

use super::{FileId, Registry};

static MAPPINGS: Registry<FileId, MappedFile> = Registry::new();

/// How a file's bytes come to be in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    #[default]
    Map,
    /// Into private pages, which nothing that later happens to the file can reach.
    Copy,
}

/// A file's bytes, starting on a page boundary, and unmapped with their last user.
pub(crate) struct MappedFile {
    map: Mmap,
    id: FileId,
    access: Access,
}

impl MappedFile {
    /// Maps a regular file, or shares its live mapping. Errors leave naming `path` to the caller.
    pub(crate) fn open(path: &Path) -> io::Result<Arc<Self>> {
        Self::open_as(path, Access::Map)
    }

    pub(crate) fn open_as(path: &Path, access: Access) -> io::Result<Arc<Self>> {
        // Checked before opening too, because opening a pipe waits for a writer.
        require_regular(&fs::metadata(path)?)?;
        let file = File::open(path)?;
        require_regular(&file.metadata()?)?;
        let id = FileId::of(&file)?;
        if access == Access::Copy {
            let map = copy(&file, &id)?;
            return Ok(Arc::new(Self { map, id, access }));
        }
        MAPPINGS.get_or_try_insert(id.clone(), || {
            // SAFETY: the mapping is read-only and this crate never edits a file in place. That
            // other programs do not is the condition stated at the top of this module.
            let map = unsafe { Mmap::map(&file) }.map_err(cannot_map)?;
            Ok(Self { map, id, access })
        })
    }

    /// The files that this one names are opened in the same way.
    pub(crate) fn access(&self) -> Access {
        self.access
    }

    pub(crate) fn id(&self) -> &FileId {
        &self.id
    }

    /// Drops the resident pages that `bytes` touches; reading them again fetches them from the
    /// file. Does nothing unless `bytes` lies within this mapping, for a copy, or off Unix.
    pub(crate) fn release(&self, bytes: &[u8]) {
        let (whole, part) = (self.map.as_ptr_range(), bytes.as_ptr_range());
        let is_within = !bytes.is_empty() && whole.start <= part.start && part.end <= whole.end;
        if is_within && self.access != Access::Copy {
            #[cfg(unix)]
            {
                let offset = part.start.addr() - whole.start.addr();
                let advice = memmap2::UncheckedAdvice::DontNeed;
                // SAFETY: the range is within a shared, read-only mapping of a file, so its pages
                // hold nothing of their own, and every borrow goes on seeing the same bytes.
                let advised =
                    unsafe { self.map.unchecked_advise_range(advice, offset, bytes.len()) };
                // A refusal, as for locked pages, only leaves them resident.
                drop(advised);
            }
        }
    }
}

/// The whole file, in a form whose slices keep the mapping alive.
pub(crate) fn shared_bytes(file: &Arc<MappedFile>) -> Bytes {
    struct Owner(Arc<MappedFile>);

    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    Bytes::from_owner(Owner(file.clone()))
}

fn copy(mut file: &File, id: &FileId) -> io::Result<Mmap> {
    let length = file.metadata()?.len();
    let mut pages = MmapMut::map_anon(length.try_into().unwrap_or(usize::MAX)).map_err(|_| {
        let message = format!("the system refused {length} bytes for a copy; free some, or map it");
        io::Error::new(io::ErrorKind::OutOfMemory, message)
    })?;
    let read = file.read_exact(&mut pages);
    if FileId::of(file)? != *id {
        let message = "it changed while it was being read; open it again";
        return Err(io::Error::other(message));
    }
    read.and_then(|()| pages.make_read_only())
}

fn require_regular(metadata: &Metadata) -> io::Result<()> {
    if metadata.is_file() {
        Ok(())
    } else if metadata.is_dir() {
        let message = "it is a directory; name a file inside it";
        Err(io::Error::new(io::ErrorKind::IsADirectory, message))
    } else {
        let message = "it is a pipe, socket or device; save its contents to a regular file first";
        Err(io::Error::new(io::ErrorKind::InvalidInput, message))
    }
}

fn cannot_map(cause: io::Error) -> io::Error {
    let remedy = match cause.kind() {
        io::ErrorKind::OutOfMemory => "raise the limit on address space or on mappings",
        _ => "copy it to a local disk",
    };
    let message = format!("it cannot be mapped into memory: {cause}");
    crate::error::advised(cause.kind(), message, remedy)
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}

impl fmt::Debug for MappedFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("MappedFile").field(&self.id).finish()
    }
}

#[cfg(all(test, unix, not(loom)))]
mod tests {
    use std::process::Command;

    use tempfile::NamedTempFile;

    use super::*;

    fn file_of(contents: &[u8]) -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, contents).unwrap();
        file
    }

    /// The resident size of this process's mapping of `path`, if it has one.
    #[cfg(target_os = "linux")]
    fn resident_kib(path: &Path) -> Option<usize> {
        let name = path.file_name().unwrap().to_str().unwrap();
        let mappings = fs::read_to_string("/proc/self/smaps").unwrap();
        let (_, fields) = mappings.split_once(name)?;
        let (_, size) = fields.split_once("Rss:").unwrap();
        Some(size.split_whitespace().next().unwrap().parse().unwrap())
    }

    #[test]
    fn links_to_a_file_share_its_mapping() {
        let (file, folder) = (file_of(b"weights"), tempfile::tempdir().unwrap());
        let link = folder.path().join("link");
        std::os::unix::fs::symlink(&file, &link).unwrap();

        let mapped = MappedFile::open(file.path()).unwrap();
        assert_eq!(&mapped[..], b"weights");
        assert_eq!(mapped.id(), &FileId::of(file.as_file()).unwrap());
        assert!(Arc::ptr_eq(&mapped, &MappedFile::open(&link).unwrap()));
    }

    #[test]
    fn a_replaced_file_is_new_and_its_old_mapping_stays_whole() {
        let file = file_of(b"old");
        let old = MappedFile::open(file.path()).unwrap();
        file_of(b"new").persist(&file).unwrap();
        old.release(&old);

        assert_eq!(&MappedFile::open(file.path()).unwrap()[..], b"new");
        assert_eq!(&old[..], b"old");
    }

    #[test]
    fn an_empty_file_has_no_bytes() {
        let mapped = MappedFile::open(file_of(b"").path()).unwrap();
        mapped.release(&mapped);
        assert!(mapped.is_empty());
    }

    #[test]
    fn anything_but_a_regular_file_is_told_what_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let [pipe, missing] = ["pipe", "missing"].map(|name| folder.path().join(name));
        let made = Command::new("mkfifo").arg(&pipe).status().unwrap();
        assert!(made.success());

        let error = |path| MappedFile::open(path).unwrap_err();
        assert!(error(folder.path()).to_string().contains("a directory"));
        assert!(error(&pipe).to_string().contains("a pipe"));
        assert_eq!(error(&missing).kind(), io::ErrorKind::NotFound);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn the_last_user_unmaps_the_file() {
        let file = file_of(b"weights");
        let [first, second] = [(); 2].map(|()| MappedFile::open(file.path()).unwrap());
        drop(first);
        assert!(resident_kib(file.path()).is_some());
        drop(second);
        assert_eq!(resident_kib(file.path()), None);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn release_drops_only_the_pages_under_its_slice() {
        // A multiple of the huge page size, which the system may drop as a whole.
        const HALF_KIB: usize = 4096;
        let contents = vec![7; 2 * HALF_KIB * 1024];
        let file = file_of(&contents);
        let mapped = MappedFile::open(file.path()).unwrap();
        assert!(mapped[..] == contents);

        mapped.release(&contents);
        mapped.release(&mapped[5..5]);
        assert_eq!(resident_kib(file.path()), Some(2 * HALF_KIB));
        mapped.release(&mapped[HALF_KIB * 1024 + 5..]);
        assert_eq!(resident_kib(file.path()), Some(HALF_KIB));
        assert!(mapped[..] == contents);
    }
}
