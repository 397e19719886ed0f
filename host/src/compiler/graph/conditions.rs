//! What must hold of shapes and types: refused at once where it cannot, and else checked by each run.

use tightfit_core::{DType, MAX_RANK};

use super::{Graph, Value};
use crate::{
    Result,
    compiler::{
        dim::{Dim, MAX_ATOMS, show},
        limits::MOST_TENSOR_BYTES,
    },
    error::ensure,
};

fn require_representable(size: &Dim) -> Result<()> {
    ensure!(
        *size != Dim::Unrepresentable,
        Unsupported,
        "one of its sizes is too large for 64 bits, or has a formula with more symbols and operations \
         than the limit of {MAX_ATOMS}; fix some of the dimensions, or raise their lower bounds"
    );
    Ok(())
}

impl Graph {
    pub(super) fn check_shape(&mut self, dtype: DType, shape: &[Dim]) -> Result<()> {
        let rank = shape.len();
        ensure!(
            rank <= MAX_RANK,
            Unsupported,
            "it needs {rank} axes, and the limit is {MAX_RANK}; merge some in the model"
        );
        let filled = shape.iter().filter(|dim| !dim.is(0));
        let bytes = filled.product::<Dim>() * dtype.size() as i64;
        let is_fixed = shape.iter().all(|dim| dim.known().is_some());
        if !is_fixed {
            require_representable(&bytes)?;
        }
        ensure!(
            bytes != Dim::Unrepresentable
                && bytes.known().is_none_or(|bytes| bytes <= MOST_TENSOR_BYTES),
            Unsupported,
            "shape {} is too large, over the limit of {MOST_TENSOR_BYTES} bytes for a tensor",
            show(shape)
        );
        for dim in shape {
            self.require_at_most(&Dim::ZERO, dim, || {
                format!("shape {} has no negative length", show(shape))
            })?;
        }
        Ok(())
    }

    /// Fails now if `size` cannot be zero, and otherwise has each run check that it is.
    pub(crate) fn require_zero(&mut self, size: Dim, claim: impl FnOnce() -> String) -> Result<()> {
        if size.is(0) || self.conditions_seen.contains(&size) {
            return Ok(());
        }
        require_representable(&size)?;
        let (bounds, claim) = (size.bounds(), claim());
        ensure!(
            (bounds.low..=bounds.high).contains(&0),
            Invalid,
            "it requires that {claim}"
        );
        let requirement = format!("`{}` requires that {claim}", self.current_name);
        if self.flow.defers(&size) {
            self.flow.require(size, requirement);
        } else {
            self.conditions_seen.insert(size.clone());
            self.conditions.push((size, requirement));
        }
        Ok(())
    }

    pub(crate) fn require_at_most(
        &mut self,
        small: &Dim,
        large: &Dim,
        claim: impl FnOnce() -> String,
    ) -> Result<()> {
        if small.is_at_most(large) {
            return Ok(());
        }
        self.require_zero((small - large).greatest(&Dim::ZERO), claim)
    }

    pub(crate) fn require_type(&self, value: Value, dtype: DType) -> Result<()> {
        let found = self[value].dtype;
        ensure!(
            found == dtype,
            Unsupported,
            "it is given {found}, and only {dtype} is supported"
        );
        Ok(())
    }
}
