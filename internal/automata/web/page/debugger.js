// The page asks for one view at a time, and draws it. Whatever comes from the program or the input is set as text.

/**
 * @typedef {{name: string, line: number, variables?: [string, string][]}} Frame
 * @typedef {{line: number, action: string, frames: Frame[]}} Thread
 * @typedef {{id: number, where: string, line: number, offsets?: number[], hit: boolean, idle?: string}} Breakpoint
 * @typedef {{offset: number, line: number, text: string}} Sentence
 * @typedef {object} View
 * @property {string} [program]
 * @property {string} [input]
 * @property {string[]} [source]
 * @property {number} edition
 * @property {number} version
 * @property {string} [notice]
 * @property {Sentence[]} [problems]
 * @property {number} size
 * @property {number} offset
 * @property {string} [error]
 * @property {number} from
 * @property {string | null} bytes in base 64
 * @property {Record<number, string>} marks
 * @property {boolean} unrun
 * @property {string[]} [reports]
 * @property {Thread[]} [threads]
 * @property {number} alive
 * @property {Record<number, number>} aliveAt
 * @property {Record<number, string>} lines
 * @property {{name: string, value: number}[]} [counters]
 * @property {Breakpoint[]} [breakpoints]
 * @property {Sentence[]} [explanation]
 * @typedef {{op: string, n?: number, text?: string, sentence?: Sentence, typed?: boolean}} Ask
 */

const ROW_BYTES = 16;
const ROW_PIXELS = 22;
const POLL_MILLISECONDS = 700;

/** @type {View} */
let view;
/** @type {string[]} */
let source = [];
/** @type {Sentence[]} */
let explanation = [];
/** @type {Sentence | undefined} the one whose line is lit */
let chosen;
/** @type {Element[]} the source lines that are not plain */
let lit = [];
/** @type {Ask[]} */
const queue = [];
/** @type {AbortController | undefined} */
let running;
let from = 0;
/** @type {string | undefined} what happened without being asked for, until something is */
let notice;

/** @param {string} id */
const $ = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @param {string} tag @param {string} className @param {(Node | string)[]} children */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** @param {string} text */
function say(text, error = false) {
  $("status").textContent = text;
  $("status").className = error ? "error" : "";
}

/** Queues a request. A held key or a dragged slider adds to the one that is waiting. @param {Ask} request */
function ask(request) {
  const last = queue.at(-1);
  if (last?.op === "step" && request.op === "step") last.n = (last.n ?? 0) + (request.n ?? 0);
  else if (!(last && request.op === "look")) queue.push(request);
  if (!running) void serve();
}

async function serve() {
  for (let request; (request = queue.shift()); ) {
    running = new AbortController();
    document.body.ariaBusy = "true";
    const slow = request.op === "look" ? undefined : setTimeout(() => say("Running… Esc stops it"), 200);
    const asked = from;
    try {
      const rows = Math.max(1, Math.floor($("input").clientHeight / ROW_PIXELS));
      const body = JSON.stringify({ op: request.op, n: request.n, text: request.text, from, rows, offset: view?.offset, edition: view?.edition });
      const response = await fetch("api", { method: "POST", body, signal: running.signal });
      if (!response.ok) throw new Error(await response.text());
      const before = view?.offset;
      view = await response.json();
      if (from === asked) from = view.from;
      draw(request, view.offset !== before);
    } catch (error) {
      say(running.signal.aborted ? "Stopped" : `cqct does not answer: ${error}`, true);
      queue.length = 0;
    }
    clearTimeout(slow);
  }
  running = undefined;
  document.body.ariaBusy = "false";
}

