//! `tightfit run`.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use clap::Args;
use tightfit::{Error, ErrorKind, Model, Outputs, Result, Tensor};

use crate::{
    data_sets, flags::ModelFlags, inputs, print, provider::ProviderFlags, stream,
    summary::summarise,
};

const DIGITS_MODEL: &[u8] = include_bytes!("digits/model.onnx");
const DIGITS_SAMPLE: &[u8] = include_bytes!("digits/sample.npy");
const DIGITS_SIDE: usize = 8;

#[derive(Args)]
pub struct Run {
    /// An .onnx or .tflite model, or a .fit image [default: the built-in digit classifier]
    model: Option<PathBuf>,

    /// Read an input from a .npy or .pb file, or several from an .npz or safetensors file; those, and a model's only input, need no NAME=
    #[arg(short, long = "input", value_name = "NAME=FILE")]
    input: Vec<OsString>,

    /// Read input_K.pb or input_K.npy from this folder, or the tensors of an .npz or safetensors file, for each input that -i does not give
    #[arg(long, value_name = "DIR|FILE")]
    inputs: Option<PathBuf>,

    /// Write output_K.npy into this folder, instead of printing a summary
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,

    /// Take inputs with an extra first axis of steps, carry state from each to the next, and stack the outputs
    #[arg(long, requires = "model")]
    stream: bool,

    #[command(flatten)]
    provider: ProviderFlags,

    #[command(flatten)]
    flags: ModelFlags,
}

impl Run {
    pub fn execute(&self) -> Result<()> {
        let mut flags = self.flags.clone();
        let provider = self.provider.open(&mut flags)?;
        let model = match &self.model {
            Some(path) => flags.load(path)?,
            None => Model::compile_bytes(DIGITS_MODEL, &flags.compile_options()?)?,
        };
        let mut inputs = inputs::read(&model, &self.input, self.inputs.as_deref())?;
        let shows_sample = self.model.is_none() && inputs.is_empty();
        if shows_sample {
            inputs.push(("image".to_owned(), Tensor::from_file_bytes(DIGITS_SAMPLE)?));
        }
        if let Some(port) = model
            .inputs()
            .filter(|port| !data_sets::is_carried(&model, port.name()))
            .find(|port| inputs.iter().all(|(name, _)| name != port.name()))
        {
            let name = port.name();
            let message = format!(
                "input `{name}`, {port}, is missing; give it with -i {name}=FILE or --inputs DIR"
            );
            return Err(Error::new(ErrorKind::Input, message));
        }

        let mut session = provider.configure(flags.session(&model)).build()?;
        if self.stream {
            let stacked = stream::run(&mut session, &inputs)?;
            return self.report(
                model
                    .outputs()
                    .map(|port| port.name())
                    .zip(stacked)
                    .collect(),
            );
        }
        let outputs = session.run(&data_sets::borrow(&inputs))?;
        if shows_sample && self.output_dir.is_none() {
            return show_sample(&model, &inputs[0].1, &outputs);
        }
        let named = model.outputs().map(|port| {
            let name = port.name();
            Ok((name, outputs.get(name).or_else(|_| outputs.copy(name))?))
        });
        self.report(named.collect::<Result<_>>()?)
    }

    fn report(&self, outputs: Vec<(&str, Tensor<'_>)>) -> Result<()> {
        match &self.output_dir {
            Some(folder) => save(&outputs, folder),
            None => outputs
                .iter()
                .try_for_each(|(name, tensor)| print(summarise(name, tensor))),
        }
    }
}

fn save(outputs: &[(&str, Tensor<'_>)], folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).map_err(|cause| Error::file("create", folder, &cause))?;
    let path = |index| folder.join(format!("output_{index}.npy"));
    let paths: Vec<_> = (0..outputs.len()).map(path).collect();
    let pairs = paths.iter().zip(outputs);
    let files: Vec<_> = pairs.map(|(path, (_, tensor))| (&**path, tensor)).collect();
    Tensor::save_together(&files)
}

fn show_sample(model: &Model, image: &Tensor<'_>, outputs: &Outputs<'_>) -> Result<()> {
    print("The built-in classifier reads this handwritten digit:\n\n")?;
    for row in image.as_slice::<f32>()?.chunks(DIGITS_SIDE) {
        let shade = |&ink: &f32| ["  ", "..", "++", "##"][((ink * 4.0) as usize).min(3)];
        print(format_args!(
            "    {}\n",
            row.iter().map(shade).collect::<String>().trim_end()
        ))?;
    }
    let probabilities = outputs.get("probabilities")?;
    let ranked = probabilities.as_slice::<f32>()?.iter().enumerate();
    if let Some((digit, probability)) = ranked.max_by(|a, b| a.1.total_cmp(b.1)) {
        print(format_args!(
            "\nPrediction: {digit} (probability {probability:.2})\n\n"
        ))?;
    }
    let batch: Vec<_> = model.symbols().map(|symbol| (symbol.name, 1)).collect();
    print(model.bill(&batch, model.workers())?)
}
