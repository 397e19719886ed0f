//! `Loop` and `Scan`, and stopping them.

use std::{thread, time::Duration};

use onnx_builder::{
    Attribute::{Graph, Integer, Integers},
    Builder,
};
use tightfit::{Budget, CompileOptions, ErrorKind, Model, Target};

use super::{
    Sessions, assert_holds, choose, compile, give, scalar, tensor, vector, whole_numbers, with,
};

/// A body with its two fixed inputs, `{name}.trip` and `{name}.goes_on`.
fn body_of(model: &mut Builder, name: &str) -> Builder {
    let mut body = model.subgraph();
    body.input::<i64>(&format!("{name}.trip"), "");
    body.condition(&format!("{name}.goes_on"));
    body
}

#[test]
fn carried_values_may_swap_places_and_the_first_ones_stay_readable() {
    let mut model = Builder::new();
    let (x, trips) = (
        model.input::<i64>("x", "2"),
        model.input::<i64>("trips", ""),
    );
    let (first, mut body) = (model.node("Abs", &[&x], &[]), body_of(&mut model, "loop"));
    let [a, b] = ["a", "b"].map(|name| body.input::<i64>(name, "2"));
    let sum = body.node("Sum", &[&a, &b, &first], &[]);
    give(&mut body, &["loop.goes_on", &sum, &a, &b]);
    let names = ["p", "q", "rows"];
    model.named_node(
        "Loop",
        &[&trips, "", &first, &x],
        &names,
        &[("body", Graph(&body))],
    );
    give(&mut model, &names);
    model.output("first", &first);
    let mut sessions = Sessions::of(&model);
    for trips in [5i64, 0, 1, -3, 40] {
        let (mut a, mut b, mut rows) = ([1i64, 2], [1i64, -2], Vec::new());
        for _ in 0..trips {
            rows.extend(b);
            (a, b) = ([a[0] + b[0] + 1, a[1] + b[1] + 2], a);
        }
        sessions.check(
            &[("x", &vector(&[1i64, -2])), ("trips", &scalar(trips))],
            |outputs| {
                assert_holds(outputs, "p", &[2], &a);
                assert_holds(outputs, "q", &[2], &b);
                assert_holds(outputs, "rows", &[rows.len() / 2, 2], &rows);
                assert_holds(outputs, "first", &[2], &[1i64, 2]);
            },
        );
    }
}

/// Follows `x` down to 1, and gives the numbers on the way twice: `y` is stacked, and `list` is
/// carried. From 0 it never ends.
fn collatz() -> Builder {
    let mut model = Builder::new();
    let (x, mut body) = (model.input::<i64>("x", ""), body_of(&mut model, "loop"));
    let (n, list) = (
        body.input::<i64>("n", ""),
        body.input::<i64>("so_far", "length"),
    );
    let rest = with(&mut body, "Mod", &n, 2i64);
    let is_even = with(&mut body, "Equal", &rest, 0i64);
    let odd = |branch: &mut Builder| {
        let thrice = with(branch, "Mul", &n, 3i64);
        with(branch, "Add", &thrice, 1i64)
    };
    let next = choose(
        &mut body,
        &is_even,
        [&|branch| with(branch, "Div", &n, 2i64), &odd],
    );
    let is_unfinished = |graph: &mut Builder, n: &str| {
        let is_one = with(graph, "Equal", n, 1i64);
        graph.node("Not", &[&is_one], &[])
    };
    let (goes_on, axes) = (is_unfinished(&mut body, &next), body.integers(&[0]));
    let entry = body.node("Unsqueeze", &[&next, &axes], &[]);
    let longer = body.node("Concat", &[&list, &entry], &[("axis", Integer(0))]);
    give(&mut body, &[&goes_on, &next, &longer, &next]);
    let (begins, empty) = (is_unfinished(&mut model, &x), model.integers(&[]));
    let names = ["steps", "list", "y"];
    model.named_node(
        "Loop",
        &["", &begins, &x, &empty],
        &names,
        &[("body", Graph(&body))],
    );
    give(&mut model, &names[1..]);
    model
}

