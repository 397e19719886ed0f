//! Norms, softmax and reductions.

use onnx_builder::Attribute::{Float, Integer};
use tightfit::DType;

use crate::{
    array::Array,
    case::{Case, check_all, signed},
};

const SHAPES: [[usize; 3]; 5] = [[1, 1, 1], [2, 3, 7], [3, 1, 33], [2, 9, 1], [5, 23, 131]];
const EPSILON: f32 = 0.015_625;

#[test]
fn layer_and_root_mean_square_norms() {
    for (operator, centred) in [("LayerNormalization", true), ("RMSNormalization", false)] {
        check_all(SHAPES.map(|shape| {
            let mut case = Case::new((operator, shape));
            let x = case.input(&shape);
            for axes in [&[2][..], &[1, 2]] {
                let scale = case.weights(&shape[axes[0]..], 1);
                let array = x
                    .normalized(axes, EPSILON.into(), centred)
                    .zip(&scale, |x, scale| x * scale);
                let attributes = [
                    ("axis", Integer(axes[0] as i64)),
                    ("epsilon", Float(EPSILON)),
                ];
                let y = case.node(operator, &[&x, &scale], &attributes, array);
                case.output(&y);
            }
            case
        }));
    }
}

#[test]
fn a_large_mean_does_not_drown_the_variance() {
    let mut case = Case::new("large mean");
    let x = case.input_of(
        Array::from_fn(&[2, 64], |index| 4096.0 + (index[1] % 4) as f64),
        |x| x as f32,
    );
    let scale = case.constant(Array::from_fn(&[64], |_| 1.0));
    let y = case.node(
        "LayerNormalization",
        &[&x, &scale],
        &[],
        x.normalized(&[1], 1e-5, true),
    );
    case.output(&y);
    case.check();
}

#[test]
fn instance_norm() {
    let mut case = Case::new("instance");
    let (x, scale, bias) = (
        case.input(&[2, 3, 5, 7]),
        case.weights(&[3], 1),
        case.weights(&[3], 1),
    );
    let plain = x.normalized(&[2, 3], 1e-5, true);
    let array = Array::from_fn(&x.shape, |index| {
        plain.at(index) * scale.elements[index[1]] + bias.elements[index[1]]
    });
    let y = case.node("InstanceNormalization", &[&x, &scale, &bias], &[], array);
    case.output(&y);
    case.check();
}

#[test]
fn softmax_along_each_axis_of_numbers_whose_exponentials_overflow() {
    check_all(SHAPES.map(|shape| {
        let mut case = Case::new(shape);
        let large = case.noise(&shape, 8.0).map(|x| f64::from(x as f32 + 200.0));
        let x = case.input_of(large, |x| x as f32);
        for axis in 0..3 {
            let log = case.node(
                "LogSoftmax",
                &[&x],
                &[("axis", Integer(axis as i64 - 3))],
                x.log_softmax(&[axis]),
            );
            let plain = case.softmax(&x, axis);
            case.output(&log);
            case.output(&plain);
        }
        case
    }));
}

#[test]
fn before_operator_set_13_softmax_spans_the_trailing_axes() {
    let mut case = Case::with_opset("old", 11);
    let x = case.input(&[2, 3, 5]);
    let y = case.node("Softmax", &[&x], &[], x.log_softmax(&[1, 2]).map(f64::exp));
    case.output(&y);
    case.check();
}

fn reduced(operator: &str, x: &Array, axes: &[usize]) -> Array {
    match operator {
        "ReduceSum" => x.sum(axes),
        "ReduceMean" => x.mean(axes),
        "ReduceMax" => x.fold(axes, f64::NEG_INFINITY, f64::max),
        "ReduceMin" => x.fold(axes, f64::INFINITY, f64::min),
        "ReduceProd" => x.fold(axes, 1.0, |product, x| product * x),
        "ReduceL1" => x.map(f64::abs).sum(axes),
        "ReduceSumSquare" => x.map(|x| x * x).sum(axes),
        "ReduceL2" => x.map(|x| x * x).sum(axes).map(f64::sqrt),
        other => panic!("no reference for {other}"),
    }
}

/// Reduces `array` over each set of axes, keeping them for every other one.
fn reductions(operator: &str, dtype: DType, mut case: Case, array: Array) -> Case {
    let x = match dtype {
        DType::F32 => case.input_of(array, |x| x as f32),
        _ => case.input_of(array, |x| x as i32),
    };
    let sets: [&[usize]; 6] = [&[0], &[1], &[2], &[0, 2], &[1, 0], &[0, 1, 2]];
    for (axes, keeps) in sets.into_iter().zip([true, false].into_iter().cycle()) {
        let kept = reduced(operator, &x, axes);
        let remaining = (0..3).filter(|axis| keeps || !axes.contains(axis));
        let shape: Vec<_> = remaining.map(|axis| kept.shape[axis]).collect();
        let axes = case.integers(&signed(axes));
        let y = case.node(
            operator,
            &[&x, &axes],
            &[("keepdims", Integer(keeps.into()))],
            kept.reshaped(&shape),
        );
        case.output_of(dtype, &y);
    }
    case
}

#[test]
fn reductions_of_floats() {
    for operator in ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare"] {
        let operator = format!("Reduce{operator}");
        for shape in [[1, 1, 1], [2, 3, 7], [9, 1, 35]] {
            let mut case = Case::new((&operator, shape));
            let array = case.noise(&shape, 1.0);
            reductions(&operator, DType::F32, case, array).check();
        }
    }
}

#[test]
fn large_reductions_are_shared() {
    for (operator, dtype) in [("ReduceMean", DType::F32), ("ReduceSum", DType::I32)] {
        let mut case = Case::new(operator);
        let array = case.noise(&[17, 37, 131], 4.0).map(f64::round);
        assert!(reductions(operator, dtype, case, array).check().was_shared);
    }
}

#[test]
fn reductions_of_integers() {
    for operator in [
        "ReduceSum",
        "ReduceMax",
        "ReduceMin",
        "ReduceProd",
        "ReduceL1",
    ] {
        let mut case = Case::new(operator);
        let array = case.noise(&[2, 3, 4], 2.0).map(f64::ceil);
        reductions(operator, DType::I32, case, array).check();
    }
}

#[test]
fn a_reduction_of_nothing_gives_its_identity() {
    for operator in ["ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd"] {
        let array = Array::new(&[2, 0, 3], Vec::new());
        reductions(operator, DType::F32, Case::new(operator), array).check();
    }
}
