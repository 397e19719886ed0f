//! Compiling several models together, and the weight file that their images can share.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
};

use bytes::Bytes;
use tightfit_core::{
    Image,
    internal::{WEIGHT_FILE_HEADER_BYTES, WEIGHT_FILE_MAGIC, WeightFileRecord},
};

use super::{Model, load, protect, refuse_image, write_files};
use crate::{
    CompileOptions, Error, Result,
    compiler::{Scheduled, Source, WeightStore},
    error::{ensure, error},
    files::{self, Access, FileId, MappedFile, refuse_failed_download, shared_bytes},
};

impl Model {
    /// Compiles each `(source, image)` pair of paths, and writes the weights of all into the one
    /// file `weights`, with equal tensors stored once. Each image finds that file by a path
    /// relative to itself, and refuses any other in its place.
    ///
    /// A dimension in `options` must belong to at least one of the models. It refuses to replace
    /// a part of any model, or to write one file twice.
    ///
    /// ```no_run
    /// use tightfit::{CompileOptions, Model};
    ///
    /// let models = [
    ///     ("encoder.onnx".as_ref(), "encoder.fit".as_ref()),
    ///     ("decoder.onnx".as_ref(), "decoder.fit".as_ref()),
    /// ];
    /// Model::compile_sharing_weights(&models, "both.weights".as_ref(), &CompileOptions::new())?;
    /// let encoder = Model::open("encoder.fit")?;
    /// # Ok::<(), tightfit::Error>(())
    /// ```
    pub fn compile_sharing_weights(
        models: &[(&Path, &Path)],
        weights: &Path,
        options: &CompileOptions,
    ) -> Result<()> {
        let (paths, images): (Vec<_>, Vec<_>) = models.iter().copied().unzip();
        protect(&paths, images.into_iter().chain([weights]))?;
        let sources = open_several(paths.into_iter(), options)?;
        let (mut scheduled, mut capacity) = (Vec::new(), 0usize);
        for ((source, own), (path, _)) in sources.iter().zip(models) {
            let model =
                Scheduled::new(source, own).map_err(|cause| cause.within(path.display()))?;
            capacity = capacity.saturating_add(model.weight_capacity()?);
            scheduled.push(model);
        }
        let mut store = WeightStore::with_capacity(capacity)?;
        let planned = scheduled.into_iter().zip(models).map(|(model, (path, _))| {
            model
                .plan(&mut store, true)
                .map_err(|cause| cause.within(path.display()))
        });
        let planned = planned.collect::<Result<Vec<_>>>()?;
        // Nothing is written until every model has compiled.
        let programs = planned
            .iter()
            .zip(models)
            .map(|(model, (_, image))| model.finish(&store, Some(&relative_path(image, weights)?)));
        let programs = programs.collect::<Result<Vec<_>>>()?;

        let mut header = [&WEIGHT_FILE_MAGIC[..], &store.digest()].concat();
        header.resize(WEIGHT_FILE_HEADER_BYTES, 0);
        let images = models.iter().zip(&programs);
        let images = images.map(|(&(_, image), program)| (image, [&program[..], &[]]));
        write_files(
            [(weights, [&header[..], store.bytes()])]
                .into_iter()
                .chain(images),
        )
    }

    /// Likewise, but each image holds its own weights, and is written before the next is compiled.
    #[doc(hidden)]
    pub fn compile_each(models: &[(&Path, &Path)], options: &CompileOptions) -> Result<()> {
        let sources = open_several(models.iter().map(|&(path, _)| path), options)?;
        let mut each = sources.into_iter().map(|(_, own)| own).zip(models);
        each.try_for_each(|(own, (path, image))| Self::compile(path, &own)?.save(image))
    }
}

