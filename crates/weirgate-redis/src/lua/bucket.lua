--- GCRA and the token bucket: `a` drops make a unit, and `b` drain every `c` microseconds.
--- A level is held as whole drips and a rest, since their product may not be exact.
---@return Meter
local function bucket()
  ---@type fun(limit: Limit, ends: number, now: number): number
  local function steps_before(limit, ends, now)
    return ends > now and divide(1, ends - now, limit.c - 1, limit.c) or 0
  end

  ---@type fun(limit: Limit, state: State, now: number, per: number): number, number
  local function level(limit, state, now, per)
    local steps = limit.c == 1 and state.ends - now or steps_before(limit, state.ends, now)
    local whole, rest = divide(steps > 0 and steps or 0, state.major, -state.minor, per)
    if whole < 0 then
      return 0, 0
    end
    return whole, rest
  end

  --- Takes the level less one drop.
  ---@type fun(limit: Limit, state: State, full_steps: number, rest: number, drip: number, now: number)
  local function fill(limit, state, full_steps, rest, drip, now)
    local step, last_step = limit.c, now
    if step ~= 1 and now < state.ends then
      last_step = max(state.ends - steps_before(limit, state.ends, now) * step, 0)
    end
    local span = (full_steps + 1) * step
    if span <= HORIZON then
      state.ends, state.minor = last_step + span, drip - rest - 1
    else
      state.ends, state.minor = last_step + HORIZON - HORIZON % step, 0
    end
    state.major = drip
  end

  return {
    used = function(limit, state, now)
      local whole, rest = level(limit, state, now, limit.a)
      return whole >= MAX_UNITS and MAX_UNITS or rest > 0 and whole + 1 or whole
    end,

    falls_to = function(limit, state, room)
      return state.ends - divide(room, limit.a, state.minor, state.major) * limit.c
    end,

    charge = function(limit, state, units, now)
      local whole, rest = 0, 0
      if now < state.ends then
        whole, rest = level(limit, state, now, limit.b)
      end
      local more, last = divide(units, limit.a, rest - 1, limit.b)
      fill(limit, state, whole + more, last, limit.b, now)
    end,

    refund = function(limit, state, units, receipt, now)
      local drip = max(state.major, 1)
      local credit, credit_rest = divide(units, limit.a, 0, drip)
      if receipt then
        local short = limit.a == 1 and -receipt.used % drip or 0
        local undrained, rest = level(limit, { ends = receipt.ends, major = drip, minor = short, hits = "" }, now, drip)
        if undrained < credit or (undrained == credit and rest < credit_rest) then
          credit, credit_rest = undrained, rest
        end
      end
      local whole, rest = level(limit, state, now, drip)
      local borrowed, last = divide(0, 0, rest - credit_rest - 1, drip)
      if whole - credit + borrowed < 0 then
        clear(state)
      else
        fill(limit, state, whole - credit + borrowed, last, drip, now)
      end
    end,
  }
end
