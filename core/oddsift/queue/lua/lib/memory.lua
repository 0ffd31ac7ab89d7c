-- uses: ledger, results
-- The memory budget. Redis reports its total usage, and the ledgers attribute it to parts.

local BUDGET_FRACTION, DEFAULT_BUDGET_BYTES = 0.8, 2 * 1024 ^ 3
-- The ledger overestimates, most of all for results. An excess is subtracted in this order.
local PARTS_BY_UNCERTAINTY =
  {{'results', 'read_results'}, {'queued'}, {'failed'}, {'outliers'}, {'models'}}

-- For a field of KEY.promised. Returns nil for an upload, or a queue under another RQ_KEY_PREFIX.
local function parse_queue_name(key)
  return has_prefix(key, KEY.queue_prefix) and key:sub(#KEY.queue_prefix + 1) or nil
end

-- The cheap measurement: the `budget`, what Redis has `used`, and what is `reserved` beyond that.
-- `queues` has the queues that share the budget, with this one first.
local function read_memory()
  local info = redis.call('INFO', 'memory')
  local max_bytes = tonumber(info:match('\nmaxmemory:(%d+)') or 0)
  -- Redis also holds this call's arguments, which a submit counts again as its jobs' bytes.
  local used_bytes = tonumber(info:match('used_memory:(%d+)'))
  for i = 1, #ARGV do used_bytes = used_bytes - #ARGV[i] end
  local memory = {
    is_limited = max_bytes > 0, used = used_bytes, reserved = 0,
    budget = max_bytes > 0 and math.floor(BUDGET_FRACTION * max_bytes) or DEFAULT_BUDGET_BYTES,
    eviction_policy = info:match('\nmaxmemory_policy:(%S+)') or 'noeviction',
    queues = {{name = QUEUE, keys = KEY, reserved = 0}},
  }
  for key, value in pairs(parse_pairs(redis.call('HGETALL', KEY.promised))) do
    local bytes, name, queue = math.max(tonumber(value), 0), parse_queue_name(key), nil
    if key == KEY.waiting then
      queue = memory.queues[1]
    elseif memory.is_limited and name then
      queue = {name = name, keys = get_queue_keys(name), reserved = 0}
      memory.queues[#memory.queues + 1] = queue
    end
    if queue then
      queue.reserved = is_drained(queue.keys) and 0 or bytes
      memory.reserved = memory.reserved + queue.reserved
    elseif memory.is_limited or has_prefix(key, KEY.upload_prefix) then
      memory.reserved = memory.reserved + bytes * redis.call('EXISTS', key)
    end
  end
  return memory
end

local function get_model_bytes(keys, version)
  return redis.call('MEMORY', 'USAGE', keys.model_prefix .. version, 'SAMPLES', 0) or 0
end

local function read_queue_parts(queue, time)
  local keys = queue.keys
  local ledger = parse_pairs(redis.call('HGETALL', keys.ledger))
  queue.results, queue.read_results, queue.failed, queue.models = 0, 0, 0, 0
  queue.queued = is_drained(keys) and 0 or math.max(tonumber(ledger.waiting or 0), 0)
  queue.expired_accounts = {}
  for account, bytes in pairs(ledger) do
    local kind, expiry = account:match('^([%a_]+):(%d+)$')
    if kind and tonumber(expiry) > time then queue[kind] = queue[kind] + tonumber(bytes)
    elseif kind then table.insert(queue.expired_accounts, account) end
  end
  queue.outlier_count = redis.call('XLEN', keys.outliers)
  queue.outliers = math.floor(queue.outlier_count * (ledger.outlier_size or 0))
  for _, version in ipairs(redis.call('ZRANGE', keys.models, 0, -1)) do
    queue.models = queue.models + get_model_bytes(keys, version)
  end
end

local function sum_parts(queues, parts)
  local bytes = 0
  for _, queue in ipairs(queues) do
    for _, part in ipairs(parts) do bytes = bytes + queue[part] end
  end
  return bytes
end

-- As `read_memory`, with each queue's parts, `resend_records`, `other` data, and the `total`.
local function measure_memory()
  collectgarbage() -- Redis 8 counts Lua's garbage as used, and is slow to collect it.
  local memory, time = read_memory(), get_time()
  for _, queue in ipairs(memory.queues) do read_queue_parts(queue, time) end
  local flagged_count, unflagged_count = count_resend_records()
  memory.resend_records = (flagged_count + unflagged_count) * RESEND_RECORD_BYTES

  local accounted_bytes = memory.resend_records
  for _, parts in ipairs(PARTS_BY_UNCERTAINTY) do
    accounted_bytes = accounted_bytes + sum_parts(memory.queues, parts)
  end
  for _, parts in ipairs(PARTS_BY_UNCERTAINTY) do
    if accounted_bytes <= memory.used then break end
    local bytes = sum_parts(memory.queues, parts)
    local factor = math.max(1 - (accounted_bytes - memory.used) / math.max(bytes, 1), 0)
    for _, queue in ipairs(memory.queues) do
      for _, part in ipairs(parts) do queue[part] = math.floor(queue[part] * factor) end
    end
    accounted_bytes = accounted_bytes - bytes + sum_parts(memory.queues, parts)
  end
  -- Without a maxmemory, other programs' data doesn't count against the budget.
  memory.other = memory.is_limited and math.max(memory.used - accounted_bytes, 0) or 0
  memory.total = accounted_bytes + memory.other + memory.reserved
  return memory
end

local function get_mean_outlier_bytes(queue)
  return math.max(queue.outliers / math.max(queue.outlier_count, 1), 1)
end
