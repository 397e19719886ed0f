//! A model that is built together with its right answers, and the checks that every test makes.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use onnx_builder::{Attribute, Builder, noise};
use tightfit::{
    CompileOptions, DType, Element, Model, OptLevel, Pool, Session, Tasks, Tensor, ThreadPool,
    Workers,
};

use crate::array::Array;

/// Relative to the right answer, or absolute where that is below 1.
const TOLERANCE: f64 = 2e-5;
const GUARD_BYTES: usize = 256;
const GUARD: u8 = 0xa5;
const MOST_WORKERS: Workers = Workers::new(7);
/// Workers, and tasks for each.
const CUTS: [(usize, usize); 5] = [(1, 1), (2, 1), (2, 5), (7, 3), (7, 64)];

pub type Attributes<'a> = &'a [(&'a str, Attribute<'a>)];

/// A value of the model, with what it should hold.
#[derive(Clone, Debug)]
pub struct Value {
    pub name: String,
    pub array: Array,
}

impl Value {
    /// An optional input that is left out.
    pub fn absent() -> Self {
        Self {
            name: String::new(),
            array: Array::new(&[0], Vec::new()),
        }
    }
}

impl Deref for Value {
    type Target = Array;

    fn deref(&self) -> &Array {
        &self.array
    }
}

pub struct Case {
    pub builder: Builder,
    /// Says which of a test's cases failed.
    label: String,
    inputs: Vec<(String, Tensor<'static>)>,
    outputs: Vec<(DType, Value)>,
    seed: u64,
}

/// What a checked case showed besides its answers.
pub struct Checked {
    pub model: Model,
    /// Whether some step was really shared among workers.
    pub was_shared: bool,
}

impl Case {
    pub fn new(label: impl std::fmt::Debug) -> Self {
        Self::with_opset(label, 24)
    }

    pub fn with_opset(label: impl std::fmt::Debug, opset: i64) -> Self {
        Self {
            builder: Builder::with_opset(opset),
            label: format!("{label:?}"),
            inputs: Vec::new(),
            outputs: Vec::new(),
            seed: 0,
        }
    }

    /// Between `-size` and `size`.
    pub fn noise(&mut self, shape: &[usize], size: f32) -> Array {
        self.seed += 1;
        let elements = noise(self.seed, shape.iter().product());
        Array::new(
            shape,
            elements.iter().map(|x| f64::from(x * size)).collect(),
        )
    }

    pub fn input(&mut self, shape: &[usize]) -> Value {
        self.symbolic_input(&spell(shape), shape)
    }

    /// An input that the model declares as `declared`, and that this case gives `shape`.
    pub fn symbolic_input(&mut self, declared: &str, shape: &[usize]) -> Value {
        let array = self.noise(shape, 1.0);
        self.declare(declared, array, |x| x as f32)
    }

    pub fn input_of<T: Element + Send + Sync>(&mut self, array: Array, to: fn(f64) -> T) -> Value {
        self.declare(&spell(&array.shape), array, to)
    }

    pub fn declare<T: Element + Send + Sync>(
        &mut self,
        declared: &str,
        array: Array,
        to: fn(f64) -> T,
    ) -> Value {
        let name = self
            .builder
            .input::<T>(&format!("input_{}", self.inputs.len()), declared);
        let elements = array.elements.iter().copied().map(to).collect();
        self.inputs.push((
            name.clone(),
            Tensor::from_vec(&array.shape, elements).unwrap(),
        ));
        Value { name, array }
    }

    pub fn constant(&mut self, array: Array) -> Value {
        let elements: Vec<_> = array.elements.iter().map(|&x| x as f32).collect();
        let name = self.builder.constant(&array.shape, &elements);
        Value { name, array }
    }

    pub fn number(&mut self, number: f64) -> Value {
        self.constant(Array::new(&[], vec![number]))
    }

    /// Scaled so that sums of `depth` products stay near 1.
    pub fn weights(&mut self, shape: &[usize], depth: usize) -> Value {
        let array = self.noise(shape, (depth as f32).sqrt().recip());
        self.constant(array)
    }

