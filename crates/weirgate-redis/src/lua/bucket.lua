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

  --- The drops still to drain, up to and including a charge that ends at `ends` and left `used` units.
  ---@type fun(limit: Limit, ends: number, used: number, drip: number, now: number): number, number
  local function undrained(limit, ends, used, drip, now)
    local short = limit.a == 1 and -used % drip or 0
    return level(limit, { ends = ends, major = drip, minor = short, hits = "" }, now, drip)
  end

  --- Compares two amounts, each as whole drips and a rest.
  ---@type fun(whole: number, rest: number, other: number, other_rest: number): boolean
  local function is_less(whole, rest, other, other_rest)
    return whole < other or (whole == other and rest < other_rest)
  end

  --- When the charge with this receipt will have drained: the twin of `refunds.rs`, as is the next.
  ---@type fun(receipt: Receipt, refunds: State, now: number): number
  local function end_of(receipt, refunds, now)
    if now >= refunds.ends then
      return receipt.ends
    end
    local noted, total = receipt.at < refunds.minor and 0 or receipt.refunded, refunds.major
    for at = 1, #refunds.hits, HIT_SIZE do
      total = max(total - select(2, unpack_from(HIT, refunds.hits, at)), 0)
    end
    local ends = max(receipt.ends - max(total - noted, 0), 0)
    for at = 1, #refunds.hits, HIT_SIZE do
      local refunded_end, shift = unpack_from(HIT, refunds.hits, at)
      if total >= noted and ends >= refunded_end then
        ends = max(ends - shift, 0)
      end
      total = total + shift
    end
    return ends
  end

  ---@type fun(refunds: State, ends: number, shift: number, last_end: number, now: number)
  local function note_refund(refunds, ends, shift, last_end, now)
    if now >= refunds.ends then
      clear(refunds)
      refunds.minor = now
    end
    refunds.ends, refunds.major = max(refunds.ends, last_end), min(refunds.major + shift, 2 ^ 53 - 1)
    refunds.hits = sub(refunds.hits .. pack(HIT, ends, shift), -32 * HIT_SIZE)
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

    refund = function(limit, state, units, receipt, now, refunds)
      local drip = max(state.major, 1)
      local credit, credit_rest = divide(units, limit.a, 0, drip)
      local whole, rest = level(limit, state, now, drip)
      if receipt then
        local ends = end_of(receipt, refunds, now)
        local left, left_rest = undrained(limit, ends, receipt.used, drip, now)
        if ends < receipt.ends then
          local own_steps = divide(receipt.cost, limit.a, drip - 1, drip)
          local steps_ahead = max(steps_before(limit, receipt.ends, receipt.at) - own_steps, 0)
          local front, front_rest = undrained(limit, receipt.ends - steps_ahead * limit.c, receipt.cost, drip, now)
          if is_less(left, left_rest, front, front_rest) then
            left, left_rest = front, front_rest
          end
        end
        if is_less(left, left_rest, credit, credit_rest) then
          credit, credit_rest = left, left_rest
        end
        if credit + credit_rest > 0 and is_less(left, left_rest, whole, rest) then
          local steps = credit_rest > 0 and credit + 1 or credit
          note_refund(refunds, ends, min(steps * limit.c, HORIZON), state.ends, now)
        end
      end
      local borrowed, last = divide(0, 0, rest - credit_rest - 1, drip)
      if whole - credit + borrowed < 0 then
        clear(state)
      else
        fill(limit, state, whole - credit + borrowed, last, drip, now)
      end
    end,
  }
end
