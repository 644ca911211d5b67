// Panning, zooming, and the small map in the corner.

const READABLE_SCALE = 0.8;
const MAP_SIZE = { width: 120, height: 260 };
const DRAG_SLACK = 4;

class Camera {
  constructor(canvas, scene, map, onMove) {
    Object.assign(this, { canvas, scene, map, onMove, x: 0, y: 0, scale: 1 });
    this.mapImage = document.createElement("canvas");
    this.listenToPointers();
    canvas.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    for (const type of ["pointerdown", "pointermove"]) map.addEventListener(type, (event) => this.onMap(event));
    addEventListener("resize", () => this.update());
  }

  get size() {
    return this.canvas.getBoundingClientRect();
  }

  /** The point of the drawing that is in the middle of the screen. */
  get centre() {
    return [(this.size.width / 2 - this.x) / this.scale, (this.size.height / 2 - this.y) / this.scale];
  }

  /** The scale at which the whole drawing shows. */
  get fittingScale() {
    return Math.min((this.size.width - 40) / this.bounds.width, (this.size.height - 50) / this.bounds.height, 1.3);
  }

  look(drawing) {
    const { width, height } = (this.bounds = drawing.bounds);
    // A very tall graph is stretched sideways, or its map would be a line.
    const scaleY = Math.min(MAP_SIZE.height / height, MAP_SIZE.width / width);
    this.mapScale = { x: Math.max(scaleY, 48 / width), y: Math.max(scaleY, 32 / height) };
    for (const each of [this.map, this.mapImage]) {
      each.width = Math.ceil(width * this.mapScale.x);
      each.height = Math.ceil(height * this.mapScale.y);
    }
    const isDark = matchMedia("(prefers-color-scheme: dark)").matches;
    const pen = this.mapImage.getContext("2d");
    for (const [item, place] of drawing.places) {
      pen.fillStyle = item.open ? "#8793a11c" : drawing.coloursOf(item)[isDark ? 3 : 1];
      pen.fillRect(...this.onTheMap(place));
    }
  }

  onTheMap({ x, y, width, height }) {
    const scale = this.mapScale;
    return [x * scale.x, y * scale.y, Math.max(width * scale.x, 1), Math.max(height * scale.y, 1)];
  }

  update() {
    const { x, y, scale, size } = this;
    this.scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    this.scene.classList.toggle("distant", scale < 0.3);
    const pen = this.map.getContext("2d");
    pen.clearRect(0, 0, this.map.width, this.map.height);
    pen.drawImage(this.mapImage, 0, 0);
    const window = this.onTheMap({ x: -x / scale, y: -y / scale, width: size.width / scale, height: size.height / scale });
    pen.fillStyle = "#1264d922";
    pen.strokeStyle = "#1264d9";
    pen.fillRect(...window);
    pen.strokeRect(...window);
    this.map.hidden = scale <= this.fittingScale;
    this.onMove();
  }

  move(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.update();
  }

  zoom(factor, aroundX = this.size.width / 2, aroundY = this.size.height / 2) {
    factor = clamp(this.scale * factor, Math.min(this.fittingScale, 0.2), 4) / this.scale;
    this.scale *= factor;
    this.move((this.x - aroundX) * (factor - 1), (this.y - aroundY) * (factor - 1));
  }

  centreOn(x, y) {
    this.move(this.size.width / 2 - x * this.scale - this.x, this.size.height / 2 - y * this.scale - this.y);
  }

  fit() {
    this.scale = this.fittingScale;
    this.centreOn(this.bounds.width / 2, this.bounds.height / 2);
  }

  /** Everything if it can be read so, else the top, from `first` on. */
  start(first) {
    this.fit();
    if (this.scale >= READABLE_SCALE * 0.75) return;
    const { width } = this.bounds;
    this.scale = clamp((this.size.width - 40) / width, READABLE_SCALE * 0.85, 1);
    const half = Math.min(this.size.width / this.scale, width) / 2;
    this.centreOn(clamp(first.x + first.width / 2, half, width - half), 0);
    this.move(0, 12 - this.y);
  }

  /** Moves, if need be, so that this place can be read. */
  show({ x, y, width, height }) {
    const { scale, size } = this;
    const [left, top] = [this.x + x * scale, this.y + y * scale];
    const isInside = left >= 0 && top >= 0 && left + width * scale <= size.width && top + height * scale <= size.height;
    if (isInside && scale >= READABLE_SCALE * 0.8) return;
    this.scale = Math.max(scale, READABLE_SCALE);
    this.centreOnPlace({ x, y, width, height });
  }

  centreOnPlace({ x, y, width, height }) {
    this.centreOn(x + width / 2, y + Math.min(height / 2, (this.size.height / 2 - 30) / this.scale));
  }

  /** Whether the middle of this place's top edge is on the screen. */
  sees({ x, y, width }) {
    const [left, top] = [this.x + (x + width / 2) * this.scale, this.y + y * this.scale];
    return left >= 0 && top >= 0 && left <= this.size.width && top <= this.size.height - 20;
  }

  onWheel(event) {
    event.preventDefault();
    const unit = event.deltaMode ? 20 : 1;
    if (event.shiftKey) return this.move(0, -(event.deltaY || event.deltaX) * unit);
    const speed = event.ctrlKey ? 0.01 : 0.002; // A pinch on a trackpad arrives as small steps, with Ctrl.
    const step = clamp(-event.deltaY * unit * speed, -0.4, 0.4);
    this.zoom(Math.exp(step), event.clientX - this.size.left, event.clientY - this.size.top);
  }

  onMap(event) {
    if (!event.buttons) return;
    this.map.setPointerCapture(event.pointerId);
    this.centreOn(event.offsetX / this.mapScale.x, event.offsetY / this.mapScale.y);
  }

  /** One pointer drags and two pinch. `dragged` tells a click from the end of a drag. */
  listenToPointers() {
    const pointers = new Map();
    const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    this.canvas.addEventListener("pointerdown", (event) => {
      if (event.button === 2) return;
      pointers.set(event.pointerId, event);
      this.dragged = false;
    });
    addEventListener("pointermove", (event) => {
      const before = pointers.get(event.pointerId);
      if (!before || (!this.dragged && distance(before, event) < DRAG_SLACK)) return;
      this.dragged = true;
      this.canvas.classList.add("dragging");
      pointers.set(event.pointerId, event);
      const other = [...pointers.values()].find((pointer) => pointer !== event);
      if (!other) return this.move(event.clientX - before.clientX, event.clientY - before.clientY);
      const factor = distance(event, other) / Math.max(distance(before, other), 1);
      this.zoom(factor, other.clientX - this.size.left, other.clientY - this.size.top);
    });
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, (event) => {
        pointers.delete(event.pointerId);
        this.canvas.classList.remove("dragging");
      });
    }
  }
}
