//! Writes a file so that readers see the old contents or the new, and never a part.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::{
    folder::{MAX_LINKS, folder_of},
    unnamed,
};
use crate::{error::advised, headroom};

/// Far more than a buffer and some paths take, since a heap grows in steps of up to this.
const WORKING_BYTES: usize = 1 << 20;

/// Replaces the file at `path` with what `write` writes, or leaves it whole on any failure.
///
/// A symlink is written through. A device, pipe or open descriptor such as `/dev/stdout` cannot
/// be replaced and is written directly, so `write` should not seek; a reader that stops listening
/// is no error. Errors leave naming `path` to the caller.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    Staged::write(path, write)?.commit()
}

/// New contents that are on the disk, and have not replaced the old yet. Files that belong together
/// are all staged before any is committed.
pub(super) enum Staged {
    Streamed,
    Unnamed { file: File, target: PathBuf },
    Named { file: TempPath, target: PathBuf },
}

impl Staged {
    pub(super) fn write(
        path: &Path,
        write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> io::Result<Self> {
        // An abort from here to the last rename could leave a temporary, or files that do not match.
        if !headroom::is_granted(WORKING_BYTES) {
            let cause = format_args!("the system refused {WORKING_BYTES} bytes");
            return Err(advised(io::ErrorKind::OutOfMemory, cause, headroom::REMEDY));
        }
        let target = match Destination::of(path)? {
            Destination::File(target) => target,
            Destination::Stream(stream) => {
                return match fill(stream, write) {
                    Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cause),
                    _ => Ok(Self::Streamed),
                };
            }
        };
        if let Some(file) = unnamed::create(folder_of(&target)) {
            inherit_access(&file, &target);
            let file = fill(file, write)?;
            file.sync_all()?;
            return Ok(Self::Unnamed { file, target });
        }
        // Opened here because tempfile's own files are private to their owner, whatever the umask.
        let (handle, file) = temporary_beside(&target, |path| File::create_new(path))?;
        inherit_access(&handle, &target);
        fill(handle, write)?.sync_all()?;
        Ok(Self::Named { file, target })
    }

    /// Gives it a temporary name, so that it holds no descriptor.
    pub(super) fn closed(self) -> io::Result<Self> {
        let Self::Unnamed { file, target } = self else {
            return Ok(self);
        };
        let ((), file) = temporary_beside(&target, |path| unnamed::name(&file, path))?;
        Ok(Self::Named { file, target })
    }

