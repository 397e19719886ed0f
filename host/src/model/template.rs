//! Source models whose structure is decided by the values of some inputs.
//!
//! Those inputs become constants when the model is run. A model is compiled for one set of their
//! values and keeps no other, so memory does not grow with the number of sets seen. The same goes
//! for input shapes that choose between branches of different ranks.

use std::sync::Arc;

use tightfit_core::{Dimension, LazyTensor};

use super::{Model, Parts};
use crate::{
    CompileOptions, Error, Result,
    compiler::{Scheduled, Source},
    error::{ensure, error},
    options::Pinned,
};

pub(super) struct Template {
    source: Arc<Source>,
    /// With the values that the image was compiled for. Without any, the image only lists the ports.
    options: CompileOptions,
    /// Why it cannot be compiled without those values, if that is so.
    refusal: Option<Error>,
    /// Whether other input shapes may call for another image.
    has_guessed: bool,
}

impl Parts {
    pub(super) fn compile_or_defer(source: Source, options: &CompileOptions) -> Result<Self> {
        // Slots in the arena and carried outputs would move whenever the model was compiled again.
        let holds_places = options.io_in_arena || !options.carried.is_empty();
        let refusal = match Scheduled::new(&source, options) {
            Ok(scheduled) if scheduled.has_guessed() && !holds_places => {
                return Self::instance(scheduled, &Arc::new(source), options.clone(), None);
            }
            Ok(scheduled) => return Self::compile(scheduled),
            Err(refusal) => refusal,
        };
        let (Source::Onnx(onnx), false) = (&source, refusal.deciding.is_empty() || holds_places)
        else {
            return Err(refusal);
        };
        let unbudgeted = CompileOptions {
            budget: None,
            regions: Vec::new(),
            ..options.clone()
        };
        let Ok(interface) = Scheduled::interface(onnx, &unbudgeted).and_then(Self::compile) else {
            return Err(refusal);
        };
        let template = Template {
            source: Arc::new(source),
            options: options.clone(),
            refusal: Some(refusal),
            has_guessed: false,
        };
        Ok(Self {
            template: Some(template),
            ..interface
        })
    }

    /// One of the images of a source that has several.
    fn instance(
        scheduled: Scheduled,
        source: &Arc<Source>,
        options: CompileOptions,
        refusal: Option<Error>,
    ) -> Result<Self> {
        let template = Template {
            source: source.clone(),
            options,
            refusal,
            has_guessed: scheduled.has_guessed(),
        };
        Ok(Self {
            sources: source.file_ids(),
            template: Some(template),
            ..Self::compile(scheduled)?
        })
    }
}

impl Model {
    pub(crate) fn is_template(&self) -> bool {
        self.refusal().is_some()
    }

    fn refusal(&self) -> Option<(&Template, &Error)> {
        let template = self.0.template.as_ref()?;
        Some((template, template.refusal.as_ref()?))
    }

    pub(super) fn require_settled_structure(&self) -> Result<()> {
        self.refusal().map_or(Ok(()), |(_, why)| Err(why.clone()))
    }

    pub(super) fn require_compiled(&self) -> Result<()> {
        match self.refusal() {
            Some((template, why)) if template.options.pinned.is_empty() => Err(why.clone()),
            _ => Ok(()),
        }
    }

    /// Another model to try, now that `inputs` have broken a condition of this one.
    pub(crate) fn for_shapes(&self, inputs: &[LazyTensor<'_>]) -> Result<Option<Self>> {
        let Some(template) = self.0.template.as_ref().filter(|it| it.has_guessed) else {
            return Ok(None);
        };
        let mut options = template.options.clone();
        for (port, input) in self.inputs().zip(inputs) {
            for (dimension, &length) in port.shape().zip(input.shape()) {
                if let Dimension::Symbol(symbol) = dimension {
                    options.witness.insert(symbol.name.to_owned(), length);
                }
            }
        }
        if options == template.options {
            return Ok(None);
        }
        let scheduled = Scheduled::new(&template.source, &options)?;
        let parts = Parts::instance(
            scheduled,
            &template.source,
            options,
            template.refusal.clone(),
        );
        Ok(Some(Self(Arc::new(parts?))))
    }

    /// The model to run on `inputs`, unless it is this one. Finding that out allocates nothing.
    pub(crate) fn for_inputs(&self, inputs: &[LazyTensor<'_>]) -> Result<Option<Self>> {
        let Some((template, refusal)) = self.refusal() else {
            return Ok(None);
        };
        let value_of = |name: &str| {
            let (port, input) = self
                .inputs()
                .zip(inputs)
                .find(|(port, _)| port.name() == name)?;
            Some((port, input, input.bytes()?))
        };
        let is_unchanged = |(name, pinned): (&String, &Pinned)| {
            value_of(name).is_some_and(|(_, input, bytes)| {
                (input.shape(), bytes) == (&pinned.shape, &pinned.bytes)
            })
        };
        let mut options = match &template.options {
            last if !last.pinned.is_empty() && last.pinned.iter().all(is_unchanged) => {
                return Ok(None);
            }
            last => last.clone(),
        };
        // Each attempt finds the inputs that decide one more node.
        let mut deciding = refusal.deciding.clone();
        deciding.extend(std::mem::take(&mut options.pinned).into_keys());
        let scheduled = loop {
            for name in std::mem::take(&mut deciding) {
                let (port, input, bytes) = value_of(&name).ok_or_else(|| {
                    error!(
                        Input,
                        "input `{name}` decides the model's structure; give it in the host's memory"
                    )
                })?;
                let (dtype, count) = (input.dtype(), bytes.len() / input.dtype().size());
                ensure!(
                    dtype == port.dtype(),
                    Input,
                    "input `{name}` is {dtype}; the model takes {port}, so convert its elements to {}",
                    port.dtype()
                );
                ensure!(
                    count <= Pinned::MOST_ELEMENTS,
                    Unsupported,
                    "input `{name}` decides the model's structure and has {count} elements; at most {} are supported",
                    Pinned::MOST_ELEMENTS
                );
                options.pinned.insert(
                    name,
                    Pinned {
                        shape: input.shape().to_vec(),
                        bytes: bytes.to_vec(),
                    },
                );
            }
            match Scheduled::new(&template.source, &options) {
                Ok(scheduled) => break scheduled,
                Err(cause) if cause.deciding.is_empty() => return Err(blame(cause, &options)),
                Err(cause) => deciding = cause.deciding,
            }
        };
        let parts = Parts::instance(scheduled, &template.source, options, Some(refusal.clone()));
        Ok(Some(Self(Arc::new(parts?))))
    }
}

fn blame(cause: Error, options: &CompileOptions) -> Error {
    let names: Vec<_> = options.pinned.keys().map(String::as_str).collect();
    cause.within(format_args!(
        "with the values given for `{}`",
        names.join("`, `")
    ))
}
