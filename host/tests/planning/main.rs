//! Plans and images, tested through compiled models.

mod any_loop;
mod bands;
mod bills;
mod budgets;
mod damage;
mod elastic;
mod lengths;

use onnx_builder::Builder;
use tightfit::{Budget, CompileOptions, Model, Tensor, Workers};

/// The bytes of output `y`, for seeded noise as input `x`.
fn run(model: &Model, shape: &[usize], workers: usize) -> Vec<u8> {
    let x = Tensor::from_vec(shape, onnx_builder::noise(1, shape.iter().product())).unwrap();
    let mut session = model
        .session()
        .workers(Workers::new(workers))
        .build()
        .unwrap();
    session
        .run(&[("x", &x)])
        .unwrap()
        .get("y")
        .unwrap()
        .bytes()
        .to_vec()
}

fn assert_close(found: &[u8], expected: &[u8], context: &str) {
    let [found, expected] = [found, expected].map(bytemuck::pod_collect_to_vec::<u8, f32>);
    assert_eq!(found.len(), expected.len(), "{context}");
    let scale = expected.iter().fold(1f32, |most, x| most.max(x.abs()));
    assert!(
        found
            .iter()
            .zip(&expected)
            .all(|(a, b)| (a - b).abs() <= 1e-5 * scale),
        "{context}"
    );
}

fn ram(model: &Model) -> usize {
    model.bill(&[], model.workers()).unwrap().ram_bytes
}

/// Without a budget, and in the smallest.
fn whole_and_least(model: &Builder, options: CompileOptions) -> [Model; 2] {
    [options.clone(), options.budget(Budget::Min)]
        .map(|options| Model::compile_bytes(&model.encode(), &options).unwrap())
}
