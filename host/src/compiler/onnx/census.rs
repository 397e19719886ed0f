//! Counts what a protobuf file holds before any of it is decoded.
//!
//! An empty node takes two bytes in the file and a hundred times that once decoded, so the size of a
//! file says little about the memory that decoding it will take.

use prost::encoding::{WireType, decode_key, decode_varint};

use super::proto;
use crate::{
    Result,
    compiler::{
        appetite,
        limits::{MOST_DESCRIPTION_BYTES, check_nodes},
    },
    error::ensure,
};

/// prost decodes no message that lies deeper.
const MOST_DEPTH: usize = 100;

/// What a field with a length holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Kind,
    TensorKind,
    Shape,
    /// One of a list of names or small records.
    Item,
    /// Packed numbers, which may take eight times their bytes.
    Numbers,
}

impl Part {
    fn field(self, tag: u32) -> Option<Self> {
        use Part::*;
        Some(match (self, tag) {
            (Model, 7) | (Attribute, 6 | 11) => Graph,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph, 5) | (Attribute, 5) => Tensor,
            (Graph, 11..=13) => ValueInfo,
            (ValueInfo, 2) => Kind,
            (Kind, 1) => TensorKind,
            (TensorKind, 2) => Shape,
            (Model, 8) | (Function, 4 | 5 | 9) | (Graph, 15) | (Node, 1 | 2) => Item,
            (Attribute, 9) | (Tensor, 13) | (Shape, 1) => Item,
            (Attribute, 8) | (Tensor, 1) => Numbers,
            _ => return None,
        })
    }

    /// Once decoded, without its own parts. `length` is what it takes in the file.
    fn bytes(self, length: usize) -> usize {
        match self {
            Self::Function => size_of::<proto::Function>(),
            Self::Graph => size_of::<proto::Graph>(),
            Self::Node => size_of::<proto::Node>(),
            Self::Attribute => size_of::<proto::Attribute>(),
            Self::Tensor => size_of::<proto::Tensor>(),
            Self::ValueInfo => size_of::<proto::ValueInfo>(),
            Self::Item => size_of::<proto::Entry>().saturating_add(length),
            Self::Numbers => size_of::<i64>().saturating_mul(length),
            Self::Model | Self::Kind | Self::TensorKind | Self::Shape => 0,
        }
    }
}

#[derive(Default)]
struct Census {
    nodes: usize,
    bytes: usize,
    /// Of the elements in the typed fields, which are decoded into lists of numbers.
    element_bytes: usize,
}

/// Refuses a `file` that is over the limits, or for which there is no memory. Damage only ends the
/// count, since decoding stops there too.
pub(super) fn check(file: &[u8], part: Part) -> Result<()> {
    let mut census = Census::default();
    census.count(file, part, 0)?;
    // prost aborts when an allocation fails.
    let bytes = census.bytes.saturating_add(census.element_bytes);
    appetite::to_decode(bytes, census.nodes)
}

impl Census {
    fn count(&mut self, mut message: &[u8], part: Part, depth: usize) -> Result<()> {
        ensure!(
            depth <= MOST_DEPTH,
            Unsupported,
            "its subgraphs are nested over the limit; export it with less control flow"
        );
        while let Some((tag, contents)) = next_field(&mut message) {
            let Some(inner) = part.field(tag) else {
                let bytes = match (part, tag) {
                    (Part::Tensor, 4 | 10) => contents.len(),
                    (Part::Tensor, 5 | 7 | 11) => Part::Numbers.bytes(contents.len()),
                    _ => 0,
                };
                self.element_bytes = self.element_bytes.saturating_add(bytes);
                continue;
            };
            self.nodes += usize::from(inner == Part::Node);
            self.bytes = self.bytes.saturating_add(inner.bytes(contents.len()));
            check_nodes(self.nodes)?;
            ensure!(
                self.bytes <= MOST_DESCRIPTION_BYTES,
                Unsupported,
                "its names, shapes and attributes are over the limit of {MOST_DESCRIPTION_BYTES} bytes; split the model"
            );
            if !matches!(inner, Part::Item | Part::Numbers) {
                self.count(contents, inner, depth + 1)?;
            }
        }
        Ok(())
    }
}

/// The tag and the bytes of the next field; `None` at the end, or at damage.
fn next_field<'a>(message: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let (tag, wire_type) = decode_key(message).ok()?;
    let length = match wire_type {
        WireType::Varint => message.iter().position(|byte| byte & 0x80 == 0)? + 1,
        WireType::ThirtyTwoBit => 4,
        WireType::SixtyFourBit => 8,
        WireType::LengthDelimited => decode_varint(message).ok()?.try_into().ok()?,
        // prost goes on past a group, so the count must too.
        WireType::StartGroup | WireType::EndGroup => 0,
    };
    Some((tag, message.split_off(..length)?))
}
