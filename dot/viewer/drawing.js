// From layouts to SVG elements. Text from the model only ever becomes `textContent`.

const ROW_HEIGHT = 14;
const TITLE_HEIGHT = 17;
const PADDING_X = 10;
const PADDING_Y = 5;
const KEY_GAP = 8;
const ARROW = 6;
const STACK_STEP = 4;
const FONTS = { plain: "11px", note: "bold 11px", title: "bold 13px" };

const ruler = document.createElement("canvas").getContext("2d");
const measured = new Map();

function textWidth(text, font = "plain") {
  return remembered(measured, font + text, () => {
    ruler.font = `${FONTS[font]} Helvetica, Arial, sans-serif`;
    return ruler.measureText(text).width;
  });
}

const titleOf = (item) => (item.box ? (item.open ? "▾ " : "▸ ") : "") + item.caption.title;
const notesOf = (item) => (item.note ? item.note.split("\n") : []);
const headerWidth = (box) => textWidth(titleOf(box), "title") + textWidth(box.amount ? box.note : "", "note") + KEY_GAP;

function sizeOf(item) {
  const { rows } = item.caption;
  const keyWidth = greatest(rows.map(([key]) => (key ? textWidth(key) + KEY_GAP : 0)));
  const width = greatest([
    textWidth(titleOf(item), "title") + (item.tag ? KEY_GAP + textWidth(item.tag) : 0),
    ...rows.map(([key, value]) => (key ? keyWidth : 0) + textWidth(value)),
    ...notesOf(item).map((line) => textWidth(line, "note")),
  ]);
  const height = TITLE_HEIGHT + (rows.length + notesOf(item).length) * ROW_HEIGHT;
  const stacked = item.box === "repeat" ? 2 * STACK_STEP : 0;
  return { keyWidth, stacked, width: width + 2 * PADDING_X + stacked, height: height + 2 * PADDING_Y + stacked };
}

