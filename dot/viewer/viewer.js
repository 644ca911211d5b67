// The state of the page: what is open, what is selected, and where the camera is.

const MOST_DRAWN = 5000;
const OPPOSITE = { ArrowUp: "ArrowDown", ArrowDown: "ArrowUp" };

const isNarrow = () => matchMedia("(max-width: 760px)").matches; // as in style.css

class Viewer {
  constructor() {
    this.address = new Address(this);
    this.camera = new Camera(byId("canvas"), byId("scene"), byId("map"), () => this.isActing || this.address.record(false));
    this.selection = {};
    this.found = [];
    this.trail = []; // the steps that the arrow keys took
  }

  start() {
    this.act(() => {
      this.setShown("panel", !isNarrow());
      this.setShown("map", !isNarrow());
      if (this.address.restore()) return;
      this.redraw();
      this.select({});
      this.camera.start(this.drawing.places.get(visibleItems()[0]));
      if (!model.focus) return;
      this.goTo(items[model.focus], { opensPanel: false });
      this.camera.centreOnPlace(this.drawing.places.get(items[model.focus]));
      this.camera.move(0, Math.min(12 - this.camera.y, 0)); // no empty space above the model
    }, false);
  }

  /** Runs a change, and then notes the new place in the URL, once. */
  act(change, isJump = true) {
    if (this.isActing) return change();
    this.address.flush();
    this.isActing = true;
    try {
      change();
    } finally {
      this.isActing = false;
    }
    this.address.record(isJump);
  }

  /** `part` is "panel" or "map". */
  setShown(part, isShown) {
    document.body.classList.toggle(`without-${part}`, !isShown);
    byId(`toggle-${part}`).setAttribute("aria-pressed", isShown);
    if (this.drawing) this.camera.update();
  }

  /** `anchor` stays where it is on the screen. */
  redraw(anchor) {
    const before = this.drawing?.places.get(anchor);
    this.drawing = new Drawing(byId("scene"));
    this.camera.look(this.drawing);
    const after = anchor && this.drawing.places.get(this.drawing.standIn(anchor));
    if (before && after) {
      const { scale } = this.camera;
      this.camera.move((before.x + before.width / 2 - after.x - after.width / 2) * scale, (before.y - after.y) * scale);
    }
    this.camera.update();
    this.highlight();
    this.showLegend();
    byId("shapes").setAttribute("aria-pressed", hosts.some((host) => host.revealed));
  }

  showLegend() {
    const { largest } = this.drawing;
    const scale = largest ? [[model.heat.filter((_, step) => step % 6 === 1), `0 to ${largest.note}`]] : [];
    const keys = [...model.legend, ...scale].map(([row, meaning]) => element("span", "key", row.map(swatch), meaning));
    const lines = [...model.subtitles.map((line) => elided(line)), model.overlay && element("div", "", model.overlay)];
    byId("status").replaceChildren(...lines.filter(Boolean), ...keys);
  }

  /** What the reader is looking at: the selection if it is on the screen, else the top, else what is nearest the middle. */
  anchor() {
    const { drawing, camera } = this;
    const visible = visibleItems();
    const isInSight = (item) => item && camera.sees(drawing.places.get(item));
    const [x, y] = camera.centre;
    const distance = (item) => {
      const place = drawing.places.get(item);
      return Math.hypot(place.x + place.width / 2 - x, place.y + place.height / 2 - y);
    };
    return [drawing.standIn(this.selection.item), visible[0]].find(isInSight)
      ?? visible.reduce((a, b) => (distance(b) < distance(a) ? b : a));
  }

  refuses(added) {
    if (added > MOST_DRAWN) byId("status").textContent = `That would add ${grouped(added)} nodes. Open single boxes, or search.`;
    return added > MOST_DRAWN;
  }

  setOpen(boxes, open, anchor = this.anchor()) {
    const changing = boxes.filter((box) => Boolean(box.open) !== open);
    if (!changing.length || (open && this.refuses(changing.reduce((sum, box) => sum + box.children.length, 0)))) return;
    for (const box of changing) {
      box.open = open;
      forgetLayout(box);
    }
    this.redraw(anchor);
  }

  unfold() {
    this.setOpen(visibleItems().filter((item) => item.box), true);
  }

