//! What banding needs to know about each step and tensor, at the largest shapes.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    rc::Rc,
};

use tightfit_core::internal::{
    Alignment, Primitive, ROW_AXIS, Resize, Ring, Rules, TensorId, View, height,
};

use super::cost::{Cost, Prices};
use crate::compiler::{
    dim::Dim,
    planner::{in_place::can_overwrite, reserved},
    program::{Block, Buffer, Operand, Program, Step, Tensor},
};

/// Bands count in 256ths of a row, in 32 bits.
const MOST_ROWS: usize = 1 << 20;

/// A tensor as `images` × `height` rows of `row_bytes`, each of which a view keeps inside.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Rows {
    pub images: u64,
    pub height: usize,
    pub row_bytes: u64,
    /// The same for those whose formulas are. Equal bounds do not make `[h, w]` a `[w, h]`.
    form: usize,
}

/// One operand of a step that lies in the arena or in an output, which a later step may read too.
pub(super) struct Access {
    pub buffer: Buffer,
    /// Among the step's operands.
    pub position: usize,
    /// `None` if the view cuts across the tensor's rows.
    pub rows: Option<Rows>,
    pub can_roll: bool,
}

/// A step that can run a band at a time.
pub(super) struct Layer<'a> {
    rules: &'a dyn Rules,
    views: Vec<View>,
    pub height: usize,
    pub reads: Vec<Access>,
    pub write: Option<Access>,
    pub cost: Cost,
}

impl Layer<'_> {
    /// The rows of an input that the step reads for the non-empty `rows`.
    pub(super) fn needs(&self, position: usize, rows: Range<usize>) -> Range<usize> {
        let views = [&self.views[position], &self.views[self.views.len() - 1]];
        self.rules.rows_needed(position, views, rows)
    }
}

pub(in crate::compiler::planner) struct Survey<'a> {
    pub(super) program: &'a Program,
    pub(super) prices: Prices,
    /// For each block.
    pub(super) layers: Vec<Option<Layer<'a>>>,
    pub(super) lifetimes: Vec<[usize; 2]>,
    /// The tensors that each block is the first, and the last, to touch.
    pub(super) born: Vec<Vec<TensorId>>,
    pub(super) dying: Vec<Vec<TensorId>>,
    pub(super) bytes: Vec<u64>,
    /// The bytes of the tensors that are alive during each block, each counted whole.
    pub(super) alive: Vec<u64>,
    /// The estimate for running every step whole.
    pub(super) total_cost: f64,
    /// What each tensor would save as a rolling buffer that fits the cache.
    pub(super) savings: Vec<f64>,
    rows: Vec<Option<Rows>>,
    /// A number for each count of images, height and size of a row that has been seen.
    forms: HashMap<[Dim; 3], usize>,
    is_input: Vec<bool>,
}

