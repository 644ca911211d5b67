// What the mouse and the keyboard do.

const viewer = new Viewer();
const finder = new Finder(byId("search"), byId("results"));

const toggled = (part) => () => viewer.setShown(part, document.body.classList.contains(`without-${part}`));
const jump = (change) => () => viewer.act(change);

function showSummary() {
  viewer.select({});
  viewer.setShown("panel", true);
}

const commands = [
  ["home", null, jump(showSummary)],
  [null, "Escape", jump(() => viewer.select({}))],
  ["fold", "[", jump(() => viewer.fold())],
  ["unfold", "]", jump(() => viewer.unfold())],
  ["unfold-all", null, jump(() => viewer.setOpen(boxes, true))],
  ["shapes", "s", jump(() => viewer.toggleShapes())],
  ["zoom-out", "-", () => viewer.camera.zoom(1 / 1.3)],
  ["zoom-in", "+", () => viewer.camera.zoom(1.3)],
  ["fit", "0", jump(() => viewer.camera.fit())],
  ["toggle-map", "m", toggled("map")],
  ["toggle-panel", "i", toggled("panel")],
  ["close", null, toggled("panel")],
  [null, "n", () => viewer.goToMarked(1)],
  [null, "p", () => viewer.goToMarked(-1)],
  [null, "/", () => finder.input.select()],
];
for (const [id, , run] of commands) if (id) byId(id).addEventListener("click", run);

addEventListener("keydown", (event) => {
  if (event.target === finder.input || event.altKey) return;
  const isShortcut = event.ctrlKey || event.metaKey;
  const key = isShortcut ? { f: "/" }[event.key] : event.key;
  const { item } = viewer.selection;
  const command = commands.find(([, shortcut]) => shortcut === key);
  if (command) command[2]();
  else if (key?.startsWith("Arrow")) viewer.walk(key);
  else if (/^[1-9]$/.test(key)) viewer.goToOperand(Number(key));
  else if (key === "Enter" && item?.box && event.target === document.body) viewer.act(() => viewer.toggle(item));
  else return;
  if (key === "/") finder.input.focus();
  event.preventDefault();
});

byId("canvas").addEventListener("click", (event) => {
  // The second half of a double click would fold the box that the first has opened.
  if (viewer.camera.dragged || event.detail > 1) return;
  const subject = viewer.drawing.subjectAt(event.target);
  viewer.act(() => {
    if (subject?.item?.box) return viewer.toggle(subject.item);
    viewer.select(subject ?? {});
    if (subject || isNarrow()) viewer.setShown("panel", Boolean(subject));
    // The panel may just have covered it.
    const place = viewer.drawing.places.get(subject?.item);
    if (place && !viewer.camera.sees(place)) viewer.camera.centreOnPlace(place);
  });
});

byId("home").append(elided(model.title));
byId("shapes").parentNode.hidden = !hosts.length;
viewer.start();
