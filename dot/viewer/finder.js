// The search box and its results.

const MOST_RESULTS = 100;

/** What an item can be found by, a line each. */
function keysOf(item) {
  const weights = item.operands.map(({ value }) => value).filter((value) => !value.source);
  const tensors = [...item.results, ...weights].flatMap((value) => [value.name, value.opName]);
  const keys = [item.caption.title, item.name, item.path, item.state, ...(item.origin ?? []).slice(0, 2), ...tensors];
  return (item.keys ??= `\n${keys.join("\n")}\n`.toLowerCase());
}

/** The things whose keys hold every word of the query. Whole names come first. */
function matching(things, keys, wanted) {
  const words = wanted.split(/\s+/);
  const exact = [];
  const partial = [];
  for (const thing of things) {
    const text = keys(thing);
    if (text.includes(`\n${wanted}\n`)) exact.push(thing);
    else if (words.every((word) => text.includes(word))) partial.push(thing);
  }
  return exact.concat(partial);
}

/** The items that match, and the file's operators that match but have no op. `type:Exp` gives that op type alone. */
function search(query, box) {
  const wanted = query.trim().toLowerCase();
  const candidates = itemsIn(box).slice(1);
  if (!wanted) return [[], []];
  if (wanted.startsWith("type:")) {
    return [candidates.filter((item) => isOp(item) && item.caption.title.toLowerCase() === wanted.slice(5).trim()), []];
  }
  return [
    matching(candidates, (item) => item.keys ?? keysOf(item), wanted),
    matching(model.merged, (names) => `\n${names.join("\n")}\n`.toLowerCase(), wanted),
  ];
}

class Finder {
  constructor(input, list) {
    Object.assign(this, { input, list, current: -1, within: root });
    input.addEventListener("input", () => this.find(input.value));
    input.addEventListener("focus", () => this.refresh());
    input.addEventListener("blur", () => (list.hidden = true));
    input.addEventListener("keydown", (event) => this.onKey(event));
    list.addEventListener("mousedown", (event) => event.preventDefault()); // or the list would close under the click
    list.addEventListener("click", (event) => event.target.closest(".entry") && input.blur());
  }

  find(query, within = root) {
    this.within = within;
    if (this.input.value !== query) this.input.value = query;
    this.input.focus();
    this.refresh();
  }

  refresh() {
    const [found, merged] = search(this.input.value, this.within);
    const where = this.within === root ? "" : ` in ${this.within.caption.title}`;
    const count = `${grouped(found.length)} ${found.length === 1 ? "match" : "matches"}${where}`;
    const operator = ([type, name]) => element("div", "merged", elided(type, "kind"), elided(name, "quiet"));
    this.current = -1;
    this.list.replaceChildren(element("div", "",
      (found.length || !merged.length) && element("p", "", count),
      listed(found, (item) => entry(item), MOST_RESULTS),
      merged.length && element("p", "", `${grouped(merged.length)} in the file, read as part of another op`),
      listed(merged, operator)));
    this.list.hidden = !this.input.value.trim();
    viewer.found = found;
    viewer.highlight();
  }

  onKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1, Enter: this.current < 0 ? 1 : 0 }[event.key];
    if (event.key === "Escape") this.find("");
    if (step !== undefined && viewer.found.length) {
      event.preventDefault();
      const isFirst = this.current < 0;
      const entries = this.list.getElementsByClassName("entry");
      entries[this.current]?.classList.remove("current");
      this.current = clamp(this.current + step, 0, viewer.found.length - 1);
      if (this.current === entries.length) this.list.querySelector(".more").click();
      entries[this.current].classList.add("current");
      entries[this.current].scrollIntoView({ block: "nearest" });
      viewer.goTo(viewer.found[this.current], { isJump: isFirst });
    }
    if (event.key === "Escape" || event.key === "Enter") this.input.blur();
  }
}
