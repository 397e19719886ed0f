//! Each limit refuses by name. host/scripts/verify_limits.py times the same at full size.

use onnx_builder::{
    Attribute::{self, Integer, Integers},
    Builder,
};
use tightfit::{CompileOptions, ErrorKind, Model, Tensor};

use crate::support::{answer, assert_fails, compile, negation, workers};

#[track_caller]
fn refuses(model: &Builder, options: &CompileOptions, words: &str) {
    assert_fails(
        Model::compile_bytes(&model.encode(), options),
        ErrorKind::Unsupported,
        words,
    );
}

/// Distinct floats of this shape, from a few bytes of the file.
fn counting(model: &mut Builder, shape: &[i64]) -> String {
    let ends = [0, shape.iter().product(), 1].map(|number| model.constant::<i64>(&[], &[number]));
    let numbers = model.node("Range", &ends.each_ref().map(String::as_str), &[]);
    let (floats, shape) = (
        model.node("Cast", &[&numbers], &[("to", Integer(1))]),
        model.integers(shape),
    );
    model.node("Reshape", &[&floats, &shape], &[])
}

#[test]
fn rank_and_tensor_size() {
    compile(&negation("1, 1, 1, 1, 1, 1, 1, 2"), &workers(1));
    refuses(
        &negation("1, 1, 1, 1, 1, 1, 1, 1, 2"),
        &workers(1),
        "the limit is 8",
    );
    refuses(
        &negation("1048576, 1048576"),
        &workers(1),
        "bytes for a tensor",
    );
}

#[test]
fn inputs_outputs_and_symbols() {
    let (mut inputs, mut outputs, mut symbols) = (negation("1"), negation("1"), negation("1"));
    for number in 0..16_384 {
        inputs.input::<f32>(&format!("x{number}"), "1");
        outputs.output("x", "x");
        symbols.input::<f32>(&format!("x{number}"), &format!("n{number}"));
    }
    refuses(&inputs, &workers(1), "inputs or outputs are over the limit");
    refuses(
        &outputs,
        &workers(1),
        "inputs or outputs are over the limit",
    );
    refuses(
        &symbols,
        &workers(1),
        "symbolic dimensions are over the limit",
    );
}

#[test]
fn symbols_in_one_size() {
    let joined = |count| {
        let mut model = Builder::new();
        let input = |number| model.input::<f32>(&format!("x{number}"), &format!("n{number}"));
        let parts: Vec<_> = (0..count).map(input).collect();
        let parts: Vec<_> = parts.iter().map(String::as_str).collect();
        let y = model.node("Concat", &parts, &[("axis", Integer(0))]);
        model.output("y", &y);
        model
    };
    compile(&joined(100), &workers(1));
    refuses(
        &joined(2001),
        &workers(1),
        "more symbols and operations than the limit of 2000",
    );
}

#[test]
fn carried_outputs() {
    let mut model = Builder::new();
    for number in 0..4097 {
        let past = model.input::<f32>(&format!("past{number}"), "1");
        model.output(&format!("next{number}"), &past);
    }
    refuses(
        &model,
        &workers(1).carry("next*", "past*"),
        "carried outputs are over the limit of 4096",
    );
}

/// Comparing each axis with each other would take hours.
#[test]
fn a_vast_list_of_axes_is_refused() {
    let (axes, ones): (Vec<_>, Vec<_>) = (0..300_000).map(|axis| (axis, 1)).unzip();
    for (operator, name, list, kind, words) in [
        (
            "Unsqueeze",
            "axes",
            &axes,
            ErrorKind::Unsupported,
            "the limit is 8",
        ),
        (
            "Reshape",
            "shape",
            &ones,
            ErrorKind::Unsupported,
            "the limit is 8",
        ),
        (
            "Squeeze",
            "axes",
            &axes,
            ErrorKind::Invalid,
            "there is no axis 1",
        ),
        (
            "ReduceSum",
            "axes",
            &axes,
            ErrorKind::Invalid,
            "there is no axis 1",
        ),
        (
            "Transpose",
            "perm",
            &axes,
            ErrorKind::Invalid,
            "there is no axis 1",
        ),
    ] {
        let mut model = Builder::with_opset(4);
        let x = model.input::<f32>("x", "1");
        let y = model.node(operator, &[&x], &[(name, Integers(list))]);
        model.output("y", &y);
        assert_fails(
            Model::compile_bytes(&model.encode(), &workers(1)),
            kind,
            words,
        );
    }
}

