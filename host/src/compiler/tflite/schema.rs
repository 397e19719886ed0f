//! The tables of a TFLite file, as views that have been checked.

use std::borrow::Cow;

use tightfit_core::{DType, MAX_RANK};

use super::{
    codes,
    flatbuffer::{Table, Tables, Vector, damaged},
};
use crate::{
    Result,
    compiler::dim::Dim,
    error::{ensure, error},
};

const IDENTIFIER: &[u8] = b"TFL3";
const VERSION: u32 = 3;
/// TFLite counts a tensor's elements in an `int32`.
const MOST_ELEMENTS: usize = i32::MAX as usize;
/// Far more than any converter writes; it keeps the work in proportion to the file.
const MOST_OPERANDS: usize = 1 << 12;
const LONGEST_NAME: usize = 1 << 10;

pub(crate) fn is_tflite(file: &[u8]) -> bool {
    file.get(4..8) == Some(IDENTIFIER)
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_NAME)])
}

fn operands<'a>(table: &Table<'a>, slot: usize) -> Result<Vector<'a, i32>> {
    let indices = table.vector(slot)?;
    let count = indices.len();
    ensure!(
        count <= MOST_OPERANDS,
        Unsupported,
        "a list of {count} tensors is over the limit of {MOST_OPERANDS}"
    );
    Ok(indices)
}

#[derive(Clone, Copy)]
pub(super) struct Model<'a> {
    file: &'a [u8],
    codes: Tables<'a>,
    subgraphs: Tables<'a>,
    buffers: Tables<'a>,
}

pub(super) struct Subgraph<'a> {
    model: Model<'a>,
    tensors: Tables<'a>,
    pub inputs: Vector<'a, i32>,
    pub outputs: Vector<'a, i32>,
    operators: Tables<'a>,
}

pub(super) struct Operator<'a> {
    /// Such as `CONV_2D`. One that is not built in is described, so it matches no lowering.
    pub name: Cow<'a, str>,
    /// An optional input that is left out is -1.
    pub inputs: Vector<'a, i32>,
    pub outputs: Vector<'a, i32>,
    pub options: Table<'a>,
}

#[derive(Clone)]
pub(super) struct Tensor<'a> {
    pub name: Cow<'a, str>,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Empty unless it is a constant.
    pub data: &'a [u8],
    /// Whether it is state that an operator keeps.
    pub is_variable: bool,
    /// One, or one for each position along an axis; none unless it is quantised.
    pub scales: Vector<'a, f32>,
    pub zero_points: Vector<'a, i64>,
    pub quantised_axis: i32,
}

impl<'a> Model<'a> {
    pub(super) fn read(file: &'a [u8]) -> Result<Self> {
        let root = Table::root(file)?;
        let model = Self {
            file,
            codes: root.tables(1)?,
            subgraphs: root.tables(2)?,
            buffers: root.tables(4)?,
        };
        model.subgraph(0)?;
        let version = root.number(0, 0u32)?;
        ensure!(
            version == VERSION,
            Unsupported,
            "it has version {version} of the TFLite schema; convert it to version {VERSION}"
        );
        for entry in root.tables(6)?.iter() {
            ensure!(
                entry?.bytes(0)? != b"COMPRESSION_METADATA",
                Unsupported,
                "its weights are compressed; use the model that they were compressed from"
            );
        }
        Ok(model)
    }

    pub(super) fn subgraph(self, index: i32) -> Result<Subgraph<'a>> {
        let table = self.subgraphs.get(index)?;
        Ok(Subgraph {
            model: self,
            tensors: table.tables(0)?,
            inputs: operands(&table, 1)?,
            outputs: operands(&table, 2)?,
            operators: table.tables(3)?,
        })
    }

    fn operator_name(&self, index: u32) -> Result<Cow<'a, str>> {
        let table = self.codes.get(index)?;
        // Codes outgrew their first field, and old files have only that one.
        let code = table.number(3, 0i32)?.max(table.number(0, 0i8)?.into());
        Ok(match codes::operator_name(code) {
            Some("CUSTOM") => {
                format!("custom operator `{}`", text(table.bytes(1)?).escape_debug()).into()
            }
            Some(name) => name.into(),
            None => format!("operator number {code}").into(),
        })
    }

    fn buffer(&self, index: u32) -> Result<&'a [u8]> {
        if index == 0 {
            return Ok(&[]);
        }
        let table = self.buffers.get(index)?;
        // A large model keeps its weights after the FlatBuffer. An offset of 1 is a placeholder.
        let (offset @ 2.., size) = (table.number(1, 0u64)?, table.number(2, 0u64)?) else {
            return table.bytes(0);
        };
        let bounds = usize::try_from(offset)
            .ok()
            .zip(usize::try_from(offset.saturating_add(size)).ok());
        bounds
            .and_then(|(start, end)| self.file.get(start..end))
            .ok_or_else(damaged)
    }
}

impl<'a> Subgraph<'a> {
    pub(super) fn operators(&self) -> impl Iterator<Item = Result<Operator<'a>>> + use<'a> {
        let model = self.model;
        self.operators.iter().map(move |table| {
            let table = table?;
            Ok(Operator {
                name: model.operator_name(table.number(0, 0)?)?,
                inputs: operands(&table, 1)?,
                outputs: operands(&table, 2)?,
                options: table.table(4)?,
            })
        })
    }

    pub(super) fn tensor(&self, index: i32) -> Result<Tensor<'a>> {
        let table = self.tensors.get(index)?;
        let quantisation = table.table(4)?;
        ensure!(
            !table.has(6),
            Unsupported,
            "sparse tensors are not supported; convert the model without sparsity"
        );
        ensure!(
            table.number(10, 0u32)? == 0,
            Unsupported,
            "weights in another file are not supported"
        );
        ensure!(
            quantisation.number(4, 0u8)? == 0,
            Unsupported,
            "custom and blockwise quantisation are not supported"
        );
        Ok(Tensor {
            name: text(table.bytes(3)?),
            dtype: codes::dtype(table.number(1, 0)?)?,
            shape: shape(table.vector(0)?)?,
            data: self.model.buffer(table.number(2, 0)?)?,
            is_variable: table.flag(5)?,
            scales: quantisation.vector(2)?,
            zero_points: quantisation.vector(3)?,
            quantised_axis: quantisation.number(6, 0)?,
        })
    }
}

fn shape(lengths: Vector<'_, i32>) -> Result<Vec<usize>> {
    let rank = lengths.len();
    ensure!(
        rank <= MAX_RANK,
        Unsupported,
        "a tensor has {rank} axes, and the limit is {MAX_RANK}; merge some in the model"
    );
    let shape: Result<Vec<usize>, _> = lengths.iter().map(usize::try_from).collect();
    let shape = shape.map_err(|_| {
        error!(
            Unsupported,
            "a tensor's shape is not fixed; convert the model with fixed input shapes"
        )
    })?;
    let elements = shape.iter().fold(1usize, |product, &length| {
        product.saturating_mul(length.max(1))
    });
    ensure!(
        elements <= MOST_ELEMENTS,
        Invalid,
        "shape {shape:?} is too large for TFLite"
    );
    Ok(shape)
}

impl Tensor<'_> {
    pub(super) fn dims(&self) -> Vec<Dim> {
        dims(&self.shape)
    }
}

pub(super) fn dims(shape: &[usize]) -> Vec<Dim> {
    shape
        .iter()
        .map(|&length| Dim::Known(length as i64))
        .collect()
}
