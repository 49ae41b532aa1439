--- The sliding estimate over `a` microseconds. `major` is the window last charged, `minor` the one before.
---@return Meter
local function sliding()
  --- This window's end, its units, and the last window's.
  ---@type fun(limit: Limit, state: State, now: number): number, number, number
  local function windows(limit, state, now)
    if now < state.ends - limit.a then
      return state.ends - limit.a, state.major, state.minor
    elseif now < state.ends then
      return state.ends, 0, state.major
    end
    return aligned_end(limit, now), 0, 0
  end

  return {
    used = function(limit, state, now)
      local ends, current, previous = windows(limit, state, now)
      return current + divide(previous, min(ends - now, limit.a), limit.a - 1, limit.a)
    end,

    falls_to = function(limit, state, room, now)
      local ends, current, previous = windows(limit, state, now)
      if room >= current then
        return ends - divide(room - current, limit.a, 0, previous)
      end
      return ends + limit.a - divide(room, limit.a, 0, current)
    end,

    charge = function(limit, state, units, now)
      local ends, current, previous = windows(limit, state, now)
      state.ends, state.major, state.minor = ends + limit.a, current + units, previous
    end,

    refund = function(limit, state, units, receipt)
      local latest, earlier = 0, 0
      if not receipt then
        latest, earlier = units, max(units - state.major, 0)
      elseif receipt.ends == state.ends then
        latest = units
      elseif receipt.ends + limit.a == state.ends then
        earlier = units
      end
      state.major, state.minor = max(state.major - latest, 0), max(state.minor - earlier, 0)
      if state.major == 0 then
        state.ends, state.major, state.minor = max(state.ends - limit.a, 0), state.minor, 0
      end
      if state.major == 0 then
        clear(state)
      end
    end,
  }
end
