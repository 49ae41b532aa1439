-- Applies a batch of calls, reading and writing each key once.
--
-- ARGV[1] is the plans and ARGV[2] the calls, as `request.rs` packs them; ARGV[3] is a test's time, if any.
-- The reply is the time, then each key's value as it was before, from which the client works out what each
-- call was told.

local LIMIT, CALL, CALL_SIZE = ">c8BBI8I8I8I8", ">BBHHI8I8I8", 30
local SPEND, BOOK, CHARGE, REFUND, RESET, BLOCK = 1, 2, 3, 4, 5, 6

--- The strategies are built only as they are needed.
---@type fun(shape: integer): Meter
local function meter(shape)
  return shape == 1 and bucket()
    or shape == 2 and window(fixed_end)
    or shape == 3 and window(aligned_end)
    or shape == 4 and window(months_end)
    or shape == 5 and sliding()
    or log()
end

---@type Plan[], integer
local plans, at = {}, 1
while at <= #ARGV[1] do
  local plan, count = {}, string.byte(ARGV[1], at)
  at = at + 1
  for index = 1, count do
    local id, shape, shadow, capacity, a, b, c
    id, shape, shadow, capacity, a, b, c, at = unpack_from(LIMIT, ARGV[1], at)
    plan[index] = { id = id, meter = meter(shape), shadow = shadow == 1, capacity = capacity, a = a, b = b, c = c }
    plan.is_plain = count == 1 and shape == 1 and c == 1 and shadow == 0
  end
  plans[#plans + 1] = plan
end

local clock = command("TIME")
local now = tonumber(ARGV[3]) or clock[1] * 1e6 + clock[2]
--- Under a test's clock, nothing may expire by the real one.
local is_test = ARGV[3] ~= nil
---@type table<number, string>
local digits = {}

--- Returns whether the key could be written.
---@type fun(key: string, existed: string|false, value: string, ends: number): boolean
local function save(key, existed, value, ends)
  if ends == 0 then
    return not existed or command("DEL", key) >= 0
  end
  local span = is_test and 3600e6 or ends - now
  local seconds = (span - span % 1e6) / 1e6 + 1
  -- Redis is slow to write a number out, and a batch has few distinct ones.
  digits[seconds] = digits[seconds] or string.format("%d", seconds)
  if existed then
    return command("SET", key, value, "EX", digits[seconds])
  end
  -- A key of another type reads as missing, and must not be overwritten.
  return command("SET", key, value, "EX", digits[seconds], "NX")
end

local calls, before = ARGV[2], command("MGET", unpack(KEYS))

--- Applies the calls on one key from `from` on. Returns where they end, and what to save if anything changed.
---@type fun(record: Record?, from: integer): integer, string?, number?
local function apply(record, from)
  local has_changed, is_last = false, 0
  while is_last == 0 do
    local operation, number, count, a, b, c
    operation, is_last, number, count, a, b, c, from = unpack_from(CALL, calls, from)
    local plan, receipts = plans[number], operation == REFUND and {}
    for index = 1, receipts and count or 0 do
      local ends, used
      ends, used, from = unpack_from(">I8I8", calls, from)
      receipts[index] = { ends = ends, used = used }
    end
    if record then
      has_changed = operation == SPEND and spend(record, plan, now, a, count, b, c)
        or operation == BOOK and book(record, plan, now, a, b)
        or operation == CHARGE and charge(record, plan, now, a)
        or operation == REFUND and refund(record, plan, now, a, b, receipts)
        or operation == RESET and reset(record, plan)
        or operation == BLOCK and block(record, now, a)
        or has_changed
    end
  end
  if has_changed then
    return from, encode(record, is_test and 0 or now)
  end
  return from
end

local keys, from = KEYS, 1
for index = 1, #keys do
  local old, value, ends = before[index], nil, nil
  local operation, is_last, number, count, cost = unpack_from(">BBHHI8", calls, from)
  if operation == SPEND and is_last == 1 and plans[number].is_plain then
    value, ends = shortcut(plans[number][1], old, count * cost, now)
  end
  if value then
    from = from + CALL_SIZE
  else
    from, value, ends = apply(decode(old), from)
  end
  if value and not save(keys[index], old, value, ends) then
    -- An empty value is no record, so the client reports this key alone as damaged.
    before[index] = ""
  end
end
return { now, before }
