// What the side panel says about the model, a box, a node or an edge. Each function gives a list of elements.

const MOST_RANKED = 8;

function tensorCard(role, value, { source = false, users = false, key = 0 }) {
  const type = model.types[value.type];
  const statistics = (value.statistics ?? []).map(([name, text], row) => [row && type.quantization ? `stored ${name}` : name, text]);
  return element("div", "card",
    element("div", "", key > 0 && key < 10 && element("kbd", "", String(key)), role && element("b", "", role), element("code", "", type.text)),
    element("div", "quiet", value.name),
    table([["quantization", type.quantization], ["value", value.contents], ...statistics]),
    value.alarm && element("p", "alarm", value.alarm),
    value.histogram && histogram(value.histogram),
    table([["layout", value.stored]]),
    value.listings?.map(listing),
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
    item.note && tinted(element("p", "verdict", item.note), viewer.drawing.coloursOf(item)),
  ];
}

function describeNode(item) {
  const [doc, attributes] = model.details[item.details] ?? ["", []];
  const [type, name, scope] = item.origin ?? [];
  const keys = computedOperands(item);
  const card = (operand) => tensorCard(operand.role, operand.value, { source: true, key: keys.length > 1 && keys.indexOf(operand) + 1 });
  return [
    heading(item),
    element("p", "", doc),
    section("State", statePartners(item).map((other) => entry(other, other.caption.title === "WriteState" ? "written by" : "read by"))),
    section("Attributes", table(attributes)),
    section("Inputs", listed(item.operands.filter(isData), card)),
    section("Weights and sizes", listed(item.operands.filter((operand) => !isData(operand)), card)),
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
  const ports = (nodes) => listed(nodes, (item) => {
    const type = model.types[(item.results[0] ?? item.operands[0].value).type];
    const name = button("crumb", () => viewer.goTo(item), item.state ?? item.name);
    return element("div", "card", element("div", "", name), element("code", "", type.text), table([["quantization", type.quantization]]));
  });
  const help = [
    ["click", "a node or an edge for details, a box to open it, its header to fold it"],
    ["drag, wheel", "move and zoom; Shift+wheel scrolls"],
    ["↑ ↓", "go to an operand, or to a reader"],
    ["← →", "take another operand or reader instead"],
    ["1 to 9", "go to that operand"],
  ];
  return [
    element("h1", "", model.title),
    [...model.subtitles, ...model.summary].map((line) => element("p", "quiet", line)),
    highlights(root),
    section("Inputs", ports(items.filter((item) => item.kind === "input"))),
    section("Outputs", ports(items.filter((item) => item.kind === "output"))),
    section("State, carried from step to step", ports([...states.values()].map((accesses) => accesses.find(({ caption }) => caption.title === "ReadState")))),
    section("Constraints", listed(model.constraints, (text) => element("p", "", element("code", "", text)))),
    section("Ops", opCounts(root)),
    section("Controls", table(model.marked.length > 1 ? [...help, ["n, p", "the next and the previous marked op"]] : help)),
  ];
}

/** The boxes right inside this one. One that wraps nearly all of it gives its own instead. */
function blocksOf(box, whole = box) {
  return box.children.filter((child) => child.box).flatMap((child) => (wraps(child, whole) ? blocksOf(child, whole) : [child]));
}

/** The blocks and ops that deserve a look first. */
function highlights(box) {
  const nodes = itemsIn(box).filter((item) => !item.box);
  const ranking = (candidates) => listed(candidates.filter((item) => item.amount).sort((a, b) => b.amount - a.amount),
    (item) => entry(item, "", item.note), MOST_RANKED);
  const unsound = nodes.filter((item) => item.operands.some(({ value }) => value.alarm));
  return [
    section("Marked", listed(marked.filter((item) => holds(box, item)), (item) => [entry(item), element("p", "reason", item.note)])),
    section("Largest blocks", ranking(blocksOf(box))),
    section("Largest ops", ranking(nodes.filter((item) => !item.includesBodies))),
    section("Foreign ops", listed(nodes.filter((item) => item.caption.family === "foreign"), (item) => entry(item))),
    section("Weights with NaN", listed(unsound, (item) => entry(item))),
  ];
}

function opCounts(box) {
  const kinds = new Map();
  for (const item of itemsIn(box).filter(isOp)) remembered(kinds, item.caption.title, () => []).push(item);
  return listed([...kinds].sort((a, b) => b[1].length - a[1].length), ([title, members]) =>
    button("entry", () => finder.find(`type:${title}`, box), swatch(model.colours[members[0].caption.colours]),
      title, element("span", "count", grouped(members.length))));
}
