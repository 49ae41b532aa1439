-- One caller's states by id, in the format that the Rust `Record` describes.

---@alias Record table<string, State>

local FORMAT, ENTRY, ENTRY_SIZE = "w1", ">c8I8I8I8I4", 36
local HOLD = "\0\0\0\0\0\0\0\0"

--- Every key of a batch uses the same tables, since making them costs more than the arithmetic.
---@type Record, Record
local current, spare = {}, {}

---@type fun(record: Record, id: string): State
local function state_of(record, id)
  local state = record[id]
  if not state then
    state = spare[id] or {}
    state.ends, state.major, state.minor, state.hits = 0, 0, 0, ""
    record[id], spare[id] = state, state
  end
  return state
end

--- Returns nothing for a value that is damaged, foreign, or from a newer version.
---@param value string|false
---@return Record?
local function decode(value)
  for id in next, current do
    current[id] = nil
  end
  if not value then
    return current
  elseif sub(value, 1, 2) ~= FORMAT then
    return nil
  end
  local at, size = 3, #value
  while at + ENTRY_SIZE - 1 <= size do
    local id, ends, major, minor, count, first = unpack_from(ENTRY, value, at)
    if ends >= 2 ^ 53 or major >= 2 ^ 53 or minor >= 2 ^ 53 then
      return nil
    end
    at = first + count * 16
    local state = spare[id] or state_of(current, id)
    state.ends, state.major, state.minor = ends, major, minor
    state.hits, current[id] = count > 0 and sub(value, first, at - 1) or "", state
  end
  return at == size + 1 and current or nil
end

--- The value without the states that ended before `now`, and when the last one ends.
---@type fun(record: Record, now: number): string, number
local function encode(record, now)
  local value, last = FORMAT, 0
  for id, state in next, record do
    local ends, hits = state.ends, state.hits
    if ends > now then
      value = pack(">c0c8I8I8I8I4c0", value, id, ends, state.major, state.minor, #hits / 16, hits)
      last = ends > last and ends or last
    end
  end
  return value, last
end
