-- Prepended to every script. Redis has no rollback, so each script validates before it writes.
-- A script or library includes libraries of this directory with the line `-- uses: NAME, NAME`.

-- Returns Redis's time, which all workers share, as seconds and as a timestamp in RQ's format.
local function get_time()
  local time = redis.call('TIME')
  local seconds, micros = tonumber(time[1]), tonumber(time[2])
  -- Scripts have no date library. Years start in March here, so that a leap day comes last.
  local days = math.floor(seconds / 86400) + 719468
  local year = math.floor((days + 2) / 365.2425)
  local function get_first_day(y)
    return y * 365 + math.floor(y / 4) - math.floor(y / 100) + math.floor(y / 400)
  end
  if get_first_day(year) > days then year = year - 1 end
  local day_of_year = days - get_first_day(year)
  local month = math.floor((5 * day_of_year + 2) / 153)
  local day = day_of_year - math.floor((153 * month + 2) / 5) + 1
  if month >= 10 then year, month = year + 1, month - 12 end
  return seconds + micros / 1e6, string.format('%04d-%02d-%02dT%02d:%02d:%02d.%06dZ',
    year, month + 3, day, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60, micros)
end

-- Clients raise this reply as an InputError, and don't retry.
local function refuse_call(cause) return redis.error_reply('REFUSED ' .. cause) end

local function parse_pairs(field_pairs)
  local fields = {}
  for i = 1, #field_pairs, 2 do fields[field_pairs[i]] = field_pairs[i + 1] end
  return fields
end

local function has_prefix(text, prefix) return text:sub(1, #prefix) == prefix end

-- Lua formats a large number with an exponent, which Redis rejects as an integer.
local function format_int(number) return string.format('%d', number) end

local function format_time(seconds) return string.format('%.6f', seconds) end

-- Compares two stream entry ids.
local function is_earlier_id(id, other_id)
  local millis, sequence = id:match('(%d+)-(%d+)')
  local other_millis, other_sequence = other_id:match('(%d+)-(%d+)')
  if millis ~= other_millis then return tonumber(millis) < tonumber(other_millis) end
  return tonumber(sequence) < tonumber(other_sequence)
end

local function build_call(header) return '["' .. JOB_FUNCTION .. '",null,[],' .. header .. ']' end

-- Returns the id and the value of a job's latest result entry.
local function get_latest_result(id)
  local entry = redis.pcall('XREVRANGE', KEY.result_prefix .. id, '+', '-', 'COUNT', 1)[1]
  local fields = parse_pairs(entry and entry[2] or {})
  return entry and entry[1] or '0-0', fields.return_value or fields.exc_string or ''
end
