-- What each operation does to a record: the twin of the Rust `Call::apply`, less the reply.
-- Each returns whether it may have changed anything.

---@alias Plan { [integer]: Limit, is_plain: boolean? }

---@type fun(limit: Limit, state: State?, now: number): number
local function used_at(limit, state, now)
  return state and now < state.ends and limit.meter.used(limit, state, now) or 0
end

---@type fun(limit: Limit, state: State, cost: number, now: number): number
local function fits_at(limit, state, cost, now)
  local room = limit.capacity - cost
  if room < 0 then
    return NEVER
  elseif used_at(limit, state, now) <= room then
    return now
  end
  return max(limit.meter.falls_to(limit, state, room, now), now + 1)
end

--- Makes `calls` like calls at once, since those that fit come to one larger charge.
---@type fun(record: Record, plan: Plan, now: number, cost: number, calls: number, lockout: number, ceiling: number): boolean
local function spend(record, plan, now, cost, calls, lockout, ceiling)
  local hold = record[HOLD]
  if hold and hold.major > now then
    return false
  end
  local admitted, can_ever_fit = calls, true
  for index = 1, #plan do
    local limit = plan[index]
    local room = limit.capacity - used_at(limit, record[limit.id], now)
    if not limit.shadow then
      admitted = room < admitted * cost and max(floor(room / cost), 0) or admitted
      can_ever_fit = can_ever_fit and cost <= limit.capacity
    end
  end
  for index = 1, admitted > 0 and #plan or 0 do
    local limit, counted = plan[index], admitted
    if limit.shadow then
      counted = min(counted, floor((limit.capacity - used_at(limit, record[limit.id], now)) / cost))
    end
    if counted > 0 then
      limit.meter.charge(limit, state_of(record, limit.id), counted * cost, now)
    end
  end
  if admitted == calls or lockout == 0 or not can_ever_fit then
    return admitted > 0
  end
  hold, ceiling = state_of(record, HOLD), min(ceiling, HORIZON / 2)
  local repeats = now < hold.ends and min(hold.minor, 62) or 0
  hold.major = now + min(lockout * 2 ^ repeats, ceiling)
  hold.minor, hold.ends = repeats + 1, hold.major + ceiling
  return true
end

--- Spends at the first time that the cost fits, if that is within `max_wait`.
---@type fun(record: Record, plan: Plan, now: number, cost: number, max_wait: number): boolean
local function book(record, plan, now, cost, max_wait)
  local hold = state_of(record, HOLD)
  local start = max(now, hold.major)
  local turn, times = start, {}
  for index, limit in ipairs(plan) do
    times[index] = fits_at(limit, state_of(record, limit.id), cost, start)
    turn = limit.shadow and turn or max(turn, times[index])
  end
  if turn > now + min(max_wait, HORIZON) then
    return false
  end
  for index, limit in ipairs(plan) do
    if times[index] <= turn then
      limit.meter.charge(limit, record[limit.id], cost, turn)
    end
  end
  if turn > now then
    hold.major, hold.ends = turn, max(hold.ends, turn)
  end
  return true
end

---@type fun(record: Record, plan: Plan, now: number, cost: number): boolean
local function charge(record, plan, now, cost)
  for _, limit in ipairs(plan) do
    local units = min(cost, MAX_UNITS - used_at(limit, record[limit.id], now))
    if units > 0 and limit.capacity > 0 then
      limit.meter.charge(limit, state_of(record, limit.id), units, now)
    end
  end
  return true
end

--- A receipt that ends at 0 is for a limit that was not charged. A `turn` of 0 is none.
---@type fun(record: Record, plan: Plan, now: number, cost: number, turn: number, receipts: Receipt[]): boolean
local function refund(record, plan, now, cost, turn, receipts)
  if turn > 0 and (turn ~= state_of(record, HOLD).major or turn <= now) then
    return false
  end
  for index, limit in ipairs(plan) do
    local state, receipt = record[limit.id], receipts[index]
    if state and now < state.ends and not (receipt and receipt.ends == 0) then
      limit.meter.refund(limit, state, min(cost, MAX_UNITS), receipt, now)
    end
  end
  return true
end

---@type fun(record: Record, plan: Plan): boolean
local function reset(record, plan)
  record[HOLD] = nil
  for _, limit in ipairs(plan) do
    record[limit.id] = nil
  end
  return true
end

---@type fun(record: Record, now: number, duration: number): boolean
local function block(record, now, duration)
  local ends = now + min(duration, HORIZON)
  record[HOLD] = duration > 0 and { ends = ends, major = ends, minor = 0, hits = "" } or nil
  return true
end
