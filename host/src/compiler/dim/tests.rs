//! Simplification never changes a value, and finds the identities that models rely on.

use super::*;

fn symbol(index: usize, low: i64, high: Option<i64>) -> Dim {
    let name = format!("s{index}");
    Atom::Symbol(Rc::new(Symbol {
        depends_on_data: false,
        index,
        name,
        low,
        high,
    }))
    .into()
}

/// A random expression, beside its value by plain integer arithmetic.
fn random(rng: &mut fastrand::Rng, values: &[i64; 2], depth: u32) -> (Dim, i64) {
    if depth == 0 {
        return match (rng.u8(0..3), rng.i64(-4..9)) {
            (0, _) => (symbol(0, 0, None), values[0]),
            (1, _) => (symbol(1, 2, Some(9)), values[1]),
            (_, number) => (number.into(), number),
        };
    }
    let [(a, x), (b, y)] = [depth - 1, rng.u32(0..depth)].map(|depth| random(rng, values, depth));
    match rng.u8(0..7) {
        0 => (a - b, x - y),
        1 => (a * b, x * y),
        2 => (a.least(&b), x.min(y)),
        3 => (a.greatest(&b), x.max(y)),
        4 | 5 if y != 0 => (a.over(b), (x as f64 / y as f64).floor() as i64),
        _ => (a + b, x + y),
    }
}

#[test]
fn random_expressions_keep_their_value_and_stay_in_their_bounds() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..5000 {
        let values = [rng.i64(0..20), rng.i64(2..=9)];
        let (dim, expected) = random(&mut rng, &values, 3);
        assert_eq!(dim.evaluate(&values), Some(expected), "{dim} at {values:?}");
        let bounds = dim.bounds();
        assert!(
            (bounds.low..=bounds.high).contains(&expected.into()),
            "{dim} at {values:?}"
        );
    }
}

#[test]
fn shape_arithmetic_cancels() {
    let (batch, length) = (symbol(0, 0, None), symbol(1, 0, None));
    assert_eq!((&batch * &length * 384).over(&batch * 32), &length * 12);
    assert_eq!(length.least(&512.into()).greatest(&length), length);
    assert_eq!(
        length.over_rounding_up(2).over_rounding_up(2),
        length.over_rounding_up(4)
    );
    assert_eq!((&length + 2 - 3).over(1) + 1, length);
}

#[test]
fn overflow_sticks() {
    assert_eq!(
        (Dim::from(i64::MAX) + 1 - 5).least(&Dim::ONE),
        Dim::Unrepresentable
    );
}

#[test]
fn padding_to_same_stays_simple_down_a_network() {
    let input = symbol(0, 0, None);
    let mut length = input.clone();
    for (level, taps) in (1..).zip([3, 3, 5, 3, 5]) {
        let wanted = length.over_rounding_up(2);
        let pad = (&wanted - 1) * 2 + taps - &length;
        assert_eq!(
            (pad.bounds().low, pad.bounds().high),
            (taps as i128 - 2, taps as i128 - 1)
        );
        let [before, after] = [pad.over(2), &pad - pad.over(2)].map(|it| it.greatest(&Dim::ZERO));
        length = (before + length + after - taps).over(2) + 1;
        assert_eq!(length, input.over_rounding_up(1 << level));
    }
}

#[test]
fn sums_of_nested_quotients_stay_in_their_bounds() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..500 {
        let (mut part, mut sum) = (symbol(0, 0, None), Dim::ZERO);
        for _ in 0..3 {
            let divisor = rng.i64(2..5);
            let next = (&part * rng.i64(-1..3) + rng.i64(-3..4)).over(divisor);
            sum = sum + (&next * divisor - &part) * rng.i64(-2..3);
            part = next;
        }
        let bounds = sum.bounds();
        for length in 0..70 {
            let value = sum.evaluate(&[length]).unwrap().into();
            assert!(
                (bounds.low..=bounds.high).contains(&value),
                "{sum} at {length}"
            );
        }
    }
}

#[test]
fn the_two_parts_of_a_roll_add_up_to_the_whole() {
    let length = symbol(0, 0, None).over(4);
    for cut in [length.least(&3.into()), (&length - 3).greatest(&Dim::ZERO)] {
        assert_eq!((&length - &cut).greatest(&Dim::ZERO) + cut, length);
    }
}

#[test]
fn a_maximum_and_a_minimum_cancel_only_where_they_turn_together() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..2000 {
        let values = [rng.i64(0..20), rng.i64(2..=9)];
        let [(a, x), (b, y), (c, z)] = [(); 3].map(|()| random(&mut rng, &values, 1));
        let (slip, [p, q]) = (rng.i64(0..2), [(); 2].map(|()| rng.i64(1..3)));
        let sum = a.greatest(&b) * p + (&a + &c + slip).least(&(&b + &c)) * q;
        let expected = x.max(y) * p + (x + z + slip).min(y + z) * q;
        assert_eq!(sum.evaluate(&values), Some(expected), "{sum} at {values:?}");
    }
    let length = symbol(0, 0, None);
    assert_eq!(
        (&length - 3).greatest(&Dim::ZERO) + length.least(&3.into()),
        length
    );
}

#[test]
fn windows_of_a_padded_image_divide_out() {
    let [batch, height, width] = [0, 1, 2].map(|index| symbol(index, 0, None));
    let [down, across] = [height, width].map(|length| {
        let halved = length.over(4) - length.over(8);
        let pad = halved.over_rounding_up(7) * 7 - &halved;
        assert_eq!(pad.greatest(&Dim::ZERO), pad);
        (halved + pad).over(7) + 1
    });
    let windows = down * across;
    assert_eq!((&batch * &windows * 49).over(windows * 7), batch * 7);
}