/// Each model with its options, less the dimensions that belong only to the others.
fn open_several<'p>(
    paths: impl Iterator<Item = &'p Path>,
    options: &CompileOptions,
) -> Result<Vec<(Source, CompileOptions)>> {
    let open = |path| {
        let file = load(path, options.access)?;
        let source = refuse_image(&file).and_then(|()| Source::open(file, path));
        source.map_err(|cause| cause.within(path.display()))
    };
    let sources = paths.map(open).collect::<Result<Vec<_>>>()?;
    let known: Vec<_> = sources.iter().flat_map(Source::dimensions).collect();
    let with_options = |source: Source| {
        let (mut own, dimensions) = (options.clone(), source.dimensions());
        own.dims
            .retain(|name, _| dimensions.contains(name) || !known.contains(name));
        (source, own)
    };
    Ok(sources.into_iter().map(with_options).collect())
}

/// The real folder in which a file is, or will be.
fn folder_of(file: &Path) -> Result<PathBuf> {
    let real = fs::canonicalize(file).unwrap_or_else(|_| file.to_owned());
    fs::canonicalize(files::folder_of(&real))
        .map_err(|cause| Error::file("find the folder of", file, &cause))
}

/// The way from the folder of `image` to `weights`.
fn relative_path(image: &Path, weights: &Path) -> Result<String> {
    let real = fs::canonicalize(weights).unwrap_or_else(|_| weights.to_owned());
    let (from, to) = (
        folder_of(image)?,
        folder_of(weights)?.join(real.file_name().unwrap_or_default()),
    );
    let common = from
        .components()
        .zip(to.components())
        .take_while(|(a, b)| a == b)
        .count();
    let parts = from
        .components()
        .skip(common)
        .map(|_| Component::ParentDir)
        .chain(to.components().skip(common));
    let parts: Option<Vec<_>> = parts.map(|part| part.as_os_str().to_str()).collect();
    let parts = parts.filter(|_| common > 0);
    let parts = parts.ok_or_else(|| {
        error!(
            Options,
            "an image cannot name {}; put it beside them, under a Unicode name",
            weights.display()
        )
    })?;
    Ok(parts.join("/"))
}

/// The weight file of the image at `path`, which may be a link with the weights beside either end.
pub(super) fn find(record: WeightFileRecord<'_>, path: &Path) -> Result<PathBuf> {
    let beside = path.parent().unwrap_or(Path::new("")).join(record.path);
    let beside_target = folder_of(path)?.join(record.path);
    // If it is in neither place, it belongs where it was written.
    let is_at_target = !beside.exists() && (path.is_symlink() || beside_target.exists());
    Ok(if is_at_target { beside_target } else { beside })
}

/// The weights that the image at `path` refers to, and their file.
pub(super) fn open(
    image: &Image<'_>,
    record: WeightFileRecord<'_>,
    path: &Path,
    access: Access,
) -> Result<(Bytes, FileId)> {
    let path = find(record, path)?;
    let file = MappedFile::open_as(&path, access).map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => error!(
            Io,
            "its weight file {} is missing; the image has no weights of its own, so put the file \
             that was compiled with it there, or compile it again",
            path.display()
        ),
        _ => Error::file("open its weight file", &path, &cause),
    })?;
    refuse_failed_download(&file).map_err(|cause| cause.within(path.display()))?;
    let is_ours = file
        .strip_prefix(&WEIGHT_FILE_MAGIC)
        .is_some_and(|rest| rest.starts_with(&record.digest));
    ensure!(
        is_ours,
        Invalid,
        "{} is not the weight file that it was compiled with; restore that, or compile again",
        path.display()
    );
    let weights = image.with_weights(
        file.get(WEIGHT_FILE_HEADER_BYTES..).unwrap_or_default(),
        WEIGHT_FILE_HEADER_BYTES,
    );
    let weights = weights.map_err(|_| {
        error!(
            Invalid,
            "its weight file {} is cut off; copy or compile it again",
            path.display()
        )
    })?;
    Ok((
        shared_bytes(&file).slice_ref(weights.weights()),
        file.id().clone(),
    ))
}
