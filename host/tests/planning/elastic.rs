//! Random networks whose sizes are formulas in three lengths, and the bounds and inputs to try them at.

use std::ops::RangeInclusive;

use onnx_builder::{
    Attribute::{Integer, Integers, Text},
    Builder, noise,
};
use tightfit::{CompileOptions, Model, Result, Session, Tensor};

const SYMBOLS: [&str; 3] = ["h", "w", "m"];
const NARROW: usize = 4;
const WIDE: usize = 48;

/// Each value has three axes of any length, and then `channels`.
pub struct Elastic {
    pub model: Builder,
    random: fastrand::Rng,
    axes: [&'static str; 3],
    bounds: [RangeInclusive<usize>; 3],
    channels: usize,
}

impl Elastic {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        // Equal bounds make different formulas look alike.
        let shared = random.usize(4..20);
        let bounds = [(); 3].map(|()| {
            let high = [shared, shared, random.usize(4..20)][random.usize(..3)];
            [0, 1, 1, 3, high, high][random.usize(..6)]..=high
        });
        let choices = [
            ["1", "h", "w"],
            ["1", "h", "w"],
            ["2", "h", "w"],
            ["h", "9", "w"],
            ["h", "w", "3"],
        ];
        let axes = choices[random.usize(..choices.len())];
        let mut model = Builder::new();
        let x = model.input::<f32>("x", &format!("{}, {NARROW}", axes.join(", ")));
        model.input::<f32>("prompt", "m");
        let mut network = Self {
            model,
            random,
            axes,
            bounds,
            channels: NARROW,
        };
        let mut x = network.project(&x, WIDE);
        for layer in 0..network.random.usize(1..6) {
            x = match network.random.usize(..6) {
                0 => network.by_way_of_output(&x, &format!("side{layer}")),
                _ => network.layer(&x),
            };
        }
        let y = network.project(&x, NARROW);
        network.model.output("y", &y);
        network
    }

    pub fn bounded(&self, options: CompileOptions) -> CompileOptions {
        let bounds = SYMBOLS.into_iter().zip(self.bounds.clone());
        bounds.fold(options, |options, (name, range)| options.dim(name, range))
    }

