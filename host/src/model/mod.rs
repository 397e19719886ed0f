//! A compiled model: an image and its weights, shared by all its sessions.

mod overwriting;
mod shared_weights;
mod template;

use std::{fmt, path::Path, sync::Arc};

use bytes::Bytes;
use tightfit_core::{
    Image, Port, Symbol, Target, Workers,
    internal::{
        Header, MAGIC, SEPARATE_WEIGHTS, Section, SettingsRecord, WEIGHT_FILE_MAGIC,
        WeightFileRecord,
    },
};

pub use self::overwriting::protect;
use self::template::Template;
use crate::{
    Bill, Budget, CompileOptions, Error, Placement, Result, SessionBuilder,
    compiler::{Banding, Offer, Scheduled, Source, WeightStore},
    error::{ensure, error},
    files::{Access, FileId, MappedFile, Registry, shared_bytes, write_files},
    headroom,
    tensor::AlignedBytes,
};

/// Models compiled in memory, by the files and options that they came from.
static COMPILED: Registry<(Vec<FileId>, CompileOptions), Parts> = Registry::new();
/// Their weights, by content, since different options often give the same ones.
static PACKED: Registry<[u8; 16], WeightStore> = Registry::new();

/// A model that is ready to run.
///
/// It is immutable, and a clone is another handle on it. Opening a file that is already open, by
/// any path, shares its weights; they are released with the last model or session that uses them.
///
/// If the values of an input decide a source model's structure, as the axes of a reduction do, each
/// session compiles it when it first runs, and again whenever those values change. Until then its
/// outputs are as its file declares them. It cannot be saved, and only the
/// [model of a session](crate::Session::model) that has run has a bill.
#[derive(Clone)]
pub struct Model(Arc<Parts>);

struct Parts {
    header: Header,
    program: Bytes,
    weights: Bytes,
    /// The files that it came from, other than an image.
    sources: Vec<FileId>,
    /// Present if the values of some inputs decide the structure.
    template: Option<Template>,
}

/// Lets [`Bytes`] own what merely holds bytes.
struct Owner<T>(T, fn(&T) -> &[u8]);

impl<T> AsRef<[u8]> for Owner<T> {
    fn as_ref(&self) -> &[u8] {
        self.1(&self.0)
    }
}

