//! The inputs that `-i` and `--inputs` name.

mod archive;
mod convert;

use std::{
    ffi::{OsStr, OsString},
    io::{self, Write},
    path::Path,
};

use clap_lex::OsStrExt;
use tightfit::{Error, ErrorKind, Model, Result, Tensor, internal::printable};

use self::archive::Archive;
pub use self::convert::conform;
use crate::data_sets::{self, Inputs};

/// `given` are the values of `-i`, and `rest` is a folder or an archive with the other inputs.
pub fn read(model: &Model, given: &[OsString], rest: Option<&Path>) -> Result<Inputs> {
    let (mut inputs, mut archives) = (Inputs::new(), Vec::new());
    let names: Vec<_> = model.inputs().map(|port| port.name()).collect();
    for given in given {
        let (name, file) = split(given, &names)?;
        let (name, tensor) = match (name, Archive::open(file)?, &names[..]) {
            (Some(name), Some(mut archive), _) => (name, archive.named_or_only(name)?),
            (None, Some(archive), _) => {
                archives.push(archive);
                continue;
            }
            (Some(name), None, _) | (None, None, &[name]) => (name, Tensor::load(file)?),
            (None, None, _) => {
                let given = given.display();
                return Err(refusal(format!(
                    "say which input {given} is for, as NAME={given}; the model has {}",
                    listed(&names)
                )));
            }
        };
        inputs.push((name.to_owned(), conform(model, name, tensor)?));
    }
    let rest_is_file = rest.filter(|path| path.is_file());
    if let Some(file) = rest_is_file {
        archives.push(Archive::open(file)?.ok_or_else(|| {
            refusal(
                "--inputs takes a folder, or an .npz or safetensors file; give one tensor with -i",
            )
            .within(file.display())
        })?);
    }
    let singles = inputs.len();
    for mut archive in archives {
        let entries = archive.entries_for(&names)?;
        if let others @ [_, ..] = &archive.others(&entries)[..] {
            note(format_args!(
                "passed over {}, since the model takes only {}",
                listed(others),
                listed(&names)
            ));
        }
        for (name, entry) in entries {
            match inputs.iter().position(|(given, _)| given == name) {
                None => inputs.push((
                    name.to_owned(),
                    conform(model, name, archive.read(&entry)?)?,
                )),
                Some(earlier) if earlier < singles => {}
                Some(_) => {
                    return Err(refusal(format!(
                        "two files hold input `{name}`; choose one with -i {name}=FILE"
                    )));
                }
            }
        }
    }
    if let Some(folder) = rest.filter(|_| rest_is_file.is_none()) {
        data_sets::read_folder(model, folder, &mut inputs)?;
    }
    Ok(inputs)
}

/// Names may hold `=`, so the model's own names decide where the file's begins.
fn split<'a>(given: &'a OsStr, names: &[&'a str]) -> Result<(Option<&'a str>, &'a Path)> {
    let named = names
        .iter()
        .filter_map(|&name| Some((name, given.strip_prefix(name)?.strip_prefix("=")?)));
    match (
        named.max_by_key(|(name, _)| name.len()),
        given.split_once("="),
    ) {
        (Some((name, file)), _) => Ok((Some(name), Path::new(file))),
        (None, Some((name, _))) if !Path::new(given).exists() => Err(refusal(format!(
            "the model has no input `{}`; it has {}",
            name.display(),
            listed(names)
        ))),
        (None, _) => Ok((None, Path::new(given))),
    }
}

fn note(message: impl std::fmt::Display) {
    // A note that nobody can read is no reason to stop.
    let _ = writeln!(io::stderr(), "note: {}", printable(&message.to_string()));
}

fn refusal(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Input, message)
}

fn listed(names: &[impl std::borrow::Borrow<str>]) -> String {
    const MOST_SHOWN: usize = 40;
    match names.len() {
        0 => "none".to_owned(),
        1..=MOST_SHOWN => format!("`{}`", names.join("`, `")),
        count => format!(
            "{} and {} more",
            listed(&names[..MOST_SHOWN]),
            count - MOST_SHOWN
        ),
    }
}