#[test]
fn a_concatenation_of_very_many_parts_keeps_their_order() {
    for count in [256, 257, 600] {
        let mut model = Builder::new();
        let x = model.input::<f32>("x", "2, 1");
        let mut part = |number: usize| match number % 2 {
            0 => x.clone(),
            _ => {
                let number = model.constant(&[], &[number as f32]);
                model.node("Add", &[&x, &number], &[])
            }
        };
        let parts: Vec<_> = (0..count).map(&mut part).collect();
        let parts: Vec<_> = parts.iter().map(String::as_str).collect();
        let y = model.node("Concat", &parts, &[("axis", Integer(1))]);
        model.output("y", &y);
        let mut session = compile(&model, &workers(1)).session().build().unwrap();
        let x = [0.25f32, 0.5];
        let row = |x: f32| (0..count).map(move |number| x + (number % 2 * number) as f32);
        let expected: Vec<_> = x.into_iter().flat_map(row).collect();
        let y = answer(&mut session, &Tensor::borrowed(&[2, 1], &x).unwrap());
        assert_eq!(y, bytemuck::cast_slice::<f32, u8>(&expected));
    }
}

#[test]
fn a_subgraph_is_not_read_again_without_end() {
    /// Each loop finds that what it carries grows, and so reads its body twice.
    fn doubling(around: &mut Builder, depth: usize) -> String {
        let mut body = around.subgraph();
        let [trip, goes_on, own] = ["trip", "goes_on", "own"].map(|name| format!("{name}{depth}"));
        body.input::<i64>(&trip, "");
        body.condition(&goes_on);
        body.input::<f32>(&own, "n");
        let inner = match depth {
            0 => body.node(
                "Identity",
                &["x"],
                &[("note", Attribute::Text(&"x".repeat(1 << 20)))],
            ),
            _ => doubling(&mut body, depth - 1),
        };
        let longer = body.node("Concat", &[&own, &inner], &[("axis", Integer(0))]);
        body.output(&goes_on, &goes_on);
        body.output(&longer, &longer);
        around.node(
            "Loop",
            &["trips", "", "x"],
            &[("body", Attribute::Graph(&body))],
        )
    }
    let nested = |depth| {
        let mut model = Builder::new();
        model.input::<f32>("x", "1");
        model.input::<i64>("trips", "");
        let y = doubling(&mut model, depth);
        model.output("y", &y);
        model
    };
    compile(&nested(3), &workers(1));
    refuses(
        &nested(7),
        &workers(1),
        "read again and again, over the limit",
    );
}

#[test]
fn nodes_are_counted_before_any_is_decoded() {
    let mut graph = [0x0a, 0].repeat(1_000_001);
    // It could not be decoded at all.
    graph.push(0xff);
    let mut file = Vec::new();
    prost::encoding::bytes::encode(7, &graph, &mut file);
    assert_fails(
        Model::from_bytes(&file),
        ErrorKind::Unsupported,
        "nodes are over the limit of 1000000",
    );
}

#[test]
fn a_vast_constant_is_refused_before_it_is_folded() {
    for is_kept in [true, false] {
        let mut model = Builder::new();
        let mut y = counting(&mut model, &[1 << 16, 1 << 16]);
        if !is_kept {
            y = model.node("ReduceMax", &[&y], &[]);
        }
        model.output("y", &y);
        // With 32 bits, its size does not even fit an address.
        let words = match usize::BITS {
            32 => "too large",
            _ => "its constants fold into",
        };
        refuses(&model, &workers(1), words);
    }
}

#[test]
fn many_constants_count_together() {
    let with_outputs = |count| {
        let mut model = Builder::new();
        for number in 0..count {
            let y = counting(&mut model, &[30_000 + number]);
            model.output(&y, &y);
        }
        model
    };
    compile(&with_outputs(1), &workers(1).small_allowance());
    refuses(
        &with_outputs(40),
        &workers(1).small_allowance(),
        "its constants fold into",
    );
}

#[test]
fn endless_arithmetic_on_small_constants_is_refused() {
    let mut model = Builder::new();
    let square = counting(&mut model, &[4096, 4096]);
    let y = model.node("MatMul", &[&square, &square], &[]);
    model.output("y", &y);
    refuses(&model, &workers(1), "takes arithmetic over the limit");
}

#[test]
fn a_chain_of_constants_is_not_folded_again_for_each_link() {
    let mut model = Builder::new();
    let (mut y, mut constant) = (
        model.input::<f32>("x", "2"),
        model.constant(&[2], &[0f32, 1.0]),
    );
    let one = model.constant(&[], &[1f32]);
    // From the start each time, that would be 45,000 steps: five times the small allowance.
    for _ in 0..300 {
        constant = model.node("Add", &[&constant, &one], &[]);
        y = model.node("Add", &[&y, &constant], &[]);
    }
    model.output("y", &y);
    let mut session = compile(&model, &workers(1).small_allowance())
        .session()
        .build()
        .unwrap();
    let y = answer(&mut session, &Tensor::borrowed(&[2], &[0f32; 2]).unwrap());
    assert_eq!(y, bytemuck::cast_slice::<f32, u8>(&[45_150.0, 45_450.0]));
}

