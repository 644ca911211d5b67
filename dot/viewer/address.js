// The reader's place, kept in the URL, so that reload, Back and a copied link all return to it.

const WRITE_INTERVAL = 120; // in ms; Safari allows 100 changes of the history in 10 s

const boxes = items.slice(1).filter((item) => item.box);
const hosts = [...new Set(items.map((item) => item.host).filter(Boolean))];
const openAtFirst = new Set(boxes.filter((box) => box.open));

/** The places in `things` of those that pass, as in `0-3.7`. */
function rangesOf(things, passes) {
  const ranges = [];
  things.forEach((thing, index) => {
    if (!passes(thing)) return;
    if (ranges.at(-1)?.at(-1) === index - 1) ranges.at(-1)[1] = index;
    else ranges.push([index]);
  });
  return ranges.map((range) => range.join("-")).join(".");
}

function inRanges(things, text) {
  const ranges = (text ?? "").split(".").filter(Boolean).map((range) => range.split("-").map(Number));
  return new Set(ranges.flatMap(([first, last = first]) => things.slice(first, last + 1)));
}

class Address {
  constructor(viewer) {
    this.viewer = viewer;
    this.timer = null;
    addEventListener("popstate", () => {
      this.isStale = false; // That place belongs to the entry that was left.
      viewer.act(() => this.restore(), false);
    });
  }

  /** A jump makes a new entry for Back. Moving about only updates the current one. */
  record(isJump) {
    if (isJump) {
      const place = this.text();
      if (place !== location.hash) this.write("pushState", place);
    } else if (this.timer) {
      this.isStale = true;
    } else {
      this.write("replaceState", this.text());
      this.timer = setTimeout(() => {
        this.timer = null;
        this.flush();
      }, WRITE_INTERVAL);
    }
  }

  flush() {
    if (this.isStale) this.write("replaceState", this.text());
  }

  write(method, place) {
    this.isStale = false;
    try {
      history[method](null, "", place);
    } catch (error) {
      if (error.name !== "SecurityError") throw error; // A page in a sandboxed frame has no URL of its own.
    }
  }

  text() {
    const { camera, selection: { item, tensors } } = this.viewer;
    const [x, y] = camera.centre;
    const selected = new Set(tensors);
    const fields = {
      at: `${x.toFixed(1)}_${y.toFixed(1)}_${camera.scale.toPrecision(5)}`,
      item: item?.id,
      tensors: tensors && rangesOf(values, (value) => selected.has(value)),
      toggled: rangesOf(boxes, (box) => Boolean(box.open) !== openAtFirst.has(box)),
      shapes: rangesOf(hosts, (host) => host.revealed),
    };
    return `#${new URLSearchParams(Object.entries(fields).filter(([, field]) => field))}`;
  }

  /** Goes to the place in the URL, and says whether it holds one. */
  restore() {
    const { viewer } = this;
    const fields = new URLSearchParams(location.hash.slice(1));
    const [x, y, scale] = (fields.get("at") ?? "").split("_").map(Number);
    if (![x, y, scale].every(Number.isFinite) || scale <= 0) return false;
    const toggled = inRanges(boxes, fields.get("toggled"));
    const revealed = inRanges(hosts, fields.get("shapes"));
    const tensors = [...inRanges(values, fields.get("tensors"))];
    for (const box of boxes) box.open = openAtFirst.has(box) !== toggled.has(box);
    for (const host of hosts) host.revealed = revealed.has(host);
    rewire();
    viewer.redraw();
    viewer.select(tensors.length ? { tensors } : { item: items[Number(fields.get("item")) || -1] });
    viewer.camera.scale = scale;
    viewer.camera.centreOn(x, y);
    return true;
  }
}
