//! Einstein summation, as a chain of matrix products.

use std::collections::HashMap;

use tightfit_core::internal::{Binary::Mul, Reduction};

use crate::{
    Result,
    compiler::{
        dim::{Dim, show},
        graph::{Arrangement, Graph, Value},
        onnx::node::Node,
    },
    error::error,
};

/// A letter's code, or below those, an axis of the ellipsis counted from its end.
type Label = u8;

/// A tensor with a name for each axis.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

pub(super) fn einsum(node: &mut Node<'_>) -> Result<Value> {
    node.required("equation")?;
    let (equation, inputs) = (
        node.text("equation", "").replace(' ', ""),
        node.all_inputs()?,
    );
    let malformed = || error!(Invalid, "its equation `{equation}` does not fit its inputs");
    let (left, right) = equation
        .split_once("->")
        .map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let graph = &mut *node.graph;
    let parsed = left.split(',').zip(&inputs).map(|(text, &value)| {
        let rank = graph.rank(value);
        let labels = parse(text, rank.saturating_sub(text.len().saturating_sub(3)))?;
        (labels.len() == rank).then_some(Term { value, labels })
    });
    let terms = parsed
        .collect::<Option<Vec<_>>>()
        .filter(|_| left.split(',').count() == inputs.len());
    let terms = terms.ok_or_else(malformed)?;
    let wanted = result_labels(&terms, right).ok_or_else(malformed)?;

    // The last term that has each label, or one past them all if the result has it.
    let mut last_uses = HashMap::new();
    let lists = terms.iter().map(|term| &term.labels).chain([&wanted]);
    for (position, labels) in lists.enumerate() {
        last_uses.extend(labels.iter().map(|&label| (label, position)));
    }
    let mut terms = terms.into_iter().enumerate();
    let (_, first) = terms.next().ok_or_else(malformed)?;
    let mut result = first.without_repeats(graph)?;
    for (position, next) in terms {
        let next = next.without_repeats(graph)?;
        let present = result.labels.iter().chain(&next.labels).copied();
        let later: Vec<_> = present.filter(|it| last_uses[it] > position).collect();
        let a = result.summed(graph, &[&later[..], &next.labels].concat())?;
        let b = next.summed(graph, &[&later[..], &a.labels].concat())?;
        result = multiply(graph, &a, &b, &later)?;
    }
    result.summed(graph, &wanted)?.arranged(graph, &wanted)
}

/// `unnamed` is the number of axes that an ellipsis stands for.
fn parse(text: &str, unnamed: usize) -> Option<Vec<Label>> {
    let (before, count, after) = text
        .split_once("...")
        .map_or((text, 0, ""), |(before, after)| (before, unnamed, after));
    let are_letters = before
        .bytes()
        .chain(after.bytes())
        .all(|byte| byte.is_ascii_alphabetic());
    are_letters.then(|| {
        before
            .bytes()
            .chain((0..count as Label).rev())
            .chain(after.bytes())
            .collect()
    })
}

/// Without a right-hand side: the ellipsis, and then the letters that appear once, in order.
fn result_labels(terms: &[Term], right: Option<&str>) -> Option<Vec<Label>> {
    let all: Vec<_> = terms
        .iter()
        .flat_map(|term| &term.labels)
        .copied()
        .collect();
    let count =
        |labels: &[Label], label: Label| labels.iter().filter(|&&other| other == label).count();
    let unnamed = (0..b'A').filter(|label| all.contains(label)).count();
    let lone = (b'A'..=b'z')
        .filter(|&letter| count(&all, letter) == 1)
        .map(char::from);
    let wanted = parse(
        right.unwrap_or(&"...".chars().chain(lone).collect::<String>()),
        unnamed,
    )?;
    wanted
        .iter()
        .all(|&label| all.contains(&label) && count(&wanted, label) == 1)
        .then_some(wanted)
}

