//! What real exporters write in roundabout ways, which must cost no more than the plain way.

use onnx_builder::{
    Attribute::{Integer, Integers},
    type_code,
};
use tightfit::{DType, Workers};

use crate::{
    array::Array,
    case::{Case, Value, check_symbolic},
    layers::Window,
};

/// PyTorch lists pads from the last axis back, and turns the list round as a matrix in the graph.
fn padded_by_half(length: usize, dtype: DType) -> Case {
    let mut case = Case::new((length, dtype));
    let x = case.symbolic_input("2, n", &[2, length]);
    let model = &mut case.builder;
    let [two, one, zeros, pairs, back, start, axis] =
        [&[2][..], &[1], &[0, 0], &[-1, 2], &[-1], &[-i64::MAX], &[0]]
            .map(|list| model.integers(list));
    let n = model.node("Shape", &[&x.name], &[("start", Integer(1))]);
    let half = model.node("Div", &[&n, &two], &[]);
    let listed = model.node("Concat", &[&half, &one, &zeros], &[("axis", Integer(0))]);
    let listed = model.node("Cast", &[&listed], &[("to", Integer(type_code(dtype)))]);
    let table = model.node("Reshape", &[&listed, &pairs], &[]);
    let table = model.node("Slice", &[&table, &back, &start, &axis, &back], &[]);
    let table = model.node("Transpose", &[&table], &[("perm", Integers(&[1, 0]))]);
    let pads = model.node("Reshape", &[&table, &back], &[]);
    let pads = model.node("Cast", &[&pads], &[("to", Integer(type_code(DType::I64)))]);
    let array = Array::from_fn(&[2, length / 2 + length + 1], |index| {
        let inside = index[1].checked_sub(length / 2).filter(|&at| at < length);
        inside.map_or(0.0, |at| x.at(&[index[0], at]))
    });
    let name = model.node("Pad", &[&x.name, &pads], &[]);
    case.output(&Value { name, array });
    case
}

#[test]
fn sizes_may_be_rearranged_as_a_matrix() {
    for dtype in [DType::I64, DType::F32] {
        check_symbolic([7, 0, 90_000].map(|length| padded_by_half(length, dtype)));
    }
}

#[test]
fn a_slice_up_to_a_huge_number_is_billed_for_the_length_that_it_gets() {
    for end in [10_000_000, 1_000_000_000] {
        let mut case = Case::new(end);
        let x = case.symbolic_input("n, 8", &[3, 8]);
        let all = case.slice(&x, 0, [0, end, 1], &[0, 1, 2]);
        let hidden = case.project(&all, 8);
        let y = case.project(&hidden, 8);
        case.output(&y);
        let bill = case.check().model.bill(&[("n", 3)], Workers::ONE).unwrap();
        assert!(bill.arena_bytes < 1024, "{end}: {}", bill.arena_bytes);
    }
}

#[test]
fn images_whose_lengths_are_written_differently_meet_channels_last() {
    let mut case = Case::new("pyramid");
    let [a, b] = ["1, h, w, 4", "1, rows, columns, 4"].map(|declared| {
        let x = case.symbolic_input(declared, &[1, 5, 6, 4]);
        let image = case.transpose(&x, &[0, 3, 1, 2]);
        case.conv(&image, 8, 1, Window::square(3))
    });
    let sum = case.binary("Add", &a, &b);
    let y = case.conv(&sum, 8, 1, Window::square(3));
    let y = case.transpose(&y, &[0, 2, 3, 1]);
    case.output(&y);
    let steps = case.check().steps();
    assert!(!steps.contains(&"copy"), "{steps:?}");
}

#[test]
fn a_filter_on_one_channel_is_a_plain_convolution() {
    let mut case = Case::new("filter");
    let x = case.input(&[1, 1, 9, 9]);
    let y = case.conv(&x, 1, 1, Window::square(3));
    case.output(&y);
    assert_eq!(case.check().steps(), ["conv"]);
}

