//! Tensor files: NumPy's `.npy` both ways, and ONNX's `.pb` for reading.

use std::path::Path;

use tightfit_core::{
    DType,
    internal::{Lines, View},
};

use super::{
    Tensor,
    npy_header::{self, MAGIC as NPY_MAGIC},
};
use crate::{
    Error, ErrorKind, Result,
    compiler::onnx,
    error::{ensure, error},
    files::{MappedFile, shared_bytes, write_files},
};

/// NumPy's name for each type, less the byte order.
const NPY_TYPES: [(DType, &str); 12] = [
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::Bool, "b1"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
];

impl Tensor<'static> {
    /// Reads a NumPy `.npy` or an ONNX `.pb` file, recognised by its contents.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = MappedFile::open(path).map_err(|cause| Error::file("read", path, &cause))?;
        let tensor = Self::from_file_bytes(shared_bytes(&file));
        tensor.map_err(|cause| match cause.kind() {
            ErrorKind::Input => error!(Invalid, "{}: {cause}; save it again", path.display()),
            _ => cause.within(path.display()),
        })
    }

    #[doc(hidden)]
    pub fn from_file_bytes(file: impl Into<bytes::Bytes>) -> Result<Self> {
        let file = file.into();
        if file.starts_with(NPY_MAGIC) {
            read_npy(&file)
        } else {
            onnx::read_tensor(file)
        }
    }
}

impl Tensor<'_> {
    /// Writes a NumPy `.npy` file, which appears whole or not at all.
    pub fn save_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        Self::save_together(&[(path.as_ref(), self)])
    }

    /// Replaces no file until all are on the disk.
    #[doc(hidden)]
    pub fn save_together(files: &[(&Path, &Self)]) -> Result<()> {
        let headers = files.iter().map(|(_, tensor)| tensor.npy_header());
        let headers = headers.collect::<Result<Vec<_>>>()?;
        let pairs = files.iter().zip(&headers);
        write_files(pairs.map(|(&(path, tensor), header)| (path, [header, tensor.bytes()])))
    }

    fn npy_header(&self) -> Result<Vec<u8>> {
        let code = NPY_TYPES.iter().find(|(dtype, _)| *dtype == self.dtype);
        let (_, code) =
            code.ok_or_else(|| error!(Unsupported, "NumPy has no type {}", self.dtype))?;
        let order = if self.dtype.size() == 1 { '|' } else { '<' };
        let shape: String = self
            .shape
            .iter()
            .map(|length| format!("{length}, "))
            .collect();
        let fields =
            format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
        // The magic, the version and the length come first, and the elements start on a multiple of 64.
        let prefix = NPY_MAGIC.len() + 4;
        let width = (prefix + fields.len() + 1).next_multiple_of(64) - prefix - 1;
        let (length, text) = (
            (width as u16 + 1).to_le_bytes(),
            format!("{fields:width$}\n"),
        );
        Ok([NPY_MAGIC, &[1, 0], &length, text.as_bytes()].concat())
    }
}

fn read_npy(file: &[u8]) -> Result<Tensor<'static>> {
    let (header, rest) = npy_header::read(file).ok_or_else(|| {
        error!(
            Invalid,
            "its .npy header is damaged or cut off, or of a version after 3; save it again"
        )
    })?;
    let (code, shape) = (header.code.unwrap_or("records"), header.shape);
    let unordered = code.trim_start_matches(['<', '>', '|', '=']);
    let &(dtype, _) = NPY_TYPES
        .iter()
        .find(|(_, known)| *known == unordered)
        .ok_or_else(|| error!(Unsupported, "its elements are {code}; save plain numbers"))?;
    let (needed, found) = (super::measure(dtype, &shape)?.1, rest.len());
    ensure!(
        found >= needed,
        Invalid,
        "it is cut off, with {found} of {needed} bytes of elements; save it again"
    );

    let mut tensor = Tensor::from_bytes(dtype, &shape, rest)?.try_clone()?;
    let (elements, size) = (tensor.bytes_mut()?, dtype.size());
    if header.is_fortran {
        let mut columns = View::dense(dtype, &shape.iter().rev().copied().collect::<Vec<_>>());
        columns.strides.reverse();
        let positions = Lines::all(&shape);
        for (number, element) in elements.chunks_exact_mut(size).enumerate() {
            element
                .copy_from_slice(&rest[columns.offset(&positions.index(number)) * size..][..size]);
        }
    }
    if code.starts_with('>') {
        elements.chunks_exact_mut(size).for_each(<[u8]>::reverse);
    }
    Ok(tensor)
}
