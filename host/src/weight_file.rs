//! Weights shared by mapping, for programs that bring their own kernels.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use safetensors::{
    Dtype, SafeTensors,
    tensor::{Metadata, TensorInfo},
};
use tightfit_core::DType;

use crate::{
    Error, Result, Tensor,
    error::error,
    files::{MappedFile, refuse_failed_download},
    headroom,
};

/// The index of a safetensors file is JSON, which is decoded into several tables at once.
const DECODED_PER_INDEX_BYTE: usize = 32;
/// The format allows no more, so a file that states more is refused unread.
const MOST_INDEX_BYTES: u64 = 100_000_000;

/// A read-only file, mapped once however often and by whatever path it is opened.
///
/// Models map their images and external data through the same registry. The mapping goes with its
/// last user, and a file that was replaced on disk is a new file. Never edit or truncate a file
/// that is mapped; write a new one and rename it.
///
/// ```no_run
/// let first = tightfit::WeightFile::open("model.safetensors")?;
/// let again = tightfit::WeightFile::open("./model.safetensors")?;
/// assert_eq!(first.bytes().as_ptr(), again.bytes().as_ptr());
/// let embeddings = first.tensor("embeddings.weight")?;
/// # Ok::<(), tightfit::Error>(())
/// ```
pub struct WeightFile {
    file: Arc<MappedFile>,
    path: PathBuf,
    /// Where the tensors start, and their table.
    index: OnceLock<Result<(usize, Metadata)>>,
}

impl WeightFile {
    /// Maps any regular file, or shares the mapping that it already has.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let file = MappedFile::open(&path).map_err(|cause| Error::file("open", &path, &cause))?;
        Ok(Self {
            file,
            path,
            index: OnceLock::new(),
        })
    }

    /// The whole file, starting on a page boundary.
    pub fn bytes(&self) -> &[u8] {
        &self.file
    }

    /// The names of the tensors in a safetensors file, in the order in which they are stored.
    pub fn tensor_names(&self) -> Result<Vec<String>> {
        Ok(self.index()?.1.offset_keys())
    }

    /// One tensor of a safetensors file, pointing into the mapping.
    pub fn tensor(&self, name: &str) -> Result<Tensor<'_>> {
        let ((info, bytes), path) = (self.find(name)?, self.path.display());
        let dtype = match info.dtype {
            Dtype::F16 => DType::F16,
            Dtype::F32 => DType::F32,
            Dtype::F64 => DType::F64,
            Dtype::BOOL => DType::Bool,
            Dtype::I8 => DType::I8,
            Dtype::I16 => DType::I16,
            Dtype::I32 => DType::I32,
            Dtype::I64 => DType::I64,
            Dtype::U8 => DType::U8,
            Dtype::U16 => DType::U16,
            Dtype::U32 => DType::U32,
            Dtype::U64 => DType::U64,
            other => {
                return Err(error!(
                    Unsupported,
                    "`{name}` in {path} is {other}; convert it to float32, or in a program take its bytes with `raw_tensor`"
                ));
            }
        };
        Tensor::from_bytes(dtype, &info.shape, bytes)
    }

    /// The shape and the bytes of one tensor of a safetensors file, whatever its type.
    pub fn raw_tensor(&self, name: &str) -> Result<(&[usize], &[u8])> {
        self.find(name)
            .map(|(info, bytes)| (&info.shape[..], bytes))
    }

    fn find(&self, name: &str) -> Result<(&TensorInfo, &[u8])> {
        let ((start, index), path) = (self.index()?, self.path.display());
        let info = index.info(name).ok_or_else(|| {
            error!(
                Input,
                "{path} has no tensor `{name}`; list its `tensor_names`"
            )
        })?;
        let (first, end) = info.data_offsets;
        Ok((info, &self.file[*start..][first..end]))
    }

    fn index(&self) -> Result<&(usize, Metadata)> {
        // Outside the cell, since a refusal may not last.
        if self.index.get().is_none() {
            let stated = self.file.first_chunk().map(|&it| u64::from_le_bytes(it));
            let length =
                stated.filter(|&length| length <= MOST_INDEX_BYTES.min(self.file.len() as u64));
            let bytes = (length.unwrap_or(0) as usize).saturating_mul(DECODED_PER_INDEX_BYTE);
            let task = format_args!("list the tensors of {}", self.path.display());
            headroom::require(bytes, task)?;
        }
        let read = || {
            refuse_failed_download(&self.file)
                .map_err(|cause| cause.within(self.path.display()))?;
            let (length, index) = SafeTensors::read_metadata(&self.file).map_err(|cause| {
                error!(
                    Invalid,
                    "{} is not a whole safetensors file ({cause}); download it again",
                    self.path.display()
                )
            })?;
            Ok((size_of::<u64>() + length, index))
        };
        self.index.get_or_init(read).as_ref().map_err(Error::clone)
    }
}

impl fmt::Debug for WeightFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_tuple("WeightFile")
            .field(&self.path)
            .finish()
    }
}
