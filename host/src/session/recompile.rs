//! Following the inputs that decide a source model's structure.

use super::{
    Session,
    run::{describe_inputs, emptied},
};
use crate::{Model, Result, Tensor, bill::Timeline};

impl Session {
    /// Moves on to the model that is compiled for these inputs, if the present one is not.
    pub(super) fn follow_structure(&mut self, given: &[(&str, &Tensor<'_>)]) -> Result<()> {
        if !self.model.is_template() {
            return Ok(());
        }
        let mut descriptors = std::mem::take(&mut self.descriptors);
        describe_inputs(&self.inputs, given, &mut descriptors)?;
        let recompiled = self.model.for_inputs(&descriptors)?;
        self.descriptors = emptied(descriptors);
        recompiled.map_or(Ok(()), |model| self.adopt(model))
    }

    /// Likewise after inputs have broken a condition. False if no other model could do better.
    pub(super) fn follow_shapes(&mut self, given: &[(&str, &Tensor<'_>)]) -> Result<bool> {
        let mut descriptors = Vec::new();
        // A run that has used up its inputs' slots cannot be made again, and has no other model.
        if describe_inputs(&self.inputs, given, &mut descriptors).is_err() {
            return Ok(false);
        }
        let recompiled = self.model.for_shapes(&descriptors)?;
        recompiled.map_or(Ok(false), |model| self.adopt(model).map(|()| true))
    }

    fn adopt(&mut self, model: Model) -> Result<()> {
        let image = model.image();
        Self::require_headroom(&image, self.activations.placement)?;
        self.activations = self.activations.renewed(|| Timeline::of(&image));
        self.table = vec![0; image.table_len()];
        self.needs_check = model
            .settings()
            .is_some_and(|settings| settings.needs_check);
        for (state, port) in self.outputs.iter_mut().zip(image.outputs()) {
            state.dtype = port.dtype();
        }
        self.model = model;
        Ok(())
    }
}
