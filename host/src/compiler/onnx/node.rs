//! One ONNX node, as a lowering function sees it.

use std::collections::{HashMap, HashSet};

use tightfit_core::DType;

use super::{Source, deciding, operators, proto, tensor};
use crate::{
    Result,
    compiler::{
        dim::Dim,
        graph::{Graph, Sign, Value},
    },
    error::{ensure, error},
};

pub(super) struct Node<'a> {
    pub graph: &'a mut Graph,
    pub source: &'a Source,
    pub proto: &'a proto::Node,
    /// `None` where an optional input is left out. What subgraphs capture comes last.
    pub inputs: Vec<Option<Value>>,
    pub opset: i64,
}

impl<'a> Node<'a> {
    /// The node's results, which include each one that is `read`.
    pub(super) fn lower(mut self, read: &HashSet<&String>) -> Result<Vec<Value>> {
        let lowering = operators::find(&self.proto.qualified_operator())
            .expect("unknown operators were refused");
        let results = lowering.apply(&mut self)?;
        let mut missing = self.proto.outputs.iter().enumerate().skip(results.len());
        match missing.find(|(_, name)| !name.is_empty() && read.contains(name)) {
            Some((index, name)) => Err(error!(
                Unsupported,
                "its output {index}, `{name}`, is not supported"
            )),
            None => Ok(results),
        }
    }

    pub(super) fn optional(&self, index: usize) -> Option<Value> {
        self.inputs.get(index).copied().flatten()
    }

    pub(super) fn input(&self, index: usize) -> Result<Value> {
        self.optional(index)
            .ok_or_else(|| error!(Invalid, "its input {index} is missing"))
    }

