//! `tightfit plan`.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::{Value, json};
use tightfit::{
    Bill, Model, Placement, Port, Result, Target,
    cuda::DeviceBill,
    internal::{ArenaMap, is_image, printable, protect},
};

use crate::{
    flags::{ModelFlags, refuse_repeats},
    page, print, usage,
};

#[derive(Args)]
pub struct Plan {
    /// An .onnx or .tflite model, or a .fit image
    model: PathBuf,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Also write a page that draws each buffer over time and address
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    #[command(flatten)]
    flags: ModelFlags,
}

impl Plan {
    pub fn execute(&self) -> Result<()> {
        // An image's dimensions cannot be fixed any more, but it can be billed at given lengths.
        refuse_repeats(self.flags.dims.iter().map(|(name, _)| name))?;
        let mut flags = self.flags.clone();
        let asked = if is_image(&self.model)? {
            std::mem::take(&mut flags.dims)
        } else {
            Vec::new()
        };
        if let Some((name, _)) = asked
            .iter()
            .find(|(_, lengths)| lengths.start() != lengths.end())
        {
            return Err(usage(format_args!(
                "an image's bounds are settled; give `{name}` one length"
            )));
        }
        let lengths: Vec<_> = asked
            .iter()
            .map(|(name, lengths)| (name.as_str(), *lengths.end()))
            .collect();
        let model = flags.load(&self.model)?;
        let bill = model.bill(&lengths, flags.threads.unwrap_or(model.workers()))?;
        if flags.lanes.is_some_and(|lanes| lanes != bill.lanes) {
            return Err(usage(format_args!(
                "the image is planned for {} lanes; compile it for another count",
                bill.lanes.get()
            )));
        }
        let placement = flags.placement().unwrap_or(model.placement());
        if let Some(path) = &self.html {
            self.write_page(path, &model, &bill, placement)?;
        }
        if self.json {
            return print(format_args!("{:#}\n", to_json(&model, &bill, placement)));
        }
        let ports = model
            .inputs()
            .map(|port| ("input", port))
            .chain(model.outputs().map(|port| ("output", port)));
        for (role, port) in ports {
            let place = match carried_to(&model, &port).filter(|_| role == "output") {
                Some(input) => format!(", carried to {input}"),
                None if port.is_in_arena() => ", in the arena".to_owned(),
                None => String::new(),
            };
            let scale = port
                .quantisation()
                .map(|it| format!(", scale {}, zero point {}", it.scale, it.zero_point));
            let scale = scale.unwrap_or_default();
            print(printable(&format!("{role:7}{}: {port}{scale}{place}", port.name())) + "\n")?;
        }
        print(format_args!("\n{bill}"))?;
        if bill.dimensions.iter().any(|used| used.is_assumed) {
            print("Set a length with --dim NAME=N.\n")?;
        }
        if placement != Placement::Planned {
            print(
                "\nActivations will be allocated one by one, so a run may need more than this.\n",
            )?;
        }
        Ok(())
    }

    fn write_page(
        &self,
        path: &Path,
        model: &Model,
        bill: &Bill,
        placement: Placement,
    ) -> Result<()> {
        protect(&[&self.model], self.html.as_deref())?;
        let report = json!({
            "model": self.title(),
            "version": env!("CARGO_PKG_VERSION"),
            "bill": to_json(model, bill, placement),
            "map": ArenaMap::of(model, bill)?,
            "offers": self.offers(model)?,
        });
        page::write(path, &report, bill)
    }

    /// Many a model is called `model.onnx`, so its folder is named; the rest of its path is private.
    fn title(&self) -> String {
        let folder = self.model.parent().and_then(Path::file_name);
        let name =
            Path::new(folder.unwrap_or_default()).join(self.model.file_name().unwrap_or_default());
        name.display().to_string()
    }