    pub fn integers(&mut self, elements: &[i64]) -> Value {
        Value {
            name: self.builder.integers(elements),
            array: Array::new(
                &[elements.len()],
                elements.iter().map(|&x| x as f64).collect(),
            ),
        }
    }

    /// Adds a node that should give `array`.
    pub fn node(
        &mut self,
        operator: &str,
        inputs: &[&Value],
        attributes: Attributes<'_>,
        array: Array,
    ) -> Value {
        let names: Vec<_> = inputs.iter().map(|input| input.name.as_str()).collect();
        let name = self.builder.node(operator, &names, attributes);
        Value { name, array }
    }

    /// Adds a node that should give `arrays`.
    pub fn node_of_many<const N: usize>(
        &mut self,
        operator: &str,
        inputs: &[&Value],
        attributes: Attributes<'_>,
        arrays: [Array; N],
    ) -> [Value; N] {
        let results = arrays.map(|array| {
            self.seed += 1;
            Value {
                name: format!("{operator}.{}", self.seed),
                array,
            }
        });
        let names: Vec<_> = inputs.iter().map(|input| input.name.as_str()).collect();
        self.builder.named_node(
            operator,
            &names,
            &results.each_ref().map(|result| &*result.name),
            attributes,
        );
        results
    }

    pub fn output(&mut self, value: &Value) {
        self.output_of(DType::F32, value);
    }

    pub fn output_of(&mut self, dtype: DType, value: &Value) {
        let name = format!("output_{}", self.outputs.len());
        self.builder.output(&name, &value.name);
        let array = value.array.clone();
        self.outputs.push((dtype, Value { name, array }));
    }

    pub fn compile(&self, options: CompileOptions) -> Model {
        Model::compile_bytes(&self.builder.encode(), &options.workers(MOST_WORKERS))
            .unwrap_or_else(|cause| panic!("{}: {cause}", self.label))
    }

    pub fn inputs(&self) -> Vec<(&str, &Tensor<'static>)> {
        self.inputs
            .iter()
            .map(|(name, tensor)| (name.as_str(), tensor))
            .collect()
    }

    /// Checks the answers on both kinds of kernel, and that no cut of the work changes a byte.
    pub fn check(&self) -> Checked {
        let unoptimised = self.compile(CompileOptions::new().opt_level(OptLevel::None));
        self.check_in(&mut unoptimised.session().workers(Workers::ONE).build().unwrap());

        let model = self.compile(CompileOptions::new());
        let pool = Arc::new(WatchedPool {
            threads: ThreadPool::new(MOST_WORKERS).unwrap(),
            was_shared: AtomicBool::new(false),
        });
        for kernels in [
            model.session(),
            model.session().without_avx512(),
            model.session().portable(),
        ] {
            let results = CUTS.map(|(workers, tasks)| {
                let session = kernels
                    .clone()
                    .pool(pool.clone())
                    .workers(Workers::new(workers));
                self.run(&mut session.tasks_per_worker(Tasks::new(tasks)).build().unwrap())
            });
            self.compare(&results[0]);
            for (result, cut) in results.iter().zip(CUTS) {
                assert!(
                    *result == results[0],
                    "{}: the cut {cut:?} changes the bytes",
                    self.label
                );
            }
        }
        let was_shared = pool.was_shared.load(Relaxed);
        Checked { model, was_shared }
    }

    /// Checks the answers of one run.
    pub fn check_in(&self, session: &mut Session) {
        self.compare(&self.run(session));
    }

