// The model as page.py wrote it. Items are numbered so that a box comes just before all that it holds,
// and every node after those that it reads. An op of shape arithmetic has a `host`, the first node that needs it,
// and is drawn only while that is `revealed`.

const model = JSON.parse(document.getElementById("model").textContent);
const { items, values } = model;
const root = items[0];
const marked = model.marked.map((id) => items[id]);
const states = new Map(); // for each state, its ReadState and its WriteState
const NEARLY_ALL = 0.9;

for (const value of values) value.users = [];
items.forEach((item, id) => {
  item.id = id;
  item.last = id;
  item.caption = model.captions[item.caption];
  item.parent = items[item.parent];
  item.host = items[item.host];
  if (item.state && !item.removed) states.set(item.state, [...(states.get(item.state) ?? []), item]);
  item.operands = (item.operands ?? []).map(([role, index]) => ({ role, value: values[index] }));
  item.results = (item.results ?? []).map((index) => values[index]);
  for (const { value } of item.operands) {
    if (value.users.at(-1) !== item) value.users.push(item);
  }
  for (const value of item.results) value.source = item;
});
for (let id = items.length - 1; id > 0; id--) {
  items[id].parent.last = Math.max(items[id].parent.last, items[id].last);
}

const holds = (box, item) => box.id <= item.id && item.id <= box.last;
const itemsIn = (box) => items.slice(box.id, box.last + 1);
const wraps = (box, whole) => box.last - box.id > NEARLY_ALL * (whole.last - whole.id);
const isDrawn = (item) => !item.host || item.host.revealed;
const isOp = (item) => !item.box && !item.kind && !item.removed && !item.constant;
const isData = ({ value }) => value.source && !value.source.host;
const statePartners = (item) => (states.get(item.state) ?? []).filter((other) => other !== item);

/** The operands that some op or input gives, in the panel's order. */
function computedOperands({ operands }) {
  return [...operands.filter(isData), ...operands.filter(({ value }) => value.source?.host)];
}

/** Gives each box the children that are drawn now. */
function rewire() {
  for (const item of items) {
    if (item.box) Object.assign(item, { children: [], wiring: null, layout: null });
    if (isDrawn(item)) item.parent?.children.push(item);
  }
}
rewire();

function boxesAround(item) {
  const boxes = [];
  for (let box = item.parent; box && box !== root; box = box.parent) boxes.unshift(box);
  return boxes;
}

function childHolding(box, item) {
  while (item.parent !== box) item = item.parent;
  return item;
}

/** The nodes and the closed boxes that are drawn. */
function visibleItems(box = root) {
  return box.children.flatMap((child) => (child.open ? visibleItems(child) : [child]));
}

/** How tensors pass between a box's children. `from` or `to` is null for the outside. */
function wiringOf(box) {
  if (box.wiring) return box.wiring;
  const wires = [];
  for (const item of itemsIn(box)) {
    if (item.box || !isDrawn(item)) continue;
    const to = childHolding(box, item);
    for (const { value } of item.operands) {
      // Boxes are ordered without the shape arithmetic, so a rare edge of that would lead upwards.
      if (!value.source || !isDrawn(value.source) || value.source.id >= to.id) continue;
      wires.push({ value, to, from: holds(box, value.source) ? childHolding(box, value.source) : null });
    }
    for (const value of item.results) {
      if (value.users.findLast(isDrawn)?.id > box.last) wires.push({ value, from: to, to: null });
    }
  }
  box.inputs = new Set(wires.filter((wire) => !wire.from).map((wire) => wire.value));
  box.outputs = new Set(wires.filter((wire) => !wire.to).map((wire) => wire.value));
  return (box.wiring = wires);
}
