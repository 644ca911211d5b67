// What the side panel says about the model, a box, a node or an edge. Each function gives a list of elements.

const MOST_LISTED = 40;

/** Strings among the children become text nodes. */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

function button(className, onClick, ...children) {
  const made = element("button", className, children);
  made.addEventListener("click", onClick);
  return made;
}

function tinted(made, [fill, stroke]) {
  made.style.setProperty("--fill", fill);
  made.style.setProperty("--stroke", stroke);
  return made;
}

const swatch = (item) => tinted(element("span", "swatch"), model.colours[item.colours]);
const section = (heading, content) => (content.flat().length ? [element("h2", "", heading), content] : []);

function table(rows) {
  const cells = rows.filter(([, value]) => value).map(([key, value]) => [element("dt", "", key), element("dd", "", value)]);
  return cells.length ? [element("dl", "", cells)] : [];
}

function listed(things, describe) {
  const rest = things.length - MOST_LISTED;
  const more = rest > 0 ? [element("p", "quiet", `and ${rest.toLocaleString("en")} more`)] : [];
  return [...things.slice(0, MOST_LISTED).map(describe), ...more];
}

function entry(item, lead = "", count = "") {
  const name = item.box ? item.path : item.name || item.results[0]?.name;
  const title = item.caption.title;
  const made = button("entry", () => viewer.goTo(item), lead, swatch(item), element("span", "", title),
    name !== title && element("span", "quiet", name), count && element("span", "count", count));
  made.title = name ?? "";
  return made;
}

function tensorCard(role, value, { source = false, users = false }) {
  const type = model.types[value.type];
  return element("div", "card",
    element("div", "", role && element("b", "", role), element("code", "", type.text)),
    element("div", "quiet", value.name),
    table([["quantization", type.quantization], ["value", value.contents], ...(value.statistics ?? [])]),
    value.alarm && element("p", "alarm", value.alarm),
    value.histogram && histogram(value.histogram),
    source && value.source && entry(value.source, "from"),
    users && listed(value.users, (user) => entry(user, "to")));
}

function histogram(heights) {
  const bars = heights.map((height) => {
    const bar = element("span");
    bar.style.height = `${height}%`;
    return bar;
  });
  return element("div", "histogram", bars);
}

function heading(item) {
  return [
    element("p", "", boxesAround(item).map((box) => button("crumb", () => viewer.goTo(box), box.caption.title))),
    element("h1", "", item.caption.family === "port" && item.name ? item.name : item.caption.title),
    element("p", "quiet", item.box ? item.path : item.kind ?? item.name),
    item.note && tinted(element("p", "verdict", item.note), model.colours[item.colours]),
  ];
}

function describeNode(item) {
  const [doc, attributes] = model.details[item.details] ?? ["", []];
  const [type, name, scope] = item.origin ?? [];
  const operands = (isDrawn) => item.operands.filter(({ value }) => Boolean(value.source) === isDrawn);
  return [
    heading(item),
    element("p", "", doc),
    section("Attributes", table(attributes)),
    section("Inputs", listed(operands(true), ({ role, value }) => tensorCard(role, value, { source: true }))),
    section("Weights and sizes", listed(operands(false), ({ role, value }) => tensorCard(role, value, {}))),
    section("Outputs", listed(item.results, (value) => tensorCard("", value, { users: true }))),
    section("Origin", table([["op", type], ["name", name], ["scope", scope]])),
  ];
}

function describeBox(box) {
  wiringOf(box);
  return [
    heading(box),
    box.caption.rows.map(([key, value]) => element("p", "", `${key} ${value}`)),
    highlights(box),
    section("Inputs", listed([...box.inputs], (value) => tensorCard("", value, { source: true }))),
    section("Outputs", listed([...box.outputs], (value) => tensorCard("", value, { source: true }))),
    section("Ops", opCounts(box)),
  ];
}

function describeTensors(tensors) {
  return [
    element("h1", "", tensors.length > 1 ? `${tensors.length} tensors` : "Tensor"),
    listed(tensors, (value) => tensorCard("", value, { source: true, users: true })),
  ];
}

function describeModel() {
  const ports = (kind) => listed(items.filter((item) => item.kind === kind), (item) => {
    const value = item.results[0] ?? item.operands[0].value;
    const name = button("crumb", () => viewer.goTo(item), item.name);
    return element("div", "card", element("div", "", name), element("code", "", model.types[value.type].text));
  });
  const help = [
    ["click", "a node or an edge for details, a box to open it, its header to fold it"],
    ["drag, wheel", "move and zoom; Shift+wheel scrolls"],
    ["arrow keys", "walk along the edges"],
  ];
  return [
    element("h1", "", model.title),
    model.summary.map((line) => element("p", "quiet", line)),
    highlights(root),
    section("Inputs", ports("input")),
    section("Outputs", ports("output")),
    section("Constraints", listed(model.constraints, (text) => element("p", "", element("code", "", text)))),
    section("Ops", opCounts(root)),
    section("Controls", table(help)),
  ];
}

/** The ops that deserve a look first. */
function highlights(box) {
  const nodes = itemsIn(box).filter((item) => !item.box);
  const costly = nodes.filter((item) => item.amount).sort((a, b) => b.amount - a.amount).slice(0, 10);
  const unsound = nodes.filter((item) => item.operands.some(({ value }) => value.alarm));
  return [
    section("Marked", listed(nodes.filter((item) => item.pinned), (item) => entry(item))),
    section("Largest", costly.map((item) => entry(item, "", item.note))),
    section("Foreign ops", listed(nodes.filter((item) => item.caption.family === "foreign"), (item) => entry(item))),
    section("Weights with NaN", listed(unsound, (item) => entry(item))),
  ];
}

function opCounts(box) {
  const kinds = new Map();
  for (const item of itemsIn(box)) {
    if (!item.box && !item.kind) remembered(kinds, item.caption.title, () => []).push(item);
  }
  return listed([...kinds].sort((a, b) => b[1].length - a[1].length), ([title, members]) =>
    button("entry", () => finder.find(title), tinted(element("span", "swatch"), model.colours[members[0].caption.colours]),
      title, element("span", "count", members.length.toLocaleString("en"))));
}