    /// The bytes of each output, which is bound between guards.
    pub fn run(&self, session: &mut Session) -> Vec<Vec<u8>> {
        let size = |(dtype, value): &(DType, Value)| value.elements.len() * dtype.size();
        let mut buffers: Vec<_> = self
            .outputs
            .iter()
            .map(|output| vec![GUARD; size(output) + 2 * GUARD_BYTES])
            .collect();
        let mut tensors = Vec::new();
        for (output @ (dtype, value), buffer) in self.outputs.iter().zip(&mut buffers) {
            let inside = &mut buffer[GUARD_BYTES..][..size(output)];
            tensors.push(Tensor::from_bytes_mut(*dtype, &value.shape, inside).unwrap());
        }
        let names = self.outputs.iter().map(|(_, value)| value.name.as_str());
        let mut bound: Vec<_> = names.zip(&mut tensors).collect();
        if let Err(cause) = session.run_into(&self.inputs(), &mut bound) {
            panic!("{}: {cause}", self.label);
        }
        drop(tensors);
        let unwrap = |buffer: &Vec<u8>| {
            let (before, rest) = buffer.split_at(GUARD_BYTES);
            let (inside, after) = rest.split_at(rest.len() - GUARD_BYTES);
            assert_eq!([before, after], [[GUARD; GUARD_BYTES]; 2], "{}", self.label);
            inside.to_vec()
        };
        buffers.iter().map(unwrap).collect()
    }

    fn compare(&self, results: &[Vec<u8>]) {
        assert!(!results.is_empty());
        for ((dtype, value), bytes) in self.outputs.iter().zip(results) {
            let tolerance = if dtype.is_float() { TOLERANCE } else { 0.0 };
            let found = bytes
                .chunks(dtype.size())
                .map(|bytes| decode(*dtype, bytes));
            for (offset, (got, &want)) in found.zip(&value.elements).enumerate() {
                let is_close =
                    want.is_finite() && (got - want).abs() <= tolerance * want.abs().max(1.0);
                assert!(
                    is_close || got == want || (got.is_nan() && want.is_nan()),
                    "{}: element {offset} of {} is {got}, not {want}",
                    self.label,
                    value.name
                );
            }
        }
    }
}

impl Checked {
    /// The kind of each step, in order.
    pub fn steps(&self) -> Vec<&'static str> {
        steps_of(&self.model)
    }
}

pub fn steps_of(model: &Model) -> Vec<&'static str> {
    let image = model.image();
    let mut table = vec![1; image.table_len()];
    let plan = image.plan_for_symbols(&mut table).unwrap();
    let records = image.blocks().flat_map(|block| block.steps());
    records
        .map(|(_, record)| plan.step(&record).unwrap().primitive.rules().name())
        .collect()
}

/// Checks every case, of which some must be large enough to be shared among workers.
pub fn check_all(cases: impl IntoIterator<Item = Case>) {
    let shared = cases.into_iter().filter(|case| case.check().was_shared);
    assert!(shared.count() > 0, "no case is large enough to be shared");
}

/// Checks each case, and then that the first one's model serves them all in one session.
pub fn check_symbolic(cases: impl IntoIterator<Item = Case>) {
    let cases: Vec<_> = cases.into_iter().collect();
    let mut session = cases[0]
        .compile(CompileOptions::new())
        .session()
        .build()
        .unwrap();
    cases.iter().for_each(|case| case.check_in(&mut session));
    check_all(cases);
}

pub fn signed(list: &[usize]) -> Vec<i64> {
    list.iter().map(|&number| number as i64).collect()
}

fn spell(shape: &[usize]) -> String {
    shape.iter().map(|length| format!("{length},")).collect()
}

fn decode(dtype: DType, bytes: &[u8]) -> f64 {
    match dtype {
        DType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
        DType::F64 => bytemuck::pod_read_unaligned(bytes),
        DType::I32 => bytemuck::pod_read_unaligned::<i32>(bytes).into(),
        DType::I64 => bytemuck::pod_read_unaligned::<i64>(bytes) as f64,
        DType::I8 => (bytes[0] as i8).into(),
        DType::U8 | DType::Bool => bytes[0].into(),
        other => panic!("no comparison for outputs of {other}"),
    }
}

struct WatchedPool {
    threads: ThreadPool,
    was_shared: AtomicBool,
}

impl Pool for WatchedPool {
    fn workers(&self) -> Workers {
        self.threads.workers()
    }

    fn fork(&self, workers: Workers, job: &(dyn Fn(usize) + Sync)) {
        self.was_shared.fetch_or(workers > Workers::ONE, Relaxed);
        self.threads.fork(workers, job);
    }
}
