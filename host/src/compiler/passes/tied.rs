//! Stores tied embeddings once: a lookup reads the packed weights of the product that has the
//! same table.

use std::collections::{HashMap, HashSet};

use tightfit_core::{
    DType,
    internal::{GatherColumns, PANEL, Primitive},
};

use crate::{
    Result,
    compiler::{
        dim::Dim,
        graph::{Graph, Node, Op, Value},
        lower::Layout,
    },
};

/// How many elements of a matrix are looked up, before all of them are compared.
const SAMPLED: usize = 16;

type Sample = Vec<[u8; 4]>;

/// The packed weights of the plain products that have the lengths of some lookup's table.
pub(super) struct Products(HashMap<[usize; 2], HashMap<Sample, Vec<Value>>>);

impl Products {
    pub(super) fn of(graph: &Graph) -> Self {
        let values = graph.in_order(&graph.roots(), |node| node.is_constant);
        let tables = values
            .iter()
            .filter_map(|&value| Matrix::looked_up(graph, &graph[value]));
        // To sample any others would only make their pages resident.
        let wanted: HashSet<_> = tables.map(|table| table.lengths).collect();
        let mut by_lengths: HashMap<_, HashMap<_, Vec<_>>> = HashMap::new();
        for value in values {
            if let Some(weights) = Matrix::packed(graph, &graph[value])
                && wanted.contains(&weights.lengths)
            {
                let by_sample = by_lengths.entry(weights.lengths).or_default();
                by_sample.entry(weights.sample()).or_default().push(value);
            }
        }
        Self(by_lengths)
    }

    fn tied_to(&self, graph: &Graph, table: &Matrix<'_>) -> Option<Value> {
        let alike = self.0.get(&table.lengths)?.get(&table.sample())?;
        alike.iter().copied().find(|&packed| {
            Matrix::packed(graph, &graph[packed]).is_some_and(|weights| weights.equals(table))
        })
    }
}

pub(super) fn share(graph: &mut Graph, products: &Products, value: Value) -> Result<Option<Value>> {
    let node = graph[value].clone();
    let Some(table) = Matrix::looked_up(graph, &node) else {
        return Ok(None);
    };
    let (Some(packed), Ok(columns)) =
        (products.tied_to(graph, &table), table.lengths[0].try_into())
    else {
        return Ok(None);
    };
    let picked = graph.compute(
        GatherColumns { columns }.into(),
        vec![packed, node.inputs[1]],
        node.shape[1..].to_vec(),
    )?;
    graph.with_rank(picked, 3).map(Some)
}

/// Two axes of a view of floats that the model stores.
struct Matrix<'g> {
    elements: &'g [[u8; 4]],
    lengths: [usize; 2],
    strides: [usize; 2],
}

impl<'g> Matrix<'g> {
    /// The table, if `node` looks up rows in one.
    fn looked_up(graph: &'g Graph, node: &Node) -> Option<Self> {
        let (Some(Primitive::Gather(_)), &[data, _]) = (node.primitive(), &node.inputs[..]) else {
            return None;
        };
        Self::of(graph, data, [1, 2]).filter(|_| node.shape[0].is(1))
    }

    /// The weights with a row for each output, if `node` packs those of a plain product.
    fn packed(graph: &'g Graph, node: &Node) -> Option<Self> {
        let is_packed = node.is_constant
            && node.shape.len() == 3
            && matches!(node.primitive(), Some(Primitive::Pack(_)));
        is_packed.then(|| Self::of(graph, node.inputs[0], [1, 0]))?
    }

    fn of(graph: &'g Graph, value: Value, axes: [usize; 2]) -> Option<Self> {
        let (stored, layout) = match &graph[value].op {
            Op::Arrange(arrangement) => {
                let stored = &graph[graph[value].inputs[0]];
                (stored, Layout::dense(&stored.shape).arrange(arrangement))
            }
            _ => (&graph[value], Layout::dense(&graph[value].shape)),
        };
        let (Op::Constant(bytes), DType::F32) = (&stored.op, stored.dtype) else {
            return None;
        };
        let known = |[a, b]: [&Dim; 2]| Some([a.length()?, b.length()?]);
        Some(Self {
            elements: bytes.as_chunks().0,
            lengths: known(axes.map(|axis| &layout.axes[axis].length))?,
            strides: known(axes.map(|axis| &layout.axes[axis].stride))?,
        })
    }

    fn at(&self, row: usize, column: usize) -> [u8; 4] {
        self.elements[row * self.strides[0] + column * self.strides[1]]
    }

    /// Along the diagonal, since a table's first row is often all zeros.
    fn sample(&self) -> Sample {
        let [rows, columns] = self.lengths;
        let count = rows.saturating_mul(columns).min(SAMPLED);
        let places = (0..count).map(|place| (place % rows, place % columns));
        places.map(|(row, column)| self.at(row, column)).collect()
    }

    /// Exporters that fold constants store the transposed table as a tensor of its own.
    fn equals(&self, other: &Self) -> bool {
        let [rows, columns] = self.lengths;
        let is_same_view =
            std::ptr::eq(self.elements, other.elements) && self.strides == other.strides;
        // A few rows at a time, so that both orders of storage are read a cache line at a time.
        let band_equals = |first: usize| {
            (0..columns).all(|column| {
                let mut band = first..rows.min(first + PANEL);
                band.all(|row| self.at(row, column) == other.at(row, column))
            })
        };
        self.lengths == other.lengths && (is_same_view || (0..rows).step_by(PANEL).all(band_equals))
    }
}
