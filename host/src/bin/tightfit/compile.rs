//! `tightfit compile`.

use std::{
    fs,
    path::{self, Path, PathBuf},
};

use clap::Args;
use tightfit::{Error, Model, Result, internal::protect};

use crate::{flags::ModelFlags, usage};

#[derive(Args)]
pub struct Compile {
    /// One or more .onnx or .tflite models
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<PathBuf>,

    /// The image to write, or a folder in which to write MODEL.fit for each
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    /// Write the weights of all the models into this one file, equal tensors once
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,

    #[command(flatten)]
    flags: ModelFlags,
}

impl Compile {
    pub fn execute(&self) -> Result<()> {
        if self.flags.weight_window.is_some() && self.weights.is_none() {
            return Err(usage(
                "--weight-window is for weights in a file of their own; name that with --weights",
            ));
        }
        let names_folder = self
            .output
            .as_os_str()
            .to_string_lossy()
            .ends_with(path::is_separator);
        let into_folder = self.models.len() > 1 || names_folder || self.output.is_dir();
        let images = if into_folder {
            self.images_in_folder()
        } else {
            vec![self.output.clone()]
        };
        let models: Vec<_> = self.models.iter().map(PathBuf::as_path).collect();
        protect(
            &models,
            images.iter().chain(&self.weights).map(PathBuf::as_path),
        )?;
        if into_folder {
            fs::create_dir_all(&self.output)
                .map_err(|cause| Error::file("create", &self.output, &cause))?;
        }
        let options = self.flags.compile_options()?;
        let pairs: Vec<_> = self
            .models
            .iter()
            .zip(&images)
            .map(|(model, image)| (&**model, &**image))
            .collect();
        match &self.weights {
            Some(weights) => Model::compile_sharing_weights(&pairs, weights, &options),
            None => Model::compile_each(&pairs, &options),
        }
    }

    /// Each is named after its model, or after the model's folder if another has the same name.
    fn images_in_folder(&self) -> Vec<PathBuf> {
        let image = |model: &PathBuf| {
            let namesakes = self
                .models
                .iter()
                .filter(|other| other.file_stem() == model.file_stem());
            let whole = path::absolute(model).unwrap_or_default();
            let folder = whole
                .parent()
                .and_then(Path::file_name)
                .filter(|_| namesakes.count() > 1);
            self.output
                .join(folder.or(model.file_stem()).unwrap_or_default())
                .with_added_extension("fit")
        };
        self.models.iter().map(image).collect()
    }
}
