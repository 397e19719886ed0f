//! A wrong binding is named, and the session goes on working.

use onnx_builder::Builder;
use tightfit::{DType, ErrorKind, Model, Placement, Tensor, Workers};

use crate::support::{assert_fails, compile, floats, negation, random_tensor, workers};

/// `y = table[indices]`, which fails in the middle of a run on a bad index.
fn lookup() -> Builder {
    let mut model = Builder::new();
    let table = model.input::<f32>("table", "4");
    let indices = model.input::<i64>("indices", "count");
    let negated = model.node("Neg", &[&table], &[]);
    let y = model.node("Gather", &[&negated, &indices], &[]);
    model.output("y", &y);
    model
}

#[test]
fn each_mistake_is_named_and_the_next_run_is_right() {
    let table = Tensor::from_vec(&[4], vec![1.0f32, 2.0, 3.0, 4.0]).unwrap();
    let [good, bad, many] = [vec![3i64, 0], vec![1, 9], vec![0; 9]]
        .map(|indices| Tensor::from_vec(&[indices.len()], indices).unwrap());
    let (long, square) = (random_tensor(0, &[5]), random_tensor(0, &[2, 2]));
    let mistakes: [(&[(&str, &Tensor<'_>)], _); 9] = [
        (&[], "input `table` is not bound"),
        (&[("table", &table)], "input `indices` is not bound"),
        (
            &[("tables", &table)],
            "no input `tables`; it has `table`, `indices`",
        ),
        (
            &[("table", &table), ("table", &table)],
            "`table` is given twice",
        ),
        (
            &[("table", &good), ("indices", &good)],
            "`table` is int64 [2]; the model takes float32 [4]",
        ),
        (
            &[("table", &long), ("indices", &good)],
            "`table` is float32 [5]",
        ),
        (
            &[("table", &square), ("indices", &good)],
            "`table` is float32 [2, 2]",
        ),
        (
            &[("table", &table), ("indices", &many)],
            "`count` is 9, outside its bounds 1..8",
        ),
        (
            &[("table", &table), ("indices", &bad)],
            "index 9 is outside",
        ),
    ];
    let bounded = || workers(1).dim("count", 1..=8);
    for options in [
        bounded(),
        bounded().io_in_arena(true),
        bounded().placement(Placement::Arena),
        bounded().placement(Placement::Heap),
    ] {
        let arena = tightfit::Arena::new();
        let mut session = compile(&lookup(), &options)
            .session()
            .arena(&arena)
            .build()
            .unwrap();
        for (inputs, words) in mistakes {
            assert_fails(session.run(inputs), ErrorKind::Input, words);
            assert_eq!(arena.statistics().in_use, 0, "after: {words}");
            assert!(session.feed_back("y", "table").is_err(), "a stale output");
            let outputs = session
                .run(&[("table", &table), ("indices", &good)])
                .unwrap();
            assert_eq!(floats(&outputs, "y"), [-4.0, -1.0]);
        }
    }
}

#[test]
fn a_slot_can_be_filled_after_a_run_was_refused() {
    // Bytes, so that the size of the slot's tensor is the symbol itself.
    let mut model = Builder::new();
    let x = model.input::<u8>("x", "count");
    model.output("y", &x);
    let model = compile(&model, &workers(1).io_in_arena(true).dim("count", 1..=8));
    let mut session = model.session().build().unwrap();
    assert!(session.run(&[("x", &random_tensor(0, &[2]))]).is_err());
    session
        .input_mut("x", &[3])
        .unwrap()
        .bytes_mut()
        .unwrap()
        .fill(7);
    assert_eq!(session.run(&[]).unwrap().get("y").unwrap().bytes(), [7; 3]);
    assert_fails(
        session.input_mut("x", &[9]),
        ErrorKind::Input,
        "`x` is uint8 [9]",
    );
    assert_fails(
        session.input_mut("x", &[1, 1]),
        ErrorKind::Input,
        "`x` is uint8 [1, 1]",
    );
}

#[test]
#[cfg(target_pointer_width = "64")]
fn a_fixed_length_is_checked_however_long() {
    for (length, has_slots) in [(i32::MAX as u64, false), (1 << 31, false), (1 << 31, true)] {
        let options = workers(1).io_in_arena(has_slots);
        let model = compile(&negation(&length.to_string()), &options);
        let mut session = model.session().build().unwrap();
        let outcome = session.run(&[("x", &random_tensor(1, &[3]))]).map(drop);
        assert_fails(outcome, ErrorKind::Input, "input `x` is float32 [3]");
    }
}

#[test]
fn inputs_must_agree_on_a_shared_dimension() {
    let mut model = Builder::new();
    let (a, b) = (model.input::<f32>("a", "n"), model.input::<f32>("b", "n"));
    let y = model.node("Add", &[&a, &b], &[]);
    model.output("y", &y);
    let mut session = compile(&model, &workers(1)).session().build().unwrap();
    let (a, b) = (random_tensor(0, &[2]), random_tensor(0, &[3]));
    assert_fails(
        session.run(&[("a", &a), ("b", &b)]),
        ErrorKind::Input,
        "`n` is already 2",
    );
}

#[test]
fn a_bound_output_must_be_writable_and_of_the_results_shape() {
    let mut session = compile(&negation("n"), &workers(1))
        .session()
        .build()
        .unwrap();
    let (x, fixed) = (random_tensor(0, &[2]), [0.0f32; 2]);
    let cases = [
        ("y", random_tensor(0, &[3]), "the result is float32 [2]"),
        (
            "y",
            Tensor::zeros(DType::I32, &[2]).unwrap(),
            "bound to int32 [2]",
        ),
        (
            "y",
            Tensor::borrowed(&[2], &fixed).unwrap(),
            "output `y`: the tensor is read-only",
        ),
        ("z", random_tensor(0, &[2]), "no output `z`"),
    ];
    for (name, mut tensor, words) in cases {
        let result = session.run_into(&[("x", &x)], &mut [(name, &mut tensor)]);
        assert_fails(result, ErrorKind::Input, words);
    }
}

#[test]
fn options_that_cannot_be_honoured_are_refused() {
    let (source, kind) = (negation("n"), ErrorKind::Options);
    let slots = workers(1).io_in_arena(true);
    assert_fails(
        Model::compile_bytes(&source.encode(), &slots),
        kind,
        "give dimension `n` bounds",
    );
    let model = compile(&source, &slots.dim("n", 1..=4));
    assert_fails(
        model.session().placement(Placement::Heap).build(),
        kind,
        "needs that arena",
    );
    assert_fails(
        model.session().lanes(Workers::new(2)).build(),
        kind,
        "not planned for parallel",
    );
    assert_fails(
        model.bill(&[("m", 1)], Workers::ONE),
        kind,
        "the model has `n`",
    );
}
