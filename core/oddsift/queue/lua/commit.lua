#!lua flags=allow-oom
-- uses: claims, chunks, memory, outliers, dependents
-- Stores each job's result and outliers, if this claim still owns the job.
-- ARGV: ten settings, then for each job its id, its result and "KIND IMAGES OUTLIERS", followed by
-- each outlier's record and pixels. commit.py defines the kinds.
-- A claim with many outliers takes several calls, of which the last ends it.
-- Returns the ids of the jobs that the claim no longer owned. The call is idempotent.

local token, call_index, is_last_call, worker_name, worker_key, model, started_at, working_seconds,
  default_result_ttl, failure_ttl = unpack(ARGV, 1, 10)
local FINISHED = {status = 'finished', type = '1', field = 'return_value',
  registry = KEY.finished, counter = 'successful_job_count', entries = {}}
local FAILED = {status = 'failed', type = '2', field = 'exc_string',
  registry = KEY.failed, counter = 'failed_job_count', entries = {}}
local MALFORMED_JOBS_FRACTION = 0.1

-- On a retry, the jobs may already be read and deleted, and would be reported as lost.
local call_id = token .. ':' .. call_index
if redis.call('HGET', worker_key, 'committed') == call_id then return {} end
redis.call('XLEN', KEY.outliers) -- If the key is not a stream, stop before anything is written.
local time, timestamp = get_time()
local ended_at = format_time(time)

local retentions = {results = {}, failed = {}}
local function get_retention(kind, ttl)
  retentions[kind][ttl] = retentions[kind][ttl] or {ttl = ttl, expiry = format_int(time + ttl),
    account = get_account(kind, time, tonumber(ttl)), bytes = 0}
  return retentions[kind][ttl]
end

-- RQ's tools can write this field too, with values such as -1.
local function get_result_ttl(value)
  return value and #value <= 10 and value:match('^[1-9]%d*$') or default_result_ttl
end

-- A failed job keeps its content for a retry, but malformed jobs must not displace valid ones.
local malformed_capacity
local function retain_failure(key, is_retryable, result_ttl)
  if not malformed_capacity then
    local memory = measure_memory()
    malformed_capacity = MALFORMED_JOBS_FRACTION * memory.budget - memory.queues[1].failed
  end
  -- A retry starts without a crash history.
  redis.call('HDEL', key, 'deaths', 'last_death', 'has_staged', 'ignored_deaths')
  delete_chunks(key, {outliers = true})
  local bytes = redis.call('MEMORY', 'USAGE', key, 'SAMPLES', 0) + RESULT_BYTES
  if is_retryable or bytes <= malformed_capacity then
    malformed_capacity = malformed_capacity - bytes
    return get_retention('failed', failure_ttl), bytes
  end
  redis.call('HDEL', key, 'pixels', 'labels', 'sources', 'meta', 'chunks')
  delete_chunks(key, {pixels = true, labels = true, sources = true})
  redis.call('HSET', key, 'data', build_call('{}'), 'emptied', 1)
  return get_retention('failed', result_ttl), JOB_BYTES + RESULT_BYTES
end

local function add_result(key, outcome, result)
  return redis.pcall('XADD', key, '*', 'type', outcome.type, outcome.field, result,
    'worker_name', worker_name, 'execution_id', token,
    'execution_started_at', started_at, 'execution_ended_at', ended_at)
end

