// The data, and small pieces. Text from a file only ever becomes a text node.
// A mark of direction would still reorder what follows it, so it is spelled out.
const spelled = text => text.replace(/\p{Bidi_Control}/gu, mark => "\\u" + mark.charCodeAt(0).toString(16).padStart(4, "0"));
const data = JSON.parse(document.getElementById("data").textContent,
  (_, value) => typeof value === "string" ? spelled(value) : value);
const diff = data.diff;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(3)) if (child || child === 0) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svgSpace = document.getElementById("blank").namespaceURI;
const svg = (tag, attributes = {}, ...children) => fill(document.createElementNS(svgSpace, tag), attributes, children);

function scaled(value, units) {
  const step = Math.min(Math.floor(Math.log10(Math.max(value, 1)) / 3), units.length - 1);
  return step ? (value / 1000 ** step).toFixed(1) + units[step] : value + units[0];
}

const bytes = (value) => scaled(value, [" B", " kB", " MB", " GB", " TB"]);
const count = (value) => scaled(value, ["", " k", " M", " G", " T"]);
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);

function real(value) {
  if (value === null || value === undefined) return "–";
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e5) ? value.toExponential(1) : String(Number(value.toPrecision(3)));
}

const percent = (value) => (value === null || value === undefined ? "–" : `${real(100 * value)}%`);

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return groups;
}

// One entry for each name: `sides` has the tensor of each model, `shown` the later one that exists.
function gatherTensors() {
  const entries = new Map();
  data.models.forEach((model, side) => {
    for (const tensor of model.tensors) {
      const [, layer, role] = /^(?:blk\.(\d{1,3})\.)?(.*?)(?:\.weight)?$/s.exec(tensor.name);
      if (!entries.has(tensor.name)) entries.set(tensor.name, { name: tensor.name, role, layer: layer && +layer, sides: [] });
      const entry = entries.get(tensor.name);
      entry.shown = entry.sides[side] = tensor;
      tensor.values = tensor.shape.reduce((a, b) => a * b, 1);
    }
  });
  for (const change of diff?.tensors ?? []) if (entries.has(change.name)) entries.get(change.name).change = change;
  for (const entry of entries.values()) {
    entry.fault = !diff ? entry.shown.stats?.non_finite && "holds NaN or infinity"
      : entry.change ? entry.change.explanation : `only in ${entry.sides[0] ? "A" : "B"}`;
  }
  return [...entries.values()];
}

const tensors = gatherTensors();

// In the order of the forward pass, whatever that of the file. Unknown roles come just before the head.
function placeOf(role) {
  const place = data.roles.indexOf(role.replace(/\.bias$/, ""));
  return place < 0 ? data.roles.length : role.startsWith("output") ? data.roles.length + place : place;
}

const roles = [...groupBy(tensors, (entry) => entry.role)].sort(([a], [b]) => placeOf(a) - placeOf(b));

// The types of the last model, the largest share first. F32 is grey where it is only the norms.
const typeColours = new Map();
{
  const shares = [...groupBy(data.models.at(-1).tensors, (tensor) => tensor.type)]
    .map(([type, group]) => [type, sum(group, (tensor) => tensor.values)])
    .sort((a, b) => b[1] - a[1]);
  let next = 0;
  shares.forEach(([type], rank) => typeColours.set(type, type === "F32" && rank ? "var(--plain)" : `var(--t${next++ % 8})`));
}
const typeColour = (type) => typeColours.get(type) ?? "var(--plain)";
const swatch = (label, attributes) => html("span", {}, html("i", { class: "cell", ...attributes }), label);
const typeLegend = () => [...typeColours].map(([type, colour]) => swatch(type, { style: `background:${colour}` }));

const tip = document.getElementById("tip");

// Handlers that show `content()` beside the pointer.
const tipped = (content) => ({
  onmouseenter() {
    tip.replaceChildren(html("div", {}, content()));
    tip.hidden = false;
  },
  onmousemove(event) {
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${event.clientY + (event.clientY + tip.offsetHeight + 20 > innerHeight ? -tip.offsetHeight - 10 : 16)}px`;
  },
  onmouseleave() {
    tip.hidden = true;
  },
});

const card = (title, note, body, { half = false, controls = null } = {}) =>
  html("section", { class: half ? "half" : "" },
    html("div", { class: "heading" }, html("h2", {}, title), controls), note && html("p", {}, note), body);
