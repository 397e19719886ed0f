//! A maximum and a minimum that turn at the same place add up to something plain.
//!
//! So `max(n - 3, 0) + min(n, 3)`, the lengths of the two parts of a roll, is `n`.

use super::{Atom, Dim, Terms, add_term};

/// Every pair of terms is tried.
const MOST_TERMS: usize = 16;

/// The same sum without one such pair, if it has any.
pub(super) fn cancelled(terms: &Terms) -> Option<Terms> {
    (terms.len() <= MOST_TERMS).then_some(())?;
    terms.iter().find_map(|(greatest, &times)| {
        let [Atom::Greatest(a, b)] = &greatest[..] else {
            return None;
        };
        let mut others = terms.iter().filter(|&(_, &other)| other == times);
        others.find_map(|(least, _)| {
            let [Atom::Least(c, d)] = &least[..] else {
                return None;
            };
            let plain = [(c, d), (d, c)].into_iter().find_map(|(c, d)| {
                let plain = sum(a, d)?;
                (plain == sum(b, c)?).then_some(plain)
            })?;
            let mut rest = terms.clone();
            rest.retain(|atoms, _| atoms != greatest && atoms != least);
            for (atoms, coefficient) in plain {
                add_term(&mut rest, atoms, coefficient.checked_mul(times)?)?;
            }
            Some(rest)
        })
    })
}

/// Without simplifying, which would come back here.
fn sum(first: &Dim, second: &Dim) -> Option<Terms> {
    let mut terms = first.terms()?;
    for (atoms, coefficient) in second.terms()? {
        add_term(&mut terms, atoms, coefficient)?;
    }
    terms.retain(|_, coefficient| *coefficient != 0);
    Some(terms)
}
