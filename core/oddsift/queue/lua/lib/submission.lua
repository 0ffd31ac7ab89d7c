-- uses: ledger, memory, results, failures, admission, job_fields
-- The steps that inline and chunked submits share.
-- The `check_` and `parse_` functions return an error reply as their last value.

local MAX_RESULT_TTL = 2 ^ 31
local EXPECTED_ARGUMENTS = 'expected a JSON object of options, or none, and then five arguments '
  .. 'for each job: id, header, labels, sources, pixels'

local function parse_options(options_json)
  local is_json, options = pcall(cjson.decode, options_json)
  if not is_json or type(options) ~= 'table' then return nil, refuse_call(EXPECTED_ARGUMENTS) end
  for name, value in pairs(options) do
    local is_valid = (name == 'allow_volatile_redis' and type(value) == 'boolean')
      or (name == 'result_ttl' and type(value) == 'number' and value % 1 == 0
        and value >= 1 and value <= MAX_RESULT_TTL)
    if not is_valid then
      return nil, refuse_call('the option ' .. name .. ' is not valid: expected '
        .. 'allow_volatile_redis (a boolean) or result_ttl (1 to ' .. format_int(MAX_RESULT_TTL)
        .. ' seconds)')
    end
  end
  return options
end

-- Runs at each submit, because CONFIG SET or a failover can change a connected server's settings.
local function check_durability(options, memory)
  if options.allow_volatile_redis then return nil end
  local risks, policy = {}, memory.eviction_policy
  if not redis.call('INFO', 'persistence'):find('\naof_enabled:1', 1, true) then
    table.insert(risks, 'with `appendonly no` a restart loses them, so set `appendonly yes` and '
      .. '`appendfsync always`')
  end
  if policy ~= 'noeviction' then
    table.insert(risks, 'with `maxmemory-policy ' .. policy .. '` it can evict them or their '
      .. 'results, so set `maxmemory-policy noeviction`')
  end
  if #risks == 0 then return nil end
  return redis.error_reply('VOLATILE can lose accepted jobs: ' .. table.concat(risks, '; ')
    .. '. To accept that risk, set allow_volatile_redis')
end

local function count_values(shape)
  if type(shape) ~= 'table' or #shape == 0 then return nil end
  local value_count = 1
  for _, length in ipairs(shape) do
    if type(length) ~= 'number' or length < 0 or length % 1 ~= 0 then return nil end
    value_count = value_count * length
  end
  return value_count < 2 ^ 53 and value_count
end

local function parse_job(id, header_json, content_bytes, source_bytes)
  if #id > 128 or not id:match('^[%w_-]+$') then
    return nil, refuse_call('a job id must be 1 to 128 letters, digits, _ or -')
  end
  local is_json, header = pcall(cjson.decode, header_json)
  local value_count = is_json and type(header) == 'table' and count_values(header.shape)
  if not value_count then
    return nil, refuse_call('the header of job ' .. id .. ' is not a JSON object with a shape')
  end
  local job = {
    id = id, header = header_json, digest = type(header.digest) == 'string' and header.digest,
    unpacked_bytes = value_count * (({float32 = 4, float64 = 8})[header.dtype] or 1),
  }
  -- One image without its batch axis counts as many, which overestimates.
  local image_count = #header.shape > 1 and header.shape[1] or 1
  job.stored_bytes, job.growth_bytes = estimate_job_bytes(
    id, #header_json + content_bytes, image_count, job.unpacked_bytes, source_bytes)
  return job
end

local record_prefixes
local function find_queue_with_record(id)
  if not record_prefixes then
    record_prefixes = {}
    for _, key in ipairs(redis.call('HKEYS', KEY.promised)) do
      local name = parse_queue_name(key)
      if name and name ~= QUEUE then record_prefixes[name] = get_queue_keys(name).freed_prefix end
    end
  end
  for name, prefix in pairs(record_prefixes) do
    if redis.call('EXISTS', prefix .. id) == 1 then return name end
  end
end

local function refuse_job_id(id, conflict)
  return refuse_call(ID_CONFLICT .. ' the job id ' .. id .. ' is already taken ' .. conflict)
end

local function refuse_other_content(id) return refuse_job_id(id, 'by a job with other content') end

-- Compares `job` with any earlier job of its id. Sets `exists`, `is_emptied` and `is_repeated`.
local function check_job_id(job)
  local digest, status, origin, is_emptied, is_repeated, account = unpack(redis.call('HMGET',
    KEY.job_prefix .. job.id, 'digest', 'status', 'origin', 'emptied', 'repeated', 'account'))
  -- A failed job whose content was deleted can be retried only by resending it.
  job.is_emptied = is_emptied and status == 'failed'
  job.exists = not job.is_emptied and (digest or status)
  local record = not job.exists and redis.call('GET', KEY.freed_prefix .. job.id)
  local owner_queue = origin or (not record and find_queue_with_record(job.id))
  if owner_queue and owner_queue ~= QUEUE then
    return refuse_job_id(job.id, string.format('in queue %s, and all queues of a Redis share '
      .. 'their ids: choose another id for queue %s', owner_queue, QUEUE))
  end
  local earlier_digest = job.exists or digest or record
  if earlier_digest and earlier_digest ~= job.digest then return refuse_other_content(job.id) end
  job.is_repeated = record or is_repeated
  -- The producer may request the result next, so it must not be evicted first.
  if is_read_account(account) then set_read_state(job.id, false) end
end

local function delete_emptied_job(job)
  if not job.is_emptied then return end
  clear_failure(job.id)
  redis.call('DEL', KEY.job_prefix .. job.id)
end

local function reserve_jobs(stored_bytes, growth_bytes)
  add_queued_bytes(stored_bytes, growth_bytes)
  redis.call('SADD', KEY.all_queues, KEY.waiting)
end

local function write_job(job, options, timestamp)
  local key = KEY.job_prefix .. job.id
  redis.call('HSET', key, pair_job_fields(job.pixels or '', job.labels or '', job.sources or '',
    build_call(job.header), timestamp, job.digest, format_int(job.unpacked_bytes),
    format_int(job.stored_bytes), format_int(job.growth_bytes)))
  local result_ttl = options.result_ttl
  if result_ttl then redis.call('HSET', key, 'result_ttl', format_int(result_ttl)) end
  -- Its result was read and deleted, so it is scored again, but its outliers are already stored.
  if job.is_repeated then redis.call('HSET', key, 'repeated', 1) end
  redis.call('RPUSH', KEY.waiting, job.id)
end
