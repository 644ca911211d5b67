// The state of the page, and what the mouse and the keyboard do to it.

const MOST_DRAWN = 5000;
const MOST_RESULTS = 200;

const byId = (id) => document.getElementById(id);

class Viewer {
  constructor() {
    this.camera = new Camera(byId("canvas"), byId("scene"), byId("map"));
    this.selection = {};
    this.found = [];
    this.redraw();
    this.select({});
    this.camera.start(this.drawing.places.get(visibleItems()[0]));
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
    byId("status").textContent = model.legend;
  }

  setOpen(boxes, open, anchor) {
    const changing = boxes.filter((box) => Boolean(box.open) !== open);
    if (!changing.length) return;
    const added = changing.reduce((sum, box) => sum + box.children.length, 0);
    if (open && added > MOST_DRAWN) {
      byId("status").textContent = `That would add ${added.toLocaleString("en")} nodes. Open single boxes, or search.`;
      return;
    }
    for (const box of changing) {
      box.open = open;
      forgetLayout(box);
    }
    this.redraw(anchor);
  }

  /** Opens or folds many boxes, and keeps the reader's place. */
  setAllOpen(boxes, open) {
    const { item } = this.selection;
    const anchor = this.drawing.standIn(item);
    this.setOpen(boxes, open, anchor);
    if (!anchor) this.camera.start(this.drawing.places.get(visibleItems()[0]));
  }

  unfold() {
    this.setAllOpen(visibleItems().filter((item) => item.box), true);
  }

  fold() {
    const open = [...this.drawing.places.keys()].filter((item) => item.open);
    this.setAllOpen(open.filter((box) => !box.children.some((child) => child.open)), false);
  }

  select(selection) {
    const { item, tensors } = (this.selection = selection);
    const content = tensors ? describeTensors(tensors) : !item ? describeModel() : item.box ? describeBox(item) : describeNode(item);
    byId("panel").replaceChildren(element("div", "", content));
    byId("panel").scrollTop = 0;
    this.highlight();
  }

  goTo(item) {
    this.setOpen(boxesAround(item), true, this.drawing.standIn(item));
    this.select({ item });
    this.camera.show(this.drawing.places.get(this.drawing.standIn(item)));
  }

  toggle(box) {
    this.setOpen([box], !box.open, box);
    this.select({ item: box });
  }

  highlight() {
    const { drawing } = this;
    const { item, tensors } = this.selection;
    for (const marked of byId("scene").querySelectorAll(".selected, .lit, .found")) {
      marked.classList.remove("selected", "lit", "found");
    }
    const mark = (each, name) => drawing.places.get(drawing.standIn(each))?.element.classList.add(name);
    if (item) mark(item, "selected");
    for (const each of this.found) if (each !== item) mark(each, "found");
    const touched = item ? [...item.operands.map(({ value }) => value), ...item.results] : [];
    for (const value of tensors ?? touched) drawing.edges.get(value)?.forEach((edge) => edge.classList.add("lit"));
  }

  /** Up to what the selected node reads, down to its readers, or sideways among the readers of its source. */
  walk(key) {
    const { item } = this.selection;
    if (!item) return this.goTo(visibleItems()[0]);
    if (item.box) wiringOf(item);
    const readersOf = (tensors) => [...new Set([...tensors].flatMap((value) => value.users))];
    const operands = item.box ? [...item.inputs] : item.operands.map(({ value }) => value).filter((value) => value.source);
    const shown = (nodes) => [...new Set(nodes.map((node) => (holds(item, node) ? item : this.drawing.standIn(node))))];
    const siblings = shown(readersOf(operands.slice(0, 1)));
    const next = {
      ArrowUp: shown(operands.map((value) => value.source))[0],
      ArrowDown: shown(readersOf(item.box ? item.outputs : item.results)).find((other) => other !== item),
      ArrowLeft: siblings.at(siblings.indexOf(item) - 1),
      ArrowRight: siblings[(siblings.indexOf(item) + 1) % siblings.length],
    }[key];
    if (next) this.goTo(next);
  }
}

class Finder {
  constructor(input, list) {
    Object.assign(this, { input, list, current: -1 });
    input.addEventListener("input", () => this.refresh());
    input.addEventListener("focus", () => this.refresh());
    input.addEventListener("blur", () => (list.hidden = true));
    input.addEventListener("keydown", (event) => this.onKey(event));
    list.addEventListener("mousedown", (event) => event.preventDefault()); // or the list would close under the click
    list.addEventListener("click", () => input.blur());
  }

  find(query) {
    this.input.value = query;
    this.input.focus();
    this.refresh();
  }

  refresh() {
    const found = (viewer.found = search(this.input.value));
    const count = `${found.length.toLocaleString("en")} ${found.length === 1 ? "match" : "matches"}`;
    this.entries = found.slice(0, MOST_RESULTS).map((item) => entry(item));
    this.current = -1;
    this.list.replaceChildren(element("p", "", count), ...this.entries);
    this.list.hidden = !this.input.value.trim();
    viewer.highlight();
  }

  onKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1, Enter: this.current < 0 ? 1 : 0 }[event.key];
    if (event.key === "Escape") this.find("");
    if (step !== undefined && this.entries.length) {
      event.preventDefault();
      this.entries[this.current]?.classList.remove("current");
      this.current = clamp(this.current + step, 0, this.entries.length - 1);
      this.entries[this.current].classList.add("current");
      this.entries[this.current].scrollIntoView({ block: "nearest" });
      viewer.goTo(viewer.found[this.current]);
    }
    if (event.key === "Escape" || event.key === "Enter") this.input.blur();
  }
}

const viewer = new Viewer();
const finder = new Finder(byId("search"), byId("results"));

const commands = [
  ["home", "Escape", () => viewer.select({})],
  ["fold", "[", () => viewer.fold()],
  ["unfold", "]", () => viewer.unfold()],
  ["unfold-all", null, () => viewer.setAllOpen(items.slice(1).filter((item) => item.box), true)],
  ["zoom-out", "-", () => viewer.camera.zoom(1 / 1.3)],
  ["zoom-in", "+", () => viewer.camera.zoom(1.3)],
  ["fit", "0", () => viewer.camera.fit()],
  [null, "/", () => finder.input.select()],
];
for (const [id, , run] of commands) byId(id)?.addEventListener("click", run);

addEventListener("keydown", (event) => {
  if (event.target === finder.input || event.altKey) return;
  const isShortcut = event.ctrlKey || event.metaKey;
  const key = isShortcut ? { f: "/" }[event.key] : event.key;
  const { item } = viewer.selection;
  const command = commands.find(([, shortcut]) => shortcut === key);
  if (command) command[2]();
  else if (key?.startsWith("Arrow")) viewer.walk(key);
  else if (key === "Enter" && item?.box && event.target === document.body) viewer.toggle(item);
  else return;
  if (key === "/") finder.input.focus();
  event.preventDefault();
});

byId("canvas").addEventListener("click", (event) => {
  // The second half of a double click would fold the box that the first has opened.
  if (viewer.camera.dragged || event.detail > 1) return;
  const subject = viewer.drawing.subjectAt(event.target) ?? {};
  if (subject.item?.box) viewer.toggle(subject.item);
  else viewer.select(subject);
});

byId("home").textContent = model.title;
if (model.focus) viewer.goTo(items[model.focus]);
