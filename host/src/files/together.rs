//! Writing files that belong together.

use std::{io::Write, path::Path};

use super::atomic::Staged;
use crate::{Error, Result};

/// Far below any limit on a process. Further files wait under temporary names.
const MOST_OPEN: usize = 16;

/// Writes each file from its two parts. None replaces its predecessor until all are on the disk,
/// since an old image is of no use beside a new weight file, nor an old output beside new ones.
pub(crate) fn write_files<'a>(
    files: impl IntoIterator<Item = (&'a Path, [&'a [u8]; 2])>,
) -> Result<()> {
    let mut staged = Vec::new();
    for (path, parts) in files {
        let file = Staged::write(path, |file| {
            parts.iter().try_for_each(|part| file.write_all(part))
        });
        let file = match staged.len() < MOST_OPEN {
            true => file,
            false => file.and_then(Staged::closed),
        };
        staged.push((
            path,
            file.map_err(|cause| Error::file("write", path, &cause))?,
        ));
    }
    staged.into_iter().try_for_each(|(path, file)| {
        file.commit()
            .map_err(|cause| Error::file("write", path, &cause))
    })
}
