// The budgets that the model can meet, against what each is estimated to cost.

const times = (slowdown) => `${slowdown.toFixed(2)}×`;

function whyNoOffers() {
  switch (offers.absent) {
    case "image":
      return ["An image is planned already, so it has no other budgets. Draw its source model to see them."];
    case "unbounded":
      return ["A budget holds at all lengths, and ", named(offers.dimension), " has no bound. Give one with ", code("--dim"), "."];
    case "unplanned":
      return ["A budget needs planned offsets. Leave out ", code("--no-plan"), " and ", code("--no-arena"), " to see them."];
    case "gpu":
      return ["On a GPU, a budget decides which weights are streamed. Give one with ", code("--budget"), " to see its bill."];
    default:
      return ["The model's tensors are too large to plan within a budget."];
  }
}

function drawOffers(element, width) {
  const [left, right, top, bottom] = [46, width - 14, 24, 150];
  const most = Math.max(1, bill.ram_bytes, offers.list[0].ram_bytes) * 1.06;
  const slowest = 1 + Math.max(0.04, (offers.list.at(-1).slowdown - 1) * 1.1);
  const x = (bytes) => left + (bytes / most) * (right - left);
  const y = (slowdown) => bottom - 6 - ((slowdown - 1) / (slowest - 1)) * (bottom - 6 - top);
  const stairs = offers.list.map((offer) => `V${y(offer.slowdown)}H${x(offer.ram_bytes)}`).join("");
  const dot = (offer) => {
    const kind = offer.ram_bytes === bill.ram_bytes ? "offer present" : "offer";
    const title = svg("title", {}, `${both(offer.ram_bytes)}: about ${times(offer.slowdown)} the time`);
    return svg("circle", { cx: x(offer.ram_bytes), cy: y(offer.slowdown), r: 4.5, class: kind }, title);
  };
  const parts = [
    multiples(0, slowest - 1, decimalStep((slowest - 1) / 4)).map((extra) => [
      line(left, y(1 + extra), right, y(1 + extra), "grid"),
      label(left - 6, y(1 + extra) + 4, times(1 + extra), "end"),
    ]),
    byteTicks(0, most, Math.max(2, width / 80)).map((bytes) => label(x(bytes), bottom + 14, rounded(bytes), "middle")),
    line(x(bill.ram_bytes), top - 6, x(bill.ram_bytes), bottom, "limit"),
    label(Math.min(x(bill.ram_bytes), right - 16), top - 11, "this plan", "middle", "strong"),
    svg("path", { d: `M${right},${y(offers.list[0].slowdown)}${stairs}`, class: "stairs" }),
    offers.list.map(dot),
  ];
  element.replaceChildren(svg("g", {}, parts));
}

function showOffers() {
  const section = byId("offers");
  if (!offers.list?.length) return section.append(html("p", {}, whyNoOffers()));
  const isListed = offers.list.some((offer) => offer.ram_bytes === bill.ram_bytes);
  const rows = [...offers.list, ...(isListed ? [] : [{ ram_bytes: bill.ram_bytes }])].sort((a, b) => b.ram_bytes - a.ram_bytes);
  const row = ({ ram_bytes, slowdown }) => {
    const isPresent = ram_bytes === bill.ram_bytes;
    const cells = [cell(slowdown && code(`--budget ${ram_bytes}`), isPresent && " this plan"), figure(rounded(ram_bytes))];
    return html("tr", { class: isPresent ? "total" : "" }, cells, figure(slowdown ? times(slowdown) : "–"));
  };
  const plot = svg("svg", { height: 170, role: "img", "aria-label": "Estimated time against RAM, as in the table below" });
  section.append(
    plot,
    table(["Flag", "RAM", "Estimated time"], rows.map(row)),
    note(
      "Times are the planner's estimates, not measurements, as multiples of the fastest plan's. ",
      "These are samples: budgets between them can be met too. ",
      !isListed && "This plan is not one of the samples, so it has no estimate. ",
      bill.region_bytes.length > 0 && "They are for RAM in one piece; regions may need more.",
    ),
  );
  drawToFit(plot, (width) => drawOffers(plot, width));
}
