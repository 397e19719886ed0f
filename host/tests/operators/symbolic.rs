//! Models whose lengths the inputs decide, and arithmetic on those lengths.

use onnx_builder::{Attribute::Integer, type_code};
use tightfit::{CompileOptions, DType, ErrorKind};

use crate::{
    array::Array,
    case::{Case, Value},
    layers::Window,
};

/// Compiles one model, and runs one session of it at each length in turn.
fn check_at(lengths: &[usize], options: CompileOptions, make: impl Fn(usize) -> Case) {
    let mut session = make(lengths[0]).compile(options).session().build().unwrap();
    lengths
        .iter()
        .for_each(|&length| make(length).check_in(&mut session));
}

fn encoder(tokens: usize) -> Case {
    let mut case = Case::new(tokens);
    let x = case.symbolic_input("2, tokens, 6", &[2, tokens, 6]);
    let [queries, keys] = [(); 2].map(|()| case.project(&x, 4));
    let keys = case.transpose(&keys, &[0, 2, 1]);
    let scores = case.matmul(&queries, &keys);
    let weights = case.softmax(&scores, 2);
    let mixed = case.matmul(&weights, &x);
    let sum = case.binary("Add", &mixed, &x);
    let odd = case.slice(
        &sum,
        1,
        [1, i64::MAX, 2],
        &(1..tokens).step_by(2).collect::<Vec<_>>(),
    );
    let reversed = case.slice(
        &x,
        1,
        [-1, i64::MIN, -1],
        &(0..tokens).rev().collect::<Vec<_>>(),
    );
    let joined = case.concat(&[&odd, &reversed], 1);
    let y = case.reshape(&joined, &[-1, 3], &[4 * (tokens / 2 + tokens), 3]);
    case.output(&y);
    case
}

#[test]
fn one_session_serves_every_length() {
    let bounded = CompileOptions::new().dim("tokens", 0..=100);
    for options in [CompileOptions::new(), bounded] {
        check_at(&[5, 0, 100, 1, 2, 0, 17], options, encoder);
    }
}

/// As Python has `x[:, start:end]`.
fn cut(case: &mut Case, x: &Value, [start, end]: [i64; 2]) -> Value {
    let length = x.shape[1] as i64;
    let place = |index: i64| (index + length * i64::from(index < 0)).clamp(0, length) as usize;
    case.slice(
        x,
        1,
        [start, end, 1],
        &Vec::from_iter(place(start)..place(end)),
    )
}

/// As Python has `x[:, start:x.shape[1] - dropped]`.
fn cut_to_measured_end(case: &mut Case, x: &Value, start: i64, dropped: i64) -> Value {
    let expected = (*cut(case, x, [start, x.shape[1] as i64 - dropped])).clone();
    let [start, axis, dropped] = [start, 1, dropped].map(|number| case.integers(&[number]));
    let length = case.node("Shape", &[x], &[("start", Integer(1))], (*axis).clone());
    let end = case.node("Sub", &[&length, &dropped], &[], (*axis).clone());
    case.node("Slice", &[x, &start, &end, &axis], &[], expected)
}

#[test]
fn slices_clamp_to_a_symbolic_axis_of_any_length() {
    const ENDS: [i64; 7] = [i64::MIN, -4, -1, 0, 2, 6, i64::MAX];
    let bounded = CompileOptions::new().dim("time", 0..=6);
    for options in [CompileOptions::new(), bounded] {
        check_at(&[6, 0, 1, 2, 3, 4, 5], options, |time| {
            let mut case = Case::new(time);
            let x = case.symbolic_input("2, time", &[2, time]);
            for ends in ENDS
                .into_iter()
                .flat_map(|start| ENDS.map(|end| [start, end]))
            {
                let y = cut(&mut case, &x, ends);
                case.output(&y);
            }
            for (start, dropped) in [-2, 0, 1]
                .into_iter()
                .flat_map(|it| (-1..5).map(move |k| (it, k)))
            {
                let y = cut_to_measured_end(&mut case, &x, start, dropped);
                case.output(&y);
            }
            case
        });
    }
}

