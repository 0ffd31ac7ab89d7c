-- uses: ledger
-- The outlier stream: adding entries, its consumer groups, and deleting entries.

local MAX_TRIM_COUNT, MAX_TRIM_BYTES, MAX_SCAN_COUNT = 8192, 32 * 2 ^ 20, 1024
-- An approximate XTRIM deletes whole nodes, which by default hold up to this many entries.
local NODE_ENTRIES = 100

-- `values` alternates each outlier's record and pixels.
local function add_outliers(values, model)
  local last_id, bytes = nil, 0
  for i = 1, #values, 2 do
    last_id = redis.call('XADD', KEY.outliers, '*', 'outlier', values[i], 'pixels', values[i + 1])
    bytes = bytes + #values[i] + #values[i + 1]
  end
  if not last_id then return end
  record_added_outliers(#values / 2, bytes)
  if redis.call('ZSCORE', KEY.models, model) then
    redis.call('HSET', KEY.model_prefix .. model, 'last_outlier', last_id)
  end
end

-- Returns each group's XINFO fields and `unread` count. A group with a backlog also has
-- `oldest_id`, the id of its oldest unread or unacknowledged entry.
local function list_consumer_groups(keys)
  if redis.call('EXISTS', keys.outliers) == 0 then return {} end
  local groups, length = {}, redis.call('XLEN', keys.outliers)
  for i, field_pairs in ipairs(redis.call('XINFO', 'GROUPS', keys.outliers)) do
    local group = parse_pairs(field_pairs)
    local next_unread = redis.call(
      'XRANGE', keys.outliers, '(' .. group['last-delivered-id'], '+', 'COUNT', 1)[1]
    -- A group's lag can be unavailable, for example after a restart. The length bounds it.
    group.unread = next_unread and math.min(group.lag or length, length) or 0
    group.oldest_id = redis.call('XPENDING', keys.outliers, group.name)[2]
      or (next_unread and next_unread[1])
    groups[i] = group
  end
  return groups
end

-- An estimate of how many stored outliers every group has acknowledged.
local function count_acknowledged_outliers(keys, groups)
  if #groups == 0 then return 0 end
  local max_backlog = 0
  for _, group in ipairs(groups) do
    max_backlog = math.max(max_backlog, group.unread + group.pending)
  end
  return math.max(redis.call('XLEN', keys.outliers) - max_backlog, 0)
end

-- Deletes up to `target_count` of the oldest outliers, but none that one of `groups` needs.
-- Returns how many it deleted.
local function trim_outliers(keys, groups, target_count)
  local length, min_id = redis.call('XLEN', keys.outliers), nil
  local max_count = math.ceil(MAX_TRIM_BYTES / math.max(get_outlier_bytes(keys), 1))
  local trim_count = math.min(target_count, length, max_count, MAX_TRIM_COUNT)
  if trim_count <= 0 then return 0 end
  for _, group in ipairs(groups) do
    if group.oldest_id and (not min_id or is_earlier_id(group.oldest_id, min_id)) then
      min_id = group.oldest_id
    end
  end
  if not min_id then
    return redis.call('XTRIM', keys.outliers, 'MAXLEN', format_int(length - trim_count))
  end
  return redis.call('XTRIM', keys.outliers, 'MINID', '~', min_id, 'LIMIT', format_int(trim_count))
end

-- For a stream with no consumer group. The ledger keeps the count until a worker has logged it.
local function drop_unread_outliers(keys, target_count)
  local dropped_count = trim_outliers(keys, {}, target_count)
  if dropped_count > 0 then
    redis.call('HINCRBY', keys.ledger, 'outliers_dropped', dropped_count)
    redis.call('HINCRBY', keys.ledger, 'unreported_drops', dropped_count)
  end
  return dropped_count
end

local function is_pending(keys, groups, id)
  for _, group in ipairs(groups) do
    if redis.call('XPENDING', keys.outliers, group.name, id, id, 1)[1] then return true end
  end
  return false
end

-- One unacknowledged entry stops XTRIM, so the later entries are scanned, one page per call.
local function delete_acknowledged_page(keys, groups)
  local cursor = redis.call('HGET', keys.ledger, 'eviction_cursor') or '0-0'
  local end_id = groups[1]['last-delivered-id']
  for _, group in ipairs(groups) do
    local delivered_id = group['last-delivered-id']
    if is_earlier_id(delivered_id, end_id) then end_id = delivered_id end
  end
  -- The end is exclusive: Redis stops reporting the lag of a group whose last entry is deleted.
  local entries = is_earlier_id(cursor, end_id) and redis.call('XRANGE', keys.outliers,
    '(' .. cursor, '(' .. end_id, 'COUNT', get_outlier_page_size(keys, MAX_SCAN_COUNT)) or {}
  if #entries == 0 then
    redis.call('HDEL', keys.ledger, 'eviction_cursor')
    return 0, false
  end
  local ids = {}
  for _, entry in ipairs(entries) do
    if not is_pending(keys, groups, entry[1]) then ids[#ids + 1] = entry[1] end
  end
  redis.call('HSET', keys.ledger, 'eviction_cursor', entries[#entries][1])
  return #ids > 0 and redis.call('XDEL', keys.outliers, unpack(ids)) or 0, true
end

-- Deletes outliers that every group has acknowledged. Returns how many, and whether it advanced.
local function evict_acknowledged_outliers(keys, target_count)
  local groups = list_consumer_groups(keys)
  if #groups == 0 then return 0, false end
  local deleted_count = trim_outliers(keys, groups, math.max(target_count, NODE_ENTRIES))
  if deleted_count > 0 then return deleted_count, true end
  if count_acknowledged_outliers(keys, groups) == 0 then return 0, false end
  return delete_acknowledged_page(keys, groups)
end
