-- cqct for nvim-dap. Copy this into your configuration.
local dap = require("dap")

local function ask(prompt)
  return function() return vim.fn.input(prompt, vim.fn.getcwd() .. "/", "file") end
end

dap.adapters.cqct = { type = "executable", command = "cqct", args = { "dap" } }
dap.configurations.c = {
  { type = "cqct", request = "launch", name = "Launch", program = ask("Program: "), cwd = "${workspaceFolder}" },
  { type = "cqct", request = "launch", name = "Launch in a terminal", program = ask("Program: "), console = "integratedTerminal" },
  { type = "cqct", request = "launch", name = "Launch and record", program = ask("Program: "), record = true },
  { type = "cqct", request = "attach", name = "Attach", pid = require("dap.utils").pick_process },
  { type = "cqct", request = "attach", name = "Open a core", core = ask("Core: ") },
}
dap.configurations.cpp = dap.configurations.c
dap.configurations.rust = dap.configurations.c