    pub(super) fn commit(self) -> io::Result<()> {
        // A link cannot replace a file, so an unnamed one takes a rename as well.
        let Self::Named { file, target } = self.closed()? else {
            return Ok(());
        };
        file.persist(&target)?;
        // Makes the rename durable where folders can be synced. The file is in place either way.
        let _ = File::open(folder_of(&target)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

enum Destination {
    /// Something that is written where it is.
    Stream(File),
    /// The place of a regular file, which need not exist yet.
    File(PathBuf),
}

impl Destination {
    fn of(path: &Path) -> io::Result<Self> {
        match fs::metadata(path) {
            Ok(found) if found.is_dir() => {
                let message = "it is a directory; name a file inside it";
                Err(io::Error::new(io::ErrorKind::IsADirectory, message))
            }
            Ok(found) if !found.is_file() => {
                File::options().write(true).open(path).map(Self::Stream)
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Self::behind_links(path.to_owned()),
        }
    }

    /// Follows links one by one, since `canonicalize` fails on a link to a file yet to be made.
    fn behind_links(mut path: PathBuf) -> io::Result<Self> {
        for _ in 0..=MAX_LINKS {
            if is_descriptor(&path) {
                // Appending keeps what a shell's `>>` asked to keep; its `>` has truncated.
                return File::options().append(true).open(path).map(Self::Stream);
            }
            if !path.is_symlink() {
                return Ok(Self::File(path));
            }
            path = folder_of(&path).join(fs::read_link(&path)?);
        }
        let message = "it leads through too many symlinks; name the file itself";
        Err(io::Error::new(io::ErrorKind::InvalidInput, message))
    }
}

/// Whether `path` names an open descriptor, as `/dev/stdout` does even when redirected to a file.
fn is_descriptor(path: &Path) -> bool {
    fs::canonicalize(folder_of(path)).is_ok_and(|folder| {
        folder == Path::new("/dev/fd") || (folder.starts_with("/proc") && folder.ends_with("fd"))
    })
}

/// So that a private file stays private when it is replaced. Only the superuser may give a file
/// away, and some file systems have no modes, so a refusal is no error.
#[cfg(unix)]
fn inherit_access(file: &File, target: &Path) {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

    let Ok(old) = fs::metadata(target) else {
        return;
    };
    let _ = fchown(file, Some(old.uid()), None);
    let mode = match fchown(file, None, Some(old.gid())) {
        Ok(()) => old.mode() & 0o777,
        // Its new group gets only what everyone had.
        Err(_) => old.mode() & 0o707 | (old.mode() & 0o007) << 3,
    };
    let _ = file.set_permissions(fs::Permissions::from_mode(mode));
}

#[cfg(not(unix))]
fn inherit_access(_: &File, _: &Path) {}

fn temporary_beside<T>(
    target: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(T, TempPath)> {
    let (folder, mut names) = (folder_of(target), tempfile::Builder::new());
    let made = names
        .prefix(".tightfit-")
        .suffix(".tmp")
        .make_in(folder, make);
    Ok(made
        .map_err(|cause| cannot_create_in(folder, &cause))?
        .into_parts())
}

fn fill(
    file: File,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<File> {
    let mut writer = BufWriter::new(file);
    write(&mut writer)?;
    Ok(writer.into_inner()?)
}

fn cannot_create_in(folder: &Path, cause: &io::Error) -> io::Error {
    advised(
        cause.kind(),
        format_args!("cannot create a file in `{}`: {cause}", folder.display()),
        "choose a folder that exists and is writable",
    )
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::panic;

    use tempfile::{TempDir, tempdir};

    use super::*;

    fn write_text(path: &Path, text: &str) -> io::Result<()> {
        write_atomically(path, |file| file.write_all(text.as_bytes()))
    }

    fn read_text(path: &Path) -> String {
        fs::read_to_string(path).unwrap()
    }

    fn count_entries(folder: &TempDir) -> usize {
        fs::read_dir(folder).unwrap().count()
    }

    #[test]
    fn the_old_contents_stay_until_the_new_are_complete() {
        let folder = tempdir().unwrap();
        let path = folder.path().join("model.fit");
        write_text(&path, "old and longer").unwrap();
        write_atomically(&path, |file| {
            file.write_all(b"ne")?;
            file.flush()?;
            assert_eq!(read_text(&path), "old and longer");
            file.write_all(b"w")
        })
        .unwrap();
        assert_eq!(read_text(&path), "new");
        assert_eq!(count_entries(&folder), 1);
    }

    #[test]
    fn a_failure_or_panic_leaves_the_old_file_and_no_litter() {
        let folder = tempdir().unwrap();
        let path = folder.path().join("model.fit");
        fs::write(&path, "old").unwrap();

        let failed = write_atomically(&path, |file| {
            file.write_all(&[0; 100_000])?;
            Err(io::Error::from(io::ErrorKind::StorageFull))
        });
        assert_eq!(failed.unwrap_err().kind(), io::ErrorKind::StorageFull);
        let panicking = || write_atomically(&path, |_| panic!("broken writer"));
        assert!(panic::catch_unwind(panicking).is_err());

        assert_eq!(read_text(&path), "old");
        assert_eq!(count_entries(&folder), 1);
    }

    #[test]
    fn a_directory_or_a_missing_folder_is_explained() {
        let folder = tempdir().unwrap();
        let error = |path: &Path| write_text(path, "new").unwrap_err().to_string();
        assert!(error(folder.path()).contains("is a directory"));
        assert!(error(&folder.path().join("missing/model.fit")).contains("folder that exists"));
        assert_eq!(count_entries(&folder), 0);
    }

    #[test]
    fn a_bare_name_is_in_the_current_folder() {
        assert_eq!(folder_of(Path::new("model.fit")), Path::new("."));
    }

    #[test]
    fn a_new_file_has_the_usual_permissions() {
        let folder = tempdir().unwrap();
        let [ours, plain] = ["ours", "plain"].map(|name| folder.path().join(name));
        write_text(&ours, "new").unwrap();
        fs::write(&plain, "new").unwrap();
        let permissions = |path| fs::metadata(path).unwrap().permissions();
        assert_eq!(permissions(ours), permissions(plain));
    }

    #[cfg(unix)]
    #[test]
    fn a_replaced_file_keeps_its_permissions() {
        use std::os::unix::fs::PermissionsExt;

        let folder = tempdir().unwrap();
        let path = folder.path().join("model.fit");
        write_text(&path, "old").unwrap();
        for mode in [0o600, 0o400, 0o664] {
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
            write_text(&path, "new").unwrap();
            assert_eq!(
                fs::metadata(&path).unwrap().permissions().mode() & 0o777,
                mode
            );
        }
    }

    #[cfg(unix)]
    #[test]
    fn symlinks_are_written_through_even_when_dangling() {
        use std::os::unix::fs::symlink;

        let folder = tempdir().unwrap();
        let [outer, inner, blob, cycle] =
            ["outer", "blobs/inner", "blobs/blob", "cycle"].map(|name| folder.path().join(name));
        fs::create_dir(folder_of(&blob)).unwrap();
        symlink("blobs/inner", &outer).unwrap();
        symlink("blob", &inner).unwrap();
        for text in ["created", "replaced"] {
            write_text(&outer, text).unwrap();
            assert_eq!(read_text(&blob), text);
            assert!(outer.is_symlink() && inner.is_symlink());
        }

        symlink("cycle", &cycle).unwrap();
        assert!(write_text(&cycle, "new").is_err());
        assert!(cycle.is_symlink());
    }

    #[cfg(unix)]
    #[test]
    fn a_pipe_is_written_and_not_replaced() {
        use std::os::unix::fs::FileTypeExt;
        use std::{process::Command, thread};

        let folder = tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        let made = Command::new("mkfifo").arg(&pipe).status().unwrap();
        assert!(made.success());
        let reader = thread::spawn({
            let pipe = pipe.clone();
            move || read_text(&pipe)
        });

        write_text(&pipe, "streamed").unwrap();
        assert!(fs::metadata(&pipe).unwrap().file_type().is_fifo());
        assert_eq!(reader.join().unwrap(), "streamed");
        assert_eq!(count_entries(&folder), 1);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_descriptor_redirected_to_a_file_is_written_and_not_replaced() {
        use std::os::fd::AsRawFd;

        let folder = tempdir().unwrap();
        let [log, stdout] = ["log", "stdout"].map(|name| folder.path().join(name));
        fs::write(&log, "earlier, ").unwrap();
        let held = File::open(&log).unwrap();
        std::os::unix::fs::symlink(format!("/proc/self/fd/{}", held.as_raw_fd()), &stdout).unwrap();

        write_text(&stdout, "later").unwrap();
        assert_eq!(io::read_to_string(held).unwrap(), "earlier, later");
    }
}
