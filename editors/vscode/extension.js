// Starts `cqct dap` for debug sessions of type cqct.
const vscode = require("vscode");

/** @param {vscode.ExtensionContext} context */
exports.activate = (context) => {
  context.subscriptions.push(
    vscode.debug.registerDebugAdapterDescriptorFactory("cqct", {
      createDebugAdapterDescriptor(session) {
        const path = vscode.workspace.getConfiguration("cqct").get("path", "cqct");
        return new vscode.DebugAdapterExecutable(path, ["dap"], { cwd: session.workspaceFolder?.uri.fsPath });
      },
    }),
  );
};
