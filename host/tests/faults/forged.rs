//! Images that were altered and given a new checksum, in the runner that microcontrollers use.

use std::{collections::HashSet, fs};

use onnx_builder::Builder;
use tightfit::{DType, Model, Target};
use tightfit_core::{
    Firmware, FirmwareError, ImageError,
    internal::{Band, Block, List, OperandRecord, Ring, Size, StepRecord, View},
};
use tightfit_kernels::Mcu;

use crate::{
    fuzz::{
        execute::Flash,
        mutate::image::{encode_list, rewritten, schedule},
    },
    support::{negation, workers},
};

const REFUSED: FirmwareError<()> =
    FirmwareError::Image(ImageError::Malformed("a step is unusable"));

fn size(number: usize) -> Size {
    Size::literal(number as i64).unwrap()
}

/// The image and the weight file of a model whose weights pass through a window.
fn streamed(model: &Builder, window: usize) -> [Vec<u8>; 2] {
    let folder = tempfile::tempdir().unwrap();
    let [source, image, weights] =
        ["model.onnx", "model.fit", "weights"].map(|name| folder.path().join(name));
    fs::write(&source, model.encode()).unwrap();
    let options = workers(1).target(Target::CortexM4).weight_window(window);
    Model::compile_sharing_weights(&[(&source, &image)], &weights, &options).unwrap();
    [image, weights].map(|file| fs::read(file).unwrap())
}

fn run(image: &[u8], weights: &[u8]) -> Result<(), FirmwareError<()>> {
    let (image, mut ram) = (bytemuck::pod_collect_to_vec::<_, u64>(image), [0u64; 2048]);
    let (image, ram) = (
        bytemuck::cast_slice(&image),
        bytemuck::cast_slice_mut(&mut ram),
    );
    let mut firmware = Firmware::<Mcu, _>::open_with_flash(image, ram, Flash(weights)).unwrap();
    firmware.input_mut::<f32>(0).unwrap().fill(1.0);
    firmware.run()
}

/// An image of one step, with other trips and operands. The output is the last of those.
fn forged(image: &[u8], trips: usize, change: impl FnOnce(&mut [OperandRecord])) -> Vec<u8> {
    let forgery = rewritten(image, |_, sections| {
        let list = schedule(sections)?;
        let blocks: Vec<_> = List::<Block<'_>>::new(list).iter().collect();
        let [(_, step)] = &blocks.iter().flat_map(Block::steps).collect::<Vec<_>>()[..] else {
            panic!("{blocks:?}");
        };
        let mut operands: Vec<_> = step.inputs.iter().chain(step.outputs.iter()).collect();
        change(&mut operands);
        let (output, inputs) = operands.split_last()?;
        let steps = encode_list([StepRecord {
            inputs: List::new(&encode_list(inputs)),
            outputs: List::new(&encode_list([output])),
            ..step.clone()
        }]);
        *list = encode_list([Block::Loop {
            trips: size(trips),
            steps: List::new(&steps),
        }]);
        Some(())
    });
    forgery.unwrap()
}

#[test]
fn a_loop_has_no_more_trips_than_on_a_host() {
    let ([image, weights], most) = (streamed(&negation("4"), 0), Band::MOST_TRIPS as usize);
    for trips in [1, most, most + 1, 1 << 16, (1 << 16) + 1, (1 << 30) - 1] {
        let expected = if trips <= most { Ok(()) } else { Err(REFUSED) };
        let image = forged(&image, trips, |_| {});
        assert_eq!(run(&image, &weights), expected, "{trips}");
    }
}

/// Runs a negation whose output is `view`, and whose input repeats one line.
fn run_into([image, weights]: &[Vec<u8>; 2], view: &View) -> Result<(), FirmwareError<()>> {
    let image = forged(image, 1, |operands| {
        let [input, output] = operands else {
            panic!("{operands:?}");
        };
        output.dims = view.dims.iter().copied().map(size).collect();
        output.strides = view.strides.iter().copied().map(size).collect();
        (output.ring, input.dims) = (view.ring, output.dims.clone());
        input.strides = [0, 0, 1].map(size).into_iter().collect();
    });
    run(&image, weights)
}

#[test]
fn an_output_may_not_overlap_itself() {
    let (files, mut random) = (streamed(&negation("256"), 0), fastrand::Rng::with_seed(5));
    let mut counts = [0; 2];
    for _ in 0..2000 {
        let [outer, rows, line] = [(); 3].map(|()| random.usize(1..4));
        let mut view = View::dense(DType::F32, &[outer, rows, line]);
        view.strides[..2].fill_with(|| random.usize(..10));
        // Rows take turns in the slots of a ring, which is no overlap.
        let slots = random.usize(1..=rows);
        view.ring = (slots < rows).then_some(Ring {
            slots: slots as u16,
            origin: 0,
        });
        let positions =
            (0..outer * slots * line).map(|it| [it / line / slots, it / line % slots, it % line]);
        let places: HashSet<_> = positions.map(|position| view.offset(&position)).collect();
        let outcome = run_into(&files, &view);
        if places.len() < outer * slots * line {
            assert_eq!(outcome, Err(REFUSED), "{view:?}");
        } else if !view.overlaps_itself() {
            assert_eq!(outcome, Ok(()), "{view:?}");
        }
        counts[usize::from(outcome.is_ok())] += 1;
    }
    assert!(counts.iter().all(|&count| count > 400), "{counts:?}");

    let mut endless = View::dense(DType::F32, &[1 << 14, 1 << 14, 1]);
    endless.strides[..2].fill(0);
    assert_eq!(run_into(&files, &endless), Err(REFUSED));
    (endless.dims[0], endless.ring) = (
        1,
        Some(Ring {
            slots: 1,
            origin: 0,
        }),
    );
    assert_eq!(run_into(&files, &endless), Err(REFUSED));
}

/// With more panels than an element has bytes, a slight overlap is lost in dividing their extent.
#[test]
fn streamed_panels_must_lie_end_to_end() {
    const PANEL: usize = 8 * 16;
    for (panels, fitting) in [(2, 1), (8, 1), (8, 3), (8, 8), (21, 2)] {
        let mut model = Builder::new();
        let (x, matrix) = (
            model.input::<f32>("x", "2, 8"),
            model.random(&[8, 16 * panels]),
        );
        let y = model.node("MatMul", &[&x, &matrix], &[]);
        model.output("y", &y);
        let [image, weights] = streamed(&model, fitting * PANEL * size_of::<f32>());
        for stride in 0..PANEL + 20 {
            let image = forged(&image, 1, |operands| {
                assert_eq!(operands[1].strides[0], size(PANEL));
                operands[1].strides[0] = size(stride);
            });
            let expected = if stride == PANEL {
                Ok(())
            } else {
                Err(REFUSED)
            };
            assert_eq!(
                run(&image, &weights),
                expected,
                "{panels} panels, {stride} apart"
            );
        }
    }
}
