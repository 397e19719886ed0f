//! Convolutions with few output channels, which a host computes several pixels at a time.

use onnx_builder::Attribute::{Integers, Text};
use tightfit::{Budget, CompileOptions, Model, OptLevel};
use tightfit_core::internal::Primitive;

use crate::{
    array::Array,
    case::{Case, check_symbolic, signed},
    layers::Window,
};

fn window(taps: [usize; 2], stride: usize, pads: [usize; 4]) -> Window {
    Window {
        taps,
        strides: [1, stride],
        dilations: [1; 2],
        pads,
    }
}

/// How far each convolution's window moves across.
fn strides(model: &Model) -> Vec<u16> {
    let image = model.image();
    let mut table = vec![1; image.table_len()];
    let plan = image.plan_for_symbols(&mut table).unwrap();
    let records = image.blocks().flat_map(|block| block.steps());
    let stride = |(_, record)| match plan.step(&record).unwrap().primitive {
        Primitive::Conv(conv) => Some(conv.window.0[1].stride),
        _ => None,
    };
    records.filter_map(stride).collect()
}

#[test]
fn awkward_sizes_strides_and_paddings() {
    for (shape, outputs, window, stride) in [
        ([1, 5, 23, 67], 1, window([3, 3], 1, [1, 1, 1, 1]), 16),
        ([2, 8, 19, 40], 8, window([3, 9], 1, [1, 4, 1, 4]), 2),
        ([1, 7, 31, 95], 3, window([2, 7], 2, [0, 3, 1, 0]), 10),
        ([1, 1, 1, 3001], 1, window([1, 64], 2, [0, 31, 0, 32]), 32),
        ([1, 9, 40, 50], 5, window([1, 7], 1, [0, 0, 0, 9]), 3),
        // The weights would be too many.
        ([1, 160, 3, 70], 1, window([3, 3], 1, [1; 4]), 1),
        // Too few taps would be shared.
        ([1, 40, 30, 70], 2, window([1, 1], 1, [0; 4]), 1),
        ([1, 9, 40, 91], 8, window([3, 3], 1, [1; 4]), 1),
        ([1, 9, 40, 90], 8, window([3, 3], 2, [1; 4]), 2),
    ] {
        let mut case = Case::new((shape, outputs, window));
        let x = case.input(&shape);
        let y = case.conv(&x, outputs, 1, window);
        let y = case.unary("Tanh", &y);
        case.output(&y);
        assert_eq!(strides(&case.check().model), [stride], "{shape:?}");
        let plain = case.compile(CompileOptions::new().opt_level(OptLevel::Basic));
        assert_eq!(usize::from(strides(&plain)[0]), window.strides[1]);
    }
}

#[test]
fn automatic_padding_stays_as_it_was_for_the_narrow_window() {
    for (mode, stride, width, pads) in [
        ("SAME_UPPER", 1, 201, [0, 2, 0, 3]),
        ("SAME_LOWER", 1, 201, [0, 3, 0, 2]),
        ("SAME_UPPER", 3, 216, [0, 1, 0, 2]),
        ("SAME_LOWER", 2, 201, [0, 3, 0, 2]),
    ] {
        let (mut case, window) = (Case::new((mode, stride)), window([1, 6], stride, pads));
        let (x, weights) = (
            case.input(&[1, 8, 30, width]),
            case.weights(&[2, 8, 1, 6], 48),
        );
        let sums = Array::from_fn(&[1, 2, 30, width.div_ceil(stride)], |index| {
            let product = |at: usize| {
                let source = window.source(1, index[3], at % 6, width)?;
                Some(
                    x.elements[(at / 6 * 30 + index[2]) * width + source]
                        * weights.elements[index[1] * 48 + at],
                )
            };
            (0..48).filter_map(product).sum()
        });
        let strides_named = signed(&window.strides);
        let attributes = [
            ("auto_pad", Text(mode)),
            ("strides", Integers(&strides_named)),
        ];
        let y = case.node("Conv", &[&x, &weights], &attributes, sums);
        case.output(&y);
        assert_eq!(strides(&case.check().model), [8 * stride as u16]);
    }
}

fn head(width: usize, declared: &str) -> Case {
    let mut case = Case::new(width);
    let x = case.symbolic_input(declared, &[1, 3, 40, width]);
    let x = case.conv(&x, 12, 1, Window::square(3));
    let x = case.conv(&x, 3, 1, Window::square(5));
    let y = case.conv(&x, 9, 1, Window::square(3));
    case.output(&y);
    case
}

#[test]
fn one_session_serves_widths_that_do_not_divide() {
    check_symbolic([41, 1, 4, 5, 6, 60].map(|width| head(width, "1, 3, 40, width")));
}

#[test]
fn bands_change_no_bit() {
    let case = head(43, "1, 3, 40, 43");
    let options = [
        CompileOptions::new(),
        CompileOptions::new().budget(Budget::Min),
    ];
    let [free, least] = options.map(|options| {
        let model = case.compile(options);
        assert_eq!(strides(&model), [1, 5, 1]);
        case.run(&mut model.session().build().unwrap())
    });
    assert!(free == least);
}