function shape(parent, tag, attributes, text) {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

/** What sets the scale of an overlay's colours: the largest op or box that is drawn, but no frame around nearly all. */
function largestIn(box) {
  const candidates = box.children.map((child) => (child.open && wraps(child, root) ? largestIn(child) : child));
  return candidates.reduce((a, b) => ((b?.amount ?? 0) > (a?.amount ?? 0) ? b : a), undefined);
}

/** What is on the canvas: the bounds and the element of each item, and the edges of each tensor. */
class Drawing {
  constructor(scene) {
    this.places = new Map();
    this.edges = new Map();
    this.subjects = new Map();
    this.largest = largestIn(root);
    scene.replaceChildren();
    [this.frameLayer, this.edgeLayer, this.nodeLayer] = [0, 1, 2].map(() => shape(scene, "g", {}));
    const { width, height } = layoutOf(root);
    this.bounds = { x: 0, y: 0, width, height };
    this.drawInside(root, 0, 0);
  }

  coloursOf(item) {
    if (!item.amount) return model.colours[item.colours];
    const heat = Math.min((item.amount / (this.largest ?? item).amount) ** model.heatExponent, 1);
    return model.heat[Math.round(heat * (model.heat.length - 1))];
  }

  drawInside(box, left, top) {
    const { placed, trunks } = layoutOf(box);
    for (const [item, vertex] of placed) {
      const place = { x: left + vertex.x - vertex.left, y: top + vertex.y, width: 2 * vertex.left, height: vertex.height };
      place.element = item.open ? this.drawFrame(item, place) : this.drawNode(item, place);
      place.element.setAttribute("transform", `translate(${place.x} ${place.y})`);
      this.places.set(item, place);
      if (item.open) this.drawInside(item, place.x, place.y);
    }
    for (const trunk of trunks) this.drawTrunk(trunk, left, top);
  }

  drawFrame(box, { x, y, width, height }) {
    const frame = shape(this.frameLayer, "g", { class: `frame ${box.box}` });
    shape(frame, "rect", { class: "outline", width, height, rx: 8 });
    // The header lies above the edges, which would otherwise strike through its title.
    const header = shape(this.nodeLayer, "g", { class: "header", transform: `translate(${x} ${y})` });
    shape(header, "rect", { class: "band", width, height: HEADER_HEIGHT, rx: 8 });
    if (box.amount) for (const each of [frame, header]) tinted(each, this.coloursOf(box));
    const title = shape(header, "text", { class: "title", x: PADDING_X, y: 16.5 }, titleOf(box));
    if (box.amount) shape(header, "text", { class: "note", x: width - PADDING_X, y: 16, "text-anchor": "end" }, box.note);
    shape(title, "title", {}, "Click to fold");
    this.subjects.set(header, { item: box });
    return frame;
  }

  drawNode(item, { width, height }) {
    const { family, rows } = item.caption;
    const { keyWidth, stacked } = sizeOf(item);
    const flags = { folded: item.box, pinned: item.pinned, removed: item.removed };
    const classes = ["node", family, ...Object.keys(flags).filter((name) => flags[name])];
    const node = tinted(shape(this.nodeLayer, "g", { class: classes.join(" ") }), this.coloursOf(item));
    for (let shift = stacked; shift >= 0; shift -= STACK_STEP) {
      shape(node, "rect", { x: shift, y: shift, width: width - stacked, height: height - stacked, rx: family === "port" ? 2 : 7 });
    }
    let y = PADDING_Y + 13;
    shape(node, "text", { class: "title", x: PADDING_X, y }, titleOf(item));
    if (item.tag) {
      shape(node, "text", { class: "faint", x: PADDING_X + textWidth(titleOf(item), "title") + KEY_GAP, y }, item.tag);
    }
    y += 1;
    for (const [key, value] of rows) {
      y += ROW_HEIGHT;
      if (key) shape(node, "text", { class: "faint", x: PADDING_X, y }, key);
      shape(node, "text", { x: PADDING_X + (key ? keyWidth : 0), y }, value);
    }
    for (const line of notesOf(item)) shape(node, "text", { class: "note", x: PADDING_X, y: (y += ROW_HEIGHT) }, line);
    this.subjects.set(node, { item });
    return node;
  }

  drawTrunk({ stem, spine, branches, label, values }, left, top) {
    const edge = shape(this.edgeLayer, "g", { class: "edge", transform: `translate(${left} ${top})` });
    const start = stem.upper;
    const startX = meetingX(start, stem.upperOffset, spine[0].x);
    let path = `M${startX} ${start.item ? start.y + start.height - 8 * !start.item.open : start.top}V${start.bottom}`;
    let [x, y] = [startX, start.bottom];
    for (const vertex of spine) {
      path += `${curve(x, y, vertex.x, vertex.top)}V${vertex.bottom}`;
      [x, y] = [vertex.x, vertex.bottom];
    }
    let arrows = "";
    for (const { segment: { upper, lower, lowerOffset } } of branches) {
      const endX = meetingX(lower, lowerOffset, upper.x);
      const arrow = lower.item && !lower.item.open ? ARROW : 0;
      path += `M${upper.x} ${upper.bottom}${curve(upper.x, upper.bottom, endX, Math.min(lower.top, lower.y - arrow))}V${lower.y - arrow}`;
      if (arrow) arrows += `M${endX} ${lower.y}l-3.2 ${-ARROW - 0.5}h6.4z`;
    }
    shape(edge, "path", { class: "grip", d: path });
    shape(edge, "path", { class: "line", d: path });
    shape(edge, "path", { class: "arrow", d: arrows });
    label.forEach((line, row) => {
      shape(edge, "text", { class: "faint", x: spine[0].x + 6, y: spine[0].y + row * ROW_HEIGHT + 9 }, line);
    });
    if ([...values].every((value) => value.source.removed)) edge.classList.add("removed");
    for (const value of values) remembered(this.edges, value, () => []).push(edge);
    this.subjects.set(edge, { tensors: [...values] });
  }

  /** The item itself, or the closed box or the host that stands for it. */
  standIn(item) {
    if (item && !isDrawn(item)) item = item.host;
    while (item && !this.places.has(item)) item = item.parent;
    return item;
  }

  subjectAt(element) {
    while (element && !this.subjects.has(element)) element = element.parentNode;
    return this.subjects.get(element);
  }
}

/** An edge meets a frame at its port, and a node on the side that it comes from. */
function meetingX(vertex, offset, otherX) {
  if (!vertex.item || vertex.item.open) return vertex.x + offset;
  const reach = vertex.left - 9;
  return vertex.x + reach * Math.tanh((otherX - vertex.x) / (3 * reach + 60));
}

function curve(x0, y0, x1, y1) {
  const middle = (y0 + y1) / 2;
  return `C${x0} ${middle} ${x1} ${middle} ${x1} ${y1}`;
}
