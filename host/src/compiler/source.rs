//! A model in either of the formats that can be compiled, which are told apart by content.

use std::{path::Path, sync::Arc};

use bytes::Bytes;

use super::{graph::Graph, onnx, tflite};
use crate::{
    CompileOptions, Result,
    files::{FileId, MappedFile, shared_bytes},
    options::unknown_dimension,
};

pub(crate) enum Source {
    Onnx(onnx::Source),
    Tflite(tflite::Source),
}

impl Source {
    /// `path` is where the file was opened.
    pub(crate) fn open(file: Arc<MappedFile>, path: &Path) -> Result<Self> {
        if !tflite::is_tflite(&file) {
            return onnx::Source::open(file, path).map(Self::Onnx);
        }
        Ok(Self::Tflite(tflite::Source {
            bytes: shared_bytes(&file),
            file: Some(file),
        }))
    }

    pub(crate) fn decode(bytes: Bytes) -> Result<Self> {
        match tflite::is_tflite(&bytes) {
            true => Ok(Self::Tflite(tflite::Source { bytes, file: None })),
            false => onnx::Source::decode(bytes).map(Self::Onnx),
        }
    }

    /// Every file that the model's bytes come from.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Arc<MappedFile>> {
        let files: Vec<_> = match self {
            Self::Onnx(source) => source.files().collect(),
            Self::Tflite(source) => source.file.iter().collect(),
        };
        files.into_iter()
    }

    pub(crate) fn file_ids(&self) -> Vec<FileId> {
        self.files().map(|file| file.id().clone()).collect()
    }

    /// The symbolic dimensions of the inputs, sorted.
    pub(crate) fn dimensions(&self) -> Vec<String> {
        match self {
            Self::Onnx(source) => source.dimensions(),
            Self::Tflite(_) => Vec::new(),
        }
    }

    pub(super) fn import(&self, options: &CompileOptions) -> Result<Graph> {
        match (self, options.dims.keys().next()) {
            (Self::Onnx(source), _) => onnx::import(source, options),
            (Self::Tflite(_), Some(name)) => Err(unknown_dimension(name, &self.dimensions())),
            (Self::Tflite(source), None) => tflite::import(source, options),
        }
    }
}
