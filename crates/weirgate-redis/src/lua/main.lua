-- Applies a batch of calls, reading and writing each key once.
--
-- ARGV[1] is the plans and ARGV[2] the calls, as `request.rs` packs them. The reply is the time, then each
-- key's value as it was before, from which the client works out what each call was told.

local LIMIT, CALL = ">c8BBI8I8I8I8", ">BBHHI8I8I8"
local SPEND, BOOK, CHARGE, REFUND, RESET, BLOCK, CLOCK = 1, 2, 3, 4, 5, 6, 7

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
    id, shape, shadow, capacity, a, b, c, at = struct.unpack(LIMIT, ARGV[1], at)
    plan[index] = { id = id, meter = meter(shape), shadow = shadow == 1, capacity = capacity, a = a, b = b, c = c }
  end
  plans[#plans + 1] = plan
end

local clock = redis.call("TIME")
local now = clock[1] * 1e6 + clock[2]
--- Under a test's clock, nothing may expire by the real one.
local is_test = false

--- Returns whether the key could be written.
---@type fun(key: string, record: Record, existed: string|false): boolean
local function save(key, record, existed)
  local value, ends = encode(record, is_test and 0 or now)
  if ends == 0 then
    return not existed or redis.call("DEL", key) >= 0
  end
  local millis = is_test and 3600000 or floor((ends - now) / 1000) + 1
  if existed then
    return redis.call("SET", key, value, "PX", millis)
  end
  -- A key of another type reads as missing, and must not be overwritten.
  return redis.call("SET", key, value, "PX", millis, "NX")
end

local calls, before = ARGV[2], redis.call("MGET", unpack(KEYS))
local reply = { now }
at = 1
for index = 1, #KEYS do
  local record, has_changed, is_last = decode(before[index]), false, 0
  while is_last == 0 do
    local operation, plan, count, a, b, c, changed
    operation, is_last, plan, count, a, b, c, at = struct.unpack(CALL, calls, at)
    plan = plans[plan]
    local receipts = operation == REFUND and {}
    for receipt = 1, receipts and count or 0 do
      local ends, used
      ends, used, at = struct.unpack(">I8I8", calls, at)
      receipts[receipt] = { ends = ends, used = used }
    end

    if operation == CLOCK then
      now, is_test = a, true
    elseif record then
      changed = operation == SPEND and spend(record, plan, now, a, count, b, c)
        or operation == BOOK and book(record, plan, now, a, b)
        or operation == CHARGE and charge(record, plan, now, a)
        or operation == REFUND and refund(record, plan, now, a, b, receipts)
        or operation == RESET and reset(record, plan)
        or operation == BLOCK and block(record, now, a)
    end
    has_changed = has_changed or changed
  end
  -- An empty value is no record, so the client reports this key alone as damaged.
  local is_foreign = has_changed and not save(KEYS[index], record, before[index])
  reply[index + 1] = is_foreign and "" or before[index]
end
return reply
