#!lua flags=allow-oom
-- uses: ledger
-- Delivers to a group's reader the entries unacknowledged for `min_idle_ms`, or else new entries.
-- Returns {the cursor of the scan for overdue entries, the newest entry's id, the entries, the
-- number of outliers deleted before the group's first read}.

local group, consumer, min_idle_ms, cursor, max_count = unpack(ARGV)
local RESET_PAGE_SIZE = 4096

-- A new group starts at the oldest entry. For an existing group, the error is ignored.
if redis.pcall('XGROUP', 'CREATE', KEY.outliers, group, '0', 'MKSTREAM').ok then
  local stream = parse_pairs(redis.call('XINFO', 'STREAM', KEY.outliers))
  redis.call('HSET', KEY.groups, 'missed:' .. group, stream['entries-added'] - stream.length)
end
local time = get_time()
local missed_count, delivered_at, reset_cursor = unpack(
  redis.call('HMGET', KEY.groups, 'missed:' .. group, 'delivered:' .. group, 'reset:' .. group))

-- After a backward step of the clock, delivery times are in the future, which delays redelivery by
-- the step. XAUTOCLAIM resets them to the current time.
local is_resetting = reset_cursor or tonumber(delivered_at or 0) > time
if is_resetting then
  reset_cursor = redis.call('XAUTOCLAIM', KEY.outliers, group, consumer, 0, reset_cursor or '0-0',
    'COUNT', RESET_PAGE_SIZE, 'JUSTID')[1]
  if reset_cursor == '0-0' then redis.call('HDEL', KEY.groups, 'reset:' .. group)
  else redis.call('HSET', KEY.groups, 'reset:' .. group, reset_cursor) end
end

local page_size = get_outlier_page_size(KEY, tonumber(max_count))
local next_cursor, entries = unpack(redis.call('XAUTOCLAIM', KEY.outliers, group, consumer,
  min_idle_ms, cursor, 'COUNT', page_size))
if #entries == 0 then
  local reply = redis.call('XREADGROUP', 'GROUP', group, consumer, 'COUNT', page_size,
    'STREAMS', KEY.outliers, '>')
  entries = reply and reply[1][2] or {}
end
if #entries > 0 or is_resetting then
  redis.call('HSET', KEY.groups, 'delivered:' .. group, format_int(time))
end
local newest_entry = redis.call('XREVRANGE', KEY.outliers, '+', '-', 'COUNT', 1)[1] or {'0-0'}
return {next_cursor, newest_entry[1], entries, tonumber(missed_count) or 0}