impl<'a> Survey<'a> {
    /// `None` if a size is out of range.
    pub(in crate::compiler::planner) fn of(program: &'a Program, prices: Prices) -> Option<Self> {
        let target = prices.target;
        let size = |tensor: &Tensor| {
            let bytes = reserved(&tensor.bytes, target).known()?;
            u64::try_from(bytes.max(0))
                .ok()
                .filter(|&bytes| bytes < 1 << 40)
        };
        let bytes: Vec<u64> = program.tensors.iter().map(size).collect::<Option<_>>()?;
        let (lifetimes, count) = (program.lifetimes(), program.blocks.len());
        let (mut born, mut dying) = (vec![Vec::new(); count + 1], vec![Vec::new(); count + 1]);
        for (id, &[first, last]) in (0..)
            .map(TensorId)
            .zip(&lifetimes)
            .filter(|(_, [first, last])| first <= last)
        {
            born[first].push(id);
            dying[last].push(id);
        }
        let mut survey = Self {
            program,
            prices,
            layers: Vec::new(),
            lifetimes,
            born,
            dying,
            bytes,
            alive: Vec::new(),
            total_cost: 0.0,
            savings: vec![0.0; program.tensors.len()],
            rows: vec![None; program.tensors.len()],
            forms: HashMap::new(),
            is_input: vec![false; program.tensors.len()],
        };
        for id in program.inputs.iter().filter_map(|input| input.tensor()) {
            survey.is_input[id.index()] = true;
        }
        // The two tensors of a state are one place.
        let updates: HashSet<_> = program.states.iter().map(|state| state.next).collect();
        updates.iter().for_each(|id| survey.bytes[id.index()] = 0);
        let mut alive = 0;
        for (time, block) in program.blocks.iter().enumerate() {
            alive += survey.sum(&survey.born[time]);
            survey.alive.push(alive);
            alive -= survey.sum(&survey.dying[time]);
            let mut layer = None;
            for step in block.steps() {
                // Bands are laid out for the largest shape, which here may be far from any real one.
                let mut axes = step.operands().flat_map(|operand| &operand.layout.axes);
                if axes.any(|axis| axis.length.depends_on_data() || axis.stride.depends_on_data()) {
                    continue;
                }
                let views: Vec<_> = step.operands().map(view).collect::<Option<_>>()?;
                let cost = prices.of(&step.primitive, &views);
                survey.total_cost += cost.whole;
                // A state is overwritten only once nothing can read it or fail.
                let is_update = step.output.tensor().is_some_and(|id| updates.contains(&id));
                if !is_update
                    && matches!(block, Block::Loop { trips: 1, steps } if steps.len() == 1)
                {
                    layer = survey.layer(step, views, cost);
                }
            }
            let light = layer.iter().filter(|layer| layer.cost.is_light);
            let accesses = light.flat_map(|layer| layer.reads.iter().chain(&layer.write));
            for id in accesses.filter_map(|access| access.buffer.tensor()) {
                survey.savings[id.index()] = prices.of_spilling(survey.bytes[id.index()]);
            }
            survey.layers.push(layer);
        }
        Some(survey)
    }

    pub(in crate::compiler::planner) fn name(&self, time: usize) -> Rc<str> {
        let step = self
            .program
            .blocks
            .get(time)
            .and_then(|block| block.steps().next());
        step.map(|step| step.name.clone()).unwrap_or_default()
    }

    pub(super) fn sum(&self, tensors: &[TensorId]) -> u64 {
        tensors.iter().map(|id| self.bytes[id.index()]).sum()
    }

    /// The memory in use while a block runs whole.
    pub(super) fn alone(&self, time: usize) -> u64 {
        let shared = |step: &Step| {
            let dies = |input: &&Operand| {
                input
                    .tensor()
                    .is_some_and(|id| self.lifetimes[id.index()][1] == time)
            };
            let victim = step
                .inputs
                .iter()
                .filter(dies)
                .find(|input| can_overwrite(self.program, step, input));
            victim
                .and_then(Operand::tensor)
                .map(|id| self.bytes[id.index()])
        };
        self.alive[time]
            - self.program.blocks[time]
                .steps()
                .next()
                .and_then(shared)
                .unwrap_or(0)
    }

    pub(super) fn ring_bytes(&self, id: TensorId, slots: u16) -> u64 {
        let Rows {
            images, row_bytes, ..
        } = self.rows[id.index()].expect("a ring has rows");
        (images * row_bytes * u64::from(slots))
            .next_multiple_of(self.prices.target.alignment() as u64)
    }

    /// Whether the caller touches it, so that it must exist whole.
    pub(super) fn is_port(&self, id: TensorId) -> bool {
        self.is_input[id.index()] || self.lifetimes[id.index()][1] == self.layers.len()
    }

