// The model as page.py wrote it. Items are numbered so that a box comes just before all that it holds,
// and every node after those that it reads.

const model = JSON.parse(document.getElementById("model").textContent);
const { items, values } = model;
const root = items[0];

for (const value of values) value.users = [];
items.forEach((item, id) => {
  item.id = id;
  item.last = id;
  item.caption = model.captions[item.caption];
  item.parent = items[item.parent];
  item.parent?.children.push(item);
  if (item.box) item.children = [];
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
    if (item.box) continue;
    const to = childHolding(box, item);
    for (const { value } of item.operands) {
      if (!value.source || holds(to, value.source)) continue;
      wires.push({ value, to, from: holds(box, value.source) ? childHolding(box, value.source) : null });
    }
    for (const value of item.results) {
      if (value.users.at(-1)?.id > box.last) wires.push({ value, from: to, to: null });
    }
  }
  box.inputs = new Set(wires.filter((wire) => !wire.from).map((wire) => wire.value));
  box.outputs = new Set(wires.filter((wire) => !wire.to).map((wire) => wire.value));
  return (box.wiring = wires);
}

/** The items whose type, name, path or tensors hold every word of the query. Whole names come first. */
function search(query) {
  const wanted = query.trim().toLowerCase();
  const words = wanted.split(/\s+/);
  const exact = [];
  const partial = [];
  for (const item of wanted ? items.slice(1) : []) {
    if (!item.keys) {
      const weights = item.operands.map(({ value }) => value).filter((value) => !value.source);
      const tensors = [...item.results, ...weights].map((value) => value.name);
      const keys = [item.caption.title, item.name, item.path, item.origin?.[0], ...tensors];
      item.keys = `\n${keys.join("\n")}\n`.toLowerCase();
    }
    if (item.keys.includes(`\n${wanted}\n`)) exact.push(item);
    else if (words.every((word) => item.keys.includes(word))) partial.push(item);
  }
  return exact.concat(partial);
}