  fold() {
    const open = [...this.drawing.places.keys()].filter((item) => item.open);
    this.setOpen(open.filter((box) => !box.children.some((child) => child.open)), false);
  }

  /** Draws or hides the shape arithmetic that these nodes need. */
  setRevealed(nodes, revealed) {
    const anchor = this.anchor();
    for (const node of nodes) node.revealed = revealed;
    rewire();
    this.redraw(anchor);
  }

  toggleShapes() {
    const reveals = !hosts.some((host) => host.revealed);
    if (reveals && this.refuses(items.filter((item) => this.drawing.places.has(item.host)).length)) return;
    this.setRevealed(hosts, reveals);
  }

  select(selection) {
    const { item, tensors } = (this.selection = selection);
    const content = tensors ? describeTensors(tensors) : !item ? describeModel() : item.box ? describeBox(item) : describeNode(item);
    byId("details").replaceChildren(element("div", "", content));
    byId("details").scrollTop = 0;
    this.highlight();
  }

  goTo(item, { isJump = true, opensPanel = true } = {}) {
    this.act(() => {
      if (!isDrawn(item)) this.setRevealed([item.host], true);
      this.setOpen(boxesAround(item), true, this.drawing.standIn(item));
      this.select({ item });
      if (opensPanel) this.setShown("panel", true);
      this.camera.show(this.drawing.places.get(this.drawing.standIn(item)));
    }, isJump);
  }

  toggle(box) {
    this.setOpen([box], !box.open, box);
    this.select({ item: box });
  }

  highlight() {
    const { drawing } = this;
    const { item, tensors } = this.selection;
    for (const each of byId("scene").querySelectorAll(".selected, .lit, .found, .partner")) {
      each.classList.remove("selected", "lit", "found", "partner");
    }
    const mark = (each, name) => drawing.places.get(drawing.standIn(each))?.element.classList.add(name);
    if (item) mark(item, "selected");
    for (const each of item ? statePartners(item) : []) mark(each, "partner");
    for (const each of this.found) if (each !== item) mark(each, "found");
    const touched = item ? [...item.operands.map(({ value }) => value), ...item.results] : [];
    for (const value of tensors ?? touched) drawing.edges.get(value)?.forEach((edge) => edge.classList.add("lit"));
  }

  /** What is drawn for the nodes that the item reads, or for those that read it. */
  neighbours(item, key) {
    if (item.box) wiringOf(item);
    const operands = item.box ? [...item.inputs] : item.operands.map(({ value }) => value);
    const results = item.box ? [...item.outputs] : item.results;
    const nodes = key === "ArrowUp" ? operands.map((value) => value.source) : results.flatMap((value) => value.users);
    const outside = nodes.filter((node) => node && isDrawn(node) && !holds(item, node));
    return [...new Set(outside.map((node) => this.drawing.standIn(node)))];
  }

  step(from, key, to) {
    if (!to) return;
    this.trail.push({ from, key, to });
    this.goTo(to, { isJump: false, opensPanel: false });
  }

  /** Up and Down undo each other. Left and Right change which operand or reader the last step took. */
  walk(key) {
    const { item } = this.selection;
    if (!item) return this.goTo(this.anchor(), { opensPanel: false });
    if (this.trail.at(-1)?.to !== item) this.trail = [];
    const last = this.trail.at(-1);
    if (last && key === OPPOSITE[last.key]) return this.goTo(this.trail.pop().from, { isJump: false, opensPanel: false });
    if (key in OPPOSITE) return this.step(item, key, this.neighbours(item, key)[0]);
    const { from, key: direction } = this.trail.pop() ?? { from: this.neighbours(item, "ArrowUp")[0], key: "ArrowDown" };
    if (!from) return;
    const choices = this.neighbours(from, direction);
    this.step(from, direction, choices.at((choices.indexOf(item) + (key === "ArrowRight" ? 1 : -1)) % choices.length));
  }

  goToOperand(number) {
    const { item } = this.selection;
    if (item) this.step(item, "ArrowUp", computedOperands(item)[number - 1]?.value.source);
  }

  goToMarked(step) {
    const current = marked.indexOf(this.selection.item);
    if (marked.length) this.goTo(marked.at(current < 0 ? 0 : (current + step) % marked.length), { opensPanel: false });
  }
}