    fn layer(&mut self, step: &'a Step, views: Vec<View>, cost: Cost) -> Option<Layer<'a>> {
        let (rules, last) = (step.primitive.rules(), step.inputs.len());
        let banded = if rules.folds_rows() {
            &step.inputs[0]
        } else {
            &step.output
        };
        let height = height(rules, views[..last].first(), &views[last]);
        if !(2..=MOST_ROWS).contains(&height) || views.iter().any(|view| view.elements() == 0) {
            return None;
        }
        let mut layer = Layer {
            rules,
            views,
            height,
            reads: Vec::new(),
            write: None,
            cost,
        };
        for (position, operand) in step.operands().enumerate() {
            let bytes = match operand.buffer {
                Buffer::Tensor(id) => Some(&self.program.tensors[id.index()].bytes),
                Buffer::Output(_) => None,
                Buffer::Input(_) | Buffer::Weight(_) => continue,
            };
            // A schedule for one height suits the others only where rows go one to one.
            let suits_all_heights = |own: &Dim| {
                let height = &banded.layout.axes[ROW_AXIS].length;
                let is_one_to_one = || {
                    let reads_own =
                        |&row: &usize| layer.needs(position, row..row + 1) == (row..row + 1);
                    position == last
                        || (!stretches_rows(&step.primitive)
                            && [0, layer.height - 1].iter().all(reads_own))
                };
                (own.known().is_some() && height.known().is_some())
                    || (own == height && is_one_to_one())
            };
            let rows = rows_of(operand, bytes, &mut self.forms)
                .filter(|_| suits_all_heights(&operand.layout.axes[ROW_AXIS].length));
            let access = Access {
                buffer: operand.buffer,
                position,
                rows,
                can_roll: rows.is_some() && can_roll(rules, &layer.views, position),
            };
            if position == last {
                if let Some(id) = operand.tensor() {
                    self.rows[id.index()] = rows;
                }
                layer.write = Some(access);
            } else {
                layer.reads.push(access);
            }
        }
        Some(layer)
    }
}

/// Whether the rows between the first and the last may move by amounts that depend on the height.
fn stretches_rows(primitive: &Primitive) -> bool {
    let Primitive::Resize(Resize {
        axes: [down, _], ..
    }) = primitive
    else {
        return false;
    };
    matches!(down.alignment, Alignment::Between(..)) || down.scale.is_some_and(|scale| scale != 1.0)
}

/// Not its value at the symbols' upper bounds, since `x[m:]` is longest where `m` is least.
fn greatest(dim: &Dim) -> Option<usize> {
    dim.bounds().high.max(0).try_into().ok()
}

fn view(operand: &Operand) -> Option<View> {
    let (mut view, mut layout) = (
        View {
            dtype: operand.dtype,
            ..View::EMPTY
        },
        operand.layout.clone(),
    );
    if layout.axes.is_empty() {
        layout.push_unit_axis();
    }
    for axis in &layout.axes {
        view.dims.push(greatest(&axis.length)?).ok()?;
        view.strides.push(greatest(&axis.stride)?).ok()?;
    }
    view.extent().map(|_| view)
}

/// An output needs no size, since it neither rolls nor lies over anything.
fn rows_of(
    operand: &Operand,
    tensor_bytes: Option<&Dim>,
    forms: &mut HashMap<[Dim; 3], usize>,
) -> Option<Rows> {
    let [images, rows, inner @ ..] = &operand.layout.axes[..] else {
        return None;
    };
    let (image, size) = (&rows.stride * &rows.length, operand.dtype.size());
    let reach: Dim = inner
        .iter()
        .map(|axis| (&axis.length - 1) * &axis.stride)
        .sum();
    let is_regular = !inner.is_empty()
        && (images.length.is(1) || images.stride == image)
        && tensor_bytes.is_none_or(|bytes| &image * &images.length * size as i64 == *bytes)
        && (reach + &operand.layout.offset + 1).is_at_most(&rows.stride);
    is_regular.then_some(())?;
    let row_bytes = &rows.stride * size as i64;
    let next = forms.len();
    Some(Rows {
        images: greatest(&images.length)? as u64,
        height: greatest(&rows.length)?,
        row_bytes: greatest(&row_bytes)? as u64,
        form: *forms
            .entry([images.length.clone(), rows.length.clone(), row_bytes])
            .or_insert(next),
    })
}

/// Whether the step's shape rule lets this operand be a rolling buffer.
fn can_roll(rules: &dyn Rules, views: &[View], position: usize) -> bool {
    let rolling = View {
        ring: Some(Ring {
            slots: 1,
            origin: 0,
        }),
        ..views[position].clone()
    };
    let mut views: Vec<_> = views.iter().collect();
    views[position] = &rolling;
    let (output, inputs) = views.split_last().expect("a step has an output");
    rules.check(inputs, output).is_ok()
}