impl Model {
    /// Maps a `.fit` image, or compiles an ONNX or TFLite file in memory with the default options.
    /// The kind of file is recognised by its contents.
    ///
    /// A mapped file may be deleted or replaced by rename. It must not be edited or truncated: that
    /// changes the weights, or kills the process with `SIGBUS`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path.as_ref(), &CompileOptions::new())
    }

    /// Like [`open`](Self::open), but reads the file, and any that it names, into private memory.
    /// Nothing that happens to them afterwards affects the model.
    pub fn open_copied(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path.as_ref(), &CompileOptions::new().copy_files(true))
    }

    fn open_with(path: &Path, options: &CompileOptions) -> Result<Self> {
        let file = load(path, options.access)?;
        let model = match starts_as_image(&file) {
            true => Parts::of_image(&shared_bytes(&file), Some((path, options.access)))
                .map(|parts| Self(Arc::new(parts))),
            false => Self::compile_file(file, path, options),
        };
        model.map_err(|cause| cause.within(path.display()))
    }

    /// Compiles an ONNX or TFLite file in memory. Nothing is written to disk.
    pub fn compile(path: impl AsRef<Path>, options: &CompileOptions) -> Result<Self> {
        let path = path.as_ref();
        Self::compile_file(load(path, options.access)?, path, options)
            .map_err(|cause| cause.within(path.display()))
    }

    /// Like [`open`](Self::open), from a copy of `bytes`, for a model that names no other file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if !starts_as_image(bytes) {
            return Self::compile_bytes(bytes, &CompileOptions::new());
        }
        Ok(Self(Arc::new(Parts::of_image(&copy_of(bytes)?, None)?)))
    }

    /// Like [`compile`](Self::compile), for a model that has no external data.
    pub fn compile_bytes(bytes: &[u8], options: &CompileOptions) -> Result<Self> {
        refuse_image(bytes)?;
        let source = Source::decode(copy_of(bytes)?)?;
        Ok(Self(Arc::new(Parts::compile_or_defer(source, options)?)))
    }

    #[doc(hidden)]
    pub fn compile_in_bands(
        bytes: &[u8],
        options: &CompileOptions,
        bandings: &[Banding],
    ) -> Result<Self> {
        refuse_image(bytes)?;
        let mut scheduled = Scheduled::new(&Source::decode(copy_of(bytes)?)?, options)?;
        scheduled.bandings = bandings.to_vec();
        Ok(Self(Arc::new(Parts::compile(scheduled)?)))
    }

    /// Some budgets that the source model at `path` can meet, from the fastest to the smallest.
    /// There are none if a dimension is unbounded.
    #[doc(hidden)]
    pub fn offers(path: &Path, options: &CompileOptions) -> Result<Vec<Offer>> {
        let options = options.clone().budget(Budget::Min);
        Scheduled::new(&Source::open(load(path, options.access)?, path)?, &options)?.offers()
    }

    fn compile_file(file: Arc<MappedFile>, path: &Path, options: &CompileOptions) -> Result<Self> {
        refuse_image(&file)?;
        let source = Source::open(file, path)?;
        let key = (source.file_ids(), options.clone());
        COMPILED
            .get_or_try_insert(key.clone(), || {
                let parts = Parts::compile_or_defer(source, options)?;
                Ok(Parts {
                    sources: key.0,
                    ..parts
                })
            })
            .map(Self)
    }

    /// Writes a `.fit` image that holds its own weights. The file appears whole or not at all.
    ///
    /// A model that shares a weight file takes all of that file with it. It refuses to replace that
    /// file, those that it was compiled from, or any other ONNX or TFLite model.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.require_settled_structure()?;
        self.protect_sources(path.as_ref())?;
        headroom::require(self.0.program.len(), "write the image")?;
        let (mut header, mut program) = (self.0.header, self.0.program.to_vec());
        ensure!(
            self.image()
                .firmware()
                .is_none_or(|record| record.window_bytes == 0),
            Options,
            "an image that holds its own weights has no use for a window; compile it without one, or with a weight file"
        );
        header.features &= !SEPARATE_WEIGHTS;
        header.seal(&mut program);
        write_files([(path.as_ref(), [&program[..], &self.0.weights])])
    }

    /// The inputs, in the model's order.
    pub fn inputs(&self) -> impl Iterator<Item = Port<'_>> {
        self.image().inputs()
    }

    /// The outputs, in the model's order.
    pub fn outputs(&self) -> impl Iterator<Item = Port<'_>> {
        self.image().outputs()
    }

    /// The dimensions whose lengths the inputs decide, by their shapes or by their values.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.image().symbols()
    }

    /// The kind of machine that it was compiled for.
    pub fn target(&self) -> Target {
        self.image().target()
    }

    /// Whether a run depends on its session's earlier runs, back to the last
    /// [`reset`](crate::Session::reset).
    pub fn is_stateful(&self) -> bool {
        self.image().is_stateful() || self.image().counts_runs() || self.carried().next().is_some()
    }

    /// Each [carried](CompileOptions::carry) output, with the input that it becomes.
    pub fn carried(&self) -> impl Iterator<Item = (Port<'_>, Port<'_>)> {
        self.image().carried().filter_map(|carry| {
            let output = self.outputs().nth(carry.output as usize);
            output.zip(self.inputs().nth(carry.input as usize))
        })
    }

    /// The worker count that it was planned for.
    pub fn workers(&self) -> Workers {
        self.image().workers()
    }

    /// Where its sessions keep activations, unless they are told otherwise.
    pub fn placement(&self) -> Placement {
        let placement = self
            .settings()
            .and_then(|settings| Placement::ALL.get(usize::from(settings.placement)));
        placement.copied().unwrap_or_default()
    }

    #[doc(hidden)]
    pub fn settings(&self) -> Option<SettingsRecord> {
        self.image().list(Section::Settings).iter().next()
    }

    /// What one run on `workers` needs. A symbolic dimension that `lengths` leaves out is taken at
    /// its upper bound, or the longest length found to suit the model, or as 1 if it has no bound.
    /// The plan is checked at these lengths too. If all have bounds and `lengths` is empty, the bill
    /// holds for every run. A bounded model's arena is laid out for that worst case at any lengths.
    ///
    /// ```no_run
    /// use tightfit::{Model, Workers};
    ///
    /// let bill = Model::open("model.fit")?.bill(&[("batch", 8)], Workers::new(4))?;
    /// println!("{} bytes of RAM, beside {} of weights", bill.ram_bytes, bill.weight_bytes);
    /// # Ok::<(), tightfit::Error>(())
    /// ```
    pub fn bill(&self, lengths: &[(&str, usize)], workers: Workers) -> Result<Bill> {
        self.require_compiled()?;
        headroom::to_trace(&self.image())?;
        Bill::of(&self.image(), lengths, workers)
    }

    /// Starts setting up a session.
    pub fn session(&self) -> SessionBuilder {
        SessionBuilder::new(self.clone())
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn weights(&self) -> &Bytes {
        &self.0.weights
    }

    #[doc(hidden)]
    pub fn image(&self) -> Image<'_> {
        Image::reopen(self.0.header, &self.0.program, &self.0.weights)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |port: Port<'_>| format!("{}: {port}", port.name());
        let (inputs, outputs): (Vec<_>, Vec<_>) = (
            self.inputs().map(show).collect(),
            self.outputs().map(show).collect(),
        );
        formatter
            .debug_struct("Model")
            .field("inputs", &inputs)
            .field("outputs", &outputs)
            .finish()
    }
}

