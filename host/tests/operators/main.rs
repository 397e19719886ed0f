//! ONNX models from bytes to answers, against naive references in `f64`.

mod array;
mod bytes;
mod case;
mod layers;

mod abreast;
mod attention;
mod copies;
mod edges;
mod elementwise;
mod exporters;
mod flow;
mod functions;
mod fusion;
mod heads;
mod importer;
mod indexed;
mod integer_products;
mod lines;
mod microsoft;
mod narrow_weights;
mod pairs;
mod products;
mod random;
mod recurrent;
mod resampling;
mod structure;
mod symbolic;
mod types;
mod volumes;
mod windows;
mod winograd;