local lost_ids, outlier_values, stored_bytes, growth_bytes, images_scored, i = {}, {}, 0, 0, 0, 11
while i <= #ARGV do
  local id, result = ARGV[i], ARGV[i + 1]
  local kind, image_count, outlier_count = ARGV[i + 2]:match('(%S+) (%S+) (%S+)')
  local outliers_index, next_index = i + 3, i + 3 + 2 * outlier_count
  local outcome = (kind == 'malformed' or kind == 'retryable') and FAILED or FINISHED
  local key, result_key = KEY.job_prefix .. id, KEY.result_prefix .. id
  local claim, status, is_repeated, crash_count, job_stored_bytes, job_growth_bytes, job_ttl,
    layout, has_staged = unpack(redis.pcall('HMGET', key, 'claim', 'status', 'repeated', 'deaths',
      'stored', 'growth', 'result_ttl', 'chunks', 'has_staged'))

  if claim == token and status == 'started' then
    if kind == 'staged' then
      result, image_count = unpack(redis.call('HMGET', key, 'staged_result', 'staged_images'))
    end
    if add_result(result_key, outcome, result).err then
      redis.call('DEL', result_key) -- The key was not a stream.
      add_result(result_key, outcome, result)
    end

    local retention, bytes
    if outcome == FINISHED then
      if not is_repeated then
        images_scored = images_scored + image_count
        for j = outliers_index, next_index - 1 do outlier_values[#outlier_values + 1] = ARGV[j] end
      end
      if is_repeated or kind == 'staged' or next_index > outliers_index then
        redis.call('HSET', key, 'flagged', 1)
      end
      bytes = #result
      if layout or has_staged then
        bytes = bytes + delete_chunks(key,
          {pixels = true, labels = true, outliers = true, sources = kind == 'scored'})
        redis.call('HDEL', key, 'has_staged', 'staged_result', 'staged_model', 'staged_images',
          'staged_count', 'flushed_count')
      end
      retention = get_retention('results', get_result_ttl(job_ttl))
      bytes = JOB_BYTES + RESULT_BYTES + math.ceil(ALLOCATOR_ROUNDING * bytes)
      redis.call('HDEL', key, 'pixels', 'labels', 'sources', 'unpacked', 'stored', 'growth')
    else
      -- A job that failed for crashing workers may be valid.
      local is_retryable = kind == 'retryable' or crash_count
      retention, bytes = retain_failure(key, is_retryable, get_result_ttl(job_ttl))
    end
    retention.bytes = retention.bytes + bytes
    stored_bytes = stored_bytes + (tonumber(job_stored_bytes) or 0)
    growth_bytes = growth_bytes + (tonumber(job_growth_bytes) or 0)
    redis.call('HSET', key, 'status', outcome.status, 'ended_at', timestamp,
      'last_heartbeat', timestamp, 'account', retention.account, 'kept', format_int(bytes))
    redis.call('EXPIRE', key, retention.ttl)
    redis.call('EXPIRE', result_key, retention.ttl)
    release_dependents(key, retention.ttl, time, timestamp)
    local entries = outcome.entries
    entries[#entries + 1] = retention.expiry
    entries[#entries + 1] = id
  elseif claim ~= token or status ~= outcome.status then
    lost_ids[#lost_ids + 1] = id
  end
  i = next_index
end
add_outliers(outlier_values, model)

local is_registered = redis.call('EXISTS', worker_key) == 1
for _, outcome in ipairs({FINISHED, FAILED}) do
  if #outcome.entries > 0 then
    redis.call('ZADD', outcome.registry, unpack(outcome.entries))
    if is_registered then
      redis.call('HINCRBY', worker_key, outcome.counter, #outcome.entries / 2)
    end
  end
end
for _, by_ttl in pairs(retentions) do
  for _, retention in pairs(by_ttl) do
    redis.call('HINCRBY', KEY.ledger, retention.account, format_int(retention.bytes))
  end
end
if stored_bytes > 0 then add_queued_bytes(-stored_bytes, -growth_bytes) end
if images_scored > 0 then redis.call('HINCRBY', KEY.ledger, 'images_scored', images_scored) end
if is_last_call == '1' and #end_claim(token) > 0 and is_registered then
  redis.call('HINCRBYFLOAT', worker_key, 'total_working_time', working_seconds)
end
if is_registered and #lost_ids == 0 then redis.call('HSET', worker_key, 'committed', call_id) end
return lost_ids