#[test]
fn the_weights_of_a_quantised_average_are_rationed_too() {
    let mut model = Builder::new();
    let (x, scale) = (
        model.input::<i8>("x", "1, 1048576, 100, 100"),
        model.constant(&[], &[0.5f32]),
    );
    let zero = model.constant(&[], &[0i8]);
    let floats = model.node("DequantizeLinear", &[&x, &scale, &zero], &[]);
    let means = model.node(
        "AveragePool",
        &[&floats],
        &[("kernel_shape", Integers(&[100, 100]))],
    );
    let y = model.node("QuantizeLinear", &[&means, &scale, &zero], &[]);
    model.output("y", &y);
    refuses(&model, &workers(1), "its constants fold into");
}

#[test]
fn stored_weights_raise_the_allowance() {
    let mut model = Builder::new();
    let (x, weights) = (
        model.input::<f32>("x", "1, 1024"),
        model.random(&[1024, 640]),
    );
    let y = model.node("MatMul", &[&x, &weights], &[]);
    model.output("y", &y);
    let bill = compile(&model, &workers(1).small_allowance()).bill(&[], tightfit::Workers::ONE);
    assert!(bill.unwrap().weight_bytes > 1 << 21);
}

#[test]
fn an_operator_cannot_unroll_without_end() {
    let mut model = Builder::new();
    let x = model.input::<f32>("x", "1, 1, 60000, 1, 1");
    let y = model.node("MaxPool", &[&x], &[("kernel_shape", Integers(&[1, 1, 1]))]);
    let weights = model.input::<f32>("w", "1, 1, 50000, 1, 1");
    let y = model.node("Conv", &[&y, &weights], &[]);
    model.output("y", &y);
    refuses(&model, &workers(1).small_allowance(), "over the limit");
}

#[test]
fn something_long_is_not_copied_for_each_of_many_mentions() {
    // 200 GiB, if the copies were made before they were counted.
    const MENTIONS: usize = 100_000;
    let long = "x".repeat(2 << 20);
    let calling = |inputs: &[&str], attributes: &[(&str, Attribute<'_>)]| {
        let (mut model, mut body) = (Builder::new(), Builder::new());
        body.named_node("Sum", inputs, &["result"], attributes);
        model.function("Wide", &["a"], &["result"], &body);
        let (x, numbers) = (model.input::<f32>(&long, "1"), vec![0; 1 << 18]);
        let y = model.node("Wide", &[&x], &[("numbers", Integers(&numbers))]);
        model.output("y", &y);
        model
    };
    let mut parts = Builder::new();
    let x = parts.input::<f32>(&long, "1");
    let sequence = parts.node("SplitToSequence", &[&x], &[]);
    (0..MENTIONS).for_each(|_| drop(parts.node("SequenceLength", &[&sequence], &[])));
    for model in [
        calling(&vec!["a"; MENTIONS], &[]),
        calling(
            &["a"],
            &vec![("each", Attribute::Reference("numbers")); MENTIONS],
        ),
        parts,
    ] {
        refuses(&model, &workers(1), "expand to too many nodes");
    }
}

#[test]
fn a_split_is_not_copied_into_itself() {
    let mut model = Builder::new();
    let (x, mut inner) = (model.input::<f32>("x", "3"), model.subgraph());
    inner.node("SequenceLength", &["parts"], &[]);
    let attributes = [("stray", Attribute::Graph(&inner))];
    model.named_node("SplitToSequence", &[&x], &["parts"], &attributes);
    let y = model.node("SequenceLength", &["parts"], &[]);
    model.output("y", &y);
    let mut session = compile(&model, &workers(1)).session().build().unwrap();
    let count = answer(&mut session, &Tensor::borrowed(&[3], &[0f32; 3]).unwrap());
    assert_eq!(count, 3i64.to_le_bytes());
}

#[test]
fn tflite_operators_cannot_multiply_one_list_of_operands() {
    const OPERATORS: i32 = 200;
    // Places count words. Every table has four fields, and shares the list of slots at word 2.
    let (to, table) = (|from: i32, to: i32| 4 * (to - from), |at: i32| 4 * (at - 2));
    let operator = 26 + OPERATORS;
    let words = [
        vec![to(0, 5), i32::from_le_bytes(*b"TFL3")],
        vec![12 | 20 << 16, 4 | 8 << 16, 12 | 16 << 16],
        // The model, with its lists of one operator code and one subgraph.
        vec![table(5), 3, to(7, 10), to(8, 12), 0],
        vec![1, to(11, 14), 1, to(13, 19)],
        vec![table(14), 0, 0, 0, 9999],
        // The subgraph, which has nothing but operators.
        vec![table(19), to(20, 24), to(21, 24), to(22, 24), to(23, 25)],
        vec![0, OPERATORS],
        (26..operator).map(|at| to(at, operator)).collect(),
        vec![table(operator), 0, to(2, 5), to(3, 4), 0, 4096],
        vec![-1; 4096],
    ];
    assert_fails(
        Model::from_bytes(bytemuck::cast_slice(&words.concat())),
        ErrorKind::Unsupported,
        "over the limit",
    );
}
