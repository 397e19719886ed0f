//! The graph that importers build and passes rewrite.
//!
//! Its nodes are primitives and views, so there is no layer of operators in between. Each node has
//! one result, with a type and a symbolic shape.

mod axes;
mod carried;
mod conditions;
mod flow;
mod fractions;
mod indexed;
mod layers;
mod linear;
mod maps;
mod narrow;
mod nibbles;
mod occasions;
mod origins;
mod panels;
mod quantised;
mod size_arithmetic;
mod sizes;
mod states;
mod views;
mod volumes;
mod windows;

use std::{
    collections::{HashMap, HashSet},
    ops::{Index, IndexMut},
    rc::Rc,
    sync::Arc,
};

use bytes::Bytes;
use tightfit_core::{
    DType, Quantisation, Target,
    internal::{Binary, Primitive, Unary},
};

pub(crate) use self::{
    flow::{Event, Junction, Loop, Number, Placing, Row, Sign, Store, Trip},
    fractions::Fraction,
    linear::{int8, is_byte},
    narrow::{Factors, Outcome},
    panels::Filter,
    views::inverse,
    volumes::padding_before,
    windows::Geometry,
};
use super::{
    dim::{Atom, Dim, Symbol, show},
    limits::Allowance,
};
use crate::{Arena, Result, error::ensure, files::MappedFile};

/// The result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Value(usize);

/// For each axis of a result, the axis of the source that it is; `None` for one of length 1.
pub(crate) type Arrangement = Vec<Option<usize>>;

/// One element-wise operation. Its operands all have the result's shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Map {
    Cast,
    Unary(Unary),
    Binary(Binary),
    Select,
}

#[derive(Clone, Debug)]
pub(crate) enum Op {
    Input(usize),
    /// What a [`State`] holds when a run begins.
    State(usize),
    /// The start of one of the flow's variables, as it is at the node's stage.
    Variable(usize),
    /// Dense little-endian elements, often still in the model's mapped file.
    Constant(Bytes),
    /// A small integer tensor, such as a shape, whose elements are symbolic.
    Sizes(Vec<Dim>),
    /// Transposes, and adds or drops axes of length 1.
    Arrange(Arrangement),
    Reshape,
    /// Stretches axes of length 1, keeping the rank.
    Broadcast,
    Slice {
        axis: usize,
        start: Dim,
        step: i64,
    },
    Concat {
        axis: usize,
    },
    Map(Map),
    /// With the primitive's scalars.
    Compute(Box<Primitive>, Vec<Dim>),
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub dtype: DType,
    pub shape: Vec<Dim>,
    /// Of the model's node that it came from.
    pub name: Rc<str>,
    /// Whether the compiler can work out its elements. It does so only when they are needed.
    pub is_constant: bool,
    /// How many of the flow's events came before it.
    pub stage: usize,
}

impl Node {
    pub(crate) fn elements(&self) -> Dim {
        self.shape.iter().product()
    }

    pub(crate) fn bytes(&self) -> Dim {
        self.elements() * self.dtype.size() as i64
    }

    pub(crate) fn primitive(&self) -> Option<&Primitive> {
        match &self.op {
            Op::Compute(primitive, _) => Some(primitive),
            _ => None,
        }
    }
}

/// An input or output of the model.
#[derive(Clone, Debug)]
pub(crate) struct Port {
    pub name: String,
    pub value: Value,
    pub quantisation: Option<Quantisation>,
}

impl Port {
    pub(crate) fn new(name: &str, value: Value) -> Self {
        Self {
            name: name.to_owned(),
            value,
            quantisation: None,
        }
    }
}

/// A tensor that lasts from one run to the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct State {
    /// A constant: the first value, or one element that fills it.
    pub initial: Value,
    pub current: Value,
    pub next: Value,
}

#[derive(Default)]
pub(crate) struct Graph {
    /// Decides how quantised weights are packed.
    pub target: Target,
    nodes: Vec<Node>,
    /// For each node, what it is in the end a view of; itself if it is none.
    viewed: Vec<Value>,
    pub symbols: Vec<Rc<Symbol>>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub states: Vec<State>,
    /// The position of each carried output, and of the input that it becomes.
    pub carried: Vec<[usize; 2]>,
    pub flow: flow::Flow,
    /// Sizes that must be zero for the graph to be right, each with what that means.
    pub conditions: Vec<(Dim, String)>,
    conditions_seen: HashSet<Dim>,
    /// For `float16` results that were computed as `float32`, the values before rounding.
    unrounded: HashMap<Value, Value>,
    /// The bytes that stand for integers of four bits, as do all views of them.
    nibbles: HashSet<Value>,
    /// The name that new nodes get.
    pub current_name: Rc<str>,
    /// The files that constants point into, by their addresses.
    pub files: Vec<Arc<MappedFile>>,
    /// For the intermediate results of constant folding.
    pub folding_arena: Arena,
    pub allowance: Allowance,
}

impl Graph {
    pub(crate) fn new(target: Target) -> Self {
        Self {
            target,
            ..Self::default()
        }
    }

    pub(crate) fn symbol(&mut self, name: &str, low: i64, high: Option<i64>) -> Dim {
        let known = self.symbols.iter().position(|symbol| symbol.name == name);
        let index = known.unwrap_or(self.symbols.len());
        if known.is_none() {
            self.symbols.push(Rc::new(Symbol {
                index,
                name: name.to_owned(),
                low,
                high,
                depends_on_data: false,
            }));
        }
        Atom::Symbol(self.symbols[index].clone()).into()
    }

