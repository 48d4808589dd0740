/** @typedef {{name: string, weight: number, depth: number, parent?: Call, children: Call[]}} Call */

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {{names: string[], nodes: [number, number, number][], timed: boolean}} */
const data = JSON.parse(element("data").textContent ?? "");
const search = /** @type {HTMLInputElement} */ (element("search"));
const graph = element("graph");
const rowHeight = 20;

/** @type {Call[]} */
const calls = [];
for (const [at, name, weight] of data.nodes) {
  const parent = calls[at];
  const call = { name: data.names[name], weight, depth: parent ? parent.depth + 1 : 0, parent, children: [] };
  parent?.children.push(call);
  calls.push(call);
}
for (const call of calls) call.children.sort((a, b) => b.weight - a.weight);
const root = calls[0];
let zoomed = root;

/** @param {number} weight */
const share = (weight) => `${((100 * weight) / (root.weight || 1)).toFixed(1)}%`;

/** @param {Call} call */
const matches = (call) => call !== root && search.value !== "" && call.name.toLowerCase().includes(search.value.toLowerCase());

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
  b.textContent = call.name;
  b.title = `${share(call.weight)}  ${data.timed ? `${(call.weight / 1e9).toFixed(3)} s` : call.weight}  ${call.name}`;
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
  const boxes = document.createDocumentFragment();
  for (let call = top.parent; call; call = call.parent) boxes.prepend(box(call, 0, 1));
  const pixel = top.weight / graph.clientWidth;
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

search.addEventListener("input", () => {
  element("matched").textContent = search.value && `${share(matched())} matched`;
  draw(zoomed);
});
element("reset").addEventListener("click", () => draw(root));
addEventListener("resize", () => draw(zoomed));
addEventListener("keydown", (e) => {
  if (e.key === "Escape") draw(root);
  if (e.key === "/" && e.target !== search) {
    e.preventDefault();
    search.focus();
  }
});
draw(root);