    /// The budgets that the model can meet, or why there are none.
    fn offers(&self, model: &Model) -> Result<Value> {
        if is_image(&self.model)? {
            return Ok(json!({ "absent": "image" }));
        }
        if model.target() == Target::Cuda {
            return Ok(json!({ "absent": "gpu" }));
        }
        if let Some(symbol) = model.symbols().find(|symbol| symbol.high.is_none()) {
            return Ok(json!({ "absent": "unbounded", "dimension": symbol.name }));
        }
        if model.placement() != Placement::Planned {
            return Ok(json!({ "absent": "unplanned" }));
        }
        let flags = ModelFlags {
            threads: Some(model.workers()),
            ..self.flags.clone()
        };
        let offers = Model::offers(&self.model, &flags.compile_options()?)?.into_iter();
        let offers = offers.map(|it| json!({ "ram_bytes": it.ram_bytes, "slowdown": it.slowdown }));
        Ok(json!({ "list": offers.collect::<Vec<_>>() }))
    }
}

fn carried_to<'m>(model: &'m Model, output: &Port<'_>) -> Option<&'m str> {
    let mut carried = model.carried();
    carried.find_map(|(from, to)| (from.name() == output.name()).then(|| to.name()))
}

fn to_json(model: &Model, bill: &Bill, placement: Placement) -> Value {
    let port = |port: Port<'_>| {
        let shape = port.shape().map(|dimension| match dimension {
            tightfit::Dimension::Fixed(length) => json!(length),
            tightfit::Dimension::Symbol(symbol) => json!(symbol.name),
            _ => Value::Null,
        });
        let shape: Vec<_> = shape.collect();
        let quantisation = port.quantisation();
        json!({
            "name": port.name(),
            "type": port.dtype().to_string(),
            "shape": shape,
            "in_arena": port.is_in_arena(),
            "quantisation": quantisation.map(|it| json!({ "scale": it.scale, "zero_point": it.zero_point })),
        })
    };
    let dimensions = bill.dimensions.iter();
    let dimensions = dimensions.map(
        |used| json!({ "name": used.name, "length": used.length, "assumed": used.is_assumed }),
    );
    let peak = bill.peak.as_ref().map(|peak| {
        let tensors: Vec<_> = peak
            .tensors
            .iter()
            .map(|tensor| json!({ "name": tensor.name, "bytes": tensor.bytes }))
            .collect();
        json!({ "step": peak.step, "name": peak.name, "kind": peak.kind, "tensors": tensors })
    });
    let carried = model.carried().zip(model.image().carried());
    let carried = carried.map(|((output, input), record)| {
        json!({ "output": output.name(), "input": input.name(), "in_place": record.growing_axis.is_some() })
    });
    json!({
        "ram_bytes": bill.ram_bytes,
        "arena_bytes": bill.arena_bytes,
        "lower_bound_bytes": bill.lower_bound_bytes,
        "scratch_bytes": bill.scratch_bytes,
        "weight_bytes": bill.weight_bytes,
        "input_bytes": bill.input_bytes,
        "output_bytes": bill.output_bytes,
        "table_bytes": bill.table_bytes,
        "window_bytes": bill.window_bytes,
        "region_bytes": bill.region_bytes,
        "state_bytes": bill.state_bytes,
        "target": model.target().to_string(),
        "workers": bill.workers.get(),
        "lanes": bill.lanes.get(),
        "steps": bill.steps,
        "planned": placement == Placement::Planned,
        "dimensions": dimensions.collect::<Vec<_>>(),
        "inputs": model.inputs().map(port).collect::<Vec<_>>(),
        "outputs": model.outputs().map(port).collect::<Vec<_>>(),
        "carried": carried.collect::<Vec<_>>(),
        "peak": peak,
        "device": bill.device.as_ref().map(device_json),
    })
}

fn device_json(bill: &DeviceBill) -> Value {
    let steps = bill.cpu_steps.iter();
    let steps = steps.map(|it| json!({ "step": it.step, "name": it.name, "kind": it.kind }));
    json!({
        "total_bytes": bill.total_bytes,
        "rounded_bytes": bill.rounded_bytes(),
        "resident_bytes": bill.resident_bytes,
        "session_bytes": bill.session_bytes,
        "scratch_bytes": bill.scratch_bytes,
        "window_bytes": bill.window_bytes,
        "streamed_bytes": bill.streamed_bytes,
        "copied_bytes": bill.copied_bytes,
        "cpu_steps": steps.collect::<Vec<_>>(),
    })
}