#[test]
fn long_chains_of_slices_along_a_symbolic_axis_compile() {
    const END: i64 = i64::MAX;
    let links: [fn(&mut Case, &Value) -> Value; 7] = [
        |case, x| cut_to_measured_end(case, x, 0, 1),
        |case, x| cut(case, x, [1, END]),
        |case, x| cut(case, x, [1, -1]),
        |case, x| cut(case, x, [1, 200]),
        |case, x| {
            let [later, earlier] = [[1, END], [0, -1]].map(|ends| cut(case, x, ends));
            let parts = [earlier, later].map(|part| case.unary("Tanh", &part));
            case.binary("Add", &parts[0], &parts[1])
        },
        |case, x| {
            let [tail, head] = [[3, END], [0, 3]].map(|ends| cut(case, x, ends));
            let rolled = case.concat(&[&tail, &head], 1);
            cut(case, &rolled, [1, END])
        },
        |case, x| {
            let [tail, head] = [[-3, END], [0, -3]].map(|ends| cut(case, x, ends));
            case.concat(&[&tail, &head], 1)
        },
    ];
    for (number, link) in links.into_iter().enumerate() {
        check_at(&[100, 41, 2], CompileOptions::new(), |time| {
            let mut case = Case::new((number, time));
            let x = case.symbolic_input("2, time", &[2, time]);
            let y = (0..40).fold(x, |x, _| link(&mut case, &x));
            case.output(&y);
            case
        });
    }
}

#[test]
fn a_length_outside_its_bounds_is_refused_and_harms_no_later_run() {
    let model = encoder(4).compile(CompileOptions::new().dim("tokens", 2..=8));
    let mut session = model.session().build().unwrap();
    for tokens in [1, 9] {
        let error = session.run(&encoder(tokens).inputs()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Input);
        assert!(error.to_string().contains("tokens"), "{error}");
        encoder(8).check_in(&mut session);
    }
}

#[test]
fn strided_layers_follow_the_size_of_the_image() {
    check_at(&[9, 1, 4, 2, 14], CompileOptions::new(), |height| {
        let mut case = Case::new(height);
        let x = case.symbolic_input(
            "batch, 3, height, width",
            &[height % 3, 3, height, 15 - height],
        );
        let window = Window {
            strides: [2; 2],
            ..Window::square(3)
        };
        let y = case.conv(&x, 4, 1, window);
        let y = case.conv(&y, 4, 4, window);
        let y = case.conv_transpose(&y, 2, 1, window, [1, 0]);
        case.output(&y);
        case
    });
}

#[test]
fn either_of_two_symbols_may_be_the_one_that_is_broadcast() {
    const LENGTHS: [(usize, usize); 5] = [(3, 3), (1, 4), (4, 1), (1, 1), (0, 0)];
    check_at(&[0, 1, 2, 3, 4], CompileOptions::new(), |number| {
        let (mut case, (n, m)) = (Case::new(LENGTHS[number]), LENGTHS[number]);
        let (a, b) = (
            case.symbolic_input("n, 2", &[n, 2]),
            case.symbolic_input("m, 2", &[m, 2]),
        );
        let sum = case.binary("Add", &a, &b);
        let y = case.binary("Mul", &sum, &a);
        case.output(&y);
        case
    });
}

/// Checks arithmetic on `length - 4`, whose sign only a run can tell. The result decides a shape,
/// so the model compiles only if the arithmetic folds.
fn check_size_arithmetic(label: &str, compute: impl Fn(&mut Case, &Value) -> Value) {
    check_at(&[0, 1, 2, 3, 4, 5, 6, 9], CompileOptions::new(), |length| {
        let mut case = Case::new((label, length));
        let x = case.symbolic_input("length", &[length]);
        let shape = case.node("Shape", &[&x], &[], Array::new(&[1], vec![length as f64]));
        let [four, margin] = [4, 30].map(|number| case.integers(&[number]));
        let size = case.binary("Sub", &shape, &four);
        let result = compute(&mut case, &size);
        let result = case.node(
            "Cast",
            &[&result],
            &[("to", Integer(type_code(DType::I64)))],
            result.array.clone(),
        );
        let count = case.binary("Add", &result, &margin);
        let zeros = Array::from_fn(&[count.elements[0] as usize], |_| 0.0);
        let y = case.node("ConstantOfShape", &[&count], &[], zeros);
        case.output(&y);
        case.output_of(DType::I64, &result);
        case
    });
}