impl Term {
    fn axis_of(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    /// Takes the diagonal wherever a label appears twice.
    fn without_repeats(mut self, graph: &mut Graph) -> Result<Self> {
        let repeat = |term: &Self| {
            (0..term.labels.len()).find_map(|axis| {
                term.axis_of(term.labels[axis])
                    .filter(|&first| first < axis)
                    .map(|first| (first, axis))
            })
        };
        while let Some((first, second)) = repeat(&self) {
            let shape = graph.shape(self.value);
            graph.require_zero(&shape[first] - &shape[second], || {
                format!(
                    "axes {first} and {second} of {} are equally long",
                    show(&shape)
                )
            })?;
            let adjacent = graph.move_axis(self.value, second, first + 1)?;
            let square = graph.merge(adjacent, first..first + 2)?;
            let diagonal = graph.sequence(Dim::ZERO, &shape[first] + 1, shape[first].clone())?;
            self.value = graph.gather(square, first, diagonal)?;
            self.labels.remove(second);
        }
        Ok(self)
    }

    /// Sums over every label that is not `kept`.
    fn summed(mut self, graph: &mut Graph, kept: &[Label]) -> Result<Self> {
        let axes: Vec<_> = (0..self.labels.len())
            .filter(|&axis| !kept.contains(&self.labels[axis]))
            .collect();
        self.value = graph.reduce(Reduction::Sum, self.value, &axes, false)?;
        self.labels.retain(|label| kept.contains(label));
        Ok(self)
    }

    /// `order` has all its labels. Any other gets an axis of length 1.
    fn arranged(&self, graph: &mut Graph, order: &[Label]) -> Result<Value> {
        graph.arrange(
            self.value,
            &order
                .iter()
                .map(|&label| self.axis_of(label))
                .collect::<Arrangement>(),
        )
    }

    fn lengths(&self, graph: &Graph, labels: &[Label]) -> Vec<Dim> {
        labels
            .iter()
            .filter_map(|&label| self.axis_of(label))
            .map(|axis| graph[self.value].shape[axis].clone())
            .collect()
    }
}

/// Sums over the labels that both have and that are not needed `later`.
fn multiply(graph: &mut Graph, a: &Term, b: &Term, later: &[Label]) -> Result<Term> {
    let (shared, lines): (Vec<_>, Vec<_>) =
        a.labels.iter().partition(|label| b.labels.contains(label));
    let (batch, summed): (Vec<_>, Vec<_>) = shared.iter().partition(|label| later.contains(label));
    let columns: Vec<_> = b
        .labels
        .iter()
        .copied()
        .filter(|label| !shared.contains(label))
        .collect();
    let labels = [&batch[..], &lines, &columns].concat();
    if summed.is_empty() {
        let (a, b) = (a.arranged(graph, &labels)?, b.arranged(graph, &labels)?);
        return Ok(Term {
            value: graph.binary(Mul, a, b)?,
            labels,
        });
    }
    let depth = Graph::common_shape(&[&a.lengths(graph, &summed), &b.lengths(graph, &summed)]);
    let mut matrix = |term: &Term, own: &[Label]| {
        let arranged = term.arranged(graph, &[&batch[..], own, &summed].concat())?;
        let whole = graph.broadcast(
            arranged,
            &[
                term.lengths(graph, &batch),
                term.lengths(graph, own),
                depth.clone(),
            ]
            .concat(),
        )?;
        let merged = graph.merge(whole, batch.len() + own.len()..graph.rank(whole))?;
        graph.merge(merged, batch.len()..batch.len() + own.len())
    };
    let (left, right) = (matrix(a, &lines)?, matrix(b, &columns)?);
    let right = graph.move_axis(right, batch.len() + 1, batch.len())?;
    let product = graph.matmul(left, right)?;
    let own = [a.lengths(graph, &lines), b.lengths(graph, &columns)].concat();
    Ok(Term {
        value: graph.regroup(product, batch.len()..batch.len() + 2, &own)?,
        labels,
    })
}
