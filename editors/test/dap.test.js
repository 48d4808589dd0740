// cqct dap, driven by the client with which VS Code's own adapters are tested. $CQCT is the command.
const assert = require("node:assert/strict");
const { execFileSync, spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { after, test } = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");
const { DebugClient } = require("@vscode/debugadapter-testsupport");

const cqct = process.env.CQCT ?? "cqct";
const dir = fs.mkdtempSync(path.join(os.tmpdir(), "dap"));
const source = { path: path.join(__dirname, "program.c") };
const program = path.join(dir, "program");
const [ADD, SPIN, CALL] = ["ADD", "SPIN", "CALL"].map((mark) => fs.readFileSync(source.path, "utf8").split("\n").findIndex((l) => l.includes(mark)) + 1);
execFileSync("gcc", ["-g", "-pthread", "-o", program, source.path]);
after(() => fs.rmSync(dir, { recursive: true }));

class Editor extends DebugClient {
  output = "";
  threadId = 0;
  frameId = 0;

  /** @param {import("node:test").TestContext} t */
  constructor(t) {
    super(cqct, "dap", "cqct");
    this.defaultTimeout = 60000;
    this.adapter = spawn(cqct, ["dap"], { stdio: ["pipe", "pipe", "inherit"] });
    this.connect(this.adapter.stdout, this.adapter.stdin);
    this.on("output", (e) => (this.output += e.body.output));
    t.after(() => this.adapter.stdin.end());
  }

  /** @param {string} command @param {object} [args] @returns {Promise<any>} */
  async ask(command, args) {
    return (await this.send(command, { threadId: this.threadId, frameId: this.frameId, ...args })).body;
  }

  /** @param {string} request @param {object} config */
  async open(request, config) {
    await this.initializeRequest();
    await Promise.all([once(this, "initialized"), this.send(request, config)]);
    return this;
  }

  /** Makes a request, and says why and where the program then stops. @param {string} command @param {object} [args] */
  async move(command, args) {
    const [[stop]] = await Promise.all([once(this, "stopped"), this.ask(command, args)]);
    this.threadId = stop.body.threadId;
    const [top] = (await this.ask("stackTrace", { levels: 1 })).stackFrames;
    this.frameId = top.id;
    return `${stop.body.reason} ${top.name}:${top.line}`;
  }

  /** @param {string} expression */
  async value(expression, context = "watch") {
    return (await this.ask("evaluate", { expression, context })).result;
  }

  /** @param {number} variablesReference @returns {Promise<Record<string, any>>} */
  async children(variablesReference, page = {}) {
    const { body } = await this.variablesRequest({ variablesReference, ...page });
    return Object.fromEntries(body.variables.map((v) => [v.name, v]));
  }

  async locals() {
    return this.children((await this.ask("scopes")).scopes[0].variablesReference);
  }
}

/** @param {string} name @param {(e: Editor, t: import("node:test").TestContext) => Promise<void>} body */
const session = (name, body) => test(name, { timeout: 60000 }, (t) => body(new Editor(t), t));

session("the client's own scenario", async (e) => {
  await e.hitBreakpoint({ program }, { ...source, line: ADD });
});

session("breakpoints, variables and steps", async (e) => {
  await e.open("launch", { program });
  const { breakpoints } = await e.ask("setBreakpoints", { source, breakpoints: [
    { line: ADD, condition: "n == 4" }, { line: CALL, hitCondition: "% 5", logMessage: "i={i} {nope}" }, { line: ADD, condition: "n ==" }, { line: 9999 }] });
  assert.deepEqual(breakpoints.map((/** @type {any} */ b) => b.verified), [true, true, false, false]);
  assert.equal(await e.move("configurationDone"), `breakpoint add:${ADD}`);
  const { p, n } = await e.locals();
  assert.equal(n.value, "4");
  const point = await e.children(p.variablesReference);
  assert.equal(await e.value(point.flag.evaluateName), "5");
  assert.equal((await e.children(point.next.variablesReference)).y.value, "2");
  assert.equal((await e.ask("setVariable", { variablesReference: p.variablesReference, name: "x", value: "n * 25" })).value, "100");
  assert.equal((await e.ask("setExpression", { expression: "origin.flag", value: "9" })).value, "1");
  const table = await e.ask("evaluate", { expression: "table" });
  assert.equal(table.indexedVariables, 300);
  assert.equal((await e.children(table.variablesReference, { filter: "indexed", start: 3, count: 1 }))["[3]"].value, "6");
  await assert.rejects(e.value("total++", "hover"), /may not change/);
  assert.equal(await e.value("n / 8.0"), "0.5");
  assert.equal(await e.value("@define twice(x) { return 2 * x; } twice(frame`n) + target`total", "repl"), "14");
  assert.deepEqual((await e.ask("completions", { text: "target`orig", column: 12 })).targets, [{ label: "origin" }]);

  await e.ask("writeMemory", { memoryReference: p.memoryReference, offset: 4, data: btoa("\x07") });
  assert.equal(atob((await e.ask("readMemory", { memoryReference: p.memoryReference, count: 5 })).data), "d\0\0\0\x07");
  assert.equal((await e.ask("readMemory", { memoryReference: "0", count: 8 })).unreadableBytes, 8);
  const pc = (await e.ask("stackTrace")).stackFrames[0].instructionPointerReference;
  const { instructions } = await e.ask("disassemble", { memoryReference: pc, instructionOffset: -20, instructionCount: 30 });
  assert.deepEqual([instructions.length, instructions[20].address, instructions[20].line], [30, pc, ADD]);
  await e.move("stepIn", { granularity: "instruction" });
  assert.equal((await e.ask("stackTrace")).stackFrames[0].instructionPointerReference, instructions[21].address);
  await assert.rejects(e.children(p.variablesReference), /no variable/);

  assert.equal(await e.move("next"), `step add:${ADD + 1}`);
  assert.equal(await e.move("evaluate", { expression: "target.next()", context: "repl" }), `step add:${ADD + 2}`);
  assert.equal(await e.move("stepOut"), `step main:${CALL}`);
  assert.equal((await e.locals())["(returned)"].value, "110");
  const { dataId } = await e.ask("dataBreakpointInfo", { name: "table[7]" });
  await e.ask("setDataBreakpoints", { breakpoints: [{ dataId }] });
  assert.match(await e.move("continue"), /^data breakpoint add/);
  assert.equal(await e.value("n"), "7");
  const [[exit]] = await Promise.all([once(e, "exited"), once(e, "terminated"), e.ask("continue")]);
  assert.equal(exit.body.exitCode, 3);
  assert.match(e.output, /i=5 <.*nope.*>\ni=10 <.*>\ntotal 55\n$/);
});

session("instructions and registers", async (e) => {
  await e.open("launch", { program });
  await e.ask("setBreakpoints", { source, breakpoints: [{ line: CALL, hitCondition: "1" }] });
  await e.move("configurationDone");
  const pc = async () => (await e.ask("stackTrace")).stackFrames[0].instructionPointerReference;
  const { instructions } = await e.ask("disassemble", { memoryReference: await pc(), instructionCount: 8 });
  const call = instructions.findIndex((/** @type {any} */ i) => i.instruction.startsWith("call"));
  await e.ask("setInstructionBreakpoints", { breakpoints: [{ instructionReference: instructions[call].address }] });
  assert.equal(await e.move("continue"), `instruction breakpoint main:${CALL}`);
  await e.ask("setVariable", { variablesReference: (await e.ask("scopes")).scopes[1].variablesReference, name: "rsi", value: "i + 20" });
  assert.equal(await e.value("$rsi - i"), "20");
  await e.ask("setExpression", { expression: "$rax", value: "$rsi * 2" });
  assert.equal(await e.value("$rax"), "42");
  assert.equal((await e.ask("evaluate", { expression: "$pc" })).memoryReference, await pc());
  await e.move("next", { granularity: "instruction" });
  assert.deepEqual([await pc(), await e.value("total")], [instructions[call + 1].address, "21"]);
  await assert.rejects(e.ask("setExpression", { expression: "total + 1", value: "5" }), /cannot be set/);
});

session("gdb's commands and assignments in the console", async (e) => {
  await e.open("launch", { program });
  await e.ask("setBreakpoints", { source, breakpoints: [{ line: ADD }] });
  assert.equal(await e.move("configurationDone"), `breakpoint add:${ADD}`);
  assert.equal(await e.value("p/x n + 15", "repl"), "$1 = 0x10");
  assert.match(await e.value("up", "repl"), /^#1 .* in main /);
  assert.equal(await e.value("p i", "repl"), "$2 = 1");
  await e.value("down", "repl");
  assert.equal(await e.value("n = 39", "repl"), "39");
  assert.equal(await e.value("n++", "repl"), "39");
  assert.equal(await e.value("p->x += 1", "repl"), "2");
  assert.equal(await e.value("n + origin.x"), "42");
  await assert.rejects(e.value("n = 1; total = 2", "repl"), /n is a variable of the program's/);
  assert.equal(await e.value("mine = 3", "repl"), "3");
  await assert.rejects(e.value("run", "repl"), /the editor starts the program/);
  assert.equal(await e.move("evaluate", { expression: "next", context: "repl" }), `step add:${ADD + 1}`);
  assert.equal(await e.value("total"), "40");
  await e.ask("setBreakpoints", { source, breakpoints: [] });
  await e.value("tbreak add if n == 4", "repl");
  assert.equal(await e.move("continue"), `breakpoint add:${ADD}`);
  assert.equal(await e.value("info breakpoints", "repl"), "No breakpoints or watchpoints.");
});

session("a stop in a library selects the user's frame", async (e) => {
  await e.open("launch", { program });
  await e.ask("setFunctionBreakpoints", { breakpoints: [{ name: "printf" }] });
  await e.move("configurationDone");
  const { stackFrames } = await e.ask("stackTrace");
  assert.equal(stackFrames.find((/** @type {any} */ f) => f.source).name, "main");
  e.frameId = 0;
  assert.equal(await e.value("p argc", "repl"), "$1 = 1");
});

session("pausing the console, and terminate", async (e) => {
  await e.open("launch", { program, args: ["spin"], stopOnEntry: true });
  await e.move("configurationDone");
  const started = once(e, "output");
  const script = assert.rejects(e.value("target.cont()", "repl"), /interrupted/);
  await started;
  assert.match(await e.move("pause"), /^pause/);
  await script;
  await Promise.all([once(e, "terminated"), e.ask("terminate")]);
  assert.throws(() => process.kill(e.threadId, 0), /ESRCH/);
});

const link = path.join(dir, "link");
fs.symlinkSync(__dirname, link);
for (const [how, compiledIn, config, file] of /** @type {[string, string, object, string][]} */ ([
  ["a map", "/build", { sourceMap: { "/build": __dirname } }, source.path],
  ["a map of relative paths", ".", { sourceMap: { ".": __dirname } }, source.path],
  ["cwd", ".", { cwd: __dirname }, source.path],
  ["a symbolic link", __dirname, {}, path.join(link, "program.c")],
])) {
  session(`sources found by ${how}`, async (e) => {
    const moved = path.join(dir, "moved");
    execFileSync("gcc", ["-g", `-fdebug-prefix-map=${__dirname}=${compiledIn}`, "-o", moved, "-pthread", "program.c"], { cwd: __dirname });
    await e.open("launch", { program: moved, ...config });
    assert.ok((await e.ask("setBreakpoints", { source: { path: file }, breakpoints: [{ line: ADD }] })).breakpoints[0].verified);
    assert.equal(await e.move("configurationDone"), `breakpoint add:${ADD}`);
    assert.equal((await e.ask("stackTrace")).stackFrames[0].source.path, source.path);
    const [other] = (await e.ask("setBreakpoints", { source: { path: "/absent/program.c" }, breakpoints: [{ line: ADD }] })).breakpoints;
    assert.match(other.message, /sourceMap/);
  });
}

session("C++", async (e) => {
  const classes = path.join(dir, "classes");
  execFileSync("g++", ["-g", "-o", classes, path.join(__dirname, "classes.cc")]);
  await e.open("launch", { program: classes });
  await e.ask("setFunctionBreakpoints", { breakpoints: [{ name: "use" }] });
  await e.move("configurationDone");
  const { shape, groups, n } = await e.locals();
  assert.equal((await e.children(shape.variablesReference)).side.value, "4");
  assert.deepEqual([groups.value, n.value], ['{["odd"] = {1, 3}}', "3"]);
  const odd = await e.children((await e.children(groups.variablesReference))['["odd"]'].variablesReference);
  assert.deepEqual([Object.keys(odd), odd["[1]"].value], [["[0]", "[1]", "(members)"], "3"]);
  await e.ask("setVariable", { variablesReference: (await e.ask("scopes")).scopes[0].variablesReference, name: "n", value: "9" });
  const [[exit]] = await Promise.all([once(e, "exited"), e.ask("continue")]);
  assert.equal(exit.body.exitCode, 9);
});

session("backwards", async (e) => {
  await e.open("launch", { program, record: true, stopOnEntry: true });
  await e.ask("setFunctionBreakpoints", { breakpoints: [{ name: "add", hitCondition: ">= 3" }] });
  assert.match(await e.move("configurationDone"), /^entry main/);
  assert.equal(await e.move("continue"), `function breakpoint add:${ADD}`);
  await e.move("next");
  assert.equal(await e.value("total"), "6");
  assert.match(await e.move("stepBack"), new RegExp(`add:${ADD}`));
  assert.equal(await e.value("total"), "3");
  await e.move("reverseContinue");
  assert.equal(await e.value("n"), "2");
});

session("a crash, and its core", async (e, t) => {
  await e.open("launch", { program, args: ["crash"] });
  assert.equal(await e.move("configurationDone"), `exception add:${ADD + 2}`);
  const core = path.join(dir, "core");
  await e.value(`target.savecore("${core}")`, "repl");
  const later = await new Editor(t).open("attach", { core });
  assert.equal(await later.move("configurationDone"), `exception add:${ADD + 2}`);
  assert.equal((await later.locals()).p.value, "NULL");
  await assert.rejects(later.ask("continue"));
  assert.equal(await later.value("total"), "1");
});

session("a saved run, both ways", async (e) => {
  const replay = path.join(dir, "run.cqr");
  assert.throws(() => execFileSync(cqct, ["record", "-o", replay, "--", program], { stdio: "ignore" }), { status: 3 });
  await e.open("attach", { replay });
  await e.ask("setBreakpoints", { source, breakpoints: [{ line: ADD, condition: "n >= 4" }] });
  assert.equal(await e.move("configurationDone"), `breakpoint add:${ADD}`);
  await e.move("continue");
  assert.equal(await e.value("total"), "10");
  assert.equal(await e.move("reverseContinue"), `breakpoint add:${ADD}`);
  assert.equal(await e.value("total"), "6");
});

session("a remote stub", async (e) => {
  await e.open("attach", { remote: `| gdbserver - ${program} 2>/dev/null`, program });
  await e.ask("setBreakpoints", { source, breakpoints: [{ line: ADD, condition: "n == 2" }] });
  assert.equal(await e.move("configurationDone"), `breakpoint add:${ADD}`);
  assert.equal(await e.move("next"), `step add:${ADD + 1}`);
  assert.equal(await e.value("total"), "3");
});

session("a launched program outlives a disconnect that asks for it, and can still write", async (e) => {
  await e.open("launch", { program: "/bin/sh", args: ["-c", "until [ -e gone ]; do sleep 0.01; done; echo unheard; touch survived"], cwd: dir, stopOnEntry: true });
  await e.move("configurationDone");
  const gone = once(e.adapter, "exit");
  await e.ask("disconnect", { terminateDebuggee: false });
  await gone;
  fs.writeFileSync(path.join(dir, "gone"), "");
  for (let i = 0; i < 3000 && !fs.existsSync(path.join(dir, "survived")); i++) await sleep(10);
  assert.ok(fs.existsSync(path.join(dir, "survived")));
});

for (const how of ["disconnect", "hang up", "SIGTERM", "SIGKILL"]) {
  session(`an attached process outlives ${how}`, async (e, t) => {
    const child = spawn(program, ["spin"]);
    t.after(() => child.kill("SIGKILL"));
    await once(child.stdout, "data");
    await e.open("attach", { pid: String(child.pid) });
    await e.ask("configurationDone");
    await assert.rejects(e.ask("stackTrace"), /is running/);
    await e.move("pause");
    const { threads } = await e.ask("threads");
    assert.equal(await e.move("stepIn", { threadId: threads[1].id, granularity: "instruction" }), `step spin:${SPIN}`);
    await e.ask("continue");
    assert.equal(await e.move("setBreakpoints", { source, breakpoints: [{ line: SPIN }] }), `breakpoint spin:${SPIN}`);
    for (let i = 0; i < 50; i++) { // requests that race with stops
      const [stop] = await Promise.all([e.move("continue"), e.ask("threads")]);
      assert.equal(stop, `breakpoint spin:${SPIN}`);
    }
    const gone = once(e.adapter, "exit");
    if (how === "disconnect") await e.ask("disconnect");
    else if (how === "SIGTERM" || how === "SIGKILL") e.adapter.kill(how);
    else e.adapter.stdin.end();
    await gone;
    // A trap left behind would end it now.
    const seen = execFileSync(cqct, ["-p", String(child.pid), "-e", "n = target`ticks; target.at(\"spin if 0\"); target.next(); length(target.threads())"]);
    assert.equal(String(seen), "2\n");
    assert.match(fs.readFileSync(`/proc/${child.pid}/status`, "utf8"), /State:\t[RS][^]*TracerPid:\t0\n/);
  });
}

session("an automaton", async (e) => {
  const hello = path.join(__dirname, "../../examples/automata/hello");
  await e.open("launch", { automaton: `${hello}.ap`, input: `${hello}.txt` });
  await e.ask("setBreakpoints", { source: { path: `${hello}.ap` }, breakpoints: [{ line: 8, condition: "c == 'r'" }] });
  assert.equal(await e.move("configurationDone"), "breakpoint helloWorld:8");
  assert.equal((await e.locals()).c.value, "'r'");
  await e.move("next");
  assert.equal(await e.value("c"), "'l'");
  await e.move("stepBack");
  const input = await e.children((await e.ask("scopes")).scopes[1].variablesReference);
  assert.deepEqual([input.offset.value, input.ahead.value], ["20", '"ld"']);
  await e.move("stepOut");
  assert.equal(await e.move("reverseContinue"), "breakpoint helloWorld:8");
  await assert.rejects(e.ask("readMemory", { memoryReference: "0", count: 1 }), /automaton/);
});

session("bad requests get errors, and the session goes on", async (e) => {
  await assert.rejects(e.ask("launch", { program }), /after initialize/);
  await e.initializeRequest();
  let raw = "";
  e.adapter.stdout.on("data", (data) => (raw += data));
  e.adapter.stdin.write("Content-Length: 5\r\n\r\n{nope" + "Content-Length: x\r\n\r\n" + "Content-Length: 2\r\n\r\n[]");
  await assert.rejects(e.initializeRequest(), /already/);
  await assert.rejects(e.ask("next"), /after launch/);
  assert.equal(raw.match(/"request_seq":0,[^{]*"success":false/g)?.length, 3);
  await assert.rejects(e.ask("frobnicate"), /unknown request/);
  await assert.rejects(e.ask("launch", { program: 7 }), /malformed/);
  await assert.rejects(e.ask("launch", { program: path.join(dir, "absent") }), /absent/);
  await assert.rejects(e.ask("attach", {}), /needs/);
  await e.ask("launch", { program, stopOnEntry: true });
  await assert.rejects(e.ask("continue"), /after configurationDone/);
  await e.move("configurationDone");
  await assert.rejects(e.ask("stepBack"), /not being recorded/);
  await assert.rejects(e.ask("next", { threadId: -4 }), /no thread/);
  await assert.rejects(e.ask("scopes", { frameId: 99999 }), /no frame/);
  await assert.rejects(e.ask("readMemory", { memoryReference: "0", count: -1 }), /count/);
  await assert.rejects(e.value("argc", "repl"), /frame`argc/);
  assert.equal(await e.value("argc"), "1");
});
