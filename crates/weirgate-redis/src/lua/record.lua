-- One caller's states by id, in the format that the Rust `Record` describes.

---@alias Record table<string, State>

local FORMAT, ENTRY, ENTRY_SIZE = "w1", ">c8I8I8I8I4", 36
local HOLD = "\0\0\0\0\0\0\0\0"

--- Returns nothing for a value that is damaged, foreign, or from a newer version.
---@param value string|false
---@return Record?
local function decode(value)
  local record, at = {}, #FORMAT + 1
  if not value then
    return record
  elseif string.sub(value, 1, #FORMAT) ~= FORMAT then
    return nil
  end
  while at + ENTRY_SIZE - 1 <= #value do
    local id, ends, major, minor, count, first = struct.unpack(ENTRY, value, at)
    if ends >= 2 ^ 53 or major >= 2 ^ 53 or minor >= 2 ^ 53 then
      return nil
    end
    at = first + count * 16
    record[id] = { ends = ends, major = major, minor = minor, hits = count > 0 and string.sub(value, first, at - 1) or "" }
  end
  return at == #value + 1 and record or nil
end

--- The value without the states that ended before `now`, and when the last one ends.
---@type fun(record: Record, now: number): string, number
local function encode(record, now)
  local value, last = FORMAT, 0
  for id, state in next, record do
    if state.ends > now then
      value = value .. struct.pack(ENTRY, id, state.ends, state.major, state.minor, #state.hits / 16) .. state.hits
      last = state.ends > last and state.ends or last
    end
  end
  return value, last
end

---@type fun(record: Record, id: string): State
local function state_of(record, id)
  local state = record[id]
  if not state then
    state = { ends = 0, major = 0, minor = 0, hits = "" }
    record[id] = state
  end
  return state
end
