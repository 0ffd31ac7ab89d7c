#!lua flags=allow-oom
-- uses: eviction
-- A worker's periodic maintenance: deletes expired entries, old models, read data over the budget,
-- and the oldest outliers over the cap in ARGV[1], if that is not empty.
-- Returns the number of unread outliers that any script has dropped since the last call.

-- Old models must leave most of the budget to the jobs.
local MODELS_FRACTION, MAX_MODELS = 0.1, 10
local MAX_EXPIRED_IDS, SAMPLE_SIZE, MAX_SAMPLES, MAX_CAP_STEPS = 50000, 128, 64, 4

local time = get_time()
for _, registry in ipairs({KEY.finished, KEY.failed}) do
  local expired_count = math.min(redis.call('ZCOUNT', registry, 0, time), MAX_EXPIRED_IDS)
  if expired_count > 0 then redis.call('ZREMRANGEBYRANK', registry, 0, expired_count - 1) end
end
remove_expired_record_entries(time)
for _, key in ipairs(redis.call('HKEYS', KEY.promised)) do
  if has_prefix(key, KEY.upload_prefix) and redis.call('EXISTS', key) == 0 then
    redis.call('HDEL', KEY.promised, key)
  end
end

-- Each result has its own TTL, so expired ids are anywhere in the sorted set. Sampling until few
-- are expired bounds their fraction, as in Redis's active key expiry.
for _ = 1, MAX_SAMPLES do
  local expired_count = 0
  for _, id in ipairs(redis.call('ZRANDMEMBER', KEY.read_results, SAMPLE_SIZE)) do
    if redis.call('EXISTS', KEY.job_prefix .. id) == 0 then
      expired_count = expired_count + redis.call('ZREM', KEY.read_results, id)
    end
  end
  if expired_count < SAMPLE_SIZE / 8 then break end
end

-- Other programs' data can grow between submits.
local _, memory = reclaim_memory(0, false)
for _, account in ipairs(memory.queues[1].expired_accounts) do
  redis.call('HDEL', KEY.ledger, account)
end

local function apply_outlier_cap(cap)
  local groups = list_consumer_groups(KEY)
  for _ = 1, MAX_CAP_STEPS do
    local excess_count = redis.call('XLEN', KEY.outliers) - cap
    if #groups > 0 then trim_outliers(KEY, groups, excess_count)
    else drop_unread_outliers(KEY, excess_count) end
  end
end

local function list_old_models()
  local versions, bytes = {}, 0
  for rank, version in ipairs(redis.call('ZREVRANGE', KEY.models, 0, -1)) do
    bytes = bytes + get_model_bytes(KEY, version)
    if rank > MAX_MODELS or bytes > MODELS_FRACTION * memory.budget then
      versions[#versions + 1] = version
    end
  end
  return versions
end

-- Keeps the served model, its predecessor, and any model that a stored outlier refers to or that a
-- worker has loaded.
local function trim_models()
  local old_versions, in_use = list_old_models(), {}
  if #old_versions == 0 then return end
  for _, version in ipairs(redis.call('LRANGE', KEY.published, 0, 1)) do in_use[version] = true end
  for _, worker_key in ipairs(redis.call('SMEMBERS', KEY.workers)) do
    in_use[redis.call('HGET', worker_key, 'model')] = true
  end
  local oldest_entry = redis.call('XRANGE', KEY.outliers, '-', '+', 'COUNT', 1)[1]
  for _, version in ipairs(old_versions) do
    local last_id = redis.call('HGET', KEY.model_prefix .. version, 'last_outlier')
    local has_outliers = last_id and oldest_entry and not is_earlier_id(last_id, oldest_entry[1])
    if not (in_use[version] or has_outliers) then
      redis.call('DEL', KEY.model_prefix .. version)
      redis.call('ZREM', KEY.models, version)
      redis.call('LREM', KEY.published, 0, version)
    end
  end
end

if ARGV[1] ~= '' then apply_outlier_cap(tonumber(ARGV[1])) end
trim_models()
local dropped_count = redis.call('HGET', KEY.ledger, 'unreported_drops')
redis.call('HDEL', KEY.ledger, 'unreported_drops')
return tonumber(dropped_count) or 0
