-- Three tables, and what Lua itself says that each one costs.
local function weigh(name, fill)
  collectgarbage()
  local before = collectgarbage("count")
  local t = {}
  fill(t)
  collectgarbage()
  print(string.format("%s takes %d KB", name, (collectgarbage("count") - before) // 1))
  _G[name] = t
end

weigh("dense", function(t) for i = 1, 100000 do t[i] = i end end)
weigh("sparse", function(t) for i = 1, 100000 do t[1000000 + i] = i end end)
weigh("drained", function(t)
  for i = 1, 100000 do t[1000000 + i] = i end
  for i = 1, 100000 do t[1000000 + i] = nil end
end)
