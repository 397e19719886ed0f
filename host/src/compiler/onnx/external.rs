//! The files in which a model keeps its larger tensors.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use bytes::Bytes;
use tightfit_core::DType;

use super::proto;
use crate::{
    Error, Result,
    error::{ensure, error},
    files::{Access, MappedFile, ModelFolder, refuse_failed_download, shared_bytes},
};

/// By the names that the model has for them.
#[derive(Default)]
pub(super) struct ExternalData(BTreeMap<String, Arc<MappedFile>>);

impl ExternalData {
    /// Opens the files of those of `tensors` that are external. `model` is the path of their model.
    pub(super) fn open<'t>(
        tensors: impl IntoIterator<Item = &'t proto::Tensor>,
        model: &Path,
        access: Access,
    ) -> Result<Self> {
        let (folder, mut files) = (ModelFolder::of(model), BTreeMap::new());
        // However many ways a model spells a name, the file is copied once.
        let mut by_real_path = BTreeMap::new();
        for tensor in tensors.into_iter().filter(|tensor| tensor.is_external) {
            let location = entry(tensor, "location").unwrap_or_default();
            if files.contains_key(location) {
                continue;
            }
            let path = folder.find(location)?;
            if !by_real_path.contains_key(&path) {
                let file = MappedFile::open_as(&path, access)
                    .map_err(|cause| Error::file("open its external data", &path, &cause))?;
                refuse_failed_download(&file)
                    .map_err(|cause| cause.within(format_args!("external data `{location}`")))?;
                by_real_path.insert(path.clone(), file);
            }
            files.insert(location.to_owned(), by_real_path[&path].clone());
        }
        Ok(Self(files))
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &Arc<MappedFile>> {
        self.0.values()
    }

    pub(super) fn elements(&self, tensor: &proto::Tensor, dtype: DType) -> Result<Bytes> {
        let location = entry(tensor, "location").unwrap_or_default();
        let file = self.0.get(location).ok_or_else(|| {
            error!(
                Options,
                "its elements are in `{location}`; open the model by its path"
            )
        })?;
        let number = |key: &str| {
            let parsed = entry(tensor, key).map(str::parse::<usize>).transpose();
            parsed.map_err(|_| error!(Invalid, "the {key} of its external data is not a number of bytes; export the model again"))
        };
        let length = |&dim: &i64| usize::try_from(dim).unwrap_or(usize::MAX);
        let dims: Vec<_> = tensor.dims.iter().map(length).collect();
        let length = number("length")?.or(dtype.bytes_for(&dims));
        let start = number("offset")?.unwrap_or(0);
        let (end, size) = (
            start.saturating_add(length.unwrap_or(usize::MAX)),
            file.len(),
        );
        ensure!(
            end <= size,
            Invalid,
            "`{location}` is cut off at {size} of {end} bytes; download or export it again"
        );
        Ok(shared_bytes(file).slice(start..end))
    }
}

fn entry<'a>(tensor: &'a proto::Tensor, key: &str) -> Option<&'a str> {
    let found = tensor.external.iter().find(|entry| entry.key == key);
    found.map(|entry| entry.value.as_str())
}