    pub(crate) fn input(&mut self, name: &str, dtype: DType, shape: Vec<Dim>) -> Result<Value> {
        self.current_name = name.into();
        let value = self.add(Op::Input(self.inputs.len()), Vec::new(), dtype, shape)?;
        self.inputs.push(Port::new(name, value));
        Ok(value)
    }

    pub(crate) fn constant(
        &mut self,
        dtype: DType,
        shape: Vec<Dim>,
        bytes: Bytes,
    ) -> Result<Value> {
        let length = bytes.len();
        let value = self.add(Op::Constant(bytes), Vec::new(), dtype, shape)?;
        let (needed, shape) = (self[value].bytes(), show(&self[value].shape));
        ensure!(
            needed.length() == Some(length),
            Invalid,
            "a tensor of {dtype} {shape} needs {needed} bytes and has {length}; export the model again"
        );
        Ok(value)
    }

    /// A constant without axes.
    pub(crate) fn number(&mut self, dtype: DType, number: impl Into<f64>) -> Result<Value> {
        let number = number.into();
        if dtype == DType::F32 {
            return self.constant(
                dtype,
                Vec::new(),
                Bytes::copy_from_slice(&(number as f32).to_le_bytes()),
            );
        }
        let double = self.constant(
            DType::F64,
            Vec::new(),
            Bytes::copy_from_slice(&number.to_le_bytes()),
        )?;
        self.cast(double, dtype)
    }

    pub(crate) fn compute(
        &mut self,
        primitive: Primitive,
        inputs: Vec<Value>,
        shape: Vec<Dim>,
    ) -> Result<Value> {
        self.compute_as(self[inputs[0]].dtype, primitive, inputs, shape)
    }

    pub(crate) fn compute_as(
        &mut self,
        dtype: DType,
        primitive: impl Into<Primitive>,
        inputs: Vec<Value>,
        shape: Vec<Dim>,
    ) -> Result<Value> {
        self.add(
            Op::Compute(Box::new(primitive.into()), Vec::new()),
            inputs,
            dtype,
            shape,
        )
    }

    pub(crate) fn add(
        &mut self,
        op: Op,
        inputs: Vec<Value>,
        dtype: DType,
        shape: Vec<Dim>,
    ) -> Result<Value> {
        self.allowance.check_operations(self.nodes.len())?;
        super::appetite::to_grow(self.nodes.len())?;
        self.check_shape(dtype, &shape)?;
        let is_fixed = |dims: &[Dim]| dims.iter().all(|dim| dim.known().is_some());
        let op_is_fixed = match &op {
            Op::Input(_) | Op::State(_) | Op::Variable(_) | Op::Sizes(_) => false,
            Op::Slice { start, .. } => start.known().is_some(),
            Op::Compute(_, scalars) => is_fixed(scalars),
            _ => true,
        };
        let is_constant =
            op_is_fixed && is_fixed(&shape) && inputs.iter().all(|&input| self[input].is_constant);
        let mut types = inputs.iter().map(|&input| self[input].dtype).chain([dtype]);
        let computes = !is_constant && matches!(op, Op::Map(_) | Op::Compute(..));
        ensure!(
            !(computes
                && self.target.is_microcontroller()
                && types.any(|dtype| dtype == DType::F64)),
            Unsupported,
            "{} has no arithmetic on float64; export the model in float32",
            self.target
        );
        let name = self.current_name.clone();
        let node = Node {
            op,
            inputs,
            dtype,
            shape,
            name,
            is_constant,
            stage: self.flow.stage,
        };
        if let Some(sizes) = self.fold_sizes(&node)? {
            return self.sizes(node.dtype, node.shape, sizes);
        }
        let value = Value(self.nodes.len());
        self.viewed.push(match node.op {
            Op::Arrange(_) | Op::Reshape | Op::Slice { .. } => self.viewed[node.inputs[0].0],
            _ => value,
        });
        self.nodes.push(node);
        Ok(value)
    }

    pub(crate) fn shape(&self, value: Value) -> Vec<Dim> {
        self[value].shape.clone()
    }

    pub(crate) fn rank(&self, value: Value) -> usize {
        self[value].shape.len()
    }

    /// What `roots` depend on, inputs first, stopping at leaves. Going depth first finishes one
    /// branch before starting another, which keeps few tensors alive.
    pub(crate) fn in_order(&self, roots: &[Value], is_leaf: impl Fn(&Node) -> bool) -> Vec<Value> {
        let (mut order, mut seen) = (Vec::new(), HashSet::new());
        let mut pending: Vec<_> = roots.iter().rev().map(|&root| (root, false)).collect();
        while let Some((value, inputs_done)) = pending.pop() {
            if inputs_done {
                order.push(value);
            } else if seen.insert(value) {
                pending.push((value, true));
                if !is_leaf(&self[value]) {
                    pending.extend(self[value].inputs.iter().rev().map(|&input| (input, false)));
                }
            }
        }
        order
    }

    /// What the flow's events need, and then the results.
    pub(crate) fn roots(&self) -> Vec<Value> {
        [self.flow.values(), self.results()].concat()
    }

    /// What a run is for: the outputs, and then the next value of each state.
    pub(crate) fn results(&self) -> Vec<Value> {
        let outputs = self.outputs.iter().map(|port| port.value);
        outputs
            .chain(self.states.iter().map(|state| state.next))
            .collect()
    }

    pub(crate) fn roots_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let outputs = self.outputs.iter_mut().map(|port| &mut port.value);
        let results = outputs.chain(self.states.iter_mut().map(|state| &mut state.next));
        self.flow.values_mut().chain(results)
    }
}

impl Index<Value> for Graph {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }
}

impl IndexMut<Value> for Graph {
    fn index_mut(&mut self, value: Value) -> &mut Node {
        &mut self.nodes[value.0]
    }
}
