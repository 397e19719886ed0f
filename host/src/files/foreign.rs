//! Tells a file that cannot be read what it is instead.

use crate::{Error, Result, error::error};

/// Enough to get past a page's byte-order mark, blank lines and comments, or an archive's first name.
const HEAD_BYTES: usize = 512;

const EXPORT: &str = "export the model to ONNX or TFLite";

/// Refuses what a download leaves in place of the file that was wanted. Raw weights have no header
/// of their own, so for them this is the only check.
pub(crate) fn refuse_failed_download(file: &[u8]) -> Result<()> {
    let head = head(file);
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head);
    let text = text.trim_ascii_start().to_ascii_lowercase();
    let is_markup = ["<!doctype html", "<html", "<?xml"]
        .iter()
        .any(|opening| text.starts_with(opening.as_bytes()))
        || (text.starts_with(b"<!--") && contains(&text, "<html"));
    if head.starts_with(b"version https://git-lfs.") {
        Err(error!(
            Invalid,
            "it is a Git LFS pointer, and not the file that it stands for; fetch that with `git lfs pull`"
        ))
    } else if is_markup {
        Err(error!(
            Invalid,
            "it is an HTML or XML page, as a failed download leaves; download the raw file, and sign in if it is private"
        ))
    } else {
        Ok(())
    }
}

/// The error for a file that is not the `wanted` kind: what it is, if that can be told.
pub(crate) fn unreadable(file: &[u8], wanted: &str) -> Error {
    if file.is_empty() {
        return error!(Invalid, "the file is empty; download or export it again");
    }
    match (refuse_failed_download(file), recognise(head(file))) {
        (Err(refusal), _) => refusal,
        (_, Some((kind, remedy))) => error!(Invalid, "it is {kind}, not {wanted}; {remedy}"),
        _ => error!(
            Invalid,
            "it is not {wanted}, or not a whole one; if it was cut off, download or export it again"
        ),
    }
}

/// What a file is, and what to do with it.
fn recognise(head: &[u8]) -> Option<(&'static str, &'static str)> {
    const TORCH: (&str, &str) = (
        "a PyTorch checkpoint",
        "load it in PyTorch, and export a model with torch.onnx.export or a tensor with numpy.save",
    );
    const AS_INPUT: &str = "give it to `tightfit run` with -i";
    Some(match head {
        [b'P', b'K', 3, 4, ..] if contains(head, ".pkl") || contains(head, "/data/") => TORCH,
        [b'P', b'K', 3, 4, ..] if contains(head, ".npy") => ("a NumPy .npz archive", AS_INPUT),
        [b'P', b'K', 3, 4, ..] => ("a zip archive", "unpack it"),
        [b'P', b'K', 5, 6, ..] => (
            "an empty zip or .npz archive",
            "save it again with its contents",
        ),
        // Before it took to zip, torch.save opened with this pickled number.
        [0x80, 2, 0x8a, 0x0a, 0x6c, 0xfc, ..] => TORCH,
        [0x80, 2..=5, ..] => ("a Python pickle, such as a PyTorch checkpoint", EXPORT),
        [b'G', b'G', b'U', b'F', ..] => (
            "a GGUF file",
            "that holds weights and no graph, so get the model's ONNX export",
        ),
        [0x89, b'H', b'D', b'F', ..] => ("an HDF5 file, such as a Keras model", EXPORT),
        [0x89, b'P', b'N', b'G', ..] | [0xff, 0xd8, 0xff, ..] => (
            "a picture",
            "decode it to the shape and range that the model takes, and save that with numpy.save",
        ),
        [0x1f, 0x8b, ..] => ("compressed with gzip", "unpack it"),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => ("a NumPy .npy array", AS_INPUT),
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => (
            "in ONNX Runtime's own .ort format",
            "use the .onnx file that it was made from",
        ),
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => (
            "a safetensors file",
            "that holds named tensors and no graph: give it to `tightfit run` with -i, or get the model's ONNX export",
        ),
        [b'{', b'"' | b'\n' | b'\r' | b' ', ..] => (
            "JSON, such as a configuration or a server's refusal",
            "read it to see which",
        ),
        _ if is_short_text(head) => (
            "a short text, such as a server's refusal",
            "read it to see why",
        ),
        _ => return None,
    })
}

fn is_short_text(head: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    head.len() < HEAD_BYTES && head.contains(&b' ') && head.iter().all(is_plain)
}

fn head(file: &[u8]) -> &[u8] {
    &file[..file.len().min(HEAD_BYTES)]
}

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes
        .windows(text.len())
        .any(|part| part == text.as_bytes())
}
