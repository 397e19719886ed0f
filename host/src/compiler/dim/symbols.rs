//! Which symbols a dimension is made of.

use super::{Atom, Dim, Symbol};

impl Dim {
    pub(crate) fn mentions(&self, test: &dyn Fn(&Symbol) -> bool) -> bool {
        let Self::Symbolic(polynomial) = self else {
            return false;
        };
        polynomial.terms.keys().flatten().any(|atom| match atom {
            Atom::Symbol(symbol) => test(symbol),
            Atom::Quotient(a, b) | Atom::Least(a, b) | Atom::Greatest(a, b) => {
                a.mentions(test) || b.mentions(test)
            }
        })
    }

    /// Its largest value, if the input dimensions in it are bounded. A limit that the model alone
    /// sets, as a slice "up to a million" does, says nothing of what runs will need.
    pub(crate) fn worst_case(&self) -> Option<i64> {
        let is_open = self.mentions(&|symbol| symbol.high.is_none() && !symbol.depends_on_data);
        self.bounds().limit().filter(|_| !is_open)
    }

    /// Whether only a run can know it, even given the shapes of the inputs.
    pub(crate) fn depends_on_data(&self) -> bool {
        self.mentions(&|symbol| symbol.depends_on_data)
    }
}