impl Parts {
    fn of_image(bytes: &Bytes, origin: Option<(&Path, Access)>) -> Result<Self> {
        let image = Image::checked_program(bytes)?;
        let (header, end) = (*image.header(), image.program().len());
        let separate = image
            .list::<WeightFileRecord>(Section::WeightFile)
            .iter()
            .next();
        let (weights, source) = match (
            separate.filter(|_| header.features & SEPARATE_WEIGHTS != 0),
            origin,
        ) {
            (Some(record), Some((path, access))) => {
                let (weights, file) = shared_weights::open(&image, record, path, access)?;
                (weights, Some(file))
            }
            _ => (
                bytes.slice_ref(image.with_own_weights(bytes)?.weights()),
                None,
            ),
        };
        Ok(Self {
            header,
            program: bytes.slice(..end),
            weights,
            sources: source.into_iter().collect(),
            template: None,
        })
    }

    fn compile(scheduled: Scheduled) -> Result<Self> {
        let mut store = WeightStore::with_capacity(scheduled.weight_capacity()?)?;
        let program = scheduled.plan(&mut store, false)?.finish(&store, None)?;
        let (digest, mut own) = (store.digest(), Some(store));
        let shared = PACKED.get_or_try_insert(digest, || {
            own.take()
                .ok_or_else(|| error!(Internal, "weights were taken twice"))
        })?;
        let store = own
            .filter(|own| own.bytes() != shared.bytes())
            .map_or(shared, Arc::new);
        let weights = Bytes::from_owner(Owner(store, |store| store.bytes()));
        Ok(Self {
            header: Header::read(&program)?,
            program: program.into(),
            weights,
            sources: Vec::new(),
            template: None,
        })
    }
}

fn map(path: &Path) -> Result<Arc<MappedFile>> {
    load(path, Access::Map)
}

fn load(path: &Path, access: Access) -> Result<Arc<MappedFile>> {
    MappedFile::open_as(path, access).map_err(|cause| Error::file("open", path, &cause))
}

fn copy_of(bytes: &[u8]) -> Result<Bytes> {
    let mut copy = AlignedBytes::zeroed(bytes.len())?;
    copy.copy_from_slice(bytes);
    Ok(copy.into())
}

fn starts_as_image(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC)
}

/// Whether the file is a compiled image, as opposed to a source model.
pub fn is_image(path: &Path) -> Result<bool> {
    Ok(starts_as_image(&map(path)?))
}

fn refuse_image(bytes: &[u8]) -> Result<()> {
    ensure!(
        !starts_as_image(bytes),
        Options,
        "it is compiled already; compile its source model instead"
    );
    ensure!(
        !bytes.starts_with(&WEIGHT_FILE_MAGIC),
        Invalid,
        "it is a weight file; open an image that refers to it"
    );
    Ok(())
}
