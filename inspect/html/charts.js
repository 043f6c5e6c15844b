// Each series is { bins, from, to }. Heights are square roots of densities, so that tails show.
function histogram(series, labels) {
  const [width, height] = [160, 54];
  const from = least(series.map((s) => s.from)), to = most(series.map((s) => s.to));
  const heights = series.map((s) => {
    const area = sum(s.bins, (n) => n) * (s.to - s.from) || 1;
    return s.bins.map((n) => Math.sqrt(n / area));
  });
  const peak = most(heights.flat()) || 1;
  const outlines = series.map((s, index) => {
    const x = (bin) => (((s.from + ((s.to - s.from) * bin) / s.bins.length - from) / (to - from)) * width).toFixed(1);
    const steps = heights[index].map((h, bin) => `V${(height * (1 - h / peak)).toFixed(1)}H${x(bin + 1)}`);
    return svg("path", { class: index ? "curve b" : "area", d: `M${x(0)} ${height}${steps.join("")}V${height}` });
  });
  return svg("svg", { viewBox: `0 0 ${width} ${height + 15}`, role: "img" }, outlines,
    svg("line", { class: "grid", x1: 0, x2: width, y1: height, y2: height }),
    svg("text", { y: height + 13 }, labels?.[0] ?? real(from)),
    svg("text", { x: width, y: height + 13, "text-anchor": "end" }, labels?.[1] ?? real(to)));
}

function describe(entry) {
  const series = entry.sides.map((tensor) => tensor.stats).filter((stats) => stats?.deviation > 0).map((stats) => ({
    bins: stats.histogram,
    from: stats.mean - data.reach * stats.deviation,
    to: stats.mean + data.reach * stats.deviation,
  }));
  const stats = entry.shown.stats, change = entry.change;
  return [
    html("b", { class: "name" }, entry.name),
    html("div", {}, `${typesOf(entry)}, [${entry.shown.shape.join(", ")}], ${bytes(entry.shown.bytes)}`),
    stats && html("div", {}, `${real(stats.min)} to ${real(stats.max)}, RMS ${real(stats.rms)}`),
    change && html("div", {}, change.identical ? "identical" : `error ${percent(change.relative_rmse)}`),
    entry.fault && html("div", { class: "bad" }, entry.fault),
    series.length > 0 && histogram(series),
  ].filter(Boolean);
}

const typesOf = (entry) => [...new Set(entry.sides.filter(Boolean).map((tensor) => tensor.type))].join(" → ");

// A way to colour the map: by a number, on a logarithmic scale from its least to its most.
function byMeasure(measure, format, nothing) {
  const values = tensors.map(measure).filter((value) => value > 0);
  const high = most(values), low = Math.max(least(values), high / 1e4);
  return {
    paint(entry) {
      const value = measure(entry);
      if (!(value > 0)) return entry.fault ? "var(--bad)" : null;
      const place = high > low ? (2 * Math.log(Math.max(value, low) / low)) / Math.log(high / low) : 2;
      const [under, over] = place < 1 ? ["low", "middle"] : ["middle", "high"];
      return `color-mix(in srgb, var(--${over}) ${(100 * (place < 1 ? place : place - 1)).toFixed()}%, var(--${under}))`;
    },
    legend: () => [
      values.length > 0 && html("span", {}, format(low), html("i", { class: "ramp" }), format(high)),
      swatch(nothing, { class: "cell same" }),
    ],
  };
}

function mapCard(onPick) {
  const modes = { Type: { paint: (entry) => typeColour(entry.shown.type), legend: typeLegend } };
  if (diff) modes.Error = byMeasure((entry) => entry.change?.relative_rmse, percent, "no difference");
  if (tensors[0].shown.stats) {
    modes.RMS = byMeasure((entry) => entry.shown.stats.rms, real, "zero");
    modes.Outliers = byMeasure((entry) => entry.shown.stats.outliers / entry.shown.values, percent, "none");
  }
  const layers = most(tensors.map((entry) => entry.layer ?? 0)) + 1, step = layers > 40 ? 5 * Math.ceil(layers / 160) : 1;
  const body = html("div");
  const buttons = Object.keys(modes).map((name) => html("button", { onclick: () => draw(name) }, name));
  function draw(name) {
    const cell = (entry, row) => {
      const colour = modes[name].paint(entry);
      const columns = entry.layer === undefined ? "2 / -1" : entry.layer + 2;
      return html("div", {
        class: `cell${entry.fault ? " fault" : colour ? "" : " same"}`,
        style: `grid-row:${row};grid-column:${columns};background:${colour ?? "none"}`,
        onclick: () => onPick(entry.name),
        ...tipped(() => describe(entry)),
      });
    };
    const numbers = Array.from({ length: layers }, (_, layer) => html("div", { class: "number" }, layer % step ? "" : layer));
    const rows = roles.slice(0, MOST_ROLES).map(([role, group], index) => [
      html("div", { class: "name", style: `grid-row:${index + 2};grid-column:1` }, role),
      group.map((entry) => cell(entry, index + 2)),
    ]);
    const style = `grid-template-columns:max-content repeat(${layers}, minmax(6px, 1fr))`;
    body.replaceChildren(
      html("div", { class: "scroll" }, html("div", { class: "map", style }, html("div", { class: "name soft" }, "layer"), numbers, rows)),
      html("div", { class: "legend" }, modes[name].legend(),
        tensors.some((entry) => entry.fault) && swatch("a fault", { class: "cell fault" }), hiddenRoles()));
    for (const button of buttons) button.setAttribute("aria-pressed", button.textContent === name);
  }
  draw(diff ? "Error" : "Type");
  return card("Layers by role", "Point at a tensor for its values, or click to find it in the table.", body, { controls: html("div", {}, buttons) });
}