    /// Lengths that favour the ends of their ranges.
    pub fn lengths(&mut self) -> [(&'static str, usize); 3] {
        [0, 1, 2].map(|index| {
            let range = self.bounds[index].clone();
            let ends = [*range.start(), *range.end()];
            let length = ends.get(self.random.usize(..5)).copied();
            (SYMBOLS[index], length.unwrap_or(self.random.usize(range)))
        })
    }

    /// `x` and `prompt`.
    pub fn inputs(&mut self, lengths: &[(&str, usize); 3]) -> [Tensor<'static>; 2] {
        let length = |axis: &str| {
            let found = lengths.iter().find(|(name, _)| *name == axis);
            found.map_or_else(|| axis.parse().unwrap(), |&(_, length)| length)
        };
        let [a, b, c] = self.axes.map(length);
        [&[a, b, c, NARROW][..], &[length("m")]].map(|shape| {
            Tensor::from_vec(shape, noise(self.random.u64(..), shape.iter().product())).unwrap()
        })
    }

    fn layer(&mut self, x: &str) -> String {
        let axis = [0, 1, 1, 1, 2, 2][self.random.usize(..6)];
        match self.random.usize(..17) {
            0 => self.model.node("Erf", &[x], &[]),
            1 => self.project(x, WIDE + 8),
            2 | 3 => self.window(x),
            4 | 5 => self.slice(x, axis),
            6 => self.pad(x, axis),
            7..10 => self.reshape(x),
            10 => {
                let order = [[0, 2, 1, 3], [1, 0, 2, 3]][self.random.usize(..2)];
                self.transpose(x, &order)
            }
            11 => {
                let other = self.project(x, self.channels);
                (self.model).node("Concat", &[x, &other], &[("axis", Integer(axis))])
            }
            12 => {
                let axes = self.model.integers(&[axis]);
                let sum = self.model.node("ReduceSum", &[x, &axes], &[]);
                match self.random.bool() {
                    true => self.model.node("Sub", &[x, &sum], &[]),
                    false => sum,
                }
            }
            13 => {
                let axis = [axis, 3][self.random.usize(..2)];
                (self.model).node("Softmax", &[x], &[("axis", Integer(axis))])
            }
            14 => {
                let channels = self.channels;
                let wide = self.project(x, 2 * WIDE);
                let branch = self.project(&wide, channels);
                self.model.node("Add", &[x, &branch], &[])
            }
            15 => self.crop(x),
            _ => {
                let mut scales = [1f32; 4];
                scales[axis.max(1) as usize] = [0.5, 2.0][self.random.usize(..2)];
                let scales = self.model.constant(&[4], &scales);
                let mode = Text(["nearest", "linear"][self.random.usize(..2)]);
                (self.model).node("Resize", &[x, "", &scales], &[("mode", mode)])
            }
        }
    }

    /// A narrow output that the next layer reads, between wide values that bands would shrink.
    fn by_way_of_output(&mut self, x: &str, name: &str) -> String {
        let side = self.project(x, NARROW);
        self.model.output(name, &side);
        let read = match self.random.bool() {
            true => self.window(&side),
            false => self.layer(&side),
        };
        self.project(&read, WIDE)
    }

    fn project(&mut self, x: &str, channels: usize) -> String {
        let weights = self.model.random(&[self.channels, channels]);
        self.channels = channels;
        self.model.node("MatMul", &[x, &weights], &[])
    }

    fn transpose(&mut self, x: &str, order: &[i64]) -> String {
        (self.model).node("Transpose", &[x], &[("perm", Integers(order))])
    }

    fn window(&mut self, x: &str) -> String {
        let (x, channels) = (self.transpose(x, &[0, 3, 1, 2]), self.channels);
        let taps = [(); 2].map(|()| self.random.usize(1..4));
        let strides = [(); 2].map(|()| [1, 1, 2][self.random.usize(..3)]);
        let pads = [0, 1, 0, 1].map(|axis| self.random.usize(..taps[axis]) as i64);
        let shape = taps.map(|taps| taps as i64);
        let window = [
            ("kernel_shape", Integers(&shape)),
            ("strides", Integers(&strides)),
            ("pads", Integers(&pads)),
        ];
        let weights = self.model.random(&[channels, channels, taps[0], taps[1]]);
        let y = match self.random.usize(..4) {
            0 => self.model.node("MaxPool", &[&x], &window),
            1 => self.model.node("ConvTranspose", &[&x, &weights], &window),
            _ => self.model.node("Conv", &[&x, &weights], &window),
        };
        self.transpose(&y, &[0, 2, 3, 1])
    }

    fn length(&mut self, x: &str, axis: i64) -> String {
        let range = [("start", Integer(axis)), ("end", Integer(axis + 1))];
        self.model.node("Shape", &[x], &range)
    }

    /// A small number, a length, or the difference of two such.
    fn number(&mut self, x: &str) -> String {
        let [first, second] = [(); 2].map(|()| match self.random.usize(..4) {
            0 | 1 => self.length("prompt", 0),
            2 => {
                let axis = self.random.i64(0..3);
                self.length(x, axis)
            }
            _ => self.model.integers(&[self.random.i64(0..12)]),
        });
        match self.random.usize(..3) {
            0 => self.model.node("Sub", &[&first, &second], &[]),
            _ => first,
        }
    }

    fn slice(&mut self, x: &str, axis: i64) -> String {
        let step = [1, 1, 1, 2, -1][self.random.usize(..5)];
        let whole = [[0, i64::MAX], [-1, i64::MIN]][usize::from(step < 0)];
        let [start, end] = whole.map(|end| match self.random.bool() {
            true => self.number(x),
            false => self.model.integers(&[end]),
        });
        let [axes, steps] = [axis, step].map(|number| self.model.integers(&[number]));
        (self.model).node("Slice", &[x, &start, &end, &axes, &steps], &[])
    }

    /// A negative amount crops, and then not all lengths suit the model.
    fn pad(&mut self, x: &str, axis: i64) -> String {
        let mut amounts = [self.number(x), self.model.integers(&[0])];
        self.random.shuffle(&mut amounts);
        let (pads, axes) = (self.list(&amounts), self.model.integers(&[axis]));
        self.model.node("Pad", &[x, &pads, "", &axes], &[])
    }

    /// Keeps the height, and takes its rows from a region that may overhang the image.
    fn crop(&mut self, x: &str) -> String {
        let [start, end] = [-1.0, 1.0].map(|way| 0.5 + way * (0.5 + 0.2 * self.random.f32()));
        let region = [0.0, start, 0.0, 0.0, 1.0, end, 1.0, 1.0];
        let region = self.model.constant(&[8], &region);
        let sizes = self.model.node("Shape", &[x], &[]);
        let mode = ("coordinate_transformation_mode", Text("tf_crop_and_resize"));
        (self.model).node("Resize", &[x, &region, "", &sizes], &[mode])
    }

    /// Shuffles or merges the lengths, and moves no element.
    fn reshape(&mut self, x: &str) -> String {
        let x = self.project(x, self.channels);
        let mut lengths = [0, 1, 2].map(|axis| self.length(&x, axis));
        self.random
            .shuffle(&mut lengths[usize::from(self.axes[0] == "1")..]);
        if self.random.usize(..3) == 0 {
            let [kept, gone] = [[1, 2], [2, 1], [1, 0]][self.random.usize(..3)];
            lengths[kept] = (self.model).node("Mul", &[&lengths[kept], &lengths[gone]], &[]);
            lengths[gone] = self.model.integers(&[1]);
        }
        let channels = self.model.integers(&[self.channels as i64]);
        let shape = self.list(&[&lengths[..], &[channels]].concat());
        (self.model).node("Reshape", &[&x, &shape], &[("allowzero", Integer(1))])
    }

    fn list(&mut self, numbers: &[String]) -> String {
        let numbers: Vec<_> = numbers.iter().map(String::as_str).collect();
        self.model.node("Concat", &numbers, &[("axis", Integer(0))])
    }
}

/// `None` if no lengths suit the model. Any other refusal fails the test.
pub fn compile_if_suitable(source: &[u8], options: &CompileOptions, name: &str) -> Option<Model> {
    let compiled = Model::compile_bytes(source, options).inspect_err(|cause| {
        assert!(
            cause.to_string().contains("it requires that"),
            "{name}: {cause}"
        );
    });
    compiled.ok()
}

/// Every output of a run.
pub fn results(
    session: &mut Session,
    inputs: &[(&str, &Tensor<'_>)],
) -> Result<Vec<Tensor<'static>>> {
    let outputs = session.run(inputs)?;
    outputs
        .iter()
        .map(|(_, tensor)| tensor.try_clone())
        .collect()
}

/// `None` if the lengths do not suit the model, or make it take the greatest of nothing.
pub fn answer(
    oracle: &mut Session,
    inputs: &[(&str, &Tensor<'_>)],
) -> Option<Vec<Tensor<'static>>> {
    let is_finite = |y: &Tensor<'_>| y.as_slice::<f32>().unwrap().iter().all(|it| it.is_finite());
    results(oracle, inputs)
        .ok()
        .filter(|all| all.iter().all(is_finite))
}
