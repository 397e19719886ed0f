//! Symbolic dimensions: polynomials over named symbols, in a normal form, so that two ways of
//! computing one size usually compare equal.

mod division;
mod extremes;
mod interval;
mod relaxed;
mod symbols;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fmt,
    iter::{Product, Sum},
    ops::{Add, Mul, Sub},
    rc::Rc,
};

use tightfit_core::internal::floor_quotient;

use self::interval::Interval;

/// The most atoms in one dimension, nested ones included. It bounds the time that any takes.
pub(super) const MAX_ATOMS: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Dim {
    Known(i64),
    Symbolic(Rc<Polynomial>),
    /// Overflowed or grew too intricate. Arithmetic keeps it, and the graph refuses it.
    Unrepresentable,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Polynomial {
    /// Each product of atoms, sorted, with its coefficient, which is never zero.
    pub terms: Terms,
    bounds: Interval,
    atoms: usize,
}

type Terms = BTreeMap<Vec<Atom>, i64>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Atom {
    Symbol(Rc<Symbol>),
    Quotient(Dim, Dim),
    Least(Dim, Dim),
    Greatest(Dim, Dim),
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Symbol {
    pub index: usize,
    pub name: String,
    /// `i64::MIN` for a measured number that may be anything.
    pub low: i64,
    pub high: Option<i64>,
    /// Whether junctions assign it, and not the shapes of the inputs.
    pub depends_on_data: bool,
}

impl Atom {
    fn bounds(&self) -> Interval {
        match self {
            Self::Symbol(symbol) if symbol.low == i64::MIN => Interval::ANYTHING,
            Self::Symbol(symbol) => Interval::new(symbol.low, symbol.high),
            Self::Quotient(a, b) => a.bounds().over(b.bounds()),
            Self::Least(a, b) => a.bounds().each_end(b.bounds(), i128::min),
            Self::Greatest(a, b) => a.bounds().each_end(b.bounds(), i128::max),
        }
    }

    fn atoms(&self) -> usize {
        match self {
            Self::Symbol(_) => 1,
            Self::Quotient(a, b) | Self::Least(a, b) | Self::Greatest(a, b) => {
                1 + a.atoms() + b.atoms()
            }
        }
    }

    fn evaluate(&self, symbols: &[i64]) -> Option<i64> {
        match self {
            Self::Symbol(symbol) => Some(symbols[symbol.index]),
            Self::Quotient(a, b) => floor_quotient(a.evaluate(symbols)?, b.evaluate(symbols)?),
            Self::Least(a, b) => Some(a.evaluate(symbols)?.min(b.evaluate(symbols)?)),
            Self::Greatest(a, b) => Some(a.evaluate(symbols)?.max(b.evaluate(symbols)?)),
        }
    }
}

impl Dim {
    pub(crate) const ZERO: Self = Self::Known(0);
    pub(crate) const ONE: Self = Self::Known(1);

    pub(crate) fn known(&self) -> Option<i64> {
        match *self {
            Self::Known(value) => Some(value),
            _ => None,
        }
    }

    /// The value, if it is known and can be a length.
    pub(crate) fn length(&self) -> Option<usize> {
        self.known().and_then(|value| value.try_into().ok())
    }

    pub(crate) fn is(&self, value: i64) -> bool {
        self.known() == Some(value)
    }

    pub(crate) fn bounds(&self) -> Interval {
        match self {
            Self::Known(value) => Interval::exactly(*value),
            Self::Symbolic(polynomial) => polynomial.bounds,
            Self::Unrepresentable => Interval::ANYTHING,
        }
    }

    /// `None` on overflow.
    pub(crate) fn evaluate(&self, symbols: &[i64]) -> Option<i64> {
        let Self::Symbolic(polynomial) = self else {
            return self.known();
        };
        polynomial
            .terms
            .iter()
            .try_fold(0i64, |sum, (atoms, &coefficient)| {
                let multiply = |term: i64, atom: &Atom| term.checked_mul(atom.evaluate(symbols)?);
                sum.checked_add(atoms.iter().try_fold(coefficient, multiply)?)
            })
    }

    /// True only if that can be proved for all values of the symbols.
    pub(crate) fn is_at_most(&self, other: &Self) -> bool {
        if self.bounds().high <= other.bounds().low || relaxed::is_natural(&(other - self)) {
            return true;
        }
        match (self.as_atom(), other.as_atom()) {
            (Some(Atom::Least(a, b)), _) => a.is_at_most(other) || b.is_at_most(other),
            (_, Some(Atom::Greatest(a, b))) => self.is_at_most(a) || self.is_at_most(b),
            _ => false,
        }
    }

    pub(crate) fn least(&self, other: &Self) -> Self {
        self.pick(other, false, Atom::Least)
    }

    pub(crate) fn greatest(&self, other: &Self) -> Self {
        self.pick(other, true, Atom::Greatest)
    }

    fn pick(&self, other: &Self, larger: bool, atom: fn(Self, Self) -> Atom) -> Self {
        if [self, other].contains(&&Self::Unrepresentable) {
            return Self::Unrepresentable;
        }
        for (small, large) in [(self, other), (other, self)] {
            if small.is_at_most(large) {
                return if larger { large } else { small }.clone();
            }
        }
        atom(Ord::min(self, other).clone(), Ord::max(self, other).clone()).into()
    }

    /// Divides, rounding down. Where the divisor is zero the result is unspecified.
    pub(crate) fn over(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        let (Some(terms), Some(by)) = (self.terms(), divisor.terms()) else {
            return Self::Unrepresentable;
        };
        match (self.known(), divisor.known()) {
            (Some(a), Some(b)) => floor_quotient(a, b).map_or(Self::Unrepresentable, Self::Known),
            (None, Some(constant @ 1..)) => Self::over_constant(terms, constant),
            _ if *self == divisor => Self::ONE,
            _ => division::exact(terms, &by)
                .map(Self::from_terms)
                .unwrap_or_else(|| Atom::Quotient(self.clone(), divisor).into()),
        }
    }

    /// Divides by a positive constant, rounding up.
    pub(crate) fn over_rounding_up(&self, divisor: i64) -> Self {
        (self + (divisor - 1)).over(divisor)
    }

    /// Takes the whole multiples out of the quotient.
    fn over_constant(terms: Terms, divisor: i64) -> Self {
        let (mut whole, mut rest) = (Terms::new(), Terms::new());
        for (atoms, coefficient) in terms {
            // Half of `-n` is then written with the same quotients as half of `n`.
            let is_negative_half = divisor == 2 && coefficient < 0;
            if atoms.is_empty() || coefficient % divisor == 0 || is_negative_half {
                rest.insert(atoms.clone(), coefficient.rem_euclid(divisor));
                whole.insert(atoms, coefficient.div_euclid(divisor));
            } else {
                rest.insert(atoms, coefficient);
            }
        }
        let offset = rest.get(&Vec::new()).copied().unwrap_or(0);
        let rest = Self::from_terms(rest);
        let fraction = match (&rest - offset).as_atom() {
            // Repeated halving, as down a chain of strided layers, stays one quotient.
            Some(Atom::Quotient(inner, by @ Self::Known(1..))) => {
                (inner + by * offset).over(by * divisor)
            }
            _ => Atom::Quotient(rest, divisor.into()).into(),
        };
        Self::from_terms(whole) + fraction
    }

    fn as_atom(&self) -> Option<&Atom> {
        let Self::Symbolic(polynomial) = self else {
            return None;
        };
        let (atoms, &coefficient) = polynomial.terms.first_key_value()?;
        (polynomial.terms.len() == 1 && atoms.len() == 1 && coefficient == 1).then(|| &atoms[0])
    }

    fn atoms(&self) -> usize {
        match self {
            Self::Known(_) => 0,
            Self::Symbolic(polynomial) => polynomial.atoms,
            Self::Unrepresentable => MAX_ATOMS,
        }
    }

    fn terms(&self) -> Option<Terms> {
        match self {
            Self::Known(0) => Some(Terms::new()),
            Self::Known(value) => Some([(Vec::new(), *value)].into()),
            Self::Symbolic(polynomial) => Some(polynomial.terms.clone()),
            Self::Unrepresentable => None,
        }
    }

    fn from_terms(mut terms: Terms) -> Self {
        terms.retain(|_, coefficient| *coefficient != 0);
        if let Some(plainer) = extremes::cancelled(&terms) {
            return Self::from_terms(plainer);
        }
        let mut bounds = termwise(&terms);
        if let Some(other) = relaxed::bounds(&terms) {
            (bounds.low, bounds.high) = (bounds.low.max(other.low), bounds.high.min(other.high));
        }
        let atoms = terms.keys().flatten().map(Atom::atoms).sum();
        match bounds.limit() {
            _ if atoms > MAX_ATOMS => Self::Unrepresentable,
            Some(value) if bounds.low == bounds.high => Self::Known(value),
            _ => Self::Symbolic(Rc::new(Polynomial {
                terms,
                bounds,
                atoms,
            })),
        }
    }

    fn plus(&self, other: &Self) -> Option<Self> {
        if let (Some(a), Some(b)) = (self.known(), other.known()) {
            return a.checked_add(b).map(Self::Known);
        }
        let mut terms = self.terms()?;
        for (atoms, coefficient) in other.terms()? {
            add_term(&mut terms, atoms, coefficient)?;
        }
        Some(Self::from_terms(terms))
    }

    fn times(&self, other: &Self) -> Option<Self> {
        if let (Some(a), Some(b)) = (self.known(), other.known()) {
            return a.checked_mul(b).map(Self::Known);
        }
        let (left, right, mut terms) = (self.terms()?, other.terms()?, Terms::new());
        (left.len() * right.len() <= MAX_ATOMS).then_some(())?;
        for (a, &first) in &left {
            for (b, &second) in &right {
                let mut atoms = [&a[..], &b[..]].concat();
                atoms.sort_unstable();
                add_term(&mut terms, atoms, first.checked_mul(second)?)?;
            }
        }
        Some(Self::from_terms(terms))
    }

    fn minus(&self, other: &Self) -> Option<Self> {
        self.plus(&other.times(&Self::Known(-1))?)
    }
}

/// The bounds of a sum whose terms have nothing to do with each other.
fn termwise(terms: &Terms) -> Interval {
    let zero = Interval::exactly(0);
    terms.iter().fold(zero, |sum, (atoms, &coefficient)| {
        let factors = atoms.iter().map(Atom::bounds);
        sum.plus(factors.fold(Interval::exactly(coefficient), Interval::times))
    })
}

fn add_term(terms: &mut Terms, atoms: Vec<Atom>, coefficient: i64) -> Option<()> {
    let sum = terms.entry(atoms).or_default();
    *sum = sum.checked_add(coefficient)?;
    Some(())
}

macro_rules! operator {
    ($trait:ident, $method:ident, $checked:ident) => {
        impl<T: Into<Dim>> $trait<T> for &Dim {
            type Output = Dim;

            fn $method(self, other: T) -> Dim {
                self.$checked(&other.into()).unwrap_or(Dim::Unrepresentable)
            }
        }

        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;

            fn $method(self, other: T) -> Dim {
                (&self).$method(other)
            }
        }
    };
}

operator!(Add, add, plus);
operator!(Sub, sub, minus);
operator!(Mul, mul, times);

impl<T: Into<Dim>> Sum<T> for Dim {
    fn sum<I: Iterator<Item = T>>(dims: I) -> Self {
        dims.fold(Self::ZERO, |sum, dim| sum + dim)
    }
}

impl<T: Into<Dim>> Product<T> for Dim {
    fn product<I: Iterator<Item = T>>(dims: I) -> Self {
        dims.fold(Self::ONE, |product, dim| product * dim)
    }
}

impl From<i64> for Dim {
    fn from(value: i64) -> Self {
        Self::Known(value)
    }
}

impl From<&Self> for Dim {
    fn from(dim: &Self) -> Self {
        dim.clone()
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Self {
        Self::from_terms([(vec![atom], 1)].into())
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = match self {
            Self::Known(value) => return write!(formatter, "{value}"),
            Self::Unrepresentable => return formatter.write_str("(too large)"),
            Self::Symbolic(polynomial) => &polynomial.terms,
        };
        let term = |(atoms, &coefficient): (&Vec<Atom>, &i64)| {
            let number = (coefficient != 1 || atoms.is_empty()).then(|| coefficient.to_string());
            let atoms = atoms.iter().map(|atom| match atom {
                Atom::Symbol(symbol) => symbol.name.clone(),
                Atom::Quotient(a, b) => format!("floor(({a}) / ({b}))"),
                Atom::Least(a, b) => format!("min({a}, {b})"),
                Atom::Greatest(a, b) => format!("max({a}, {b})"),
            });
            number
                .into_iter()
                .chain(atoms)
                .collect::<Vec<_>>()
                .join("*")
        };
        let sum = terms.iter().rev().map(term).collect::<Vec<_>>().join(" + ");
        formatter.write_str(&sum.replace("+ -", "- "))
    }
}

/// A shape as `[batch, 3]`.
pub(crate) fn show(shape: &[Dim]) -> String {
    let dims: Vec<_> = shape.iter().map(Dim::to_string).collect();
    format!("[{}]", dims.join(", "))
}
