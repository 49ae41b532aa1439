-- The line of waiting calls: the twin of the Rust `apply/line.rs`.

---@alias Line { began: number, paused: number, doubt: integer, waiting: number, last_turn: number }
---@alias Ticket { line: number, paused: number, turn: number, turn_ahead: number }

--- The line, if there is one; with a ticket, only if it is that ticket's.
---@type fun(record: Record, now: number, ticket: Ticket?): Line?
local function read_line(record, now, ticket)
  local state = live(record, LINE, now)
  if state and #state.hits >= 2 * HIT_SIZE then
    local began, paused, doubt = unpack_from(">I8I8I8", state.hits)
    local line = { began = began, paused = paused, doubt = doubt, waiting = state.minor, last_turn = state.major }
    return (not ticket or ticket.line == began) and line or nil
  end
end

---@type fun(record: Record, plan: Plan, now: number, change: fun(limit: Limit, booked: State))
local function change_booked(record, plan, now, change)
  for _, limit in ipairs(plan) do
    local id = extra_id(limit, BOOKED)
    record[id] = live(record, id, now)
    if record[id] then
      change(limit, record[id])
    end
  end
end

--- Saves the line, or ends it if it is missing or empty.
---@type fun(record: Record, plan: Plan, now: number, line: Line?)
local function save_line(record, plan, now, line)
  if line and line.waiting > 0 then
    local hits = pack(">I8I8I8I8", line.began, line.paused, line.doubt, 0)
    record[LINE] = { ends = line.last_turn + 1e6, major = line.last_turn, minor = line.waiting, hits = hits }
  else
    record[LINE] = nil
    change_booked(record, plan, now, function(_, booked)
      clear(booked)
    end)
  end
end

---@type fun(line: Line, time: number, ticket: Ticket): number
local function put_back(line, time, ticket)
  return time + max(line.paused - ticket.paused, 0)
end

---@type fun(record: Record, now: number): number
local function penalty_end(record, now)
  local penalty = live(record, PENALTY, now)
  return penalty and penalty.major or 0
end

--- When `cost` fits, behind any block, lockout or line; that time for each limit; and when those three end.
---@type fun(record: Record, plan: Plan, now: number, cost: number): number, number[], number
local function first_turn(record, plan, now, cost)
  local line = read_line(record, now)
  local start = max(now, penalty_end(record, now), line and line.last_turn or 0)
  local turn, times = check(record, plan, cost, start, line and now)
  return turn, times, start
end

--- Adds a cost to the booked counts, if there is a line.
---@type fun(record: Record, plan: Plan, now: number, cost: number, turn: number, times: number[])
local function book(record, plan, now, cost, turn, times)
  for index, limit in ipairs(read_line(record, now) and plan or {}) do
    if times[index] <= turn then
      local id, count = extra_id(limit, BOOKED), state_of(record, limit.id)
      record[id] = live(record, id, now)
        or { ends = count.ends, major = count.major, minor = count.minor, hits = count.hits }
      limit.meter.charge(limit, record[id], cost, turn)
    end
  end
end

--- Adds a debt to the booked counts, if there is a line.
---@type fun(record: Record, plan: Plan, now: number, units: number)
local function book_debt(record, plan, now, units)
  local line = read_line(record, now)
  if line then
    change_booked(record, plan, now, function(limit, booked)
      add_debt(limit, booked, units, now)
    end)
    line.doubt = 1
    save_line(record, plan, now, line)
  end
end

---@type fun(record: Record, plan: Plan, now: number, cost: number, max_wait: number): boolean
local function join(record, plan, now, cost, max_wait)
  local turn, times = first_turn(record, plan, now, cost)
  if turn > now + min(max_wait, HORIZON) then
    return false
  elseif turn > now then
    local line = read_line(record, now)
    if not line then
      save_line(record, plan, now, nil)
      line = { began = now, paused = 0, doubt = 0, waiting = 0 }
    end
    line.waiting, line.last_turn = line.waiting + 1, turn
    save_line(record, plan, now, line)
  end
  book(record, plan, now, cost, turn, times)
  if turn == now then
    charge(record, plan, cost, now, times)
  end
  return true
end

---@type fun(record: Record, plan: Plan, now: number, cost: number, ticket: Ticket): boolean
local function claim(record, plan, now, cost, ticket)
  local line, blocked_until = read_line(record, now, ticket), penalty_end(record, now)
  if not line then
    return join(record, plan, now, cost, 0)
  end
  local own_turn = put_back(line, ticket.turn, ticket)
  local start = blocked_until > now and max(own_turn, blocked_until) or own_turn
  local turn, times = check(record, plan, cost, start)
  if line.doubt == 0 and start == own_turn then
    turn = own_turn
  end
  if turn > now and line.last_turn < turn then
    line.last_turn = min(turn, now + HORIZON)
    save_line(record, plan, now, line)
    return true
  elseif turn > now then
    return false
  end
  line.waiting = line.waiting - 1
  save_line(record, plan, now, line)
  charge(record, plan, cost, turn, times)
  return true
end

---@type fun(record: Record, plan: Plan, now: number, cost: number, ticket: Ticket): boolean
local function leave(record, plan, now, cost, ticket)
  local line = read_line(record, now, ticket)
  if not line then
    return false
  elseif put_back(line, ticket.turn, ticket) == line.last_turn then
    change_booked(record, plan, now, function(limit, booked)
      if not limit.shadow then
        limit.meter.refund(limit, booked, cost, nil, now)
      end
    end)
    line.last_turn = (plan.has_windows or line.doubt > 0) and line.last_turn or put_back(line, ticket.turn_ahead, ticket)
  end
  line.waiting = line.waiting - 1
  save_line(record, plan, now, line)
  return true
end

--- Follows a block whose end has moved by `pause`.
---@type fun(record: Record, plan: Plan, now: number, pause: number)
local function move_line(record, plan, now, pause)
  local line = read_line(record, now)
  if line and pause >= 0 and line.last_turn + pause <= now + HORIZON then
    change_booked(record, plan, now, function(_, booked)
      local hits = {}
      for at = 1, #booked.hits, HIT_SIZE do
        local expiry, units = unpack_from(HIT, booked.hits, at)
        hits[#hits + 1] = pack(HIT, expiry + pause, units)
      end
      booked.ends, booked.hits = booked.ends + pause, table.concat(hits)
    end)
    line.paused, line.last_turn = line.paused + pause, line.last_turn + pause
    line.doubt = pause > 0 and 1 or line.doubt
    save_line(record, plan, now, line)
  elseif line then
    save_line(record, plan, now, nil)
  end
end