    /// Every input of an operator that takes one or more.
    pub(super) fn all_inputs(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1))
            .map(|index| self.input(index))
            .collect()
    }

    pub(super) fn attribute(&self, name: &str) -> Option<&'a proto::Attribute> {
        self.proto
            .attributes
            .iter()
            .find(|attribute| attribute.name == name)
    }

    pub(super) fn required(&self, name: &str) -> Result<&'a proto::Attribute> {
        self.attribute(name)
            .ok_or_else(|| error!(Invalid, "its attribute `{name}` is missing"))
    }

    pub(super) fn integer(&self, name: &str, default: i64) -> i64 {
        self.attribute(name)
            .map_or(default, |attribute| attribute.integer)
    }

    pub(super) fn flag(&self, name: &str, default: bool) -> bool {
        self.integer(name, default.into()) != 0
    }

    pub(super) fn float(&self, name: &str, default: f32) -> f32 {
        self.attribute(name)
            .map_or(default, |attribute| attribute.float)
    }

    pub(super) fn text(&self, name: &str, default: &'a str) -> &'a str {
        let given = self
            .attribute(name)
            .map(|attribute| str::from_utf8(&attribute.text).unwrap_or("?"));
        given.filter(|text| !text.is_empty()).unwrap_or(default)
    }

    pub(super) fn integers(&self, name: &str) -> Option<&'a [i64]> {
        self.attribute(name)
            .map(|attribute| &attribute.integers[..])
    }

    /// The axis that attribute `name` gives, for a tensor of `rank` axes.
    pub(super) fn axis(&self, name: &str, default: i64, rank: usize) -> Result<usize> {
        resolve_axis(self.integer(name, default), rank)
    }

    /// An integer input that decides a shape. Whatever the compiler cannot know, each run measures.
    pub(super) fn sizes(&mut self, index: usize) -> Result<Vec<Dim>> {
        self.measured(index, Sign::Any)
    }

    /// Likewise for one that holds nothing negative.
    pub(super) fn lengths(&mut self, index: usize) -> Result<Vec<Dim>> {
        self.measured(index, Sign::Natural)
    }

    fn measured(&mut self, index: usize, sign: Sign) -> Result<Vec<Dim>> {
        match self.foreseen(index)? {
            Some(sizes) => Ok(sizes),
            None => self.measure(index, self.input(index)?, sign),
        }
    }

    /// Has each run measure `value`, which comes from input `index`.
    pub(super) fn measure(&mut self, index: usize, value: Value, sign: Sign) -> Result<Vec<Dim>> {
        if let Some(sizes) = self.graph.foresee_all(value)? {
            return Ok(sizes);
        }
        let sizes = self.graph.measure(value, sign)?;
        self.graph.flow.measured_values.push(value);
        sizes.ok_or_else(|| self.refusal(index, value))
    }

    /// The elements of an integer input, unless the values of the model's inputs enter them.
    fn foreseen(&mut self, index: usize) -> Result<Option<Vec<Dim>>> {
        let value = self.input(index)?;
        let dtype = self.graph[value].dtype;
        ensure!(
            !dtype.is_float(),
            Unsupported,
            "its input {index} is {dtype}, and only integers are supported"
        );
        match self.graph.fractions(value)? {
            Some(all) => Ok(Some(all.into_iter().map(|whole| whole.above).collect())),
            None => self.graph.foresee_all(value),
        }
    }

    /// An integer input that decides structure, and so must be a constant.
    fn fixed_sizes(&mut self, index: usize) -> Result<Vec<i64>> {
        let sizes = self.foreseen(index)?;
        let known = sizes.and_then(|sizes| sizes.iter().map(Dim::known).collect());
        known.ok_or_else(|| self.depends_on_data(index))
    }

    /// An input of one of the [`sizes`](Self::sizes).
    pub(super) fn size(&mut self, index: usize) -> Result<Dim> {
        let sizes = self.sizes(index)?;
        only(sizes, index)
    }

    /// Likewise for one that cannot be symbolic.
    pub(super) fn fixed_size(&mut self, index: usize) -> Result<i64> {
        only(self.fixed_sizes(index)?, index)
    }

    /// An input of any type that decides structure, and so must be a constant.
    pub(super) fn numbers(&mut self, index: usize) -> Result<Vec<f64>> {
        self.graph
            .doubles(self.input(index)?)?
            .ok_or_else(|| self.depends_on_data(index))
    }

    pub(super) fn number(&mut self, index: usize) -> Result<f64> {
        only(self.numbers(index)?, index)
    }

    /// An input that holds one element, without its axes.
    pub(super) fn scalar(&mut self, index: usize) -> Result<Value> {
        self.graph.reshape(self.input(index)?, Vec::new())
    }

    /// What the text of attribute `name` stands for. The first choice is the default.
    pub(super) fn choice<T: Copy>(&self, name: &str, choices: &[(&'a str, T)]) -> Result<T> {
        let given = self.text(name, choices[0].0);
        let found = choices.iter().find(|(spelling, _)| *spelling == given);
        found
            .map(|&(_, meaning)| meaning)
            .ok_or_else(|| error!(Invalid, "there is no {name} `{given}`"))
    }

    /// The element type that attribute `name` gives, if it is there and not 0.
    pub(super) fn dtype(&self, name: &str) -> Result<Option<DType>> {
        Some(self.integer(name, 0))
            .filter(|&code| code != 0)
            .map(tensor::dtype)
            .transpose()
    }

    /// Converts every `float16` input to `float32`, and returns the type that the first float had.
    pub(super) fn widen(&mut self) -> Result<DType> {
        let mut types = self
            .inputs
            .iter()
            .flatten()
            .map(|&input| self.graph[input].dtype);
        let first = types.find(|dtype| dtype.is_float());
        for input in self.inputs.iter_mut().flatten() {
            *input = self.graph.widen(*input)?;
        }
        Ok(first.unwrap_or(DType::F32))
    }

    fn depends_on_data(&self, index: usize) -> crate::Error {
        let value = self.input(index);
        value.map_or_else(|missing| missing, |value| self.refusal(index, value))
    }

    /// Says what `value`, which comes from input `index`, depends on.
    fn refusal(&self, index: usize, value: Value) -> crate::Error {
        let inputs = deciding::inputs_behind(self.graph, &[value]);
        let long = inputs
            .iter()
            .copied()
            .find(|input| !deciding::is_short(input));
        let cause = match long.or(inputs.first().copied()) {
            Some(input) => format!("the values of input `{}`", input.name),
            None => "sizes that are not fixed".to_owned(),
        };
        let name = self.proto.inputs.get(index).map_or("", String::as_str);
        let mut error = error!(
            Unsupported,
            "`{name}` decides its structure and depends on {cause}; make it a constant"
        );
        if long.is_none() {
            error.deciding = inputs.iter().map(|input| input.name.to_string()).collect();
        }
        error
    }

    /// A list that later operator sets moved from an attribute to an input.
    pub(super) fn list(&mut self, name: &str, index: usize) -> Result<Option<Vec<Dim>>> {
        if self.optional(index).is_some() {
            return self.sizes(index).map(Some);
        }
        Ok(self
            .integers(name)
            .map(|list| list.iter().copied().map(Dim::Known).collect()))
    }

    /// Likewise, for a list that cannot be symbolic.
    pub(super) fn fixed_list(&mut self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        match self.optional(index) {
            Some(_) => self.fixed_sizes(index).map(Some),
            None => Ok(self.integers(name).map(<[i64]>::to_vec)),
        }
    }

    /// Likewise, for distinct axes of a tensor of `rank` axes.
    pub(super) fn axes(&mut self, index: usize, rank: usize) -> Result<Option<Vec<usize>>> {
        self.fixed_list("axes", index)?
            .map(|axes| resolve_axes(&axes, rank))
            .transpose()
    }
}

/// Of two with one name, the first counts.
pub(super) fn by_name(attributes: &[proto::Attribute]) -> HashMap<&str, &proto::Attribute> {
    let last_first = attributes.iter().rev();
    last_first.map(|it| (it.name.as_str(), it)).collect()
}

fn only<T>(elements: Vec<T>, index: usize) -> Result<T> {
    let [one] = <[T; 1]>::try_from(elements)
        .map_err(|_| error!(Invalid, "its input {index} is not a single number"))?;
    Ok(one)
}

pub(super) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    let valid = usize::try_from(resolved)
        .ok()
        .filter(|&resolved| resolved < rank);
    valid.ok_or_else(|| {
        error!(
            Invalid,
            "there is no axis {axis} in a tensor of {rank} axes"
        )
    })
}

pub(super) fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let resolved = axes
        .iter()
        .map(|&axis| resolve_axis(axis, rank))
        .collect::<Result<Vec<_>>>()?;
    ensure!(
        resolved.iter().collect::<HashSet<_>>().len() == axes.len(),
        Invalid,
        "axes {axes:?} repeat"
    );
    Ok(resolved)
}