/// `a` where `condition` is not zero, and otherwise `b`.
fn choose(case: &mut Case, condition: &Value, a: &Value, b: &Value) -> Value {
    let array = a.zip(b, |_, _| 0.0);
    let [is_set, first, second] = [condition, a, b].map(|x| array.zip(x, |_, x| x));
    let array = Array::from_fn(&array.shape, |index| {
        if is_set.at(index) != 0.0 {
            &first
        } else {
            &second
        }
        .at(index)
    });
    case.node("Where", &[condition, a, b], &[], array)
}

#[test]
fn attention_may_fill_its_scores_add_a_bias_and_guard_against_nan() {
    for (filler, is_guarded) in [(f32::MIN, false), (f32::NEG_INFINITY, true)] {
        let mut case = Case::new(filler);
        let [queries, keys, values] =
            [[1, 2, 9, 5], [1, 2, 5, 9], [1, 2, 9, 5]].map(|shape| case.input(&shape));
        // The first query sees no key.
        let sees = Array::from_fn(&[9, 9], |index| f64::from(index[1] < index[0]));
        let sees = case.input_of(sees, |x| x as u8);
        let to_bool = [("to", Integer(type_code(DType::Bool)))];
        let sees = case.node("Cast", &[&sees], &to_bool, sees.array.clone());
        let (filler, bias) = (case.number(filler.into()), case.input(&[2, 1, 9]));
        let scores = case.matmul(&queries, &keys);
        let scores = choose(&mut case, &sees, &scores, &filler);
        let scores = case.binary("Add", &scores, &bias);
        let mut weights = case.softmax(&scores, 3);
        if is_guarded {
            let is_nan = weights.map(|x| x.is_nan().into());
            let (is_nan, zero) = (
                case.node("IsNaN", &[&weights], &[], is_nan),
                case.number(0.0),
            );
            weights = choose(&mut case, &is_nan, &zero, &weights);
        }
        let y = case.matmul(&weights, &values);
        case.output(&y);
        assert_eq!(case.check().steps().last(), Some(&"attention"));
    }
}

#[test]
fn attention_may_flatten_its_scores_for_the_softmax() {
    let mut case = Case::new("converted");
    let [queries, keys, values] =
        [[1, 2, 9, 5], [1, 2, 5, 7], [1, 2, 7, 5]].map(|shape| case.input(&shape));
    let scores = case.matmul(&queries, &keys);
    let lines = case.reshape(&scores, &[-1, 7], &[18, 7]);
    let weights = case.softmax(&lines, 1);
    let weights = case.reshape(&weights, &[1, 2, 9, 7], &[1, 2, 9, 7]);
    let y = case.matmul(&weights, &values);
    case.output(&y);
    assert_eq!(case.check().steps().last(), Some(&"attention"));
}

#[test]
fn indices_that_are_stretched_over_rows_move_whole_rows() {
    let mut case = Case::new("rows");
    let (x, picks) = (case.input(&[2, 4, 3]), [3, 0, 1, 2]);
    let listed = Array::new(&[2, 2, 1], picks.map(|pick| pick as f64).to_vec());
    let (listed, shape) = (
        case.input_of(listed, |x| x as i64),
        case.integers(&[2, 2, 3]),
    );
    let indices = case.node("Expand", &[&listed, &shape], &[], listed.array.clone());
    let pick = |at: &[usize]| x.at(&[at[0], picks[2 * at[0] + at[1]], at[2]]);
    let (picked, axis) = (Array::from_fn(&[2, 2, 3], pick), [("axis", Integer(1))]);
    let rows = case.node("GatherElements", &[&x, &indices], &axis, picked);
    let negated = case.with_number("Mul", &rows, -1.0);
    let is_picked = |at: &[usize]| picks[2 * at[0]..][..2].contains(&at[1]);
    let signs = Array::from_fn(&[2, 4, 3], |at| if is_picked(at) { -1.0 } else { 1.0 });
    let expected = x.zip(&signs, |x, sign| x * sign);
    let y = case.node(
        "ScatterElements",
        &[&x, &indices, &negated],
        &axis,
        expected,
    );
    case.output(&y);
    case.check();
}