const MOST_ROLES = 60;
const hiddenRoles = () => roles.length > MOST_ROLES && html("span", {}, `${roles.length - MOST_ROLES} more roles are only in the table`);

function sizeCard() {
  const last = data.models.length - 1, sizeOn = (group, side) => sum(group, (entry) => entry.sides[side]?.bytes ?? 0);
  const largest = most(roles.flatMap(([, group]) => [sizeOn(group, 0), sizeOn(group, last)])) || 1;
  const part = (size, colour) => html("div", { style: `width:${(100 * size) / largest}%;background:${colour}` });
  const rows = [...roles].sort((a, b) => sizeOn(b[1], last) - sizeOn(a[1], last)).slice(0, MOST_ROLES).map(([role, group]) => {
    const own = group.map((entry) => entry.sides[last]).filter(Boolean), size = sizeOn(group, last);
    const parts = [...groupBy(own, (tensor) => tensor.type)].map(([type, some]) => part(sum(some, (t) => t.bytes), typeColour(type)));
    return [
      html("div", { class: "name" }, role),
      html("div", {}, diff && html("div", { class: "bar thin" }, part(sizeOn(group, 0), "var(--plain)")), html("div", { class: "bar" }, parts)),
      html("div", { class: "amount" }, `${bytes(size)}, ${real((8 * size) / (sum(own, (t) => t.values) || 1))} bits`),
    ];
  });
  const body = [html("div", { class: "bars" }, rows), html("div", { class: "legend" }, typeLegend(), hiddenRoles())];
  return card("Size by role", diff ? "B by type, under a thin bar for A." : "By type.", body, { half: true });
}

function histogramCard() {
  const charts = roles.slice(0, MOST_ROLES).map(([role, group]) => {
    const series = data.models.map((_, side) => {
      const all = group.map((entry) => entry.sides[side]?.stats?.histogram).filter(Boolean);
      return { bins: (all[0] ?? [0]).map((_, bin) => sum(all, (bins) => bins[bin])), from: -1, to: 1 };
    });
    return html("div", {}, html("div", { class: "name" }, role), histogram(series, [`−${data.reach}σ`, `+${data.reach}σ`]));
  });
  const legend = diff && html("div", { class: "legend" }, ["a", "b"].map((side) => swatch(side.toUpperCase(), { style: `background:var(--${side})` })));
  const note = "About each tensor's mean, in its own deviations. Heights are square roots.";
  return card("Weights", note, [html("div", { class: "multiples" }, charts), legend], { half: true });
}

function driftCard() {
  const [width, height, left, top] = [1150, 170, 52, 8];
  const points = [{ ...diff.embedding, layer: "embedding" }, ...diff.layers];
  const drifts = [...points.map((point) => point.relative_rms), diff.threshold].filter((value) => value > 0);
  const high = Math.ceil(Math.log10(most([...drifts, 1e-9])) + 0.01);
  const low = Math.max(Math.floor(Math.log10(least([...drifts, 1])) - 0.01), high - 8);
  const x = (index) => left + 10 + ((width - left - 20) * index) / Math.max(points.length - 1, 1);
  const y = (value) => (value === null ? top : top + (height * (high - Math.max(Math.log10(value), low))) / (high - low));
  const decades = Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i)).map((value) => [
    svg("line", { class: "grid", x1: left, x2: width, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, percent(value)),
  ]);
  const dots = points.map((point, index) => {
    const isFirst = point.layer === diff.first_divergent_layer, drift = point.relative_rms;
    const content = () => [html("b", {}, index ? `after layer ${point.layer}` : "after the embedding"),
      html("div", {}, drift === null ? "NaN or infinity" : `drift ${percent(drift)}, cosine ${point.cosine.toFixed(5)}`),
      html("div", {}, `largest value ${real(point.peak_a)} in A, ${real(point.peak_b)} in B`)];
    return [
      svg("circle", { class: isFirst || drift === null ? "dot bad" : "dot", cx: x(index), cy: y(drift), r: isFirst ? 5 : 3, ...tipped(content) }),
      (index - 1) % Math.ceil(points.length / 42) === 0 || !index
        ? svg("text", { x: x(index), y: top + height + 18, "text-anchor": "middle" }, index ? point.layer : "in") : null,
    ];
  });
  const chart = svg("svg", { viewBox: `0 0 ${width} ${height + 30}`, role: "img" }, decades,
    svg("line", { class: "limit", x1: left, x2: width, y1: y(diff.threshold), y2: y(diff.threshold) }),
    svg("polyline", { class: "curve", points: points.map((point, i) => `${x(i)},${y(point.relative_rms)}`).join(" ") }), dots);
  const note = `Relative RMS difference of the residual stream after each layer, on ${diff.tokens} tokens. The dashed line is the threshold; the floor stands for no difference.`;
  return card("Drift", note, chart);
}
