// Layered layout. A vertex has a `rank`, a `height`, and extents `left` and `right` of its `x`.
// A segment joins vertices of adjacent ranks, at `upperOffset` and `lowerOffset` from their `x`.

const NODE_GAP = 22;
const LINE_GAP = 10;
const ORDER_SWEEPS = 8;
const RELAX_ROUNDS = 24;

const clamp = (number, low, high) => Math.min(Math.max(number, low), high);
const mean = (numbers) => numbers.reduce((sum, number) => sum + number, 0) / numbers.length;
const greatest = (numbers, least = 0) => numbers.reduce((a, b) => Math.max(a, b), least);

/** Gives each vertex its `x`, with the leftmost extent at 0. Returns the layers. */
function arrange(vertices) {
  const layers = Array.from({ length: greatest(vertices.map((vertex) => vertex.rank)) + 1 }, () => []);
  for (const vertex of inDepthFirstOrder(vertices)) layers[vertex.rank].push(vertex);
  reduceCrossings(layers);
  placeColumns(layers, alignIntoColumns(layers));
  const left = -greatest(vertices.map((vertex) => vertex.left - vertex.x), -Infinity);
  for (const vertex of vertices) vertex.x -= left;
  return layers;
}

function inDepthFirstOrder(vertices) {
  const seen = new Set();
  const pending = vertices.filter((vertex) => !vertex.above.length).sort((a, b) => b.rank - a.rank);
  while (pending.length) {
    const vertex = pending.pop();
    if (seen.has(vertex)) continue;
    seen.add(vertex);
    for (const segment of [...vertex.below].reverse()) pending.push(segment.lower);
  }
  return seen;
}

// The order within each layer

const number = (layer) => layer.forEach((vertex, index) => (vertex.order = index));
const slot = (vertex, offset) => vertex.order + offset / (vertex.left + vertex.right + 1);
const upperSlot = (segment) => slot(segment.upper, segment.upperOffset);
const lowerSlot = (segment) => slot(segment.lower, segment.lowerOffset);
const cross = (a, b) => (upperSlot(a) - upperSlot(b)) * (lowerSlot(a) - lowerSlot(b)) < 0;

function reduceCrossings(layers) {
  layers.forEach(number);
  let best = layers.map((layer) => [...layer]);
  let fewest = countCrossings(layers);
  for (let sweep = 0; sweep < ORDER_SWEEPS && fewest > 0; sweep++) {
    const downwards = sweep % 2 === 0;
    for (const layer of downwards ? layers : [...layers].reverse()) {
      sortByNeighbours(layer, (vertex) => (downwards ? vertex.above.map(upperSlot) : vertex.below.map(lowerSlot)));
    }
    const crossings = countCrossings(layers);
    if (crossings < fewest) [best, fewest] = [layers.map((layer) => [...layer]), crossings];
  }
  layers.splice(0, layers.length, ...best);
  layers.forEach(number);
}

/** A vertex with no neighbours on that side keeps its place. */
function sortByNeighbours(layer, slotsOf) {
  for (const vertex of layer) vertex.pull = mean(slotsOf(vertex));
  const moving = layer.filter((vertex) => !Number.isNaN(vertex.pull)).sort((a, b) => b.pull - a.pull || b.order - a.order);
  layer.forEach((vertex, index) => {
    if (!Number.isNaN(vertex.pull)) layer[index] = moving.pop();
  });
  number(layer);
}

function countCrossings(layers) {
  let count = 0;
  for (const layer of layers) {
    const segments = layer.flatMap((vertex) => vertex.below);
    segments.forEach((a, index) => {
      for (let other = 0; other < index; other++) count += cross(a, segments[other]);
    });
  }
  return count;
}

// Horizontal places

/** Chains vertices into rigid columns, so that long edges and runs of ops are straight. */
function alignIntoColumns(layers) {
  const offCentre = (segment, all, slotOf) => Math.abs(slotOf(segment) - mean(all.map(slotOf)));
  const columns = [];
  for (const layer of layers) {
    const candidates = layer.flatMap((vertex) => vertex.above);
    for (const segment of candidates) {
      segment.skew = offCentre(segment, segment.upper.below, lowerSlot) + offCentre(segment, segment.lower.above, upperSlot);
    }
    const taken = [];
    for (const segment of candidates.sort((a, b) => b.weight - a.weight || a.skew - b.skew)) {
      const { upper, lower } = segment;
      if (taken.some((other) => other.upper === upper || other.lower === lower || cross(other, segment))) continue;
      taken.push(segment);
      lower.column = upper.column;
      lower.shift = upper.shift + segment.upperOffset - segment.lowerOffset;
    }
    for (const vertex of layer) {
      if (!vertex.column) {
        columns.push((vertex.column = { lefts: [], rights: [], pulls: [] }));
        vertex.shift = 0;
      }
    }
  }
  return columns;
}

function placeColumns(layers, columns) {
  for (const layer of layers) {
    layer.slice(1).forEach((right, index) => {
      const left = layer[index];
      const gap = left.item && right.item ? NODE_GAP : left.item || right.item ? NODE_GAP * 0.7 : LINE_GAP;
      const distance = left.shift + left.right + gap + right.left - right.shift;
      left.column.rights.push({ column: right.column, distance });
      right.column.lefts.push({ column: left.column, distance });
    });
    for (const { upper, lower, upperOffset, lowerOffset } of layer.flatMap((vertex) => vertex.above)) {
      if (upper.column === lower.column) continue;
      const distance = upper.shift + upperOffset - lower.shift - lowerOffset;
      lower.column.pulls.push({ column: upper.column, distance });
      upper.column.pulls.push({ column: lower.column, distance: -distance });
    }
  }
  const lowest = (column) => greatest(column.lefts.map((left) => left.column.x + left.distance), -Infinity);
  const highest = (column) => -greatest(column.rights.map((right) => right.distance - right.column.x), -Infinity);

  // Pack to the left, then let each column drift towards what it is joined to.
  const ordered = columns.filter((column) => !(column.waiting = column.lefts.length));
  for (const column of ordered) {
    column.x = Math.max(0, lowest(column));
    for (const right of column.rights) if (--right.column.waiting === 0) ordered.push(right.column);
  }
  for (let round = 0; round < RELAX_ROUNDS; round++) {
    for (const column of ordered.reverse()) {
      if (!column.pulls.length) continue;
      const wanted = mean(column.pulls.map((pull) => pull.column.x + pull.distance));
      column.x = clamp(wanted, lowest(column), highest(column));
    }
  }
  for (const vertex of layers.flat()) vertex.x = vertex.column.x + vertex.shift;
}