fn way_down(x: i64) -> Vec<i64> {
    let next = |&n: &i64| (n != 1).then_some(if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
    std::iter::successors(Some(x), next).skip(1).collect()
}

#[test]
fn a_loop_that_data_ends_grows_what_it_carries_and_stacks() {
    let mut sessions = Sessions::of(&collatz());
    for x in [6, 1, 27, 2] {
        let y = way_down(x);
        sessions.check(&[("x", &scalar(x))], |outputs| {
            assert_holds(outputs, "y", &[y.len()], &y);
            assert_holds(outputs, "list", &[y.len()], &y);
        });
    }
}

#[test]
fn a_bound_on_the_trips_gives_a_loop_a_budget_and_an_end() {
    let options = CompileOptions::new()
        .dim("steps", 0..=8)
        .dim("so_far.0", 0..=8);
    let model = compile(&collatz(), &options.budget(Budget::Min));
    let mut sessions = Sessions(vec![model.session().build().unwrap()]);
    sessions.expect_error(&[("x", &scalar(0i64))], "at most 8 trips");
    sessions.expect(&[("x", &scalar(6i64))], &[8], &way_down(6));

    let options = CompileOptions::new().target(Target::Riscv32);
    let error = Model::compile_bytes(&collatz().encode(), &options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("Loop `steps`"), "{error}");
}

#[test]
fn another_thread_stops_an_endless_loop_and_only_that_run() {
    let (endless, six) = (scalar(0i64), scalar(6i64));
    for session in &mut Sessions::of(&collatz()).0 {
        let canceller = session.canceller();
        let late = canceller.clone();
        let watchdog = thread::spawn(move || {
            thread::sleep(Duration::from_millis(20));
            canceller.cancel();
        });
        let error = session.run(&[("x", &endless)]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Cancelled);
        watchdog.join().unwrap();
        late.cancel();
        assert_holds(
            session.run(&[("x", &six)]).unwrap(),
            "y",
            &[8],
            &way_down(6),
        );
    }
}

#[test]
fn rows_that_change_their_shape_fail_the_run() {
    let mut model = Builder::new();
    let (trips, mut body) = (model.input::<i64>("trips", ""), body_of(&mut model, "loop"));
    let [start, step] = [-1i64, 1].map(|number| body.constant(&[], &[number]));
    let row = body.node("Range", &[&start, "loop.trip", &step], &[]);
    give(&mut body, &["loop.goes_on", &row]);
    model.named_node("Loop", &[&trips, ""], &["y"], &[("body", Graph(&body))]);
    give(&mut model, &["y"]);
    let mut sessions = Sessions::of(&model);
    sessions.expect_error(&[("trips", &scalar(2i64))], "one shape on every trip");
    sessions.expect(&[("trips", &scalar(1i64))], &[1, 1], &[-1i64]);
}

#[test]
fn an_inner_loop_starts_afresh_on_each_trip_of_the_outer() {
    let mut model = Builder::new();
    let (trips, mut outer) = (
        model.input::<i64>("trips", ""),
        body_of(&mut model, "outer"),
    );
    let (list, mut inner) = (
        outer.input::<i64>("list", "n"),
        body_of(&mut outer, "inner"),
    );
    let product = inner.node("Mul", &["outer.trip", "inner.trip"], &[]);
    give(&mut inner, &["inner.goes_on", &product]);
    let row = outer.node("Loop", &["outer.trip", ""], &[("body", Graph(&inner))]);
    let longer = outer.node("Concat", &[&list, &row], &[("axis", Integer(0))]);
    give(&mut outer, &["outer.goes_on", &longer]);
    let empty = model.integers(&[]);
    model.named_node(
        "Loop",
        &[&trips, "", &empty],
        &["y"],
        &[("body", Graph(&outer))],
    );
    give(&mut model, &["y"]);
    let mut sessions = Sessions::of(&model);
    for trips in [3i64, 0, 12, 1] {
        let y: Vec<_> = (0..trips)
            .flat_map(|i| (0..i).map(move |j| i * j))
            .collect();
        sessions.expect(&[("trips", &scalar(trips))], &[y.len()], &y);
    }
}

#[test]
fn a_scan_goes_either_way_along_any_axis_and_its_shapes_are_foreseen() {
    for (reads, writes) in [(0, 0), (1, 0), (1, 1)] {
        let mut model = Builder::new();
        let (x, mut body) = (model.input::<f32>("x", "2, n"), model.subgraph());
        let [sum, column] = ["sum", "column"].map(|name| body.input::<f32>(name, "2"));
        let next = body.node("Add", &[&sum, &column], &[]);
        give(&mut body, &[&next, &next]);
        let attributes = [
            ("body", Graph(&body)),
            ("num_scan_inputs", Integer(1)),
            ("scan_input_axes", Integers(&[1])),
            ("scan_input_directions", Integers(&[reads])),
            ("scan_output_axes", Integers(&[-1])),
            ("scan_output_directions", Integers(&[writes])),
        ];
        let zeros = model.constant(&[2], &[0f32; 2]);
        model.named_node("Scan", &[&zeros, &x], &["total", "y"], &attributes);
        give(&mut model, &["y"]);
        let mut sessions = Sessions::of(&model);
        for n in [5, 0, 1, 30] {
            let mut y = whole_numbers(7, 2 * n);
            let inputs = [("x", &tensor(&[2, n], &y))];
            for row in y.chunks_mut(n.max(1)) {
                (reads == 1).then(|| row.reverse());
                (1..n).for_each(|at| row[at] += row[at - 1]);
                (writes == 1).then(|| row.reverse());
            }
            assert_eq!(sessions.0[0].output_shape("y", &inputs).unwrap(), [2, n]);
            sessions.expect(&inputs, &[2, n], &y);
        }
    }
}

/// As PyTorch exports `repeat_interleave`, but for parts of any length.
#[test]
fn a_list_that_a_loop_appends_parts_of_a_tensor_to_is_joined() {
    let x = whole_numbers(5, 2 * 5);
    let splits: [(&[usize], &[i64], &[usize]); 3] = [
        (&[], &[2], &[2, 2, 1]),
        (&[3], &[1, 0, 4], &[1, 0, 4]),
        (&[5], &[1; 5], &[1; 5]),
    ];
    for (shape, split, lengths) in splits {
        let mut model = Builder::new();
        let inputs = [
            model.input::<f32>("x", "2, 5"),
            model.constant(shape, split),
        ];
        let parts = model.node(
            "SplitToSequence",
            &[&inputs[0], &inputs[1]],
            &[("axis", Integer(1))],
        );
        let (times, mut body) = (
            model.input::<i64>("times", "5"),
            body_of(&mut model, "loop"),
        );
        let (list, axes) = (body.input::<f32>("list", ""), body.integers(&[0]));
        let part = body.node("SequenceAt", &[&parts, "loop.trip"], &[]);
        let own = body.node("Gather", &[&times, "loop.trip"], &[]);
        let (one, own) = (
            body.integers(&[1]),
            body.node("Unsqueeze", &[&own, &axes], &[]),
        );
        let repeats = body.node("Concat", &[&one, &own], &[("axis", Integer(0))]);
        let repeated = body.node("Tile", &[&part, &repeats], &[]);
        let longer = body.node("SequenceInsert", &[&list, &repeated], &[]);
        give(&mut body, &["loop.goes_on", &longer]);
        let (count, empty) = (
            model.node("SequenceLength", &[&parts], &[]),
            model.node("SequenceEmpty", &[], &[]),
        );
        let full = model.node("Loop", &[&count, "", &empty], &[("body", Graph(&body))]);
        let y = model.node("ConcatFromSequence", &[&full], &[("axis", Integer(-1))]);
        model.output("y", &y);
        let mut sessions = Sessions::of(&model);
        for times in [[2i64, 0, 1, 3, 1], [0; 5], [1, 30, 9, 0, 0]] {
            let mut y = Vec::new();
            for mut row in x.chunks(5) {
                for (&length, times) in lengths.iter().zip(times) {
                    y.extend(row.split_off(..length).unwrap().repeat(times as usize));
                }
            }
            let inputs = [("x", &tensor(&[2, 5], &x)), ("times", &vector(&times))];
            sessions.expect(&inputs, &[2, y.len() / 2], &y);
        }
    }
}

#[test]
fn several_lists_of_one_loop_are_joined_in_any_order_among_what_it_carries() {
    for order in [["b", "a"], ["a", "b"]] {
        let mut model = Builder::new();
        let (x, mut body) = (model.input::<i64>("x", "1"), body_of(&mut model, "loop"));
        let [a, last, b] = ["as", "last", "bs"].map(|name| body.input::<i64>(name, "1"));
        let twice = body.node("Add", &[&last, &last], &[]);
        let b = body.node("SequenceInsert", &[&b, &twice], &[]);
        let a = body.node("SequenceInsert", &[&a, &last], &[]);
        let row = body.node("Neg", &[&last], &[]);
        give(&mut body, &["loop.goes_on", &a, &twice, &b, &row]);
        let (trips, empty) = (
            model.constant(&[], &[3i64]),
            model.node("SequenceEmpty", &[], &[]),
        );
        let (inputs, results) = ([&*trips, "", &empty, &x, &empty], ["a", "end", "b", "rows"]);
        model.named_node("Loop", &inputs, &results, &[("body", Graph(&body))]);
        let axis = [("axis", Integer(0))];
        for list in order {
            model.named_node(
                "ConcatFromSequence",
                &[list],
                &[&format!("{list}.all")],
                &axis,
            );
        }
        let shape = model.integers(&[3]);
        let rows = model.node("Reshape", &["rows", &shape], &[]);
        let y = model.node("Concat", &["a.all", "end", "b.all", &rows], &axis);
        model.output("y", &y);
        let y = [1i64, 2, 4, 8, 2, 4, 8, -1, -2, -4];
        Sessions::of(&model).expect(&[("x", &vector(&[1i64]))], &[10], &y);
    }
}

#[test]
fn each_trip_draws_new_random_numbers() {
    let mut model = Builder::new();
    let (trips, mut body) = (model.input::<i64>("trips", ""), body_of(&mut model, "loop"));
    let drawn = body.node("RandomUniform", &[], &[("shape", Integers(&[2]))]);
    give(&mut body, &["loop.goes_on", &drawn]);
    model.named_node("Loop", &[&trips, ""], &["y"], &[("body", Graph(&body))]);
    give(&mut model, &["y"]);
    Sessions::of(&model).check(&[("trips", &scalar(9i64))], |outputs| {
        let numbers = outputs
            .get("y")
            .unwrap()
            .as_slice::<f32>()
            .unwrap()
            .to_vec();
        let distinct: std::collections::HashSet<_> = numbers.iter().map(|x| x.to_bits()).collect();
        assert_eq!(distinct.len(), 18);
    });
}
