// The parts that the panel, the search results and the legend are made of.

const MOST_LISTED = 40;
const NAME_TAIL = 14;

const byId = (id) => document.getElementById(id);
const grouped = (number) => number.toLocaleString("en");

/** Strings among the children become text nodes. */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

function button(className, onClick, ...children) {
  const made = element("button", className, children);
  made.addEventListener("click", onClick);
  return made;
}

/** style.css picks the pair of colours that suits the scheme. */
function tinted(made, colours) {
  ["--fill", "--stroke", "--dark-fill", "--dark-stroke"].forEach((name, index) => made.style.setProperty(name, colours[index]));
  made.classList.add("tinted");
  return made;
}

const swatch = (colours) => tinted(element("span", "swatch"), colours);
const section = (heading, content) => (content.flat().length ? [element("h2", "", heading), content] : []);

function table(rows) {
  const cells = rows.filter(([, value]) => value).map(([key, value]) => [element("dt", "", key), element("dd", "", value)]);
  return cells.length ? [element("dl", "", cells)] : [];
}

/** One line that loses its middle where it is too long: names differ at their ends. */
function elided(text, className = "") {
  const letters = [...text];
  const tail = letters.splice(letters.length <= NAME_TAIL ? 0 : Math.max(letters.length - NAME_TAIL, 8)).join("");
  const made = element("span", `elided ${className}`, element("span", "head", letters.join("")), element("span", "tail", tail));
  made.title = text;
  return made;
}

/** The first `step` things, and a button for more. Each press shows twice as many. */
function listed(things, describe, step = MOST_LISTED, noun = "", start = 0) {
  const end = Math.min(start + step, things.length);
  const shown = things.slice(start, end).map((thing, index) => describe(thing, start + index));
  if (end === things.length) return shown;
  const more = button("more", () => more.replaceWith(...listed(things, describe, 2 * step, noun, end).flat()),
    `${grouped(end)} of ${grouped(things.length)}${noun && " "}${noun} shown. Show more`);
  return [...shown, more];
}

/** A link to an item. */
function entry(item, lead = "", count = "") {
  const name = (item.box ? item.path : item.name || item.origin?.[1] || item.results[0]?.name) ?? "";
  const { title } = item.caption;
  return button(count ? "entry tall" : "entry", () => viewer.goTo(item), lead, swatch(viewer.drawing.coloursOf(item)), elided(title, "kind"),
    name !== title && elided(name, "quiet"), count && element("span", "count", count));
}
