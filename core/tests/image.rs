//! Opening an image: what is accepted, and what each kind of damage is called.

use image_builder::{Draft, INPUT, OUTPUT, Part, copy, dense, port, size};
use tightfit_core::{
    DType, Image, ImageError, LazyTensor, RunError,
    internal::{
        CarryRecord, ConditionRecord, Expression, Header, Size, SymbolRecord, update_checksum,
    },
};

fn sound() -> Vec<u8> {
    let parts = vec![copy("copy", dense(INPUT, &[4]), dense(OUTPUT, &[4])).into()];
    Draft {
        parts,
        weights: vec![7; 16],
        arena_bytes: 128,
        ..Draft::new(&[4])
    }
    .encode()
}

#[test]
fn a_sound_image_is_read_in_place() {
    let bytes = sound();
    let image = Image::open(&bytes).unwrap();
    assert_eq!(
        image.weights().as_ptr_range(),
        bytes[bytes.len() - 16..].as_ptr_range()
    );
    let ports = image.inputs().chain(image.outputs());
    let ports: Vec<_> = ports
        .map(|port| format!("{}: {port}", port.name()))
        .collect();
    assert_eq!(ports, ["x: float32 [4]", "y: float32 [4]"]);
    assert_eq!(Image::ram_bytes(&bytes), Some(128));
    const { assert!(Image::ram_bytes(b"not an image").is_none()) };
}

#[test]
fn an_image_cut_anywhere_is_refused() {
    let bytes = sound();
    for length in 0..bytes.len() {
        match Image::open(&bytes[..length]).unwrap_err() {
            ImageError::NotAnImage => assert!(length < 8),
            ImageError::CutOff { found, needed, .. } => {
                assert!(found == length as u64 && needed > found)
            }
            other => panic!("{other} at {length}"),
        }
    }
}

#[test]
fn any_flipped_bit_of_the_program_is_noticed() {
    let bytes = sound();
    for bit in 0..8 * (bytes.len() - 16) {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(Image::open(&damaged).is_err(), "bit {bit}");
    }
}

#[test]
fn what_a_later_release_adds_is_called_too_new() {
    let edits: [fn(&mut Header); 2] = [
        |header| header.features |= 1 << 9,
        |header| header.kernels |= 1 << 63,
    ];
    for edit in edits {
        let mut bytes = sound();
        let mut header = Header::read(&bytes).unwrap();
        edit(&mut header);
        header.seal(&mut bytes[..header.program_bytes as usize]);
        assert_eq!(Image::open(&bytes).unwrap_err(), ImageError::TooNew);
    }
    for version_or_target in [8, 10] {
        let mut bytes = sound();
        bytes[version_or_target] = 99;
        assert_eq!(Image::open(&bytes).unwrap_err(), ImageError::TooNew);
    }
}

#[test]
fn carried_outputs_are_distinct_suitable_and_limited() {
    let open = |pairs: &[[u32; 2]]| {
        let mut ports = vec![port("x", &[4]); Image::MOST_CARRIED + 2];
        ports[Image::MOST_CARRIED + 1] = port("matrix", &[2, 2]);
        let carry = |&[output, input]: &[u32; 2]| CarryRecord {
            output,
            input,
            growing_axis: None,
        };
        let draft = Draft {
            inputs: ports.clone(),
            outputs: ports,
            carried: pairs.iter().map(carry).collect(),
            ..Draft::default()
        };
        Image::open(&draft.encode()).map(drop)
    };
    let most = Image::MOST_CARRIED as u32;
    let all: Vec<_> = (0..=most).map(|index| [index, most - index]).collect();
    assert_eq!(open(&all[1..]), Ok(()));
    assert_eq!(
        open(&all),
        Err(ImageError::Malformed("it carries too many outputs"))
    );
    for wrong in [[0, 2], [2, 1], [2, most + 1], [most + 2, 2], [2, u32::MAX]] {
        let refusal = ImageError::Malformed("an output cannot be carried to its input");
        assert_eq!(open(&[[0, 1], wrong]), Err(refusal), "{wrong:?}");
    }
}

#[test]
fn junctions_that_repeat_are_limited() {
    let open = |repeats: usize| {
        let mut draft = Draft::new(&[4]);
        draft.parts.push(Part::Loop(1, Vec::new()));
        draft.parts.resize(1 + repeats, Part::Repeat);
        Image::open(&draft.encode()).map(drop)
    };
    assert_eq!(open(2048), Ok(()));
    assert_eq!(
        open(2049),
        Err(ImageError::Malformed("too many junctions repeat"))
    );
}

#[test]
fn an_unknown_section_is_skipped() {
    let mut bytes = sound();
    let end = bytes.len() - 16;
    // The first entry of the directory is the symbols, of which there are none.
    bytes[tightfit_core::internal::HEADER_BYTES] = 200;
    update_checksum(&mut bytes[..end]);
    assert_eq!(Image::open(&bytes).unwrap().inputs().count(), 1);
}

#[test]
fn a_plan_settles_symbols_from_unbound_descriptors_and_enforces_their_rules() {
    let value = |index| Size::value(index).unwrap();
    let mut draft = Draft::new(&[0, 0]);
    draft.symbols = vec![SymbolRecord {
        origin: tightfit_core::internal::Origin::Inputs,
        name: "n",
        low: 2,
        high: Some(8),
    }];
    draft.expressions = vec![
        Expression::Product(value(0), size(3)),
        Expression::Literal(-4),
        Expression::Sum(value(0), value(2)),
        Expression::Least(value(3), size(0)),
    ];
    draft.conditions = vec![ConditionRecord {
        must_be_zero: value(4),
        requirement: "n is at least 4",
    }];
    draft.inputs[0].dims.fill(value(0));
    draft.outputs[0].dims.fill(value(1));
    let bytes = draft.encode();
    let image = Image::open(&bytes).unwrap();
    let output_shape = |dtype, shape: &[usize]| {
        let mut table = [0; 5];
        let plan = image.plan(&[LazyTensor::new(dtype, shape)], &mut table)?;
        Ok(plan
            .shape(&image.outputs().next().unwrap())
            .unwrap()
            .to_vec())
    };
    assert_eq!(output_shape(DType::F32, &[5, 5]), Ok(vec![15, 15]));
    for (dtype, shape, message) in [
        (
            DType::I8,
            &[5, 5][..],
            "`x` has type int8; the model takes float32, so give it that type",
        ),
        (DType::F32, &[5], "`x` has 1 axes; the model takes 2"),
        (
            DType::F32,
            &[5, 6],
            "axis 1 of `x` has length 6; the model takes 5",
        ),
        (
            DType::F32,
            &[9, 9],
            "dimension `n` is 9, outside its bounds 2..8",
        ),
        (DType::F32, &[3, 3], "n is at least 4"),
    ] {
        let error: RunError<'_> = output_shape(dtype, shape).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
    assert!(matches!(
        image.plan(&[], &mut [0; 5]),
        Err(RunError::Unbound { name: "x", .. })
    ));
    assert!(matches!(
        image.plan(&[], &mut [0; 4]),
        Err(RunError::TooSmall {
            needed: 40,
            found: 32,
            ..
        })
    ));
}
