// The grammar, under VS Code's own tokenizer.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const { test } = require("node:test");
const oniguruma = require("vscode-oniguruma");
const textmate = require("vscode-textmate");
const manifest = require("../vscode/package.json");

test("the grammar tells symbols from characters", async () => {
  await oniguruma.loadWASM(fs.readFileSync(require.resolve("vscode-oniguruma/release/onig.wasm")));
  const [{ path, scopeName }] = manifest.contributes.grammars;
  const grammar = await new textmate.Registry({
    onigLib: Promise.resolve({ createOnigScanner: oniguruma.createOnigScanner, createOnigString: oniguruma.createOnigString }),
    loadGrammar: async () => textmate.parseRawGrammar(fs.readFileSync(`${__dirname}/../vscode/${path}`, "utf8"), path),
  }).loadGrammar(scopeName);
  const line = "@define go(f) { if(f`q == 'exit) return ['\"', 0x1f]; } // done";
  const scopes = Object.fromEntries(grammar?.tokenizeLine(line, null).tokens.map((t) => [line.slice(t.startIndex, t.endIndex), t.scopes.at(-1)]) ?? []);
  for (const [text, scope] of Object.entries({
    "@define": "keyword.other", go: "entity.name.function", if: "keyword.control", "`q": "variable.other.member",
    "'exit": "constant.other.symbol", "'\"'": "string.quoted.single", "0x1f": "constant.numeric", "// done": "comment.line",
  })) {
    assert.equal(scopes[text], `${scope}.cqct`, text);
  }
});
