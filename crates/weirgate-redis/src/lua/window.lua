--- The end of the window that holds `now`: of `a` microseconds from now, of `a` microseconds with a lead
--- of `b`, or of `a` calendar months.
---@alias Ending fun(limit: Limit, now: number): number

---@type Ending
local function fixed_end(limit, now)
  return now + limit.a
end

---@type Ending
local function aligned_end(limit, now)
  return now + limit.a - (now + limit.b) % limit.a
end

---@type Ending
local function months_end(limit, now)
  --- Counts from January 1970, in years that start in March, so that a leap day comes last.
  ---@type fun(month: number): number
  local function start_of(month)
    local year, from_march = 1969 + floor((month + 10) / 12), (month + 10) % 12
    local leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400)
    return (365 * year + leap_days + floor((153 * from_march + 2) / 5) - 719468) * DAY
  end

  local month = floor(now / DAY / 30.436875) + 1
  while start_of(month) > now do
    month = month - 1
  end
  return start_of(month - month % limit.a + limit.a)
end

--- `major` is the units used in the window.
---@param ending Ending
---@return Meter
local function window(ending)
  return {
    used = function(_, state)
      return state.major
    end,

    falls_to = function(_, state)
      return state.ends
    end,

    charge = function(limit, state, units, now)
      if now >= state.ends then
        state.ends, state.major = ending(limit, now), 0
      end
      state.major = state.major + units
    end,

    refund = function(_, state, units, receipt)
      if not receipt or receipt.ends == state.ends then
        state.major = max(state.major - units, 0)
      end
      if state.major == 0 then
        clear(state)
      end
    end,
  }
end
