/** @typedef {{name: string, forms: string[], weight: number, self: number, depth: number, parent?: Call, children: Call[]}} Call */

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {{names: string[][], nodes: [number, number, number][], timed: boolean}} each name comes with its shorter forms */
const data = JSON.parse(element("data").textContent ?? "");
const search = /** @type {HTMLInputElement} */ (element("search"));
const graph = element("graph");
const rowHeight = 20;
const letterWidth = 7.3;
const hottestShown = 15;

/** @type {Call[]} */
const calls = [];
for (const [at, name, weight] of data.nodes) {
  const parent = calls[at];
  const forms = data.names[name];
  const call = { name: forms[0], forms, weight, self: weight, depth: parent ? parent.depth + 1 : 0, parent, children: [] };
  parent?.children.push(call);
  if (parent) parent.self -= weight;
  calls.push(call);
}
for (const call of calls) call.children.sort((a, b) => b.weight - a.weight);
const root = calls[0];
let zoomed = root;
let pageWidth = 0;

/** @param {number} weight */
const share = (weight) => `${((100 * weight) / (root.weight || 1)).toFixed(1)}%`;

/** @param {number} weight */
const amount = (weight) => (data.timed ? `${(weight / 1e9).toFixed(3)} s` : String(weight));

/** @type {Set<string>} the names that the search finds */
let found = new Set();

/** @param {Call} call */
const matches = (call) => call !== root && found.has(call.name);

/** Returns the longest form of a name that fits. @param {string[]} forms @param {number} pixels */
const fitting = (forms, pixels) => forms.find((form) => form.length * letterWidth + 6 <= pixels) ?? forms[forms.length - 1];

/** @param {string} name */
function colour(name) {
  let hash = 0;
  for (const c of name) hash = (hash * 31 + c.charCodeAt(0)) % 9973;
  return name.startsWith("[") ? "#c4c8cc" : `hsl(${8 + (hash % 44)} 90% ${66 + (hash % 11)}%)`;
}

/**
 * @param {Call} call
 * @param {number} left  as a fraction of the page, like width
 * @param {number} width
 */
function box(call, left, width) {
  const b = document.createElement("button");
  b.textContent = fitting(call.forms, width * pageWidth);
  b.title = `${share(call.weight)}  ${amount(call.weight)}  (self ${share(call.self)}  ${amount(call.self)})  ${call.name}`;
  b.classList.toggle("match", matches(call));
  b.classList.toggle("outer", call.depth < zoomed.depth);
  Object.assign(b.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${call.depth * rowHeight}px`, background: colour(call.name) });
  b.addEventListener("click", () => draw(call));
  for (const event of ["mouseenter", "focus"]) b.addEventListener(event, () => (element("detail").textContent = b.title));
  return b;
}

/** Draws a call across the page, below its callers. @param {Call} top */
function draw(top) {
  zoomed = top;
  pageWidth = graph.clientWidth;
  const boxes = document.createDocumentFragment();
  for (let call = top.parent; call; call = call.parent) boxes.prepend(box(call, 0, 1));
  const pixel = top.weight / pageWidth;
  let depth = 0;
  const pending = [{ call: top, left: 0 }];
  for (let { call, left } of pending) {
    boxes.append(box(call, left / top.weight, call.weight / top.weight));
    depth = call.depth;
    for (const child of call.children) {
      if (child.weight >= pixel) pending.push({ call: child, left });
      left += child.weight;
    }
  }
  graph.style.height = `${(depth + 1) * rowHeight}px`;
  graph.replaceChildren(boxes);
}

/** Returns the weight of the samples that have a match, each counted once. */
function matched() {
  let weight = 0;
  const pending = [root];
  for (const call of pending) {
    if (matches(call)) weight += call.weight;
    else for (const child of call.children) pending.push(child);
  }
  return weight;
}

/** Returns the names that hold some text. If none does, it is a regular expression. @param {string} text */
function find(text) {
  const names = data.names.map((forms) => forms[0]);
  const plain = names.filter((name) => name.toLowerCase().includes(text.toLowerCase()));
  if (plain.length > 0) return plain;
  const pattern = new RegExp(text, "i");
  return names.filter((name) => pattern.test(name));
}

/** @param {string[]} names */
function highlight(names) {
  found = new Set(names);
  element("matched").textContent = search.value && `${share(matched())} matched`;
  draw(zoomed);
}

function searchAgain() {
  try {
    highlight(search.value === "" ? [] : find(search.value));
  } catch {
    highlight([]);
    element("matched").textContent = "Not in any name, and not a regular expression";
  }
}

/** Sums each function over all its callers. A sample counts once in the total, however deep the recursion. */
function functions() {
  /** @type {Map<string, {forms: string[], self: number, total: number, open: number}>} */
  const sums = new Map();
  const pending = root.children.map((call) => ({ call, leaving: false }));
  for (let step; (step = pending.pop()); ) {
    const { call, leaving } = step;
    const sum = sums.get(call.name) ?? { forms: call.forms, self: 0, total: 0, open: 0 };
    sums.set(call.name, sum);
    sum.open += leaving ? -1 : 1;
    if (leaving) continue;
    sum.self += call.self;
    if (sum.open === 1) sum.total += call.weight;
    pending.push({ call, leaving: true });
    for (const child of call.children) pending.push({ call: child, leaving: false });
  }
  return [...sums.values()].filter((sum) => sum.self > 0).sort((a, b) => b.self - a.self);
}

function drawHottest() {
  const rows = /** @type {HTMLTableSectionElement} */ (element("functions"));
  for (const { forms, self, total } of functions().slice(0, hottestShown)) {
    const row = rows.insertRow();
    for (const text of [share(self), amount(self), share(total)]) row.insertCell().textContent = text;
    const name = document.createElement("button");
    row.insertCell().append(name);
    name.textContent = fitting(forms, graph.clientWidth - 260);
    name.title = forms[0];
    name.addEventListener("click", () => {
      search.value = `^${forms[0].replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$`;
      highlight([forms[0]]);
    });
  }
  element("hottest").hidden = rows.rows.length === 0;
}

function reset() {
  draw(root);
  scrollTo(0, 0);
}

search.addEventListener("input", searchAgain);
element("reset").addEventListener("click", reset);
addEventListener("resize", () => draw(zoomed));
addEventListener("keydown", (e) => {
  if (e.key === "Escape" && e.target === search) {
    search.value = "";
    search.blur();
    searchAgain();
  } else if (e.key === "Escape") {
    reset();
  } else if (e.key === "/" && e.target !== search) {
    e.preventDefault();
    search.focus();
  }
});
graph.hidden = element("detail").hidden = root.weight === 0;
drawHottest();
draw(root);
