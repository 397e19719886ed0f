//! Keeps what is written from replacing what cannot be made again.

use std::{
    collections::HashSet,
    fs::{self, File},
    path::{self, Path, PathBuf},
    sync::Arc,
};

use tightfit_core::{
    Image,
    internal::{Section, WeightFileRecord},
};

use super::{Model, map, refuse_image, shared_weights};
use crate::{
    Result,
    compiler::Source,
    error::{ensure, error},
    files::{FileId, MappedFile, shared_bytes},
};

/// Refuses to write a file that is a part of one of `models`, or to write one twice.
pub fn protect<'p>(models: &[&Path], written: impl IntoIterator<Item = &'p Path>) -> Result<()> {
    let mut earlier = HashSet::new();
    for file in written {
        refuse_loss(file, models.iter().any(|model| reads_file(model, file)))?;
        // A device such as /dev/stdout takes one output after another.
        let is_replaced = file.is_file() || !file.exists();
        ensure!(
            !is_replaced || earlier.insert(resolved(file)),
            Options,
            "{} would be written twice; choose another name",
            file.display()
        );
    }
    Ok(())
}

impl Model {
    /// Refuses to write a file that it was compiled from, or the weight file that it shares.
    pub(super) fn protect_sources(&self, file: &Path) -> Result<()> {
        // Opening a pipe would wait for a writer.
        let opened = file.is_file().then(|| FileId::of(&File::open(file)?));
        let id = opened.and_then(|id| id.ok());
        refuse_loss(file, id.is_some_and(|id| self.0.sources.contains(&id)))
    }
}

fn refuse_loss(file: &Path, is_read: bool) -> Result<()> {
    let victim = match file.is_file() && is_source_model(file) {
        _ if is_read => "the model",
        true => "another model",
        false => return Ok(()),
    };
    Err(error!(
        Options,
        "writing {} would destroy {victim}; choose another name",
        file.display()
    ))
}

/// By its contents, or else by its name, since tightfit cannot read every model.
fn is_source_model(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let is_named_so = extension == "onnx" || extension == "tflite";
    map(path).map_or(is_named_so, |file| {
        refuse_image(&file).is_ok() && (is_named_so || Source::decode(shared_bytes(&file)).is_ok())
    })
}

/// Whether `other` is the model at `path`, its external data or its weight file.
fn reads_file(path: &Path, other: &Path) -> bool {
    let (Ok(file), Ok(other)) = (map(path), map(other)) else {
        return false;
    };
    let is_other = |file: &Arc<MappedFile>| file.id() == other.id();
    if let Ok(image) = Image::checked_program(&file) {
        let records = image.list::<WeightFileRecord>(Section::WeightFile).iter();
        let mut weights =
            records.filter_map(|record| map(&shared_weights::find(record, path).ok()?).ok());
        return is_other(&file) || weights.any(|weights| is_other(&weights));
    }
    is_other(&file) || Source::open(file, path).is_ok_and(|source| source.files().any(is_other))
}

/// One spelling for a file that may not exist yet.
fn resolved(file: &Path) -> PathBuf {
    let whole = path::absolute(file).unwrap_or_else(|_| file.to_owned());
    let in_real_folder = || {
        Some(
            fs::canonicalize(whole.parent()?)
                .ok()?
                .join(whole.file_name()?),
        )
    };
    fs::canonicalize(&whole)
        .ok()
        .or_else(in_real_folder)
        .unwrap_or(whole)
}