#[test]
fn sizes_of_either_sign_divide_as_integer_tensors_do() {
    type Reference = fn(f64, f64) -> f64;
    let operators: [(&str, i64, Reference); 3] = [
        ("Div", 0, |a, b| (a / b).trunc()),
        ("Mod", 0, |a, b| (a % b + b) % b),
        ("Mod", 1, |a, b| a % b),
    ];
    for (operator, fmod, reference) in operators {
        for divisor in [3, -2, 1] {
            check_size_arithmetic(operator, |case, size| {
                let divisor = case.integers(&[divisor]);
                case.node(
                    operator,
                    &[size, &divisor],
                    &[("fmod", Integer(fmod))],
                    size.zip(&divisor, reference),
                )
            });
        }
    }
}

#[test]
fn sizes_compare_and_select() {
    for operator in ["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"] {
        check_size_arithmetic(operator, |case, size| {
            let [limit, other] = [-1, 7].map(|number| case.integers(&[number]));
            let test = case.binary(operator, size, &limit);
            case.output_of(DType::Bool, &test);
            let array = test.zip(size, |test, size| if test == 1.0 { 7.0 } else { size });
            case.node("Where", &[&test, &other, size], &[], array)
        });
    }
    for operator in ["Abs", "Sign", "Neg"] {
        check_size_arithmetic(operator, |case, size| case.unary(operator, size));
    }
}

#[test]
fn truths_about_sizes_combine() {
    for (operator, sums) in [("And", 2.0..=2.0), ("Or", 1.0..=2.0), ("Xor", 1.0..=1.0)] {
        check_size_arithmetic(operator, |case, size| {
            let (two, to_bool) = (
                case.integers(&[2]),
                [("to", Integer(type_code(DType::Bool)))],
            );
            let a = case.node(
                "Cast",
                &[size],
                &to_bool,
                size.map(|size| (size != 0.0).into()),
            );
            let b = case.binary("Less", size, &two);
            case.node(
                operator,
                &[&a, &b],
                &[],
                a.zip(&b, |a, b| sums.contains(&(a + b)).into()),
            )
        });
    }
}

#[test]
fn sizes_reduce() {
    for (operator, pairwise) in [
        ("ReduceProd", "Mul"),
        ("ReduceSum", "Add"),
        ("ReduceMin", "Min"),
        ("ReduceMax", "Max"),
    ] {
        check_size_arithmetic(operator, |case, size| {
            let two = case.integers(&[2]);
            let (both, result) = (
                case.concat(&[size, &two], 0),
                case.binary(pairwise, size, &two),
            );
            case.node(operator, &[&both], &[], result.array)
        });
    }
}

#[test]
fn a_symbol_may_meet_a_fixed_length_that_it_must_equal() {
    for (length, first) in [(1, 0), (1, 1), (3, 0), (3, 1)] {
        for axis in 0..3 {
            let mut case = Case::new((length, first, axis));
            let declared = ["n, 4, 5", "4, n, 5", "4, 5, n"][axis];
            let mut shape = vec![4, 5];
            shape.insert(axis, length);
            let (free, fixed) = (case.symbolic_input(declared, &shape), case.input(&shape));
            let computed = [&free, &fixed].map(|x| case.unary("Tanh", x));
            for parts in [[&free, &fixed], computed.each_ref()] {
                let joined = case.concat(&[parts[first], parts[1 - first]], (axis + 1) % 3);
                let y = case.unary("Neg", &joined);
                case.output(&y);
            }
            let pinned = case.reshape(&computed[0], &[4 * length as i64, 5], &[4 * length, 5]);
            case.output(&pinned);
            case.check();
        }
    }
}
