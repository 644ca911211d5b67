// Tables of a weight's elements and scales, as elements.py wrote them.

const ARRAY_TYPES = {
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
  float32: Float32Array, float64: Float64Array,
};
const ROWS_LISTED = 16;
const LETTERS_IN_A_ROW = 36;

/** The fewest digits that give this float32 back. */
function float32Text(number) {
  for (let digits = 1; digits < 9; digits++) {
    const short = Number(number.toPrecision(digits));
    if (Math.fround(short) === number) return String(short);
  }
  return String(Number(number.toPrecision(9)));
}

function indexText(offset, shape) {
  const index = [];
  for (const size of [...shape].reverse()) {
    index.unshift(offset % size);
    offset = Math.floor(offset / size);
  }
  return `[${index.join(",")}]`;
}

/** Each row starts with the index of its first number, and stays within one run of the innermost axis. */
function numberTable({ shape, dtype, bytes }) {
  const numbers = new ARRAY_TYPES[dtype](Uint8Array.from(atob(bytes), (letter) => letter.charCodeAt(0)).buffer);
  const texts = Array.from(numbers, dtype === "float32" ? float32Text : String);
  const run = shape.findLast((size) => size > 1) ?? 1;
  const room = (LETTERS_IN_A_ROW - indexText(texts.length - 1, shape).length / 2) / (greatest(texts.map((text) => text.length)) + 1);
  const columns = Math.min(run, run <= room ? run : 2 ** Math.floor(Math.log2(Math.max(room, 2))));
  const rows = [];
  for (let start = 0; start < texts.length; start = rows.at(-1).end) {
    rows.push({ start, end: Math.min(start + columns, start - (start % run) + run, texts.length) });
  }
  const made = element("div", "numbers", listed(rows, ({ start, end }) => [
    element("span", "index", indexText(start, shape)),
    ...texts.slice(start, end).map((text) => element("span", "number", text)),
  ], ROWS_LISTED, "rows"));
  made.style.setProperty("--columns", columns);
  const size = shape.reduce((a, b) => a * b, 1);
  return [element("p", "quiet", size > texts.length ? `The first ${grouped(texts.length)} of ${grouped(size)}.` : `All ${grouped(size)}.`), made];
}

/** Closed, and empty until it is opened. */
function listing(numbers) {
  const summary = element("summary", "", numbers.title);
  const made = element("details", "", summary);
  summary.addEventListener("click", () => made.append(...numberTable(numbers)), { once: true });
  return made;
}
