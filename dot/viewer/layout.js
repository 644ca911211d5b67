// Laying out one open box. An open child is laid out first, and then is one large vertex whose edges meet
// it at its ports. All the readers of a tensor branch off one trunk, which carries the label once.
//
// Ranks: 0 holds the ports that lead in, even ones the children, odd ones the labels, the last the ports that lead out.

const HEADER_HEIGHT = 24;
const FRAME_MARGIN = 14;
const RANK_GAP = 11;
const MOST_PORTS = 16;
const BUNDLE = "bundle";

const portOf = (tensors, value) => (tensors.size > MOST_PORTS ? BUNDLE : value);

function remembered(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

function forgetLayout(item) {
  for (let box = item; box; box = box.parent) box.layout = null;
}

function layoutOf(box) {
  return (box.layout ??= layOut(box));
}

function layOut(box) {
  const wires = wiringOf(box);
  const ranks = rankChildren(box, wires);
  const lastRank = greatest([...ranks.values()]) + 2;
  const vertices = [];
  const addVertex = (rank, fields = {}) => {
    vertices.push({ rank, left: 1, right: 1, height: 0, above: [], below: [], ...fields });
    return vertices.at(-1);
  };
  const placed = new Map();
  for (const item of box.children) {
    const { width, height } = item.open ? layoutOf(item) : sizeOf(item);
    placed.set(item, addVertex(ranks.get(item), { item, left: width / 2, right: width / 2, height }));
  }

  const entries = new Map();
  const exits = new Map();
  const trunks = trunksOf(box, wires);
  for (const trunk of trunks) {
    const { from, port } = trunk;
    const start = from ? placed.get(from) : remembered(entries, port, () => addVertex(0));
    const startOffset = from?.open ? from.layout.exits.get(port) - start.left : 0;
    trunk.label = from && !from.open ? labelOf(trunk.values) : [];
    const label = { right: 6 + greatest(trunk.label.map((line) => textWidth(line))), height: trunk.label.length * ROW_HEIGHT };
    const spine = [addVertex(start.rank + 1, label)];
    trunk.stem = join(start, spine[0], 3, startOffset, 0);
    for (const branch of trunk.branches) {
      const { to } = branch;
      const end = to ? placed.get(to) : remembered(exits, branch.port, () => addVertex(lastRank));
      while (spine.at(-1).rank < end.rank - 1) {
        spine.push(addVertex(spine.at(-1).rank + 1));
        join(spine.at(-2), spine.at(-1), spine.length > 2 ? 4 : 1, 0, 0);
      }
      const fork = spine[end.rank - start.rank - 2];
      const endOffset = to?.open ? to.layout.entries.get(branch.port) - end.left : 0;
      branch.segment = join(fork, end, fork === spine[0] ? (from ? 2.5 : 2) : 1, 0, endOffset);
    }
    trunk.spine = spine;
  }

  const layers = arrange(vertices);
  const contentWidth = greatest(vertices.map((vertex) => vertex.x + vertex.right));
  const width = Math.max(contentWidth, box === root ? 0 : headerWidth(box)) + 2 * FRAME_MARGIN;
  for (const vertex of vertices) vertex.x += (width - contentWidth) / 2;
  const height = stack(layers, lastRank, box === root ? 0 : HEADER_HEIGHT);
  const places = (ports) => new Map([...ports].map(([port, vertex]) => [port, vertex.x]));
  return { width, height, placed, trunks, entries: places(entries), exits: places(exits) };
}

function join(upper, lower, weight, upperOffset, lowerOffset) {
  const segment = { upper, lower, weight, upperOffset, lowerOffset };
  upper.below.push(segment);
  lower.above.push(segment);
  return segment;
}

/** Each child goes right below what it reads; a side input sinks to just above its reader. */
function rankChildren(box, wires) {
  const sources = new Map(box.children.map((child) => [child, new Set()]));
  const readers = new Map(box.children.map((child) => [child, new Set()]));
  for (const { from, to } of wires) {
    if (!from || !to) continue;
    sources.get(to).add(from);
    readers.get(from).add(to);
  }
  const ranks = new Map();
  const sinking = new Set();
  for (const child of box.children) {
    const before = [...sources.get(child)];
    ranks.set(child, greatest(before.map((source) => ranks.get(source))) + 2);
    if (before.every((source) => sinking.has(source) && readers.get(source).size === 1)) sinking.add(child);
  }
  for (const child of [...sinking].reverse()) {
    const after = [...readers.get(child)].map((reader) => ranks.get(reader));
    if (after.length) ranks.set(child, Math.min(...after) - 2);
  }
  return ranks;
}

/** Groups the wires by where they start, and then by where they end. */
function trunksOf(box, wires) {
  const bySource = new Map();
  for (const { from, to, value } of wires) {
    if (from?.box) wiringOf(from);
    const tensors = from ? from.outputs : box.inputs;
    const port = tensors ? portOf(tensors, value) : value;
    const trunk = remembered(remembered(bySource, from, () => new Map()), port, () => ({
      from, port, values: new Set(), branches: [],
    }));
    trunk.values.add(value);
    const endPort = !to ? portOf(box.outputs, value) : to.open ? portOf(to.inputs, value) : null;
    if (!trunk.branches.some((branch) => branch.to === to && branch.port === endPort)) {
      trunk.branches.push({ to, port: endPort });
    }
  }
  return [...bySource.values()].flatMap((trunks) => [...trunks.values()]);
}

function labelOf(tensors) {
  const [first] = tensors;
  return tensors.size > 1 ? [`${tensors.size.toLocaleString("en")} tensors`] : model.types[first.type].label;
}

/** Gives each vertex the `top` and `bottom` of its layer, and its own `y`. Returns the height of all. */
function stack(layers, lastRank, headerHeight) {
  let y = 0;
  for (let rank = 0; rank <= lastRank; rank++) {
    const layer = layers[rank] ?? [];
    const height = rank === 0 ? headerHeight : greatest(layer.map((vertex) => vertex.height));
    for (const vertex of layer) Object.assign(vertex, { top: y, bottom: y + height, y: y + (height - vertex.height) / 2 });
    // Edges that travel far sideways get more room to turn in.
    const travels = layer.flatMap((vertex) => vertex.below).map((s) => Math.abs(s.upper.x + s.upperOffset - s.lower.x - s.lowerOffset));
    const isMargin = rank === 0 || rank === lastRank - 1;
    y += height + (rank === lastRank ? 0 : (isMargin ? 3 : RANK_GAP) + Math.min(greatest(travels) * 0.14, 56));
  }
  return y;
}