/** Looks again when a file has been edited, or another tab has done something. */
async function poll() {
  try {
    const shown = view;
    const version = Number(await (await fetch("version")).text());
    if (shown && shown === view && !running && version !== view.version) ask({ op: "look" });
  } catch {
    // The next thing that is asked says that cqct has gone.
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

/** An explanation lasts while only its own sentences are followed. @param {Ask} request @param {boolean} moved */
function updateExplanation(request, moved) {
  if (view.explanation) {
    explanation = view.explanation;
    chosen = view.reports ? undefined : explanation.find((s) => s.line > 0);
  } else if (request.sentence && view.program === undefined) {
    chosen = request.sentence;
  } else if (moved || view.program !== undefined) {
    explanation = [];
    chosen = undefined;
  }
}

/** @param {Ask} request @param {boolean} moved */
function draw(request, moved) {
  if (view.program !== undefined) open();
  if (request.typed && view.error === undefined) {
    if ($("where").value === request.text) $("where").value = "";
    $("where").blur();
  }
  updateExplanation(request, moved);
  drawInput();
  drawSource(moved || !["look", "break", "delete"].includes(request.op));
  $("problems").replaceChildren(...(view.problems ?? []).map(sentenceRow));
  drawThreads();
  drawExplanation();
  drawBreakpoints();
  if (document.activeElement !== $("offset")) $("offset").value = String(view.offset);
  for (const id of ["beginning", "previous", "back", "previous-report", "why"]) $(id).disabled = view.offset < 0;
  for (const id of ["end", "next", "continue", "next-report"]) $(id).disabled = view.offset >= view.size - 1;
  $("why").textContent = view.reports ? "Why this report?" : "Why no report?";
  const facts = (view.breakpoints ?? []).filter((b) => b.hit).map((b) => `Breakpoint ${b.id}`);
  if (view.reports) facts.push(`Report ${view.reports[0]}${view.reports.length > 1 ? " and more" : ""}`);
  if (view.offset < 0) facts.push("Before the first byte");
  else if (view.offset === view.size - 1) facts.push("End of input");
  if (view.unrun) facts.push("Not run this far yet: click a byte to see reports");
  if (view.notice || request.op !== "look") notice = view.notice;
  if (notice) facts.unshift(notice);
  if (request.op !== "look" || view.notice || $("status").className !== "error") say(view.error ?? facts.join(" · "), view.error !== undefined);
}

function open() {
  source = view.source ?? [];
  document.title = `${view.program} · cqct`;
  $("program-name").textContent = view.program ?? "";
  $("input-name").textContent = view.input ?? "";
  $("size").textContent = `of ${view.size.toLocaleString("en")} ${view.size === 1 ? "byte" : "bytes"}`;
  $("source-pane").hidden = source.length === 0;
  document.querySelector("main")?.classList.toggle("sourceless", source.length === 0);
  $("source").replaceChildren();
  source.forEach((text, i) => {
    const number = make("span", "number", String(i + 1));
    number.onclick = (event) => {
      if (event.detail <= 1) toggle((b) => b.line === i + 1, `:${i + 1}`);
    };
    $("source").append(make("div", "line", number, text, make("span", "values")));
  });
}

/** Removes the breakpoint that fits, or else sets one. @param {(b: Breakpoint) => boolean} fits @param {string} where */
function toggle(fits, where) {
  const old = view.breakpoints?.find(fits);
  ask(old ? { op: "delete", n: old.id } : { op: "break", text: where });
}

/** @param {number} offset */
const toggleOffset = (offset) => toggle((b) => b.where === `@${offset}`, `@${offset}`);

function drawInput() {
  const bytes = atob(view.bytes ?? "");
  const stops = new Set(view.breakpoints?.flatMap((b) => b.offsets ?? []));
  const path = new Set(explanation.map((s) => s.offset));
  /** @param {number} i @param {string} kind @param {(code: number) => string} spell */
  const cell = (i, kind, spell) => {
    if (i >= bytes.length) return make("span", `gap ${kind}`);
    const offset = view.from + i;
    const marks = { here: offset === view.offset, unread: offset > view.offset, report: offset in view.marks, break: stops.has(offset), path: path.has(offset) };
    const element = make("span", kind, spell(bytes.charCodeAt(i)));
    for (const [name, on] of Object.entries(marks)) element.classList.toggle(name, on);
    element.dataset.offset = String(offset);
    element.title = `offset ${offset}${marks.report ? `, report ${view.marks[offset]}` : ""}`;
    return element;
  };
  const rows = [];
  for (let start = 0; start < bytes.length; start += ROW_BYTES) {
    const columns = Array.from({ length: ROW_BYTES }, (_, i) => start + i);
    rows.push(make("div", "", make("span", "address", String(view.from + start)),
      ...columns.map((i) => cell(i, "hex", (c) => c.toString(16).padStart(2, "0"))),
      ...columns.map((i) => cell(i, "text", (c) => (c >= 32 && c < 127 ? String.fromCharCode(c) : "·")))));
  }
  $("input").replaceChildren(...rows);
  $("scroll").max = String(Math.max(0, Math.ceil(view.size / ROW_BYTES) - rows.length));
  $("scroll").hidden = $("scroll").max === "0";
  $("scroll").value = String(from / ROW_BYTES);
}

/** @param {number} line */
const reveal = (line) => $("source").children[line - 1]?.scrollIntoView({ block: "nearest", inline: "start" });

/** @param {boolean} moved */
function drawSource(moved) {
  for (const row of lit) {
    row.className = "line";
    row.lastElementChild?.replaceChildren();
  }
  lit = [];
  /** @param {number} line @param {string} className */
  const light = (line, className) => {
    const row = $("source").children[line - 1];
    if (!row) return;
    row.classList.add(className);
    lit.push(row);
    const here = view.threads?.filter((t) => t.line === line) ?? [];
    const alive = view.aliveAt[line] ?? 0;
    const values = alive === 1 && here.length === 1 ? here[0].frames[0].variables?.slice(-3).map(([name, value]) => `${name} = ${value}`).join(", ") : `${alive} ${alive === 1 ? "thread" : "threads"}`;
    if (alive > 0) row.lastElementChild?.replaceChildren(values ?? "");
  };
  for (const [line, className] of Object.entries(view.lines)) light(Number(line), className);
  for (const b of view.breakpoints ?? []) light(b.line, "stops");
  if (chosen) light(chosen.line, "named");
  if (moved && chosen?.line) reveal(chosen.line);
  else if (moved && view.threads) reveal(view.breakpoints?.find((b) => b.hit && b.line)?.line ?? view.threads[view.threads.length - 1].line);
}

/** @param {string} name @param {string | number} value */
const variable = (name, value) => make("span", "variable", `${name} = `, make("b", "", String(value)));

function drawThreads() {
  const rows = [];
  let line = 0;
  for (const thread of view.threads ?? []) {
    if (thread.line !== line) {
      line = thread.line;
      const heading = make("h3", view.lines[line] ?? "", make("b", "", String(line)), source[line - 1].trim());
      heading.onclick = () => reveal(thread.line);
      rows.push(heading);
    }
    rows.push(make("div", "thread", ...thread.frames.map((frame, depth) => make("div", "",
      depth === 0 ? `${thread.action} ` : "",
      make("span", "faint", depth === 0 ? `in ${frame.name}` : `from ${frame.name}${frame.line ? `, line ${frame.line}` : ""}`),
      ...(frame.variables ?? []).map(([name, value]) => variable(name, value))))));
  }
  const shown = view.threads?.length ?? 0;
  if (shown === 0) rows.push(make("div", "note faint", view.offset < 0 ? "Nothing has been read yet." : "No thread is alive."));
  $("threads").replaceChildren(...rows);
  $("alive").textContent = shown < view.alive ? `the first ${shown} of ${view.alive}` : String(view.alive);
  $("counters-pane").hidden = !view.counters;
  $("counters").replaceChildren(...(view.counters ?? []).map((c) => variable(c.name, c.value)));
}

/** A click on a sentence goes to its offset, and lights its line. @param {Sentence} s */
function sentenceRow(s) {
  const row = make("div", s.offset < 0 ? "note" : "sentence", s.text);
  row.classList.toggle("named", s === chosen);
  if (s.offset >= 0 || s.line > 0) {
    row.classList.add("link");
    row.onclick = () => ask({ op: "seek", n: s.offset >= 0 ? s.offset : view.offset, sentence: s });
  }
  return row;
}

function drawExplanation() {
  $("explanation").replaceChildren(...explanation.slice(-500).map(sentenceRow));
}

function drawBreakpoints() {
  $("breakpoints").replaceChildren(...(view.breakpoints ?? []).map((b) => {
    const remove = make("button", "", "×");
    remove.ariaLabel = `Remove breakpoint ${b.id}`;
    remove.onclick = (event) => {
      if (event.detail <= 1) ask({ op: "delete", n: b.id });
    };
    return make("div", b.hit ? "breakpoint read" : "breakpoint", make("span", b.idle ? "faint" : "", `${b.id}\u2002${b.where}${b.idle ? ` is idle: ${b.idle}` : ""}`), remove);
  }));
}

/** @param {number} row */
function scrollInput(row) {
  from = Math.max(0, Math.min(row, Number($("scroll").max))) * ROW_BYTES;
  ask({ op: "look" });
}

/** @type {Record<string, () => void>} */
const keys = {
  ArrowUp: () => ask({ op: "step", n: -ROW_BYTES }),
  ArrowDown: () => ask({ op: "step", n: ROW_BYTES }),
  PageUp: () => scrollInput(from / ROW_BYTES - $("input").children.length),
  PageDown: () => scrollInput(from / ROW_BYTES + $("input").children.length),
  Escape: () => running?.abort(),
  b: () => toggleOffset(view.offset),
  g: () => $("offset").select(),
};

/** @type {Record<string, () => Ask>} */
const buttons = {
  beginning: () => ({ op: "seek", n: -1 }),
  previous: () => ({ op: "step", n: -1 }),
  next: () => ({ op: "step", n: 1 }),
  end: () => ({ op: "seek", n: view.size - 1 }),
  back: () => ({ op: "continue", n: -1 }),
  continue: () => ({ op: "continue", n: 1 }),
  "previous-report": () => ({ op: "report", n: -1 }),
  "next-report": () => ({ op: "report", n: 1 }),
  why: () => ({ op: "why" }),
};
for (const [id, request] of Object.entries(buttons)) {
  const key = $(id).dataset.key ?? "";
  $(id).onclick = keys[key] = () => ask(request());
  $(id).title = `Key: ${key}`;
}

document.onkeydown = (event) => {
  if (event.target instanceof HTMLInputElement && event.target.type === "text") {
    if (event.key === "Escape") event.target.blur();
  } else if (Object.hasOwn(keys, event.key) && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    keys[event.key]();
  }
};
$("input").onclick = (event) => {
  const offset = event.target instanceof HTMLElement ? event.target.dataset.offset : undefined;
  if (offset === undefined) return;
  if (!event.shiftKey) ask({ op: "seek", n: Number(offset) });
  else if (event.detail <= 1) toggleOffset(Number(offset));
};
$("input").onwheel = (event) => {
  event.preventDefault();
  scrollInput(from / ROW_BYTES + Math.sign(event.deltaY) * Math.ceil(Math.abs(event.deltaY) / ROW_PIXELS / 2));
};
$("scroll").oninput = () => scrollInput(Number($("scroll").value));
$("seek").onsubmit = (event) => {
  event.preventDefault();
  const text = $("offset").value.replaceAll(",", "").trim();
  const n = Number(text);
  $("offset").blur();
  if (text === "") $("offset").value = String(view.offset);
  else if (Number.isSafeInteger(n)) ask({ op: "seek", n });
  else say("An offset is a whole number, in decimal or after 0x", true);
};
$("break").onsubmit = (event) => {
  event.preventDefault();
  if ($("where").value.trim() !== "") ask({ op: "break", text: $("where").value, typed: true });
};

ask({ op: "open" });
new ResizeObserver(() => ask({ op: "look" })).observe($("input"));
setTimeout(poll, POLL_MILLISECONDS);
